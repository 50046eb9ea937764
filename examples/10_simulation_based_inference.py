"""
Simulation-based inference
==========================

Run a simulator, train a model to predict its parameters from its outputs, and draw
from the posterior for one observation. The simulator is the two moons of Lueckmann et
al. (2021, arXiv 2101.04653), whose exact posterior can be sampled for comparison.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklearn_mlp_mdn import MDNRegressor

rng = np.random.default_rng(0)
turn = np.array([[1, -1], [1, 1]]) / np.sqrt(2)


def noise(n):
    """Return points scattered about half a circle."""
    angle, radius = rng.uniform(-np.pi / 2, np.pi / 2, n), rng.normal(0.1, 0.01, n)
    return np.column_stack([radius * np.cos(angle) + 0.25, radius * np.sin(angle)])


def simulate(theta):
    along, across = (theta @ turn).T
    return noise(len(theta)) + np.column_stack([-np.abs(along), across])


# %%
# The parameters are the targets, and the prior's bounds are their support.
theta = rng.uniform(-1, 1, (1500, 2))
model = MDNRegressor(target_support=(-1, 1), random_state=0)
model.fit(simulate(theta), theta)

observed = np.array([[0.0, 0.0]])
draws = model.sample(observed, 2000, random_state=0)[0]

# %%
# For the exact posterior, invert the simulator with new noise and a random sign.
turned = observed - noise(2000)
turned[:, 0] *= rng.choice([-1, 1], len(turned))
exact = turned @ turn.T

figure, axes = plt.subplots(
    1, 2, figsize=(8, 4), sharex=True, sharey=True, layout="constrained"
)
titles = "Exact posterior", f"MDNRegressor, {model.n_components_} components"
for ax, points, title in zip(axes, (exact, draws), titles, strict=True):
    ax.scatter(*points.T, s=2, alpha=0.4)
    ax.set(title=title, xlabel=r"$\theta_1$", aspect="equal")
axes[0].set_ylabel(r"$\theta_2$")

plt.show()
