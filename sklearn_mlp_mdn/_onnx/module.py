"""The model as a torch module, from the numeric matrix to the graph's outputs."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from sklearn_mlp_mdn import _frozen as frozen
from sklearn_mlp_mdn._data.encoder import Encoder
from sklearn_mlp_mdn._data.sentinels import TOLERANCE
from sklearn_mlp_mdn._likelihoods.base import Named
from sklearn_mlp_mdn._model.model import Inputs, Model
from sklearn_mlp_mdn._onnx.heads import graph_outputs
from sklearn_mlp_mdn._utils.runtime import constant, converted


def _columns(matrix: Tensor, numbers: Any) -> Tensor:
    return matrix.index_select(1, constant(numbers, torch.int64))


def encode(encoder: Encoder, matrix: Tensor) -> Tensor:
    """Restate ``Encoder.encode``, in float64 to keep precision at large offsets."""
    parts = []
    sentinels = constant(encoder.sentinels)
    if len(sentinels):
        coded = _columns(matrix, encoder.with_sentinel)
        if encoder.onsets is None:
            shares = ((coded - sentinels).abs() <= TOLERANCE * sentinels.abs()).double()
        else:
            onsets = constant(encoder.onsets)
            shares = (torch.where(coded.isnan(), onsets, coded) - onsets) / (
                sentinels - onsets
            )
            limit = 1.0 if encoder.max_shares is None else encoder.max_shares
            shares = shares.clamp(min=0).minimum(constant(limit))
    if len(encoder.numeric):
        values, fill = _columns(matrix, encoder.numeric), constant(encoder.fill)
        values = torch.where(values.isnan(), fill, values)
        for i, (j, onset) in enumerate(encoder.sentinel_onsets()):
            share = shares[:, i, None] * constant(encoder.numeric == j)
            values = torch.where(
                share > 0, (1 - share) * constant(onset) + share * fill, values
            )
        values = (values - constant(encoder.center)) / constant(encoder.scale)
        if encoder.compress:
            inside = values.clamp(-frozen.LINEAR_RANGE, frozen.LINEAR_RANGE)
            excess = values - inside
            values = inside + excess.sign() * excess.abs().clamp(max=1e30).log1p()
        parts.append(values)
    if len(encoder.with_gaps):
        parts.append(_columns(matrix, encoder.with_gaps).isnan())
    if len(sentinels):
        parts.append(shares)
    if len(encoder.coded):
        columns, codes = encoder.coded.T
        parts.append(_columns(matrix, columns) == constant(codes))
    if effects := encoder.effects:
        for j, sums in zip(effects.columns.tolist(), effects.sums, strict=True):
            table = constant(sums.table)
            levels = matrix[:, j].long().clamp(max=len(table) - 1)
            parts.append(table.index_select(0, levels))
    return torch.cat([part.float() for part in parts], 1)


class Predictor(nn.Module):
    """Maps a float64 ``(rows, columns)`` matrix to the graph's outputs.

    The network runs in float32, as it trained, since runtimes lack float64 kernels.
    """

    def __init__(self, model: Model) -> None:
        super().__init__()
        network = deepcopy(model.network).to("cpu", torch.float32).requires_grad_(False)
        model = replace(converted(model, network.head.bias), network=network)

        def predict(matrix: Tensor) -> Named:
            inputs = Inputs(network.for_members(encode(model.encoder, matrix)))
            if model.importance:
                is_unknown = matrix.isnan() | (matrix == constant(model.unseen_codes))
                unknown = is_unknown * constant(model.unknown_shares)
                inputs = inputs._replace(unknown=unknown.T.float())
            if model.exposure_column is not None:
                logs = matrix[None, None, :, model.exposure_column].log()
                inputs = inputs._replace(log_exposure=logs)
            return graph_outputs(model.likelihood, model.finished(inputs))

        # In a closure, the weights become constants of the graph, whether or not they
        # are registered as parameters.
        self.predict = predict

    def forward(self, matrix: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.predict(matrix).values())
