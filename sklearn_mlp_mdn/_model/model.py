"""Everything that a fit produces."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn import _frozen as frozen
from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.encoder import Encoder
from sklearn_mlp_mdn._data.exposure import log_exposure
from sklearn_mlp_mdn._data.schema import Schema
from sklearn_mlp_mdn._data.tables import Matrix, take_rows
from sklearn_mlp_mdn._likelihoods import Calibration, Likelihood, Support, Target
from sklearn_mlp_mdn._likelihoods.calibration import with_intercept
from sklearn_mlp_mdn._model.findings import Familiarity, Importance, Report
from sklearn_mlp_mdn._model.network import Architecture, Network
from sklearn_mlp_mdn._model.predictor import Predictor
from sklearn_mlp_mdn._model.regression import Regression
from sklearn_mlp_mdn._model.split_record import SplitRecord
from sklearn_mlp_mdn._utils.arrays import Array, chunks
from sklearn_mlp_mdn._utils.runtime import constant, plain_torch
from sklearn_mlp_mdn.distributions import Distribution

T = TypeVar("T")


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
class TrunkParts:
    """A model's input handling and hidden layers."""

    feature_names: tuple[str, ...] | None
    schema: Schema
    encoder: Encoder
    architecture: Architecture
    n_members: int
    weights: dict[str, Array]


class Inputs(NamedTuple):
    """All that a prediction needs of some rows of X."""

    # The network's inputs: (members, inputs, rows).
    x: Tensor
    # How far each cell is unknown, if any is: (columns, rows).
    unknown: Tensor | None = None
    log_exposure: Tensor | None = None  # (1, 1, rows)


@dataclass(frozen=True)
class Model:
    """A network, a regression and a calibration, with what reads X and describes y.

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
    regression: Regression | None = None
    # The share of the regression's predictors that the network has trained to add to.
    offset: float = 0.0
    # The members that only validated. A warm fit and ``mean_draws`` need them.
    folds: Network | None = None
    # The geometric mean of any exposure in the first fit.
    usual_exposure: float = 1.0
    progress: Progress = field(default_factory=Progress)
    support: Support = field(default_factory=Support)
    # The log density of a y outside the support, which is finite if that is inferred.
    log_outside: float = -np.inf
    importance: Importance | None = None
    familiarity: Familiarity | None = None
    report: Report | None = None

    # Its parts

    @property
    def target(self) -> Target:
        return Target(self.likelihood, self.support, self.log_outside)

    @property
    def targets(self) -> Sequence[Target]:
        """Each target that has a support of its own, or else y as a whole."""
        return self.likelihood.targets or [self.target]

    def with_targets(self, targets: list[Target]) -> Self:
        if self.likelihood.targets:
            return replace(self, likelihood=self.likelihood.base.with_targets(targets))
        return replace(self, **vars(targets[0]))

    def split_y(self, y: Array) -> list[Array]:
        """Return the part of y that each of ``targets`` describes."""
        return (
            [*self.likelihood.base.scaling.columns(y).T]
            if self.likelihood.targets
            else [y]
        )

    @property
    def n_features(self) -> int:
        return len(self.schema.categories)

    @property
    def n_hidden_features(self) -> int:
        shape = self.network.architecture
        return self.network.n_members * (shape.widths[-1] + len(shape.constrained))

    @cached_property
    def predictor(self) -> Predictor:
        network, relevance = self.network, None
        if self.importance:
            numeric = self.encoder.numeric[: network.architecture.n_bounded]
            relevance = constant(
                self.importance.relevance[numeric, None], network.head.bias
            )
        parts = self.likelihood, self.calibration, self.regression, self.offset
        return Predictor(network, *parts, relevance)

    def all_members(self) -> Network:
        """Return the kept members and then the folds, in float32 on the CPU."""
        each = [
            network.to_arrays() for network in (self.network, self.folds) if network
        ]
        joined = {name: np.concatenate([one[name] for one in each]) for name in each[0]}
        return self.network.with_arrays(joined)

    def trunk_parts(self) -> TrunkParts:
        network = self.network
        weights = {
            name: array
            for name, array in network.to_arrays().items()
            if not name.startswith(("head", "monotone"))
        }
        return TrunkParts(
            self.feature_names,
            self.schema,
            self.encoder,
            network.architecture,
            network.n_members,
            weights,
        )

    # Further training

    def for_new_regression(self) -> "Model":
        """Return the model that trains on beside a new regression."""
        return self

    @torch.no_grad()
    def with_blend_in_head(self) -> "Model":
        """Return a model that predicts the same, and whose network can train on alone.

        The regression's share becomes a fixed offset. The intercept moves to the head,
        where more training corrects it.
        """
        calibration, layout = self.calibration, self.likelihood.layout
        share, network = calibration.network_share, self.network
        if share < 1 or calibration.intercept:
            network = network.select()
            head, before = network.head, self.network.head.bias.float().cpu()
            if self.regression:
                head.bias.lerp_(self.regression.constants.to(before), 1 - share)
            head.weight.mul_(share)
            if network.monotone:
                network.monotone.outer.mul_(share)
            if not share:  # Equal components could never part.
                locations = layout.split(before).locations
                apart = locations - locations.mean(1, keepdim=True)
                if layout.n_scales:  # A wider parting would spoil a sharp prediction.
                    noise = torch.as_tensor(self.predictor.noise(head.bias))
                    apart *= noise[:, None, layout.n_logits :].sqrt().clamp(max=1).cpu()
                layout.split(head.bias).locations.add_(recipe.HEAD_GAIN * apart)
            factor = float(calibration.temperature) if layout.is_labels else 1
            intercept = [factor * value for value in calibration.intercept]
            head.bias.copy_(with_intercept(head.bias, intercept))
        return replace(
            self,
            network=network,
            calibration=replace(
                calibration, network_share=1.0, fading=0.0, intercept=()
            ),
            offset=1 - share + share * self.offset,
            folds=None,
        )

    # From X to the outputs

    @cached_property
    def unseen_codes(self) -> Array:
        """Each column's code for a label that training did not see; NaN for numbers."""
        codes = np.full(self.n_features, np.nan)
        for j, levels in self.schema.levels.items():
            codes[j] = levels.unseen
        return codes

    @cached_property
    def unknown_shares(self) -> Array:
        """For each column, how unlike training a missing value or new label is."""
        profile = self.encoder.profile
        assert profile is not None
        is_number = np.isnan(self.unseen_codes)
        n_seen = np.where(is_number, profile.n_missing, profile.n_unseen)
        shares = frozen.UNKNOWN_ROWS / (frozen.UNKNOWN_ROWS + n_seen)
        # A head with scales has learnt of new levels from some that were hidden.
        shares[self.schema.many] = bool(self.calibration.noise_scale)
        return shares

    def unknown(self, values: Array) -> Array | None:
        """Return how far each cell of ``(rows, columns)`` is unknown, if any is."""
        is_unknown = np.isnan(values) | (values == self.unseen_codes)
        return is_unknown * self.unknown_shares if is_unknown.any() else None

    def inputs(self, matrix: Matrix, rows: slice | Array = slice(None)) -> Inputs:
        """Encode some rows of the schema's matrix."""
        x = self.network.for_members(
            torch.from_numpy(self.encoder.encode(matrix, rows))
        )
        inputs = Inputs(x)
        if (
            self.importance
            and (cells := self.unknown(take_rows(matrix, rows))) is not None
        ):
            inputs = Inputs(x, torch.from_numpy(cells).T)
        if self.exposure_column is None:
            return inputs
        logs = log_exposure(matrix, self.exposure_column, rows)
        return inputs._replace(log_exposure=torch.from_numpy(logs).T[None])

    def with_unknown_values(
        self, cells: Tensor, outputs: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the outputs shrunk for unknown ``cells``, and the variance they add.

        The outputs are uncalibrated, and ``cells`` is ``Inputs.unknown``.
        """
        assert self.importance is not None
        parts = (constant(part, cells) for part in astuple(self.importance.if_unknown))
        center, layout = next(parts), self.network.layout
        shrinkage, variance, noise_factor = (part @ cells for part in parts)
        shift = shrinkage.clamp(max=1) * (center - layout.predictors(outputs))
        variance = variance[None] + noise_factor * self.predictor.noise(outputs)
        return layout.moved(outputs, shift), variance

    def _predicted(self, inputs: Inputs, with_variance: bool) -> tuple[Tensor, Tensor]:
        """Return the uncalibrated outputs and the predictors' variance, on the CPU."""
        outputs, variance, *_ = (
            a.cpu() for a in self.predictor(inputs.x, with_variance)
        )
        if inputs.unknown is None:
            return outputs, variance
        outputs, added = self.with_unknown_values(inputs.unknown, outputs)
        return outputs, variance + added

    def _widened(self, inputs: Inputs) -> Tensor:
        """Return the outputs, calibrated and then widened by their variance."""
        outputs, variance = self._predicted(inputs, with_variance=True)
        outputs = self.likelihood.calibrated(outputs, self.calibration)
        if torch.compiler.is_compiling() or variance.any():
            return self.likelihood.widened(outputs, variance, self.calibration.center)
        return outputs

    def finished(self, inputs: Inputs) -> Tensor:
        """Return the outputs that the likelihood predicts from, on the CPU."""
        outputs = with_intercept(self._widened(inputs), self.calibration.intercept)
        outputs = self.likelihood.downweight_outside_bounds(outputs)
        if inputs.log_exposure is None:
            return outputs
        return self.likelihood.with_exposure(outputs.double(), inputs.log_exposure)

    def in_chunks(
        self, matrix: Matrix, function: Callable[[slice, Inputs], T]
    ) -> Iterator[T]:
        """Yield ``function(rows, inputs)`` for a few rows at a time."""
        for rows in chunks(
            matrix.shape[0], self.predictor.values_per_row // 16, min_rows=32
        ):
            with plain_torch(), torch.inference_mode():
                result = function(rows, self.inputs(matrix, rows))
            yield result

    def outputs(self, matrix: Matrix) -> Tensor:
        """Return the ``finished`` outputs of all the rows."""
        return torch.cat([*self.in_chunks(matrix, lambda _, x: self.finished(x))], 2)

    # Predictions

    def distributions(self, matrix: Matrix) -> Iterator[Any]:
        """Yield the prediction for a few rows at a time, in bounded memory."""
        return self.in_chunks(
            matrix, lambda _, x: self.likelihood.distribution(self.finished(x))
        )

    def distribution(self, matrix: Matrix) -> Distribution:
        """Return a regressor's prediction for all the rows."""
        with plain_torch():
            dist = self.target.distribution(self.outputs(matrix))
        dist.target_names = self.target_names
        return dist

    def mean(self, matrix: Matrix) -> Array:
        """Return the mean of y. Rows in which no variance can move it skip that."""
        likelihood, calibration = self.likelihood, self.calibration

        def from_all_stages(_: slice, inputs: Inputs) -> Array:
            return likelihood.mean(self.finished(inputs))

        if not likelihood.has_plain_mean:
            return np.concatenate([*self.in_chunks(matrix, from_all_stages)])

        def from_locations(_: slice, inputs: Inputs) -> tuple[Array, Array]:
            outputs = self._predicted(inputs, with_variance=False)[0]
            return likelihood.plain_mean(outputs, calibration)

        parts = zip(*self.in_chunks(matrix, from_locations), strict=True)
        means, is_exact = map(np.concatenate, parts)
        if len(rows := np.flatnonzero(~is_exact)):
            means[rows] = np.concatenate(
                [*self.in_chunks(matrix[rows], from_all_stages)]
            )
        return means

    def log_likelihood(self, matrix: Matrix, y: Array) -> Array:
        """Return each row's log density of y, or the log-probability of its label."""
        log_jacobian = self.likelihood.log_jacobian(y)  # It also checks y's domain.
        if self.likelihood.is_scored_by_distribution:
            return self._by_distribution(matrix, y, lambda d, y: d._log_likelihood(y))
        logs = self._log_probs(matrix, y) + log_jacobian
        return np.where(logs == -np.inf, self.log_outside, logs)

    def _by_distribution(
        self, matrix: Matrix, y: Array, score: Callable[[Any, Array], Array]
    ) -> Array:
        def of_rows(rows: slice, inputs: Inputs) -> Array:
            dist = self.target.distribution(self.finished(inputs))
            values = y[rows] if y.dtype.names else y[rows].reshape(dist.y_shape)
            return score(dist, values)

        return np.concatenate([*self.in_chunks(matrix, of_rows)])

    def _log_probs(self, matrix: Matrix, y: Array) -> Array:
        """Pool the members' ``log_prob`` of the encoded y."""
        likelihood, encoded = self.likelihood, self.likelihood.encode(y)

        def pooled(rows: slice, inputs: Inputs) -> Array:
            outputs = self.finished(inputs)
            observed = encoded.map(lambda part: torch.tensor(part[rows]).T[None])
            logs = likelihood.log_prob(outputs, observed._replace(entry=None))
            # A member counts by its own chance that the row reaches its entry.
            reaches = torch.zeros_like(logs)
            if observed.entry is not None:
                reaches = likelihood.log_prob(outputs, observed.reaching_entry())
            return (logs.logsumexp(0) - reaches.logsumexp(0)).numpy()

        return np.concatenate([*self.in_chunks(matrix, pooled)])

    def posterior_terms(self, x: Tensor) -> Tensor:
        """Return the ``(1, terms, rows)`` whose coefficients the posterior is of."""
        assert self.regression is not None
        return self.regression.terms(self.predictor.shrink_excess(x)[:1])

    def _novelty(self, x: Tensor) -> Array:
        assert self.regression and self.regression.posterior  # noqa: PT018
        return self.regression.posterior.novelty(self.posterior_terms(x)).cpu().numpy()

    def novelty(self, matrix: Matrix) -> Array:
        """Return each row's posterior variance, over the usual one."""
        return np.concatenate(
            [*self.in_chunks(matrix, lambda _, i: self._novelty(i.x))]
        )

    def hidden_features(self, matrix: Matrix) -> Array:
        features = np.empty((matrix.shape[0], self.n_hidden_features))
        parts = self.in_chunks(
            matrix, lambda rows, i: (rows, self.network.features(i.x))
        )
        for rows, hidden in parts:
            features[rows] = hidden.flatten(0, 1).T.cpu().numpy()
        return features
