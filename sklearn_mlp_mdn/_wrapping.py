"""What the two meta-estimators share."""

from typing import Any, ClassVar

from sklearn.base import BaseEstimator
from sklearn.utils import Tags, get_tags

from sklearn_mlp_mdn._arrays import Array
from sklearn_mlp_mdn._versions import stamp, upgrade


class Wrapper(BaseEstimator):
    """Passes X on unread, and so accepts what its estimator does."""

    estimator: Any
    estimator_: Any
    # What a fitted wrapper holds besides its estimator.
    _fitted_fields: ClassVar[tuple[str, ...]] = ()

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

    def __getstate__(self) -> dict[str, Any]:
        return stamp(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        keys = [*self._get_param_names()]
        if "estimator_" in state:
            keys += self._fitted_fields
        self.__dict__.update(upgrade(state, type(self).__name__, keys))
        del self.__dict__["format_version"]
