"""The regressor with constant noise."""

from dataclasses import dataclass

import numpy as np
from sklearn.utils.validation import check_is_fitted

from sklearn_mlp_mdn._arrays import Array
from sklearn_mlp_mdn._estimators.data import Data
from sklearn_mlp_mdn._estimators.docstrings import fill_docstring
from sklearn_mlp_mdn._estimators.regression import BaseRegressor, scale_floor
from sklearn_mlp_mdn._likelihoods import SquaredError
from sklearn_mlp_mdn._targets import ContinuousTarget
from sklearn_mlp_mdn._training import Rows

MIN_NOISE = 1e-3
# In a stream, the noise estimate so far counts as this many rows.
NOISE_MEMORY = 100


@fill_docstring
@dataclass(kw_only=True, repr=False, eq=False)
class MLPRegressor(BaseRegressor):
    """A network for the mean of y, with Gaussian noise of constant variance.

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
    {shared_attributes}

    See Also
    --------
    HeteroscedasticRegressor : Lets the noise depend on x.
    MDNRegressor : Lets y have several branches.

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
        check_is_fitted(self)
        scale = self._model.spread.ravel() * self._model.target.scale
        return scale if self._model.target.is_vector else float(scale[0])

    def _make_likelihood(
        self, target: ContinuousTarget, encoded: Array, weights: Array
    ) -> SquaredError:
        return SquaredError(scale_floor(MIN_NOISE, encoded, weights))

    def _finish(self, data: Data, rows: Rows, validated: bool, one_pass: bool) -> None:
        if not validated:
            self._estimate_noise(rows, one_pass)
        super()._finish(data, rows, validated, one_pass)

    def _estimate_noise(self, rows: Rows, one_pass: bool) -> None:
        model = self._model
        evaluated = self.net_.evaluate(rows.sample(20_000))
        variance = model.likelihood.best_spread(*evaluated).cpu().numpy() ** 2
        if one_pass and len(self.net_.history) > 1:
            weights = [len(rows), NOISE_MEMORY]
            variance = np.average([variance, model.spread**2], axis=0, weights=weights)
        model.spread = np.sqrt(variance)
