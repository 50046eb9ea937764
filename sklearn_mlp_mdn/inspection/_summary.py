"""`summary`: a short report on a fitted model's scores, columns and inferences."""

import textwrap
from dataclasses import dataclass, field
from html import escape
from typing import Any, NamedTuple

import numpy as np
import torch

from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._utils.runtime import constant
from sklearn_mlp_mdn.inspection._notes import notes_on, notes_on_search
from sklearn_mlp_mdn.inspection._reach import Unwrapped, find_estimator
from sklearn_mlp_mdn.inspection._tables import Cells, as_html, as_text

MAX_SHOWN_COLUMNS = 15
# The z-score at which an effect is significant: its 90% interval, which `effect` gives
# by default, excludes 0.
CLEAR_SCORE = 1.645
# A numeric column's effect is tested between these standardised values.
STANDARD_SCORES = np.linspace(-2, 2, 5)


class Column(NamedTuple):
    """How a column was read, and whether the data show that it matters."""

    read_as: str
    # None if that was not measured.
    used: bool | None


@dataclass(frozen=True, repr=False)
class Summary:
    """What a fit found, as `summary` returns it. It prints as a short report.

    Attributes
    ----------
    estimator : str
        The name of its class.
    n_rows : int
        The number of observations: the rows, with any copies counted once.
    held_out : dict
        The mean log-likelihood on held-out rows, in the units of ``score``, of a
        ``"constant"`` that ignores X, of the ``"regression"`` alone and of the
        ``"model"``. One that was not measured is NaN.
    coverage : float or None
        That of the 90% intervals on held-out rows. None for classes, for a censored y,
        and where no row was held out.
    network_share : float
        From 0, the regression alone, to 1, the network alone.
    columns : dict
        By name, the most useful first: how it was ``read_as``, and if it is ``used``.
        A column is used if shuffling it clearly lowers the held-out log-likelihood, or
        if its effect is significant. The report also prints its importance: its share
        of that loss over all columns.
    notes : list of str
        What the fit inferred or set aside, and the option that overrides each.

    Examples
    --------
    >>> from sklearn_mlp_mdn import MDNRegressor, datasets, inspection
    >>> X, y = datasets.make_two_branches(300, random_state=0)
    >>> found = inspection.summary(MDNRegressor(random_state=0).fit(X, y))
    >>> found.columns
    {'x0': Column(read_as='number', used=True)}
    """

    estimator: str
    n_rows: int
    held_out: dict[str, float]
    coverage: float | None
    network_share: float
    columns: dict[str, Column]
    notes: list[str]
    _importances: list[float] = field(default_factory=list)

    def _headline(self) -> str:
        share = self.network_share
        kind = {0.0: "the regression alone", 1.0: "the network alone"}.get(
            share, f"a blend of {share:.0%} network and {1 - share:.0%} regression"
        )
        headline = (
            f"{self.estimator}, fitted on {self.n_rows:,} observations, is {kind}."
        )
        if self.coverage is not None:
            headline += (
                f" Its 90% intervals cover {self.coverage:.0%} of the held-out rows."
            )
        return headline

    def _tables(self) -> list[Cells]:
        """Return the tables of scores and of columns, unless they are empty."""
        names = "a constant, which ignores X", "the regression alone", "this model"
        scores = [
            [name, f"{score: .3f}"]
            for name, score in zip(names, self.held_out.values(), strict=True)
            if not np.isnan(score)
        ]
        words = {True: "yes", False: "not clearly", None: "not measured"}
        shares = ["" if np.isnan(s) else f"{s:.0%}" for s in self._importances]
        columns = [
            [name, how, words[used], share]
            for (name, (how, used)), share in zip(
                self.columns.items(), shares, strict=False
            )
        ]
        if n_more := len(columns[MAX_SHOWN_COLUMNS:]):
            columns[MAX_SHOWN_COLUMNS:] = [[f"and {n_more} more", "", "", ""]]
        tables = (
            [["On held-out rows", "Log-likelihood (higher is better)"], *scores],
            [["Column", "Read as", "Matters", "Importance"], *columns],
        )
        return [table for table in tables if len(table) > 1]

    def __repr__(self) -> str:
        notes = [
            textwrap.fill(f"- {note}", 80, subsequent_indent="  ")
            for note in self.notes
        ]
        parts = (
            textwrap.fill(self._headline(), 80),
            *map(as_text, self._tables()),
            "\n".join(notes),
        )
        return "\n\n".join(filter(None, parts))

    def _repr_html_(self) -> str:
        notes = "".join(f"<li>{escape(note)}</li>" for note in self.notes)
        tables = "".join(map(as_html, self._tables()))
        return f"<div><p>{escape(self._headline())}</p>{tables}<ul>{notes}</ul></div>"


def _column_names(unwrapped: Unwrapped) -> list[str]:
    """Return the names of the model's columns, or else x0, x1 and so on.

    A transformer that outputs an array may still know its columns' names.
    """
    model, names = unwrapped.model, None
    for step in unwrapped.transformers if model.feature_names is None else ():
        try:
            names = step.get_feature_names_out(names)
        except (AttributeError, ValueError):
            names = None
    if names is not None and len(names) == model.n_features:
        return list(map(str, names))
    return list(model.feature_names or (f"x{j}" for j in range(model.n_features)))


def _read_as(model: Model, j: int) -> str:
    """Describe how the model reads column ``j``."""
    schema, encoder = model.schema, model.encoder
    if j == model.exposure_column:
        return "the exposure"
    if j in schema.constant:
        return "constant"
    if (levels := schema.categories[j]) is not None:
        return f"{len(levels):,} labels" + ", with shrunken effects" * (
            j in schema.many
        )
    kind = "number" if j in encoder.numeric[: encoder.n_continuous] else "two values"
    kind = "date" if j in schema.dates else kind
    return kind + ", some missing" * bool(j in encoder.with_gaps)


@torch.no_grad()
def _has_clear_effect(model: Model, j: int) -> bool:
    """Tell whether the regression clearly differs between two values of a column.

    As in `effect`, a number's low end is compared with higher values, and a column's
    first label with the others. All other inputs stay at their centres.
    """
    regression, bounds = model.regression, model.network.input_range
    if not (regression and regression.posterior and bounds):
        return False
    posterior, encoder = regression.posterior, model.encoder
    x = np.eye(encoder.n_inputs)[:, encoder.sources == j]
    if j in encoder.numeric:
        x = x[:, [np.count_nonzero(encoder.numeric == j) - 1]] * STANDARD_SCORES
    inputs = model.network.for_members(constant(x.T))
    terms = regression.terms(bounds.clamped(inputs)[:1])
    contrasts = terms - terms[..., :1]
    errors = (posterior.factor * posterior.variance(contrasts)).sqrt()
    return bool(((regression.weight @ contrasts).abs() > CLEAR_SCORE * errors).any())


def _columns(model: Model, names: list[str]) -> tuple[dict[str, Column], list[float]]:
    """Return the columns by name, the most important first, and their importances."""
    gains, idle = np.full(len(names), np.nan), []
    if importance := model.importance:
        gains, idle = importance.gains, importance.idle
    used = [
        None if np.isnan(gain) else j not in idle or _has_clear_effect(model, j)
        for j, gain in enumerate(gains)
    ]
    known = dict.fromkeys(model.schema.constant, False) | {model.exposure_column: True}
    order, costs = np.argsort(-gains, kind="stable").tolist(), gains.clip(min=0)
    columns = {
        names[j]: Column(_read_as(model, j), known.get(j, used[j])) for j in order
    }
    return columns, (costs[order] / (np.nansum(costs) or 1)).tolist()


def summary(model: Any) -> Summary:
    """Return a short report on what a fit found.

    Its figures come from the rows that the fit itself held out, so it needs no data.

    Parameters
    ----------
    model : estimator
        A fitted estimator of this package, alone or inside a pipeline, a search or a
        wrapper. Given a search, the notes also name the candidates that cannot be told
        from the best.

    Returns
    -------
    Summary

    Examples
    --------
    >>> from sklearn_mlp_mdn import MDNRegressor, datasets, inspection
    >>> X, y = datasets.make_two_branches(300, random_state=0)
    >>> found = inspection.summary(MDNRegressor(random_state=0).fit(X, y))
    >>> found.held_out["model"] > found.held_out["regression"] + 1
    True
    """
    unwrapped = find_estimator(model)
    if (report := unwrapped.model.report) is None:
        raise unwrapped.missing_error("summary", "the figures of the fit")
    names, scores = _column_names(unwrapped), report.scores or (np.nan,) * 3
    columns, importances = _columns(unwrapped.model, names)
    return Summary(
        type(unwrapped.estimator).__name__,
        report.n_distinct,
        dict(zip(("constant", "regression", "model"), scores, strict=True)),
        report.coverage,
        report.network_share,
        columns,
        [
            *notes_on(unwrapped.model, names),
            *notes_on_search(model, unwrapped.estimator),
        ],
        importances,
    )
