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


class Departure(NamedTuple):
    """The shares of the way from the regression's outputs to the network's own."""

    predictors: float
    # Of the components' weights, scales and any other outputs.
    shape: float


NETWORK, REGRESSION = Departure(1.0, 1.0), Departure(0.0, 0.0)


class Choice(NamedTuple):
    """A departure, the calibration that suits it, and their validation loss."""

    departure: Departure
    calibration: Calibration
    loss: float = np.nan
    # That of the regression alone.
    regression_loss: float = np.nan


@torch.no_grad()
def blended(
    network: Network,
    fits: list[Fit],
    departure: Departure,
    posterior: dict[str, Tensor] | None = None,
) -> Network:
    """Return a copy in which each member departs this far from its regression."""
    terms, rank = fits[0].terms, len(posterior["root"]) if posterior else None
    # The posterior speaks for the regression's share, and only the rest widens by rule.
    growth = network.beyond.growth * (departure.shape if posterior else 1)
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
    # Components' distances from their mean are part of the shape.
    linear = departure.shape if layout.n_components > 1 else departure.predictors
    regression.share.lerp_(torch.ones_like(regression.share), 1 - linear)
    regression.unit.mul_(linear)
    regression.mean_share.fill_(1 - departure.predictors / linear if linear else 0.0)
    regression.shift.zero_()
    regression.terms.load_state_dict(terms.state_dict())
    regression.weight.copy_(torch.stack([fit.weight for fit in fits]))
    if departure != NETWORK:
        # A network learns little of how unsure a new level is, from few hidden rows.
        variance = torch.stack([fit.level_variance for fit in fits])
        regression.level_variance.copy_((1 - departure.shape / 2) * variance)
    regression.refresh()
    constants = torch.cat([fit.constants for fit in fits]).to(head.bias)
    weights, biases, targets = map(layout.split, (head.weight, head.bias, constants))
    for name in "weights", "scales", "others":
        getattr(weights, name).mul_(departure.shape)
        getattr(biases, name).lerp_(getattr(targets, name), 1 - departure.shape)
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


def choose_departure(
    network: Network, likelihood: Likelihood, fits: list[Fit], valid: Rows, own: Choice
) -> Choice:
    """Return the best departure, if it has earned its place, and else none.

    ``own`` is the network's choice of itself. Two models that err differently are
    better together, so a prior leans to a blend, among those that beat both.
    """
    # The members' validation rows may differ, but their errors on them are related:
    # each member has trained on the others'.
    n_sets = len(np.unique(np.concatenate(valid.members))) / len(valid.first)
    found, n_rows, layout = [own], valid.effective_size / n_sets**0.5, network.layout
    paths = [[Departure(share, share) for share in recipe.DEPARTURES]]
    # Moving all the components by their mean could turn one of them backwards.
    if layout.n_outputs > layout.n_predictors and not network.monotone:
        paths.append([Departure(share, 1.0) for share in recipe.DEPARTURES])
    for path in paths:
        last = own
        for departure in path:
            rows = evaluate(blended(network, fits, departure), likelihood, valid)
            calibration, loss = fit_calibration(likelihood, last.calibration, rows)
            found.append(last := Choice(departure, calibration, loss))
            if loss > own.loss + 1:  # Nothing further on will be better.
                break
    ends = min(c.loss for c in found if c.departure in (NETWORK, REGRESSION))
    best = min(
        (choice for choice in found if choice.loss <= ends),
        key=lambda c: c.loss + recipe.departure_cost(*c.departure) / n_rows,
    )
    # The regression is judged as it is, with no help from the validation rows.
    rows = evaluate(blended(network, fits, REGRESSION), likelihood, valid)
    loss = calibrated_loss(likelihood, fits[valid.first_member].calibration, rows)
    # Neighbours that favour the network alike are one witness. If they cannot vouch
    # for it, they may still show that the regression needs a calibration.
    alone = next((choice for choice in found if choice.departure == REGRESSION), None)
    if valid.are_related and alone:
        ours, theirs = (
            likelihood.residuals(own.outputs, own.observed)
            for own in (evaluate(network, likelihood, valid), rows)
        )
        n_witnesses = n_rows / redundancy(ours * (theirs - ours))
        if (alone.loss - best.loss) * n_witnesses <= recipe.DEPARTURE_EVIDENCE:
            best = alone
    if (loss - best.loss) * n_rows > recipe.DEPARTURE_EVIDENCE:
        return best._replace(regression_loss=loss)
    return Choice(REGRESSION, fits[0].calibration, loss, loss)
