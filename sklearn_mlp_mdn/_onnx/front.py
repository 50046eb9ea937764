"""Build the graph from a table's columns to the model's numeric matrix.

It does what ``Schema`` does: numbers are cast, and labels become codes. A *feed* is the
graph's inputs by name, and a *gap* is a missing value.
"""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper
from scipy import sparse

from sklearn_mlp_mdn._data.columns import (
    MISSING,
    MISSING_WORDS,
    as_label,
    iter_columns,
    meaning,
    numbers_as_labels,
)
from sklearn_mlp_mdn._data.schema import Levels, Schema
from sklearn_mlp_mdn._data.tables import WIDE, frame_columns, read_table
from sklearn_mlp_mdn._utils.arrays import Array, Table

OPSETS = {"": 20, "ai.onnx.ml": 4}
IR_VERSION = 10
MATRIX = "front/matrix"
# What ``str`` makes of a missing cell.
MISSING_STRINGS = ("nan", "None", "<NA>")

Feed: TypeAlias = dict[str, Array]


def read_feed(X: Table, levels: Mapping[int, Levels]) -> Feed:
    """Return the graph's inputs for X: an array whole, or else column by column."""
    table = read_table(X)
    X = table.data
    if not table.by_column:
        X = X.toarray() if sparse.issparse(X) else np.asarray(X)
        return {"X": X if X.dtype == np.float32 else X.astype(np.float64)}
    names = frame_columns(X) or [f"x{j}" for j in range(X.shape[1])]
    feed, cells = {}, table.cells()
    for j, column in enumerate(iter_columns(X)):
        # A categorical column is fed as text if it has only gaps, which hide its type,
        # or if it has ids that are too long for a float.
        is_coded = column.kind == "number" and j in levels
        if is_coded and (levels[j].rounded or np.isnan(column.values).all()):
            column = numbers_as_labels(column)
        values = column.values
        if column.labels:
            is_text = [isinstance(cell, str) for cell in cells[:, j]]
            labels = np.array(column.labels, object)[values]
            values = np.where(is_text, cells[:, j], labels)
        feed[str(names[j])] = values[:, None]
    return feed


def equal_cells(label: str) -> list[Any]:
    """Return the numbers and booleans that a label may have been made from."""
    number = meaning(label)
    if not isinstance(number, Decimal):
        return []
    cells: list[Any] = [float(number)] if abs(number) < WIDE else []
    if number == int(number):
        cells.append(int(number))
    return [*cells, bool(number)] if number in (0, 1) else cells


def cast_to_double(source: str, target: str) -> NodeProto:
    """Return a node that casts the value named ``source`` to float64."""
    return helper.make_node("Cast", [source], [target], to=TensorProto.DOUBLE)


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


def _spellings(levels: Levels, sample: Array) -> dict[str, int]:
    """Return the code of each common spelling of the labels.

    The graph cannot normalise text, and onnxruntime passes each cell through ``str``,
    so a gap or a number has several spellings.
    """
    texts = [MISSING, *sample.flat]
    for label in levels.codes:
        texts += [label.lower(), label.upper(), label.title()]
    for word in sorted(MISSING_WORDS):
        texts += [word, word.upper(), word.title()]
    numbers = [cell for label in levels.codes for cell in equal_cells(label)]
    codes = {str(cell): levels.code(as_label(cell)) for cell in [*texts, *numbers]}
    return codes | dict.fromkeys(MISSING_STRINGS, levels.code(MISSING)) | levels.codes


def _look_up(source: str, target: str, levels: Levels, sample: Array) -> NodeProto:
    """Return a node that maps the labels in ``source`` to codes in ``target``."""
    table: dict[str, Any]
    if sample.dtype == object:
        spellings = _spellings(levels, sample)
        table, codes = {"keys_strings": list(spellings)}, list(spellings.values())
    else:
        numbers = (key for key in levels.by_meaning if isinstance(key, Decimal))
        keys = [*sorted(set(map(float, numbers))), np.nan]
        table = {"keys_tensor": numpy_helper.from_array(np.array(keys))}
        codes = [levels.code(as_label(key)) for key in keys]
    return helper.make_node(
        "LabelEncoder",
        [source],
        [target],
        domain="ai.onnx.ml",
        values_int64s=codes,
        default_int64=levels.unseen,
        **table,
    )


def check_no_dates(schema: Schema) -> None:
    """Refuse a model that reads dates, for which ONNX has no type."""
    if schema.dates:
        raise TypeError(
            f"to_onnx cannot export a model that reads dates, as column "
            f"{schema.dates[0]} of X holds. Replace them with numbers, such as the "
            "days elapsed, the hour and the weekday, and fit again."
        )


def columns_graph(feed: Feed, schema: Schema) -> ModelProto:
    """Return the graph that codes any labels and concatenates all the columns."""
    nodes, parts, width = [], [], len(schema.categories)
    sources = list(feed.items())
    # One array, of which some columns are codes.
    if len(feed) < width and schema.levels:
        pieces = [f"front/piece{j}" for j in range(width)]
        nodes.append(
            helper.make_node("Split", [*feed], pieces, axis=1, num_outputs=width)
        )
        sources = [(piece, feed["X"]) for piece in pieces]
    for j, (source, sample) in enumerate(sources):
        is_text = sample.dtype == object
        if is_text and j not in schema.levels:
            raise ValueError(
                f"Column {source!r} of X_sample holds text, but held numbers in "
                "training. Pass rows that have the types of the training table."
            )
        if not is_text:
            nodes.append(cast_to_double(source, f"front/number{j}"))
            source = nodes[-1].output[0]
        if j in schema.levels:
            code = f"front/code{j}"
            nodes.append(_look_up(source, code, schema.levels[j], sample))
            source = f"front/column{j}"
            nodes.append(cast_to_double(code, source))
        parts.append(source)
    nodes.append(helper.make_node("Concat", parts, [MATRIX], axis=1))
    return matrix_model(nodes, feed, width)
