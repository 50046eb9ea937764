"""The whole network: embedding, hidden layers and a linear head."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._likelihoods import Layout, Widening
from sklearn_mlp_mdn._model.network.continuation import (
    Continuation,
    InputRange,
    with_variance,
)
from sklearn_mlp_mdn._model.network.embedding import PeriodicEmbedding
from sklearn_mlp_mdn._model.network.layers import HiddenLayer, Linear, Stage, Tape
from sklearn_mlp_mdn._model.network.monotone import MonotonePath
from sklearn_mlp_mdn._model.network.regression import Basis
from sklearn_mlp_mdn._model.network.uncertainty import Uncertainty
from sklearn_mlp_mdn._model.network.vectors import LevelVectors
from sklearn_mlp_mdn._utils.arrays import Array

MAX_PARAMETERS = 10**9


@dataclass(frozen=True)
class Architecture:
    """The shape of one member's trunk. ``n_frequencies=None`` means no embedding."""

    n_inputs: int
    n_continuous: int
    n_frequencies: int | None
    hidden_layer_sizes: tuple[int, ...]
    activation: str
    normalization: str | None
    residual: bool
    # How many curves each continuous input's waves are mixed into, if it has any.
    n_curves: int | None = None
    # If the network is continued beyond its training inputs, how many of them have a
    # range, and whether the encoder compresses large ones.
    n_bounded: int | None = None
    compressed: bool = False
    # The way in which y must move with each numeric input, if with any.
    signs: tuple[int, ...] = ()
    # The inputs that number a level's learned vector, and (vectors, their length).
    vector_inputs: tuple[int, ...] = ()
    vector_shape: tuple[int, int] = (0, 0)

    @property
    def held(self) -> list[int]:
        """The inputs that have a sign, to which the trunk is blind."""
        return [j for j, sign in enumerate(self.signs) if sign]

    @property
    def n_embedded(self) -> int:
        """How many features the embedding adds to the inputs."""
        return self.n_continuous * (self.n_curves or 0)

    def embedding(self, n_members: int) -> PeriodicEmbedding | None:
        if self.n_frequencies is None:
            return None
        return PeriodicEmbedding(
            n_members,
            self.n_inputs,
            self.n_continuous,
            self.n_frequencies,
            self.n_curves or 0,
        )

    @property
    def widths(self) -> tuple[int, ...]:
        """The widths of the embedded input and of each hidden layer."""
        added = self.n_embedded + len(self.vector_inputs) * self.vector_shape[1]
        return (self.n_inputs + added, *self.hidden_layer_sizes)

    def count_parameters(self, n_outputs: int) -> int:
        """Count one member's parameters, with a head of ``n_outputs``."""
        count = sum((a + 1) * b for a, b in pairwise((*self.widths, n_outputs)))
        count += self.vector_shape[0] * self.vector_shape[1]
        if self.normalization:
            count += 2 * sum(self.hidden_layer_sizes)
        if self.n_frequencies is not None:
            n_waves = self.n_frequencies * self.n_continuous
            count += self.n_inputs + n_waves * (1 + 2 * (self.n_curves or 0))
        return count


class Role(NamedTuple):
    """What an optimiser has to know about a parameter."""

    in_trunk: bool
    is_matrix: bool
    rate_factor: float


class Network(Stage):
    """``n_members`` networks of one architecture, evaluated together.

    With a ``basis``, a regression on its terms has a part in the outputs. ``beyond``
    says how they go on outside the range of the inputs, if the architecture has one.
    ``rising`` is the likelihood's, for inputs that have a sign. With a
    ``posterior_rank``, the outputs are less sure where the regression is.
    """

    is_free: Tensor

    def __init__(
        self,
        architecture: Architecture,
        n_members: int,
        layout: Layout,
        basis: Basis | None = None,
        beyond: Continuation | None = None,
        rising: tuple[float, ...] = (),
        posterior_rank: int | None = None,
    ) -> None:
        super().__init__()
        n_outputs = layout.n_outputs
        self.n_parameters = n_members * architecture.count_parameters(n_outputs)
        if self.n_parameters > MAX_PARAMETERS:
            raise ValueError(
                f"This network would have {self.n_parameters:.3g} parameters, over the "
                "limit of 1e9. Lower hidden_layer_sizes, n_members or the number of "
                "outputs (n_components, covariance_type)."
            )
        self.architecture, self.n_members = architecture, n_members
        self.layout, self.basis, self.beyond = layout, basis, beyond or Continuation()
        self.input_range = None
        if (n_bounded := architecture.n_bounded) is not None:
            self.input_range = InputRange(
                n_members, n_bounded, architecture.n_continuous, architecture.compressed
            )
        self.regression = basis.regression(n_members, layout) if basis else None
        self.posterior_rank, self.uncertainty = posterior_rank, None
        if basis and posterior_rank is not None:
            self.uncertainty = Uncertainty(
                posterior_rank, basis.n_terms, layout.n_predictors, n_bounded or 0
            )
        self.embedding = architecture.embedding(n_members)
        self.vectors = None
        if inputs := architecture.vector_inputs:
            self.vectors = LevelVectors(
                n_members, architecture.n_inputs, inputs, architecture.vector_shape
            )
        layers = [
            HiddenLayer(
                Linear(n_members, n_inputs, width),
                architecture.activation,
                architecture.normalization,
                architecture.residual,
            )
            for n_inputs, width in pairwise(architecture.widths)
        ]
        self.layers = nn.ModuleList(layers)
        self.head = Linear(n_members, architecture.widths[-1], n_outputs)
        self.rising, self.monotone = rising, None
        if architecture.held:
            is_affine = not layers or architecture.activation == "identity"
            self.monotone = MonotonePath(
                n_members,
                architecture.signs,
                architecture.widths[-1],
                layout,
                rising,
                is_affine,
            )
            self.n_parameters += sum(p.numel() for p in self.monotone.parameters())
            is_free = torch.ones(architecture.n_inputs, 1, dtype=torch.bool)
            is_free[architecture.held] = False
            self.register_buffer("is_free", is_free, persistent=False)
        # Plain lists, because a module's lookups would show in a step's time.
        self._layers = layers
        self._trunk: list[PeriodicEmbedding | HiddenLayer] = (
            [self.embedding, *layers] if self.embedding else [*layers]
        )
        self._n_frozen_stages = 0

    @property
    def values_per_row(self) -> int:
        """The size of the largest tensor that one row gives rise to."""
        shape, regression = self.architecture, self.regression
        n_waves = 2 * (shape.n_frequencies or 0) * shape.n_continuous
        n_terms = regression.basis.n_terms if regression and regression.in_use else 0
        n_terms = self.uncertainty.root.shape[1] if self.uncertainty else n_terms
        return self.n_members * max(
            *shape.widths, self.layout.n_outputs, n_waves, n_terms
        )

    @torch.no_grad()
    def reset(self, head_bias: Array, seed: int, sample: Tensor) -> None:
        """Draw starting weights, for inputs like the rows of ``sample``."""
        generator = torch.Generator().manual_seed(seed)
        if self.embedding:
            self.embedding.reset(generator, sample)
        for layer in self._layers:
            layer.linear.reset(generator)
        self.head.reset(generator, recipe.HEAD_GAIN)
        self.head.bias.copy_(torch.tensor(head_bias)[:, None])
        if self.monotone:
            self.monotone.reset(generator, sample)

    def freeze(self, n_layers: int | str) -> None:
        """Hold the first hidden layers, or "all", still, and the embedding too."""
        if isinstance(n_layers, str):
            self._n_frozen_stages = len(self._trunk)
        else:
            self._n_frozen_stages = n_layers + bool(n_layers and self.embedding)
        for position, stage in enumerate(self._trunk):
            stage.requires_grad_(position >= self._n_frozen_stages)
        if self.vectors:
            self.vectors.requires_grad_(not self._n_frozen_stages)

    def follow_unfreezing(self) -> None:
        """Release the frozen stages from the first that a callback has unfrozen."""
        for position, stage in enumerate(self._trunk[: self._n_frozen_stages]):
            if any(parameter.requires_grad for parameter in stage.parameters()):
                self._n_frozen_stages = position
                break

    def roles(self) -> Iterator[tuple[nn.Parameter, Role]]:
        """Yield every parameter, from the input to the head."""
        factors = self.embedding.rate_factors() if self.embedding else {}
        for module in self.modules():
            matrix = module.weight if isinstance(module, Linear) else None
            for p in module.parameters(recurse=False):
                in_trunk = module not in (self.head, self.monotone)
                yield p, Role(in_trunk, p is matrix, factors.get(p, 1.0))

    def input_weights(self) -> tuple[Tensor, Tensor]:
        """Return the embedding's gates and the first hidden layer's weights."""
        assert self.embedding is not None
        return self.embedding.gate, self._layers[0].linear.weight

    def set_dropout(
        self, rate: float, last_rate: float, generator: torch.Generator | None
    ) -> None:
        """Set the last hidden layer's rate of dropout, and that of the others."""
        for layer in self._layers:
            layer.dropout = last_rate if layer is self._layers[-1] else rate
            layer.generator = generator

    @property
    def depends_on_mode(self) -> bool:
        """Whether ``train`` and ``eval`` make any difference."""
        return any(layer.dropout or layer.norm for layer in self._layers)

    def train(self, mode: bool = True) -> Self:
        # nn.Module's own way takes as long as a step, twice in every epoch.
        for module in self.modules():
            vars(module)["training"] = mode
        for stage in self._trunk[: self._n_frozen_stages]:
            stage.eval()  # No dropout, and no update of running moments.
        return self

    def hidden(self, x: Tensor, tape: Tape | None = None) -> Tensor:
        """Map ``(members, inputs, rows)`` to the last hidden layer."""
        if self.monotone:
            x = torch.where(self.is_free, x, 0.0)
        if self.vectors:
            x, vectors = self.vectors.forward(x, tape)
        for stage in self._trunk:
            if self.vectors and stage is self._layers[0]:
                x = torch.cat([x, vectors], 1)
            x = stage(x) if tape is None else stage.forward(x, tape)
        return x

    def features(self, x: Tensor) -> Tensor:
        """Return the last hidden layer, and then the inputs that it is blind to."""
        return torch.cat([self.hidden(x), x[:, self.architecture.held]], 1)

    def inner_outputs(
        self, x: Tensor, tape: Tape | None = None, terms: Tensor | None = None
    ) -> Tensor:
        """Return the outputs for inputs within the range, as all training rows are."""
        hidden = self.hidden(x, tape)
        outputs = self.head(hidden) if tape is None else self.head.forward(hidden, tape)
        if self.monotone:
            outputs = outputs + self.monotone.forward(x, hidden, tape)
        if self.regression and self.regression.in_use:
            return self.regression.forward(x, outputs, terms)
        return outputs

    def outputs(self, x: Tensor, widens: bool = True) -> tuple[Tensor, Widening | None]:
        """Map ``(members, inputs, rows)`` to ``(members, outputs, rows)``.

        With them comes how unsure they are, where that is more than they say. Only if
        it ``widens`` is that complete.
        """
        if self.input_range is None:
            return self.inner_outputs(x), None
        uncertainty, regression, terms = self.uncertainty, self.regression, None
        if uncertainty:
            x = self.input_range.drawn_in(x, uncertainty.relevance)
        if uncertainty and regression and widens:
            # A width that followed a monotone input would turn some quantile back.
            free = torch.where(self.is_free, x[:1], 0.0) if self.monotone else x[:1]
            terms = regression.terms.forward(free, regression.basis.reach)

        def inner(z: Tensor) -> Tensor:
            return self.inner_outputs(z, terms=terms if z is x else None)

        arguments = inner, x, self.layout, self.beyond
        if self.monotone:
            outputs, widening = self.input_range.continued_in_order(
                *arguments, self.is_free
            )
        else:
            outputs, widening = self.input_range.continued(*arguments)
        if regression and (estimation := regression.variance(x)) is not None:
            widening = (
                widening._replace(estimation=estimation)
                if widening
                else Widening.of_estimates(estimation)
            )
        if uncertainty and terms is not None:
            excess = uncertainty.excess(terms)
            if torch.compiler.is_compiling() or excess.any():
                outputs, excess = uncertainty.softened(outputs, excess, self.layout)
                excess = excess.expand(len(x), -1, -1)
                widening = with_variance(widening, excess, self.beyond.limit)
        return outputs, widening

    def posterior_terms(self, x: Tensor) -> Tensor:
        """Return the ``(1, terms, rows)`` whose coefficients the posterior is of."""
        assert self.input_range and self.regression and self.uncertainty  # noqa: PT018
        x = self.input_range.drawn_in(x, self.uncertainty.relevance)
        return self.regression.terms.forward(x[:1], self.regression.basis.reach)

    def share(self, x: Tensor) -> Tensor:
        """Give the same ``(rows, inputs)`` to every member."""
        x = x.T.to(self.head.bias, copy=True, memory_format=torch.contiguous_format)
        return x.expand(self.n_members, -1, -1)

    def forward(self, x: Tensor) -> Tensor:
        """Map ``(rows, inputs)`` to ``(rows, members, outputs)``, as skorch expects."""
        return self.outputs(self.share(x))[0].permute(2, 0, 1)

    @property
    def has_closed_form(self) -> bool:
        """Whether ``backward`` covers this network."""
        return self.architecture.normalization is None

    def backward(self, grad: Tensor, tape: Tape) -> None:
        """Write every unfrozen parameter's gradient, given that of the outputs."""
        stages = self._trunk[self._n_frozen_stages :]
        if self.regression and self.regression.in_use:
            grad = self.regression.rescale(grad.clone())
        lateral = self.monotone.backward(grad, tape) if self.monotone else None
        grad = self.head.backward(grad, tape, bool(stages))
        if stages and lateral is not None:
            grad += lateral
        while stages:
            stage = stages.pop()
            if self.vectors and stage is self._layers[0]:
                grad = self.vectors.backward(stage.backward(grad, tape, True), tape)
            else:
                grad = stage.backward(grad, tape, bool(stages))

    def to_arrays(self) -> dict[str, Array]:
        """Copy the weights and running moments, in the precision they trained in."""
        return {
            name: tensor.to("cpu", torch.float32).numpy().copy()
            for name, tensor in self.state_dict().items()
        }

    def with_members(self, count: int) -> Self:
        """Return a copy in float32 on the CPU, of as many members, taken in turn."""
        return self.select(np.arange(count) % self.n_members)

    def select(self, members: Array, **changes: Any) -> Self:
        """Return a copy of some members, in float32 on the CPU.

        Weights whose shape is altered by ``changes`` of its arguments start afresh.
        """
        kept = "architecture", "layout", "basis", "beyond", "rising", "posterior_rank"
        arguments = {name: getattr(self, name) for name in kept} | changes
        twin = type(self)(n_members=len(members), **arguments)
        own = self.state_dict()
        for name, tensor in twin.state_dict().items():
            is_shared = name.startswith(("regression.terms", "uncertainty"))
            if (
                name in own
                and own[name].shape[not is_shared :] == tensor.shape[not is_shared :]
            ):
                tensor.copy_(own[name] if is_shared else own[name][members])
        if twin.regression:
            twin.regression.refresh()
        return twin

    @torch.no_grad()
    def trainable_copy(self) -> Self:
        """Return an unfrozen copy in float32, on the CPU, with no posterior."""
        twin = self.select(np.arange(self.n_members), posterior_rank=None)
        if regression := twin.regression:
            if twin.monotone:
                regression.rescale(twin.monotone.outer)
            # New rows may lie far from the regression, so the head gets its full steps.
            for values in twin.head.weight, twin.head.bias:
                locations = twin.layout.split(values).locations
                apart = locations - locations.mean(1, keepdim=True)
                regression.rescale(values)
                if not regression.unit.any():  # Equal components could never part.
                    locations.copy_(recipe.HEAD_GAIN * apart)
            regression.release()
        return twin

    def load_arrays(self, arrays: Mapping[str, Array]) -> Self:
        self.load_state_dict({name: torch.tensor(a) for name, a in arrays.items()})
        return self
