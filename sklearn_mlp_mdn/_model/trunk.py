"""A fitted model's input handling and hidden layers, to start other models from."""

from copy import deepcopy
from typing import Any, Self
from zlib import crc32

import numpy as np

from sklearn_mlp_mdn._model.model import TrunkParts
from sklearn_mlp_mdn._model.network import Network
from sklearn_mlp_mdn._model.saving import read_trunk, write_trunk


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

    __slots__ = ("_parts",)
    _parts: TrunkParts

    def __init__(self) -> None:
        raise TypeError("Get a Trunk from a fitted model's export_trunk().")

    def __getstate__(self) -> dict[str, Any]:
        return deepcopy(write_trunk(self._parts))

    def __setstate__(self, state: dict[str, Any]) -> None:
        object.__setattr__(self, "_parts", read_trunk(state))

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
        return self._parts.architecture.hidden_layer_sizes

    @property
    def n_members(self) -> int:
        return self._parts.n_members

    @property
    def n_features_in(self) -> int:
        return len(self._parts.schema.categories)

    @property
    def feature_names_in(self) -> tuple[str, ...] | None:
        return self._parts.feature_names


def make_trunk(parts: TrunkParts) -> Trunk:
    trunk = object.__new__(Trunk)
    object.__setattr__(trunk, "_parts", parts)
    return trunk


def parts_of(trunk: Trunk) -> TrunkParts:
    return trunk._parts


def fingerprint(trunk: Trunk) -> str:
    """Tell this trunk from another, also after saving and loading."""
    weights = parts_of(trunk).weights
    # Saved models hold checksums that began with the ends of the inputs' range.
    ends = [name for name in ("input_range.high", "input_range.low") if name in weights]
    names = ends + sorted(
        name for name in weights if not name.startswith("input_range")
    )
    checksum = crc32(b"".join(weights[name].tobytes() for name in names))
    return f"trunk {checksum:08x}"


def check_features(
    trunk: Trunk, n_features: int, names: tuple[str, ...] | None
) -> None:
    """Refuse a table whose columns are not the trunk's."""
    trunk_names = trunk.feature_names_in
    if trunk_names is not None and names is not None and trunk_names != names:
        absent = [name for name in trunk_names if name not in names]
        new = [name for name in names if name not in trunk_names]
        detail = (
            f"missing {absent}, unexpected {new}"
            if absent or new
            else f"expected the order {list(trunk_names)}"
        )
        raise ValueError(
            f"X does not have the features of the pretrained trunk: {detail}. Pass "
            "the source model's columns, in its order."
        )
    if n_features != trunk.n_features_in:
        raise ValueError(
            f"X has {n_features} features, but the pretrained trunk expects "
            f"{trunk.n_features_in}. Pass the source model's columns, in its order."
        )


def copy_into(trunk: Trunk, network: Network) -> None:
    members = np.arange(network.n_members) % trunk.n_members
    weights = {name: array[members] for name, array in parts_of(trunk).weights.items()}
    network.load_arrays(network.to_arrays() | weights)
