"""The parameters that all four estimators share, each declared once."""

from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator

from sklearn_mlp_mdn._model.network import ACTIVATIONS
from sklearn_mlp_mdn._model.trunk import Trunk, fingerprint
from sklearn_mlp_mdn._training import callbacks
from sklearn_mlp_mdn._utils.sklearn import HasMethods, Interval, StrOptions

AUTO = StrOptions({"auto"})
COUNT = Interval(Integral, 1, None, closed="left")
POSITIVE = Interval(Real, 0, None, closed="neither")
NON_NEGATIVE = Interval(Real, 0, None, closed="left")
_INSTEAD_OF_SOLVER = {
    "sgd": 'solver="adam", which takes a schedule through an LRScheduler in callbacks',
    "lbfgs": 'solver="soap", which also follows the curvature and suits small tables',
}
_SCHEDULE = (
    "The rate starts at learning_rate_init and decays along a cosine; for another "
    "schedule, put skorch's LRScheduler in callbacks."
)
_MOMENTS = "Both solvers have fixed settings for their moments; leave it out."
_INSTEAD_OF_PARAMETER = {
    "learning_rate": _SCHEDULE,
    "power_t": _SCHEDULE,
    "momentum": _MOMENTS,
    "nesterovs_momentum": _MOMENTS,
    "beta_1": _MOMENTS,
    "beta_2": _MOMENTS,
    "epsilon": _MOMENTS,
    "shuffle": 'Rows are always shuffled; for time order, set validation_split="last".',
    "max_fun": "Limit the epochs with max_iter.",
    "loss": (
        "The estimator sets the loss: MLPRegressor minimises the squared error, and "
        'HeteroscedasticRegressor(family="poisson") suits counts.'
    ),
}


def refuse_sklearn_parameters(
    estimator: object, names: Iterable[str], error: type[Exception]
) -> None:
    """Raise ``error`` for a parameter that only scikit-learn's MLP has, with advice."""
    for name in names:
        if name in _INSTEAD_OF_PARAMETER:
            raise error(
                f"{type(estimator).__name__} has no parameter {name!r}, which "
                f"scikit-learn's MLP has. {_INSTEAD_OF_PARAMETER[name]}"
            )


@dataclass(kw_only=True, repr=False, eq=False)
class SharedParameters(BaseEstimator):
    """The parameters of all four estimators, with their defaults and constraints.

    It is a dataclass so that subclasses get a real signature, which ``clone`` and
    editors read. Every subclass needs the same decorator, and must not annotate fitted
    attributes in its body, where they would become parameters.
    """

    hidden_layer_sizes: Any = field(default=(64, 128), kw_only=False)
    activation: str = "silu"
    dropout: float | str = "auto"
    normalization: str | None = None
    residual: bool = False
    feature_embedding: str | None = "auto"
    blend_regression: bool | str = "auto"
    monotonic_cst: Any = None
    n_members: int = 1
    solver: str = "auto"
    max_iter: int | str = "auto"
    batch_size: int | str = "auto"
    learning_rate_init: float | str = "auto"
    weight_decay: float | str = "auto"
    alpha: float = 0.0
    early_stopping: bool = True
    validation_fraction: float | str = "auto"
    validation_split: Any = None
    refit: bool | str = "auto"
    n_iter_no_change: int | str = "auto"
    tol: float = 1e-4
    warm_start: bool = False
    standardize: bool = True
    pretrained: Trunk | None = None
    n_frozen_layers: int | str = 0
    trunk_learning_rate_factor: float | str = "auto"
    device: str | torch.device = "cpu"
    callbacks: list[Any] | None = None
    verbose: int = 0
    random_state: int | np.random.RandomState | None = None

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "hidden_layer_sizes": ["array-like", COUNT],
        "activation": [StrOptions(set(ACTIVATIONS))],
        "dropout": [Interval(Real, 0, 1, closed="left"), AUTO],
        "normalization": [StrOptions({"layer", "batch"}), None],
        "residual": ["boolean"],
        "feature_embedding": [StrOptions({"auto", "periodic"}), None],
        "blend_regression": ["boolean", AUTO],
        "monotonic_cst": ["array-like", dict, None],
        "n_members": [COUNT],
        "solver": [StrOptions({"auto", "adam", "soap"})],
        "max_iter": [COUNT, AUTO],
        "batch_size": [COUNT, AUTO],
        "learning_rate_init": [POSITIVE, AUTO],
        "weight_decay": [NON_NEGATIVE, AUTO],
        "alpha": [NON_NEGATIVE],
        "early_stopping": ["boolean"],
        "validation_fraction": [Interval(Real, 0, 1, closed="neither"), AUTO],
        "validation_split": [
            StrOptions({"last"}),
            HasMethods(["split", "get_n_splits"]),
            None,
        ],
        "refit": ["boolean", AUTO],
        "n_iter_no_change": [COUNT, AUTO],
        "tol": [NON_NEGATIVE],
        "warm_start": ["boolean"],
        "standardize": ["boolean"],
        "pretrained": [Trunk, None],
        "n_frozen_layers": [
            Interval(Integral, 0, None, closed="left"),
            StrOptions({"all"}),
        ],
        "trunk_learning_rate_factor": [POSITIVE, AUTO],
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
        "monotonic_cst",
        "n_members",
        "standardize",
    )

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the parameters; if `deep`, also those of the callbacks.

        Parameters
        ----------
        deep : bool, default=True
            Whether to add each callback's, as ``callbacks__name__parameter``.

        Returns
        -------
        dict
        """
        parameters = super().get_params(deep)
        if deep and isinstance(self.callbacks, list | tuple):
            parameters |= callbacks.nested_parameters(self.callbacks)
        return parameters

    def set_params(self, **params: Any) -> Self:
        """Set parameters. ``callbacks__name__parameter`` reaches into a callback.

        Parameters
        ----------
        **params : dict
            As in scikit-learn. A callback's name is the one that it is paired with,
            or else that of its class.

        Returns
        -------
        self : object
        """
        nested = {k: params.pop(k) for k in [*params] if k.startswith("callbacks__")}
        unknown = params.keys() - self.get_params(deep=False).keys()
        refuse_sklearn_parameters(self, sorted(unknown), ValueError)
        super().set_params(**params)
        if nested:
            self.callbacks = callbacks.with_parameters(self.callbacks, nested)
        return self

    def __sklearn_clone__(self) -> Self:
        # A deep copy of a callback would write to a copy of its writer.
        bare = copy(self)
        bare.callbacks = None
        cloned = BaseEstimator.__sklearn_clone__(bare)
        cloned.callbacks = callbacks.shallow_copy(self.callbacks)
        return cloned


def defaults_of(settings: SharedParameters) -> dict[str, Any]:
    return {each.name: each.default for each in fields(settings)}


def layer_sizes(settings: SharedParameters) -> tuple[int, ...]:
    """Return the validated widths of the hidden layers, or a pretrained trunk's."""
    if settings.pretrained is not None:
        return settings.pretrained.hidden_layer_sizes
    given = settings.hidden_layer_sizes
    sizes = [given] if isinstance(given, Integral) else list(given)
    if not all(isinstance(size, Integral) and int(size) > 0 for size in sizes):
        raise ValueError(
            f"hidden_layer_sizes must hold positive integers; got {given!r}."
        )
    return tuple(map(int, sizes))


def is_affine(settings: SharedParameters) -> bool:
    """Tell whether the network has no hidden layer, or no nonlinear activation."""
    return not layer_sizes(settings) or settings.activation == "identity"


def check_parameters(settings: SharedParameters) -> None:
    """Check each parameter, and then the combinations."""
    if isinstance(settings.solver, str) and settings.solver in _INSTEAD_OF_SOLVER:
        raise ValueError(
            f"solver={settings.solver!r} is not offered. Use "
            f'{_INSTEAD_OF_SOLVER[settings.solver]}, or leave it at "auto".'
        )
    settings._validate_params()
    depth, n_frozen = len(layer_sizes(settings)), settings.n_frozen_layers
    if n_frozen != 0 and settings.pretrained is None:
        raise ValueError(
            f"n_frozen_layers={n_frozen!r} needs pretrained=, or it would freeze "
            "random weights. In a search, give the random start its own grid."
        )
    if not isinstance(n_frozen, str) and n_frozen > depth:
        raise ValueError(
            f"n_frozen_layers={n_frozen} exceeds the trunk's {depth} hidden layer(s). "
            'Use "all" to train only the head.'
        )
    callbacks.check_types(settings.callbacks)


def _plain(value: Any) -> Any:
    """Convert arrays, tuples and NumPy scalars to lists and Python scalars."""
    value = value if isinstance(value, list | tuple) else np.asarray(value).tolist()
    return [*map(_plain, value)] if isinstance(value, list | tuple) else value


def structure_of(settings: SharedParameters) -> dict[str, Any]:
    """Return the parameters that shape a model, as plain values."""
    values = {name: _plain(getattr(settings, name)) for name in settings._structural}
    trunk = settings.pretrained and fingerprint(settings.pretrained)
    return values | {"hidden_layer_sizes": layer_sizes(settings), "pretrained": trunk}


def check_structure(settings: SharedParameters, fitted: dict[str, Any]) -> None:
    """Raise if a parameter that shapes the model differs from the ``fitted`` one."""
    before = defaults_of(settings) | fitted
    for name, value in structure_of(settings).items():
        if value != before[name]:
            raise ValueError(
                f"{name} was {before[name]!r} when this model was first fitted, and "
                f"continued training cannot change it to {value!r}. Set it back, or "
                "call fit with warm_start=False."
            )
