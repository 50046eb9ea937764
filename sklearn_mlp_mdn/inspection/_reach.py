"""Find the fitted estimator inside any wrappers, and read X as it does."""

from typing import Any, NamedTuple

from sklearn.utils.validation import check_is_fitted

from sklearn_mlp_mdn._compose.pipeline import transform, unwrap
from sklearn_mlp_mdn._compose.wrapper import Wrapper
from sklearn_mlp_mdn._data.tables import Matrix, read_table
from sklearn_mlp_mdn._estimators.base import BaseNetwork
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._utils.arrays import Table


class Unwrapped(NamedTuple):
    """The transformers that X passes through, and the estimator at the end."""

    transformers: list[Any]
    estimator: BaseNetwork

    @property
    def model(self) -> Model:
        return self.estimator._model

    def read(self, X: Table) -> Matrix:
        """Transform X, and return it as the model's matrix.

        There is no warning of drift, since the results show how uncertain such rows
        are.
        """
        return self.estimator._to_matrix(read_table(transform(self.transformers, X)))

    def missing_error(
        self, function: str, what: str = "the posterior of the regression"
    ) -> ValueError:
        """Return the error for a model that lacks ``what`` a ``function`` needs."""
        if self.model.report is None:
            return ValueError(
                f"{function} needs {what}, which models from before version 0.4 do not "
                "hold. Fit the model again."
            )
        return ValueError(
            f"{function} needs {what}, which this model lacks. There is none in a "
            "textbook or affine network, with early_stopping=False, in a model that "
            "only partial_fit has trained, or beyond about 1,000 inputs. Call fit with "
            "the defaults."
        )


def find_estimator(model: Any) -> Unwrapped:
    """Unwrap pipelines, searches and wrappers, down to a fitted network estimator."""
    transformers, estimator = unwrap(model)
    while isinstance(estimator, Wrapper):
        check_is_fitted(estimator)
        inner, estimator = unwrap(estimator.estimator_)
        transformers += inner
    if not isinstance(estimator, BaseNetwork):
        raise TypeError(
            f"{type(estimator).__name__} is not one of this package's four estimators. "
            "Pass one of those, or a pipeline, a search or a wrapper that ends in one."
        )
    check_is_fitted(estimator)
    return Unwrapped(transformers, estimator)
