"""Graphs from a table's columns to the matrix that the schema would make of them."""

from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper
from scipy import sparse

from sklearn_mlp_mdn._data.columns import (
    MISSING,
    as_label,
    iter_columns,
)
from sklearn_mlp_mdn._data.schema import Levels, Schema
from sklearn_mlp_mdn._data.tables import frame_columns, read_table
from sklearn_mlp_mdn._utils.arrays import Array, Table

OPSETS = {"": 20, "ai.onnx.ml": 4}
IR_VERSION = 10
MATRIX = "front/matrix"

Feed: TypeAlias = dict[str, Array]


def read_feed(X: Table, text: set[int]) -> Feed:
    """Return the graph's inputs for X: an array whole, or else column by column.

    The columns in ``text`` are text even if X has only gaps in them.
    """
    table = read_table(X)
    X = table.data
    if not table.by_column:
        X = X.toarray() if sparse.issparse(X) else np.asarray(X)
        return {"X": X if X.dtype == np.float32 else X.astype(np.float64)}
    names = frame_columns(X) or [f"x{j}" for j in range(X.shape[1])]
    feed = {}
    for j, column in enumerate(iter_columns(X)):
        values = column.values
        if column.kind != "number":
            values = np.array(column.labels, object)[values]
        elif j in text and np.isnan(values).all():
            values = np.full(len(values), MISSING, object)
        feed[str(names[j])] = values[:, None]
    return feed


def matrix_model(nodes: list[NodeProto], feed: Feed, width: int) -> ModelProto:
    """Return the graph whose ``nodes`` make the matrix of the inputs in ``feed``."""
    inputs = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(part.dtype), ["rows", part.shape[1]]
        )
        for name, part in feed.items()
    ]
    output = helper.make_tensor_value_info(MATRIX, TensorProto.DOUBLE, ["rows", width])
    return helper.make_model(
        helper.make_graph(nodes, "front", inputs, [output]),
        opset_imports=[helper.make_opsetid(*pair) for pair in OPSETS.items()],
        ir_version=IR_VERSION,
    )


def _look_up(source: str, target: str, levels: Levels, is_text: bool) -> NodeProto:
    """Map labels to codes. The graph cannot respell, so it lists common spellings."""
    keys: list[Any]
    table: dict[str, Any]
    if is_text:
        forms = str, str.lower, str.upper, str.title
        keys = sorted(
            {form(label) for label in levels.codes for form in forms} | {MISSING}
        )
        table = {"keys_strings": keys}
    else:
        numbers = (key for key in levels.by_meaning if isinstance(key, Decimal))
        keys = [*sorted(set(map(float, numbers))), np.nan]
        table = {"keys_tensor": numpy_helper.from_array(np.array(keys))}
    return helper.make_node(
        "LabelEncoder",
        [source],
        [target],
        domain="ai.onnx.ml",
        values_int64s=[levels.code(as_label(key)) for key in keys],
        default_int64=levels.unseen,
        **table,
    )


def columns_graph(feed: Feed, schema: Schema) -> ModelProto:
    """Code the labels among the inputs, and put all the columns side by side."""
    nodes, parts, width = [], [], len(schema.categories)
    sources = [(key, part.dtype == object) for key, part in feed.items()]
    # One array, of which some columns are codes.
    if len(feed) < width and schema.levels:
        pieces = [f"front/piece{j}" for j in range(width)]
        nodes.append(
            helper.make_node("Split", [*feed], pieces, axis=1, num_outputs=width)
        )
        sources = [(piece, False) for piece in pieces]
    for j, (source, is_text) in enumerate(sources):
        if is_text and j not in schema.levels:
            raise ValueError(
                f"Column {source!r} of X_sample holds text, but held numbers in "
                "training. Pass rows that have the types of the training table."
            )
        steps = [f"front/{step}{j}" for step in ("number", "code", "column")]
        if not is_text:
            nodes.append(
                helper.make_node("Cast", [source], [steps[0]], to=TensorProto.DOUBLE)
            )
            source = steps[0]
        if j in schema.levels:
            nodes.append(_look_up(source, steps[1], schema.levels[j], is_text))
            nodes.append(
                helper.make_node("Cast", [steps[1]], [steps[2]], to=TensorProto.DOUBLE)
            )
            source = steps[2]
        parts.append(source)
    nodes.append(helper.make_node("Concat", parts, [MATRIX], axis=1))
    return matrix_model(nodes, feed, width)
