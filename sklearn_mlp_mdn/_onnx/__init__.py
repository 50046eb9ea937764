"""Export a fitted model as an ONNX graph.

The first part of the graph turns the input table into a numeric matrix, as the model's
``Schema`` does. ``front`` builds it, or ``steps`` for a pipeline's transformers.
torch's exporter traces the second part from ``module``: the encoder, the network, the
calibration, and the outputs in ``heads``. ``export`` joins the parts, and ``check``
compares the result with the model.
"""

from typing import TYPE_CHECKING, Any

from sklearn_mlp_mdn._utils.arrays import Table

if TYPE_CHECKING:
    from onnx import ModelProto


def to_onnx(model: Any, X_sample: Table) -> "ModelProto":
    """Return a fitted model as an ONNX graph, which runs without torch.

    This needs the extra ``onnx``. The graph is run on `X_sample` and on rows with
    missing values, and an error is raised unless each output matches the model's.

    Parameters
    ----------
    model : estimator
        One of the four estimators, fitted, alone or at the end of any nesting of
        ``Pipeline``, fitted searches and ``FrozenEstimator``.
    X_sample : {array-like, data frame} of shape (n, n_features)
        Some rows, which show the inputs' types. A numeric array makes one input,
        ``"X"``: float32 if the array is, else float64. A frame makes one input of shape
        ``(rows, 1)`` for each column, of its name: float64 for numbers, and strings
        for text and categories. A missing value is NaN, or in text also None or
        ``""``.

    Returns
    -------
    onnx.ModelProto
        For any number of rows. A regressor's outputs are ``mean``, as from ``predict``,
        and ``weights``, ``means`` and ``scales``, as ``predict_dist`` has them. A
        classifier's are ``label`` and ``probabilities``.

    Examples
    --------
    >>> from sklearn_mlp_mdn import MLPRegressor, to_onnx
    >>> from sklearn_mlp_mdn.datasets import make_heteroscedastic
    >>> X, y = make_heteroscedastic(200, random_state=0)
    >>> exported = to_onnx(MLPRegressor(random_state=0).fit(X, y), X)
    >>> [output.name for output in exported.graph.output]
    ['mean', 'weights', 'means', 'scales']
    """
    try:
        from sklearn_mlp_mdn._onnx.export import export
    except ModuleNotFoundError as error:
        raise ImportError(
            f'to_onnx needs {error.name}: pip install "sklearn-mlp-mdn[onnx]".'
        ) from error
    return export(model, X_sample)
