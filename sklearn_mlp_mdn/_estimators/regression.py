"""What the three regressors share: a predictive distribution and its summaries."""

from abc import abstractmethod
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils import Tags

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.censoring import ends_of, is_censored
from sklearn_mlp_mdn._data.copies import once_per_unit
from sklearn_mlp_mdn._data.targets import check_measured, read_numbers, read_supports
from sklearn_mlp_mdn._estimators.advice import (
    warn_of_far_values,
    warn_of_inflated_means,
)
from sklearn_mlp_mdn._estimators.base import BaseNetwork
from sklearn_mlp_mdn._fit.data import TrainingData
from sklearn_mlp_mdn._fit.support import check_within
from sklearn_mlp_mdn._likelihoods import (
    ContinuousLikelihood,
    Likelihood,
    Support,
    Target,
    TargetScaling,
)
from sklearn_mlp_mdn._likelihoods.observation import typical_values
from sklearn_mlp_mdn._likelihoods.support import find_support
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._utils.arrays import Array, Seed, Table
from sklearn_mlp_mdn._utils.sklearn import StrOptions
from sklearn_mlp_mdn.distributions import Distribution
from sklearn_mlp_mdn.distributions._arguments import check_levels


class BaseRegressor(MultiOutputMixin, RegressorMixin, BaseNetwork):
    """A regressor that predicts distributions. Subclasses add ``_make_likelihood``."""

    score = BaseNetwork.score  # The mixin's is R².

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # scikit-learn's checks take score for R² and want it above 0.5. Here it
        # is a log-likelihood: an R² of 0.8 on standardised y is a score of -0.6.
        tags.regressor_tags.poor_score = True
        return tags

    def _read_y(self, y: Any, name: str, n_rows: int) -> Array:
        return read_numbers(y, name, n_rows)

    def partial_fit(
        self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Train for one pass over these rows. The first call fixes the scaling.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n, n_features)
            One chunk of the inputs.
        y : array-like of shape (n,) or (n, d)
            Its targets.
        sample_weight : array-like of shape (n,), default=None
            The rows' weights, which are also compared across chunks.

        Returns
        -------
        self : object
        """
        return self._train(X, y, sample_weight, is_chunk=True)

    def predict_dist(self, X: Table) -> Distribution:
        """Return the distribution of y for each row.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n, n_features)
            The inputs.

        Returns
        -------
        Distribution
            n distributions in y's own units.
        """
        model, matrix = self._read_X(X)
        return model.distribution(matrix)

    def predict(
        self, X: Table, return_std: bool = False
    ) -> Array | tuple[Array, Array]:
        """Return the conditional mean, which may lie between a mixture's modes.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n, n_features)
            The inputs.
        return_std : bool, default=False
            Whether to return the standard deviation too.

        Returns
        -------
        mean : ndarray of shape (n,) or (n, d)
            Shaped like the y given to `fit`.
        std : ndarray of the same shape
            Only if `return_std`.
        """
        if not return_std:
            model, matrix = self._read_X(X)
            return model.mean(matrix)
        both = self._summarize(X, lambda dist: np.stack([dist.mean(), dist.std()], 1))
        return both[:, 0], both[:, 1]

    def predict_quantiles(self, X: Table, quantiles: ArrayLike) -> Array:
        """Return conditional quantiles.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n, n_features)
            The inputs.
        quantiles : float or array-like of shape (m,)
            Probabilities between 0 and 1.

        Returns
        -------
        ndarray of shape (n,) for a scalar, else (n, m)
            With a last axis of length d for a two-dimensional y.
        """
        levels = check_levels(quantiles, "quantiles")
        return self._summarize(X, lambda dist: dist.ppf(levels))

    def predict_interval(self, X: Table, coverage: float = 0.9) -> Array:
        """Return equal-tailed prediction intervals.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n, n_features)
            The inputs.
        coverage : float, default=0.9
            The probability inside each interval.

        Returns
        -------
        ndarray of shape (n, 2) or (n, 2, d)
            The lower and the upper end.
        """
        return self._summarize(X, lambda dist: dist.interval(coverage))

    def sample(self, X: Table, n_samples: int = 1, random_state: Seed = None) -> Array:
        """Draw values of y for each row.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n, n_features)
            The inputs.
        n_samples : int, default=1
            Draws per row.
        random_state : int, RandomState or Generator, default=None
            Pass an int for repeatable draws.

        Returns
        -------
        ndarray of shape (n, n_samples) or (n, n_samples, d)
        """
        return self.predict_dist(X).sample(n_samples, random_state)


@dataclass(kw_only=True, repr=False, eq=False)
class ContinuousRegressor(BaseRegressor):
    """A regressor that can standardise, transform and bound y."""

    target_transform: str | None = None
    target_support: Any = "auto"

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseNetwork._parameter_constraints,
        "target_transform": [StrOptions({"log", "log1p", "logit"}), None],
        "target_support": [StrOptions({"auto", "real"}), "array-like"],
    }
    _structural: ClassVar[tuple[str, ...]] = (
        *BaseNetwork._structural,
        "target_transform",
        "target_support",
    )

    @property
    def target_support_(self) -> Support | tuple[Support, ...]:
        """Each target's support: its bounds, grid step, point masses and levels."""
        model = self._fitted()
        if model.likelihood.targets:
            return tuple(target.support for target in model.likelihood.targets)
        n_targets = model.likelihood.layout.n_locations
        return (Support(),) * n_targets if n_targets > 1 else model.support

    def _option_setting_domain(self) -> str | None:
        """Return any option that itself restricts y's domain, as text for an error."""
        return self.target_transform and f"target_transform={self.target_transform!r}"

    def _option_preventing_supports(self) -> str | None:
        """Return any option under which several targets cannot each have a support."""
        return None

    def _requested_support(self) -> str | tuple[float, float]:
        """Return ``target_support`` for a y of one target."""
        return read_supports(self.target_support, 1)[0]

    def _infers_support(self) -> bool:
        return self._requested_support() == "auto"

    def _find_support(self, y: Array) -> Support:
        """Return the support of one target: the given bounds, or one inferred from y.

        Several targets get the unrestricted support.
        """
        if y.size != len(y):
            return Support()
        if isinstance(given := self._requested_support(), str):
            if not self._infers_support():
                return Support()
            found = find_support(y)
            # A transform already restricts the domain, so a lower bound is kept only if
            # y has a point mass or a grid value there.
            if self.target_transform and found.lower not in found.bounds_with_mass(y):
                return replace(found, lower=-np.inf)
            return found
        if reason := self._option_setting_domain():
            raise ValueError(
                f"target_support={self.target_support!r} cannot be combined with "
                f'{reason}. Leave it at "auto"; for a cap, use point_masses.'
            )
        support = Support(*given)
        check_within(support, y)
        masses = set(find_support(y).bounds_with_mass(y)) & set(support.bounds)
        return replace(support, point_masses=tuple(sorted(masses)))

    def _log_outside(self, support: Support, y: Array) -> float:
        """Return the log density at which a y outside the support is scored.

        It is finite only if the support was inferred, since that may be wrong.
        """
        if y.size != len(y) or not self._infers_support():
            return -np.inf
        is_discrete = support.step or support.levels
        unit = 1.0 if is_discrete else np.ptp(typical_values(*ends_of(y))) or 1.0
        return float(np.log(recipe.OUTSIDE_PROBABILITY) - np.log(unit))

    @abstractmethod
    def _likelihood_for_support(
        self, support: Support, y: Array, weights: Array
    ) -> Likelihood:
        """Return the likelihood of one target, or of several unrestricted ones."""

    @abstractmethod
    def _joint_likelihood(self, targets: list[Target], y: Array) -> Likelihood:
        """Return the likelihood of several targets, each on its own support."""

    def _make_target(self, y: Array, weights: Array, units: Array) -> Target:
        if targets := self._make_targets(y, weights, units):
            return Target(self._joint_likelihood(targets, y))
        support = self._find_support(once_per_unit(y, units))
        likelihood = self._likelihood_for_support(support, y, weights)
        base = likelihood.base
        if isinstance(base, ContinuousLikelihood) and y.size == len(y):
            gaps = np.diff(np.unique(typical_values(*ends_of(y))))
            width = np.median(gaps) if len(gaps) else base.scaling.scale[0]
            likelihood = likelihood.with_base(
                scaling=replace(base.scaling, mass_width=float(width))
            )
        enforced = self._enforced_support(support)
        return Target(likelihood, enforced, self._log_outside(enforced, y))

    def _enforced_support(self, support: Support) -> Support:
        """Return the part of a support that this estimator's predictions respect."""
        return support

    def _make_targets(self, y: Array, weights: Array, units: Array) -> list[Target]:
        """Return a `Target` for each column of y, as if that were the only one.

        The list is empty for one column, and if no column's support is restricted.
        """
        if y.size == len(y):
            return []
        check_measured(y)
        requested, targets = read_supports(self.target_support, y.shape[1]), []
        if reason := self._option_preventing_supports():
            if all(isinstance(entry, str) for entry in requested):
                return []
            raise ValueError(
                f"With several targets, target_support={self.target_support!r} cannot "
                f"be combined with {reason}. Leave one out, or fit a model for each."
            )
        for j, entry in enumerate(requested):
            single, is_known = copy(self), ~np.isnan(y[:, j])
            single.target_support = entry
            arrays = (part[is_known] for part in (y[:, j], weights, units))
            try:
                targets.append(single._make_target(*arrays))
            except ValueError as error:
                raise ValueError(f"In column {j} of y: {error}") from error
        return [] if all(t.support == Support() for t in targets) else targets

    def _learn_scaling(
        self,
        y: Array,
        weights: Array,
        resolution: float | None = None,
        levels: tuple[float, ...] = (),
        is_robust: bool = False,
    ) -> TargetScaling:
        """Learn y's transform and standardisation.

        ``is_robust`` leaves extreme values out of the scale. That does not suit a
        single Gaussian, which has to span them.
        """
        transform = self.target_transform and str(self.target_transform)
        return TargetScaling.learn(
            y, weights, bool(self.standardize), transform, resolution, levels, is_robust
        )

    def _check_result(self, model: Model, data: TrainingData) -> None:
        if getattr(self, "family", "gaussian") != "student_t":
            warn_of_far_values(model, data, self.target_transform)
        if self.target_transform is None:
            return
        rows = data.rows[data.sample]
        with np.errstate(all="ignore"):
            means = model.mean(data.matrix[rows])
        if not np.isfinite(means).all():
            raise ValueError(
                f"Training diverged: under target_transform={self.target_transform!r} "
                "the predicted mean overflows. Lower learning_rate_init, keep "
                "standardize=True, or add rows."
            )
        if self.target_transform != "logit" and not is_censored(data.y):
            warn_of_inflated_means(means, data.y[data.rows], self.target_transform)
