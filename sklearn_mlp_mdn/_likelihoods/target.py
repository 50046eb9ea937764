"""One target's likelihood, together with the values that it can take."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from torch import Tensor

from sklearn_mlp_mdn._likelihoods.base import Likelihood
from sklearn_mlp_mdn._likelihoods.continuous import ContinuousLikelihood
from sklearn_mlp_mdn._likelihoods.support import Support


@dataclass(frozen=True)
class Target:
    """The likelihood of one target, and the support that was found or given for it."""

    likelihood: Likelihood
    support: Support = field(default_factory=Support)
    # The log density that scores a y outside the support. It is finite if the support
    # was inferred, and minus infinity if it was given.
    log_outside: float = -np.inf

    @property
    def base(self) -> ContinuousLikelihood:
        return self.likelihood.base

    def with_base(self, **changes: Any) -> Self:
        """Return a copy in whose ``base`` these fields are replaced."""
        return replace(self, likelihood=self.likelihood.with_base(**changes))

    def with_shape(self, **changes: Any) -> Self:
        """Return a copy in whose base's ``Shape`` these fields are replaced."""
        return self.with_base(shape=replace(self.base.shape, **changes))

    @property
    def is_inferred(self) -> bool:
        """Whether the support was inferred from y, rather than given."""
        return self.log_outside > -np.inf

    @property
    def has_masses(self) -> bool:
        """Whether training gives some values a probability instead of a density."""
        return self.base is not self.likelihood or self.base.is_discrete

    @property
    def is_plain(self) -> bool:
        """Whether it is a Gaussian mixture in y itself, at most held within bounds."""
        return self.base is self.likelihood and self.base.has_plain_mean

    def distribution(self, outputs: Tensor) -> Any:
        """Return the prediction, with the cells and the penalty that scores need."""
        dist = self.likelihood.distribution(outputs)
        dist._cells = self.likelihood.cells
        if self.support != Support():
            dist._log_outside = self.log_outside
        return dist
