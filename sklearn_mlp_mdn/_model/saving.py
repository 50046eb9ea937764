"""The saved format: plain values and NumPy arrays, for pickle, joblib and skops.

Every later release must open every earlier format. To change what is saved, edit
``PARTS``, raise ``FORMAT_VERSION``, add a step to ``_legacy/migrations.py``, and add
fixtures of the new version beside those in ``tests/fixtures``. A new parameter needs
none of this if its default keeps the old behaviour.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch

from sklearn_mlp_mdn import _likelihoods
from sklearn_mlp_mdn._data.drift import Profile
from sklearn_mlp_mdn._data.effects import Effects, LevelSums
from sklearn_mlp_mdn._data.encoder import Encoder
from sklearn_mlp_mdn._data.schema import Schema
from sklearn_mlp_mdn._model.findings import (
    Familiarity,
    Importance,
    Report,
    UnknownValues,
)
from sklearn_mlp_mdn._model.model import Model, Progress, TrunkParts
from sklearn_mlp_mdn._model.network import Architecture, Network
from sklearn_mlp_mdn._model.posterior import Posterior
from sklearn_mlp_mdn._model.regression import Basis, Regression, Terms
from sklearn_mlp_mdn._model.split_record import SplitRecord
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn._utils.runtime import plain_torch

FORMAT_VERSION = 5
State: TypeAlias = dict[str, Any]


class Part(NamedTuple):
    """A class, and the keys that are saved: its attributes and its arguments."""

    cls: type
    keys: str


_OF_MIXTURES = (
    "scaling floor n_components family covariance_type covariance_rank exposure "
    "support shape"
)
PARTS = {
    "model": Part(
        Model,
        "feature_names target_names exposure_column schema encoder network "
        "calibration likelihood seed structure regression offset progress support "
        "log_outside usual_exposure folds importance familiarity report",
    ),
    "trunk": Part(
        TrunkParts, "feature_names schema encoder architecture n_members weights"
    ),
    "progress": Part(
        Progress,
        "history n_steps n_iter optimizer schedules split stream_weight has_runs",
    ),
    "importance": Part(Importance, "gains if_unknown"),
    "unknown_values": Part(UnknownValues, "center shrinkage variances noise_factors"),
    "familiarity": Part(Familiarity, "quantiles"),
    "report": Part(
        Report, "n_given n_distinct n_repeats network_share scores coverage"
    ),
    "split": Part(SplitRecord, "n_rows checksums by_position by_hash"),
    "schema": Part(
        Schema, "categories many constant pooled identifiers dates time_zones"
    ),
    "encoder": Part(
        Encoder,
        "numeric n_continuous center scale fill compress with_gaps coded "
        "with_sentinel sentinels onsets n_values profile effects cycles max_shares",
    ),
    "profile": Part(
        Profile, "n_rows least greatest n_missing n_unseen n_nearly_pooled"
    ),
    "effects": Part(Effects, "columns sums is_fixed"),
    "level_sums": Part(
        LevelSums, "counts precisions totals penalty prior_rows vectors"
    ),
    "regression": Part(
        Regression,
        "terms weight constants level_variance simplest_constants n_rows row_weight "
        "posterior",
    ),
    "terms": Part(Terms, "basis warp frequencies"),
    "posterior": Part(
        Posterior, "root shares usual excess_weight row_precision factor"
    ),
    "basis": Part(
        Basis,
        "n_inputs n_continuous n_shapes compressed n_level_inputs signs "
        "kernel_inputs n_waves",
    ),
    "network": Part(Network, "architecture n_members layout rising"),
    "layout": Part(
        _likelihoods.Layout, "n_logits n_components n_locations n_scales n_others"
    ),
    "architecture": Part(
        Architecture,
        "n_inputs n_continuous n_frequencies hidden_layer_sizes activation "
        "normalization residual n_curves n_bounded compressed signs vector_inputs "
        "vector_shape",
    ),
    "scaling": Part(
        _likelihoods.TargetScaling,
        "center scale is_vector standardized transform resolution n_rows rounds_up "
        "levels mass_width",
    ),
    "squared_error": Part(_likelihoods.SquaredError, "scaling floor support shape"),
    "mixture": Part(_likelihoods.MixtureDensity, _OF_MIXTURES),
    "bounded_squared_error": Part(
        _likelihoods.BoundedSquaredError, "scaling floor support shape targets slack"
    ),
    "bounded_mixture": Part(
        _likelihoods.BoundedMixture, f"{_OF_MIXTURES} targets slack"
    ),
    "mixed_measures": Part(_likelihoods.MixedMeasures, f"{_OF_MIXTURES} targets slack"),
    "target": Part(_likelihoods.Target, "likelihood support log_outside"),
    "counts": Part(
        _likelihoods.CountMixture, "n_components family is_vector center scale"
    ),
    "point_masses": Part(_likelihoods.PointMasses, "base values lower upper exposure"),
    "support": Part(_likelihoods.Support, "lower upper step point_masses levels"),
    "shape": Part(
        _likelihoods.Shape,
        "clearance least_room skew row_bounds keeps_variance exponent",
    ),
    "exposure": Part(_likelihoods.ExposureLaw, "log_unit power narrowing"),
    "categorical": Part(_likelihoods.Categorical, "classes"),
    "bernoulli": Part(_likelihoods.Bernoulli, "classes dtype"),
    "calibration": Part(
        _likelihoods.Calibration,
        "scale_factor floor_factor temperature center noise_scale is_capped intercept "
        "network_share fading",
    ),
}


def _parts() -> Iterator[tuple[str, Part]]:
    """Yield the parts by name. Those of earlier formats are imported last."""
    yield from PARTS.items()
    from sklearn_mlp_mdn._legacy.parts import LEGACY_PARTS

    yield from LEGACY_PARTS.items()


# Every format has these parameters, so a state that lacks one is damaged. Any other
# that it lacks is newer than the state, and takes its default.
_FIRST_PARAMETERS = """
    hidden_layer_sizes activation dropout normalization residual feature_embedding
    n_members max_iter batch_size learning_rate_init weight_decay early_stopping
    validation_fraction n_iter_no_change tol warm_start standardize pretrained
    n_frozen_layers trunk_learning_rate_factor device callbacks verbose random_state
    target_transform covariance_type covariance_rank family min_scale target_resolution
    n_components class_weight estimator calibration_fraction
""".split()  # noqa: SIM905


def write_tensor(values: Array) -> State:
    """Return the state of a tensor, in float32. Its zeros take one bit each."""
    is_stored = values != 0
    return {
        "part": "tensor",
        "shape": values.shape,
        "is_stored": np.packbits(is_stored),
        "values": values[is_stored].astype(np.float32),
    }


def _read_tensor(state: State) -> torch.Tensor:
    values = np.zeros(state["shape"])
    is_stored = np.unpackbits(state["is_stored"], count=values.size).view(bool)
    values.flat[is_stored] = np.asarray_chkfinite(state["values"])
    return torch.from_numpy(values)


def _write(value: Any) -> Any:
    if isinstance(value, list):
        return [_write(item) for item in value]
    if isinstance(value, torch.Tensor):
        return write_tensor(value.cpu().numpy())
    if not hasattr(value, "__dict__") or isinstance(value, np.ndarray):
        return value
    for name, part in _parts():  # noqa: B007
        if part.cls is type(value):
            break
    else:
        raise TypeError(
            f"{type(value).__name__} cannot be saved until it is listed, with its "
            "keys, in sklearn_mlp_mdn._model.saving.PARTS."
        )
    state = {key: _write(getattr(value, key)) for key in part.keys.split()}
    if isinstance(value, Network):
        state["weights"] = value.to_arrays()
    return {"part": name, **state}


def _read(state: Any) -> Any:
    if isinstance(state, list):
        return [_read(item) for item in state]
    if not isinstance(state, dict) or "part" not in state:
        return state
    if state["part"] == "tensor":
        return _read_tensor(state)
    cls, keys = PARTS.get(state["part"]) or dict(_parts())[state["part"]]
    for name, array in state.get("weights", {}).items():
        if not np.isfinite(array).all():
            raise ValueError(f"the weights {name} are not finite")
    value = cls(**{key: _read(state[key]) for key in keys.split()})
    if isinstance(value, Network):
        value.load_arrays(state["weights"]).eval().double()
    return value


@contextmanager
def _opened(state: Any, kind: str, name: str) -> Iterator[State]:
    """Yield a state in the current format, and report whatever it turns out to lack."""
    version = state.get("format_version") if isinstance(state, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ValueError(
            f"This {name} was saved in format version {version} by a newer release; "
            f"this one reads up to version {FORMAT_VERSION}. Upgrade sklearn-mlp-mdn."
        )
    try:
        if not isinstance(version, int) or version < 1:
            raise KeyError("format_version")
        for older in range(version, FORMAT_VERSION):
            from sklearn_mlp_mdn._legacy.migrations import MIGRATIONS

            state = MIGRATIONS[older].get(kind, dict)(state)
        with plain_torch():
            yield {key: state[key] for key in state if key != "format_version"}
    except (KeyError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(
            f"The saved {name} is incomplete or damaged ({error!r}). Restore the file "
            "from a copy, or fit and save the model again."
        ) from error


def _with_defaults(saved: Mapping[str, Any], defaults: Mapping[str, Any]) -> State:
    return {
        name: saved[name] if name in saved or name in _FIRST_PARAMETERS else default
        for name, default in defaults.items()
    }


class SavedEstimator(NamedTuple):
    """``attributes`` is whatever else the estimator holds, such as routing requests."""

    parameters: State
    trunk: TrunkParts | None
    model: Model | None
    attributes: State


def _plain_epoch(epoch: State) -> State:
    """Keep an epoch's numbers and text; callbacks may have recorded anything."""
    values = {k: v.item() if isinstance(v, np.generic) else v for k, v in epoch.items()}
    return {k: v for k, v in values.items() if isinstance(v, int | float | str)}


def _with_epochs(model: Model, change: Callable[[State], State]) -> Model:
    history = [change(epoch) for epoch in model.progress.history]
    return replace(model, progress=replace(model.progress, history=history))


def write_estimator(saved: SavedEstimator) -> State:
    return {
        "format_version": FORMAT_VERSION,
        "parameters": saved.parameters,
        "trunk": _write(saved.trunk),
        "fitted": saved.model and _write(_with_epochs(saved.model, _plain_epoch)),
        "attributes": saved.attributes,
    }


def read_estimator(state: Any, name: str, defaults: State) -> SavedEstimator:
    with _opened(state, "estimator", name) as current:
        model = _read(current["fitted"])
        return SavedEstimator(
            _with_defaults(current["parameters"], defaults),
            _read(current["trunk"]),
            model and _with_epochs(model, lambda epoch: epoch | {"batches": []}),
            current["attributes"],
        )


def write_trunk(trunk: TrunkParts) -> State:
    return {"format_version": FORMAT_VERSION, **_write(trunk)}


def read_trunk(state: Any) -> TrunkParts:
    with _opened(state, "trunk", "Trunk") as current:
        return _read(current | {"part": "trunk"})


def write_wrapper(attributes: Mapping[str, Any]) -> State:
    return {"format_version": FORMAT_VERSION, **attributes}


def read_wrapper(
    state: Any, name: str, defaults: State, fitted_keys: Iterable[str]
) -> State:
    with _opened(state, "wrapper", name) as current:
        fitted = {key: current[key] for key in fitted_keys if "estimator_" in current}
        return current | _with_defaults(current, defaults) | fitted
