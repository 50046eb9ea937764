"""Every tuned constant, and the rule behind every "auto".

Other modules read these as ``recipe.NAME`` when they need them, so a benchmark can
switch one rule off. Prediction reads none of them; its constants are in ``_frozen``.
"""

import math
from typing import Any, NamedTuple

import numpy as np

# Reading X

# A column is one-hot encoded if it has at most this many levels, and at most this
# share of its rows are in levels that occur once. Otherwise its levels get effects.
MAX_ONE_HOT, MAX_POOLED_SHARE = 100, 0.1
# Centres and spreads come from a sample of about this many values, or of these rows.
SAMPLE_VALUES, MIN_SAMPLE_ROWS = 2**19, 5000
# In a stream, a column's centre and scale are updated until it has this many values.
SETTLED_VALUES = 100
# With fewer rows than this, a column of distinct values is not taken for an identifier.
MIN_ROWS_FOR_IDENTIFIER = 50
# "36 months" and "60 months" are categories; this many different amounts are not.
MIN_AMOUNTS, MAX_UNITS = 10, 4
# The most codes for "unknown", such as -999, at each end of a column.
MAX_SENTINELS = 3
# Rarer codes are extreme values, which the scaling already ignores.
MIN_SENTINEL_ROWS, MIN_SENTINEL_SHARE = 3, 0.01
# Fewer ordinary values than this may lie close together by chance.
MIN_ORDINARY = 10
# A value is extreme when it lies this many times further from the median than nine
# tenths of the others do. For Gaussian data that is 16 standard deviations.
EXTREME = 10.0

# Starting weights

# A head that starts small predicts y's overall distribution for every row.
HEAD_GAIN = 0.1
# A class that the first rows lack starts at this probability instead of at zero.
MIN_BASE_RATE = 1e-3
# Each input has so many frequencies, drawn with this deviation, in radians for each
# standard deviation of the input.
N_FREQUENCIES, FREQUENCY = 4, 0.6
# A column has a long tail if a tenth of its values lie this many times further from
# the median than half of them do. For a Gaussian it is 2.4.
LONG_TAIL = 3.0
# Any other column's warp is nearly linear over this many median deviations; so is
# that of a column with too few values to tell.
LINEAR_WARP, MIN_WARP_ROWS = 10.0, 10


def n_curves(n_continuous: int) -> int:
    """Return how many learned curves an input gets: 3, but no more than 160 in all."""
    return min(3, 160 // max(1, n_continuous))


# Of many levels, the commonest that have a few rows each get a vector of this length.
MAX_VECTORS, MIN_VECTOR_ROWS, VECTOR_SIZE = 4096, 3, 8
# One row in this many has a column's level hidden, so that the network learns how
# little it knows about a level that is new.
HIDE_ONE_IN = 32
# From a small level's vector and its effect, a network can memorise a row's target.
# Without validation rows to stop that, a level needs this many rows for a vector.
MIN_UNCHECKED_VECTOR_ROWS = 100

# The scale of y

# A network can output about this many standard deviations.
REACH = 20.0
# Extreme values are outliers if they are this many times as far out as all the others.
EXTREME_GAP = 3.0
# A warning names a few values of y that are this many times as far out as all others.
FAR_VALUE_RATIO = 25.0
# A stream's scaling follows its chunks until it rests on this many rows.
SETTLED_ROWS = 100

# What y can be

# A y that is never negative is bounded by 0 if it comes within this share of its range.
NEAR_ZERO = 0.5
# Values on a grid are few if two rows share one as often as among this many.
MAX_GRID_VALUES = 50
# The least count from which a point mass or a bound is inferred. A point mass has that
# many rows beyond this multiple of its neighbours' rows. Between the ends it also has
# this share of all the rows.
MIN_POINT_MASS_ROWS, POINT_MASS_HEIGHT, POINT_MASS_SHARE = 5, 3, 0.05
# The lower limit on k in ``P(y - bound < t) ~ t ** k``.
LEAST_EXPONENT = 0.15
# This share of values, such as imputed ones, may lie off y's grid or levels.
STRAY_SHARE = 0.02
# The probability at which a value outside an inferred support is scored.
OUTSIDE_PROBABILITY = 1e-8

# Several targets


def covariance_rank(n_rows: int, n_targets: int) -> int:
    """Return the number of covariance factors. ``n_targets`` means a full covariance.

    A component gets one output for its correlations per two rows, within limits.
    """
    n_outputs = min(max(45, n_rows // 2), 1000)
    if n_targets * (n_targets - 1) // 2 <= n_outputs:
        return n_targets
    return max(2, n_outputs // n_targets)


def n_components(n_rows: int, n_targets: int) -> int:
    """Return the number of components: 3 for one target, and more for several.

    Several targets may lie near a curve or a surface, which takes many components to
    follow. Each costs time, and has outputs to learn.
    """
    if n_targets == 1:
        return 3
    n_outputs = (n_targets + 1) * (n_targets + 2) / 2
    return min(max(3, round(0.8 * math.sqrt(n_rows / n_outputs))), 12)


# Among several targets a narrow component easily loses its rows, and with no weight it
# stops learning. So a prior, worth this share of the rows, keeps the weights even. It
# decays to 0 over this share of the steps.
UNIFORM_WEIGHTS_PRIOR, UNIFORM_PRIOR_STEPS = 0.3, 2 / 3
# Such components converge only as the learning rate falls. With this many rows, an
# earlier plateau is no sign of overfitting, and training has its full patience.
PATIENT_ROWS = 10_000
# No target is taken to be explained by the others beyond this share of its variance.
LEAST_UNIQUE_SHARE = 1e-6
# The steps of the factor analysis of the residuals.
N_FACTOR_STEPS = 10
# The factors tried for weakening the correlations of a truncated component.
SLACKS = (0.01, 0.03, 0.1, 0.3, 1.0)

# Validation rows

MAX_VALIDATION_ROWS = 10_000
# With fewer distinct rows than this, holding one out would remove a whole pattern.
MIN_DISTINCT_ROWS = 20
# With fewer groups than this, a warning says that intervals may be unreliable.
MIN_GROUPS = 8
# A merged row stands for at most this many times the median number of copies.
MAX_RELATIVE_COPIES = 4
# A lookup table has this many rows for each distinct one, and fewer distinct ones than
# this unless all its columns are categorical.
LOOKUP_REPEATS, LOOKUP_ROWS = 5, 50
# A resample seldom lists a row this many times as often as the average one.
COMMON_ROW_RATIO = 5
# Numbers count as categories if chance would give this many pairs of rows the same X.
LOOKUP_MATCHES = 10
# Where a lookup table has several y for one X, at least this share of the further
# values are listed once, as wrong entries are. A join repeats most of them.
WRONG_ENTRY_SHARE = 0.8
# A numeric column with more distinct values than this counts as continuous.
FEW_VALUES = 12
# An input is autocorrelated if rows this far apart differ in it this many times as much
# as neighbours do.
DISTANT_LAG, SLOW_RATIO = 8, 1.5
# A warm fit needs this share of its usual validation rows to be new to the model.
MIN_UNTRAINED_SHARE = 0.25
# Rows are related if their residuals correlate by this much beyond chance. They are
# then held out in runs of this many times the distance at which that has faded.
RELATED, RUN_REACHES, LEAST_RUNS = 0.15, 8, 4
# Under this many rows, the kept network trains on all of them. This many others each
# hold out this share, which sets the stopping epoch and the calibration.
MAX_FOLDED_ROWS, N_FOLDS, FOLD_FRACTION = 5000, 3, 0.25
# A random split never holds out all the rows of a label that has this many. Rarer
# labels stand for those that new rows will bring.
MIN_KNOWN_LABEL_ROWS = 3
# A frequency table is expanded to at most this many rows.
MAX_EXPANDED_ROWS = 20_000


def validation_fraction(n_rows: int, n_groups: int, is_ordered: bool) -> float:
    """Return the share to hold out: 0.1, or 45 groups, up to 0.25 or 10,000 rows.

    Rows in time order resemble their neighbours, so it takes more of them.
    """
    least = 200 if is_ordered else 45
    return min(max(0.1, least / n_groups), 0.25, MAX_VALIDATION_ROWS / n_rows)


# The length of training

# For each solver, the usual epochs, and the least and the most steps.
LENGTHS = {"adam": (150, 2000, 12_000), "soap": (48, 560, 4000)}
MAX_EPOCHS = 300


def batch_size(n_rows: int, solver: str) -> int:
    if n_rows < 5000:
        return 64 if n_rows < (2000 if solver == "adam" else 500) else 128
    return 256 if n_rows < 200_000 else 1024


def epochs(steps_per_epoch: int, batch_size: int, solver: str) -> int:
    """Return the usual epochs, within limits on the steps and then on the epochs."""
    usual, least, most = LENGTHS[solver]
    steps = min(max(usual * steps_per_epoch, least), most)
    return min(max(10, math.ceil(steps / steps_per_epoch)), MAX_EPOCHS)


def patience(n_epochs: int) -> int:
    """Return the patience. It is long, since much is gained at a low learning rate."""
    return max(10, round(0.35 * n_epochs))


def min_patience(steps_per_epoch: int) -> int:
    """Return the patience early in a run, when SOAP may already overfit noisy rows."""
    return max(5, math.ceil(MIN_PATIENCE_STEPS / steps_per_epoch))


MIN_PATIENCE_STEPS = 35
# Between those two limits, the patience is this share of the epochs up to the best one.
PATIENCE_SHARE = 0.6
# A loss that ends this many nats above its start has diverged.
DIVERGED = 3.0
# That loss is measured on this many rows.
DIVERGENCE_ROWS = 256
# One that fell by this many over the second half of the epochs is still improving.
IMPROVING = 0.01

# The optimiser


def learning_rate(solver: str, is_label: bool) -> float:
    """Return the peak rate. SOAP allows a higher one, most of all in a classifier."""
    if solver == "adam":
        return 0.005
    return 0.018 if is_label else 0.01


def pretrained_rate_factor(n_rows: float) -> float:
    """Return a pretrained trunk's relative rate. Few rows would undo its training."""
    return min(0.3, (n_rows / 800) ** 2)


# Inputs are redundant if there are this many for each independent one.
# Their noise averages out, so training has full patience and is this much longer.
REDUNDANT, REDUNDANT_LENGTH = 16, 2.4


def correlation_rows(n_inputs: int) -> int:
    """Return how many rows the inputs' correlations are estimated on."""
    return min(1024, max(128, 2**18 // n_inputs))


def input_rank(n_independent: float, eigenvalues: Any) -> int:
    """Return in how many directions SOAP moves the weights of redundant inputs.

    It takes equal steps in each, so it overfits as far as they hold noise. The leading
    principal components get a direction each. So do later ones while their variances
    add up to next to nothing, as in a smooth spectrum.
    """
    n_leading = max(3, round(2 * n_independent))
    later = np.pad(eigenvalues[3 * n_leading :], (0, 256))
    return min(n_leading + int((later.cumsum() < 0.02).sum()), 256)


BETAS, EPS = (0.9, 0.95), 1e-8
# The matrices that SOAP rotates take longer steps.
SOAP_RATE_FACTOR = 2.0
# SOAP samples the gradient's covariance, and refreshes its basis, at these intervals.
SOAP_SAMPLING, SOAP_REFRESH = 4, 25
# The weight that earlier samples keep, and the damping in mean eigenvalues.
SOAP_DECAY, SOAP_DAMPING = 0.9, 1e-3
# In a direction with no gradient, the usual epsilon would amplify rounding errors.
SOAP_EPS = 1e-6
# A matrix with more inputs than this is left to Adam.
SOAP_MAX_WIDTH = 384
# The frequencies start low, and so get a higher learning rate.
FREQUENCY_RATE_FACTOR = 10.0
WARM_UP_SHARE = 0.05
# A stream's rate is 1 / sqrt(1 + steps / STREAM_STEPS), after a short warm-up.
STREAM_WARM_UP_STEPS, STREAM_STEPS = 10, 100
# After fit, a stream's rate is reduced in proportion where the median error in a chunk
# is less than this, in standard deviations of y.
FULL_RATE_ERROR = 0.07
# A stream's second moments decay slowly, so that a rare event's step is not shortened.
# A chunk's weight is measured against this many recent chunks.
STREAM_BETAS, STREAM_MEMORY = (0.9, 0.995), 100
# A batch's gradient may be CLIP_FACTOR times as long as a running mean of the recent
# ones, in which the newest has the weight CLIP_RATE.
CLIP_FACTOR, CLIP_RATE = 2.0, 0.1
# Validation sees a running average of the weights, over this share of all the steps,
# or early on over this share of the steps so far.
AVERAGED_SHARE, EARLY_AVERAGED_SHARE = 0.06, 0.2
# In training a standardised target is at most this large, so that its gradient stays
# within float32.
TRAINING_RANGE = 1e6

# The CRPS term: its weight, that of the newest batch in its mean, and the most pairs
# of components, over all targets, that are worth its time.
CRPS_WEIGHT, CRPS_MEAN_RATE, MAX_CRPS_PAIRS = 2.0, 0.1, 400
# Nor is it for correlated targets, if there are more than this.
MAX_CRPS_TARGETS = 10
# It leaves out a row whose components lie within this many scales of a grid's bound.
CRPS_CLEARANCE = 1.5

# The regression

# The log Bayes factor that a curve or the kernel needs: odds of 20 to 1.
EVIDENCE = 3.0
# Curves and the kernel are selected in this round, once their variances are estimated.
# Rounds end when the degrees of freedom have moved by less than this share.
SELECTION_ROUND, MAX_ROUNDS, DOF_TOL = 3, 20, 0.03
# The gain in nats at which the last search stops, and the gain and steps of the others.
FINAL_TOL, ROUGH_SEARCH = 0.003, (0.05, 4)
# The precision with which an intercept or a constant is held to the null model's.
INTERCEPT_PRECISION, CONSTANT_PRECISION = 0.01, 0.5
# A Gram matrix is reused until this share of the rows' curvature has moved among them.
STALE_CURVATURE = 0.05
# Predictors share their axes' variances while their curvatures are within this factor.
SHARED_CURVATURE = 1.5
# The degrees of freedom are at most this share of the rows.
MAX_DOF_SHARE = 0.95
# A few rows dominate y if one holds over this share of the squares about the median.
DOMINANT_ROW_SHARE = 0.2
# Noise that grows along y's tail is nearly constant up to this distance from the
# median, and proportional beyond. The unit is the 90% quantile of those distances.
CONSTANT_NOISE_DISTANCE = 0.3
# An extreme y is predicted if at most this share of its distance is left as an error.
UNEXPLAINED_SHARE = 0.25
# The rounds for the levels' penalties end when no logarithm has moved by this much.
MAX_LEVEL_ROUNDS, PENALTY_TOL = 10, 0.05
# The gain, in nats a row, at which the search for a fold's effects stops.
LEVEL_GAIN = 1e-5
# The regression's scale is at least this share of the step of a rounded y.
LEAST_CELL_SHARE = 1 / 8
# An input is skewed if its median is this far from the middle of its range.
SKEW = 0.2
# More linear inputs than this are replaced by this many principal components.
MAX_LINEAR_TERMS = 500
# The most effects that a level has.
MAX_EFFECTS = 32
# The kernel's lengths are learnt on so many rows and leading outputs, among so many
# inputs at most, in so many steps for each start and then for the best.
KERNEL_ROWS, KERNEL_OUTPUTS, KERNEL_INPUTS, KERNEL_STEPS = 200, 4, 100, (3, 15)
# An inverse length scale a costs penalty * log(1 + (a / negligible) ** 2) nats.
INVERSE_SCALE_PENALTY, NEGLIGIBLE_INVERSE_SCALE = 0.3, 0.05
# The inverse length scales that are tried for one input, and the least that is kept.
SHORT_SCALE_STARTS, UNUSED_INVERSE_SCALE = (3, 10, 30), 0.02
# The kernel's prior variance is at most this many times y's, or the exact Gaussian
# process's if that is greater, as it is for a polynomial. Without noise, the evidence
# would raise it until the features fit every row and swing wildly in between.
MAX_KERNEL_VARIANCE = 100.0
# The number of frequencies among the kernel's random Fourier features.
N_WAVES = 128
# The sandwich estimator for clustered rows uses this many predictors.
SANDWICH_PREDICTORS = 4
# The calibrated noise is taken to include the posterior variance up to this quantile.
USUAL_SHARE = 0.9
# Each nat by which the model beats the regression, per row, cuts that variance by this
# power of e. Between two Gaussians, 2 is the ratio of their noise variances.
POSTERIOR_SHRINK_RATE = 2.0
# Permutation importance is measured on this many rows, each worth at most so many nats.
IMPORTANCE_ROWS, MAX_ROW_GAIN = 1000, 10
# The effect of a missing value or a new label is measured on this many.
UNKNOWN_SAMPLE_ROWS = 400
# Its variance has a part that is proportional to the row's noise. These are the ratios
# tried of that part, on average over the rows, to the constant part.
UNKNOWN_NOISE_RATIOS = 0.0, 1.0, 10.0, 100.0


def n_columns_tried(n_inputs: int) -> int:
    """Return how many columns are permuted. Each takes a pass over all the inputs."""
    return max(8, min(100, 20_000 // n_inputs))


# The posterior that a model keeps has so many terms of each curve that was dropped,
# and penalties on the linear terms that are so many times as weak.
N_RESTORED_TERMS, WEAKER_PENALTY = 3, 4.0
# A posterior of more numbers than this is not kept.
MAX_POSTERIOR_SIZE = 2**20
# The degrees of freedom of two hyperpriors: that which draws the linear effects' pooled
# variance to the expected one, and that which draws each input's to the pooled one.
VARIANCE_PRIOR_DOF = 2.0


# The search for the linear effects' variances starts this many times too high. From
# below it would miss large effects of nearly collinear inputs, such as a difference.
WEAK_START = 1000.0


def logit_weak_start(n_rows: int, n_terms: int) -> float:
    """Return ``WEAK_START`` for logits, which is less with few rows for each term.

    Weakly penalised linear terms would separate such rows, and leave no residual from
    which a curve or a kernel could gain evidence.
    """
    return min(WEAK_START, max(1, n_rows / max(1, n_terms)) ** 2)


def linear_prior_variance(n_terms: int) -> float:
    """Return each linear effect's expected variance. Together they have about 1."""
    return 1 / max(4, n_terms)


def n_shapes(n_continuous: int) -> int:
    """Return the terms in each input's curve: up to 14, and 300 in all, but never 1."""
    count = min(14, 300 // max(1, n_continuous))
    return count if count > 1 else 0


def regression_rows(n_terms: int, n_predictors: int, n_visits: int) -> int:
    """Return how many rows the regression uses, which bounds its memory and time."""
    affordable = max(2**18 // n_predictors, n_visits // 40)
    return max(100, min(affordable, 2**22 // (n_terms + 8 * n_predictors)))


# The most that an exposure's law may narrow amounts, and the powers that it may have.
MAX_NARROWING, AMOUNT_POWERS, COUNT_POWERS = 4.0, (0.0, 1.0), (-1.0, 3.0)

# The network beside the regression

# Besides 1, the shares of the way from the regression to the network that are tried.
NETWORK_SHARES = (0.75, 0.5, 0.25, 0.0)
# What the network has to gain in nats, over one set of validation rows. It is more than
# a curve's, because those rows have also chosen the epoch and the calibration.
NETWORK_EVIDENCE = 3.5
# With no rows to judge it by, a classifier's network moves a logit by at most this.
# That breaks the regression's ties, and costs a row at most twice as many nats.
UNVALIDATED_LOGIT = 0.1
# The steps towards the observed totals of events, and of a mixture's components.
EVENT_STEPS, COMPONENT_STEPS = 3, 8
# y moves towards its total by at most this many scales. Under a logarithm, the total
# moves a plain regression only if that is off by this many standard errors.
MAX_STRETCH, TOTAL_EVIDENCE = 0.25, 2.0
# The range of a logarithm's skew.
SKEWS = -1.5, 4.0


def share_cost(share: float) -> float:
    """Return minus the log prior of a network's share, which favours a blend."""
    return 30 * (share - 0.65) ** 2


# Regularisers

# Weight decay where nothing adapts it; and where something does, the least.
PLAIN_WEIGHT_DECAY, LEAST_WEIGHT_DECAY = 0.01, 0.1
# What full regularisation adds. Dropout below the least rate is not worth its time.
MAX_DROPOUT, MAX_ADDED_WEIGHT_DECAY, LEAST_DROPOUT = 0.35, 0.5, 0.005
FULL_REGULARIZATION_AT, FULL_REGULARIZATION_ROWS, FULL_REGULARIZATION_ROWS_PER_INPUT = (
    0.35,
    1000,
    200,
)


def regularization(unexplained: float, n_rows: float, n_inputs: int) -> float:
    """Return the strength, from 0 to 1. It grows with noise, and falls with rows."""
    few = min(FULL_REGULARIZATION_ROWS, FULL_REGULARIZATION_ROWS_PER_INPUT * n_inputs)
    return min(1.0, unexplained / FULL_REGULARIZATION_AT) * min(1.0, few / n_rows)


# The lasso's penalty on the inputs' gates, relative to that on their weights.
GATE_PENALTY = 1.5
# Correlated inputs count as this many times the independent ones that they are worth.
CORRELATION_ALLOWANCE = 3.0


def lasso(n_rows: float, n_inputs: float) -> float:
    """Return the penalty per row for a wide table, most of whose inputs are noise."""
    if n_rows > 20 * n_inputs:
        return 0.0
    return min(0.02, min(20.0, 200 * (n_inputs / n_rows) ** 2) / n_rows)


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
    """Return a class's pseudo-count. Of two classes, one without rows gets 1."""
    return 2 / n_classes * (1 + n_rows_of_class / 4) ** -0.5


CLASS_TEMPERATURE = SearchRange(0.25, 1000.0, 0.05, prior_weight=1.0)
MIXTURE_SCALE_FACTOR = SearchRange(0.25, 32.0, 0.05, prior_weight=8.0)
MIXTURE_TEMPERATURE = SearchRange(0.5, 4.0, 0.15)
SINGLE_SCALE_FACTOR = SearchRange(0.25, 32.0, 0.05, prior_weight=6.0)
SINGLE_FLOOR_FACTOR = SearchRange(1.0, 1e6, 0.2, prior_weight=2.0)
COUNT_SCALE_FACTOR = SearchRange(0.5, 32.0, 0.05, prior_weight=2.0)
BASE_SCALE_FACTOR = SearchRange(0.5, 32.0, 0.05)
# Without validation rows, constant noise is estimated on this many training rows.
NOISE_ROWS = 20_000
# What follows training is judged on this many rows.
SAMPLE_ROWS = 1000
# The rows for the null model's loss in training and in the report, for the reported
# coverage, and for the agreement of the blend with the regression.
NULL_ROWS, REPORT_ROWS, COVERAGE_ROWS, AGREEMENT_ROWS = 2048, 10_000, 400, 500
# How often the calibration is fitted in the course of a run.
N_CALIBRATIONS = 15
# How many steps the search may take after one epoch.
MAX_SEARCH_STEPS = 50
# A row's loss counts only logarithmically this far above the median row's, in nats,
# so that one gross outlier decides neither the calibration nor the best epoch. Among
# many rows one weighs less, and the range grows so that rare large errors count.
LOSS_RANGE, LOSS_RANGE_PER_ROW = 50.0, 0.1
# The least constant noise, as a share of y's standard deviation.
MIN_NOISE = 1e-3
# In a stream, the noise estimate so far counts as this many rows.
NOISE_PRIOR_WEIGHT = 100

# Warnings

# The warning of spikes needs this share of rows to sit under one.
SPIKED_SHARE = 0.05
# Among this many rows, a point mass that none has is suspect.
POINT_MASS_ROWS = 50
# A mean is suspect past this multiple of the largest y.
MEAN_OVER_LARGEST = 2.0

# Draws of the mean

# The error of the network, as a share of its distance from the regression.
NETWORK_BIAS = 0.5
