"""Every tuned constant, and the rule behind every "auto".

Other modules read these as ``recipe.NAME`` when they need them, so a benchmark can
switch one rule off.
"""

import math
from typing import Any, NamedTuple

# Starting weights

# A head that starts small predicts y's overall distribution for every row.
HEAD_GAIN = 0.1
# Frequencies are in radians per standard deviation of the input. The first few are
# drawn around zero; any others climb geometrically to the highest.
N_SLOW_FREQUENCIES, SLOW_FREQUENCY, FAST_FREQUENCIES = 4, 0.6, (3.8, 32.0)
# A column has a long tail if a tenth of its values lie this many times further from
# the median than half of them do. For a Gaussian it is 2.4.
LONG_TAIL = 3.0
# Any other column's warp is nearly linear over this many median deviations; so is
# that of a column with too few values to tell.
LINEAR_WARP, MIN_WARP_ROWS = 10.0, 10


def n_frequencies(n_rows: int, n_continuous: int) -> int:
    """The slow ones, and up to 12 fast ones where rows are dense."""
    width = max(1, n_continuous)
    return N_SLOW_FREQUENCIES + max(0, min(16, 48 // width, n_rows // (50 * width)) - 4)


def n_curves(n_continuous: int) -> int:
    """Three for each input, but no more than 160 in all."""
    return min(3, 160 // max(1, n_continuous))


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


def validation_fraction(n_rows: int, n_groups: int, is_ordered: bool) -> float:
    """A tenth, raised to 45 groups, but never over a quarter or 10,000 rows.

    Rows in time order resemble their neighbours, so it takes more of them.
    """
    least = 200 if is_ordered else 45
    return min(max(0.1, least / n_groups), 0.25, MAX_VALIDATION_ROWS / n_rows)


# The length of training


def batch_size(n_rows: int, solver: str) -> int:
    if n_rows < 5000:
        return 64 if n_rows < (2000 if solver == "adam" else 500) else 128
    return 256 if n_rows < 200_000 else 1024


# SOAP takes this share of Adam's steps.
SOAP_STEP_SHARE = 0.6


def epochs(steps_per_epoch: int, solver: str) -> int:
    """150 epochs, held between 2,000 and 12,000 steps and then 10 and 1,000 epochs."""
    steps: float = min(max(150 * steps_per_epoch, 2000), 12_000)
    steps *= SOAP_STEP_SHARE if solver == "soap" else 1
    return min(max(10, math.ceil(steps / steps_per_epoch)), 1000)


def patience(n_epochs: int) -> int:
    """Long, because much of the gain comes when the learning rate has decayed."""
    return max(10, round(0.35 * n_epochs))


def least_patience(n_epochs: int) -> int:
    """SOAP overfits a noisy table early, and then there is less to wait for."""
    return max(10, round(0.2 * n_epochs))


# A loss that ends this many nats above its start has diverged.
DIVERGED = 3.0
# One that fell by this many over the second half of the epochs is still improving.
IMPROVING = 0.01

# The optimiser


def learning_rate(solver: str, is_label: bool) -> float:
    """SOAP bears longer steps, most of all where no small scale has to be hit."""
    if solver == "adam":
        return 0.005
    return 0.015 if is_label else 0.01


BETAS, EPS = (0.9, 0.95), 1e-8
# The matrices that SOAP rotates take longer steps.
SOAP_RATE_FACTOR = 2.0
# SOAP samples the gradient's covariance and renews its basis every so many steps.
SOAP_SAMPLING, SOAP_RENEWAL = 4, 40
# The weight that earlier samples keep, and the damping in mean eigenvalues.
SOAP_DECAY, SOAP_DAMPING = 0.9, 1e-3
# In a direction with no gradient, Adam's own epsilon would let rounding errors steer.
SOAP_EPS = 1e-6
# A matrix with more inputs than this is left to Adam.
SOAP_MAX_WIDTH = 384
# Gates learn faster, so that they close before the network has fitted the noise behind
# them; and frequencies, so that they can climb from their slow start.
GATE_RATE_FACTOR, FREQUENCY_RATE_FACTOR = 10.0, 10.0
WARM_UP_SHARE = 0.05
# A stream's rate is 1 / sqrt(1 + steps / STREAM_STEPS), after a short warm-up.
STREAM_WARM_UP_STEPS, STREAM_STEPS = 10, 100
# A batch's gradient may be CLIP_FACTOR times as long as a running mean of the recent
# ones, in which the newest has the weight CLIP_RATE.
CLIP_FACTOR, CLIP_RATE = 2.0, 0.1
# Validation sees a running average of the weights, over this share of all the steps,
# or early on over this share of the steps so far.
AVERAGED_SHARE, EARLY_AVERAGED_SHARE = 0.06, 0.2
# In training a standardised target is at most this large, so that its gradient stays
# within float32.
TRAINING_RANGE = 1e4

# The CRPS term: its weight, that of the newest batch in its mean, and the most pairs
# of components, over all targets, that are worth its time.
CRPS_WEIGHT, CRPS_MEAN_RATE, MAX_CRPS_PAIRS = 2.0, 0.1, 400

# The polynomial

# It may take over once this share of the epochs has run, or once patience has; then
# also if its validation loss is up to this many nats worse than the network's.
RIVAL_SHARE, RIVAL_MARGIN = 1 / 3, 0.05
# A run of fewer steps was cut short on purpose, and is left alone.
RIVAL_LEAST_STEPS = 100
# Where it does not take over, it may supply one of these shares of the prediction.
# Over n validation rows, a share s is held to cost SHARE_PRIOR (s - USUAL_SHARE)² / n.
RIVAL_SHARES, USUAL_SHARE, SHARE_PRIOR = (0.15, 0.3, 0.45, 0.6), 0.35, 30.0
# Penalties per row, in mean variances of the terms.
RIDGE_PENALTIES = tuple(10 ** (power / 3) for power in range(-33, 10))
# A higher degree has to lower the left-out error by this share.
DEGREE_MARGIN = 0.02
# Multiples of fitted class indicators that are tried as logits.
LOGIT_GAINS = tuple(2 ** (power / 2) for power in range(13))


def degree(n_rows: int, n_continuous: int) -> int:
    """The highest up to 3 that has no more terms than rows, and at most 700."""
    fits = [d for d in (2, 3) if math.comb(n_continuous + d, d) <= min(n_rows, 700)]
    return max(fits, default=1) if n_continuous else 1


def ridge_rows(n_terms: int) -> int:
    """How many rows a polynomial is fitted on, to bound its time and memory."""
    return min(20_000, 2**23 // n_terms, max(1500, 2**31 // n_terms**2)) + 2


# Beyond the training inputs

# The trend is measured over a stride of this share of an input's range. It goes on
# straight for this many strides, and then logarithmically.
STRIDE, STRAIGHT_STRIDES = 0.25, 40.0
# Each stride adds this share of a scale to it, in quadrature. The addition is at most
# y's whole variance, or a log-normal's mean would explode.
SCALE_GROWTH, MAX_ADDED_VARIANCE = 0.5, 1.0

# Regularisers

# Weight decay where nothing adapts it; and where something does, the least.
PLAIN_WEIGHT_DECAY, LEAST_WEIGHT_DECAY = 0.01, 0.1
# What full restraint adds. Dropout below the least rate is not worth its time.
MAX_DROPOUT, MAX_ADDED_WEIGHT_DECAY, LEAST_DROPOUT = 0.35, 0.5, 0.005
FULL_RESTRAINT_AT, FULL_RESTRAINT_ROWS, FULL_RESTRAINT_ROWS_PER_INPUT = 0.35, 1000, 200


def restraint(unexplained: float, n_rows: float, n_inputs: int) -> float:
    """Full where 35% of y is unexplained. More rows, or denser ones, need less."""
    few = min(FULL_RESTRAINT_ROWS, FULL_RESTRAINT_ROWS_PER_INPUT * n_inputs)
    return min(1.0, unexplained / FULL_RESTRAINT_AT) * min(1.0, few / n_rows)


# The strongest lasso per row that the loss can outweigh. A label holds few nats.
MAX_LASSO, MAX_LASSO_FOR_LABELS = 0.15, 0.02
# Gates bear a greater penalty than weights.
GATE_PENALTY = 1.5
# Correlated inputs count as this many times the independent ones that they are worth.
CORRELATION_ALLOWANCE = 3.0
# The penalty on the deviation of a mixture's logits, in units of the noise in their
# gradient, 1 / sqrt(rows); and the deviation at which its force has halved.
SHARE_PENALTY, SHARE_DEVIATION = 1.0, 0.5


def lasso(n_rows: float, n_inputs: float) -> float:
    """The penalty per row. Among many inputs more are idle, so it sets in sooner."""
    rows_per_input = n_rows / max(1, n_inputs)
    if rows_per_input > (200 if n_inputs > 16 else 32):
        return 0.0
    return min(20.0, max(800 / rows_per_input**2, 25 / rows_per_input)) / n_rows


def lasso_size(spread: float) -> float:
    """A rare flag needs a large weight for a small effect, so it pays less for it."""
    return min(1.0, max(0.25, 2 * spread))


def wave_lasso(n_rows: float, n_frequencies: int) -> float:
    """The penalty per row on waves, where there are fast ones: the size of noise."""
    return 0.15 / math.sqrt(n_rows) if n_frequencies > N_SLOW_FREQUENCIES else 0.0


# Calibration


class SearchRange(NamedTuple):
    """The bounds of one factor c, and the search's step in log c.

    The search leans to a larger c, by as much as ``prior_weight`` rows could tell.
    """

    least: float
    most: float
    step: float
    prior_weight: float = 0.0


def imagined_rows(n_rows_of_class: Any, n_classes: int) -> Any:
    """For one of two classes, a whole row if it has none, and less as it has more."""
    return 2 / n_classes * (1 + n_rows_of_class / 4) ** -0.5


CLASS_TEMPERATURE = SearchRange(0.25, 1000.0, 0.05, prior_weight=1.0)
MIXTURE_SCALE_FACTOR = SearchRange(0.25, 32.0, 0.05, prior_weight=8.0)
MIXTURE_TEMPERATURE = SearchRange(0.5, 4.0, 0.15)
SINGLE_SCALE_FACTOR = SearchRange(0.25, 32.0, 0.05, prior_weight=6.0)
SINGLE_FLOOR_FACTOR = SearchRange(1.0, 1e6, 0.2, prior_weight=2.0)
COUNT_SCALE_FACTOR = SearchRange(0.5, 32.0, 0.05, prior_weight=2.0)
BASE_SCALE_FACTOR = SearchRange(0.5, 32.0, 0.05)
# Under a logarithm, a scale is at most this many times the root of y's variance plus
# the row's mean variance. So a component that weighs a quarter is never capped.
LIGHT_SCALE = 2.0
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
# Constant noise has its variance raised by this much over the number of independent
# rows, less what it would be if all the rows were.
NOISE_CAUTION = 6.0
# The least constant noise, as a share of y's standard deviation.
MIN_NOISE = 1e-3
# In a stream, the noise estimate so far counts as this many rows.
NOISE_PRIOR_WEIGHT = 100
