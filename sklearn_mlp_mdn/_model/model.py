"""Everything that a fit produces."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn import _frozen as frozen
from sklearn_mlp_mdn._data.encoder import Encoder
from sklearn_mlp_mdn._data.exposure import log_exposure
from sklearn_mlp_mdn._data.schema import Schema
from sklearn_mlp_mdn._data.tables import Matrix, take_rows
from sklearn_mlp_mdn._likelihoods import (
    Calibration,
    Likelihood,
    Support,
    Target,
    Widening,
)
from sklearn_mlp_mdn._model.findings import Familiarity, Importance, Report
from sklearn_mlp_mdn._model.network import Architecture, Network
from sklearn_mlp_mdn._model.network.continuation import with_variance
from sklearn_mlp_mdn._model.network.regression import Basis
from sklearn_mlp_mdn._model.split_record import SplitRecord
from sklearn_mlp_mdn._utils.arrays import Array, chunks, some_of
from sklearn_mlp_mdn._utils.runtime import plain_torch
from sklearn_mlp_mdn._utils.warn import warn
from sklearn_mlp_mdn.distributions import Distribution
from sklearn_mlp_mdn.exceptions import DriftWarning


@dataclass(frozen=True)
class Progress:
    """How the model was trained, and what further training goes on from."""

    history: list[dict[str, Any]] = field(default_factory=list)
    n_steps: int = 0
    # Of the last call to fit or partial_fit.
    n_iter: int = 0
    # What a chunk of a stream left in the optimiser, and where schedulers are.
    optimizer: dict[str, Any] | None = None
    schedules: dict[str, Any] | None = None
    split: SplitRecord = field(default_factory=SplitRecord)
    # The recent mean weight of a stream's step, and over how many chunks.
    stream_weight: tuple[float, int] = (0.0, 0)
    # Whether a fit found that its rows resemble their neighbours.
    has_runs: bool = False


@dataclass(frozen=True)
class Trend:
    """The regression but for its levels. Later rows' effects are measured from it."""

    basis: Basis
    warp: Array
    frequencies: Array
    weight: Array  # (predictors, terms)
    constants: Array
    # How many rows it rests on, and the weight that counts as one of them.
    n_rows: int
    row_weight: float


@dataclass(frozen=True)
class TrunkParts:
    """A model's input handling and hidden layers."""

    feature_names: tuple[str, ...] | None
    schema: Schema
    encoder: Encoder
    architecture: Architecture
    n_members: int
    weights: dict[str, Array]


@dataclass(frozen=True)
class Model:
    """A table goes through schema, encoder, network, calibration and likelihood.

    Nothing changes a model: more training makes a new one. The network trains in
    float32 and is then held in float64, so that a row's prediction does not depend
    on the rows that it is passed with.
    """

    feature_names: tuple[str, ...] | None
    target_names: tuple[str, ...] | None
    exposure_column: int | None
    schema: Schema
    encoder: Encoder
    network: Network
    calibration: Calibration
    likelihood: Likelihood
    seed: int
    # The parameters that shaped the model, which continued training cannot change.
    structure: dict[str, Any]
    # The geometric mean of any exposure in the first fit.
    usual_exposure: float = 1.0
    trend: Trend | None = None
    progress: Progress = field(default_factory=Progress)
    support: Support = field(default_factory=Support)
    # The log density of a y outside it, which is finite if it is inferred.
    log_outside: float = -np.inf
    # The members as training left them, for a warm fit to go on from: the kept ones
    # before they met the regression, and then those that only validated.
    trained: Network | None = None
    importance: Importance | None = None
    familiarity: Familiarity | None = None
    report: Report | None = None

    @property
    def target(self) -> Target:
        return Target(self.likelihood, self.support, self.log_outside)

    def with_target(self, target: Target) -> Self:
        return replace(self, **vars(target))

    @property
    def n_features(self) -> int:
        return len(self.schema.categories)

    @property
    def n_hidden_features(self) -> int:
        shape = self.network.architecture
        return self.network.n_members * (shape.widths[-1] + len(shape.held))

    def _forward(
        self, matrix: Matrix, function: Callable[[slice, Tensor], Any]
    ) -> Iterator[Any]:
        """Yield ``function(rows, inputs)`` for a few rows at a time."""
        for rows in chunks(matrix.shape[0], self.network.values_per_row, min_rows=32):
            inputs = torch.from_numpy(self.encoder.encode(matrix, rows))
            with plain_torch(), torch.inference_mode():
                result = function(rows, self.network.share(inputs))
            yield result

    @cached_property
    def surprise(self) -> tuple[Array, Array]:
        """Each column's code for an unseen label, or NaN; and how far such a cell, or a
        missing number, is still unknown after those in training.
        """
        profile, unseen = self.encoder.profile, np.full(self.n_features, np.nan)
        assert profile is not None
        for j, levels in self.schema.levels.items():
            unseen[j] = levels.unseen
        n_seen = np.where(np.isnan(unseen), profile.n_missing, profile.n_unseen)
        shares = frozen.UNKNOWN_ROWS / (frozen.UNKNOWN_ROWS + n_seen)
        # A head with scales has learnt of new levels from some that were hidden.
        shares[self.schema.many] = bool(self.calibration.noise_scale)
        return unseen, shares

    def unknown(self, values: Array) -> Array | None:
        """Return how far each cell is unknown, if any is."""
        unseen, shares = self.surprise
        is_unknown = np.isnan(values) | (values == unseen)
        return is_unknown * shares if is_unknown.any() else None

    def _unfinished(
        self, matrix: Matrix, rows: slice, inputs: Tensor, widens: bool = True
    ) -> tuple[Tensor, Widening | None, Calibration]:
        """Return the arguments of the likelihood's ``finished``, on the CPU."""
        outputs, widening = self.network.outputs(inputs, widens)
        widening = widening and widening.cpu()
        if (
            widens
            and self.importance
            and (unknown := self.unknown(take_rows(matrix, rows))) is not None
        ):
            variance = torch.from_numpy(self.importance.variances @ unknown.T)
            variance = variance.expand(len(outputs), -1, -1)
            widening = with_variance(widening, variance, self.network.beyond.limit)
        return outputs.cpu(), widening, self.calibration

    def _outputs(self, matrix: Matrix, rows: slice, inputs: Tensor) -> Tensor:
        outputs = self.likelihood.finished(*self._unfinished(matrix, rows, inputs))
        if self.exposure_column is None:
            return outputs
        offset = torch.from_numpy(log_exposure(matrix, self.exposure_column, rows))
        return self.likelihood.with_exposure(outputs, offset.T[None])

    def distributions(self, matrix: Matrix) -> Iterator[Any]:
        """Yield the prediction for a few rows at a time, in bounded memory."""
        return self._forward(
            matrix,
            lambda *part: self.likelihood.distribution(self._outputs(matrix, *part)),
        )

    def mean(self, matrix: Matrix) -> Array:
        """Return the mean of y."""
        widens = not self.likelihood.has_plain_mean
        unfinished = partial(self._unfinished, matrix, widens=widens)
        parts = self._forward(
            matrix, lambda *part: self.likelihood.mean(*unfinished(*part))
        )
        if self.exposure_column is not None:
            parts = (dist.mean() for dist in self.distributions(matrix))
        return np.concatenate(list(parts))

    def outputs(self, matrix: Matrix) -> Tensor:
        """Return the outputs that the likelihood predicts from, on the CPU."""
        return torch.cat([*self._forward(matrix, partial(self._outputs, matrix))], 2)

    def distribution(self, matrix: Matrix) -> Distribution:
        """Return a regressor's prediction for all the rows."""
        with plain_torch():
            dist = self.target.distribution(self.outputs(matrix))
        dist.target_names = self.target_names
        return dist

    def log_likelihood(self, matrix: Matrix, y: Array) -> Array:
        """Return each row's log density of y, or the log-probability of its label."""
        log_jacobian = self.likelihood.log_jacobian(y)  # It also checks y's domain.
        if self.likelihood.is_scored_by_distribution:
            return self._by_distribution(
                matrix, y, lambda dist, y: dist._log_likelihood(y)
            )
        logs = self._log_probs(matrix, y) + log_jacobian
        return np.where(logs == -np.inf, self.log_outside, logs)

    def _by_distribution(
        self, matrix: Matrix, y: Array, score: Callable[[Any, Array], Array]
    ) -> Array:
        def of_rows(rows: slice, inputs: Tensor) -> Array:
            dist = self.target.distribution(self._outputs(matrix, rows, inputs))
            return score(
                dist, y[rows] if y.dtype.names else y[rows].reshape(dist.y_shape)
            )

        return np.concatenate(list(self._forward(matrix, of_rows)))

    def _log_probs(self, matrix: Matrix, y: Array) -> Array:
        """Pool the members' ``log_prob`` of the encoded y."""
        likelihood, encoded = self.likelihood, self.likelihood.encode(y)

        def pooled(rows: slice, inputs: Tensor) -> Array:
            outputs = self._outputs(matrix, rows, inputs)
            observed = encoded.map(lambda part: torch.tensor(part[rows]).T[None])
            if observed.entry is None:
                logs = likelihood.log_prob(outputs, observed).logsumexp(0)
                return logs.numpy() - np.log(len(outputs))
            # A member counts by its own chance that the row lasts.
            plain = observed._replace(entry=None), observed.lasting()
            both = (likelihood.log_prob(outputs, own).logsumexp(0) for own in plain)
            return torch.sub(*both).numpy()

        return np.concatenate(list(self._forward(matrix, pooled)))

    def novelty(self, matrix: Matrix) -> Array:
        assert self.familiarity is not None
        novelty = partial(self.familiarity.novelty, self.network)
        return np.concatenate([*self._forward(matrix, lambda _, x: novelty(x))])

    def check_familiarity(self, matrix: Matrix) -> None:
        """Warn if a good part of the rows is clearly unlike the training rows.

        One row is no batch, and other libraries probe a model with a row of zeros.
        """
        if self.familiarity is None or matrix.shape[0] < 2:
            return
        if matrix.shape[0] > frozen.NOVELTY_CHECKED:
            matrix = matrix[some_of(matrix.shape[0], frozen.NOVELTY_CHECKED)]
        is_foreign = self.novelty(matrix) > self.familiarity.limit
        # A gap or a new label is ordinary.
        if (unknown := self.unknown(take_rows(matrix, slice(None)))) is not None:
            is_foreign &= ~unknown.any(axis=1)
        if (share := is_foreign.mean()) >= frozen.FOREIGN_SHARE + 1 / len(is_foreign):
            warn(
                f"{share:.0%} of the rows of X are unlike the training rows, in the "
                "columns that the model uses or in their combination. Their "
                "predictions are extrapolations, and may be off by more than their "
                "intervals say. inspection.unfamiliarity tells which rows they are.",
                DriftWarning,
            )

    def hidden_features(self, matrix: Matrix) -> Array:
        features = np.empty((matrix.shape[0], self.n_hidden_features))
        parts = self._forward(matrix, lambda rows, x: (rows, self.network.features(x)))
        for rows, hidden in parts:
            features[rows] = hidden.flatten(0, 1).T.cpu().numpy()
        return features

    def trunk_parts(self) -> TrunkParts:
        network = self.network
        weights = {
            name: array
            for name, array in network.to_arrays().items()
            if not name.startswith(("head", "regression", "monotone", "uncertainty"))
        }
        return TrunkParts(
            self.feature_names,
            self.schema,
            self.encoder,
            network.architecture,
            network.n_members,
            weights,
        )
