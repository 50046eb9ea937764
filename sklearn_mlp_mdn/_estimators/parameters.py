"""The parameters that all four estimators share, each declared once."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.base import BaseEstimator
from skorch.callbacks import Callback

from sklearn_mlp_mdn._network import ACTIVATIONS
from sklearn_mlp_mdn._sklearn import Interval, StrOptions
from sklearn_mlp_mdn._transfer import Trunk

AUTO = StrOptions({"auto"})
COUNT = Interval(Integral, 1, None, closed="left")
POSITIVE = Interval(Real, 0, None, closed="neither")
NON_NEGATIVE = Interval(Real, 0, None, closed="left")


@dataclass(kw_only=True, repr=False, eq=False)
class SharedParameters(BaseEstimator):
    """A dataclass gives subclasses a real signature, which ``clone`` and editors read.

    Every subclass needs the same decorator, and must not annotate fitted attributes
    in its body, where they would become parameters.
    """

    hidden_layer_sizes: Any = (128, 128)
    activation: str = "silu"
    dropout: float = 0.0
    normalization: str | None = None
    residual: bool = False
    feature_embedding: str | None = "auto"
    n_members: int = 1
    max_iter: int | str = "auto"
    batch_size: int | str = "auto"
    learning_rate_init: float = 0.005
    weight_decay: float = 0.01
    early_stopping: bool = True
    validation_fraction: float | str = "auto"
    n_iter_no_change: int | str = "auto"
    tol: float = 1e-4
    warm_start: bool = False
    standardize: bool = True
    pretrained: Trunk | None = None
    n_frozen_layers: int | str = 0
    trunk_learning_rate_factor: float = 1.0
    device: str | torch.device = "cpu"
    callbacks: list[Any] | None = None
    verbose: int = 0
    random_state: int | np.random.RandomState | None = None

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "hidden_layer_sizes": ["array-like", COUNT],
        "activation": [StrOptions(set(ACTIVATIONS))],
        "dropout": [Interval(Real, 0, 1, closed="left")],
        "normalization": [StrOptions({"layer", "batch"}), None],
        "residual": ["boolean"],
        "feature_embedding": [StrOptions({"auto", "periodic"}), None],
        "n_members": [COUNT],
        "max_iter": [COUNT, AUTO],
        "batch_size": [COUNT, AUTO],
        "learning_rate_init": [POSITIVE],
        "weight_decay": [NON_NEGATIVE],
        "early_stopping": ["boolean"],
        "validation_fraction": [Interval(Real, 0, 1, closed="neither"), AUTO],
        "n_iter_no_change": [COUNT, AUTO],
        "tol": [NON_NEGATIVE],
        "warm_start": ["boolean"],
        "standardize": ["boolean"],
        "pretrained": [Trunk, None],
        "n_frozen_layers": [
            Interval(Integral, 0, None, closed="left"),
            StrOptions({"all"}),
        ],
        "trunk_learning_rate_factor": [POSITIVE],
        "device": [str, torch.device],
        "callbacks": [list, tuple, None],
        "verbose": ["verbose"],
        "random_state": ["random_state"],
    }
    # Continued training cannot change these.
    _structural: ClassVar[tuple[str, ...]] = (
        "activation",
        "normalization",
        "residual",
        "feature_embedding",
        "n_members",
        "standardize",
    )

    def _check_parameters(self) -> None:
        """Check each parameter, and then the combinations."""
        self._validate_params()
        depth = len(self._layer_sizes())
        if self.n_frozen_layers != 0 and self.pretrained is None:
            raise ValueError(
                f"n_frozen_layers={self.n_frozen_layers!r} needs pretrained=, or it "
                "would freeze random weights. In a search, give the random start its "
                "own grid."
            )
        if not isinstance(self.n_frozen_layers, str) and self.n_frozen_layers > depth:
            raise ValueError(
                f"n_frozen_layers={self.n_frozen_layers} exceeds the trunk's {depth} "
                'hidden layer(s). Use "all" to train only the head.'
            )
        for item in self.callbacks or ():
            callback = item[-1] if isinstance(item, tuple | list) else item
            kind = callback if isinstance(callback, type) else type(callback)
            if not issubclass(kind, Callback):
                raise TypeError(f"callbacks must list skorch callbacks; got {item!r}.")

    def _layer_sizes(self) -> tuple[int, ...]:
        if self.pretrained is not None:
            return self.pretrained.hidden_layer_sizes
        given = self.hidden_layer_sizes
        sizes = [given] if isinstance(given, Integral) else list(given)
        if not all(isinstance(size, Integral) and int(size) > 0 for size in sizes):
            raise ValueError(
                f"hidden_layer_sizes must hold positive integers; got {given!r}."
            )
        return tuple(map(int, sizes))

    def _structure(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in self._structural}
        plain = {
            k: v.item() if isinstance(v, np.generic) else v for k, v in values.items()
        }
        trunk = self.pretrained and self.pretrained._fingerprint
        return plain | {"hidden_layer_sizes": self._layer_sizes(), "pretrained": trunk}
