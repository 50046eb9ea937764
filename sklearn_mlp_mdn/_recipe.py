"""Every tuned constant, and the rule behind every "auto".

Other modules read these as ``recipe.NAME`` when they need them, so a benchmark can
switch one rule off.
"""

import math
from typing import NamedTuple

# Starting weights

# A head that starts small predicts y's overall distribution for every row.
HEAD_GAIN = 0.1
# Frequencies are in radians per standard deviation of the input. The first few are
# drawn around zero; any others climb geometrically to the highest.
N_SLOW_FREQUENCIES, SLOW_FREQUENCY, HIGHEST_FREQUENCY = 4, 1.9, 32.0


def n_frequencies(n_rows: int, n_continuous: int) -> int:
    """Four per input; up to 16 where rows are dense, and none beyond 128 inputs."""
    width = max(1, n_continuous)
    dense = min(16, 48 // width, n_rows // (50 * width))
    return max(min(4, 128 // width), dense)


# The scale of y

# A network can output about this many standard deviations. Where X explains a group of
# at least MIN_OUTLIER_GROUP targets beyond that, the scale grows to bring them in.
REACH, MIN_OUTLIER_GROUP = 20.0, 6
# A stream's scaling follows its chunks until it rests on this many rows.
SETTLED_ROWS = 100

# Validation rows

MAX_VALIDATION_ROWS = 10_000
# With fewer distinct rows than this, holding one out would remove a whole pattern.
MIN_DISTINCT_ROWS = 20
# Rows with an outlying input all train, unless they are more than this share.
MAX_OUTLIER_SHARE = 0.1
# A merged row stands for at most this many times the median number of copies.
MAX_RELATIVE_COPIES = 4
# Inputs recur by nature if this share of the rows has a twin with another target, or
# if the distinct inputs fill this share of the grid of their columns' values.
RECURRING_SHARE = 0.25
# Two rows can have a target in common by chance if this share of the rows has it.
COMMON_TARGET_SHARE = 0.02


def validation_fraction(n_rows: int, n_groups: int) -> float:
    """A tenth, raised to 45 groups, but never over a quarter or 10,000 rows."""
    return min(max(0.1, 45 / n_groups), 0.25, MAX_VALIDATION_ROWS / n_rows)


# The length of training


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


# A loss that ends this many nats above its start has diverged.
DIVERGED = 3.0
# One that fell by this many over the second half of the epochs is still improving.
IMPROVING = 0.01

# The optimiser

BETAS, EPS = (0.9, 0.95), 1e-8
WARM_UP_SHARE = 0.05
# A stream's rate is 1 / sqrt(1 + steps / STREAM_STEPS), after a short warm-up.
STREAM_WARM_UP_STEPS, STREAM_STEPS = 10, 100
# A batch's gradient may be CLIP_FACTOR times as long as a running mean of the recent
# ones, in which the newest has the weight CLIP_RATE.
CLIP_FACTOR, CLIP_RATE = 2.0, 0.1
# Validation sees a running average of the weights, over this share of all the steps,
# or early on over this share of the steps so far.
AVERAGED_SHARE, EARLY_AVERAGED_SHARE = 0.03, 0.2
# In training a standardised target is at most this large, so that its gradient stays
# within float32.
TRAINING_RANGE = 1e4

# Regularisers

# The strongest lasso per row that the loss can outweigh. A label holds few nats.
MAX_LASSO, MAX_LASSO_FOR_LABELS = 0.15, 0.02
# Under the lasso, gates bear a greater penalty and learn faster, so that they close
# before the network has fitted the noise behind them.
GATE_PENALTY, GATE_RATE_FACTOR = 1.5, 4.0
# The greatest jitter, in gaps between rows; and a bound on it in standard deviations.
JITTER_GAPS, MAX_JITTER = 5.0, 1.0
# A row moves by u**power of that, with u uniform. A mixture answers rare jitter with a
# heavier tail, where one component would widen. Probabilities have no peak to protect.
JITTER_POWER_FOR_MIXTURES, JITTER_POWER_FOR_LABELS = 40, 5


def lasso(n_rows: float, n_inputs: int) -> float:
    """The penalty per row. Among many inputs more are idle, so it sets in sooner."""
    rows_per_input = n_rows / max(1, n_inputs)
    if rows_per_input > (200 if n_inputs > 16 else 32):
        return 0.0
    return min(20.0, max(800 / rows_per_input**2, 25 / rows_per_input)) / n_rows


def wave_lasso(n_rows: float, n_frequencies: int) -> float:
    """The penalty per row on waves, where there are fast ones: the size of noise."""
    return 0.15 / math.sqrt(n_rows) if n_frequencies > N_SLOW_FREQUENCIES else 0.0


# Calibration


class SearchRange(NamedTuple):
    """The bounds of one factor c, and the search's step in log c.

    The validation rows also chose the epoch, so they understate the loss. Over n rows
    the search therefore minimises ``loss - log(c) * prior_weight / (n + W)``, where W
    is the sum of all the factors' prior weights.
    """

    least: float
    most: float
    step: float
    prior_weight: float = 0.0


CLASS_TEMPERATURE = SearchRange(0.25, 32.0, 0.05, prior_weight=1.0)
MIXTURE_SCALE_FACTOR = SearchRange(0.25, 32.0, 0.05, prior_weight=8.0)
MIXTURE_TEMPERATURE = SearchRange(0.5, 4.0, 0.15)
SINGLE_SCALE_FACTOR = SearchRange(0.25, 32.0, 0.05, prior_weight=6.0)
SINGLE_FLOOR_FACTOR = SearchRange(1.0, 1e6, 0.2, prior_weight=2.0)
COUNT_SCALE_FACTOR = SearchRange(0.5, 32.0, 0.05, prior_weight=2.0)
# Behind point masses, caution would inflate a log-normal's mean, exp(m + s**2 / 2).
BASE_SCALE_FACTOR = SearchRange(0.5, 32.0, 0.05)
# How many steps the search may take after one epoch.
MAX_SEARCH_STEPS = 50
# A row's loss counts only logarithmically this far above the median row's, in nats,
# so that one gross outlier decides neither the calibration nor the best epoch. Among
# many rows one weighs less, and the range grows to let rare large errors be heard.
LOSS_RANGE, LOSS_RANGE_PER_ROW = 50.0, 0.1
# A mixture also aims at this coverage. Missing it by 3 points costs 0.07 nats, and
# the aim is raised as if COVERAGE_PRIOR_WEIGHT more rows had all been inside.
COVERAGE, COVERAGE_PENALTY, COVERAGE_PRIOR_WEIGHT = 0.9, 80.0, 10
# The width, in standard scores, of the soft edge at which a row counts as outside.
COVERAGE_SOFTNESS = 0.15
# No row is held out from all members, so this is a rule: their disagreement supplies
# part of the widening, and a factor c > 1 becomes c ** (n_members ** -POOLING_POWER).
POOLING_POWER = 0.25
# The least constant noise, as a share of y's standard deviation.
MIN_NOISE = 1e-3
# In a stream, the noise estimate so far counts as this many rows.
NOISE_PRIOR_WEIGHT = 100
