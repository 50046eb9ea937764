"""Notify skorch's callbacks of each batch, in the shapes that they expect."""

import torch
from skorch import NeuralNet
from skorch.utils import TeeGenerator
from torch import Tensor

from sklearn_mlp_mdn._training.rows import Batch


class BatchEvents:
    """Passes batches to callbacks as encoded rows, with the members' rows concatenated.

    For a training batch, only the rows of the first ``n_kept`` members are passed.
    """

    def __init__(self, net: NeuralNet, n_kept: int) -> None:
        self.net, self.n_kept = net, n_kept

    def _by_row(self, tensor: Tensor) -> Tensor:
        """Map ``(members, columns, rows)`` to ``(shown rows, columns)``."""
        return tensor.mT[self._is_shown]

    def begin(self, batch: Batch, training: bool) -> None:
        """Send ``on_batch_begin``, and remember the batch for the later events."""
        self._weights = batch.weights[:, 0].clone()
        if training:
            self._weights[self.n_kept :] = 0
        self._is_shown = self._weights > 0
        self._log_exposure = batch.observed.log_exposure
        shown = (
            self._by_row(batch.inputs),
            self._by_row(batch.observed.shown).squeeze(1),
        )
        self._arguments = {"batch": shown, "training": training}
        self.net.notify("on_batch_begin", **self._arguments)

    def gradients_computed(self) -> None:
        parameters = TeeGenerator(self.net.get_all_learnable_params())
        self.net.notify(
            "on_grad_computed", named_parameters=parameters, **self._arguments
        )

    def end(self, losses: Tensor, outputs: Tensor) -> None:
        """Record the batch's loss in the history, and send ``on_batch_end``."""
        prefix = "train" if self._arguments["training"] else "valid"
        n_members = int(self._is_shown.any(1).sum())
        loss = (losses * self._weights).sum().item() / n_members
        if self._log_exposure is not None:
            outputs = self.net.likelihood.with_exposure(
                outputs.double(), self._log_exposure
            )
        self.net.history.record_batch(f"{prefix}_loss", loss)
        self.net.history.record_batch(f"{prefix}_batch_size", outputs.shape[2])
        self.net.notify(
            "on_batch_end",
            loss=torch.tensor(loss),
            y_pred=self._by_row(outputs.detach()).unsqueeze(1),
            **self._arguments,
        )
