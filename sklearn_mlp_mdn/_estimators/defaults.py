"""The rules behind every "auto". They look at a table's size and kind, nothing else."""

import math

FMAX, FBUDGET = 4, 128
EPOCHS, MIN_STEPS, MAX_STEPS = 150, 2000, 12000
BATCH = None
PATIENCE = 0.5
VF = 0.1


def n_frequencies(n_continuous: int) -> int:
    return min(FMAX, FBUDGET // max(1, n_continuous))


def batch_size(n_rows: int) -> int:
    return BATCH or (64 if n_rows < 3000 else 256)


def epochs(steps_per_epoch: int) -> int:
    steps = min(max(EPOCHS * steps_per_epoch, MIN_STEPS), MAX_STEPS)
    return max(5, math.ceil(steps / steps_per_epoch))


def patience(n_epochs: int) -> int:
    return max(10, round(PATIENCE * n_epochs))


def validation_fraction(n_rows: int) -> float:
    return min(VF, 10_000 / n_rows)
