"""Make predicted totals match the observed ones, which early stopping does not."""

import torch

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._likelihoods import Calibration, Likelihood
from sklearn_mlp_mdn._model.network import Network
from sklearn_mlp_mdn._training.rows import Rows


@torch.no_grad()
def balance(
    network: Network,
    likelihood: Likelihood,
    calibration: Calibration,
    sides: list[Rows],
) -> None:
    """Move each member's intercepts by steps of iterative scaling, on all its rows.

    A step is the logarithm of the observed total over the predicted one. Newton's
    would be long where the classes are all but separated, and a few rows would set it.
    """
    assert network.regression is not None
    network.eval()
    row = torch.ones(1, 1, 1) / sides[0].effective_size
    for _ in range(recipe.BALANCE_STEPS):
        observed_total = predicted_total = row.clone()
        for rows in sides:
            for batch, share in (
                (b, 1 / -(-len(rows) // 4096))
                for b in rows.batches(4096, network.architecture.n_inputs)
            ):
                outputs = likelihood.finished(
                    *network.outputs(batch.inputs), calibration
                )
                if (totals := likelihood.totals(outputs, batch.observed)) is None:
                    return
                weights = batch.weights * share
                observed, predicted = ((part * weights).sum(2, True) for part in totals)
                observed_total, predicted_total = (
                    observed_total + observed,
                    predicted_total + predicted,
                )
        step = likelihood.shift_for(observed_total / predicted_total)
        network.regression.shift += step * calibration.temperature
        network.regression.refresh()
