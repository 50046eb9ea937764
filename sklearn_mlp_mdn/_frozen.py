"""The constants that loading and prediction read.

Saved models do not hold them, so changing one would change what those models predict.
To retune one, make it a saved field and give earlier formats the value below.
"""

# Beyond the training inputs, the trend is measured over a stride of this share of an
# input's range. It is extrapolated linearly for this many strides, and then
# logarithmically.
STRIDE, STRAIGHT_STRIDES = 0.25, 40.0
# The stride grows, up to threefold, once a range reaches this many times as far from
# the mean on one side as on the other.
ASYMMETRY = 3.0
# Each stride adds this share to a scale, in quadrature. Under a transform or a log link
# all that is added is at most y's whole variance, or the mean would explode.
SCALE_GROWTH, MAX_ADDED_VARIANCE = 0.25, 1.0
# Nor is it more than this in the units of log y, which multiplies a mean by 7.4.
MAX_ADDED_LOG_VARIANCE = 4.0
# The share of a network's noise variance that is taken to be estimation error, if the
# network is far better than the regression.
ESTIMATION_SHARE = 0.3
# So many strides beyond the range, half of the network's fading has taken place.
HALF_FADED = 1 / 3
# The regression's linear terms go on for this many ranges, and so stay within float32.
LINEAR_REACH = 1e4
# A soft bound retreats this many times as fast as the mean approaches.
RETREAT = 3.0
# Beyond this many standard deviations an input grows only logarithmically.
LINEAR_RANGE = 4.0
# A missing value or a new label adds half as much variance if training saw this many.
UNKNOWN_ROWS = 10
# Under a logarithm, a scale is at most this many times the root of y's variance plus
# the row's mean variance. So a component that weighs a quarter is never capped.
# Without the cap, log y with Student-t noise got means of 3 times the greatest y.
LIGHT_SCALE = 2.0
# The ramps of each input with a monotone effect, and the units that combine them.
MONOTONE_PATH = 12, 32
# A column is as likely to matter as not if shuffling it costs this many nats.
RELEVANT_GAIN = 6.0
# A row is unfamiliar if it has this many times the novelty of the 99th percentile.
FOREIGN_NOVELTY = 3.0
# Of a batch so many rows are checked, and this share of unfamiliar ones is drift.
NOVELTY_CHECKED, FOREIGN_SHARE = 200, 0.25
