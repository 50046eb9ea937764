"""How an estimator stores its fitted `Model`, and how it is pickled and copied."""

from copy import deepcopy
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted

from sklearn_mlp_mdn._fit.parameters import (
    SharedParameters,
    defaults_of,
)
from sklearn_mlp_mdn._fit.train import make_net
from sklearn_mlp_mdn._model import saving
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._model.trunk import Trunk, make_trunk, parts_of
from sklearn_mlp_mdn._training import Net
from sklearn_mlp_mdn._training.callbacks import shallow_copy
from sklearn_mlp_mdn._utils.runtime import (
    plain_torch,
)
from sklearn_mlp_mdn._utils.warn import warn

FITTED_ATTRIBUTES = (
    "_model",
    "net_",
    "n_features_in_",
    "feature_names_in_",
    "n_iter_",
    "n_parameters_",
    "loss_curve_",
    "validation_scores_",
    "best_validation_score_",
)


def _fitted_attributes(model: Model, net: Net | None = None) -> dict[str, Any]:
    """Return the fitted attributes by name. A new ``net`` is made if none is given."""
    if net is None:
        with plain_torch():
            net = make_net(model)
    history = model.progress.history
    scores = [-epoch["valid_loss"] for epoch in history if "valid_loss" in epoch]
    attributes = {
        "_model": model,
        "net_": net,
        "n_features_in_": model.n_features,
        "n_iter_": model.progress.n_iter,
        "n_parameters_": model.network.n_parameters,
        "loss_curve_": [epoch["train_loss"] for epoch in history],
        "validation_scores_": scores or None,
        "best_validation_score_": max(scores, default=None),
    }
    if model.feature_names is not None:
        attributes["feature_names_in_"] = np.array(model.feature_names, dtype=object)
    return attributes


class ModelHolder(SharedParameters):
    """Holds a `Model`, and derives every fitted attribute from it.

    A pickle or a deep copy carries only the parameters, the model and any attributes
    that the user has set.
    """

    _model: Model
    net_: Net
    n_features_in_: int

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def _fitted(self) -> Model:
        """Return the model, or raise NotFittedError."""
        check_is_fitted(self)
        return self._model

    def _store(self, model: Model, net: Net | None) -> Self:
        """Replace all fitted attributes at once, so that no thread sees a mixture."""
        self.__dict__ = self._unfitted_attributes() | _fitted_attributes(model, net)
        return self

    def _unfitted_attributes(self) -> dict[str, Any]:
        """Return the attributes that no fit has set."""
        return {
            name: value
            for name, value in vars(self).items()
            if name not in FITTED_ATTRIBUTES
        }

    def __getstate__(self) -> dict[str, Any]:
        attributes, model = self._unfitted_attributes(), vars(self).get("_model")
        parameters = {name: attributes.pop(name) for name in defaults_of(self)}
        if isinstance(self.device, torch.device):
            parameters["device"] = str(self.device)
        # skops reads the key False back as True, but keeps a list as it is.
        weights = parameters.get("class_weight")
        if isinstance(weights, dict) and {bool, np.bool_} & set(map(type, weights)):
            parameters["class_weight"] = {
                int(key) if isinstance(key, bool | np.bool_) else key: weight
                for key, weight in weights.items()
            }
            attributes["class_weight_keys"] = list(weights)
        trunk = None
        if isinstance(self.pretrained, Trunk):
            trunk, parameters["pretrained"] = parts_of(self.pretrained), None
        # An unfitted estimator keeps its callbacks: a search sends it to its workers.
        if model is not None and self.callbacks:
            parameters["callbacks"] = None
            warn(
                "A fitted model is saved without its callbacks, which are code. Set "
                "them again with set_params(callbacks=...) before you train the "
                "loaded model.",
                UserWarning,
            )
        return saving.write_estimator(
            saving.SavedEstimator(parameters, trunk, model, attributes)
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        saved = saving.read_estimator(state, type(self).__name__, defaults_of(self))
        values = saved.attributes | saved.parameters
        if keys := values.pop("class_weight_keys", None):
            values["class_weight"] = {key: values["class_weight"][key] for key in keys}
        self.__dict__.update(values)
        if saved.trunk is not None:
            self.pretrained = make_trunk(saved.trunk)
        if saved.model is not None:
            self._store(saved.model, None)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo[id(self)] = twin = object.__new__(type(self))
        twin.__dict__.update(
            deepcopy(self._unfitted_attributes() | {"callbacks": None}, memo)
        )
        twin.callbacks = shallow_copy(self.callbacks)
        if self.__sklearn_is_fitted__():
            with plain_torch():
                twin._store(deepcopy(self._model, memo), None)
        return twin
