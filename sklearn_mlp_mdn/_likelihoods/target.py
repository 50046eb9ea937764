"""One target's likelihood, together with the values that it can take."""

from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
from torch import Tensor

from sklearn_mlp_mdn._likelihoods.base import Likelihood
from sklearn_mlp_mdn._likelihoods.continuous import ContinuousLikelihood
from sklearn_mlp_mdn._likelihoods.point_masses import base_of
from sklearn_mlp_mdn._likelihoods.support import Support


@dataclass(frozen=True)
class Target:
    """What a model of this target alone would hold."""

    likelihood: Likelihood
    support: Support = field(default_factory=Support)
    # The log density of a y outside the support, which is finite if that is inferred.
    log_outside: float = -np.inf

    @property
    def base(self) -> ContinuousLikelihood:
        return cast(ContinuousLikelihood, base_of(self.likelihood))

    @property
    def is_inferred(self) -> bool:
        return self.log_outside > -np.inf

    @property
    def has_masses(self) -> bool:
        """Whether training gives some of its values a probability."""
        return self.base is not self.likelihood or self.base.is_discrete

    def distribution(self, outputs: Tensor) -> Any:
        """Return the likelihood's distribution, which also knows how it is scored."""
        dist = self.likelihood.distribution(outputs)
        dist._cells = self.likelihood.cells
        if self.support != Support():
            dist._log_outside = self.log_outside
        return dist
