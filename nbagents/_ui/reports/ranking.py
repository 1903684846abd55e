"""What a ranking shows at its end: its first rows, and how the model did as a judge."""

from __future__ import annotations

from collections.abc import Sequence

from nbagents._core.errors import tell
from nbagents._ui import kernel
from nbagents._ui.reports import charts, views


def show(
    question: str,
    rows: Sequence[tuple[str, float, float, float]],
    bias: float | None,
    contradictions: float | None,
) -> None:
    """``rows`` have a name, a rank, and the ends of its interval."""
    figures = {}
    if bias is not None:
        figures["The row shown earlier wins"] = f"{(1 + bias) / 2:.0%} of pairs"
    if contradictions is not None:
        figures["Two verdicts on a pair differ"] = f"{contradictions:.0%} of the time"
    if not kernel.current():
        if figures:
            tell(" ".join(f"{name} {value}." for name, value in figures.items()))
        return
    from IPython.display import display

    page = views.card(
        views.heading(question, "ranks, with 95% intervals"),
        charts.ranges("Ranks with their intervals", rows),
        views.figures(figures),
        views.note("Pairs that meet twice are mostly close. Judge the ranking by its intervals."),
    )
    text = "\n".join(f"{rank} ({low} to {high})  {name:.60}" for name, rank, low, high in rows)
    display({"text/html": page, "text/plain": text}, raw=True)
