"""Check and copy a user's skorch callbacks, and carry schedulers across runs."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from functools import partial
from typing import Any

import torch
from skorch.callbacks import (
    Callback,
    Checkpoint,
    Initializer,
    InputShapeSetter,
    LoadInitState,
    LRScheduler,
    TrainEndCheckpoint,
)
from skorch.callbacks.scoring import ScoringBase
from torch import Tensor
from torch.optim.lr_scheduler import ReduceLROnPlateau

from sklearn_mlp_mdn.metrics._scorer import _DistScorer

Named = list[tuple[str, Any]]


def _name_and_callback(item: Any) -> tuple[str | None, Any]:
    is_pair = isinstance(item, tuple | list) and len(item) == 2
    return (item[0], item[1]) if is_pair else (None, item)


def _class_of(callback: Any) -> type:
    return callback if isinstance(callback, type) else type(callback)


def check_types(callbacks: Iterable[Any] | None) -> None:
    """Raise unless each item is a callback, a class of one, or ``(name, None)``."""
    for item in callbacks or ():
        name, callback = _name_and_callback(item)
        is_switched_off = name is not None and callback is None
        if not is_switched_off and not issubclass(_class_of(callback), Callback):
            raise TypeError(f"callbacks must list skorch callbacks; got {item!r}.")


def named(callbacks: Iterable[Any] | None) -> Named:
    """Pair each callback with its name, which by default is that of its class.

    As in skorch, unnamed callbacks of the same class are numbered from 1.
    """
    entries = [
        (name, _class_of(callback).__name__, callback)
        for name, callback in map(_name_and_callback, callbacks or ())
    ]
    totals = Counter(class_name for name, class_name, _ in entries if name is None)
    counts: Counter[str] = Counter()
    result = []
    for name, class_name, callback in entries:
        if name is None:
            counts[class_name] += 1
            name = (
                f"{class_name}_{counts[class_name]}"
                if totals[class_name] > 1
                else class_name
            )
        result.append((name, callback))
    return result


def shallow_copy(callbacks: Any) -> Any:
    """Copy the callbacks, but not their attributes, such as a writer or a trial."""
    if type(callbacks) in (list, tuple):
        return type(callbacks)(map(shallow_copy, callbacks))
    return copy(callbacks) if isinstance(callbacks, Callback) else callbacks


def nested_parameters(callbacks: Iterable[Any] | None) -> dict[str, Any]:
    """Return each callback and its parameters, by their names in ``set_params``."""
    parameters = {}
    for name, callback in named(callbacks):
        parameters[f"callbacks__{name}"] = callback
        if isinstance(callback, Callback):
            for key, value in callback.get_params(deep=False).items():
                parameters[f"callbacks__{name}__{key}"] = value
    return parameters


def with_parameters(
    callbacks: Iterable[Any] | None, values: Mapping[str, Any]
) -> Named:
    """Return copies of the callbacks, with ``callbacks__name__key`` values set."""
    by_name = dict(named(shallow_copy(callbacks)))
    for path in sorted(values):  # A replacement comes before its own parameters.
        name, _, key = path.removeprefix("callbacks__").partition("__")
        if name not in by_name or (key and by_name[name] is None):
            raise ValueError(
                f"Invalid parameter {path!r}: there is no callback named {name!r}. The "
                f"names are {list(by_name)}."
            )
        if not key:
            by_name[name] = shallow_copy(values[path])
        elif isinstance(by_name[name], type):
            by_name[name] = by_name[name](**{key: values[path]})
        else:
            by_name[name].set_params(**{key: values[path]})
    return list(by_name.items())


def _refuse_unsupported(name: str, callback: Any, has_validation: bool) -> None:
    monitor = str(getattr(callback, "monitor", ""))
    if monitor.startswith("valid") and not has_validation:
        raise ValueError(
            f"The callback {name} monitors {monitor}, but no rows are held "
            "out here. Remove it, or have it monitor train_loss."
        )
    if isinstance(callback, InputShapeSetter):
        raise ValueError(f"Remove the callback {name}: fit sets the input's shape.")
    if isinstance(callback, ScoringBase):
        scoring = callback.scoring
        if scoring is None:
            raise ValueError(
                f"The callback {name} has scoring=None, which asks for the "
                "log-likelihood. Remove it: the history's valid_loss is minus that."
            )
        if isinstance(scoring, _DistScorer):
            raise ValueError(
                f"The callback {name} has a scorer from make_dist_scorer, but during "
                "training there is no calibrated distribution in y's units. Watch the "
                "history's valid_loss, or pass the scorer to a search."
            )


@torch.no_grad()
def _initialize_each_member(function: Callable[[Tensor], Any], stacked: Tensor) -> None:
    """Initialise each member's weights separately, so that the fan-in is right."""
    for member in stacked:
        function(member)


def prepare(
    callbacks: Iterable[Any] | None, has_validation: bool, resumed: bool
) -> Named:
    """Return checked copies of the callbacks for one run, since they keep state.

    ``resumed`` tells whether the model has been trained before.
    """
    prepared = []
    for name, given in named(shallow_copy(callbacks)):
        callback = given() if isinstance(given, type) else given
        _refuse_unsupported(name, callback, has_validation)
        if isinstance(callback, Initializer):
            callback.fn = partial(_initialize_each_member, callback.fn)
        elif isinstance(callback, LoadInitState):
            callback.checkpoint = copy(callback.checkpoint).initialize()
        elif (
            isinstance(callback, LRScheduler)
            and resumed
            and callback.policy not in (ReduceLROnPlateau, "ReduceLROnPlateau")
        ):
            # Stop skorch from inferring the position from the history's length.
            # load_schedules restores the exact one.
            vars(callback).setdefault("last_epoch", -1)
        if callback is not None:
            prepared.append((name, callback))
    return prepared


def _schedulers(callbacks: Named) -> dict[str, Any]:
    """Return the ``LRScheduler`` callbacks, keyed by name and by policy."""
    return {
        f"{name}: {type(callback.lr_scheduler_).__name__}": callback
        for name, callback in callbacks
        if isinstance(callback, LRScheduler)
    }


def _is_primitive(value: object) -> bool:
    if isinstance(value, list):
        return all(map(_is_primitive, value))
    return isinstance(value, int | float | str)


def save_schedules(callbacks: Named, optimizer: Any) -> dict[str, Any] | None:
    """Return the schedulers' states and the optimiser's settings, if there are any.

    Arguments that the user gave are left out, so that a later run can change them.
    """
    states = {
        name: {
            key: value
            for key, value in callback.lr_scheduler_.state_dict().items()
            if _is_primitive(value)
            and (key == "last_epoch" or key not in callback.kwargs)
        }
        for name, callback in _schedulers(callbacks).items()
    }
    return {"states": states, "groups": optimizer.settings()} if states else None


def load_schedules(callbacks: Named, optimizer: Any, saved: Mapping[str, Any]) -> None:
    """Resume saved schedulers, if their names, policies and initial settings match."""
    schedulers = _schedulers(callbacks)

    def initial_settings(groups: list[dict[str, Any]]) -> list[tuple[float, float]]:
        return [(group["initial_lr"], group["weight_decay"]) for group in groups]

    if schedulers.keys() == saved["states"].keys() and initial_settings(
        saved["groups"]
    ) == initial_settings(optimizer.param_groups):
        optimizer.load_settings(saved["groups"])
        for name, callback in schedulers.items():
            scheduler = callback.lr_scheduler_
            scheduler.load_state_dict(scheduler.state_dict() | saved["states"][name])


def overwrite_checkpoints(callbacks: Named, net: Any) -> None:
    """Overwrite the best and the final checkpoints with this fitted model's net."""
    for _, callback in callbacks:
        if isinstance(callback, Checkpoint) and callback.monitor == "valid_loss_best":
            callback.save_model(net)
        elif isinstance(callback, TrainEndCheckpoint):
            callback.on_train_end(net)
