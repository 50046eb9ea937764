"""The meta-estimators' base class: metadata routing, copying and saving."""

from copy import deepcopy
from inspect import signature
from typing import Any, ClassVar, Self

from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import (
    MetadataRequest,
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
    process_routing,
)

from sklearn_mlp_mdn._compose.routing import address
from sklearn_mlp_mdn._model.saving import read_wrapper, write_wrapper
from sklearn_mlp_mdn._utils.arrays import Array, Table


class Wrapper(BaseEstimator):
    """A meta-estimator that passes X to its estimator unchecked, with any metadata."""

    estimator: Any
    estimator_: Any
    # What a fitted wrapper holds besides its estimator.
    _fitted_fields: ClassVar[tuple[str, ...]] = ()
    # The wrapper's methods that take metadata, and the estimator's that they call.
    _routes: ClassVar[dict[str, str]] = {"fit": "fit"}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self.estimator).input_tags
        return tags

    def get_metadata_routing(self) -> MetadataRouter:
        """Return where metadata goes: to the estimator, as it requests.

        For a lone estimator, a request may be set on the wrapper in its place, and
        `sample_weight` is passed on unless it is declined.

        Returns
        -------
        MetadataRouter
        """
        requests, mapping = super().get_metadata_routing(), MethodMapping()
        inner = get_routing_for_object(self.estimator)
        for caller, callee in self._routes.items():
            mapping.add(caller=caller, callee=callee)
            if isinstance(inner, MetadataRequest):
                inner_requests = getattr(inner, callee)
                if inner_requests.requests.get("sample_weight") is None:
                    inner_requests.add_request(param="sample_weight", alias=True)
                for name, alias in getattr(requests, callee).requests.items():
                    if alias is not None:
                        inner_requests.add_request(param=name, alias=alias)
        return MetadataRouter(owner=self).add(estimator=inner, method_mapping=mapping)

    def _fit_params(
        self,
        sample_weight: ArrayLike | None,
        groups: ArrayLike | None,
        X_val: Table,
        y_val: ArrayLike | None,
        sample_weight_val: ArrayLike | None,
        params: dict[str, Any],
    ) -> dict[str, Any]:
        """Return the keywords for the estimator's `fit`."""
        return self._route(
            "fit",
            sample_weight=sample_weight,
            groups=groups,
            X_val=X_val,
            y_val=y_val,
            sample_weight_val=sample_weight_val,
            **params,
        )

    def _route(self, method: str, /, **params: Any) -> dict[str, Any]:
        """Return the keywords for the estimator's `method`."""
        given = {name: value for name, value in params.items() if value is not None}
        if get_config()["enable_metadata_routing"]:
            return dict(process_routing(self, method, **given).estimator[method])
        return address(self.estimator, given) if method == "fit" else given

    @property
    def n_features_in_(self) -> int:
        """The number of columns of X."""
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> Array:
        """The names of X's columns."""
        return self.estimator_.feature_names_in_

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        frozen = self.estimator
        if isinstance(frozen, FrozenEstimator) and id(frozen) not in memo:
            # It would forward __deepcopy__ to a network, whose copy is not frozen.
            memo[id(frozen)] = FrozenEstimator(deepcopy(frozen.estimator, memo))
        memo[id(self)] = copy = object.__new__(type(self))
        copy.__dict__.update(deepcopy(vars(self), memo))
        return copy

    def __getstate__(self) -> dict[str, Any]:
        return write_wrapper(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        parameters = signature(type(self)).parameters
        defaults = {name: parameter.default for name, parameter in parameters.items()}
        self.__dict__.update(
            read_wrapper(state, type(self).__name__, defaults, self._fitted_fields)
        )
