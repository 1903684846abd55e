"""An audit as one web page, with no script and nothing to fetch."""

from __future__ import annotations

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from nbagents._core.records import JobInfo
from nbagents._core.state import Progress
from nbagents._store.lookups import Entry
from nbagents._ui import markup
from nbagents._ui.markup import label, short, text
from nbagents._ui.reports import views

if TYPE_CHECKING:
    import pandas as pd

Disagreement = tuple[str, Mapping[str, Any], str, str]  # row's name, cells, label, answer

_CELL = 1000  # characters
_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>body {{ max-width: 1000px; margin: 24px auto; padding: 0 12px }}
h1 {{ margin: 0; font-size: 22px }} h2 {{ margin: 28px 0 6px; font-size: 16px }}
p {{ margin: 6px 0 }} .nba-label {{ break-after: avoid }}
p, dd {{ overflow-wrap: anywhere }} dt {{ font-weight: 600 }} dd {{ margin: 0 0 6px }}
body div.nba table.nba-table :is(th, td) {{ white-space: normal; overflow-wrap: anywhere }}
@media (max-width: 640px) {{
  body {{ margin: 0; padding: 0 }} body .nba {{ border: 0; font-size: 15px }}
  body div.nba table.nba-table {{ table-layout: auto; font-size: 13px }}
  body div.nba table.nba-table :is(th, td) {{ padding-right: 6px; overflow-wrap: normal }}
  body div.nba table.nba-table td:first-child {{ overflow-wrap: anywhere; min-width: 80px }}
  col {{ width: auto !important }} td .nba-muted {{ display: block }}
  table:has(svg) :is(th, td):nth-child(4) {{ display: none }}
}}</style>
</head><body>{body}</body></html>
"""
_DRAWN = {
    "random": "{size:,} of the {rows:,} rows were drawn at random (seed {seed})",
    "balanced": "{size:,} of the {rows:,} rows were drawn at random (seed {seed}), with a higher "
    "chance for the classes that the model seldom gave",
    "given": "{size:,} of the {rows:,} rows were supplied as a random sample",
}
_JUDGED = (
    ", and {labels:,} of those have a label that counts. Labels are taken as the truth. The model "
    "is judged on its own answers, before any correction, and a row without an answer counts as "
    "wrong."
)
_LINKS_JUDGED = (
    ", and {labels:,} of those have a label that counts. The links are the model's own, before any "
    "correction. Precision is the share that the labels call right, with Wilson's interval."
)
_CORRECTED = (
    "In the corrected shares, labelled rows count by their labels. The others count by the model's "
    "answers, corrected by how often the labels show that it wrongly gave or missed each class. A "
    "class with few labels takes those rates mostly from the other classes."
)
_WEIGHTED = (
    "Each label is weighted by the number of rows that it stands for, in the shares, accuracy, "
    "precision and recall. The confusion matrix and the coders' agreement are not weighted."
)
_INTERVALS = (
    "Accuracy, precision and recall have Wilson's intervals. That of a share combines Wilson's "
    "intervals for the rows that the model did and did not put in the class, so it stays wide for "
    "a rare class. Each interval holds on its own, and treats the rows as a sample of the source "
    "that they came from."
)
_SHARE_TERMS = {
    "Model's share": "The share of all rows that the model put in the class.",
    "Corrected share": "The estimated true share, allowing for the mistakes that the labels found.",
    "95% interval": "A range made so that it holds the true value in about 95 of 100 audits.",
    "More labels for ±2": "About how many more would narrow the interval to two points each way.",
}
_ACCURACY_TERMS = {
    "Accuracy": "The share of rows on which the model's whole answer equals the label.",
    "Precision": "Of the rows that the model put in a class, the share that belong there.",
    "Recall": "Of the rows that belong in a class, the share that the model put there.",
    "Confusion matrix": "The labelled rows, counted by their label and the model's answer.",
}
_SCALE_TERMS = {
    "Mean error": "The model's score less the label, on average. Above 0, it scores too high.",
    "Mean absolute error": "How far apart two scores of a row are, on average.",
    "Weighted kappa": "Agreement in which a miss counts by the square of its size: 1 is full "
    "agreement, and 0 is no more than chance would give.",
    "Within one point": "The share of rows whose scores are at most one step of the scale apart.",
}
_AGREEMENT_TERMS = {
    "Kappa and alpha": "Cohen's and Krippendorff's measures of agreement between people: 1 is "
    "full agreement, and 0 is no more than chance would give.",
    "To settle": "Rows on which the coders differ, and that have no settled label yet.",
}


@dataclass(frozen=True)
class Run:
    """The job behind a column, and what the audited rows' answers cost when they were paid for."""

    info: JobInfo
    progress: Progress | Entry
    cost: float
    unpriced: int  # answers whose cost is unknown
    jobs: int = 0  # If the cost is that of whole jobs, how many.


@dataclass(frozen=True)
class Report:
    """What the page says. ``accuracy`` and ``agreement`` are HTML already."""

    column: str
    run: Run | None
    sampling: str  # random, balanced or given
    size: int
    skipped: int  # empty rows, which are in no figure
    seed: int
    cautions: Sequence[str]
    shares: pd.DataFrame
    accuracy: str
    agreement: str | None
    disagreements: Sequence[Disagreement]
    scale: bool


def page(report: Report) -> str:
    title = short(f"Audit of {report.column}")
    about = {str(name): value for name, value in report.shares.attrs.items()}
    counts = {"Rows": about["rows"], "Without an answer": about["unanswered"]}
    counts |= {"Empty, and left out": report.skipped} if report.skipped else {}
    counts |= {"Sampled": report.size, "Labelled": about["labels"]}
    parts = [f"<h1>{title}</h1>", views.note(f"{dt.date.today():%Y-%m-%d}")]
    parts.append(views.figures({name: f"{number:,}" for name, number in counts.items()}))
    parts += [markup.note(caution, "warn") for caution in report.cautions]
    parts += "<h2>The run</h2>", _run(report.run)
    parts += "<h2>What is the true share?</h2>", views.shares(report.shares), _terms(_SHARE_TERMS)
    terms = _ACCURACY_TERMS | (_SCALE_TERMS if report.scale else {})
    parts += "<h2>How often is the model right?</h2>", report.accuracy, _terms(terms)
    if report.agreement:
        parts += "<h2>Do the coders agree?</h2>", report.agreement, _terms(_AGREEMENT_TERMS)
    drawn = (_DRAWN[report.sampling] + _JUDGED).format(size=report.size, seed=report.seed, **about)
    method = drawn, _CORRECTED, *[_WEIGHTED] * (report.sampling == "balanced"), _INTERVALS
    parts += "<h2>Method</h2>", *(f"<p>{text(part)}</p>" for part in method)
    parts.append(f"<h2>{markup.count(len(report.disagreements), 'disagreement')}</h2>")
    parts += [_disagreement(*found) for found in report.disagreements]
    return _PAGE.format(title=title, body=views.card(*parts))


def page_of_links(report: Report) -> str:
    """The rows of this report are linked pairs, and its column is the question that linked them."""
    about = {str(name): value for name, value in report.shares.attrs.items()}
    drawn = _DRAWN[report.sampling].replace("rows were", "links were") + _LINKS_JUDGED
    parts = ["<h1>Audit of links</h1>", views.note(f"{dt.date.today():%Y-%m-%d}")]
    parts += label("Question"), f"<p>{text(report.column)}</p>"
    parts += [markup.note(caution, "warn") for caution in report.cautions]
    parts += "<h2>How many of the links are right?</h2>", report.accuracy
    if report.agreement:
        parts += "<h2>Do the coders agree?</h2>", report.agreement, _terms(_AGREEMENT_TERMS)
    parts += (
        "<h2>Method</h2>",
        f"<p>{drawn.format(size=report.size, seed=report.seed, **about)}</p>",
    )
    parts.append(f"<h2>{markup.count(len(report.disagreements), 'wrong link')}</h2>")
    parts += [_disagreement(*found) for found in report.disagreements]
    return _PAGE.format(title="Audit of links", body=views.card(*parts))


def _terms(terms: Mapping[str, str]) -> str:
    entries = (f"<dt>{text(term)}</dt><dd>{text(said)}</dd>" for term, said in terms.items())
    return f'<dl class="nba-muted">{"".join(entries)}</dl>'


def _run(run: Run | None) -> str:
    if run is None:
        return "<p>The frame names no stored job: instruction, model and cost are unknown.</p>"
    info, progress = run.info, run.progress
    whose = "The answers" if run.jobs else "The audited rows' answers"
    cost = f"{whose} cost {markup.money(run.cost)}"
    more = f" and {run.jobs - 1:,} more" * (run.jobs > 1)
    if run.unpriced:
        unknown = f"cost of {markup.count(run.unpriced, 'answer')} is unknown"
        cost = f"{cost}, and the {unknown}" if run.cost else f"The {unknown}"
    answered, asked = (n - len(info.skipped) for n in (progress.completed, progress.total))
    reused = f" {progress.reused:,} were answered in earlier runs." if progress.reused else ""
    return (
        f"<p>Job {text(info.id[:8])}{more} on <b>{text(info.model)}</b>: {answered:,} of "
        f"{asked:,} rows completed, {progress.failed:,} failed.{reused} {cost}.</p>"
        f'{label("Instruction")}<pre class="nba-text nba-code" style="max-height: none">'
        f"{text(info.instruction)}</pre>"
    )


def _disagreement(row: str, cells: Mapping[str, Any], given: str, answer: str) -> str:
    shown = "".join(
        f"<div><span class='nba-muted'>{short(name)}:</span> {short(value, _CELL)}</div>"
        for name, value in cells.items()
    )
    return (
        '<div class="nba-event nba-bad" style="overflow-wrap: anywhere">'
        f"{short(row)}: labelled <b>{short(given, _CELL)}</b>, "
        f"the model said <b>{short(answer, _CELL)}</b>{shown}</div>"
    )
