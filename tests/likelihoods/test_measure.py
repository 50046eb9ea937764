"""Which values of y have a probability is read from y alone, alike for every model."""

import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from sklearn_mlp_mdn import HeteroscedasticRegressor, MDNRegressor, MLPRegressor
from tests.helpers import log_densities, quick, short_fits
from tests.onnx.untraced import untraced

pytestmark = [
    short_fits,
    pytest.mark.filterwarnings("ignore:In row.*dwarfs its other values"),
]
seeds = pytest.mark.parametrize("seed", range(3))


def half(e, r):
    return r.random(len(e)) < 0.5


def stars(e, r):
    return r.normal(3 + e).round().clip(1, 5)


# How y is drawn from a predictor e, and the transforms whose domain it suits.
LOGS = None, "log", "log1p"
KINDS = {
    "positive": (lambda e, r: r.lognormal(e, 0.6), LOGS),
    "crowded": (lambda e, r: r.gamma(0.3, np.exp(e)), LOGS),
    "zeros": (lambda e, r: half(e, r) * r.lognormal(e, 0.6), LOGS),
    "inner zeros": (lambda e, r: half(e, r) * r.normal(e), [None]),
    "inner heap": (lambda e, r: np.where(half(e, r), 2, r.lognormal(e + 1, 0.5)), LOGS),
    "capped": (lambda e, r: r.lognormal(e, 0.6).clip(max=2), LOGS),
    "shares": (lambda e, r: r.normal(0.5 + e / 4, 0.3).clip(0, 1), [None, "logit"]),
    "tenths": (lambda e, r: r.binomial(10, special.expit(e)) / 10, [None, "logit"]),
    "counts": (lambda e, r: r.poisson(np.exp(e + 0.5)) * 1.0, LOGS),
    "large counts": (lambda e, r: r.poisson(np.exp(e / 3 + 2.5)) * 1.0, LOGS),
    "inflated": (lambda e, r: half(e, r) * r.poisson(np.exp(e / 2 + 2)) * 1.0, LOGS),
    "ratings": (stars, LOGS),
    "levels": (
        lambda e, r: np.array([0, 1, 5, 20, 50.0])[stars(e, r).astype(int) - 1],
        LOGS,
    ),
    "design": (lambda e, r: r.normal(6 + 3 * e.clip(-1, 1).round(), 0.3).round(), LOGS),
    "rare tail": (
        lambda e, r: r.lognormal(e / 2, 0.3) * np.where(np.arange(len(e)) % 90, 1, 300),
        LOGS,
    ),
}


def draw(kind, n, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 2))
    return X, KINDS[kind][0](0.5 * X[:, 0] - 0.3 * X[:, 1], rng)


@pytest.mark.study
@pytest.mark.parametrize("kind", KINDS)
def test_every_candidate_s_score_is_in_the_same_units(kind):
    warnings.filterwarnings("ignore", "Under target_transform")  # After two epochs.
    X, y = draw(kind, 300, 0)
    masks = []
    for transform in KINDS[kind][1]:
        for k in (1, 3, 8):
            model = quick(
                MDNRegressor, n_components=k, target_transform=transform, max_iter=2
            )
            dist = model.fit(X, y).predict_dist(X)
            masks.append(dist.pmf(y) > 0)
            is_seen = dist.logpdf(y) > -15
            logs, expected = model.log_likelihood(X, y), log_densities(dist, y, y)
            assert_allclose(logs[is_seen], expected[is_seen], atol=1e-6)
    assert (np.array(masks) == masks[0]).all()
    values, counts = np.unique(y, return_counts=True)
    assert masks[0][np.isin(y, values[counts > 20])].all()
    assert masks[0].any() == (counts.max() > 1)


@pytest.mark.study
@pytest.mark.parametrize(
    ("cls", "options"),
    [
        (MLPRegressor, {}),
        (MLPRegressor, {"target_transform": "log1p"}),
        (HeteroscedasticRegressor, {"family": "student_t"}),
        (HeteroscedasticRegressor, {"target_transform": "log", "n_members": 2}),
        (MDNRegressor, {"n_members": 2}),
    ],
    ids=["point", "log1p", "student_t", "log", "mixture"],
)
@pytest.mark.parametrize("kind", KINDS)
def test_the_prediction_agrees_with_itself_its_file_and_its_graph(kind, cls, options):
    X, y = draw(kind, 400, 1)
    if options.get("target_transform") and "log" not in KINDS[kind][1]:
        # Least squares has no probability for a 0 or a 1 outside the logit's domain.
        transform = None if cls is MLPRegressor else KINDS[kind][1][-1]
        options = options | {"target_transform": transform}
    model = quick(cls, max_iter=25, **options).fit(X, y)
    X, y = X[:12] * np.linspace(1, 4, 12)[:, None], y[:12]
    dist = pickle.loads(pickle.dumps(model)).predict_dist(X)
    mean, std = dist.mean(), dist.std()
    assert_allclose(model.predict(X), mean, rtol=1e-9)
    assert_allclose((dist.expect(lambda y: y) - mean) / std, 0, atol=1e-4)
    assert_allclose(sum(dist.variance_parts()), std**2, rtol=1e-4)
    assert (dist.cdf(dist.ppf(0.3)) >= 0.3 - 1e-6).all()
    assert np.isfinite([dist.crps(y), dist.mode(), dist.hdr().size]).all()
    assert dist[2:].weights.shape == (
        10,
        model.n_members * getattr(model, "n_components_", 1),
    )

    outputs = untraced(model, X)
    assert_allclose((np.asarray(outputs["mean"]) - mean) / std, 0, atol=1e-3)
    if outputs["weights"].shape == dist.weights.shape:  # Else they come in slices.
        for name in "weights", "means", "scales":
            assert_allclose(outputs[name], getattr(dist, name), rtol=1e-3, atol=1e-4)
    if "point_probabilities" in outputs:
        expected = dist.pmf(dist.point_masses[None])
        assert_allclose(outputs["point_probabilities"], expected, atol=1e-4)


@pytest.mark.study
@seeds
def test_components_cannot_buy_a_score_with_zeros_between_the_ends(seed):
    X, y = draw("inner zeros", 2500, seed)
    truth = np.log(0.5) + (y != 0) * stats.norm.logpdf(y, X @ [0.5, -0.3])
    for k in (1, 3, 8):
        model = MDNRegressor(n_components=k, random_state=seed).fit(X[:500], y[:500])
        assert model.predict_dist(X).pmf(0).mean() == pytest.approx(0.5, abs=0.05)
        logs = model.predict_dist(X[500:]).logpdf(y[500:])
        assert logs.mean() == pytest.approx(truth[500:].mean(), abs=0.05)


@pytest.mark.study
@seeds
def test_nor_can_a_transform(seed):
    X, y = draw("zeros", 2500, seed)
    scores = [
        MDNRegressor(target_transform=transform, random_state=seed)
        .fit(X[:500], y[:500])
        .score(X[500:], y[500:])
        for transform in LOGS
    ]
    assert np.ptp(scores) < 0.1


@pytest.mark.study
@seeds
@pytest.mark.parametrize("kind", ["counts", "zeros"])
def test_an_imputed_cell_leaves_the_score(kind, seed):
    X, y = draw(kind, 2500, seed)
    scores = []
    for first in y[0], 1.5, y[:500].mean():
        model = MDNRegressor(random_state=seed).fit(X[:500], np.append(first, y[1:500]))
        scores.append(model.score(X[500:], y[500:]))
    assert np.ptp(scores) < 0.05


@pytest.mark.study
@seeds
@pytest.mark.parametrize(
    "kind", ["counts", "inflated", "ratings", "tenths", "levels", "zeros"]
)
def test_a_few_stray_cells_leave_the_measure(kind, seed):
    X, y = draw(kind, 600, seed)
    clean = quick(MDNRegressor, max_iter=1).fit(X, y)
    found = clean.target_support_
    y[:3] = np.mean(y) * np.array([1, 1.01, 0.9])
    assert quick(MDNRegressor, max_iter=1).fit(X, y).target_support_ == found
    assert clean.partial_fit(X, y).target_support_ == found


@seeds
def test_half_steps_that_are_rare_but_no_strays_stay_on_the_grid(seed):
    X, y = draw("ratings", 600, seed)
    y[:60] = np.minimum(y[:60] + 0.5, 5)
    assert (quick(MDNRegressor, max_iter=1).fit(X, y).predict_dist(X).pmf(y) > 0).all()


def test_further_rows_can_disprove_the_levels():
    X, y = draw("levels", 300, 0)
    model = quick(HeteroscedasticRegressor).fit(X, y)
    other = np.random.default_rng(0).normal(20 + 5 * X[:, 0], 2)
    for _ in range(40):
        model.partial_fit(X, other)
    assert model.target_support_.levels == ()
    assert np.std(model.predict(X) - other) < 3


@pytest.mark.study
@seeds
@pytest.mark.parametrize("n_values", [11, 40])
@pytest.mark.parametrize("power", [1, 1.3], ids=["grid", "levels"])
def test_few_values_keep_their_order(power, n_values, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (1500, 3))
    z = (np.sin(3 * X[:, 0]) + X[:, 1] * X[:, 2] + rng.normal(0, 0.1, 1500) + 1.2) / 2.4
    y = np.round(z * (n_values - 1)).clip(0, n_values - 1) ** power
    default, real = (
        HeteroscedasticRegressor(target_support=support, random_state=seed)
        .fit(X[:600], y[:600])
        .predict_dist(X[600:])
        for support in ("auto", "real")
    )
    assert np.isin(default.sample(3, 0), y).mean() > 0.99
    assert default.crps(y[600:]).mean() < 1.05 * real.crps(y[600:]).mean()


@pytest.mark.study
@seeds
@pytest.mark.parametrize(
    ("kind", "options"),
    [("zeros", {}), ("inner zeros", {}), ("zeros", {"target_transform": "log"})],
)
@pytest.mark.parametrize("first", ["few rows", "no zeros"])
def test_a_stream_learns_its_zeros_from_later_chunks(first, kind, options, seed):
    X, y = draw(kind, 1500, seed)
    # Under a logarithm, ten rows would have their zeros refused.
    rows = np.flatnonzero((y != 0) | (first == "few rows" and not options))
    rows = rows[: 10 if first == "few rows" else 200]
    model = MDNRegressor(random_state=seed, **options).partial_fit(X[rows], y[rows])
    assert_array_equal(model.predict_dist(X).pmf(0), 0)
    for part in np.array_split(np.tile(np.arange(1500), 3), 30):
        model.partial_fit(X[part], y[part])
    model = pickle.loads(pickle.dumps(model))
    assert model.predict_dist(X).pmf(0).mean() == pytest.approx(0.5, abs=0.06)
    assert model.target_support_.point_masses == (0,)
