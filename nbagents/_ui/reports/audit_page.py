"""An audit as one web page, with no script and nothing to fetch."""

from __future__ import annotations

import datetime as dt
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from nbagents._core.state import JobState
from nbagents._core.values import plain
from nbagents._ui import markup
from nbagents._ui.markup import label, short, text
from nbagents._ui.reports import views

if TYPE_CHECKING:
    import pandas as pd

Disagreement = tuple[Any, Mapping[str, Any], Any, Any]  # index, cells, label, answer

_CELL = 1000  # characters
_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>body {{ max-width: 1000px; margin: 24px auto; padding: 0 12px }}
h1 {{ margin: 0; font-size: 22px }} h2 {{ margin: 28px 0 6px; font-size: 16px }}
p {{ margin: 6px 0 }} .nba-label {{ break-after: avoid }}</style>
</head><body>{body}</body></html>
"""
_METHOD = (
    "{size:,} of the {rows:,} rows were drawn at random (seed {seed}), and {labels:,} of those "
    "have a label. Labels are taken as the truth. The model is judged on its own answers, before "
    "any correction, and a row without an answer counts as wrong.",
    "Accuracy, precision and recall have Wilson's intervals. Shares are corrected by power-tuned "
    "prediction-powered inference: the labels' share of a class, moved by as much of the model's "
    "evidence on the other rows as the labels show to be reliable. Their intervals combine "
    "Wilson's intervals for the rows that the model did and did not put in the class, so they stay "
    "wide for a rare class.",
    "Each interval is a 95% interval on its own, and treats the rows as a sample of the source "
    "that they came from. Each class is estimated apart, so the shares need not add up to 100%.",
)


def page(
    column: str,
    state: JobState | None,
    drawn: tuple[int, int],
    accuracy: str,
    shares: pd.DataFrame,
    disagreements: Sequence[Disagreement],
) -> str:
    """``drawn`` is the sample's size and seed, and ``accuracy`` is HTML already."""
    title, (size, seed) = short(f"Audit of {column}"), drawn
    about = {str(name): value for name, value in shares.attrs.items()}
    counts = {"Rows": about["rows"], "Without an answer": about["unanswered"], "Sampled": size}
    counts["Labelled"] = about["labels"]
    parts = [f"<h1>{title}</h1>", views.note(f"{dt.date.today():%Y-%m-%d}")]
    parts.append(views.figures({name: f"{number:,}" for name, number in counts.items()}))
    if size > about["labels"]:
        gap = markup.count(size - about["labels"], "sampled row")
        warning = f"No label for {gap}. If hard rows were skipped, the results are biased."
        parts.append(markup.note(warning, "warn"))
    parts += "<h2>The run</h2>", _run(state)
    parts += "<h2>What is the true share?</h2>", views.shares(shares)
    parts += "<h2>How often is the model right?</h2>", accuracy
    parts.append("<h2>Method</h2>")
    parts += [f"<p>{text(part.format(size=size, seed=seed, **about))}</p>" for part in _METHOD]
    parts.append(f"<h2>{markup.count(len(disagreements), 'disagreement')}</h2>")
    parts += [_disagreement(*found) for found in disagreements]
    return _PAGE.format(title=title, body=views.card(*parts))


def _run(state: JobState | None) -> str:
    if state is None:
        return "<p>The frame names no stored job: instruction, model and cost are unknown.</p>"
    progress, usage = state.progress, state.usage
    return "".join(
        [
            f"<p>Job {text(state.info.id[:8])} on <b>{text(state.info.model)}</b>: "
            f"{progress.completed:,} of {progress.total:,} rows completed ({progress.reused:,} "
            f"reused at no cost), {progress.failed:,} failed. "
            f"{markup.count(usage.requests, 'request')}, "
            f"{usage.input_tokens + usage.output_tokens:,} tokens, {markup.money(usage.cost)}.</p>",
            label("Instruction"),
            '<pre class="nba-text nba-code" style="max-height: none">',
            f"{text(state.info.instruction)}</pre>",
        ]
    )


def _disagreement(key: Any, cells: Mapping[str, Any], given: Any, answer: Any) -> str:
    shown = "".join(
        f"<div><span class='nba-muted'>{short(name)}:</span> {short(value, _CELL)}</div>"
        for name, value in cells.items()
    )
    return (
        '<div class="nba-event nba-bad" style="overflow-wrap: anywhere">'
        f"Index {short(plain(key))}: labelled <b>{short(str(given))}</b>, "
        f"the model said <b>{short(str(answer))}</b>"
        f"{shown}</div>"
    )
