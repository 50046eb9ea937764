"""Draws of the mean of y as a function of X, from its approximate posterior."""

from collections.abc import Iterator
from functools import reduce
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
from sklearn_mlp_mdn.inspection._reach import Unwrapped, find_estimator

# A regressor's mean is computed at these numbers of standard errors, and interpolated.
NODES = np.linspace(-3.6, 3.6, 7)
# A parabola replaces that interpolation in a row where its quadratic term is at most
# this share of its linear one, and no predictor's standard error exceeds this.
MAX_CURVATURE, MAX_STANDARD_ERROR = 0.15, 0.5


class Draws:
    """The random numbers of ``count`` draws, each of which is one function of X.

    A draw perturbs the model's predictors, its logits and locations, by errors from
    four independent sources: the regression's posterior, the levels' effects, a row's
    missing values or unseen labels, and the network. ``function`` is the caller's name
    in errors.
    """

    def __init__(
        self, unwrapped: Unwrapped, function: str, count: int, seed: Seed
    ) -> None:
        self.model = model = unwrapped.model
        regression = model.regression
        if regression is None or (posterior := regression.posterior) is None:
            raise unwrapped.missing_error(function)
        self._regression, self._root = regression, posterior.root
        self._members = model.all_members().to(posterior.root.device).eval()
        n_predictors, rng = model.likelihood.layout.n_predictors, make_generator(seed)
        check_n_samples(count, posterior.shares.numel())

        def normal(*shape: int) -> Array:
            """Draw standard normals in antithetic pairs, so that they centre on 0."""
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

    def _network_errors(self, x: Tensor) -> Array:
        """Return the sources of the network's error, ``(sources, predictors, rows)``.

        The first is a share of its distance from the regression, since held-out rows
        only roughly determine the blend. The others are each member's difference from
        the kept members' mean.
        """
        model, members, regression = self.model, self._members, self._regression
        assert model.network.input_range
        x = model.network.input_range.clamped(x)[:1]
        outputs = members.outputs(x.float().expand(members.n_members, -1, -1))
        predictors = members.layout.predictors(outputs).to(x)
        center = predictors[: model.network.n_members].mean(0)
        spread = (predictors - center) / max(1, len(predictors) - 1) ** 0.5
        of_regression = regression.weight[0] @ regression.terms(x)
        distance = center - (1 - model.offset) * of_regression
        return torch.cat([recipe.NETWORK_BIAS * distance, spread]).cpu().numpy()

    def _errors(self, matrix: Matrix, x: Tensor) -> Array:
        """Return the errors of the predictors, as ``(draws, predictors, rows)``."""
        model, values = self.model, take_rows(matrix, slice(None))
        assert model.report
        projected = (self._root @ model.posterior_terms(x)[0]).cpu().numpy()
        errors = np.tensordot(self._coefficients, projected, 1)
        if share := model.report.network_share:
            errors += np.tensordot(share * self._of_members, self._network_errors(x), 1)
        for j, by_level in self._of_levels.items():
            codes = np.minimum(values[:, j], by_level.shape[1] - 1).astype(np.intp)
            errors += by_level[:, codes].swapaxes(1, 2)
        if model.importance and (unknown := model.unknown(values)) is not None:
            unknown[:, list(self._of_levels)] = 0
            by_column = self._of_columns * np.sqrt(model.importance.variances)
            errors += by_column @ np.sqrt(unknown).T
        return errors

    def of(self, matrix: Matrix) -> Iterator[tuple[slice, Array, Array]]:
        """Yield a few rows at a time, with their predicted means and draws of those.

        The means are ``(rows, ...)``, and the draws are ``(rows, draws, ...)``.
        """
        model = self.model
        width = max(
            self._of_columns[..., 0].size // 8, model.predictor.values_per_row // 4
        )
        is_labels = model.likelihood.layout.is_labels
        draw = _draw_probabilities if is_labels else _draw_means
        for rows in chunks(matrix.shape[0], width, min_rows=32):
            with plain_torch(), torch.inference_mode():
                inputs = model.inputs(matrix, rows)
                outputs = model.finished(inputs)
                mean = model.likelihood.mean(outputs)
                draws = draw(model, outputs, mean, self._errors(matrix[rows], inputs.x))
            yield rows, mean, draws


def _draw_probabilities(
    model: Model, outputs: Tensor, mean: Array, errors: Array
) -> Array:
    """Return the probabilities at the perturbed logits, ``(rows, draws, classes)``."""
    shifts = torch.from_numpy(errors).div_(float(model.calibration.temperature))
    by_member = (model.likelihood.probabilities(member + shifts) for member in outputs)
    return reduce(Tensor.add_, by_member).div_(len(outputs)).permute(2, 0, 1).numpy()


def _mean_changes(
    model: Model, outputs: Tensor, start: Array, sizes: Array, nodes: Array
) -> Iterator[tuple[slice, Array]]:
    """Yield each logit of a point mass, and then the locations, with their effect.

    The effect is the change in y's mean from ``start``, as ``(nodes, targets, rows)``,
    when those predictors move by ``nodes`` times their standard errors, ``sizes``.
    """
    layout = model.likelihood.layout_of(outputs)
    repeated = outputs.repeat(1, 1, len(nodes))
    for i in range(layout.n_logits + 1):
        part = slice(i, i + 1 if i < layout.n_logits else None)
        shift = np.zeros_like(sizes)
        shift[part] = sizes[part]
        moved = layout.moved(repeated, torch.from_numpy(np.kron(nodes, shift))[None])
        means = model.likelihood.mean(moved).reshape(len(nodes), -1, len(start))
        yield part, means.swapaxes(1, 2) - start


def _add_change(draws: Array, start: Array, change: Array, is_positive: Array) -> None:
    """Add a ``change`` of the mean from ``start`` to the draws, in place.

    Where the mean is positive the changes multiply, as the parts of a hurdle model do.
    """
    inverse = np.divide(1, start, np.zeros_like(start), where=is_positive)
    draws += change * (draws * inverse + ~is_positive)


def _draw_means(model: Model, outputs: Tensor, mean: Array, errors: Array) -> Array:
    """Return y's mean at the perturbed predictors, as ``(rows, draws, ...)``.

    In most rows the mean is nearly linear in the errors, and a parabola through the
    three Gauss-Hermite nodes follows it. The other rows are interpolated.
    """
    start = mean.reshape(len(mean), -1).T
    sizes = np.sqrt(np.einsum("dpr,dpr->pr", errors, errors) / len(errors)) + 1e-300
    errors /= sizes
    is_curved = (sizes > MAX_STANDARD_ERROR).any(axis=0)
    nodes = np.sqrt(3) * np.array([-1, 1])
    for part, (down, up) in _mean_changes(model, outputs, start, sizes, nodes):
        slope, curvature = (up - down) / np.sqrt(12), (up + down) / 6
        is_curved |= (np.abs(curvature) > MAX_CURVATURE * np.abs(slope)).any(axis=0)
        # The prediction is already a mean over the errors, so the change has mean 0.
        change = curvature * errors[:, part]
        change += slope
        change *= errors[:, part]
        change -= curvature
        if part.start == 0:
            draws = np.add(start, change, out=change)
        else:
            _add_change(draws, start, change, start > NODES[-1] * np.abs(slope))
    lower, upper = np.transpose(
        [[(target.support.lower, target.support.upper) for target in model.targets]]
    )
    is_curved |= ((draws.min(axis=0) < lower) | (draws.max(axis=0) > upper)).any(axis=0)
    if is_curved.any():
        parts = (part[..., is_curved] for part in (start, sizes, errors))
        draws[..., is_curved] = _interpolated_means(
            model, outputs[..., is_curved], *parts
        )
    return draws.transpose(2, 0, 1).reshape(len(mean), len(errors), *mean.shape[1:])


def _interpolated_means(
    model: Model, outputs: Tensor, start: Array, sizes: Array, scores: Array
) -> Array:
    """Return y's mean as ``(draws, targets, rows)``, interpolated between ``NODES``.

    ``scores`` are the predictors' errors over their standard errors, ``sizes``.
    """
    draws = np.repeat(start[None], len(scores), axis=0)
    for part, changes in _mean_changes(model, outputs, start, sizes, NODES):
        is_positive = (start > 0) & (start + changes > 0).all(axis=0)
        # The prediction is already a mean over the errors, so they must not move it.
        bias = np.tensordot(softmax(-(NODES**2) / 2), changes, 1)
        changes = (changes - bias) / (
            1 + np.divide(bias, start, 0 * bias, where=is_positive)
        )
        place = np.interp(scores[:, part], NODES, np.arange(len(NODES)))
        left = np.minimum(place.astype(np.intp), len(NODES) - 2)
        below, above = (np.take_along_axis(changes, i, 0) for i in (left, left + 1))
        _add_change(draws, start, below + (place - left) * (above - below), is_positive)
    return draws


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
    unwrapped = find_estimator(model)
    matrix, draws = (
        unwrapped.read(X),
        Draws(unwrapped, "mean_draws", n_draws, random_state),
    )
    check_n_samples(n_draws, matrix.shape[0])
    return np.concatenate([part for _, _, part in draws.of(matrix)])
