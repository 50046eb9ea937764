"""What the two meta-estimators share."""

from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils import Tags, get_tags

from sklearn_mlp_mdn._arrays import Array


class DelegatedInputsMixin(BaseEstimator):
    """For a wrapper that passes X on unread, and so accepts what its estimator does."""

    estimator: Any
    estimator_: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self.estimator).input_tags
        return tags

    @property
    def n_features_in_(self) -> int:
        """The number of columns of X."""
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> Array:
        """The names of X's columns."""
        return self.estimator_.feature_names_in_
