"""Show each of several targets to the steps of a fit that serve one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.tables import Matrix
from sklearn_mlp_mdn._fit.data import Data
from sklearn_mlp_mdn._likelihoods import SeveralTargets, Target
from sklearn_mlp_mdn._likelihoods.point_masses import with_base
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._utils.arrays import Array, chunks


def columns_of(data: Data) -> Iterator[Data]:
    """Yield each target's y, on the rows in which it was measured."""
    for y in data.y.T:
        yield replace(data, y=y, rows=data.rows[~np.isnan(y[data.rows])])


def with_each_target(
    likelihood: SeveralTargets, data: Data, change: Callable[[Target, Data], Target]
) -> SeveralTargets:
    """Change each target of which these rows have any values."""
    columns = columns_of(replace(data, y=likelihood.scaling.columns(data.y)))
    return likelihood.with_targets(
        [
            change(target, own) if len(own.rows) else target
            for target, own in zip(likelihood.targets, columns, strict=True)
        ]
    )


def alone(model: Model, target: Target) -> Model:
    """Return a model that describes one target, though it cannot predict."""
    return replace(
        model,
        likelihood=target.likelihood,
        support=target.support,
        log_outside=target.log_outside,
    )


def target_of(model: Model) -> Target:
    return Target(model.likelihood, model.support, model.log_outside)


@dataclass(frozen=True)
class _Predicted(Model):
    """One target's model, for a matrix that holds the numbers of some known rows."""

    known: Tensor = field(kw_only=True)

    def outputs(self, matrix: Matrix) -> Tensor:
        return self.known[..., torch.from_numpy(matrix[:, 0])]

    def mean(self, matrix: Matrix) -> Array:
        return self.likelihood.distribution(self.outputs(matrix)).mean()


def _walled(model: Model, data: Data, walls: dict[str, float]) -> Model:
    """Keep the walls beyond which the model expects many rows, where none came."""
    if not walls:
        return model
    dist = model.likelihood.distribution(model.outputs(data.matrix[data.rows]))
    shown: dict[str, Any] = {
        name: wall
        for name, wall in walls.items()
        if (dist.cdf if name == "lower" else dist.sf)(wall).sum() >= recipe.TELLING_ROWS
    }
    support = replace(model.support, **shown)
    return replace(
        model, support=support, likelihood=with_base(model.likelihood, support=support)
    )


def finish_each(
    model: Model, data: Data, finish: Callable[[Model, Data], Model]
) -> Model:
    """Apply a step that needs predictions to each target, in one pass over X."""
    likelihood = model.likelihood
    assert isinstance(likelihood, SeveralTargets)
    width = data.matrix.shape[1] + model.network.n_members * likelihood.n_outputs
    parts = [
        [*likelihood.by_target(model.outputs(data.matrix[data.rows[part]]))]
        for part in chunks(len(data.rows), width, min_rows=256)
    ]
    numbers = np.arange(len(data.rows))
    rows = Data(numbers[:, None], data.y[data.rows], data.weights[data.rows], numbers)
    targets = list(likelihood.targets)
    for j, own in enumerate(columns_of(rows)):
        if len(own.rows):
            one, known = alone(model, targets[j]), [part[j] for part in parts]
            shared = {each.name: getattr(one, each.name) for each in fields(Model)}
            one = _Predicted(**shared, known=torch.cat(known, 2))
            targets[j] = target_of(finish(_walled(one, own, targets[j].walls), own))
    return settled(replace(model, likelihood=likelihood.with_targets(targets)))


def settled(model: Model) -> Model:
    """Forget any walls that were not tried, or not shown."""
    if isinstance(model.likelihood, SeveralTargets):
        return replace(model, likelihood=model.likelihood.settled())
    return model


def with_slack(model: Model, data: Data) -> Model:
    """Loosen the correlations near the bounds as far as the rows gain by it."""
    likelihood = model.likelihood
    if not (isinstance(likelihood, SeveralTargets) and likelihood.is_correlated):
        return model
    rows = data.rows[data.sample]
    outputs, best = model.outputs(data.matrix[rows]), -np.inf
    for slack in recipe.SLACKS:
        trial = replace(likelihood, slack=slack)
        logs = trial.distribution(outputs)._log_likelihood(data.y[rows])
        if (score := np.average(logs, weights=data.weights[rows])) < best + 1 / len(
            rows
        ):
            break
        model, best = replace(model, likelihood=trial), score
    return model
