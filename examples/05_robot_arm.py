"""
Inverse kinematics
==================

Predict the two joint angles that put a robot's hand at a goal. Two poses reach it, so
the distribution has two modes. A cost function chooses between them.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklearn_mlp_mdn import MDNRegressor
from sklearn_mlp_mdn.datasets import make_robot_arm


def joints(angles):
    """Return the shoulder, the elbow and the hand as complex numbers."""
    return np.cumsum([0, *(np.exp(1j * np.cumsum(angles)) * [0.8, 0.5])])


X, y = make_robot_arm(3000, random_state=0)
model = MDNRegressor(covariance_type="full", random_state=0).fit(X, y)
goal, pose_now = 0.9 + 0.3j, np.array([0.0, 0.5])
dist = model.predict_dist([[goal.real, goal.imag]])
candidates = dist.modes()[0][:2]


def cost(action, poses):
    """Cost 1 if the action is far from the true pose, plus a little for movement."""
    missed = np.linalg.norm(poses - action, axis=1) > 0.3
    return missed + 0.2 * np.abs(action - pose_now).sum()


options = np.vstack([candidates, dist.mean()])
choice = dist.decide(cost, options)[0]

figure, ax = plt.subplots(figsize=(6, 5), layout="constrained")
for name, angles in zip(["first mode", "second mode", "mean"], options, strict=True):
    arm, chosen = joints(angles), np.array_equal(angles, choice)
    print(f"{name:<12} angles {angles.round(2)} misses by {abs(arm[-1] - goal):.3f}")
    ax.plot(
        arm.real,
        arm.imag,
        "o-",
        linewidth=5 if chosen else 2,
        label=name + ", chosen" * chosen,
    )
ax.scatter(
    goal.real, goal.imag, marker="*", s=300, color="black", zorder=3, label="goal"
)
ax.set_aspect("equal")
ax.legend()

plt.show()
