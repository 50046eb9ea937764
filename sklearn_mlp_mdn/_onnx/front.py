"""Graphs from a table's columns to the matrix that the schema would make of them."""

from decimal import Decimal
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, compose, helper, numpy_helper
from scipy import sparse
from skl2onnx import convert_sklearn
from skl2onnx.common import data_types
from sklearn.pipeline import make_pipeline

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

_TYPES = {
    "object": data_types.StringTensorType,
    "float32": data_types.FloatTensorType,
    "float64": data_types.DoubleTensorType,
}


def read_feed(X: Table, text: set[int]) -> dict[str, Array]:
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


def _model(nodes: list[NodeProto], inputs: Any, width: int) -> ModelProto:
    output = helper.make_tensor_value_info(MATRIX, TensorProto.DOUBLE, ["rows", width])
    return helper.make_model(
        helper.make_graph(nodes, "front", inputs, [output]),
        opset_imports=[helper.make_opsetid(*pair) for pair in OPSETS.items()],
        ir_version=IR_VERSION,
    )


def _declare(feed: dict[str, Array]) -> list[Any]:
    return [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(part.dtype), ["rows", part.shape[1]]
        )
        for name, part in feed.items()
    ]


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


def columns_graph(feed: dict[str, Array], schema: Schema) -> ModelProto:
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
    return _model(nodes, _declare(feed), width)


def steps_graph(
    feed: dict[str, Array], steps: list[Any], width: int, precision: type
) -> ModelProto:
    """Convert a pipeline's transformers with skl2onnx, to compute in ``precision``."""
    types = {
        name: np.dtype(object if part.dtype == object else precision)
        for name, part in feed.items()
    }
    initial = [
        (name, _TYPES[types[name].name]([None, feed[name].shape[1]])) for name in feed
    ]
    converted = convert_sklearn(
        make_pipeline(*steps), initial_types=initial, target_opset=OPSETS
    )
    converted = compose.add_prefix(converted, "steps/")
    graph = converted.graph
    casts = [
        helper.make_node(
            "Cast", [name], [inner.name], to=inner.type.tensor_type.elem_type
        )
        if types[name].kind == "f"
        else helper.make_node("Identity", [name], [inner.name])
        for name, inner in zip(feed, graph.input, strict=True)
    ]
    last = helper.make_node(
        "Cast", [graph.output[0].name], [MATRIX], to=TensorProto.DOUBLE
    )
    model = _model([*casts, *graph.node, last], _declare(feed), width)
    model.graph.initializer.extend(graph.initializer)
    return model
