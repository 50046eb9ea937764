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
from sklearn_mlp_mdn._model.model import Inputs, Model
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
        self._of_unknown = normal(n_predictors, 1)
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
        of_regression = regression.predictors(x)[:1]
        distance = center - (1 - model.offset) * of_regression
        return torch.cat([recipe.NETWORK_BIAS * distance, spread]).cpu().numpy()

    def _errors(self, matrix: Matrix, inputs: Inputs) -> Array:
        """Return the errors of the predictors, as ``(draws, predictors, rows)``."""
        model, x, values = self.model, inputs.x, take_rows(matrix, slice(None))
        assert model.report
        projected = (self._root @ model.posterior_terms(x)[0]).cpu().numpy()
        errors = np.tensordot(self._coefficients, projected, 1)
        if share := model.report.network_share:
            errors += np.tensordot(share * self._of_members, self._network_errors(x), 1)
        for j, by_level in self._of_levels.items():
            codes = np.minimum(values[:, j], by_level.shape[1] - 1).astype(np.intp)
            errors += by_level[:, codes].swapaxes(1, 2)
        if inputs.unknown is not None:
            cells = inputs.unknown.clone()
            cells[list(self._of_levels)] = 0
            outputs = model.predictor(x, with_variance=False)[0].cpu()
            _, variance = model.with_unknown_values(cells, outputs)
            errors += self._of_unknown * variance.mean(0).sqrt().numpy()
        return errors

    def of(self, matrix: Matrix) -> Iterator[tuple[slice, Array, Array]]:
        """Yield a few rows at a time, with their predicted means and draws of those.

        The means are ``(rows, ...)``, and the draws are ``(rows, draws, ...)``.
        """
        model = self.model
        width = max(self._of_unknown.size // 8, model.predictor.values_per_row // 4)
        is_labels = model.likelihood.layout.is_labels
        draw = _draw_probabilities if is_labels else _draw_means
        for rows in chunks(matrix.shape[0], width, min_rows=32):
            with plain_torch(), torch.inference_mode():
                inputs = model.inputs(matrix, rows)
                outputs = model.finished(inputs)
                mean = model.likelihood.mean(outputs)
                draws = draw(model, outputs, mean, self._errors(matrix[rows], inputs))
            yield rows, mean, draws


def _draw_probabilities(
    model: Model, outputs: Tensor, mean: Array, errors: Array
) -> Array:
    """Return the probabilities at the perturbed logits, ``(rows, draws, classes)``."""
    shifts = torch.from_numpy(errors).div_(float(model.calibration.temperature))
    by_member = (model.likelihood.probabilities(member + shifts) for member in outputs)
    return reduce(Tensor.add_, by_member).div_(len(outputs)).permute(2, 0, 1).numpy()


def _mean_changes(
    likelihood: Any, outputs: Tensor, start: Array, sizes: Array, nodes: Array
) -> Array:
    """Return the change in y's mean from ``start``, as ``(nodes, targets, rows)``.

    The predictors move by ``nodes`` times ``sizes``, which is ``(predictors, rows)``
    and is 0 except for either one point mass's logit or the locations.
    """
    layout, shifts = likelihood.layout_of(outputs), np.kron(nodes, sizes)
    moved = layout.moved(outputs.repeat(1, 1, len(nodes)), torch.tensor(shifts)[None])
    if (i := sizes[:, 0].argmax()) < layout.n_logits:
        # The predicted probability is already a mean over the error. Undo that by the
        # probit approximation, or an uncertain rare value would often be drawn likely.
        growth = torch.tensor(np.sqrt(1 + np.pi / 8 * sizes[i] ** 2) - 1)
        moved[:, i] += (growth * outputs[:, i]).repeat(1, len(nodes))
        # The mean is linear in a point mass's probability, which is cheap to compute.
        before, after = (
            likelihood.probabilities(part)[:, i].mean(0).numpy()
            for part in (outputs, moved)
        )
        slope = (likelihood.values[i] - start) / np.maximum(1 - before, 1e-12)
        return slope * (after.reshape(len(nodes), 1, -1) - before)
    means = likelihood.mean(moved).reshape(len(nodes), -1, len(start))
    return means.swapaxes(1, 2) - start


def _draw_means(model: Model, outputs: Tensor, mean: Array, errors: Array) -> Array:
    """Return y's mean at the perturbed predictors, as ``(rows, draws, ...)``.

    Each point mass's logit changes the mean separately, and so do the locations. The
    changes multiply a positive mean, as in a hurdle model, and add to any other.
    """
    start, n_logits = mean.reshape(len(mean), -1).T, model.likelihood.layout.n_logits
    sizes = np.sqrt(np.einsum("dpr,dpr->pr", errors, errors) / len(errors)) + 1e-300
    errors /= sizes
    draws = start
    for i in range(n_logits + 1):
        part = slice(i, i + 1 if i < n_logits else None)
        of_part = np.zeros_like(sizes)
        of_part[part] = sizes[part]
        change, is_positive = _change(model, outputs, start, of_part, errors[:, part])
        change *= np.divide(draws, start, np.ones_like(draws), where=is_positive)
        draws = np.add(draws, change, out=change)
    return draws.transpose(2, 0, 1).reshape(len(mean), len(errors), *mean.shape[1:])


def _change(
    model: Model, outputs: Tensor, start: Array, sizes: Array, scores: Array
) -> tuple[Array, Array]:
    """Return each draw's change in y's mean, and where that mean stays positive.

    The change is ``(draws, targets, rows)``, for errors of ``scores`` times ``sizes``.
    It averages 0, since the prediction is already a mean over the errors. In most rows
    it is nearly linear, and a parabola through the three Gauss-Hermite nodes follows
    it. The other rows are interpolated.
    """
    nodes = np.sqrt(3) * np.array([-1, 1])
    down, up = _mean_changes(model.likelihood, outputs, start, sizes, nodes)
    slope, curvature = (up - down) / np.sqrt(12), (up + down) / 6
    change = curvature * scores  # In place from here on: these are the large arrays.
    change += slope
    change *= scores
    change -= curvature
    least = start + change.min(axis=0)
    is_positive = (start > 0) & (least > 0)
    lower, upper = np.transpose(
        [[(target.support.lower, target.support.upper) for target in model.targets]]
    )
    is_curved = (
        (np.abs(curvature) > MAX_CURVATURE * np.abs(slope))
        | (sizes.max(axis=0) > MAX_STANDARD_ERROR)
        | (least < lower)
        | (start + change.max(axis=0) > upper)
    ).any(axis=0)
    if is_curved.any():
        parts = (part[..., is_curved] for part in (start, sizes, scores))
        change[..., is_curved], is_positive[:, is_curved] = _interpolated_change(
            model, outputs[..., is_curved], *parts
        )
    return change, is_positive


def _interpolated_change(
    model: Model, outputs: Tensor, start: Array, sizes: Array, scores: Array
) -> tuple[Array, Array]:
    """Return what `_change` does, by linear interpolation between ``NODES``."""
    changes = _mean_changes(model.likelihood, outputs, start, sizes, NODES)
    is_positive = (start > 0) & (start + changes > 0).all(axis=0)
    bias = np.tensordot(softmax(-(NODES**2) / 2), changes, 1)
    changes = (changes - bias) / (1 + bias / np.where(is_positive, start, np.inf))
    place = np.interp(scores, NODES, np.arange(len(NODES)))
    left = np.minimum(place.astype(np.intp), len(NODES) - 2)
    below, above = (np.take_along_axis(changes, i, 0) for i in (left, left + 1))
    return below + (place - left) * (above - below), is_positive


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
    matrix = unwrapped.read(X)
    draws = Draws(unwrapped, "mean_draws", n_draws, random_state)
    check_n_samples(n_draws, matrix.shape[0])
    return np.concatenate([part for _, _, part in draws.of(matrix)])
