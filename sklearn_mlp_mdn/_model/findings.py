"""What a fit found out about its table, beside the model itself."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from sklearn_mlp_mdn import _frozen as frozen
from sklearn_mlp_mdn._utils.arrays import Array

# The levels of the quantiles that a model keeps of its rows' novelty.
LEVELS = np.linspace(0, 1, 201)


@dataclass(frozen=True)
class UnknownValues:
    """What a missing value or a new label in each column does to the predictors.

    All but ``center`` are ``(predictors, columns)``.
    """

    center: Array  # (predictors, 1)
    # The share of a predictor's distance from the centre that is then spurious. It is
    # near 1 for an input whose effect a correlated input nearly cancels.
    shrinkage: Array
    # The error left has this variance, plus a multiple of the row's noise variance.
    variances: Array
    noise_factors: Array


@dataclass(frozen=True)
class Importance:
    """How much the loss on held-out rows rises when each column of X is shuffled."""

    # In nats over those rows. NaN for a column that was not tried.
    gains: Array
    if_unknown: UnknownValues

    @cached_property
    def idle(self) -> list[int]:
        """The columns that probably do not matter."""
        return np.flatnonzero(self.relevance < 0.5).tolist()

    @property
    def relevance(self) -> Array:
        """The probability that each column matters."""
        log_odds = (self.gains - frozen.RELEVANT_GAIN) / 2
        return expit(np.nan_to_num(log_odds, nan=np.inf))


@dataclass(frozen=True)
class Familiarity:
    """A row's *novelty* is its predictors' posterior variance, over the usual one."""

    # Evenly spaced quantiles of the training rows' novelty, each row left out in turn.
    quantiles: Array

    def ranks(self, novelty: Array) -> Array:
        """Return the share of rows like the training ones that have less of it."""
        return np.interp(novelty, self.quantiles, LEVELS)

    @property
    def rare(self) -> float:
        """The novelty that one training row in a hundred exceeds."""
        return self.quantiles[-3]

    @property
    def limit(self) -> float:
        """The novelty beyond which a row is clearly unlike those in training."""
        return frozen.FOREIGN_NOVELTY * self.rare


@dataclass(frozen=True)
class Report:
    """The figures of the last call to ``fit``, or the rows of a stream."""

    n_given: int
    n_distinct: int
    # The rows that equal an earlier one, and were inferred to be separate from it.
    n_repeats: int
    network_share: float = 1.0
    # On held-out rows: of a constant, of the regression alone, and of the model.
    scores: tuple[float, ...] = ()
    coverage: float | None = None
