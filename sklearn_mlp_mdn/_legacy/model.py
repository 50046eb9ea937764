"""How a model of formats 1 to 4 scores."""

from dataclasses import dataclass

import numpy as np

from sklearn_mlp_mdn._data.tables import Matrix
from sklearn_mlp_mdn._likelihoods import SeveralTargets, Support
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._utils.arrays import Array


@dataclass(frozen=True)
class Format4Model(Model):
    """Only a grid's probabilities are divided by a width, and nothing lies between."""

    def log_likelihood(self, matrix: Matrix, y: Array) -> Array:
        likelihood, step = self.likelihood, self.support.step or 1.0
        if isinstance(likelihood, SeveralTargets):
            logs = self._by_distribution(
                matrix, y, lambda dist, y: dist._joint_logpdf(y)
            )
            steps = [target.base.support.step or 1 for target in likelihood.targets]
            return logs - ~np.isnan(y) @ np.log(steps)
        if likelihood.is_reshaped:
            logs = self._by_distribution(matrix, y, lambda dist, y: dist.logpdf(y))
            logs -= np.log(step)
        else:
            logs = self._log_probs(matrix, y)
            logs += 0 if self.support.levels else likelihood.log_jacobian(y)
        if self.support == Support():
            return logs
        is_possible = self.support.can_take(y) & (logs != -np.inf)
        return np.where(is_possible, logs, self.log_outside - np.log(step))
