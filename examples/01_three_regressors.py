"""
Three regressors on two branches
================================

For x = y², y has two branches. The plots show the density that each regressor predicts.
"""

import matplotlib.pyplot as plt

from sklearn_mlp_mdn import HeteroscedasticRegressor, MDNRegressor, MLPRegressor
from sklearn_mlp_mdn.datasets import make_two_branches
from sklearn_mlp_mdn.plotting import ConditionalDensityDisplay

X, y = make_two_branches(1000, random_state=0)
X_test, y_test = make_two_branches(1000, random_state=1)

figure, axes = plt.subplots(1, 3, figsize=(12, 3.8), sharey=True, layout="constrained")
for ax, regressor in zip(
    axes, [MLPRegressor, HeteroscedasticRegressor, MDNRegressor], strict=True
):
    model = regressor(random_state=0).fit(X, y)
    ConditionalDensityDisplay.from_estimator(model, X, y, modes=True, ax=ax)
    ax.set_title(f"{regressor.__name__}: NLL {-model.score(X_test, y_test):.2f}")

plt.show()
