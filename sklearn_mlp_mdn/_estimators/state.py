"""An estimator as plain values and NumPy arrays, for pickle, joblib and skops."""

import warnings
from dataclasses import asdict, fields
from typing import Any

import numpy as np
import torch

from sklearn_mlp_mdn._estimators.fitting import make_net, make_ready_to_predict
from sklearn_mlp_mdn._estimators.model import Model
from sklearn_mlp_mdn._inputs import Encoder, Schema
from sklearn_mlp_mdn._likelihoods import LIKELIHOODS
from sklearn_mlp_mdn._network import Architecture, Network
from sklearn_mlp_mdn._targets import ContinuousTarget, LabelTarget
from sklearn_mlp_mdn._transfer import Trunk
from sklearn_mlp_mdn._versions import incomplete, stamp, upgrade

TARGETS = {"continuous": ContinuousTarget, "label": LabelTarget}
PLAIN_FIELDS = ("spread", "seed", "n_steps", "structure", "optimizer")
FITTED_ATTRIBUTES = (
    "n_features_in_",
    "n_iter_",
    "n_parameters_",
    "loss_curve_",
    "validation_scores_",
    "best_validation_score_",
)


def _named(part: Any, table: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    name = next(name for name, kind in table.items() if type(part) is kind)
    return name, asdict(part)


def _model_to_state(model: Model[Any, Any]) -> dict[str, Any]:
    return {name: getattr(model, name) for name in PLAIN_FIELDS} | {
        "schema": asdict(model.schema),
        "encoder": asdict(model.encoder),
        "target": _named(model.target, TARGETS),
        "likelihood": _named(model.likelihood, LIKELIHOODS),
        "architecture": asdict(model.network.architecture),
        "n_members": model.network.n_members,
        "weights": model.network.to_arrays(),
    }


def _model_from_state(state: dict[str, Any]) -> Model[Any, Any]:
    target_name, target = state["target"]
    likelihood_name, options = state["likelihood"]
    likelihood = LIKELIHOODS[likelihood_name](**options)
    network = Network(
        Architecture(**state["architecture"]), state["n_members"], likelihood.n_outputs
    )
    return Model(
        schema=Schema(**state["schema"]),
        encoder=Encoder(**state["encoder"]),
        target=TARGETS[target_name](**target),
        network=network.load_arrays(state["weights"]),
        likelihood=likelihood,
        **{name: state[name] for name in PLAIN_FIELDS},
    )


def _plain_epoch(epoch: dict[str, Any]) -> dict[str, Any]:
    """Keep an epoch's numbers and text; callbacks may have recorded anything."""
    values = {k: v.item() if isinstance(v, np.generic) else v for k, v in epoch.items()}
    return {k: v for k, v in values.items() if isinstance(v, int | float | str)}


def to_state(estimator: Any, keep_callbacks: bool = False) -> dict[str, Any]:
    attributes = dict(vars(estimator))
    parameters = {field.name: attributes.pop(field.name) for field in fields(estimator)}
    if isinstance(parameters["device"], torch.device):
        parameters["device"] = str(parameters["device"])
    trunk = None
    if isinstance(parameters["pretrained"], Trunk):
        trunk, parameters["pretrained"] = parameters["pretrained"].__getstate__(), None
    fitted = None
    if "net_" in attributes:
        history = [_plain_epoch(epoch) for epoch in attributes.pop("net_").history]
        fitted = _model_to_state(attributes.pop("_model")) | {"history": history}
        # An unfitted estimator keeps its callbacks: a search sends it to its workers.
        if parameters["callbacks"] and not keep_callbacks:
            parameters["callbacks"] = None
            warnings.warn(
                "A fitted model is saved without its callbacks, which are code. Set "
                "them again with set_params(callbacks=...) before you train the "
                "loaded model.",
                UserWarning,
                stacklevel=2,
            )
    return stamp(
        {
            "parameters": parameters,
            "trunk": trunk,
            "attributes": attributes,
            "fitted": fitted,
        }
    )


def from_state(estimator: Any, state: dict[str, Any]) -> None:
    name = type(estimator).__name__
    state = upgrade(state, name, ("parameters", "trunk", "attributes", "fitted"))
    values = dict(state["attributes"])
    try:
        values |= {
            field.name: state["parameters"][field.name] for field in fields(estimator)
        }
        if state["fitted"] is not None:
            values |= {key: values[key] for key in FITTED_ATTRIBUTES}
            model = _model_from_state(state["fitted"])
            history = [epoch | {"batches": []} for epoch in state["fitted"]["history"]]
            values |= {"_model": model, "net_": make_net(model, history, verbose=0)}
            make_ready_to_predict(values["net_"])
    except (KeyError, RuntimeError, TypeError) as error:
        raise incomplete(name, repr(error)) from error
    if state["trunk"] is not None:
        values["pretrained"] = Trunk._from_state(state["trunk"])
    vars(estimator).update(values)
