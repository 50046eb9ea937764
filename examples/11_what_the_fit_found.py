"""
What the fit found
==================

Print a summary of a fit, plot an effect with its interval, and find unfamiliar rows.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sklearn_mlp_mdn import MDNRegressor, inspection
from sklearn_mlp_mdn.plotting import EffectDisplay


def of_age(age):
    return 110 + 0.008 * (age - 20) ** 2


rng, n = np.random.default_rng(0), 800
height = rng.normal(172, 9, n)
X = pd.DataFrame(
    {
        "age": rng.uniform(20, 80, n).round(),
        "smokes": rng.choice(["no", "yes"], n, p=[0.7, 0.3]),
        "height": height.round(),
        "weight": rng.normal(height - 97, 5).round(1),
        "clinic": rng.choice(["east", "north", "west"], n),
    }
)
surplus = X["weight"] - (X["height"] - 97)
pressure = rng.normal(of_age(X["age"]) + 4 * (X["smokes"] == "yes") + surplus, 7)

model = MDNRegressor(random_state=0).fit(X, pressure)
print(inspection.summary(model))

# %%
# In this simulation smoking adds 4 points, and the effect of age is a parabola.
print(inspection.effect(model, X, "smokes"))

figure, ax = plt.subplots(figsize=(6, 4), layout="constrained")
EffectDisplay.from_estimator(model, X, "age", ax=ax)
ages, others = np.linspace(20, 80), (4 * (X["smokes"] == "yes") + surplus).mean()
ax.plot(ages, of_age(ages) + others, "k--", label="the truth")
ax.legend()
plt.show()

# %%
# The last patient's height and weight are each ordinary, but not together.
new = pd.DataFrame(
    {
        "age": [45, 60, 105, 45],
        "smokes": "no",
        "height": [170, 180, 170, 155],
        "weight": [75, 80, 75, 95],
        "clinic": "east",
    }
)
print(new.assign(unfamiliarity=inspection.unfamiliarity(model, new).round(2)))
