"""How unlike the training rows each row is."""

from typing import Any

from sklearn_mlp_mdn._utils.arrays import Array, Table
from sklearn_mlp_mdn.inspection._reach import reach


def unfamiliarity(model: Any, X: Table) -> Array:
    """Return how unlike the training rows each row is, in all its inputs together.

    This is the measure behind the ``DriftWarning`` about unfamiliar rows. Columns that
    the model does not use count for little.

    Parameters
    ----------
    model : estimator
        A fitted estimator of this package, alone or inside a pipeline, a search or a
        wrapper.
    X : {array-like, sparse matrix, data frame} of shape (n, n_features)
        The inputs, as `model` takes them.

    Returns
    -------
    ndarray of shape (n,)
        The share of rows like the training ones that are more ordinary. So 5% of such
        rows are above 0.95.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_mlp_mdn import MLPRegressor, inspection
    >>> x = np.r_[np.linspace(0, 1, 50), np.linspace(3, 4, 50)]
    >>> model = MLPRegressor(random_state=0).fit(x[:, None], np.sin(x))
    >>> inspection.unfamiliarity(model, [[0.5], [2.0]]) > 0.95
    array([False,  True])
    """
    reached = reach(model)
    if (familiarity := reached.model.familiarity) is None:
        raise reached.lacks(
            "unfamiliarity",
            "a record of where the training rows lie",
            "It is made by a call to fit that sees all the rows, and partial_fit or a "
            "warm fit on fewer rows outdates it. Fit the model afresh.",
        )
    return familiarity.ranks(reached.model.novelty(reached.read(X)))
