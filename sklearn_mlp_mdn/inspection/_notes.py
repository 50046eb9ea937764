"""The notes of `summary`: what a fit inferred, and the option that overrides it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import stats
from sklearn.pipeline import Pipeline

from sklearn_mlp_mdn._compose.pipeline import is_search
from sklearn_mlp_mdn._fit.parameters import defaults_of
from sklearn_mlp_mdn._likelihoods import Support
from sklearn_mlp_mdn._model.model import Model

MAX_LISTED = 5


def _listed(items: list[Any]) -> str:
    """Format items as "a, b and c", and abbreviate a long list."""
    words = [f"{item:g}" if isinstance(item, float) else str(item) for item in items]
    if len(words) > MAX_LISTED:
        words[MAX_LISTED:] = [f"{len(words) - MAX_LISTED} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _on_support(name: str, support: Support) -> Iterator[str]:
    """Yield a note on the inferred support of the target ``name``, if it has one."""
    found = []
    if support.levels:
        found.append(f"takes only {len(support.levels)} values")
    if support.step:
        found.append(f"moves in steps of {support.step:g}")
    if support.point_masses:
        found.append(f"has a point mass at {_listed(list(support.point_masses))}")
    for side, bound in ("below", support.lower), ("above", support.upper):
        if np.isfinite(bound) and not support.levels:
            found.append(f"is not seen {side} {bound:g}")
    if found:
        yield f'{name} {_listed(found)}; target_support="real" allows any number.'


def _on_rows(model: Model) -> Iterator[str]:
    """Yield notes on how the rows were merged, counted and held out."""
    assert model.report is not None
    n_given, n_distinct = model.report.n_given, model.report.n_distinct
    if n_distinct < n_given:
        yield (
            f"{n_given - n_distinct:,} of the {n_given:,} rows were merged into rows "
            "that they copy; groups=np.arange(len(y)) keeps them apart."
        )
    if n_repeats := model.report.n_repeats:
        yield (
            f"{n_repeats:,} of the {n_given:,} rows equal another, and were counted as "
            "separate observations; if a join or a resample has copied them, pass each "
            "row's original as groups=."
        )
    if n_distinct > n_given:
        yield (
            f"The weights of the {n_given:,} rows were read as counts of observations; "
            "dividing them by their sum makes them relative."
        )
    if model.progress.has_runs:
        yield (
            "Neighbouring rows are related, so they were held out in runs; groups= or "
            "validation_split= says which rows belong together."
        )
    if not model.report.scores:
        yield (
            "No row was held out, so nothing here was checked on new rows; that takes "
            "a call to fit with early_stopping=True, and 20 rows or X_val."
        )


def notes_on(model: Model, names: list[str]) -> Iterator[str]:
    """Yield the notes on y, on the rows, and on the columns, which have ``names``."""
    for j, target in enumerate(model.targets):
        if target.is_inferred:
            name = repr(model.target_names[j]) if model.target_names else f"y[:, {j}]"
            yield from _on_support(
                name if model.likelihood.targets else "y", target.support
            )
    yield from _on_rows(model)
    for j in model.schema.identifiers:
        yield (
            f"{names[j]!r} numbers the rows. Drop it if it is an identifier; if it is "
            'the time, sort the rows by it and set validation_split="last".'
        )
    encoder = model.encoder
    for j, code in zip(encoder.with_sentinel, encoder.sentinels, strict=True):
        yield (
            f"In {names[j]!r}, {code:g} was read as a code that stands apart from the "
            "other values; standardize=False takes it as an amount."
        )
    if pooled := model.schema.pooled:
        yield (
            f"Labels that occur once, such as {pooled[0]!r}, were pooled; one-hot "
            "columns of your own keep them apart."
        )


def _is_default(parameters: dict[str, Any], estimator: Any) -> bool:
    """Tell whether a search's candidate sets only the estimator's default values."""
    defaults = defaults_of(estimator)
    return all(
        np.array_equal(value, defaults.get(name.rpartition("__")[2], ()))
        for name, value in parameters.items()
    )


def notes_on_search(model: Any, estimator: Any) -> Iterator[str]:
    """Yield a note on the candidates that tie with the best, if there is a search.

    Each is compared with the best by a paired t-test over the splits, with Nadeau and
    Bengio's (2003) correction for their overlapping training rows.
    """
    while not is_search(model):
        inner = (
            model[-1]
            if isinstance(model, Pipeline)
            else getattr(model, "estimator_", getattr(model, "estimator", None))
        )
        if (model := inner) is None:
            return
    results, count = model.cv_results_, model.n_splits_
    metric = model.refit if f"mean_test_{model.refit}" in results else "score"
    if count < 2 or len(results["params"]) < 2 or f"mean_test_{metric}" not in results:
        return
    scores = np.array([results[f"split{i}_test_{metric}"] for i in range(count)])
    gaps = scores[:, [model.best_index_]] - scores
    errors = gaps.std(axis=0, ddof=1) * np.sqrt(1 / count + 1 / (count - 1))
    is_tied = gaps.mean(axis=0) <= stats.t.ppf(0.95, count - 1) * errors
    # A halving search has judged its earlier rounds on fewer rows.
    rounds = np.asarray(results.get("iter", np.zeros(len(is_tied))))
    is_tied &= rounds == rounds[model.best_index_]
    is_tied[model.best_index_] = False

    def describe(i: int) -> str:
        parameters = results["params"][i]
        settings = ", ".join(
            f"{k.rpartition('__')[2]}={v!r}" for k, v in parameters.items()
        )
        return f"({settings}{': the defaults' * _is_default(parameters, estimator)})"

    order = sorted(
        np.flatnonzero(is_tied).tolist(),
        key=lambda i: (
            not _is_default(results["params"][i], estimator),
            gaps[:, i].mean(),
        ),
    )
    others = (
        f"cannot tell it from {_listed([*map(describe, order)])}"
        if order
        else "find every other one worse"
    )
    best = describe(model.best_index_)
    yield f"The search's best candidate is {best}; its {count} splits {others}."
