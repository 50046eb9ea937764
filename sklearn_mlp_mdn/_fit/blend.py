"""Choose the network's share beside the regression, on held-out rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._model.predictor import Predictor
from sklearn_mlp_mdn._training import Rows
from sklearn_mlp_mdn._training.calibration import calibrated_loss, fit_calibration
from sklearn_mlp_mdn._training.evaluation import evaluate, redundancy


class Choice(NamedTuple):
    """All the members under one calibration, and their loss on the held-out rows."""

    predictor: Predictor
    loss: float = np.nan
    # That of the regression alone.
    regression_loss: float = np.nan

    @property
    def share(self) -> float:
        return self.predictor.calibration.network_share


def with_calibration(predictor: Predictor, **changes: object) -> Predictor:
    """Return the predictor with other fields in its calibration."""
    calibration = replace(predictor.calibration, **changes)  # type: ignore[arg-type]
    return replace(predictor, calibration=calibration)


def calibrate(predictor: Predictor, valid: Rows) -> Choice:
    """Fit the scales and the temperature to the held-out rows, from where they are."""
    rows = evaluate(predictor, valid)
    calibration, loss = fit_calibration(
        predictor.likelihood, predictor.calibration, rows
    )
    return Choice(replace(predictor, calibration=calibration), loss)


def as_it_is(predictor: Predictor, valid: Rows) -> Choice:
    """Score a predictor on the held-out rows, and fit nothing to them."""
    rows = evaluate(predictor, valid)
    return Choice(
        predictor, calibrated_loss(predictor.likelihood, predictor.calibration, rows)
    )


def choose_share(network: Choice, regression: Choice, valid: Rows) -> Choice:
    """Return the best blend of the two, or the regression unless that is clearly worse.

    Two models that err differently are better together, so a prior leans to a blend,
    among those that beat both.
    """
    # The members' validation rows may differ, but their errors on them are related:
    # each member has trained on the others'.
    n_sets = len(np.unique(np.concatenate(valid.members))) / len(valid.first)
    found, n_rows = [network], valid.effective_size / n_sets**0.5
    for share in recipe.NETWORK_SHARES:
        found.append(
            calibrate(with_calibration(found[-1].predictor, network_share=share), valid)
        )
        if found[-1].loss > network.loss + 1:  # No smaller share will be better.
            break
    better_end = min(choice.loss for choice in found if choice.share in (0, 1))
    best = min(
        (choice for choice in found if choice.loss <= better_end),
        key=lambda choice: choice.loss + recipe.share_cost(choice.share) / n_rows,
    )
    # Correlated rows count as fewer independent ones. If those are too few to show the
    # network's gain, they may still show that the regression needs a calibration.
    if valid.are_related and not (alone := found[-1]).share:
        of_network, of_regression = (
            end.predictor.likelihood.residuals(*evaluate(end.predictor, valid)[:2])
            for end in (network, regression)
        )
        n_independent = n_rows / redundancy(of_network * (of_regression - of_network))
        if (alone.loss - best.loss) * n_independent <= recipe.NETWORK_EVIDENCE:
            best = alone
    is_shown = (regression.loss - best.loss) * n_rows > recipe.NETWORK_EVIDENCE
    return best if is_shown else regression
