"""Compatibility with scripts that were written for scikit-learn's MLP."""

from functools import wraps
from typing import Any, TypeVar

import numpy as np

from sklearn_mlp_mdn._estimators.pickling import ModelHolder
from sklearn_mlp_mdn._fit.parameters import refuse_sklearn_parameters
from sklearn_mlp_mdn._utils.arrays import Array

T = TypeVar("T", bound=type)


def explain_sklearn_parameters(cls: T) -> T:
    """Make the constructor suggest replacements for scikit-learn's other parameters."""
    initialize = vars(cls)["__init__"]

    @wraps(initialize)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        refuse_sklearn_parameters(self, kwargs, TypeError)
        initialize(self, *args, **kwargs)

    cls.__init__ = __init__  # type: ignore[misc]
    return cls


class MLPAttributes(ModelHolder):
    """The fitted attributes of scikit-learn's MLP that have a meaning here."""

    @property
    def loss_(self) -> float:
        """The last epoch's training loss, as in `loss_curve_`."""
        return self._fitted().progress.history[-1]["train_loss"]

    @property
    def n_layers_(self) -> int:
        """The number of layers, counting the input and the output."""
        return len(self._fitted().network.architecture.hidden_layer_sizes) + 2

    @property
    def n_outputs_(self) -> int:
        """The number of targets, labels or classes; 1 for two classes."""
        likelihood = self._fitted().likelihood
        layout = likelihood.layout
        return layout.n_locations or (1 if likelihood.is_binary else layout.n_logits)

    def _affine_maps(self, name: str) -> list[Array]:
        """Return each layer's weights as ``(inputs + 1, units)``, intercepts last."""
        model = self._fitted()
        network, architecture = model.network, model.network.architecture
        for is_unsupported, reason in [
            (network.n_members > 1, "it is an ensemble; set n_members=1"),
            (network.monotone, "some inputs bypass its layers; set monotonic_cst=None"),
            (network.embedding, "it embeds its inputs; set feature_embedding=None"),
            (
                architecture.normalization or architecture.residual,
                "its layers are not plain; set normalization=None and residual=False",
            ),
        ]:
            if is_unsupported:
                raise AttributeError(
                    f"This {type(self).__name__} has no {name}, since {reason}. "
                    "All the weights are in net_.module_."
                )
        weights = network.to_arrays()
        layers = [f"layers.{i}.linear" for i in range(len(network.layers))] + ["head"]
        pairs = ((weights[f"{n}.weight"][0], weights[f"{n}.bias"][0]) for n in layers)
        maps = [np.hstack(pair, dtype=np.float64).T for pair in pairs]
        encoder = model.encoder
        numeric_rows = maps[0][: len(encoder.numeric)]
        numeric_rows[np.isinf(encoder.scale)] = 0.0  # A constant column has no effect.
        numeric_rows[:] = numeric_rows[
            np.argsort(encoder.numeric)
        ]  # Back into X's order.
        if model.likelihood.layout.is_labels:
            # Fold the calibration into the last layer.
            temperature = float(model.calibration.temperature)
            maps[-1][-1] += np.multiply(model.calibration.center, temperature - 1)
            maps[-1] /= temperature
        if model.likelihood.is_binary:
            maps[-1] = np.diff(maps[-1])
        for layer in maps:  # These are copies, so a write would not change the model.
            layer.flags.writeable = False
        return maps

    @property
    def coefs_(self) -> list[Array]:
        """Each layer's weights, ``(inputs, units)``, for a single textbook MLP."""
        return [weights[:-1] for weights in self._affine_maps("coefs_")]

    @property
    def intercepts_(self) -> list[Array]:
        """Each layer's intercepts, ``(units,)``, for a single textbook MLP."""
        return [weights[-1] for weights in self._affine_maps("intercepts_")]
