"""The regressors whose noise depends on x, and how they choose a likelihood."""

from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.censoring import (
    ends_of,
    is_censored,
    read_censored,
)
from sklearn_mlp_mdn._data.targets import check_for_events
from sklearn_mlp_mdn._estimators import advice
from sklearn_mlp_mdn._estimators.docstrings import fill_docstring
from sklearn_mlp_mdn._estimators.regression import ContinuousRegressor
from sklearn_mlp_mdn._estimators.sklearn_mlp import explain_sklearn_parameters
from sklearn_mlp_mdn._fit.data import TrainingData
from sklearn_mlp_mdn._fit.parameters import AUTO, COUNT, POSITIVE
from sklearn_mlp_mdn._likelihoods import (
    COUNT_FAMILIES,
    COVARIANCES,
    FAMILIES,
    BoundedMixture,
    CountMixture,
    ExposureLaw,
    Likelihood,
    MixedMeasures,
    MixtureDensity,
    PointMasses,
    RegressorLikelihood,
    Shape,
    Support,
    Target,
)
from sklearn_mlp_mdn._likelihoods.point_masses import one_target
from sklearn_mlp_mdn._likelihoods.several import joint_scaling
from sklearn_mlp_mdn._likelihoods.support import find_period, lower_exponent
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn._utils.sklearn import Interval, StrOptions
from sklearn_mlp_mdn._utils.warn import warn
from sklearn_mlp_mdn.distributions._arguments import as_floats
from sklearn_mlp_mdn.exceptions import DataWarning

# A full covariance takes d² / 2 outputs for each component.
MAX_FULL_TARGETS = 256


@dataclass(kw_only=True, repr=False, eq=False)
class BaseDensityRegressor(ContinuousRegressor):
    """The parameters and the choice of likelihood that the two estimators share."""

    covariance_type: str = "auto"
    covariance_rank: int = 1
    family: str = "gaussian"
    min_scale: float = 1e-4
    target_resolution: float | None = None
    point_masses: Any = None
    exposure_column: int | str | None = None

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **ContinuousRegressor._parameter_constraints,
        "covariance_type": [StrOptions({"auto", *COVARIANCES})],
        "covariance_rank": [COUNT],
        "family": [StrOptions({*FAMILIES, *COUNT_FAMILIES})],
        "min_scale": [Interval(Real, 1e-6, None, closed="left")],
        "target_resolution": [POSITIVE, None],
        "point_masses": ["array-like", None],
        "exposure_column": [Integral, str, None],
    }
    _structural: ClassVar[tuple[str, ...]] = (
        *ContinuousRegressor._structural,
        "covariance_type",
        "covariance_rank",
        "family",
        "min_scale",
        "target_resolution",
        "point_masses",
        "exposure_column",
    )

    def _count_components(self, y: Array) -> int:
        return 1

    def _read_y(self, y: Any, name: str, n_rows: int) -> Array:
        if is_censored(y):
            step = 1 if self.family in COUNT_FAMILIES else None
            return read_censored(y, name, n_rows, step)
        numbers = super()._read_y(y, name, n_rows)
        check_for_events(y, numbers, name, takes_zero=self.target_transform != "log")
        return numbers

    def _exposure_column(self) -> int | str | None:
        is_amount = (
            self.target_transform == "log" and not self._read_point_masses().any()
        )
        if not (
            self.exposure_column is None or self.family in COUNT_FAMILIES or is_amount
        ):
            raise ValueError(
                "exposure_column multiplies the mean of a count or of an amount. Set "
                'family="poisson" or "negative_binomial"; or target_transform="log", '
                "with no point mass but 0."
            )
        return self.exposure_column

    def _option_setting_domain(self) -> str | None:
        is_count = self.family in COUNT_FAMILIES
        return (
            f"family={self.family!r}" if is_count else super()._option_setting_domain()
        )

    def _infers_support(self) -> bool:
        has_given_support = (
            self.family in COUNT_FAMILIES
            or self.target_resolution
            or self.exposure_column is not None
            or len(self._read_point_masses())
        )
        return super()._infers_support() and not has_given_support

    def _period(self, y: Array) -> float | None:
        """Infer the time step at which a censored y was recorded, if there is one.

        ``target_resolution`` and ``target_support="real"`` switch that off.
        """
        if (
            not is_censored(y)
            or self.target_resolution
            or self._requested_support() == "real"
        ):
            return None
        return find_period(y)

    def _option_preventing_supports(self) -> str | None:
        for name in ("target_resolution", "exposure_column"):
            if getattr(self, name) is not None:
                return name
        if len(self._read_point_masses()):
            return "point_masses"
        return None if self.family == "gaussian" else f"family={self.family!r}"

    def _joint_likelihood(self, targets: list[Target], y: Array) -> Likelihood:
        # Discrete targets lie on no thin curve, so they need no more components than
        # one target. More would gain about 0.015 nats, in over twice the time.
        is_discrete = all(target.base.is_discrete for target in targets)
        count = self._count_components(y[:, 0] if is_discrete else y)
        if count > 1:  # Widened components would loosen the relations between targets.
            targets = [
                target.with_shape(keeps_variance=False, exponent=1.0)
                for target in targets
            ]
        kind = MixedMeasures if any(t.has_masses for t in targets) else BoundedMixture
        return kind(
            *joint_scaling(targets),
            count,
            "gaussian",
            *self._covariance(*y.shape),
            targets=[target.with_base(n_components=count) for target in targets],
        )

    def _likelihood_for_support(
        self, support: Support, y: Array, weights: Array
    ) -> Likelihood:
        """Return the family's likelihood, with any point masses and censoring bounds.

        A bound either censors the density, so that the probability beyond it becomes a
        point mass as in a Tobit model, or truncates it.
        """
        if is_censored(y) and any(np.isinf(end).all() for end in ends_of(y)):
            raise ValueError(
                "Every row of y is censored on the same side, so nothing says where "
                "its values lie. Check which rows are marked as events."
            )
        given = self._read_point_masses()
        values, lower, upper = np.union1d(given, support.point_masses), *ends_of(y)
        is_rounded = bool(self.target_resolution or self._period(y))
        # A bound censors if y occurs there, and otherwise truncates. A plain Gaussian
        # off a grid is always truncated, since it can then keep its mean.
        is_plain = self.family == "gaussian" and not (
            self.target_transform or len(given)
        )
        censoring_bounds = (
            support.bounds_with_mass(y) if support.step or not is_plain else ()
        )
        # All bounds censor a rounded y, and a monotone Student's t: the quantiles of a
        # truncated t would not all rise with its location.
        is_monotone_t = self.monotonic_cst is not None and self.family == "student_t"
        censoring_bounds = (
            support.bounds if is_rounded or is_monotone_t else censoring_bounds
        )
        if support.levels:  # The outermost levels already take all of each tail.
            return self._make_base(y, weights, Support(levels=support.levels))
        censoring, truncating = [], []
        for unbounded, bound, extreme in [
            (-np.inf, support.lower, float(lower.min())),
            (np.inf, support.upper, float(upper.max())),
        ]:
            # A given point mass at an end of y is a bound too.
            end = extreme if extreme in given else bound
            censors = extreme in given or bound in censoring_bounds
            censoring.append(end if censors else unbounded)
            truncating.append(unbounded if censors else bound)
        base_support = Support(truncating[0], truncating[1], support.step)
        if not len(values) and np.isinf(censoring).all():
            return self._make_base(y, weights, base_support)
        one_target(y)
        self._check_point_masses(given, lower[lower == upper], len(y))
        # The family is scaled on the rows off the point masses, unless it is discrete
        # and so can produce their values too.
        is_point_mass = (lower == upper) & np.isin(lower, values)
        is_discrete = (
            self.family in COUNT_FAMILIES or support.step or self.target_resolution
        )
        for_base = ~is_point_mass | bool(is_discrete or is_point_mass.all())
        return PointMasses(
            self._make_base(y[for_base], weights[for_base], base_support),
            values,
            censoring[0],
            censoring[1],
            ExposureLaw(power=float(self.target_transform == "log")),
        )

    def _check_point_masses(self, given: Array, exact: Array, n_rows: int) -> None:
        """Raise if every y is a ``given`` point mass, and warn if one never occurs.

        ``exact`` holds the values of y that are not censored.
        """
        if np.isin(exact, given).sum() == n_rows:
            raise ValueError(
                f"Every y is one of point_masses={given.tolist()}, which leaves "
                "nothing for the family to describe. Use MLPClassifier."
            )
        absent = np.setdiff1d(given, exact)
        if len(absent) and len(exact) >= recipe.POINT_MASS_ROWS:
            nearest = exact[np.abs(exact - absent[0]).argmin()]
            warn(
                f"No y equals {absent[0].item()!r}, which point_masses lists; the "
                f"nearest is {nearest.item()!r}. Give the exact value, or leave it "
                "out.",
                DataWarning,
            )

    def _read_point_masses(self) -> Array:
        """Return the parameter ``point_masses`` as a validated, sorted array."""
        given = () if self.point_masses is None else self.point_masses
        values = as_floats(given, "point_masses")
        if values.ndim != 1 or len(np.unique(values[np.isfinite(values)])) != len(
            values
        ):
            raise ValueError(
                "point_masses must be a flat list of distinct, finite numbers, such as "
                f"[0]; got {given!r}."
            )
        if self.family in COUNT_FAMILIES and ((values < 0) | (values % 1 != 0)).any():
            raise ValueError(
                f"With family={self.family!r}, point_masses must be counts; got "
                f"{given!r}."
            )
        return np.sort(values)

    def _make_base(
        self, y: Array, weights: Array, support: Support
    ) -> RegressorLikelihood:
        """Return the likelihood of the family itself, without any point masses."""
        if self.family not in COUNT_FAMILIES:
            return self._make_density(y, weights, support)
        for name in ("target_transform", "target_resolution"):
            if getattr(self, name) is not None:
                raise ValueError(
                    f"family={self.family!r} describes the counts themselves, so "
                    f"{name}={getattr(self, name)!r} has no meaning. Leave it out."
                )
        return CountMixture.learn(
            self._count_components(y), str(self.family), y, weights
        )

    def _covariance(self, n_rows: int, n_targets: int) -> tuple[str, int]:
        """Return the covariance's type and rank."""
        if n_targets > MAX_FULL_TARGETS and self.covariance_type == "full":
            raise ValueError(
                f'covariance_type="full" takes up to {MAX_FULL_TARGETS} targets, and y '
                f'has {n_targets}. Use "lowrank" or "diag".'
            )
        if self.covariance_type == "lowrank" and 1 < n_targets < self.covariance_rank:
            raise ValueError(
                f"covariance_rank={self.covariance_rank} exceeds the {n_targets} "
                'targets. Lower it, or use covariance_type="full".'
            )
        if n_targets > 1 and self.covariance_type != "auto":
            return str(self.covariance_type), int(self.covariance_rank)
        if n_targets == 1 or self.target_resolution is not None:
            return "diag", int(self.covariance_rank)
        rank = recipe.covariance_rank(n_rows, n_targets)
        return ("full", 1) if rank == n_targets else ("lowrank", rank)

    def _make_density(
        self, y: Array, weights: Array, support: Support
    ) -> MixtureDensity:
        """Return the likelihood of a continuous family, which may be rounded."""
        covariance_type, rank = self._covariance(len(y), y.size // len(y))
        resolution = support.step or (
            self.target_resolution and float(self.target_resolution)
        )
        is_robust = self._count_components(y) > 1 or self.family != "gaussian"
        scaling = self._learn_scaling(y, weights, resolution, support.levels, is_robust)
        if period := self._period(y):
            scaling = replace(scaling, resolution=period, rounds_up=True)
        n_targets, rounded = len(scaling.center), resolution is not None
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
        return MixtureDensity(
            scaling,
            scaling.floor(self.min_scale, y, weights),
            self._count_components(y),
            str(self.family),
            covariance_type,
            rank,
            support=support,
            shape=Shape(
                keeps_variance=self.family == "gaussian" and self.monotonic_cst is None,
                exponent=lower_exponent(y, support.lower)
                if self.family == "gaussian"
                else 1.0,
            ),
        )

    def _check_result(self, model: Model, data: TrainingData) -> None:
        super()._check_result(model, data)
        if not (model.target.has_masses or is_censored(data.y)):
            advice.warn_of_spikes(model, data)


@fill_docstring
@explain_sklearn_parameters
@dataclass(kw_only=True, repr=False, eq=False)
class HeteroscedasticRegressor(BaseDensityRegressor):
    """A network for the mean and the scale of y, both as functions of x.

    By default the network is blended with a penalised regression. For the network
    alone set ``blend_regression=False``, and for a textbook MLP, with no input
    embedding either, set ``feature_embedding=None``.

    It is :class:`MDNRegressor` with one component. Its `score` is the **mean
    log-likelihood, not R²**.

    Parameters
    ----------
    {shared_parameters}
    {regressor_parameters}
    {density_parameters}

    Attributes
    ----------
    {regressor_attributes}
    {shared_attributes}

    See Also
    --------
    MLPRegressor : Has constant noise.
    MDNRegressor : Lets y have several modes.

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
@explain_sklearn_parameters
@dataclass(kw_only=True, repr=False, eq=False)
class MDNRegressor(BaseDensityRegressor):
    """A mixture density network: y given x is a mixture whose shape depends on x.

    By default the network is blended with a penalised regression. For the network
    alone set ``blend_regression=False``, and for a textbook MLP, with no input
    embedding either, set ``feature_embedding=None``.

    Its `score` is the **mean log-likelihood, not R²**. `predict` gives the mean,
    which can fall between modes; `predict_dist` gives modes, regions and draws.

    Parameters
    ----------
    {shared_parameters}
    {regressor_parameters}
    {density_parameters}
    n_components : int or "auto", default="auto"
        The number of components of each member's mixture. "auto" is 3 for one target,
        or for discrete ones. For several others it is from 3 to 12, and grows with the
        rows of the first fit.

    Attributes
    ----------
    n_components_ : int
        The number of components in use.
    {regressor_attributes}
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

    n_components: int | str = "auto"

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseDensityRegressor._parameter_constraints,
        "n_components": [COUNT, AUTO],
    }
    _structural: ClassVar[tuple[str, ...]] = (
        *BaseDensityRegressor._structural,
        "n_components",
    )

    @property
    def n_components_(self) -> int:
        """The number of components of each member's mixture."""
        return self._fitted().likelihood.layout.n_components

    def _count_components(self, y: Array) -> int:
        if self.n_components == "auto":
            return recipe.n_components(len(y), y.size // len(y))
        return int(self.n_components)
