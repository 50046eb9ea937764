"""Make a trained model's predicted totals match the observed ones.

Early stopping leaves them off, since a network learns rare events and long tails last.
"""

from dataclasses import replace
from functools import cache

import numpy as np
import torch
from scipy.optimize import brentq, minimize_scalar
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.censoring import entry_of, is_censored
from sklearn_mlp_mdn._fit.bounds import log_likelihood, weigh_bounds
from sklearn_mlp_mdn._fit.data import Data
from sklearn_mlp_mdn._fit.several import finish_each, target_of, with_slack
from sklearn_mlp_mdn._likelihoods import (
    ContinuousLikelihood,
    CountMixture,
    Likelihood,
    SeveralTargets,
)
from sklearn_mlp_mdn._likelihoods.point_masses import base_of, with_base, with_shape
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._utils.arrays import Array, chunks

# The logarithm of a count's mean moves no further than this.
MAX_COUNT_SHIFT = 16.0


def _parts(model: Model, data: Data) -> list[Array]:
    width = data.matrix.shape[1] + model.network.n_members * model.likelihood.n_outputs
    return [data.rows[part] for part in chunks(len(data.rows), width, min_rows=256)]


def _matching_events(model: Model, data: Data) -> Model:
    """Move each member's logits by steps of iterative scaling.

    A step is the logarithm of the observed total over the predicted one. Newton's
    would be long where the classes are all but separated, and a few rows would set it.
    """
    likelihood, count = model.likelihood, model.likelihood.layout.n_logits
    if not count or model.network.regression is None or entry_of(data.y) is not None:
        return model
    device, weights = model.network.head.bias.device, data.weights / data.weights.max()
    one_row = np.average(weights[data.rows], weights=weights[data.rows])
    network = model.network.with_members(model.network.n_members).to(device)
    model = replace(model, network=network.eval().double())
    assert network.regression is not None
    for _ in range(recipe.BALANCE_STEPS):
        predicted = excess = torch.zeros(1, dtype=torch.float64, device="cpu")
        for rows in _parts(model, data):
            outputs, own = (
                model.outputs(data.matrix[rows]),
                torch.from_numpy(weights[rows]),
            )
            observed = likelihood.encode(data.y[rows])
            observed = observed.map(lambda part: torch.from_numpy(part.T[None].copy()))
            observed = observed.map(lambda part: part.expand(network.n_members, -1, -1))
            predicted = predicted + likelihood.probabilities(outputs) @ own
            excess = excess + likelihood.residuals(outputs, observed)[:, :count] @ own
        step = (excess / (predicted + one_row)).log1p() * model.calibration.temperature
        shift = network.regression.shift[:, :count, 0]
        shift.copy_((shift + step.to(device)).float())  # As it will be saved.
        network.regression.refresh()
    return model


def _is_logarithmic(base: Likelihood) -> bool:
    if isinstance(base, ContinuousLikelihood):
        return base.scaling.transform in ("log", "log1p")
    return isinstance(base, CountMixture)


def _has_total(likelihood: Likelihood) -> bool:
    """Tell whether a link, or a bound, stands between the fit and y's mean."""
    base = base_of(likelihood)
    if not isinstance(base, ContinuousLikelihood):
        return isinstance(base, CountMixture)
    if len(base.floor) > 1 or not base.is_gaussian:
        return False
    is_piled = base.support.levels or (base.support.step and base is not likelihood)
    return bool(_is_logarithmic(base) or is_piled or _is_amount(base))


def _is_amount(base: ContinuousLikelihood) -> bool:
    return base.support.lower == 0 and not base.is_discrete


def _moved(likelihood: Likelihood, shift: float) -> Likelihood:
    """Shift the locations. Amounts are stretched instead, so that 0 stays 0."""
    base = base_of(likelihood)
    if isinstance(base, CountMixture):
        return with_base(likelihood, center=base.center + shift)
    assert isinstance(base, ContinuousLikelihood)
    center, scale = base.scaling.center, base.scaling.scale
    if _is_amount(base):
        center, scale = center * np.exp(shift), scale * np.exp(shift)
    else:
        center = center + shift
    return with_base(
        likelihood, scaling=replace(base.scaling, center=center, scale=scale)
    )


def _longest_shift(likelihood: Likelihood, outputs: Tensor) -> float:
    """Return the shift that moves a typical row by a share of its noise.

    The narrowest components count most. A count's noise follows its mean.
    """
    base = base_of(likelihood)
    if not isinstance(base, ContinuousLikelihood):
        return MAX_COUNT_SHIFT
    dist = likelihood.distribution(outputs).marginal(0)
    weights, means, scales = (getattr(dist, a) for a in ("weights", "means", "scales"))
    moves = (means if _is_amount(base) else 1) / scales
    typical = np.median(np.sqrt((weights * moves**2).sum(axis=1)))
    return recipe.MAX_STRETCH / max(float(_is_amount(base)), typical)


def _mean(likelihood: Likelihood, outputs: Tensor, weights: Array) -> float:
    with np.errstate(all="ignore"):
        means = likelihood.distribution(outputs).mean().ravel()
        return float(np.nan_to_num(np.average(means, weights=weights), nan=np.inf))


def _with_mean(
    likelihood: Likelihood, outputs: Tensor, weights: Array, wanted: float, unit: float
) -> Likelihood:
    """Solve for the shift at which these rows have this mean, within its limit."""

    @cache
    def error(shift: float) -> float:
        mean = np.clip(_mean(_moved(likelihood, shift), outputs, weights), -1e99, 1e99)
        return float(np.arcsinh(mean / unit) - np.arcsinh(wanted / unit))

    limit, first = _longest_shift(likelihood, outputs), error(0.0)
    near, far = 0.0, -np.sign(first) * min(limit, 1.0)
    while first * error(far) > 0:
        if abs(far) >= limit:
            return _moved(likelihood, far)
        near, far = far, np.clip(4 * far, -limit, limit)
    return _moved(
        likelihood, brentq(error, near, far, xtol=1e-3 * abs(far)) if far else 0
    )


def _skewed(
    likelihood: Likelihood, outputs: Tensor, y: Array, weights: Array
) -> Likelihood:
    """Skew the components of log y as far as the rows show, given y's total.

    A Gaussian that covers a long lower tail puts as long a one above, and there the
    exponential makes it the whole mean. No shift can mend that and leave the quantiles.
    """
    wanted, offset = np.average(y, weights=weights), float(y.min() < 0)

    def judge(skew: float) -> float:
        trial = with_shape(likelihood, skew=skew)
        ratio = (wanted + offset) / (_mean(trial, outputs, weights) + offset)
        if not 0 < ratio < np.inf:
            return -1e300
        return log_likelihood(_moved(trial, np.log(ratio)), outputs, y, weights)

    best = minimize_scalar(
        lambda skew: -judge(skew), bounds=recipe.SKEWS, options={"xatol": 0.05}
    )
    is_shown = -best.fun > judge(0.0) + recipe.EVIDENCE
    return with_shape(likelihood, skew=float(best.x)) if is_shown else likelihood


def _matching_y(model: Model, data: Data, departs: bool) -> Model:
    """The rows of a rare tail are not among these, so it has no part in their total."""
    likelihood, base = model.likelihood, base_of(model.likelihood)
    if not _has_total(likelihood) or is_censored(data.y):
        return model
    y, some = data.y.ravel(), data.rows[data.sample]
    outputs, weights = model.outputs(data.matrix[some]), data.weights[some]
    is_certain = True
    if isinstance(base, ContinuousLikelihood):
        likelihood = with_shape(likelihood, tail=(), skew=0.0)
        # Under an exposure a skew would make the mean depend on how the scale narrows.
        if _is_logarithmic(base) and model.exposure_column is None:
            if base.has_own_density:
                likelihood = _skewed(likelihood, outputs, y[some], weights)
            # A log-normal regression that is right knows the total better than the sum
            # of y does, so it gives way only as far as that sum proves it wrong.
            is_certain = departs or likelihood.is_reshaped

    plain, all_weights = replace(model, likelihood=likelihood), data.weights[data.rows]
    with np.errstate(all="ignore"):
        means = np.concatenate(
            [plain.mean(data.matrix[rows]) for rows in _parts(model, data)]
        ).ravel()
    shares, y = all_weights / all_weights.sum(), y[data.rows]
    if not (np.isfinite(means).all() and (unit := 0.01 * shares @ np.abs(y))):
        return model
    observed, predicted = shares @ y, shares @ means
    if not is_certain and observed != predicted:
        noise = np.linalg.norm(shares * (y - means * observed / predicted))
        shrinkage = min(
            1.0, (recipe.TOTAL_EVIDENCE * noise / (observed - predicted)) ** 2
        )
        observed += shrinkage * (predicted - observed)
    # The sample's mean has to move as that of all the rows does.
    start = _mean(likelihood, outputs, weights)
    is_ratio = min(observed, predicted) > 0
    wanted = start * observed / predicted if is_ratio else start + observed - predicted
    likelihood = _with_mean(likelihood, outputs, weights, wanted, unit)
    if isinstance(base, ContinuousLikelihood):
        likelihood = with_shape(likelihood, tail=base.shape.tail)
    return replace(model, likelihood=likelihood)


@torch.no_grad()
def match_totals(model: Model, data: Data, departs: bool) -> Model:
    """Return the model with its bounds weighed, and its totals right.

    ``departs`` says whether the network has any part beside the regression.
    """
    if not isinstance(likelihood := model.likelihood, SeveralTargets):
        model = weigh_bounds(_matching_events(model, data), data)
        return _matching_y(model, data, departs)

    def finish(one: Model, own: Data) -> Model:
        one = weigh_bounds(one, own)
        # Stretching a density by itself would break its relation to the others.
        if likelihood.is_correlated and not target_of(one).has_masses:
            return one
        return _matching_y(one, own, departs)

    return with_slack(finish_each(model, data, finish), data)
