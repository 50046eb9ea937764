"""A learned vector for each of many levels, through which it interacts."""

import torch
from torch import Tensor

from sklearn_mlp_mdn._model.network.layers import Stage, Tape, new_parameter


class LevelVectors(Stage):
    """Looks up the vectors that some ``inputs`` number, for the first hidden layer.

    They start at 0, so a level differs from the others only as far as its rows push it.
    """

    index: Tensor
    is_number: Tensor
    starts: Tensor

    def __init__(
        self,
        n_members: int,
        n_inputs: int,
        inputs: tuple[int, ...],
        shape: tuple[int, int],
    ) -> None:
        super().__init__()
        self.weight = new_parameter(n_members, *shape)
        index = torch.tensor(inputs) % n_inputs
        for name, value in {
            "index": index,
            "is_number": torch.isin(torch.arange(n_inputs), index)[:, None],
            "starts": shape[0] * torch.arange(n_members).view(-1, 1, 1),
        }.items():
            self.register_buffer(name, value, persistent=False)

    def forward(self, x: Tensor, tape: Tape | None = None) -> tuple[Tensor, Tensor]:
        """Return x with those inputs at 0, and ``(members, features, rows)``."""
        numbers = x.index_select(1, self.index).long() + self.starts
        if tape is not None:
            tape.append(numbers)
        vectors = self.weight.flatten(0, 1)[numbers]
        return torch.where(self.is_number, 0.0, x), vectors.mT.flatten(1, 2)

    def backward(self, grad: Tensor, tape: Tape) -> Tensor:
        """Take the vectors' part of the first layer's gradient, and return the rest."""
        numbers, size = tape[0], self.weight.shape[2]
        rest, by_vector = grad.tensor_split([-len(self.index) * size], 1)
        if self.weight.grad is not None:
            by_row = by_vector.unflatten(1, (-1, size)).mT.reshape(-1, size)
            self.weight.grad.zero_().view(-1, size).index_add_(
                0, numbers.flatten(), by_row
            )
        return rest
