"""The docs' code runs, and what they say about the package is true."""

import inspect
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import sklearn_mlp_mdn as package
from tests.helpers import short_fits

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
# Other tests run these, and check their results too.
CHECKED = "architecture.md", "dependent-rows.md", "recipes.md", "skorch.md"
MODULES = [
    package,
    package.datasets,
    package.distributions,
    package.exceptions,
    package.inspection,
    package.metrics,
    package.nn,
    package.plotting,
]


def code_of(page):
    return "\n".join(
        re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)
    )


@pytest.mark.study
@short_fits
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if code_of(page) and page.name not in CHECKED],
    ids=lambda p: p.name,
)
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile(code_of(page), str(page), "exec"), {"__name__": "__main__"})


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(
        r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
    ):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [
                re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings
            ]


def test_every_public_object_has_an_example_and_is_in_the_reference():
    listed = (ROOT / "docs" / "api.rst").read_text("utf-8").split()
    for module in MODULES:
        assert module.__name__ in listed
        for name in module.__all__:
            public = getattr(module, name)
            if inspect.ismodule(public):
                assert public in MODULES or name == "conformal"
            else:
                assert ">>>" in public.__doc__, name


def test_imports_run_one_way():
    layout = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    layout = layout.partition("## Layout")[2].partition("## ")[0]
    order = re.findall(r"`(\w+)`", "".join(re.findall(r"^\|[^|]*", layout, re.M)))
    without_torch = "_data", "distributions", "_compose", "metrics", "plotting"
    folder = Path(package.__file__).parent
    for file in set(folder.rglob("*.py")) - {folder / "__init__.py"}:
        part = file.relative_to(folder).parts[0].removesuffix(".py")
        source = file.read_text("utf-8")
        assert part in order
        for imported in re.findall(
            r"^from sklearn_mlp_mdn(?:\.| import )(\w+)", source, re.M
        ):
            assert order.index(imported) <= order.index(part), (file, imported)
        assert file == folder / "_utils" / "sklearn.py" or not re.search(
            r"^from sklearn[\w.]*\._", source.replace("sklearn_mlp", ""), re.M
        )
        assert part not in without_torch or not re.search(
            r"^(import|from) (torch|skorch)", source, re.M
        )


def run_page(name):
    namespace = {"__name__": "__main__"}
    exec(code_of(ROOT / "docs" / name), namespace)
    return namespace


@pytest.mark.parametrize("seed", range(2))
def test_the_recipe_for_a_new_likelihood_finds_the_truth(seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (4000, 1))
    scale = 50 * np.exp(np.sin(X[:, 0]))
    y = rng.exponential(scale)
    model = run_page("architecture.md")["ExponentialRegressor"](random_state=seed)
    model.set_params(hidden_layer_sizes=(32, 32)).fit(X[:3000], y[:3000])
    X, y, scale = X[3000:], y[3000:], scale[3000:]
    truth, dist = stats.expon(scale=scale), model.predict_dist(X)
    assert model.score(X, y) == pytest.approx(truth.logpdf(y).mean(), abs=0.02)
    assert model.score(X, y) == pytest.approx(dist.logpdf(y).mean())
    assert np.abs(model.predict(X) / scale - 1).mean() < 0.1
    assert np.abs(dist.interval(0.9).T / truth.interval(0.9) - 1).mean() < 0.1
    best_crps = y + scale * (2 * np.exp(-y / scale) - 1.5)
    assert package.metrics.crps(y, dist) == pytest.approx(best_crps.mean(), rel=0.02)
    with pytest.raises(ValueError, match="negative"):
        model.fit(X, -y)


@pytest.mark.study
@short_fits
def test_the_stock_skorch_net_learns_both_branches(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dist = run_page("skorch.md")["dist"]
    np.testing.assert_allclose(np.sort(dist.modes()[0][:2]), [-1, 1], atol=0.1)
    assert 0.35 < dist.cdf(0)[0] < 0.65
    assert dist.cdf(0.5) - dist.cdf(-0.5) < 0.02
