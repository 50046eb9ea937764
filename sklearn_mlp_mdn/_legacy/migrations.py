"""The steps from each saved format to the next. They work on plain values alone."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from sklearn_mlp_mdn._model.saving import write_tensor

State: TypeAlias = dict[str, Any]


def _upgraded(old: Any, step: Callable[[State], State]) -> Any:
    """Apply a step to a copy of every part, from the inside out."""
    if isinstance(old, list):
        return [_upgraded(item, step) for item in old]
    if not isinstance(old, dict) or "part" not in old:
        return old
    return step({key: _upgraded(value, step) for key, value in old.items()})


# Format 1 to 2


def _inputs_from_1(old: State) -> State:
    schema = {"part": "schema", "many": [], "constant": [], "pooled": []}
    encoder = {"part": "encoder", "n_values": None, "profile": None, "effects": None}
    sentinels = {"with_sentinel": np.zeros(0, np.intp), "sentinels": np.zeros(0)}
    return {
        "schema": schema | old["schema"],
        "encoder": encoder | sentinels | old["encoder"],
    }


def _architecture_from_1(old: State) -> State:
    absent = {"n_curves": None, "has_box": False, "compressed": False}
    return {"part": "architecture", **old["architecture"], **absent}


def _trunk_from_1(old: State) -> State:
    architecture = _architecture_from_1(old)
    return old | _inputs_from_1(old) | {"part": "trunk", "architecture": architecture}


def _head_from_1(old: State) -> State:
    """Format 1 had a target beside the likelihood, and one array of unnamed factors."""
    (_, target), (name, options) = old["target"], old["likelihood"]
    factors = np.ravel(old["spread"]).tolist()
    if name in ("categorical", "bernoulli"):
        likelihood = {"classes": target["classes"], "dtype": target["multilabel_dtype"]}
        calibration = {
            "part": "temperature",
            "temperature": factors[0],
            "center": (0.0,),
        }
    else:
        likelihood = options | {
            "scaling": {"part": "scaling", "n_rows": None, **target}
        }
        if name == "squared_error":
            calibration = {"part": "noise_scale", "noise_scale": tuple(factors)}
        elif options["n_components"] > 1:
            calibration = {"part": "mixture_scales", "temperature": factors[-1]}
            calibration["is_capped"] = False
        else:
            calibration = {"part": "single_scale", "floor_factor": factors[-1]}
        calibration["scale_factor"] = factors[0]
    return {"likelihood": {"part": name, **likelihood}, "calibration": calibration}


def _optimizer_from_1(old: State | None) -> State | None:
    if old is None:
        return None
    limit = np.float32(2 * old["typical_norms"]).reshape(-1, 1, 1)
    memory = {"moments": old["moments"], "step": old["step"], "norm_limit": limit}
    return {"layout": [*old["layout"], False, "adam"], "memory": memory}


def _estimator_from_1(old: State) -> State:
    attributes, fitted = dict(old["attributes"]), old["fitted"]
    if fitted is not None:
        names = attributes.pop("feature_names_in_", None)
        derived = "n_features_in_", "n_parameters_", "loss_curve_", "validation_scores_"
        for key in (*derived, "best_validation_score_"):
            del attributes[key]
        fitted = {
            "part": "model",
            "feature_names": None if names is None else tuple(names),
            "target_names": None,
            "exposure_column": None,
            **_inputs_from_1(fitted),
            **_head_from_1(fitted),
            "network": {
                "part": "network",
                "architecture": _architecture_from_1(fitted),
                "n_members": fitted["n_members"],
                "n_outputs": fitted["weights"]["head.bias"].shape[1],
                "layout": None,
                "degree": 0,
                "weights": fitted["weights"],
            },
            "seed": fitted["seed"],
            "structure": fitted["structure"],
            "progress": {
                "part": "progress",
                "history": fitted["history"],
                "n_steps": fitted["n_steps"],
                "n_iter": attributes.pop("n_iter_"),
                "optimizer": _optimizer_from_1(fitted["optimizer"]),
                "schedules": None,
                "sides": {"part": "sides", "seen": np.empty(0, np.uint32), "held": []},
            },
        }
    return {
        "parameters": old["parameters"],
        "trunk": old["trunk"] and _trunk_from_1(old["trunk"]),
        "fitted": fitted,
        "attributes": attributes,
    }


# Format 2 to 3


_ANY_Y = {
    "part": "support",
    "lower": -np.inf,
    "upper": np.inf,
    "step": None,
    "point_masses": (),
}


def _likelihood_from_2(old: State) -> State:
    """No support was inferred, and an exposure did nothing but multiply a count."""
    exposure = {"part": "exposure", "log_unit": 0.0, "power": 0.0, "narrowing": 0.0}
    new = old | {"support": _ANY_Y, "exposure": exposure}
    if "scaling" in old:
        new["scaling"] = old["scaling"] | {"rounds_up": False}
    if "base" in old:
        new["base"] = _likelihood_from_2(old["base"])
    return new


def _calibration_from_2(old: State) -> State:
    """Each likelihood had a class of its own, with some of these fields."""
    fields = {
        "scale_factor": 1.0,
        "floor_factor": 1.0,
        "temperature": 1.0,
        "center": (0.0,),
        "noise_scale": (),
        "is_capped": False,
    }
    return fields | old.get("base", {}) | old | {"part": "calibration"}


def _layout_from_2(likelihood: State, n_outputs: int) -> State:
    base = likelihood.get("base", likelihood)
    n_logits = len(likelihood.get("values", ())) + len(likelihood.get("classes", ()))
    n_components = base.get("n_components", 1)
    n_locations = len(base.get("floor", ())) + (base["part"] == "counts")
    rest = (n_outputs - n_logits) // n_components - (n_components > 1) - n_locations
    n_scales = min(rest, n_locations)
    return {
        "part": "layout",
        "n_logits": n_logits,
        "n_components": n_components,
        "n_locations": n_locations,
        "n_scales": n_scales,
        "n_others": rest - n_scales,
    }


def _sums_from_2(old: State) -> State:
    """A row's precision was 1, and effects were in units of their deviation."""
    total = old["counts"].sum(axis=0, keepdims=True)
    counts = np.concatenate([total - old["counts"], total])
    return {
        "part": "level_sums",
        "counts": counts,
        "precisions": counts,
        "totals": old["totals_without"] / old["deviation"],
        "penalty": old["prior_weight"],
        "prior_rows": old["prior_weight"],
    }


def _encoder_from_2(old: State) -> State:
    """The effects were on a stand-in for y, so the regression cannot add to them."""
    old = old | {"onsets": None}
    if not (effects := old["effects"]):
        return old
    sums = list(map(_sums_from_2, effects["sums"]))
    return old | {"effects": effects | {"sums": sums, "is_fixed": True}}


def _body_from_2(old: State) -> State:
    """Return the architecture and the weights of a network or a trunk."""
    shape = old["architecture"]
    n_bounded = shape["n_continuous"] if shape["has_box"] else None
    weights = {
        name.replace("box.", "input_range.").replace(
            "polynomial.", "regression."
        ): array
        for name, array in old["weights"].items()
    }
    return {
        "architecture": shape | {"n_bounded": n_bounded, "signs": ()},
        "weights": weights,
    }


def _network_from_2(old: State, likelihood: State) -> State:
    """The polynomial is a regression without curves."""
    beyond = {
        "part": "continuation",
        "growth": 0.5,
        "limit": float(likelihood["part"] == "mixture"),
        "follows_trend": likelihood["part"] in ("mixture", "squared_error"),
    }
    new = old | _body_from_2(old)
    shape, weights, basis = new["architecture"], new["weights"], None
    if "regression.weight" in weights:
        basis = shape | {"part": "basis", "degree": old["degree"]}
        basis |= {"n_shapes": 0, "n_level_inputs": 0}
        weight = weights["regression.weight"]
        weights["regression.share"] = np.float32(weight.any((1, 2), keepdims=True))
        weights["regression.pull"] = np.zeros_like(weight[:, :1, :1])
        weights["regression.shift"] = np.zeros_like(weight[..., :1])
        weights["regression.doubt"] = weight[..., :0]
        weights["regression.terms.warp"] = np.zeros((3, 0, 1), np.float32)
    return new | {
        "layout": _layout_from_2(likelihood, old["n_outputs"]),
        "basis": basis,
        "beyond": beyond,
        "rising": (),
    }


def _trunk_from_2(old: State) -> State:
    return old | _body_from_2(old) | {"encoder": _encoder_from_2(old["encoder"])}


def _estimator_from_2(old: State) -> State:
    fitted = old["fitted"]
    if fitted is not None:
        fitted = fitted | {
            "encoder": _encoder_from_2(fitted["encoder"]),
            "network": _network_from_2(fitted["network"], fitted["likelihood"]),
            "calibration": _calibration_from_2(fitted["calibration"]),
            "likelihood": _likelihood_from_2(fitted["likelihood"]),
            "trend": None,
            "support": _ANY_Y,
            "log_outside": -np.inf,
            "judges": None,
            "progress": fitted["progress"]
            | {"stream_weight": (0.0, 0), "has_runs": False},
        }
    return old | {
        "trunk": old["trunk"] and _trunk_from_2(old["trunk"]),
        "fitted": fitted,
    }


# Format 3 to 4


def _likelihood_from_3(old: State) -> State:
    """Every bound was hard, and the components were used as they were trained."""
    if "base" in old:
        return old | {"base": _likelihood_from_3(old["base"])}
    if "scaling" not in old:
        return old
    shape = {
        "part": "shape",
        "clearance": (-np.inf, -np.inf),
        "least_room": np.inf,
        "crowding": 0.0,
        "skew": 0.0,
        "tail": (),
    }
    without_levels = {key: old[key] | {"levels": ()} for key in ("scaling", "support")}
    return old | without_levels | {"shape": shape}


# The keys that each part has gained, with the values that change nothing.
_ADDED_IN_4: dict[str, State] = {
    "architecture": {"vector_inputs": (), "vector_shape": (0, 0)},
    "basis": {"kernel_inputs": (), "n_waves": 0},
    "continuation": {"slows": False},
    "level_sums": {"vectors": None},
    "model": {"importance": None, "familiarity": None, "report": None},
    "network": {"posterior_rank": None},
    "trend": {"frequencies": np.zeros((0, 0))},
}
_RENAMED_IN_4 = {
    "regression.doubt": "regression.level_variance",
    "regression.pull": "regression.mean_share",
}


def _part_from_3(old: State) -> State:
    if old["part"] == "network":
        weights = old["weights"].items()
        old["weights"] = {_RENAMED_IN_4.get(key, key): array for key, array in weights}
    return old | _ADDED_IN_4.get(old["part"], {})


def _trunk_from_3(old: State) -> State:
    return _upgraded(old | {"part": "trunk"}, _part_from_3)


def _trained_from_3(fitted: State) -> State:
    """The folds' networks now follow the kept ones, which have held nothing out."""
    kept, folds, progress = fitted["network"], fitted["judges"], fitted["progress"]
    if folds is None:
        return {"trained": None}
    weights = {
        name: array
        if name == "regression.terms.warp"
        else np.concatenate([array, folds["weights"][name]])
        for name, array in kept["weights"].items()
    }
    sides = progress["sides"]
    held = [sides["seen"][:0]] * kept["n_members"] + sides["held"]
    return {
        "trained": kept
        | {"n_members": kept["n_members"] + folds["n_members"], "weights": weights},
        "progress": progress | {"sides": sides | {"held": held}},
    }


def _estimator_from_3(old: State) -> State:
    if (fitted := _upgraded(old["fitted"], _part_from_3)) is not None:
        fitted |= _trained_from_3(fitted) | {
            "likelihood": _likelihood_from_3(fitted["likelihood"]),
            "support": fitted["support"] | {"levels": ()},
        }
    return old | {"fitted": fitted, "trunk": _upgraded(old["trunk"], _part_from_3)}


# Format 4 to 5


_ADDED_IN_5: dict[str, State] = {
    "familiarity": {"part": "format_4_familiarity"},
    "calibration": {"intercept": (), "network_share": 1.0, "fading": 0.0},
    "scaling": {"mass_width": 1.0},
    "shape": {
        "part": "format_4_shape",
        "row_bounds": None,
        "keeps_variance": False,
        "exponent": 1.0,
    },
    "schema": {"identifiers": [], "dates": [], "time_zones": []},
    "encoder": {"cycles": None, "max_shares": None},
    "profile": {"n_nearly_pooled": 0},
    "report": {"n_repeats": 0},
}


def _tensors(part: str, arrays: State) -> State:
    return {"part": part} | {
        name: write_tensor(array) for name, array in arrays.items()
    }


def _take_apart(network: State) -> tuple[State, State]:
    """Return the layers and the head, and the arrays that the network also held."""
    layout, weights = network["layout"], dict(network["weights"])
    zeros = np.zeros((1, layout["n_logits"] + layout["n_locations"], 1))
    others = {"share": zeros, "unit": zeros + 1, "mean_share": zeros, "shift": zeros}
    for name in network["weights"]:
        if name.startswith(("regression.", "uncertainty.")):
            others[name.rpartition(".")[2]] = weights.pop(name)
    mixing = {name: others[name] for name in ("share", "unit", "mean_share", "shift")}
    return network | {"weights": weights}, others | {
        "mixing": _tensors("mixing", mixing)
    }


def _regression_from_4(old: State, arrays: State) -> State | None:
    """Join the regression that the network held and the one that levels rest on."""
    trend, basis, posterior = old["trend"], old["network"]["basis"], None
    if not ("root" in arrays or np.any(arrays.get("weight"))):
        if trend is None:
            return None
        basis, arrays = trend["basis"], trend | {"weight": trend["weight"][None]}
    if len(arrays.get("root", ())):
        ones = dict.fromkeys(["excess_weight", "row_precision"], np.ones((1, 1)))
        kept = {name: arrays[name] for name in ("root", "shares", "usual")}
        posterior = _tensors("posterior", kept | ones) | {
            "factor": float(arrays["factor"])
        }
    trend = trend or {"constants": np.zeros(0), "n_rows": 0, "row_weight": 1.0}
    terms = {
        "warp": arrays["warp"],
        "frequencies": arrays.get("frequencies", np.zeros(0)),
    }
    tensors = {
        "weight": arrays["weight"],
        "constants": np.zeros((1, 1, 1)),
        "level_variance": arrays.get("level_variance", arrays["weight"][..., :0]),
        "simplest_constants": trend["constants"],
    }
    terms = _tensors("format_4_terms", terms) | {
        "basis": basis,
        "degree": basis["degree"],
    }
    return (
        trend
        | _tensors("regression", tensors)
        | {"terms": terms, "posterior": posterior}
    )


def _model_from_4(old: State) -> State:
    network, arrays = _take_apart(old["network"])
    trained, of_trained = _take_apart(old["trained"]) if old["trained"] else (None, {})
    new = {
        "part": "format_4_model",
        "network": network,
        "regression": _regression_from_4(old, arrays),
        "offset": 0.0,
        "folds": None,
        "usual_exposure": 1.0,
        "mixing": arrays["mixing"],
        "beyond": network["beyond"],
        "trained": trained,
        "trained_mixing": of_trained.get("mixing"),
    }
    for name in "relevance", "center":
        new[name] = write_tensor(arrays[name]) if name in arrays else None
    return old | new


def _part_from_4(old: State) -> State:
    if old["part"] == "model":
        return _model_from_4(old)
    if old["part"] == "progress":
        old["split"] = old["sides"]
        # SOAP now keeps a covariance only as its product with the basis.
        memory = (old["optimizer"] or {}).get("memory", {})
        for key in [key for key in memory if key.startswith("covariance")]:
            vectors = memory[key.replace("covariance", "vectors")]
            memory[key.replace("covariance", "image")] = memory.pop(key) @ vectors
    if old["part"] == "importance":
        zeros = np.zeros_like(old["variances"])
        old["if_unknown"] = {
            "part": "unknown_values",
            "center": zeros[:, :1],
            "shrinkage": zeros,
            "variances": old["variances"],
            "noise_factors": zeros,
        }
    if old["part"] == "architecture" and old["n_curves"] is None:
        old["part"] = "format_1_architecture"
    return old | _ADDED_IN_5.get(old["part"], {})


def _trunk_from_4(old: State) -> State:
    return _upgraded(old | {"part": "trunk"}, _part_from_4)


def _estimator_from_4(old: State) -> State:
    """A pretrained network that was blended with a regression stays so."""
    new = old | {key: _upgraded(old[key], _part_from_4) for key in ("fitted", "trunk")}
    if old["trunk"] and old["fitted"] and old["fitted"]["importance"]:
        new["parameters"] = old["parameters"] | {"blend_regression": True}
    return new


# For each old version, the step to the next for each kind of state that changed.
MIGRATIONS: dict[int, dict[str, Callable[[State], State]]] = {
    1: {"estimator": _estimator_from_1, "trunk": _trunk_from_1},
    2: {"estimator": _estimator_from_2, "trunk": _trunk_from_2},
    3: {"estimator": _estimator_from_3, "trunk": _trunk_from_3},
    4: {"estimator": _estimator_from_4, "trunk": _trunk_from_4},
}
