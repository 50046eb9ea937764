"""The regressors whose noise depends on x."""

import warnings
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from sklearn_mlp_mdn._arrays import Array
from sklearn_mlp_mdn._estimators.docstrings import fill_docstring
from sklearn_mlp_mdn._estimators.regression import ContinuousRegressor
from sklearn_mlp_mdn._fitting.steps import Reading
from sklearn_mlp_mdn._likelihoods import COVARIANCES, FAMILIES, MixtureDensity
from sklearn_mlp_mdn._model import Model
from sklearn_mlp_mdn._parameters import COUNT, POSITIVE
from sklearn_mlp_mdn._sklearn import Interval, StrOptions
from sklearn_mlp_mdn.distributions import Mixture

# The warning needs this share of rows to sit under a spike.
SPIKED_SHARE = 0.05


def _find_spikes(
    dist: Mixture, values: Array, all_values: Array, repeats: Array, floor: float
) -> Array:
    """Mark the rows whose value recurs and is explained by a spike.

    A spike is much narrower than the gap to the next value, or rests on the floor.
    """
    distinct, inverse = np.unique(all_values, return_inverse=True)
    counts = np.bincount(inverse, repeats)
    gaps = np.diff(distinct, prepend=-np.inf, append=np.inf)
    position = np.searchsorted(distinct, values)
    gap = np.minimum(gaps[position], gaps[position + 1])
    z = (values[:, None] - dist.means) / dist.scales
    heights = dist.weights / dist.scales * np.exp(-z * z / 2)
    scale = np.take_along_axis(dist.scales, heights.argmax(axis=1)[:, None], 1)[:, 0]
    spiked = (scale < np.maximum(gap / 5, 5 * floor)) & (counts[position] >= 5)
    return spiked & (len(distinct) > 1)


@dataclass(kw_only=True, repr=False, eq=False)
class BaseDensityRegressor(ContinuousRegressor):
    covariance_type: str = "diag"
    covariance_rank: int = 1
    family: str = "gaussian"
    min_scale: float = 1e-4
    target_resolution: float | None = None

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **ContinuousRegressor._parameter_constraints,
        "covariance_type": [StrOptions(set(COVARIANCES))],
        "covariance_rank": [COUNT],
        "family": [StrOptions(set(FAMILIES))],
        "min_scale": [Interval(Real, 1e-6, None, closed="left")],
        "target_resolution": [POSITIVE, None],
    }
    _structural: ClassVar[tuple[str, ...]] = (
        *ContinuousRegressor._structural,
        "covariance_type",
        "covariance_rank",
        "family",
        "min_scale",
        "target_resolution",
    )

    def _count_components(self) -> int:
        return 1

    def _make_likelihood(self, y: Array, weights: Array) -> MixtureDensity:
        resolution = self.target_resolution and float(self.target_resolution)
        scaling = self._learn_scaling(y, weights, resolution)
        n_targets, rounded = len(scaling.center), resolution is not None
        covariance_type = self.covariance_type if n_targets > 1 else "diag"
        if self.family != "gaussian" and self.target_transform:
            raise ValueError(
                f"family={self.family!r} does not support "
                f"target_transform={self.target_transform!r}: y would have no mean or "
                "no mode. Use one of them."
            )
        if (
            rounded
            and n_targets > 1
            and (covariance_type, self.family) != ("diag", "gaussian")
        ):
            raise ValueError(
                'With several targets, target_resolution needs covariance_type="diag" '
                f'and family="gaussian"; got {covariance_type!r} and {self.family!r}.'
            )
        if covariance_type == "lowrank" and self.covariance_rank > n_targets:
            raise ValueError(
                f"covariance_rank={self.covariance_rank} exceeds the {n_targets} "
                'targets. Lower it, or use covariance_type="full".'
            )
        return MixtureDensity(
            scaling,
            scaling.floor(self.min_scale, y, weights),
            self._count_components(),
            str(self.family),
            str(covariance_type),
            int(self.covariance_rank),
        )

    def _check_result(self, model: Model, reading: Reading) -> None:
        super()._check_result(model, reading)
        if self.target_resolution is not None:
            return
        data, scaling = reading.data, model.likelihood.scaling
        sample, floors = data.sample(), scaling.scale * model.likelihood.floor
        dist = model.distribution(data.matrix[sample])
        some, every = (scaling.latent(data.y[i]).T for i in (sample, data.rows))
        # Copies of a row are one value, unless there is little else.
        repeats = (
            reading.copies.counts if reading.copies.is_tiny else np.ones(len(data.y))
        )
        for j, floor in enumerate(floors):
            spiked = _find_spikes(
                dist.marginal(j), some[j], every[j], repeats[data.rows], floor
            )
            share = np.average(spiked, weights=repeats[sample])
            if share > SPIKED_SHARE:
                warnings.warn(
                    "Components have collapsed into spikes on repeated values of y, "
                    f"for {share:.0%} of the rows, which inflates the score. If y is "
                    "a count or is rounded, set target_resolution to its step (1 for "
                    "integers).",
                    UserWarning,
                    stacklevel=2,
                )
                return


@fill_docstring
@dataclass(kw_only=True, repr=False, eq=False)
class HeteroscedasticRegressor(BaseDensityRegressor):
    """A network for the mean and the scale of y, both as functions of x.

    It is :class:`MDNRegressor` with one component. Its `score` is the **mean
    log-likelihood, not R²**.

    Parameters
    ----------
    {shared_parameters}
    {regressor_parameters}
    {density_parameters}

    Attributes
    ----------
    {shared_attributes}

    See Also
    --------
    MLPRegressor : Has constant noise.
    MDNRegressor : Lets y have several branches.

    Examples
    --------
    >>> from sklearn_mlp_mdn import HeteroscedasticRegressor
    >>> from sklearn_mlp_mdn.datasets import make_heteroscedastic
    >>> X, y = make_heteroscedastic(1000, random_state=0)
    >>> model = HeteroscedasticRegressor(random_state=0).fit(X, y)
    >>> mean, std = model.predict([[0.0], [2.5]], return_std=True)
    >>> bool(std[1] > 2 * std[0])
    True
    """


@fill_docstring
@dataclass(kw_only=True, repr=False, eq=False)
class MDNRegressor(BaseDensityRegressor):
    """A mixture density network: y given x is a mixture whose shape depends on x.

    Its `score` is the **mean log-likelihood, not R²**. `predict` gives the mean,
    which can fall between branches; `predict_dist` gives modes, regions and draws.

    Parameters
    ----------
    {shared_parameters}
    {regressor_parameters}
    {density_parameters}
    n_components : int, default=3
        The number of components of each member's mixture.

    Attributes
    ----------
    {shared_attributes}

    See Also
    --------
    HeteroscedasticRegressor : Has one component.
    predict_dist : Reaches this estimator inside a pipeline or a search.

    References
    ----------
    C. M. Bishop, "Mixture Density Networks", Aston University, 1994.

    Examples
    --------
    >>> from sklearn_mlp_mdn import MDNRegressor
    >>> from sklearn_mlp_mdn.datasets import make_two_branches
    >>> X, y = make_two_branches(1000, random_state=0)
    >>> model = MDNRegressor(random_state=0).fit(X, y)
    >>> model.predict_quantiles([[1.0]], [0.25, 0.75]).round(1)
    array([[-1.,  1.]])
    """

    n_components: int = 3

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseDensityRegressor._parameter_constraints,
        "n_components": [COUNT],
    }
    _structural: ClassVar[tuple[str, ...]] = (
        *BaseDensityRegressor._structural,
        "n_components",
    )

    def _count_components(self) -> int:
        return int(self.n_components)
