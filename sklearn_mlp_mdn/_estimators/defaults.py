"""The rules behind every "auto". They look at a table's size and kind, nothing else."""

import math

FMAX, FBUDGET = 4, 128
EPOCHS, MIN_STEPS, MAX_STEPS = 150, 2000, 12000
BATCH = None
PATIENCE = 0.35
VF, VMIN = 0.1, 45


SP, SPMAX = 800, 20
FLOW = 48


def n_frequencies(n_rows: int, n_continuous: int) -> int:
    width = max(1, n_continuous)
    return max(min(FMAX, FBUDGET // width), min(n_rows // (50 * width), FLOW // width, 16))


def sparsity(n_rows: int, n_inputs: int) -> float:
    strength = min(SPMAX, SP * (n_inputs / n_rows) ** 2)
    return strength / n_rows if strength >= 0.75 else 0.0


def batch_size(n_rows: int) -> int:
    return BATCH or (64 if n_rows < 3000 else 256)


def epochs(steps_per_epoch: int) -> int:
    steps = min(max(EPOCHS * steps_per_epoch, MIN_STEPS), MAX_STEPS)
    return max(5, math.ceil(steps / steps_per_epoch))


def patience(n_epochs: int) -> int:
    return max(10, round(PATIENCE * n_epochs))


def validation_fraction(n_rows: int) -> float:
    return min(max(VF, min(0.25, VMIN / n_rows)), 10_000 / n_rows)
