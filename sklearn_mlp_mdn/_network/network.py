"""The whole network: embedding, hidden layers and a linear head."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._arrays import Array
from sklearn_mlp_mdn._network.embedding import PeriodicEmbedding
from sklearn_mlp_mdn._network.layers import HiddenLayer, Linear, Stage, Tape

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

    @property
    def widths(self) -> tuple[int, ...]:
        """The widths of the embedded input and of each hidden layer."""
        n_waves = 2 * (self.n_frequencies or 0) * self.n_continuous
        return (self.n_inputs + n_waves, *self.hidden_layer_sizes)

    def count_parameters(self, n_outputs: int) -> int:
        """Count one member's parameters, with a head of ``n_outputs``."""
        count = sum((a + 1) * b for a, b in pairwise((*self.widths, n_outputs)))
        if self.normalization:
            count += 2 * sum(self.hidden_layer_sizes)
        if self.n_frequencies is not None:
            count += self.n_inputs + self.n_frequencies * self.n_continuous
        return count


class Role(NamedTuple):
    """What an optimiser has to know about a parameter."""

    in_trunk: bool
    is_matrix: bool
    is_gate: bool


class Network(Stage):
    """``n_members`` networks of one architecture, evaluated together."""

    def __init__(
        self, architecture: Architecture, n_members: int, n_outputs: int
    ) -> None:
        super().__init__()
        self.n_parameters = n_members * architecture.count_parameters(n_outputs)
        if self.n_parameters > MAX_PARAMETERS:
            raise ValueError(
                f"This network would have {self.n_parameters:.3g} parameters, over the "
                "limit of 1e9. Lower hidden_layer_sizes, n_members or the number of "
                "outputs (n_components, covariance_type)."
            )
        self.architecture, self.n_members = architecture, n_members
        self.n_outputs = n_outputs
        self.embedding = None
        if architecture.n_frequencies is not None:
            self.embedding = PeriodicEmbedding(
                n_members,
                architecture.n_inputs,
                architecture.n_continuous,
                architecture.n_frequencies,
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
        # Plain lists, because a module's lookups would show in a step's time.
        self._layers = layers
        self._trunk: list[PeriodicEmbedding | HiddenLayer] = (
            [self.embedding, *layers] if self.embedding else [*layers]
        )
        self._n_frozen_stages = 0

    @property
    def values_per_row(self) -> int:
        """The size of the largest tensor that one row gives rise to."""
        return self.n_members * max(*self.architecture.widths, self.n_outputs)

    @torch.no_grad()
    def reset(self, head_bias: Array, seed: int) -> None:
        """Draw starting weights from a private generator."""
        generator = torch.Generator().manual_seed(seed)
        if self.embedding:
            self.embedding.reset(generator)
        for layer in self._layers:
            layer.linear.reset(generator)
        self.head.reset(generator, recipe.HEAD_GAIN)
        self.head.bias.copy_(torch.tensor(head_bias)[:, None])

    def freeze(self, n_layers: int | str) -> None:
        """Hold the first hidden layers, or "all", still, and the embedding too."""
        if isinstance(n_layers, str):
            self._n_frozen_stages = len(self._trunk)
        else:
            self._n_frozen_stages = n_layers + bool(n_layers and self.embedding)
        for position, stage in enumerate(self._trunk):
            stage.requires_grad_(position >= self._n_frozen_stages)

    def follow_unfreezing(self) -> None:
        """Release the frozen stages from the first that a callback has unfrozen."""
        for position, stage in enumerate(self._trunk[: self._n_frozen_stages]):
            if any(parameter.requires_grad for parameter in stage.parameters()):
                self._n_frozen_stages = position
                break

    def roles(self) -> Iterator[tuple[nn.Parameter, Role]]:
        """Yield every parameter, from the input to the head."""
        gate = self.embedding and self.embedding.gate
        for module in self.modules():
            matrix = module.weight if isinstance(module, Linear) else None
            for p in module.parameters(recurse=False):
                yield p, Role(module is not self.head, p is matrix, p is gate)

    def input_weights(self) -> tuple[Tensor, Tensor]:
        """Return the embedding's gates and the first hidden layer's weights."""
        assert self.embedding is not None
        return self.embedding.gate, self._layers[0].linear.weight

    def set_dropout(self, rate: float, generator: torch.Generator | None) -> None:
        for layer in self._layers:
            layer.dropout, layer.generator = rate, generator

    @property
    def depends_on_mode(self) -> bool:
        """Whether ``train`` and ``eval`` make any difference."""
        return any(layer.dropout or layer.norm for layer in self._layers)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for stage in self._trunk[: self._n_frozen_stages]:
            stage.eval()  # No dropout, and no update of running moments.
        return self

    def hidden(self, x: Tensor, tape: Tape | None = None) -> Tensor:
        """Map ``(members, inputs, rows)`` to the last hidden layer."""
        for stage in self._trunk:
            x = stage(x) if tape is None else stage.forward(x, tape)
        return x

    def outputs(self, x: Tensor, tape: Tape | None = None) -> Tensor:
        """Map ``(members, inputs, rows)`` to ``(members, outputs, rows)``."""
        hidden = self.hidden(x, tape)
        return self.head(hidden) if tape is None else self.head.forward(hidden, tape)

    def share(self, x: Tensor) -> Tensor:
        """Give the same ``(rows, inputs)`` to every member."""
        x = x.T.to(self.head.bias, copy=True, memory_format=torch.contiguous_format)
        return x.expand(self.n_members, -1, -1)

    def forward(self, x: Tensor) -> Tensor:
        """Map ``(rows, inputs)`` to ``(rows, members, outputs)``, as skorch expects."""
        return self.outputs(self.share(x)).permute(2, 0, 1)

    @property
    def has_closed_form(self) -> bool:
        """Whether ``backward`` covers this network."""
        return self.architecture.normalization is None

    def backward(self, grad: Tensor, tape: Tape) -> None:
        """Write every unfrozen parameter's gradient, given that of the outputs."""
        stages = self._trunk[self._n_frozen_stages :]
        grad = self.head.backward(grad, tape, bool(stages))
        while stages:
            stage = stages.pop()
            grad = stage.backward(grad, tape, bool(stages))

    def to_arrays(self) -> dict[str, Array]:
        """Copy the weights and running moments, in the precision they trained in."""
        return {
            name: tensor.to("cpu", torch.float32).numpy().copy()
            for name, tensor in self.state_dict().items()
        }

    def trainable_copy(self) -> Self:
        """Return an unfrozen copy in float32, on the CPU."""
        twin = type(self)(self.architecture, self.n_members, self.n_outputs)
        return twin.load_arrays(self.to_arrays())

    def load_arrays(self, arrays: Mapping[str, Array]) -> Self:
        self.load_state_dict({name: torch.tensor(a) for name, a in arrays.items()})
        return self
