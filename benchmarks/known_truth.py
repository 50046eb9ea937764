"""The defaults on generated tables, beside the regression that knows their form.

Skill is a fit's gain in held-out log-likelihood over a model that ignores X, divided by
the truth's gain: 1 is perfect, and under 0 is worse than ignoring X. The regression is
told the family, the link, the terms and the size of the effects, so little can beat it.
Our shortfall is its skill less ours. "Total" is the predicted sum over the true one.

Even seeds fit MDNRegressor and odd seeds HeteroscedasticRegressor, unless y is a class.
"""

import time
import warnings
from itertools import product

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator

from benchmarks.harness import (
    RELEASED,
    Store,
    chosen_seeds,
    make_parser,
    parse_with_release,
    threads,
)
from benchmarks.known_truth_tables import (
    DESIGNS,
    KINDS,
    Binary,
    Kind,
    Law,
    Scenario,
    Survival,
    Table,
    generate,
)

# A fit fails beyond this shortfall, or if the logarithm of its total is further from 0
# than the regression's by this much.
MAX_SHORTFALL, MAX_EXTRA_BIAS = 0.2, 0.1
# With less skill in the regression, or less gain in the truth, a scenario is skipped.
MIN_SKILL, MIN_GAIN = 0.5, 1e-3
HARMFUL_SKILL = -0.1
OURS = "defaults"


def law_of(parameters: torch.Tensor, table: Table) -> Law:
    """Apply an intercept, the coefficients and a log scale, in that order."""
    predictor = parameters[0] + torch.as_tensor(table.terms) @ parameters[1:-1]
    return Law(predictor, torch.as_tensor(table.exposure), parameters[-1])


def fit_regression(kind: Kind, table: Table, effect_size: float) -> torch.Tensor:
    """Return the likeliest parameters, under a Gaussian prior on the coefficients."""
    y = torch.as_tensor(table.y)
    parameters = torch.zeros(table.terms.shape[1] + 2, dtype=torch.float64)
    parameters[0] = kind.intercept
    optimizer = torch.optim.LBFGS(
        [parameters.requires_grad_()], max_iter=200, line_search_fn="strong_wolfe"
    )

    def closure() -> torch.Tensor:
        optimizer.zero_grad()
        penalty = parameters[1:-1].square().sum() / 2 / effect_size**2
        loss = (penalty - kind.log_prob(y, law_of(parameters, table)).sum()) / len(y)
        loss.backward()
        return loss

    optimizer.step(closure)
    return parameters.detach()


def measure_reference(scenario: Scenario) -> dict:
    """Score the truth, the regression and a model without X. None uses the package."""
    kind, effect_size = KINDS[scenario.kind], DESIGNS[scenario.design].effect_size
    train, test = generate(scenario)

    def score(law: Law) -> tuple[float, float]:
        log_prob = kind.log_prob(torch.as_tensor(test.y), law)
        return log_prob.mean().item(), kind.mean(law).mean().item()

    def score_regression(columns: slice) -> tuple[float, float]:
        seen, new = (t._replace(terms=t.terms[:, columns]) for t in (train, test))
        return score(law_of(fit_regression(kind, seen, effect_size), new))

    truth = map(torch.as_tensor, (test.predictor, test.exposure, np.zeros(())))
    ceiling, true_mean = score(Law(*truth))
    floor, _ = score_regression(slice(0))
    fitted, mean = score_regression(slice(None))
    gain = ceiling - floor
    skill = (fitted - floor) / gain
    return {
        "floor": floor,
        "gain": gain,
        "true mean": true_mean,
        "regression skill": skill,
        "regression total": mean / true_mean,
        "skipped": skill < MIN_SKILL or gain < MIN_GAIN,
    }


def build(scenario: Scenario, **parameters: object) -> BaseEstimator:
    from sklearn_mlp_mdn import HeteroscedasticRegressor, MDNRegressor, MLPClassifier

    kind = KINDS[scenario.kind]
    regressor = HeteroscedasticRegressor if scenario.seed % 2 else MDNRegressor
    estimator = MLPClassifier if isinstance(kind, Binary) else regressor
    return estimator(**{"random_state": scenario.seed} | kind.options | parameters)


def measure_ours(scenario: Scenario, **parameters: object) -> dict:
    """Fit our estimator and score it. A refusal to fit is the worst of scores."""
    from sklearn_mlp_mdn import censored

    kind, (train, test) = KINDS[scenario.kind], generate(scenario)
    X, y, y_test, weights = train.X, train.y, test.y, None
    if DESIGNS[scenario.design].is_weighted:
        X = X.assign(y=y).value_counts().reset_index()
        y, weights = X.pop("y").to_numpy(), X.pop("count").to_numpy()
    if isinstance(kind, Survival):
        y, y_test = (
            censored(t, np.where(t < kind.end, t, np.inf)) for t in (y, y_test)
        )
    model = build(scenario, **parameters)
    start = time.process_time()
    try:
        model.fit(X, y, sample_weight=weights)
    except ValueError as error:
        unknown = dict.fromkeys(["mean", "seconds"], np.nan)
        return unknown | {"log-likelihood": -np.inf, "error": str(error)}
    seconds = time.process_time() - start
    if isinstance(kind, Binary):
        means = model.predict_proba(test.X)[:, 1]
    elif isinstance(kind, Survival):
        means = model.predict_dist(test.X).cdf(kind.end)
    else:
        means = model.predict(test.X)
    # The truth gives a zero its probability, which `score` would divide by a width.
    if isinstance(kind, Binary):
        score = model.score(test.X, y_test)
    else:
        score = model.predict_dist(test.X).logpdf(y_test).mean()
    return {
        "log-likelihood": float(score),
        "mean": float(means.mean()),
        "seconds": seconds,
    }


def judge(reference: dict, fit: dict) -> dict:
    """Return both records as one, with the skill, shortfall, total and verdict."""
    skill = (fit["log-likelihood"] - reference["floor"]) / reference["gain"]
    shortfall = reference["regression skill"] - skill
    total = fit["mean"] / reference["true mean"]
    bias, regression_bias = np.abs(np.log([total, reference["regression total"]]))
    is_biased = bias > regression_bias + MAX_EXTRA_BIAS
    passes = shortfall <= MAX_SHORTFALL and not is_biased
    verdict = {"skill": skill, "shortfall": shortfall, "total": total}
    return reference | fit | verdict | {"fails": not passes}


def run_scenario(scenario: Scenario, **parameters: object) -> dict | None:
    """Judge one scenario without a store. Return None if it is one to skip."""
    with threads(1):
        reference = measure_reference(scenario)
        if reference["skipped"]:
            return None
        return judge(reference, measure_ours(scenario, **parameters))


def summarize(results: pd.DataFrame) -> dict:
    def share(chosen: pd.Series) -> str:
        return f"{chosen.mean():.1%} ({chosen.sum()})"

    return {
        "scenarios": len(results),
        "fail": share(results.fails),
        "median shortfall": f"{results.shortfall.median():.3f}",
        f"skill under {HARMFUL_SKILL}": share(results.skill < HARMFUL_SKILL),
        "seconds a fit": f"{results.seconds.mean():.1f}",
    }


def report(results: pd.DataFrame, model: str) -> None:
    """Print ``model`` in detail, under a summary that sets it beside its release."""
    fields = list(Scenario._fields)
    ours = results[results.model == model]
    rows = {model: summarize(ours)}
    release = results[results.model == RELEASED + model]
    if len(release):
        rows[RELEASED + model] = summarize(release)
        if 0 < len(release) < len(ours):
            rows[f"{model}, on those"] = summarize(ours.merge(release[fields]))
    print(pd.DataFrame(rows).T.to_markdown(disable_numparse=True))

    for name, part in results.groupby("model"):
        if name in rows:
            groups = part.groupby(["kind", "design"], sort=False)
            cells = groups.shortfall.median().map("{:.2f}".format)
            cells += groups.fails.sum().map(
                lambda count: f" ({count})" if count else ""
            )
            table = cells.unstack(fill_value="").reindex(
                index=[kind for kind in KINDS if kind in set(part.kind)],
                columns=[design for design in DESIGNS if design in set(part.design)],
            )
            print(f"\nMedian shortfall of {name}, and how many scenarios fail:\n")
            print(table.to_markdown(disable_numparse=True))

    failures = ours[ours.fails].set_index(fields)
    if len(failures):
        shown = failures.filter(
            ["skill", "regression skill", "total", "regression total", "error"]
        )
        if len(release):
            shown[RELEASED + "skill"] = release.set_index(fields).skill
        print(f"\nScenarios that {model} fail:\n")
        print(shown.reset_index().to_markdown(index=False, floatfmt=".2f"))


def main() -> None:
    parser = make_parser(__doc__, seeds=range(4))
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--rows", nargs="+", type=int, default=[400, 3000])
    options = parse_with_release(parser)
    warnings.simplefilter("ignore")
    model = RELEASED + OURS if options.released else OURS
    references = Store(options, "known-truth-reference")
    fits, results = Store(options, "known-truth"), []
    sizes = options.rows[:1] if options.quick else options.rows
    # Seeds go outermost, so that a run cut short has still seen every kind and design.
    grid = product(chosen_seeds(options), options.kinds, options.designs, sizes)
    for seed, kind, design, rows in grid:
        scenario = Scenario(kind, design, rows, seed)
        key = scenario._asdict()
        with threads(1):
            reference = references.measure(key, measure_reference, scenario)
            if reference["skipped"]:
                continue
            fits.measure(key | {"model": model}, measure_ours, scenario)
        results += [judge(reference, fit) for fit in fits.matching(key)]
    if not results:
        raise SystemExit("Every chosen scenario is too hard to judge.")
    report(pd.DataFrame(results), model)


if __name__ == "__main__":
    main()
