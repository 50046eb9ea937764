"""The polynomial that a network has to beat, to lean on, or else to build on."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._likelihoods import Calibration, Observation
from sklearn_mlp_mdn._model.network import Network
from sklearn_mlp_mdn._training.batches import Rows
from sklearn_mlp_mdn._training.calibration import fit_calibration
from sklearn_mlp_mdn._training.evaluation import evaluate, first_calibration
from sklearn_mlp_mdn._training.ridge import Ridge, fit_polynomial


def _for_targets(
    likelihood: Any, fit: Ridge, weights: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the coefficients, the unit, and outputs that fit the residuals."""
    unit = (weights @ fit.residuals.square() / weights.sum()).sqrt().clamp(1e-6, 1.0)
    residuals = Observation(fit.residuals.numpy())
    outputs = likelihood.initial_outputs(residuals, weights.numpy())
    return fit.coefficients, unit, torch.from_numpy(outputs)


def _for_labels(
    likelihood: Any, fit: Ridge, y: Tensor, labels: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The logits are the priors' plus a multiple of the fitted indicators' change."""
    prior = likelihood.initial_outputs(Observation(labels.numpy()), weights.numpy())
    prior, mean = torch.from_numpy(prior), weights @ y / weights.sum()
    gains = y.new_tensor(recipe.LOGIT_GAINS)
    change, observed = (y - fit.residuals - mean).T[None], Observation(labels.T[None])
    scores = [
        likelihood.log_prob(prior[:, None] + gain * change, observed) @ weights
        for gain in gains
    ]
    gain = gains[torch.cat(scores).argmax()]
    coefficients = gain * fit.coefficients
    coefficients[0] += prior - gain * mean
    return coefficients, torch.ones_like(mean), torch.zeros_like(mean)


def _fit_member(
    network: Network, likelihood: Any, rows: Rows, member: int
) -> tuple[Tensor, Tensor, Tensor]:
    polynomial, layout, source = network.polynomial, network.layout, rows.source
    assert polynomial is not None
    assert layout is not None
    own, most = rows.members[member], recipe.ridge_rows(polynomial.sizes[-1])
    own = own[np.linspace(0, len(own) - 1, min(most, len(own))).astype(int)]
    terms = polynomial.terms(source.take_inputs(own).T[None].double())[0].T.cpu()
    given, weights = (
        source.observed.value[own].cpu(),
        source.weights[own].cpu().double(),
    )
    y = (
        given
        if given.is_floating_point()
        else one_hot(given[:, 0], layout.n_predictors)
    )
    fit = fit_polynomial(terms, polynomial.sizes, y.double(), weights)
    if layout.is_labels:
        return _for_labels(likelihood, fit, y.double(), given, weights)
    return _for_targets(likelihood, fit, weights)


class Rival:
    """Each member's ridge regression on its own training rows, fitted at first use."""

    def __init__(self, network: Network, likelihood: Any, rows: Rows) -> None:
        self.network, self.likelihood, self.rows = network, likelihood, rows

    @cached_property
    def _start(self) -> tuple[Tensor, Tensor, Tensor]:
        fits = [
            _fit_member(self.network, self.likelihood, self.rows, member)
            for member in range(self.network.n_members)
        ]
        coefficients, unit, outputs = map(torch.stack, zip(*fits, strict=True))
        return coefficients.mT, unit[..., None], outputs[..., None]

    def loss(self, valid: Rows) -> float:
        """Return the polynomial's calibrated loss, as the history has the network's."""
        network, likelihood = self.network, self.likelihood
        before = {name: value.clone() for name, value in network.state_dict().items()}
        self.take_over()
        evaluated = evaluate(network, likelihood, valid)
        network.load_state_dict(before)
        _, loss = fit_calibration(
            likelihood, first_calibration(likelihood, self.rows), evaluated
        )
        return loss - valid.log_jacobian

    def take_over(self) -> None:
        """Have the network predict as the polynomial does, and learn what is left."""
        self.network.start_from(*self._start)

    def blend(self, share: float) -> None:
        """Have the network take this share of each location from the polynomial."""
        self.network.blend(self._start[0], share)

    def best_blend(
        self, valid: Rows, calibration: Calibration, loss: float
    ) -> tuple[float, Calibration, float]:
        """Blend, and return the share with its calibration and loss.

        Two models that err differently are better together. ``loss`` is the network's
        alone, and no share with a greater one is taken.
        """
        found = [(0.0, calibration, loss)]
        for share in recipe.RIVAL_SHARES:
            self.blend(share)
            evaluated = evaluate(self.network, self.likelihood, valid)
            calibration, blended = fit_calibration(
                self.likelihood, calibration, evaluated
            )
            if not blended - valid.log_jacobian < loss:
                break
            found.append((share, calibration, blended - valid.log_jacobian))
        prior = recipe.SHARE_PRIOR / valid.effective_size
        best = min(found, key=lambda f: f[2] + prior * (f[0] - recipe.USUAL_SHARE) ** 2)
        self.blend(best[0])
        return best
