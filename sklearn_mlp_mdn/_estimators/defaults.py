"""The rules behind every "auto". They look at a table's size and nothing else."""

import math


def n_frequencies(n_rows: int, n_continuous: int) -> int:
    """Four per input; up to 16 where rows are dense, and none beyond 128 inputs."""
    width = max(1, n_continuous)
    dense = min(16, 48 // width, n_rows // (50 * width))
    return max(min(4, 128 // width), dense)


def lasso(n_rows: float, n_inputs: int) -> float:
    """The penalty per row. Among many inputs more are idle, so it sets in sooner."""
    rows_per_input = n_rows / max(1, n_inputs)
    if rows_per_input > (200 if n_inputs > 16 else 32):
        return 0.0
    return min(20.0, max(800 / rows_per_input**2, 25 / rows_per_input)) / n_rows


def wave_lasso(n_rows: float, n_frequencies: int) -> float:
    """The penalty per row on waves, where there are fast ones: the size of noise."""
    return 0.15 / math.sqrt(n_rows) if n_frequencies > 4 else 0.0


def batch_size(n_rows: int) -> int:
    if n_rows < 5000:
        return 64 if n_rows < 2000 else 128
    return 256 if n_rows < 200_000 else 1024


def epochs(steps_per_epoch: int) -> int:
    """150 epochs, held between 2,000 and 12,000 steps and then 10 and 1,000 epochs."""
    steps = min(max(150 * steps_per_epoch, 2000), 12_000)
    return min(max(10, math.ceil(steps / steps_per_epoch)), 1000)


def patience(n_epochs: int) -> int:
    """Long, because much of the gain comes when the learning rate has decayed."""
    return max(10, round(0.35 * n_epochs))


def validation_fraction(n_rows: int) -> float:
    """A tenth, raised to 45 rows, but never over a quarter or 10,000 rows."""
    return min(max(0.1, 45 / n_rows), 0.25, 10_000 / n_rows)
