"""The regression that a network may build on, and has to earn its departure from."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._likelihoods import Calibration, Likelihood
from sklearn_mlp_mdn._model.network import Network
from sklearn_mlp_mdn._training.batches import Rows
from sklearn_mlp_mdn._training.calibration import calibrated_loss, fit_calibration
from sklearn_mlp_mdn._training.evaluation import (
    evaluate,
    first_calibration,
    null_outputs,
)
from sklearn_mlp_mdn._training.plan import Choice, Departure


class Fits(NamedTuple):
    """One regression for each member, or one for all, in the network's terms."""

    weight: Tensor  # (members, predictors, terms)
    doubt: Tensor  # (members, predictors, levels' inputs)
    # The outputs that are no predictors, in the head's layout: (members, outputs, 1).
    constants: Tensor
    # The size of each predictor's residuals, up to 1: (members, predictors, 1).
    unit: Tensor
    calibration: Calibration


class Baseline:
    """``members`` have seen only their own training rows, and ``whole`` all rows."""

    def __init__(
        self,
        network: Network,
        likelihood: Likelihood,
        train: Rows,
        members: Fits,
        whole: Fits,
    ) -> None:
        assert network.regression is not None
        self.network, self.regression = network, network.regression
        self.likelihood, self.train = likelihood, train
        self.members, self.whole = members, whole
        self._set_weight(members)

    def _set_weight(self, fits: Fits) -> None:
        self.regression.weight.copy_(fits.weight)
        self.regression.shift.zero_()
        self.regression.refresh()

    @contextmanager
    def _trying(self) -> Iterator[None]:
        state = [*self.network.head.parameters(), *self.regression.buffers()]
        before = [tensor.detach().clone() for tensor in state]
        yield
        for tensor, value in zip(state, before, strict=True):
            tensor.data.copy_(value)
        self.regression.refresh()

    @torch.no_grad()
    def depart(self, departure: Departure, fits: Fits) -> None:
        """Keep these shares of the way from the regression to the network."""
        regression, head = self.regression, self.network.head
        layout = self.network.layout
        # Components' distances from their mean are part of the shape.
        linear = departure.shape if layout.n_components > 1 else departure.predictors
        regression.share.lerp_(torch.ones_like(regression.share), 1 - linear)
        regression.unit.mul_(linear)
        regression.pull.fill_(1 - departure.predictors / linear if linear else 0.0)
        # A network learns little of how unsure a new level is, from few hidden rows.
        regression.doubt.copy_((1 - departure.shape / 2) * fits.doubt)
        self._set_weight(fits)
        weights, biases, constants = map(
            layout.split, (head.weight, head.bias, fits.constants.to(head.bias))
        )
        for name in "weights", "scales", "others":
            getattr(weights, name).mul_(departure.shape)
            getattr(biases, name).lerp_(getattr(constants, name), 1 - departure.shape)

    @torch.no_grad()
    def take_over(self) -> None:
        """Start the head afresh, to learn what the regression leaves."""
        head, layout = self.network.head, self.network.layout
        self.depart(Departure(0.0, 0.0), self.members)
        self.regression.unit.copy_(self.members.unit)
        self.regression.doubt.zero_()
        self.regression.refresh()
        head.weight.zero_()
        if self.network.monotone:
            self.network.monotone.outer.zero_()
        # Components start apart, as they do around y's own centre.
        null = head.bias.new_tensor(null_outputs(self.likelihood, self.train))
        apart = layout.split(null.view(1, -1, 1)).locations
        biases = layout.split(head.bias)
        biases.locations.copy_(apart - apart.mean(1, keepdim=True))
        biases.logits.zero_()

    @property
    def is_honest(self) -> bool:
        """Whether the whole has seen no more rows than the members."""
        return self.members.weight[:1].equal(self.whole.weight)

    def unjudged(self) -> Choice:
        """Return the regression alone, for want of rows that could say otherwise."""
        return Choice(Departure(0.0, 0.0), self.whole.calibration, torch.nan)

    def alone(self, valid: Rows) -> Choice:
        """Judge the regression as it is, with no help from the validation rows."""
        none, calibration = Departure(0.0, 0.0), self.members.calibration
        with self._trying():
            self.depart(none, self.members)
            rows = evaluate(self.network, self.likelihood, valid)
        loss = calibrated_loss(self.likelihood, calibration, rows)
        return Choice(none, self.whole.calibration, loss - valid.log_jacobian)

    def calibrated(
        self, departure: Departure, valid: Rows, start: Calibration | None = None
    ) -> Choice:
        """Judge a departure under the calibration that suits it."""
        with self._trying():
            self.depart(departure, self.members)
            rows = evaluate(self.network, self.likelihood, valid)
        start = start or first_calibration(self.likelihood, self.train)
        calibration, loss = fit_calibration(self.likelihood, start, rows)
        return Choice(departure, calibration, loss - valid.log_jacobian)

    def choose(self, valid: Rows, own: Choice) -> Choice:
        """Return the best departure, if it has earned its place, and else none.

        ``own`` is the network's choice of itself. Two models that err differently are
        better together, so a prior leans to a blend.
        """
        # The members' validation rows may differ, but their errors on them are related:
        # each member has trained on the others'.
        n_sets = len(np.unique(np.concatenate(valid.members))) / len(valid.members[0])
        found, n_rows = [own], valid.effective_size * n_sets**0.5
        layout = self.network.layout
        paths = [[Departure(share, share) for share in recipe.DEPARTURES]]
        # Moving all the components by their mean could turn one of them backwards.
        if layout.n_outputs > layout.n_predictors and not self.network.monotone:
            paths.append([Departure(share, 1.0) for share in recipe.DEPARTURES])
        for path in paths:
            last = own
            for departure in path:
                found.append(
                    last := self.calibrated(departure, valid, last.calibration)
                )
                if last.loss > own.loss + 1:  # Nothing further on will be better.
                    break
        alone = self.alone(valid)
        best = min(
            (choice for choice in found if choice.loss <= own.loss),
            key=lambda c: c.loss + recipe.departure_cost(*c.departure) / n_rows,
        )
        is_earned = (alone.loss - best.loss) * n_rows > recipe.DEPARTURE_EVIDENCE
        return best if is_earned else alone
