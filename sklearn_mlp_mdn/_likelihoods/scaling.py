"""How a continuous y is encoded: transformed, standardised, rounded or censored."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_ndtr

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.censoring import ends_of, is_censored
from sklearn_mlp_mdn._likelihoods.observation import Observation, typical_values
from sklearn_mlp_mdn._likelihoods.support import rank_cuts
from sklearn_mlp_mdn._utils.arrays import Array, sample_positions
from sklearn_mlp_mdn._utils.moments import center_and_spread
from sklearn_mlp_mdn.distributions._cells import Cells, rank_of
from sklearn_mlp_mdn.distributions._transforms import TRANSFORMS


def _censored_moments(observed: Observation, weights: Array) -> tuple[float, float]:
    """Return the mean and the deviation of a Gaussian fitted to censored values.

    The moments of the intervals' ends are far too small if most rows are censored. A
    weak prior keeps the result near those moments if the rows are uninformative.
    """
    rows = sample_positions(len(weights), 20_000)
    value, lower, upper = (part[rows, 0] for part in observed[:3])
    weights = weights[rows] * (np.abs(value) < recipe.REACH)
    weights = weights * weights.sum() / max(weights @ weights, 1e-300)

    def loss(parameters: Array) -> float:
        mean, log_scale = parameters
        a, b = ((end - mean) / np.exp(log_scale) for end in (lower, upper))
        with np.errstate(all="ignore"):  # Each interval is taken in the nearer tail.
            near, far = log_ndtr(np.where(a + b > 0, [-a, -b], [b, a]))
            masses = near + np.log(np.maximum(-np.expm1(far - near), 1e-300))
        logs = np.where(lower == upper, -a * a / 2 - log_scale, masses)
        return (log_scale**2 + (mean / np.exp(log_scale)) ** 2) / 20 - weights @ logs

    mean, log_scale = minimize(
        loss, [0.0, 0.0], method="L-BFGS-B", bounds=[(-1e3, 1e3), (-3, 7)]
    ).x
    return float(mean), float(np.exp(log_scale))


@dataclass(frozen=True)
class TargetScaling:
    """Encodes y as ``(transform(y) - center) / scale``."""

    center: Array
    scale: Array
    is_vector: bool
    standardized: bool = False
    transform: str | None = None
    # The step to which y is rounded.
    resolution: float | None = None
    # Under ``partial_fit``, the number of rows so far, while they are too few to fix
    # the centre and the scale.
    n_rows: int | None = None
    # Whether a value stands for the step that ends at it, as when events are recorded
    # at the end of their month. Otherwise it stands for the step around it.
    rounds_up: bool = False
    # The few values that y takes. Their ranks stand for them, as in an ordered probit.
    levels: tuple[float, ...] = ()
    # The width of a point mass's cell: the median gap between y's distinct values.
    mass_width: float = 1.0

    @property
    def cells(self) -> Cells:
        return Cells(self.mass_width, self.levels)

    @classmethod
    def learn(
        cls,
        y: Array,
        weights: Array,
        standardize: bool,
        transform: str | None,
        resolution: float | None = None,
        levels: tuple[float, ...] = (),
        is_robust: bool = True,
    ) -> Self:
        """Fit the scaling to y. If ``is_robust``, it ignores extreme values."""
        n_targets = y.size // len(y)
        center, scale = np.zeros(n_targets), np.ones(n_targets)
        is_vector, transform = y.ndim == 2, None if levels else transform
        scaling = cls(
            center, scale, is_vector, standardize, transform, resolution, levels=levels
        )
        if standardize:
            for j, values in enumerate(scaling.latent(y).T):
                is_measured = ~np.isnan(values)
                center[j], spread = center_and_spread(
                    values[is_measured], weights[is_measured], is_robust
                )
                size = abs(center[j])  # The only clue to a constant y's units.
                scale[j] = spread or np.clip(1.0, 1e-6 * size, size) or 1.0
            if is_censored(y):
                shift, factor = _censored_moments(scaling.encode(y), weights)
                center += shift * scale
                scale *= factor
        return scaling

    def floor(self, share: float, y: Array, weights: Array) -> tuple[float, ...]:
        """Return a share of each encoded target's spread, or of 1 if it has none."""
        return tuple(
            float(f"{share * (center_and_spread(*column)[1] or 1.0):.6g}")
            for column in self.encode(y).columns(weights)
        )

    def columns(self, y: Array) -> Array:
        """Return y as ``(rows, targets)``, or raise if its width is wrong."""
        columns = y.reshape(len(y), -1)
        if columns.shape[1] != len(self.center):
            raise ValueError(
                f"y has {columns.shape[1]} column(s), but the model was fitted on "
                f"{len(self.center)} target(s)."
            )
        return columns

    def latent(self, y: Array) -> Array:
        """Return the transformed y, or its ranks, as ``(rows, targets)``.

        A censored row gives the ``typical_values`` of its interval.
        """
        if self.levels:
            values = typical_values(*ends_of(y)) if is_censored(y) else y
            return rank_of(self.levels, self.columns(values)).astype(float)
        if is_censored(y):
            ends = map(self._inside_domain, ends_of(y))
            return typical_values(*self._latent_ends(*ends))
        y = self._inside_domain(y)
        self._check_domain(y, y)
        return TRANSFORMS[self.transform].forward(self.columns(y))

    def _inside_domain(self, y: Array) -> Array:
        """Move a rounded value on the edge of the transform's domain inside it.

        It moves to the middle of the half of its cell that lies in the domain.
        """
        if not (self.resolution and self.transform) or self.rounds_up:
            return y
        low, high = TRANSFORMS[self.transform].domain
        return y + self.resolution / 4 * (1.0 * (y == low) - (y == high))

    def _check_domain(self, lower: Array, upper: Array) -> None:
        low, high = TRANSFORMS[self.transform].domain
        outside = np.concatenate([upper[upper <= low], lower[lower >= high]])
        if not len(outside):
            return
        remedy = "Choose another transform, or drop those rows."
        if np.isin(outside, (low, high)).all():
            values = ", ".join(f"{value:g}" for value in np.unique(outside))
            remedy = f"Set point_masses=[{values}] on MDNRegressor to model them too."
        raise ValueError(
            f"target_transform={self.transform!r} needs {low:g} < y < {high:g}, but "
            f"{len(outside)} value(s) lie outside, such as {outside[0]:g}. {remedy}"
        )

    def _latent_ends(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        """Transform the ends of intervals. One beyond the domain becomes infinite."""
        self._check_domain(lower, upper)
        forward = TRANSFORMS[self.transform].forward
        return forward(self.columns(lower)), forward(self.columns(upper))

    def encode(self, y: Array) -> Observation:
        """Return the encoded y, with a mask of any missing targets."""
        observed = self._encode(y)
        if not (is_missing := np.isnan(observed.value)).any():
            return observed
        filled = observed.map(lambda part: np.where(is_missing, 0.0, part))
        return filled._replace(is_missing=is_missing)

    def _encode(self, y: Array) -> Observation:
        """Return the encoded y, with intervals if it is rounded, ranked or censored."""
        value = (self.latent(y) - self.center) / self.scale
        if self.resolution is None and not (self.levels or is_censored(y)):
            return Observation(value)
        lower, upper = (y["lower"], y["upper"]) if is_censored(y) else (y, y)
        step = self.resolution or 0.0
        if self.levels:
            cuts = rank_cuts(self.levels)
            first, last = (rank_of(self.levels, end) for end in (lower, upper))
            ends = self._latent_ends(cuts[first], cuts[last + 1])
        elif self.rounds_up:
            ends = self._latent_ends(lower - step * (lower == upper), upper)
        else:
            ends = self._latent_ends(lower - step / 2, upper + step / 2)
        lower, upper = ((end - self.center) / self.scale for end in ends)
        if self.resolution is not None and (lower >= upper).any():
            raise ValueError(
                f"target_resolution={self.resolution:g} is below the precision of y. "
                "Raise it, or leave it unset."
            )
        return Observation(value, lower, upper)

    def cell_edges(self, least: float, greatest: float) -> tuple[float, float]:
        """Return the encoded outer edges of the finite cells of these two values."""
        edges = np.array([least, greatest])
        edges = rank_of(self.levels, edges) if self.levels else edges
        edges = edges + np.array([-0.5, 0.5]) * (self.resolution or 1.0)
        edges = (TRANSFORMS[self.transform].forward(edges) - self.center) / self.scale
        return float(edges[0]), float(edges[1])

    def without_levels(self) -> Self:
        """Return a scaling of y instead of its ranks, with the same encoded range."""
        gap = (self.levels[-1] - self.levels[0]) / (len(self.levels) - 1)
        center = self.levels[0] + gap * self.center
        return replace(self, center=center, scale=gap * self.scale, levels=())

    def log_jacobian(self, y: Array) -> Array:
        """Return the term that converts each row's log-probability to y's units."""
        is_exact = y["lower"] == y["upper"] if is_censored(y) else np.ones(len(y), bool)
        if self.levels:
            return -self.cells.log_widths(ends_of(y)[0]) * is_exact
        if self.resolution is not None:
            count = is_exact if is_censored(y) else (~np.isnan(self.columns(y))).sum(1)
            return -np.log(self.resolution) * count
        t = self.latent(y)
        slopes = TRANSFORMS[self.transform].log_jacobian(np.nan_to_num(t))
        slopes = np.where(np.isnan(t), 0.0, slopes - np.log(self.scale))
        return slopes.sum(axis=1) * is_exact
