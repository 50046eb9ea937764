"""
Width, depth and activation
===========================

How width, depth and activation change the fit of a plain MLP to one function.

With the identity activation, any number of layers is one affine map: a line.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklearn_mlp_mdn import MLPRegressor

rng = np.random.default_rng(0)
X = np.linspace(-3, 3, 600)[:, None]
y = np.sin(3 * X[:, 0]) + np.abs(X[:, 0]) + X[:, 0] / 2 + rng.normal(0, 0.1, 600)

panels = {
    "Width": [((width,), "relu") for width in (2, 8, 128)],
    "Depth": [((12,) * depth, "relu") for depth in (1, 2, 4)],
    "Activation": [((64, 64), name) for name in ("identity", "relu", "tanh")],
}
figure, axes = plt.subplots(1, 3, figsize=(13, 4), sharey=True, layout="constrained")
for ax, (title, settings) in zip(axes, panels.items(), strict=True):
    ax.scatter(X, y, s=3, color="lightgray")
    for sizes, activation in settings:
        model = MLPRegressor(
            hidden_layer_sizes=sizes,
            activation=activation,
            feature_embedding=None,
            random_state=0,
        ).fit(X, y)
        ax.plot(
            X,
            model.predict(X),
            label=f"{activation} {sizes}: {model.n_parameters_} parameters",
        )
    ax.set(title=title, xlabel="x")
    ax.legend(loc="upper left")

plt.show()
