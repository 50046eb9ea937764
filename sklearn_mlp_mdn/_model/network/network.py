"""The network: an embedding, hidden layers and a linear head."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._likelihoods import Layout
from sklearn_mlp_mdn._model.network.embedding import PeriodicEmbedding
from sklearn_mlp_mdn._model.network.input_range import InputRange
from sklearn_mlp_mdn._model.network.layers import HiddenLayer, Linear, Stage, Tape
from sklearn_mlp_mdn._model.network.monotone import MonotonePath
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
    # If predictions are extrapolated, how many of the inputs have a range, and
    # whether the encoder compresses large ones.
    n_bounded: int | None = None
    compressed: bool = False
    # The way in which y must move with each numeric input, if with any.
    signs: tuple[int, ...] = ()
    # The inputs that number a level's learned vector, and (vectors, their length).
    vector_inputs: tuple[int, ...] = ()
    vector_shape: tuple[int, int] = (0, 0)

    @property
    def constrained(self) -> list[int]:
        """The inputs that have a sign. They bypass the hidden layers."""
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

    ``rising`` is the likelihood's, for the inputs that have a monotonic constraint. The
    network records the range of its training inputs, if the architecture has one.
    """

    is_free: Tensor

    def __init__(
        self,
        architecture: Architecture,
        n_members: int,
        layout: Layout,
        rising: tuple[float, ...] = (),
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
        self.layout, self.input_range = layout, None
        if (n_bounded := architecture.n_bounded) is not None:
            self.input_range = InputRange(
                n_members, n_bounded, architecture.n_continuous, architecture.compressed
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
        if architecture.constrained:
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
            is_free[architecture.constrained] = False
            self.register_buffer("is_free", is_free, persistent=False)
        # Plain lists, because a module's lookups would show in a step's time.
        self._layers = layers
        self._trunk: list[PeriodicEmbedding | HiddenLayer] = (
            [self.embedding, *layers] if self.embedding else [*layers]
        )
        self._n_frozen_stages = 0

    @property
    def is_plain(self) -> bool:
        """Whether this is the textbook network or an affine one.

        Those record no input range, and are never blended with a regression.
        """
        return self.input_range is None

    @property
    def values_per_row(self) -> int:
        """The size of the largest tensor that one row gives rise to."""
        shape = self.architecture
        n_waves = 2 * (shape.n_frequencies or 0) * shape.n_continuous
        return self.n_members * max(*shape.widths, self.layout.n_outputs, n_waves)

    @torch.no_grad()
    def reset(self, seed: int, sample: Tensor) -> None:
        """Draw starting weights, for inputs like the rows of ``sample``."""
        generator = torch.Generator().manual_seed(seed)
        if self.embedding:
            self.embedding.reset(generator, sample)
        for layer in self._layers:
            layer.linear.reset(generator)
        self.head.reset(generator, recipe.HEAD_GAIN)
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
    def has_hooks(self) -> bool:
        """Whether a user's forward hook expects the layers to run."""
        return any(stage._forward_hooks for stage in (*self._trunk, self.head))

    @property
    def depends_on_mode(self) -> bool:
        """Whether ``train`` and ``eval`` make any difference."""
        return any(layer.dropout or layer.norm for layer in self._layers)

    def train(self, mode: bool = True) -> Self:
        # nn.Module's method takes as long as a step, twice in every epoch.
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
        """Return the last hidden layer, and then the inputs that bypass it."""
        return torch.cat([self.hidden(x), x[:, self.architecture.constrained]], 1)

    def outputs(self, x: Tensor, tape: Tape | None = None) -> Tensor:
        """Map ``(members, inputs, rows)`` to ``(members, outputs, rows)``."""
        hidden = self.hidden(x, tape)
        outputs = self.head(hidden) if tape is None else self.head.forward(hidden, tape)
        if self.monotone:
            outputs = outputs + self.monotone.forward(x, hidden, tape)
        return outputs

    def for_members(self, x: Tensor) -> Tensor:
        """Turn ``(rows, inputs)`` into the same ``(inputs, rows)`` for every member."""
        x = x.T.to(self.head.bias, copy=True, memory_format=torch.contiguous_format)
        return x.expand(self.n_members, -1, -1)

    def forward(self, x: Tensor) -> Tensor:
        """Map ``(rows, inputs)`` to ``(rows, members, outputs)``, as skorch expects."""
        return self.outputs(self.for_members(x)).permute(2, 0, 1)

    @property
    def has_closed_form(self) -> bool:
        """Whether ``backward`` covers this network."""
        return self.architecture.normalization is None

    def backward(self, grad: Tensor, tape: Tape) -> None:
        """Write every unfrozen parameter's gradient, given that of the outputs."""
        stages = self._trunk[self._n_frozen_stages :]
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

    def load_arrays(self, arrays: Mapping[str, Array]) -> Self:
        self.load_state_dict({name: torch.tensor(a) for name, a in arrays.items()})
        return self

    def with_arrays(self, arrays: Mapping[str, Array]) -> Self:
        """Return a network like this, with these members, in float32 on the CPU."""
        n_members = len(arrays["head.bias"])
        twin = type(self)(self.architecture, n_members, self.layout, self.rising)
        return twin.load_arrays(arrays)

    def select(self, members: Array | slice = slice(None)) -> Self:
        """Return an unfrozen copy of some members, in float32 on the CPU."""
        return self.with_arrays({k: a[members] for k, a in self.to_arrays().items()})
