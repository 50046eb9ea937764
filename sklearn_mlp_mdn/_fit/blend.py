"""Choose the network's share in its blend with the regression, on held-out rows."""

from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._model.predictor import Predictor
from sklearn_mlp_mdn._training import Rows
from sklearn_mlp_mdn._training.calibration import calibrated_loss, fit_calibration
from sklearn_mlp_mdn._training.evaluation import evaluate, variance_inflation

Calibrated = TypeVar("Calibrated", Model, Predictor)


class Choice(NamedTuple):
    """A calibrated predictor of all the members, and its loss on the held-out rows."""

    predictor: Predictor
    loss: float = np.nan
    # That of the regression alone.
    regression_loss: float = np.nan

    @property
    def share(self) -> float:
        return self.predictor.calibration.network_share


def with_calibration(model: Calibrated, **changes: Any) -> Calibrated:
    """Return a model or a predictor with some fields of its calibration changed."""
    return replace(model, calibration=replace(model.calibration, **changes))


def calibrate(predictor: Predictor, valid: Rows) -> Choice:
    """Fit the scales and the temperature to held-out rows, from the current ones."""
    rows = evaluate(predictor, valid)
    calibration, loss = fit_calibration(
        predictor.likelihood, predictor.calibration, rows
    )
    return Choice(replace(predictor, calibration=calibration), loss)


def score_unchanged(predictor: Predictor, valid: Rows) -> Choice:
    """Score a predictor on the held-out rows, and fit nothing to them."""
    rows = evaluate(predictor, valid)
    return Choice(
        predictor, calibrated_loss(predictor.likelihood, predictor.calibration, rows)
    )


def choose_share(network: Choice, regression: Choice, valid: Rows) -> Choice:
    """Return the regression alone, unless a blend has a significantly lower loss.

    Models with different errors do better together, so a prior favours intermediate
    shares. The blend that it favours is the one tested against the regression. That
    blend then gives way to either model alone, if that has the lower loss.
    """
    # The members' validation sets may differ, but are not independent: each member has
    # trained on the others'. So k sets count as the square root of k.
    n_sets = len(np.unique(np.concatenate(valid.members))) / len(valid.first)
    candidates, n_rows = [network], valid.effective_size / n_sets**0.5
    for share in recipe.NETWORK_SHARES:
        candidates.append(
            calibrate(
                with_calibration(candidates[-1].predictor, network_share=share), valid
            )
        )
        if candidates[-1].loss > network.loss + 1:  # No smaller share will be better.
            break
    best = min(candidates, key=lambda c: c.loss + recipe.share_cost(c.share) / n_rows)
    # Correlated rows count as fewer independent ones. If the network's gain is then not
    # significant, the candidate is the regression, calibrated on the held-out rows.
    if valid.are_related and not (calibrated_regression := candidates[-1]).share:
        of_network, of_regression = (
            end.predictor.likelihood.residuals(*evaluate(end.predictor, valid)[:2])
            for end in (network, regression)
        )
        n_independent = n_rows / variance_inflation(
            of_network * (of_regression - of_network)
        )
        if (
            calibrated_regression.loss - best.loss
        ) * n_independent <= recipe.NETWORK_EVIDENCE:
            best = calibrated_regression
    is_significant = (regression.loss - best.loss) * n_rows > recipe.NETWORK_EVIDENCE
    if not is_significant:
        return regression
    unblended = min(network, candidates[-1], key=lambda choice: choice.loss)
    return unblended if best.share and unblended.loss < best.loss else best
