"""What a script that was written for scikit-learn's MLP looks for."""

from functools import wraps
from typing import Any, TypeVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from sklearn_mlp_mdn._fit.parameters import refuse_foreign_parameters
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._utils.arrays import Array

T = TypeVar("T", bound=type)


def naming_alternatives(cls: T) -> T:
    """Have the constructor answer scikit-learn's other parameters with what to use."""
    initialize = vars(cls)["__init__"]

    @wraps(initialize)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        refuse_foreign_parameters(self, kwargs, TypeError)
        initialize(self, *args, **kwargs)

    cls.__init__ = __init__  # type: ignore[misc]
    return cls


class MLPAttributes:
    """The fitted attributes of scikit-learn's MLP that have a meaning here."""

    _model: Model

    def _fitted(self) -> Model:
        check_is_fitted(self)
        return self._model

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
        network, shape = model.network, model.network.architecture
        for is_other, reason in [
            (network.n_members > 1, "it is an ensemble; set n_members=1"),
            (network.monotone, "some inputs bypass its layers; set monotonic_cst=None"),
            (network.embedding, "it embeds its inputs; set feature_embedding=None"),
            (
                shape.normalization or shape.residual,
                "its layers are not plain; set normalization=None and residual=False",
            ),
        ]:
            if is_other:
                raise AttributeError(
                    f"This {type(self).__name__} has no {name}, since {reason}. "
                    "All the weights are in net_.module_."
                )
        weights = network.to_arrays()
        layers = [f"layers.{i}.linear" for i in range(len(network.layers))] + ["head"]
        pairs = ((weights[f"{n}.weight"][0], weights[f"{n}.bias"][0]) for n in layers)
        maps = [np.hstack(pair, dtype=np.float64).T for pair in pairs]
        encoder = model.encoder
        numbers = maps[0][: len(encoder.numeric)]
        numbers[np.isinf(encoder.scale)] = 0.0  # A constant column has no effect.
        numbers[:] = numbers[np.argsort(encoder.numeric)]  # Back into X's order.
        if model.likelihood.layout.is_labels:
            center, temperature = (
                model.calibration.center,
                float(model.calibration.temperature),
            )
            maps[-1][-1] += np.multiply(center, temperature - 1)
            maps[-1] /= temperature
        if model.likelihood.is_binary:
            maps[-1] = np.diff(maps[-1])
        for copy in maps:  # Writing to it would change nothing.
            copy.flags.writeable = False
        return maps

    @property
    def coefs_(self) -> list[Array]:
        """Each layer's weights, ``(inputs, units)``, for one textbook network."""
        return [weights[:-1] for weights in self._affine_maps("coefs_")]

    @property
    def intercepts_(self) -> list[Array]:
        """Each layer's intercepts, ``(units,)``, for one textbook network."""
        return [weights[-1] for weights in self._affine_maps("intercepts_")]
