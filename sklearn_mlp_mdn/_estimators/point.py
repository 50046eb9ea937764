"""The regressor with constant noise."""

from dataclasses import dataclass, replace
from typing import cast

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._estimators.docstrings import fill_docstring
from sklearn_mlp_mdn._estimators.regression import ContinuousRegressor
from sklearn_mlp_mdn._estimators.sklearn_mlp import explain_sklearn_parameters
from sklearn_mlp_mdn._likelihoods import (
    BoundedSquaredError,
    Shape,
    SquaredError,
    Support,
    Target,
)
from sklearn_mlp_mdn._likelihoods.several import joint_scaling
from sklearn_mlp_mdn._likelihoods.support import lower_exponent
from sklearn_mlp_mdn._utils.arrays import Array


@fill_docstring
@explain_sklearn_parameters
@dataclass(kw_only=True, repr=False, eq=False)
class MLPRegressor(ContinuousRegressor):
    """A network for the mean of y, with Gaussian noise of constant variance.

    By default the network is blended with a penalised regression. For the network
    alone set ``blend_regression=False``, and for a textbook MLP, with no input
    embedding either, set ``feature_embedding=None``.

    It minimises the mean squared error. Unlike scikit-learn's class of this name,
    its `score` is the **mean log-likelihood, not R²**.

    Parameters
    ----------
    {shared_parameters}
    {regressor_parameters}

    Attributes
    ----------
    noise_scale_ : float or ndarray of shape (d,)
        The noise's standard deviation, from held-out residuals where there are any.
    {regressor_attributes}
    {shared_attributes}

    See Also
    --------
    HeteroscedasticRegressor : Lets the noise depend on x.
    MDNRegressor : Lets y have several modes.

    Examples
    --------
    >>> from sklearn_mlp_mdn import MLPRegressor
    >>> from sklearn_mlp_mdn.datasets import make_heteroscedastic
    >>> X, y = make_heteroscedastic(500, random_state=0)
    >>> model = MLPRegressor(random_state=0).fit(X, y)
    >>> model.predict([[-1.5], [1.5]]).round()
    array([-1.,  1.])
    """

    @property
    def noise_scale_(self) -> float | Array:
        """The noise's standard deviation; that of the transformed target, if any."""
        model = self._fitted()
        scaling = cast(SquaredError, model.likelihood).scaling
        scale = scaling.scale * model.calibration.noise_scale
        return scale if scaling.is_vector else float(scale[0])

    def _joint_likelihood(self, targets: list[Target], y: Array) -> BoundedSquaredError:
        return BoundedSquaredError(*joint_scaling(targets), targets=targets)

    def _likelihood_for_support(
        self, support: Support, y: Array, weights: Array
    ) -> SquaredError:
        scaling = self._learn_scaling(y, weights)
        floor = scaling.floor(recipe.MIN_NOISE, y, weights)
        support = replace(
            self._enforced_support(support), point_masses=support.bounds_with_mass(y)
        )
        shape = Shape(
            keeps_variance=self.monotonic_cst is None,
            exponent=lower_exponent(y, support.lower),
        )
        return SquaredError(scaling, floor, support=support, shape=shape)

    def _enforced_support(self, support: Support) -> Support:
        """Return only the bounds: least squares ignores grids and point masses."""
        return Support(support.lower, support.upper)
