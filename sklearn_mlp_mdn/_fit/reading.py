"""What an estimator hands to the steps of a fit."""

from typing import NamedTuple

from sklearn_mlp_mdn._fit.copies import Copies
from sklearn_mlp_mdn._fit.data import Data
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._utils.arrays import Array


class Reading(NamedTuple):
    """The model to train, new or fitted before, and the rows that it has read."""

    model: Model
    # The rows as the loss weighs them, and with the weights that they came with.
    data: Data
    unweighted: Data
    copies: Copies
    given_valid: Data | None = None
    groups: Array | None = None
