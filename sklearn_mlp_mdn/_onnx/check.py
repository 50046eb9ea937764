"""Run a graph, and compare it with the model that it was made from."""

import warnings
from collections.abc import Iterator
from typing import Any

import narwhals as nw
import numpy as np
import onnxruntime
from onnx import ModelProto
from sklearn.base import is_classifier

from sklearn_mlp_mdn._compose.pipeline import transform
from sklearn_mlp_mdn._data.columns import MISSING
from sklearn_mlp_mdn._data.tables import is_frame, read_table
from sklearn_mlp_mdn._onnx.front import Feed
from sklearn_mlp_mdn._utils.arrays import Array, Table

# The error allowed: in a probability, in predictive standard deviations, or relative to
# a shape parameter.
TOLERANCE = 1e-3
# The share of the predictions' range that a network in float32 cannot resolve.
RESOLUTION = 1e-5
# The most rows with gaps (missing values) that are tried. With more columns than this,
# each row has several gaps.
MAX_GAP_ROWS = 32


def run(graph: ModelProto, feed: Feed) -> dict[str, Array]:
    """Run the graph in onnxruntime, and return its outputs by name."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
    names = [output.name for output in graph.graph.output]
    return dict(zip(names, session.run(names, feed), strict=True))


def _rows_with_gaps(X: Table, feed: Feed) -> Iterator[tuple[Table, Feed]]:
    """Yield X's first row with each column missing in turn, as a table and a feed."""
    table = read_table(X)
    X, width = table.data, table.data.shape[1]
    for first in range(min(width, MAX_GAP_ROWS)):
        is_gap = np.arange(width) % MAX_GAP_ROWS == first
        if not table.by_column:
            row = np.where(is_gap, np.nan, feed["X"][:1])
            yield row, {"X": row}
            continue
        gap: Any = np.nan
        if not is_frame(X):
            row = np.where(is_gap, gap, X[:1].astype(object))
        elif nw.dependencies.is_pandas_like_dataframe(X):
            row = X.iloc[:1].mask(is_gap[None])
        else:
            shifted = nw.nth(*np.flatnonzero(is_gap).tolist()).shift(1)
            row = nw.from_native(X).head(1).with_columns(shifted).to_native()
            gap = MISSING
        row_feed = {name: part[:1].copy() for name, part in feed.items()}
        for part, is_emptied in zip(row_feed.values(), is_gap, strict=True):
            if is_emptied:
                part[:] = gap if part.dtype == object else np.nan
        yield row, row_feed


def _expected(estimator: Any, X: Table, names: list[str]) -> dict[str, Array]:
    """Return the model's value of each output, and a regressor's ``deviation``."""
    if is_classifier(estimator):
        return {
            "label": estimator.predict(X),
            "probabilities": estimator.predict_proba(X),
        }
    dist = estimator.predict_dist(X)
    dist = dist.marginal(0) if dist.n_targets == 1 else dist
    expected = {"mean": dist.mean(), "deviation": dist.std()}
    if "point_probabilities" in names:
        expected["point_probabilities"] = dist.pmf(dist.point_masses[None])
    if (
        dist.n_targets == 1
        and "df" not in names
        and estimator._model.likelihood.is_reshaped
    ):
        return expected  # The graph's components are slices of the model's.
    dist = getattr(dist, "_mixture", dist)
    return expected | {name: getattr(dist, name) for name in set(names) - set(expected)}


def _unit(name: str, expected: dict[str, Array]) -> Array | float:
    """Return the unit in which an output's errors are compared with ``TOLERANCE``."""
    if name in ("df", "dispersions"):
        return 1 + expected[name]
    if name not in ("mean", "means", "scales"):
        return 1.0
    center, deviation = expected["mean"], expected["deviation"]
    if name != "mean" and "scales" in expected:  # These may be of a transformed y.
        means, scales = expected["means"], expected["scales"]
        weights = expected["weights"].reshape(*means.shape[:2], *[1] * (means.ndim - 2))
        center = (weights * means).sum(1)
        squares = scales**2 + (means - center[:, None]) ** 2
        deviation = np.sqrt((weights * squares).sum(1))
    unit = deviation + RESOLUTION / TOLERANCE * np.ptp(center, axis=0)
    if name == "mean":
        return unit
    # A component of little weight may lie far off, and be rounded accordingly.
    magnitude = expected[name] - center[:, None] if name == "means" else expected[name]
    return np.maximum(unit[:, None], np.abs(magnitude))


def _errors(name: str, actual: Array, expected: dict[str, Array]) -> Array:
    """Return each row's greatest error in one output."""
    if name == "label":
        probabilities = expected["probabilities"]
        if actual.ndim == 1:
            margin = np.diff(np.sort(probabilities)[:, -2:])[:, 0]
        else:
            margin = np.abs(2 * probabilities - 1)
        labels = expected[name].astype(str if actual.dtype == object else actual.dtype)
        errors = (actual != labels) * margin / 2  # A tie may fall either way.
    else:
        actual = actual.reshape(expected[name].shape)
        with np.errstate(invalid="ignore"):
            errors = np.abs(actual - expected[name]) / _unit(name, expected)
        errors[actual == expected[name]] = 0
    return errors.reshape(len(errors), -1).max(axis=1)


def check(
    graph: ModelProto, feed: Feed, steps: list[Any], estimator: Any, X: Table
) -> None:
    """Raise if the graph differs from the model on X, or on rows with missing values.

    ``feed`` is X as the graph's inputs, and ``steps`` are the transformers before the
    ``estimator``.
    """
    names = [output.name for output in graph.graph.output]
    feeds, expected_parts = [feed], [_expected(estimator, transform(steps, X), names)]
    for row, row_feed in _rows_with_gaps(X, feed):
        try:
            # The user did not pass this row, so should get no warning about it.
            with warnings.catch_warnings(action="ignore"):
                expected_parts.append(
                    _expected(estimator, transform(steps, row), names)
                )
        except (TypeError, ValueError):  # The model allows no missing value there.
            continue
        feeds.append(row_feed)
    rows, expected = (
        {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        for parts in (feeds, expected_parts)
    )
    actual = run(graph, rows)
    for name in filter(expected.__contains__, names):
        errors = _errors(name, actual[name], expected)
        if not (errors <= TOLERANCE).all():
            row = np.argmin(errors <= TOLERANCE)
            where = (
                f"row {row} of X_sample"
                if row < len(expected_parts[0][name])
                else "a row with a gap"
            )
            remedy = " Apply the pipeline's steps outside the graph." if steps else ""
            raise ValueError(
                f"On {where}, the graph's {name!r} differs from the model's by "
                f"{errors[row] / TOLERANCE:.3g} times the tolerance.{remedy}"
            )
