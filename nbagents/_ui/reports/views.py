"""Views of a pilot, an audit and a summary. Each takes plain data and returns HTML."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from nbagents._core.state import JobState
from nbagents._core.values import plain
from nbagents._ui import markup
from nbagents._ui.markup import count, hoverable, label, short, text
from nbagents._ui.reports import charts

if TYPE_CHECKING:
    import pandas as pd

_ROWS, _COLUMNS, _PROMPTS, _MATRIX = 20, 6, 3, 20
_PRINTED, _PRINTED_CELL = 5, 44  # rows, and characters
_DISTANCES = {
    "mean_error": "Mean error",
    "mean_absolute_error": "Mean absolute error",
    "weighted_kappa": "Weighted kappa",
    "within_one": "Within one point",
}


def card(*parts: str) -> str:
    return markup.card("".join(parts))


def note(value: str) -> str:
    return f'<div class="nba-muted" style="margin-top: 6px">{text(value)}</div>'


def heading(title: str, aside: str = "") -> str:
    return (
        f'<div class="nba-spread"><span class="nba-title">{short(title)}</span>'
        f'<span class="nba-muted">{short(aside)}</span></div>'
    )


def figures(values: Mapping[str, str]) -> str:
    parts = "".join(
        f'<div>{label(name)}<div style="font-size: 18px">{text(value)}</div></div>'
        for name, value in values.items()
    )
    return f'<div class="nba-wrap" style="column-gap: 44px">{parts}</div>'


def cost_range(cost: tuple[float, float] | None) -> str:
    return " to ".join(dict.fromkeys(map(markup.money, cost))) if cost else "unknown"


def time_range(seconds: tuple[float, float] | None) -> str:
    if seconds and not seconds[1]:
        return "none"
    return " to ".join(dict.fromkeys(map(markup.duration, seconds))) if seconds else "unknown"


def pilot(
    facts: Mapping[str, str],
    state: JobState | None,
    answers: pd.DataFrame,
    instructions: str,
    prompts: pd.Series[str],
    flagged: pd.DataFrame,
) -> str:
    aside = "nothing was sent"
    if state:
        aside = f"{state.info.model} · {markup.money(state.usage.cost)}"
        aside += f" · {state.progress.reused:,} reused" * bool(state.progress.reused)
    parts = [heading(f"Pilot on {count(len(answers), 'row')}", aside), figures(facts)]
    if state and (failed := _failures(state)):
        parts.append(markup.note(failed, "bad"))
    for problem, rows in flagged.groupby("problem"):
        listed = ", ".join(f"{key} ({detail})" for key, detail in rows["detail"].head(3).items())
        more = ", …" * (len(rows) > 3)
        parts.append(markup.note(f"{count(len(rows), f'{problem} row')}: {listed}{more}", "warn"))
    if state:
        shown, read = _answers(state, answers)
        parts += label("Answers"), _frame(shown, wide=read)
    parts.append(label("Prompts as sent"))
    parts.append(markup.details("Instructions before every prompt", _code(instructions)))
    for at, (item_id, prompt) in enumerate(prompts.head(_PROMPTS).items()):
        parts.append(markup.details(item_id, _code(prompt), opened=not at))
    return card(*parts)


def pilot_text(state: JobState, answers: pd.DataFrame) -> str:
    """Return a pilot's first answers as a plain table, and the first error."""
    shown, _ = _answers(state, answers)
    rows = [["", *shown.columns], *map(plain, shown.head(_PRINTED).astype(object).itertuples())]
    cells = [[markup.one_line(cell, _PRINTED_CELL) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    if len(shown) > _PRINTED:
        lines.append(f"{len(shown) - _PRINTED:,} more are in .answers.")
    return "\n".join([*lines, markup.one_line(_failures(state), 300)]).rstrip()


def _failures(state: JobState) -> str:
    if not (errors := dict(state.errors)):
        return ""
    return f"{len(errors):,} of {len(state.items):,} rows failed, such as: {errors[min(errors)]}"


def _answers(state: JobState, answers: pd.DataFrame) -> tuple[pd.DataFrame, int]:
    """Return some columns that the model read and then its answers, and how many it read."""
    layout, named = state.info.layout, answers.rename(columns=str)
    seen = list(dict.fromkeys([*layout["template"]["slots"], *layout["template"]["attached"]]))[:2]
    fields = list(layout["fields"].values()) or [layout["prefix"] + "result_json"]
    return named[[*seen, *fields][:_COLUMNS]].set_axis(state.items.ids), len(seen)


def audit_heading(column: str, progress: str, share: float) -> str:
    return heading(f"Audit of {column}", progress) + markup.bar([("ok", share)])


def shares(frame: pd.DataFrame) -> str:
    about, top = frame.attrs, max(frame["high"].max(), frame["raw"].max())
    rows = [
        (
            hoverable(str(name)),
            f"{row.raw:.1%}",
            _interval(row.estimate, row.low, row.high),
            charts.interval(row.estimate, row.low, row.high, row.raw, top),
            "–" if plain(row.more_labels) is None else f"{row.more_labels:,.0f}",
        )
        for name, row in frame.iterrows()
    ]
    wanted = f"More labels for ±{100 * about['margin']:g}"
    head = ["Class", "Model's", "Corrected (95% interval)", "● corrected  ○ model's", wanted]
    notes = []
    if about["unanswered"]:
        notes.append(
            f"{about['unanswered']:,} of {about['rows']:,} rows have no answer. They are part of "
            "the corrected shares, and of no class in the model's."
        )
    if frame["more_labels"].isna().any():
        notes.append("A dash means that the frame has too few rows for that margin.")
    table = markup.table(rows, ["22%", "9%", "22%", "29%", "18%"], head)
    return label("Shares") + table + "".join(map(note, notes))


def accuracy(
    found: tuple[float, float, float],
    labels: int,
    classes: pd.DataFrame,
    confusion: pd.DataFrame,
    apart: pd.DataFrame | None,
) -> str:
    values = {
        "Accuracy": f"{found[0]:.1%}",
        "95% interval": f"{found[1]:.1%} to {found[2]:.1%}",
        "Labels": f"{labels:,}",
    }
    rows = [
        (hoverable(str(name)), _interval(*row.iloc[:3]), _interval(*row.iloc[3:]))
        for name, row in classes.iterrows()
    ]
    table = markup.table(rows, ["31%", "22%", "47%"], ["Class", "Precision", "Recall"])
    matrix = note("The confusion matrix is too large to draw. It is in accuracy().confusion.")
    if confusion.columns.name != "model":  # of lists
        counts = [(hoverable(str(name)), *map(str, row)) for name, row in confusion.iterrows()]
        head = ["Class", "Both gave it", "Label only", "Model only", "Neither"]
        matrix = markup.table(counts, ["31%"], head)
    elif len(confusion) <= _MATRIX:
        names = list(map(str, confusion.columns))
        matrix = charts.confusion(names, confusion.to_numpy().tolist())
    by_class = label("By class"), table, label("Confusion matrix"), matrix
    return "".join([figures(values), distance(apart), *by_class])


def distance(measures: pd.DataFrame | None) -> str:
    if measures is None:
        return ""
    rows = []
    for name, (estimate, low, high) in measures.iterrows():
        form = ".1%" if name == "within_one" else ".2f"
        rows.append((_DISTANCES[str(name)], _interval(estimate, low, high, form)))
    table = markup.table(rows, ["31%", "69%"], ["Measure", "Estimate (95% interval)"])
    return label("Distance on the scale") + table


def agreement(kappa: float, alpha: float, observed: float, rows: int, to_settle: int) -> str:
    scores = {"Kappa": kappa, "Alpha": alpha}
    values = {name: "–" if plain(v) is None else f"{v:.2f}" for name, v in scores.items()}
    values |= {"Same label": f"{observed:.1%}", "Rows": f"{rows:,}", "To settle": f"{to_settle:,}"}
    return figures(values)


def rows_to_settle(rows: pd.DataFrame) -> str:
    return _frame(rows.iloc[:, -_COLUMNS:]) if len(rows) else ""


def summary(
    title: str,
    body: str | None,
    coverage: str,
    cost: float | None,
    sources: pd.DataFrame,
    missing: pd.DataFrame,
) -> str:
    parts = [heading(title, f"{coverage} · {markup.money(cost)}")]
    if body is None:
        parts.append(markup.note(f"No summary: {missing['error'].iloc[-1]}", "bad"))
    else:
        parts.append(f'<pre class="nba-text" style="margin: 6px 0">{text(body)}</pre>')
        cited = count(len(sources), "cited row")
        parts.append(markup.details(cited, _frame(sources)) if len(sources) else note(cited))
    if len(missing):
        parts.append(markup.details(f"{count(len(missing), 'row')} left out", _frame(missing)))
    return f'<div style="margin-bottom: 10px">{"".join(parts)}</div>'


def _frame(frame: pd.DataFrame, wide: int = 0) -> str:
    """Show a frame's first rows, by item id. The first ``wide`` columns share half the width."""
    shown = frame.iloc[:_ROWS, :_COLUMNS]
    rows = [[*map(hoverable, plain(row))] for row in shown.astype(object).itertuples()]
    widths = ["10%", *[f"{50 // wide}%" for _ in range(wide)]] if wide else ["10%"]
    table = markup.table(rows, widths, ["Item", *shown.columns])
    return table + (note(f"The first {_ROWS} of {len(frame):,}.") if len(frame) > _ROWS else "")


def _interval(estimate: float, low: float, high: float, form: str = ".1%") -> str:
    if plain(estimate) is None:
        return "–"
    return f'<b>{estimate:{form}}</b> <span class="nba-muted">{low:{form}} to {high:{form}}</span>'


def _code(value: str) -> str:
    return markup.folded(value, code=True)
