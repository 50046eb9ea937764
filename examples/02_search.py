"""
Searching over components and depth
===================================

A search over the number of components and the depth, on Bishop's inverse sine.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_mlp_mdn import MDNRegressor
from sklearn_mlp_mdn.datasets import make_inverse_sine

X, y = make_inverse_sine(1000, random_state=0)
components, depths = [1, 2, 3, 5], [0, 1, 2]
model = Pipeline([("scale", StandardScaler()), ("mdn", MDNRegressor(random_state=0))])
grid = {
    "mdn__hidden_layer_sizes": [(32,) * depth for depth in depths],
    "mdn__n_components": components,
}
search = GridSearchCV(model, grid, cv=2, n_jobs=2).fit(X, y)
print("Best:", search.best_params_)

scores = search.cv_results_["mean_test_score"].reshape(len(depths), len(components))
figure, ax = plt.subplots(figsize=(6, 3.8), layout="constrained")
figure.colorbar(ax.imshow(scores, cmap="YlGn"), label="Held-out log-likelihood")
for (row, column), score in np.ndenumerate(scores):
    ax.text(
        column, row, f"{score:.2f}", ha="center", va="center", backgroundcolor="white"
    )
ax.set_xticks(range(len(components)), components)
ax.set_yticks(range(len(depths)), depths)
ax.set(xlabel="Components", ylabel="Hidden layers")

plt.show()
