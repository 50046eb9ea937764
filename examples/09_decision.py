"""
From a table to a decision
==========================

From a raw frame to a decision: what delivery time should a courier promise?
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import permutation_importance
from sklearn.metrics import make_scorer, mean_pinball_loss

from sklearn_mlp_mdn import (
    MDNRegressor,
    StatisticRegressor,
    cross_val_predict_dist,
    metrics,
)
from sklearn_mlp_mdn.plotting import (
    ConditionalDensityDisplay,
    DistributionDisplay,
    PITDisplay,
)


def deliveries(n, seed):
    """Simulate trips. One that misses the ferry waits 40 minutes for the next."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "km": rng.uniform(2, 30, n).round(1),
            "route": rng.choice(["road", "ferry"], n, p=[0.6, 0.4]),
            "weather": rng.choice(["dry", "rain", "snow"], n, p=[0.5, 0.3, 0.2]),
            "parcel_kg": np.where(rng.random(n) < 0.1, np.nan, rng.gamma(2, 2, n)),
        }
    )
    severity = X["weather"].map({"dry": 0, "rain": 1, "snow": 3})
    driving = (10 + 1.5 * X["km"]) * rng.lognormal(
        0.03 * severity, 0.05 + 0.02 * severity
    )
    missed = (X["route"] == "ferry") & (rng.random(n) < 0.15 + 0.15 * severity)
    return X, (driving + 40 * missed).rename("minutes")


X, y = deliveries(3000, seed=0)
model = MDNRegressor(hidden_layer_sizes=(64, 64), random_state=0)
figure, axes = plt.subplots(2, 2, figsize=(11, 8), layout="constrained")

# Can its probabilities be trusted? Check them on rows that each fit has not seen.
out_of_fold = cross_val_predict_dist(model, X, y, cv=3)
covered = metrics.interval_coverage(y, out_of_fold, coverage=0.9)
print(f"Out of fold, the 90% intervals cover {covered:.1%}.")
PITDisplay.from_predictions(y, out_of_fold, ax=axes[0, 0])

# What may happen to today's orders, and how bad are the worst 2.5% of outcomes?
today = pd.DataFrame(
    {
        "km": [12, 12, 12],
        "route": ["road", "ferry", "ferry"],
        "weather": ["dry", "dry", "snow"],
        "parcel_kg": [3, np.nan, 3],
    },
    index=["road, dry", "ferry, dry", "ferry, snow"],
)
dist = model.fit(X, y).predict_dist(today)
for name, peaks, masses in zip(today.index, *dist.modes(return_mass=True), strict=True):
    pairs = zip(peaks, masses, strict=True)
    likely = [f"{peak:.0f} minutes ({mass:.0%})" for peak, mass in pairs if mass > 0.02]
    print(f"{name}: {' or '.join(likely)}")
DistributionDisplay.from_predictions(None, dist, names=today.index, ax=axes[0, 1])
answers = pd.DataFrame(dist.summary(), index=today.index)
answers["worst 2.5%"] = dist.expected_shortfall(0.975)


# Each promised minute costs 0.10 in lost sales, and a late parcel costs a refund of 15.
def cost(promise, minutes):
    return 0.1 * promise + 15 * (minutes > promise)


promises = np.arange(15, 150, 5)
answers["promise"] = dist.decide(cost, promises)
print(answers.round().to_string())
chosen = cost(out_of_fold.decide(cost, promises), y).mean()
padded = min(cost(out_of_fold.mean() + pad, y).mean() for pad in range(60))
print(f"An order costs {chosen:.2f}, against {padded:.2f} for the mean plus a margin.")

# What drives the 95th percentile?
X_new, y_new = deliveries(1000, seed=1)
slow = StatisticRegressor(FrozenEstimator(model), statistic=0.95)
pinball = make_scorer(mean_pinball_loss, alpha=0.95, greater_is_better=False)
drivers = permutation_importance(slow, X_new, y_new, scoring=pinball, random_state=0)
axes[1, 0].barh(X.columns, drivers.importances_mean)
ferry = X["route"] == "ferry"
ConditionalDensityDisplay.from_estimator(
    model, X[ferry], y[ferry], feature="km", quantiles=[0.05, 0.95], ax=axes[1, 1]
)

axes[0, 0].set(title="Calibration, out of fold")
axes[0, 1].set(title="Today's orders", xlabel="minutes")
axes[1, 0].set(title="Drivers of the 95th percentile", xlabel="Rise in pinball loss")
axes[1, 1].set(title="By ferry, in dry weather")
plt.show()
