"""Combine the regression and the network, as far as held-out rows support each."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._likelihoods import Calibration, Likelihood
from sklearn_mlp_mdn._model.network import Network
from sklearn_mlp_mdn._regression.fit import Fit
from sklearn_mlp_mdn._training import Rows
from sklearn_mlp_mdn._training.calibration import calibrated_loss, fit_calibration
from sklearn_mlp_mdn._training.evaluation import evaluate, redundancy


class Choice(NamedTuple):
    """The network's share, the calibration that suits it, and their validation loss."""

    share: float
    calibration: Calibration
    loss: float = np.nan
    # That of the regression alone.
    regression_loss: float = np.nan


@torch.no_grad()
def blended(
    network: Network,
    fits: list[Fit],
    share: float,
    posterior: dict[str, Tensor] | None = None,
) -> Network:
    """Return a copy in which each member has this share beside its regression."""
    terms, rank = fits[0].terms, len(posterior["root"]) if posterior else None
    # The posterior speaks for the regression's share, and only the rest widens by rule.
    growth = network.beyond.growth * (share if posterior else 1)
    twin = network.select(
        np.arange(len(fits)),
        basis=terms.basis,
        posterior_rank=rank,
        beyond=replace(network.beyond, growth=growth),
    )
    if twin.uncertainty and posterior:
        twin.uncertainty.load_state_dict(posterior, strict=False)
    regression, head, layout = twin.regression, twin.head, twin.layout
    assert regression is not None
    regression.share.lerp_(torch.ones_like(regression.share), 1 - share)
    regression.unit.mul_(share)
    regression.terms.load_state_dict(terms.state_dict())
    regression.weight.copy_(torch.stack([fit.weight for fit in fits]))
    if share < 1:
        # A network learns little of how unsure a new level is, from few hidden rows.
        variance = torch.stack([fit.level_variance for fit in fits])
        regression.level_variance.copy_((1 - share / 2) * variance)
    regression.refresh()
    constants = torch.cat([fit.constants for fit in fits]).to(head.bias)
    weights, biases, targets = map(layout.split, (head.weight, head.bias, constants))
    for name in "weights", "scales", "others":
        getattr(weights, name).mul_(share)
        getattr(biases, name).lerp_(getattr(targets, name), 1 - share)
    return twin.to(network.head.bias.device).eval()


@torch.no_grad()
def start_factors(network: Network, fits: list[Fit]) -> None:
    """Start from the regression's factors, or the two could cancel in a blend."""
    constants = torch.cat([fit.constants for fit in fits])
    own, start = (
        network.layout.split(a).others for a in (network.head.bias, constants)
    )
    own.copy_(start)


@torch.no_grad()
def start_from_regression(network: Network, fits: list[Fit]) -> None:
    """Let each member add to its regression, so that it has only the rest to learn."""
    assert network.regression is not None
    network.regression.share.fill_(1.0)
    network.regression.refresh()
    network.head.bias.copy_(torch.cat([fit.constants for fit in fits]))


def regression_loss(
    network: Network, likelihood: Likelihood, fits: list[Fit], valid: Rows
) -> float:
    """Judge the regression as it is, with no help from the validation rows."""
    rows = evaluate(blended(network, fits, 0.0), likelihood, valid)
    return calibrated_loss(likelihood, fits[valid.first_member].calibration, rows)


def choose_share(
    network: Network, likelihood: Likelihood, fits: list[Fit], valid: Rows, own: Choice
) -> Choice:
    """Return the network's best share, or 0 unless that clearly beats the regression.

    ``own`` is the network's choice of itself. Two models that err differently are
    better together, so a prior leans to a blend, among those that beat both.
    """
    # The members' validation rows may differ, but their errors on them are related:
    # each member has trained on the others'.
    n_sets = len(np.unique(np.concatenate(valid.members))) / len(valid.first)
    found, n_rows = [own], valid.effective_size / n_sets**0.5
    for share in recipe.NETWORK_SHARES:
        rows = evaluate(blended(network, fits, share), likelihood, valid)
        found.append(
            Choice(share, *fit_calibration(likelihood, found[-1].calibration, rows))
        )
        if found[-1].loss > own.loss + 1:  # Nothing further on will be better.
            break
    ends = min(choice.loss for choice in found if choice.share in (0, 1))
    best = min(
        (choice for choice in found if choice.loss <= ends),
        key=lambda choice: choice.loss + recipe.share_cost(choice.share) / n_rows,
    )
    # Correlated rows count as fewer independent ones. If those are too few to show the
    # network's gain, they may still show that the regression needs a calibration.
    if valid.are_related and not (alone := found[-1]).share:
        ours, theirs = (
            likelihood.residuals(*evaluate(end, likelihood, valid)[:2])
            for end in (network, blended(network, fits, 0.0))
        )
        n_independent = n_rows / redundancy(ours * (theirs - ours))
        if (alone.loss - best.loss) * n_independent <= recipe.NETWORK_EVIDENCE:
            best = alone
    loss = own.regression_loss
    if (loss - best.loss) * n_rows > recipe.NETWORK_EVIDENCE:
        return best._replace(regression_loss=loss)
    return Choice(0.0, fits[0].calibration, loss, loss)
