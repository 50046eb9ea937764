"""Training never mixes devices. Tensors on ``meta`` stand in for a GPU's."""

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from sklearn_mlp_mdn._likelihoods import (
    Calibration,
    CountMixture,
    ExposureLaw,
    MixtureDensity,
    PointMasses,
    Support,
    TargetScaling,
)
from tests.likelihoods.test_likelihoods import (
    COUNTS,
    TABLE,
    describe,
    random_batch,
    unscaled,
)

LOG = TargetScaling(np.zeros(1), np.ones(1), True, transform="log")
LAW = ExposureLaw(power=1.0, narrowing=0.5)
GRID = MixtureDensity(unscaled(1, 1.0), (0.01,), 3, support=Support(step=1.0))
EXPOSED = [
    COUNTS[3],
    PointMasses(CountMixture(3, "poisson"), np.zeros(1), 0.0, np.inf, LAW),
    PointMasses(
        MixtureDensity(LOG, (0.01,), 3, exposure=LAW), np.zeros(1), 0.0, np.inf, LAW
    ),
]


class OneDevice(TorchFunctionMode):
    """Refuses what CUDA would: tensors of two devices, the CPU's scalars aside."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name == "any" and args[0].is_meta:  # It has no values, so we choose a path.
            return False
        if name == "__bool__" and args[0].is_meta:
            return True
        given = [*args, *kwargs.values()]
        given += [a for some in given if isinstance(some, list | tuple) for a in some]
        devices = {a.device for a in given if isinstance(a, torch.Tensor) and a.ndim}
        assert len(devices) < 2 or name == "to", f"{name} mixes {devices}"
        return function(*args, **kwargs)


def on_meta(likelihood):
    outputs, observed = random_batch(likelihood)
    has_crps = likelihood.has_crps(observed.map(lambda part: part[0].T))
    return outputs.to("meta"), observed.map(lambda part: part.to("meta")), has_crps


def test_the_watch_notices_a_constant_on_the_cpu():
    with pytest.raises(AssertionError, match="mixes"), OneDevice():
        torch.ones(2, device="meta") * torch.ones(2)


@pytest.mark.parametrize(
    "likelihood", [*TABLE, PointMasses(GRID, np.empty(0), 0.0, 4.0)], ids=describe
)
def test_a_step_stays_on_its_inputs_device(likelihood):
    outputs, observed, has_crps = on_meta(likelihood)
    variance = outputs[:, : likelihood.layout.n_predictors]
    calibration = Calibration(1.5, noise_scale=(1.0,) * likelihood.n_outputs)
    with OneDevice():
        results = [
            *likelihood.loss_and_gradient(outputs, observed),
            likelihood.log_prob(likelihood.calibrated(outputs, calibration), observed),
            likelihood.widened(outputs, variance),
            likelihood.residuals(outputs, observed),
        ]
        if has_crps:
            crps, slopes = likelihood.crps_and_gradient(outputs, observed.value)
            results += slopes(crps)
    assert all(result.is_meta for result in results)


@pytest.mark.parametrize("likelihood", EXPOSED, ids=describe)
def test_so_does_one_with_an_exposure(likelihood):
    outputs, observed, _ = on_meta(likelihood)
    observed = observed._replace(log_exposure=observed.value)
    with OneDevice():
        assert likelihood.loss_and_gradient(outputs, observed)[1].is_meta
