"""Functions that the mean of y could plausibly be."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.tables import Matrix, take_rows
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._utils.arrays import (
    Array,
    Seed,
    Table,
    check_n_samples,
    chunks,
    make_generator,
)
from sklearn_mlp_mdn._utils.runtime import plain_torch
from sklearn_mlp_mdn.inspection._reach import NO_POSTERIOR, Reached, reach

# A regressor's mean is computed at these numbers of standard errors, and interpolated.
NODES = np.linspace(-3.6, 3.6, 7)


class Draws:
    """Holds the random numbers of some draws, each of which is one function of X.

    A draw moves the model's predictors by errors from four independent sources: the
    regression's posterior, the levels' effects, a row's unknown cells, and the network.
    """

    def __init__(self, reached: Reached, function: str, count: int, seed: Seed) -> None:
        self.model = model = reached.model
        regression = model.regression
        if regression is None or (posterior := regression.posterior) is None:
            raise reached.lacks(
                function, "the posterior of the regression", NO_POSTERIOR
            )
        self._regression, self._root = regression, posterior.root
        self._members = model.all_members().to(posterior.root).eval()
        n_predictors, rng = model.likelihood.layout.n_predictors, make_generator(seed)
        check_n_samples(count, posterior.shares.numel())

        def normal(*shape: int) -> Array:
            """Draws come in opposite pairs, so that they centre on the prediction."""
            half = rng.standard_normal((-(-count // 2), *shape))
            return np.concatenate([half, -half])[:count]

        deviations = (posterior.factor * posterior.shares).sqrt().cpu().numpy()
        self._coefficients = normal(*deviations.shape) * deviations
        self._of_columns = normal(n_predictors, model.n_features)
        self._of_members = normal(1 + self._members.n_members)
        effects = model.encoder.effects
        self._of_levels = {
            j: normal(*sums.totals.shape[1:])
            / np.sqrt(sums.precisions[-1] + sums.penalty)
            for j, sums in (
                zip(effects.columns, effects.sums, strict=True) if effects else ()
            )
            if len(sums.penalty) == n_predictors
        }

    def _of_the_network(self, x: Tensor) -> Array:
        """Return ``(sources, predictors, rows)``: how far the network may be off.

        That is how the members that saw other rows differ from it, and some of its
        distance from the regression, since held-out rows only roughly set its share.
        """
        model, members, regression = self.model, self._members, self._regression
        assert model.network.input_range and model.report  # noqa: PT018
        x = model.network.input_range.clamped(x)[:1]
        each = members.outputs(x.expand(members.n_members, -1, -1))
        each = members.layout.predictors(each)
        center = each[: model.network.n_members].mean(0)
        spread = (each - center) / max(1, len(each) - 1) ** 0.5
        distance = center - (1 - model.offset) * regression.weight[
            0
        ] @ regression.terms(x)
        parts = recipe.NETWORK_BIAS * distance, spread
        return model.report.network_share * torch.cat(parts).cpu().numpy()

    def _errors(self, matrix: Matrix) -> Array:
        """Return the errors of the predictors, as ``(draws, predictors, rows)``."""
        model, values = self.model, take_rows(matrix, slice(None))
        x = model.inputs(matrix).x
        turned = self._root @ model.posterior_terms(x)[0]
        errors = self._coefficients @ turned.cpu().numpy()
        errors += np.tensordot(self._of_members, self._of_the_network(x), 1)
        for j, by_level in self._of_levels.items():
            codes = np.minimum(values[:, j], by_level.shape[1] - 1).astype(np.intp)
            errors += by_level[:, codes].swapaxes(1, 2)
        if model.importance and (unknown := model.unknown(values)) is not None:
            unknown[:, list(self._of_levels)] = 0
            errors += (
                self._of_columns
                * np.sqrt(model.importance.variances)
                @ np.sqrt(unknown).T
            )
        return errors

    def _means(self, matrix: Matrix) -> Array:
        with plain_torch(), torch.inference_mode():
            outputs, errors = self.model.outputs(matrix), self._errors(matrix)
            if self.model.likelihood.layout.is_labels:
                return _probabilities(self.model, outputs, errors)
            return _interpolated_means(self.model, outputs, errors)

    def of(self, matrix: Matrix) -> Iterator[tuple[slice, Array]]:
        """Yield a few rows at a time, with their ``(rows, draws, ...)`` means."""
        width = self._of_columns[..., 0].size // 8
        for rows in chunks(
            matrix.shape[0], max(width, self.model.predictor.values_per_row // 4), 32
        ):
            yield rows, self._means(matrix[rows])


def _probabilities(model: Model, outputs: Tensor, errors: Array) -> Array:
    moves = torch.from_numpy(errors) / float(model.calibration.temperature)
    each = [np.exp(model.likelihood.distribution(own + moves)) for own in outputs]
    return np.mean(each, axis=0).swapaxes(0, 1)


def _interpolated_means(model: Model, outputs: Tensor, errors: Array) -> Array:
    """Combine what each point mass's logit, and the locations, do to the mean.

    They multiply a positive mean, as the parts of a hurdle do, and add to any other.
    """
    likelihood, layout = model.likelihood, model.likelihood.layout_of(outputs)

    def mean(shift: Array) -> Array:
        moved = layout.moved(outputs, torch.from_numpy(shift)[None])
        return likelihood.mean(moved)

    sizes = np.sqrt(np.square(errors).mean(axis=0)) + 1e-300
    center = mean(0 * sizes)
    start = center.reshape(len(center), -1).T
    draws = np.repeat(start[None], len(errors), axis=0)
    parts = [slice(i, i + 1) for i in range(layout.n_logits)] + [
        slice(layout.n_logits, None)
    ]
    for part in parts:
        shift = np.zeros_like(sizes)
        shift[part] = sizes[part]
        changes = np.stack(
            [mean(node * shift) - center if node else 0 * center for node in NODES]
        )
        changes = changes.reshape(len(NODES), len(center), -1).swapaxes(1, 2)
        is_positive = (start > 0) & (start + changes > 0).all(axis=0)
        # The prediction is already a mean over these errors, so they must not move it.
        bias = np.tensordot(softmax(-(NODES**2) / 2), changes, 1)
        changes = (changes - bias) / (
            1 + np.divide(bias, start, 0 * bias, where=is_positive)
        )
        place = np.interp(errors[:, part] / sizes[part], NODES, np.arange(len(NODES)))
        left = np.minimum(place.astype(np.intp), len(NODES) - 2)
        below, above = (np.take_along_axis(changes, i, 0) for i in (left, left + 1))
        factor = np.divide(draws, start, np.ones_like(draws), where=is_positive)
        draws += factor * (below + (place - left) * (above - below))
    return draws.transpose(2, 0, 1).reshape(len(center), len(errors), *center.shape[1:])


def mean_draws(
    model: Any, X: Table, n_draws: int = 200, random_state: Seed = None
) -> Array:
    """Draw values that the mean of y, or a class's probability, could plausibly have.

    A draw is one function for all the rows, so sums and differences of rows get their
    errors too. It holds none of the noise of y.

    Parameters
    ----------
    model : estimator
        A fitted estimator of this package, alone or inside a pipeline, a search or a
        wrapper.
    X : {array-like, sparse matrix, data frame} of shape (n, n_features)
        The inputs, as `model` takes them.
    n_draws : int, default=200
        How many functions to draw.
    random_state : int, RandomState or Generator, default=None
        With the same int, calls on other rows evaluate the same functions.

    Returns
    -------
    ndarray of shape (n, n_draws)
        With a last axis for classes, labels or a two-dimensional y.

    Examples
    --------
    >>> from sklearn_mlp_mdn import MLPRegressor, datasets, inspection
    >>> X, y = datasets.make_heteroscedastic(300, random_state=0)
    >>> model = MLPRegressor(random_state=0).fit(X, y)
    >>> draws = inspection.mean_draws(model, X[:50], random_state=0)
    >>> totals = draws.sum(axis=0)  # 200 plausible values of these rows' total
    >>> totals.shape
    (200,)
    """
    reached = reach(model)
    matrix, draws = reached.read(X), Draws(reached, "mean_draws", n_draws, random_state)
    check_n_samples(n_draws, matrix.shape[0])
    return np.concatenate([means for _, means in draws.of(matrix)])
