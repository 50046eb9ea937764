"""A fitted model's input handling and hidden layers, to start other models from."""

from copy import deepcopy
from dataclasses import asdict
from typing import Any, Self
from zlib import crc32

import numpy as np

from sklearn_mlp_mdn._arrays import Array
from sklearn_mlp_mdn._inputs import Encoder, Schema
from sklearn_mlp_mdn._network import Architecture, Network
from sklearn_mlp_mdn._versions import stamp, upgrade


class Trunk:
    """An immutable copy of a fitted model's input handling and hidden layers.

    Get one from ``export_trunk()`` and pass it to any of the four estimators as
    ``pretrained``. It is no estimator, so it survives ``clone`` and can be a value in
    a parameter grid. Member i of the new model starts from member
    ``i % n_members`` of the trunk.

    Attributes
    ----------
    hidden_layer_sizes : tuple of int
        The widths of the hidden layers.
    n_members : int
        How many networks the source model had.
    n_features_in : int
        How many columns X must have.
    feature_names_in : tuple of str or None
        Their names, if the source model was fitted on a frame.

    Examples
    --------
    >>> from sklearn_mlp_mdn import MDNRegressor, MLPRegressor
    >>> from sklearn_mlp_mdn.datasets import make_heteroscedastic
    >>> X, y = make_heteroscedastic(300, random_state=0)
    >>> trunk = MLPRegressor(hidden_layer_sizes=(32,)).fit(X, y).export_trunk()
    >>> trunk
    Trunk(n_features_in=1, hidden_layer_sizes=(32,), n_members=1)
    >>> probe = MDNRegressor(pretrained=trunk, n_frozen_layers="all").fit(X, y)
    """

    __slots__ = ("_state",)
    _state: dict[str, Any]
    _KEYS = (
        "schema",
        "encoder",
        "architecture",
        "weights",
        "n_members",
        "feature_names",
    )

    def __init__(self) -> None:
        raise TypeError("Get a Trunk from a fitted model's export_trunk().")

    @classmethod
    def _export(
        cls, schema: Schema, encoder: Encoder, network: Network, names: Array | None
    ) -> Self:
        weights = {
            k: v for k, v in network.to_arrays().items() if not k.startswith("head")
        }
        values = (
            asdict(schema),
            asdict(encoder),
            asdict(network.architecture),
            weights,
            network.n_members,
            None if names is None else tuple(names),
        )
        return cls._from_state(stamp(dict(zip(cls._KEYS, values, strict=True))))

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        trunk = object.__new__(cls)
        trunk.__setstate__(state)
        return trunk

    def __getstate__(self) -> dict[str, Any]:
        return deepcopy(self._state)

    def __setstate__(self, state: dict[str, Any]) -> None:
        object.__setattr__(self, "_state", upgrade(state, "Trunk", self._KEYS))

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A Trunk is immutable.")

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __repr__(self) -> str:
        return (
            f"Trunk(n_features_in={self.n_features_in}, "
            f"hidden_layer_sizes={self.hidden_layer_sizes}, n_members={self.n_members})"
        )

    @property
    def hidden_layer_sizes(self) -> tuple[int, ...]:
        return self._state["architecture"]["hidden_layer_sizes"]

    @property
    def n_members(self) -> int:
        return self._state["n_members"]

    @property
    def n_features_in(self) -> int:
        return len(self._state["schema"]["categories"])

    @property
    def feature_names_in(self) -> tuple[str, ...] | None:
        return self._state["feature_names"]

    @property
    def _fingerprint(self) -> str:
        """Tells this trunk from another, also after saving and loading."""
        weights = self._state["weights"]
        checksum = crc32(b"".join(weights[name].tobytes() for name in sorted(weights)))
        return f"trunk {checksum:08x}"

    def _parts(
        self, n_features: int, names: Array | None
    ) -> tuple[Schema, Encoder, Architecture]:
        """Return the input handling and the architecture, for a table that matches."""
        own = self.feature_names_in
        if own is not None and names is not None and own != tuple(names):
            absent = [name for name in own if name not in names]
            new = [name for name in names if name not in own]
            detail = (
                f"missing {absent}, unexpected {new}"
                if absent or new
                else f"expected the order {list(own)}"
            )
            raise ValueError(
                f"X does not have the features of the pretrained trunk: {detail}. Pass "
                "the source model's columns, in its order."
            )
        if n_features != self.n_features_in:
            raise ValueError(
                f"X has {n_features} features, but the pretrained trunk expects "
                f"{self.n_features_in}. Pass the source model's columns, in its order."
            )
        state = self._state
        return (
            Schema(**state["schema"]),
            Encoder(**state["encoder"]),
            Architecture(**state["architecture"]),
        )

    def _copy_into(self, network: Network) -> None:
        members = np.arange(network.n_members) % self.n_members
        weights = {
            name: array[members] for name, array in self._state["weights"].items()
        }
        network.load_arrays(network.to_arrays() | weights)
