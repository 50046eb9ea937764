"""Build the two parts of the graph, join them, and check the result."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import onnxruntime
import onnxscript  # noqa: F401  torch would report its absence only after tracing.
import torch
from onnx import ModelProto, checker, compose, helper, numpy_helper
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from sklearn_mlp_mdn._compose.pipeline import transform, unwrap
from sklearn_mlp_mdn._estimators.base import BaseNetwork
from sklearn_mlp_mdn._likelihoods import LabelLikelihood
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._onnx import front
from sklearn_mlp_mdn._onnx.check import check, run
from sklearn_mlp_mdn._onnx.module import Predictor
from sklearn_mlp_mdn._onnx.steps import steps_graph
from sklearn_mlp_mdn._utils.arrays import Array, Table

OUTPUT_PREFIX = "output/"
_runtime = onnxruntime.capi.onnxruntime_pybind11_state
# The errors by which skl2onnx and onnxruntime reject a graph. Neither has a base class
# for them.
CONVERSION_ERRORS = (
    AssertionError,
    RuntimeError,
    TypeError,
    ValueError,
    _runtime.Fail,
    _runtime.InvalidArgument,
    _runtime.InvalidGraph,
    _runtime.NotImplemented,
    _runtime.RuntimeException,
)


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence the warnings of torch's exporter, which are about its own code."""
    loggers = [
        logging.getLogger(name) for name in ("onnxscript", "onnx_ir", "torch.onnx")
    ]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def _trace(
    predictor: Predictor, example: Tensor, names: list[str], model: Model
) -> ModelProto:
    """Return the graph from the matrix to the outputs, which have these ``names``."""
    with _quietly():
        program = torch.onnx.export(
            predictor,
            (example,),
            input_names=[front.MATRIX],
            # torch names inner values after operations, one of which is "mean".
            output_names=[OUTPUT_PREFIX + name for name in names],
            dynamic_shapes=({0: "rows"},),
            opset_version=front.OPSETS[""],
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    traced = program.model_proto
    for node in traced.graph.node:
        del node.metadata_props[:]  # Stack traces, which contain local file paths.
    if names[0] == "position":
        _add_labels(traced, cast(LabelLikelihood, model.likelihood).classes)
    return traced


def _add_labels(traced: ModelProto, classes: Array) -> None:
    """Replace the output of each class's position by that of the class."""
    if classes.dtype.kind not in "biuf":
        classes = classes.astype(str).astype(object)
    table, graph = numpy_helper.from_array(classes, "classes"), traced.graph
    graph.initializer.append(table)
    position, label = graph.output[0].name, OUTPUT_PREFIX + "label"
    graph.node.append(helper.make_node("Gather", ["classes", position], [label]))
    graph.output[0].CopyFrom(
        helper.make_tensor_value_info(label, table.data_type, ["rows"])
    )


def _join(first: ModelProto, traced: ModelProto) -> ModelProto:
    """Feed one graph into the other. Only the inputs and outputs keep their names."""
    outputs = [
        output.name.removeprefix(OUTPUT_PREFIX) for output in traced.graph.output
    ]
    if clashes := sorted({part.name for part in first.graph.input} & set(outputs)):
        raise ValueError(
            f"Column {clashes[0]!r} of X has the name of one of the graph's outputs, "
            f"{outputs}. Rename it."
        )
    second = compose.add_prefix(
        traced, "network/", rename_inputs=True, rename_outputs=True
    )
    graph = compose.merge_graphs(
        first.graph, second.graph, [(front.MATRIX, second.graph.input[0].name)]
    )
    for output, name in zip(graph.output, outputs, strict=True):
        graph.node.append(helper.make_node("Identity", [output.name], [name]))
        output.name = name
    graph.name, graph.doc_string = "sklearn_mlp_mdn", ""
    joined = helper.make_model(
        graph,
        opset_imports=first.opset_import,
        ir_version=first.ir_version,
        producer_name="sklearn-mlp-mdn",
    )
    checker.check_model(joined)
    return joined


def _convert_steps(feed: front.Feed, steps: list[Any], width: int) -> ModelProto:
    """Return the graph of a pipeline's transformers, which give ``width`` columns."""
    try:
        graph = steps_graph(feed, steps, width)
        if (row_shape := run(graph, feed)[front.MATRIX].shape[1:]) != (width,):
            raise ValueError(
                f"Their graph makes rows of shape {row_shape}, not ({width},)."
            )
    except CONVERSION_ERRORS as error:
        kinds = ", ".join(type(step).__name__ for step in steps)
        raise TypeError(
            f"to_onnx cannot export the pipeline's steps ({kinds}) through skl2onnx. "
            f"Apply them outside the graph, and export the last step alone. {error}"
        ) from error
    return graph


def export(model: Any, X_sample: Table) -> ModelProto:
    """Implement ``to_onnx``, once the optional packages are imported."""
    if torch.__version__ < "2.7":  # torch's version compares as a version.
        raise ImportError(
            f"to_onnx needs torch 2.7 or later, and this is {torch.__version__}: pip "
            'install "sklearn-mlp-mdn[onnx]".'
        )
    steps, estimator = unwrap(model)
    if not isinstance(estimator, BaseNetwork):
        raise TypeError(
            f"to_onnx cannot export a {type(estimator).__name__}. It takes "
            "MLPRegressor, HeteroscedasticRegressor, MDNRegressor and MLPClassifier, "
            "alone or at the end of a pipeline or a search."
        )
    check_is_fitted(estimator)
    fitted, X = estimator._model, transform(steps, X_sample)
    estimator.predict(X)  # Raises the usual errors if the columns do not match.
    if steps and fitted.schema.levels:
        raise TypeError(
            f"to_onnx cannot pass text or categories on from {type(steps[-1]).__name__}"
            ". Encode them in the pipeline, or give the estimator the frame itself."
        )
    front.check_no_dates(fitted.schema)
    feed = front.read_feed(X_sample, fitted.schema.levels)
    predictor = Predictor(fitted).eval()
    # An example of one row would be taken for a fixed size.
    example = torch.ones((7, fitted.n_features), dtype=torch.float64, device="cpu")
    names = list(predictor.predict(example))  # Raises if it cannot be exported.
    if steps:
        first = _convert_steps(feed, steps, fitted.n_features)
    else:
        first = front.columns_graph(feed, fitted.schema)
    exported = _join(first, _trace(predictor, example, names, fitted))
    check(exported, feed, steps, estimator, X_sample)
    return exported
