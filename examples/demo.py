"""
Network against polynomial
==========================

Search over components and depth on two problems, and compare with polynomial features.
"""

from pathlib import Path

import matplotlib.pyplot as plt
from scipy.stats import norm
from sklearn.datasets import load_diabetes
from sklearn.linear_model import BayesianRidge
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from sklearn_mlp_mdn import MDNRegressor, MLPRegressor, predict_dist
from sklearn_mlp_mdn.datasets import make_two_branches
from sklearn_mlp_mdn.plotting import ConditionalDensityDisplay


def compare(name, X, y):
    X, X_test, y, y_test = train_test_split(X, y, random_state=0)
    model = Pipeline(
        [("scale", StandardScaler()), ("mdn", MDNRegressor(random_state=0))]
    )
    grid = {"mdn__n_components": [1, 3], "mdn__hidden_layer_sizes": [(64,), (64, 64)]}
    search = GridSearchCV(model, grid, cv=2, n_jobs=2).fit(X, y)

    baseline = make_pipeline(StandardScaler(), PolynomialFeatures(), BayesianRidge())
    degrees = GridSearchCV(baseline, {"polynomialfeatures__degree": [1, 2, 3]})
    mean, std = degrees.fit(X, y).best_estimator_.predict(X_test, return_std=True)

    dist = predict_dist(search, X_test[:1])
    print(f"\n{name}: chose {search.best_params_}")
    print(f"  held-out NLL, network:    {-search.score(X_test, y_test):6.2f}")
    print(f"  held-out NLL, polynomial: {-norm.logpdf(y_test, mean, std).mean():6.2f}")
    print(f"  one row's y: {y_test[0]:.2f}")
    print(f"  its 5, 50 and 95% quantiles: {dist.ppf([0.05, 0.5, 0.95])[0].round(2)}")
    print(f"  five draws: {dist.sample(5, random_state=0)[0].round(2)}")
    return search


X, y = make_two_branches(1000, noise=0.2, random_state=0)
search = compare("x = y² + noise", X, y)
compare("diabetes", *load_diabetes(return_X_y=True))

figure, (left, right) = plt.subplots(
    1, 2, figsize=(9, 3.4), sharex=True, sharey=True, layout="constrained"
)
grid = ConditionalDensityDisplay.from_estimator(search, X, y, ax=right).x_grid
left.scatter(X, y, s=4, color="black", alpha=0.3, linewidths=0)
point = MLPRegressor(random_state=0).fit(X, y)
left.plot(grid, point.predict(grid[:, None]), "tab:red")
left.set(title="A point regressor's mean", xlabel="x", ylabel="y")
right.set(title="MDNRegressor's density", xlabel="x", ylabel="")
Path("output").mkdir(exist_ok=True)
figure.savefig("output/two_branches.png", dpi=110)
print("\nSaved output/two_branches.png")
