"""Two runs over the same rows, side by side."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from nbagents._core.errors import AgentsError
from nbagents._core.sourced import companions
from nbagents._core.state import JobState
from nbagents._tables import matching, sourced_values
from nbagents._tables.layout import Layout
from nbagents._tables.merge import field_values

_SHOWN_ROWS = 20
_CLOSE = 0.05  # Scores below 1 that differ by less than this share of the larger agree.
Flipped = dict[int, dict[str, tuple[str, Any]]]  # by a's row: {title: (field, b's value)}


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """How run ``a`` and run ``b`` differ. It judges the models' answers, not corrections.

    Attributes
    ----------
    agreement
        The share of the compared rows on which the runs agree. Beside a choice, a list of
        choices or a boolean, free text and decimal scores do not count. A ``Sourced`` value
        always counts, and its source and quote never do.
    flipped
        The rows on which they do not, by a's item id, with ``<field>_a`` and ``<field>_b``.
    fields
        The agreement on each field that both runs have.
    compared
        The number of rows that both runs answered.
    cost
        The dollars that the answers of ``(a, b)`` cost, also if they were reused. None is unknown.
    runs
        Each run's instruction, model, cost and counts, with the rows left out of the comparison.

    Examples
    --------
    >>> comparison = first.agents.job.compare(second)
    >>> comparison.agreement, comparison.cost
    """

    agreement: float
    flipped: pd.DataFrame
    fields: pd.Series[float]
    compared: int
    cost: tuple[float | None, float | None]
    runs: pd.DataFrame
    _show: Callable[[], None] | None = None

    def review(self) -> None:
        """Step through the flipped rows in a notebook, in the dashboard of run ``a``.

        Examples
        --------
        >>> first.agents.job.compare(second).review()
        """
        if self._show is None:
            raise AgentsError("This copy of a comparison has no job. Call job.compare again.")
        self._show()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_show": None}

    def __repr__(self) -> str:
        costs = " and ".join(map(_dollars, self.cost))
        return f"<Comparison: {self._headline}, costs {costs}>"

    def _repr_html_(self) -> str:
        runs = self.runs.assign(cost=list(map(_dollars, self.cost)))
        parts = [f"<p><b>{self._headline}</b></p>", runs.to_html(border=0)]
        if len(self.fields) > 1:
            parts.append(self.fields.map("{:.1%}".format).to_frame().T.to_html(border=0))
        if len(self.flipped):
            shown = self.flipped.head(_SHOWN_ROWS).map(lambda cell: f"{cell!s:.200}")
            parts.append(shown.to_html(border=0))
            parts.append("<p><code>.review()</code> opens them one by one.</p>")
        if len(self.flipped) > _SHOWN_ROWS:
            parts.append(f"<p>The first {_SHOWN_ROWS}. <code>.flipped</code> has them all.</p>")
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'

    @property
    def _headline(self) -> str:
        return (
            f"{self.agreement:.1%} agreement on {self.compared:,} rows, "
            f"{len(self.flipped):,} flipped"
        )


def compare(
    a: JobState,
    b: JobState,
    costs: tuple[float | None, float | None],
    show: Callable[[Flipped], None],
) -> Comparison:
    results_a, results_b = a.results[:], b.results[:]  # A running job moves on meanwhile.
    seen = list(dict.fromkeys(Layout.of(a.info).template.seen + Layout.of(b.info).template.seen))
    matched = _matched(a, b, seen)
    for results, state in (results_a, a), (results_b, b):
        for row in state.info.skipped:
            results[row] = None
    both = {i: j for i, j in matched.items() if results_a[i] and results_b[j]}
    if not both:
        raise AgentsError("No row has an answer in both runs. Resume or retry them, then compare.")
    values_a, values_b = field_values(a, {}, results_a), field_values(b, {}, results_b)
    sourced = companions(a.info.result_schema) | companions(b.info.result_schema)
    beside = {name for names in sourced.values() for name in names}
    names = [name for name in values_a if name in values_b and name not in beside]
    if not names:
        raise AgentsError(
            f"The runs share no field: one has {list(values_a)} and the other {list(values_b)}. "
            "Give the field one name in both schemas, and use prefix= to keep the columns apart."
        )
    sets = {field.name for field in a.info.fields if field.members}
    exact = {*sourced, *(field.name for field in a.info.fields if field.ordered)}
    bare_a, bare_b = _without_sources(a, values_a), _without_sources(b, values_b)
    same = pd.DataFrame(
        {
            n: [_same(bare_a[n][i], bare_b[n][j], n in sets, n in exact) for i, j in both.items()]
            for n in names
        },
        index=list(both),
    )
    deciding = [*dict.fromkeys([*_deciding(a, names), *(n for n in names if n in sourced)])]
    agrees = same[deciding].all(axis=1)
    rows = agrees.index[~agrees].tolist()
    cells = [json.loads(a.items.rows[row]) for row in rows]
    flipped = {name: [row[name] for row in cells] for name in seen if name in a.info.headers}
    for name in (name for field in names for name in (field, *sourced.get(field, ()))):
        if name in values_a:
            flipped[f"{name}_a"] = [values_a[name][row] for row in rows]
        if name in values_b:
            flipped[f"{name}_b"] = [values_b[name][both[row]] for row in rows]
    if any(a.items.ids[i] != b.items.ids[j] for i, j in both.items()):
        flipped["item_id_b"] = [b.items.ids[both[row]] for row in rows]
    differing = [name for name in deciding if not same[name].all()]
    of_b = {row: {f"{n} in b": (n, values_b[n][both[row]]) for n in differing} for row in rows}
    return Comparison(
        float(agrees.mean()),
        pd.DataFrame(flipped, pd.Index([a.items.ids[row] for row in rows], name="item_id")),
        same.mean().rename("agreement"),
        len(both),
        costs,
        pd.DataFrame(map(_run, (a, b), [len(matched)] * 2, costs), index=["a", "b"]),
        lambda: show(of_b),
    )


def as_before(state: JobState) -> JobState:
    """Return a job with the answers that its rows had before it asked any again."""
    if not (state.outdated or state.progress.reused):
        raise AgentsError("This job's rows had no earlier answers. Pass a run to compare it with.")
    kept = (row for row, reused in enumerate(state.reused) if reused or state.chosen_at)
    answers = {row: answer for row in kept if (answer := state.answer(row))}
    return JobState(state.info, state.items, answers | state.outdated)


def _without_sources(state: JobState, values: dict[str, list[Any]]) -> dict[str, list[Any]]:
    sourced = sourced_values.at_any_depth(state.info.result_schema)
    return {name: sourced_values.without_sources(one, sourced) for name, one in values.items()}


def _same(a: Any, b: Any, is_set: bool, exactly: bool) -> bool:
    if is_set and isinstance(a, list) and isinstance(b, list):
        return set(a) == set(b)
    if isinstance(a, float) and isinstance(b, float) and not exactly:
        return math.isclose(a, b, rel_tol=_CLOSE) if max(abs(a), abs(b)) < 1 else a == b
    return bool(a == b)


def _matched(a: JobState, b: JobState, seen: list[str]) -> dict[int, int]:
    left, right = matching.of_job(a), matching.of_job(b)
    wanted: list[Hashable] = [*seen, matching.SOURCE_ID]
    needed = [name for name in wanted if name in left and name in right]
    if not (needed and (matched := matching.pairs(left, right, needed))):
        raise AgentsError(
            "The runs have no row in common. Rows match if their id_column and the columns that "
            f"the models saw ({', '.join(seen)}) are equal. Run both on the same rows."
        )
    return matched


def _deciding(state: JobState, names: list[str]) -> list[str]:
    """The reason or score that a model gives beside a choice is never the same twice."""
    kinds = {field.name: field.kind for field in state.info.fields}
    kinds |= {field.name: "choice" for field in state.info.fields if field.members}
    if any(kinds.get(name) in ("choice", "boolean") for name in names):
        return [name for name in names if kinds.get(name) not in ("string", "number")]
    return names


def _run(state: JobState, matched: int, cost: float | None) -> dict[str, Any]:
    progress = state.progress
    return {
        "instruction": state.info.instruction,
        "model": state.info.model,
        "rows": progress.total,
        "reused": progress.reused,
        "unanswered": progress.total - progress.completed,
        "unmatched": progress.total - matched,
        "cost": math.nan if cost is None else cost,
    }


def _dollars(cost: float | None) -> str:
    return "unknown" if cost is None else f"${cost:,.{2 if cost >= 1 or not cost else 4}f}"
