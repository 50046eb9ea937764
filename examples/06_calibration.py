"""
Calibration and conformal regions
=================================

Calibration, an ensemble and conformal regions on the diabetes table.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

from sklearn_mlp_mdn import ConformalRegressor, MDNRegressor, metrics
from sklearn_mlp_mdn.plotting import CoverageDisplay, LossCurveDisplay, PITDisplay

X, X_test, y, y_test = train_test_split(
    *load_diabetes(return_X_y=True), test_size=0.35, random_state=0
)
models = {
    "no early stopping": MDNRegressor(early_stopping=False, random_state=0),
    "defaults": MDNRegressor(random_state=0),
    "five members": MDNRegressor(n_members=5, random_state=0),
}
figure, axes = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
print(f"{'':<18} {'CRPS':>6} {'90% region covers':>18} {'its size':>9}")


def report(name, region, crps=""):
    covered = region.contains(y_test).mean()
    print(f"{name:<18} {crps:>6} {covered:>18.0%} {region.size.mean():>9.0f}")


for name, model in models.items():
    dist = model.fit(X, y).predict_dist(X_test)
    report(name, dist.hdr(0.9), round(metrics.crps(y_test, dist), 1))
    CoverageDisplay.from_predictions(y_test, dist, name=name, ax=axes[0])
conformal = ConformalRegressor(
    models["defaults"], calibration_fraction=0.3, random_state=0
)
report("conformal", conformal.fit(X, y).predict_region(X_test, 0.9))

noise, doubt = dist.variance_parts()
share = np.mean(doubt / (noise + doubt))
print(f"The members' disagreement is {share:.0%} of the variance.")
PITDisplay.from_estimator(models["five members"], X_test, y_test, ax=axes[1])
LossCurveDisplay.from_estimator(models["defaults"], ax=axes[2])
axes[1].set_title("five members")
axes[2].set_title("defaults")

plt.show()
