"""How unlike the training rows each row is."""

from typing import Any

import numpy as np

from sklearn_mlp_mdn._data.tables import take_rows
from sklearn_mlp_mdn._utils.arrays import Array, Table
from sklearn_mlp_mdn.inspection._reach import find_estimator


def unfamiliarity(model: Any, X: Table) -> Array:
    """Return how unlike the training rows each row is, in all its inputs together.

    It is the rank of the row's posterior variance, which also widens predictions and
    triggers the ``DriftWarning`` about unfamiliar rows. A row with a label that
    training never saw gets 1, unless the model does not use that column.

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
        The share of rows from the training distribution that have a smaller variance.
        So 5% of such rows are above 0.95.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_mlp_mdn import MLPRegressor, inspection
    >>> x = np.r_[np.linspace(0, 1, 50), np.linspace(3, 4, 50)]
    >>> model = MLPRegressor(random_state=0).fit(x[:, None], np.sin(x))
    >>> inspection.unfamiliarity(model, [[0.5], [2.0]]) > 0.95
    array([False,  True])
    """
    unwrapped = find_estimator(model)
    if (familiarity := unwrapped.model.familiarity) is None:
        raise unwrapped.missing_error("unfamiliarity")
    fitted, matrix = unwrapped.model, unwrapped.read(X)
    is_new = take_rows(matrix, slice(None)) == fitted.unseen_codes
    is_new[:, fitted.importance.idle if fitted.importance else []] = False
    return np.maximum(familiarity.ranks(fitted.novelty(matrix)), is_new.any(axis=1))
