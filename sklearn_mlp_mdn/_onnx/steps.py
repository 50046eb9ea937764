"""Build the graph of a pipeline's transformers with skl2onnx, in float64."""

from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, compose, helper, numpy_helper
from skl2onnx import convert_sklearn, get_model_alias
from skl2onnx.common.data_types import (
    DoubleTensorType,
    FloatTensorType,
    StringTensorType,
)
from skl2onnx.sklapi import CastTransformer
from sklearn import preprocessing
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

from sklearn_mlp_mdn._data.columns import MISSING, is_missing
from sklearn_mlp_mdn._onnx.front import (
    MATRIX,
    OPSETS,
    Feed,
    cast_to_double,
    equal_cells,
    matrix_model,
)

# skl2onnx converts these properly for float32 alone, so they get a cast on each side.
FLOAT32_ONLY = (
    preprocessing.KBinsDiscretizer,
    preprocessing.OrdinalEncoder,
    preprocessing.PolynomialFeatures,
    preprocessing.PowerTransformer,
    preprocessing.TargetEncoder,
)


def _declare(scope: Any, step: Any, inputs: list[Any], output_type: type) -> Any:
    """Add a transformer to skl2onnx's topology, and return its output."""
    operator = scope.declare_local_operator(get_model_alias(type(step)), step)
    operator.inputs.extend(inputs)
    operator.outputs.append(scope.declare_local_variable("value", output_type()))
    return operator.outputs[0]


def _parse_in_float32(
    scope: Any, step: Any, inputs: list[Any], custom_parsers: Any = None
) -> list[Any]:
    """Add a transformer to skl2onnx's topology, between casts to and from float32."""
    narrow, widen = CastTransformer(dtype=np.float32), CastTransformer(dtype=np.float64)
    inputs = [
        _declare(scope, narrow, [part], FloatTensorType)
        if isinstance(part.type, DoubleTensorType)
        else part
        for part in inputs
    ]
    output = _declare(scope, step, inputs, FloatTensorType)
    return [_declare(scope, widen, [output], DoubleTensorType)]


def _convert_imputer(scope: Any, operator: Any, container: Any) -> None:
    """Convert a ``SimpleImputer``, for text or for numbers in float64.

    ONNX's Imputer is in float32, which would round a timestamp to minutes.
    """
    imputer = operator.raw_operator

    def node(kind: str, *inputs: str, **attributes: Any) -> str:
        output = scope.get_unique_variable_name(kind)
        name = scope.get_unique_operator_name(kind)
        container.add_node(kind, list(inputs), output, name=name, **attributes)
        return output

    def constant(values: Any) -> str:
        dtype = object if is_text else np.float64
        tensor = numpy_helper.from_array(np.array(values, dtype))
        return node("Constant", value=tensor)

    is_text = isinstance(operator.inputs[0].type, StringTensorType)
    gap = imputer.missing_values
    cells = node("Concat", *operator.input_full_names, axis=1)
    if is_text:
        is_gap = node("Equal", cells, constant(str(gap)))
        if is_missing(gap):
            is_gap = node("Or", is_gap, node("Equal", cells, constant(MISSING)))
    elif is_missing(gap):
        is_gap = node("IsNaN", cells)
    else:
        is_gap = node("Equal", cells, constant(gap))
    fill = imputer.statistics_.astype(str if is_text else np.float64).tolist()
    filled = node("Where", is_gap, constant(fill), cells)
    container.add_node("Identity", filled, operator.output_full_names)


def _respelling(node: NodeProto, cells: list[Any]) -> list[NodeProto]:
    """Return nodes that rewrite an encoder's input to the spellings that it knows.

    The encoder's ``node`` is changed to read from them. It matches a category by its
    ``str``, so the empty string must become its missing value, and "3.0" its 3.
    ``cells`` are the pipeline's categories that are not strings.
    """
    known = {
        text.decode()
        for attribute in node.attribute
        if attribute.name in ("cats_strings", "keys_strings")
        for text in attribute.strings
    }
    aliases = {
        str(other): str(cell)
        for cell in (cells if known else ())
        if str(cell) in known
        for other in ([MISSING] if is_missing(cell) else equal_cells(str(cell)))
        if str(other) not in known
    }
    if not aliases:
        return []
    source, target = node.input[0], f"{node.output[0]}/respelt"
    alias, none, is_kept = (f"{target}/{part}" for part in ("alias", "none", "is_kept"))
    node.input[0] = target
    return [
        helper.make_node(
            "LabelEncoder",
            [source],
            [alias],
            domain="ai.onnx.ml",
            keys_strings=list(aliases),
            values_strings=list(aliases.values()),
            default_string="",
        ),
        helper.make_node("Constant", [], [none], value_string=""),
        helper.make_node("Equal", [alias, none], [is_kept]),
        helper.make_node("Where", [is_kept, source, alias], [target]),
    ]


def steps_graph(feed: Feed, steps: list[Any], width: int) -> ModelProto:
    """Convert a pipeline's transformers, which make ``width`` columns of ``feed``."""
    types = {
        name: StringTensorType if part.dtype == object else DoubleTensorType
        for name, part in feed.items()
    }
    converted, topology = convert_sklearn(
        make_pipeline(*steps),
        initial_types=[
            (k, types[k]([None, part.shape[1]])) for k, part in feed.items()
        ],
        target_opset=OPSETS,
        intermediate=True,
        custom_parsers=dict.fromkeys(FLOAT32_ONLY, _parse_in_float32),
        custom_conversion_functions={SimpleImputer: _convert_imputer},
    )
    graph = compose.add_prefix(converted, "steps/").graph
    cells = [
        cell
        for operator in topology.unordered_operator_iterator()
        for categories in getattr(operator.raw_operator, "categories_", ())
        for cell in categories
        if not isinstance(cell, str)
    ]
    nodes = [part for node in graph.node for part in (*_respelling(node, cells), node)]
    casts = [
        cast_to_double(name, inner.name)
        if types[name] is DoubleTensorType
        else helper.make_node("Identity", [name], [inner.name])
        for name, inner in zip(feed, graph.input, strict=True)
    ]
    last = cast_to_double(graph.output[0].name, MATRIX)
    model = matrix_model([*casts, *nodes, last], feed, width)
    model.graph.initializer.extend(graph.initializer)
    return model
