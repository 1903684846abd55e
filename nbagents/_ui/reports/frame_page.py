"""A frame's results as one web page, with no script and nothing to fetch."""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from nbagents._core.values import as_text, plain
from nbagents._ui import markup, style
from nbagents._ui.markup import count
from nbagents._ui.reports import charts, views

if TYPE_CHECKING:
    import pandas as pd

MOST_FINDINGS, MOST_EXAMPLES = 500, 5
_CAUSES, _CHARTS, _GROUPS, _CITED, _ITEMS, _CELLS = 10, 24, 50, 50, 20, 30
_NAME, _INPUT, _ANSWER, _TEXT = 120, 600, 2000, 20_000  # characters
_SECTION = 700_000  # characters of HTML, after which a section takes no more rows or summaries
_ABSOLUTE = re.compile(r"""(?<![\w/.~…-])(?:[A-Za-z]:[\\/]|/)(?:[^\s\\/'"]+[\\/]+)+""")
_MIDNIGHT = re.compile(r"(\d{4}-\d\d-\d\d)T00:00:00")
_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>{style}</head><body><div class="nba">{body}</div></body></html>
"""
_STYLE = style.BASE + style.sheet("""
:root { color-scheme: light dark; background: var(--jp-layout-color0); --jp-layout-color0: #fff }
@media screen and (prefers-color-scheme: dark) {
  :root { --jp-layout-color0: #16181d; --jp-ui-font-color1: #e4e6ea } }
body { margin: 0 }
body .nba { max-width: 980px; margin: 0 auto; padding: 36px 24px; border: 0; font-size: 14px;
  overflow-wrap: anywhere; print-color-adjust: exact; -webkit-print-color-adjust: exact }
h1 { margin: 0; font-size: 28px; line-height: 1.2 }
h2 { margin: 36px 0 10px; padding-bottom: 6px; border-bottom: 1px solid var(--line);
  font-size: 18px }
h3 { margin: 20px 0 4px; font-size: 15px } h2, h3, .nba-label { break-after: avoid }
h2 small, h3 small { margin-left: 8px; color: var(--muted); font-size: 13px; font-weight: 400 }
p { margin: 6px 0 } a { color: color-mix(in srgb, #3b8eea 75%, var(--ink)) }
nav { margin-top: 14px } nav a { margin-right: 16px; white-space: nowrap }
.asked { padding: 10px 14px; border-radius: 6px; background: var(--wash); font-size: 15px }
.asked, .prose, dd { white-space: pre-wrap } .prose { font-size: 15px; line-height: 1.6 }
.prose a { font-size: 12px; text-decoration: none }
.nba-charts { grid-template-columns: repeat(auto-fill, minmax(300px, 1fr)); column-gap: 48px }
.nba-chart .nba-bar { height: 12px; border-radius: 2px; background: none }
.nba-chart .nba-muted { display: inline-block; width: 5.5ch }
.nba-charts > *, .row { break-inside: avoid } .nba-charts p { font-size: 12px }
body div.nba table.nba-table { font-size: 13px }
body div.nba table.nba-table :is(th, td) { white-space: normal }
body div.nba table.nba-table :is(th, td):last-child { padding-right: 0; text-align: right }
.row { display: grid; grid-template-columns: minmax(0, 2fr) minmax(0, 5fr) minmax(0, 7fr);
  gap: 2px 20px; padding: 8px 0; border-bottom: 1px solid var(--line) }
.row > :nth-child(2):last-child, .row.bare > b { grid-column: span 2 }
.row.bare > :last-child { grid-column: auto !important } .row > b { font-weight: 600 }
.cited { font-size: 13px } .cited .row { padding: 4px 0; border-color: var(--wash) }
.row:target { background: color-mix(in srgb, #d99114 20%, transparent) }
dl { display: grid; grid-template-columns: fit-content(40%) minmax(0, 1fr); gap: 2px 12px;
  align-content: start; margin: 0 }
dt { min-width: 6.5em; color: var(--muted) } dd { margin: 0 } dd dl { margin-bottom: 8px }
.nba-quoted { margin-bottom: 2px; font-size: 13px }
@media (max-width: 560px) { .row { display: block } .row > * { margin-bottom: 4px } }
@page { margin: 16mm }
@media print { nav { display: none } body .nba { padding: 0; font-size: 12px } }
""")


class Chart(NamedTuple):
    """The counts of a column's answers, among ``total`` rows."""

    title: str
    counts: Sequence[tuple[str, int]]
    total: int
    note: str = ""


class Failure(NamedTuple):
    """The rows that one cause left without an answer. An example has a name, cells and error."""

    cause: str
    rows: int
    examples: Sequence[tuple[Any, Mapping[str, Any], str | None]]


class Question(NamedTuple):
    """What was asked, and how it went."""

    kind: str
    texts: Sequence[str]
    models: Sequence[str]
    figures: Mapping[str, int]
    charts: Sequence[Chart]
    ranks: Sequence[tuple[Any, float, float, float]]  # of the first rows, with their intervals
    notes: Sequence[str]
    failures: Sequence[Failure]
    payments: Sequence[float | None]  # None is unknown.
    paid_rows: int | None  # if those are for a whole call, and not for the frame's rows


class Answer(NamedTuple):
    """One of a row's answers, with its evidence. A list has lists of sources and quotes."""

    name: str
    value: Any
    source: Any = None
    quote: Any = None
    remarks: Sequence[str] = ()
    corrected: bool = False
    is_quote: bool = False


class Finding(NamedTuple):
    """A row: what was read of it, and what was answered."""

    name: Any
    cells: Mapping[str, Any]
    answers: Sequence[Answer]


class Summary(NamedTuple):
    """What ``reduce`` wrote of one group, with the rows that it cites."""

    question: str
    model: str
    cost: float | None
    group: Mapping[str, Any]  # its value in each column of ``by``
    text: str | None
    coverage: str
    errors: Sequence[str]
    sources: pd.DataFrame


class Report(NamedTuple):
    """All that the page says. ``findings`` are the first of the ``answered`` rows."""

    title: str
    rows: int
    questions: Sequence[Question]
    summaries: Sequence[Sequence[Summary]]  # by call
    findings: Sequence[Finding]
    answered: int
    order: str
    unanswered: int
    folders: Sequence[Path]  # of this machine, which the page must not name


def in_words(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.12g}"
    text = as_text(value)
    return day[1] if (day := _MIDNIGHT.fullmatch(text)) else text


def html(report: Report) -> str:
    return _Page(report).html()


class _Page:
    """Every text of a user or a model goes through ``_text``."""

    def __init__(self, report: Report) -> None:
        self._report = report
        folders = {str(folder) for folder in report.folders if folder != folder.parent}
        longest_first = "|".join(map(re.escape, sorted(folders, key=len, reverse=True))) or "(?!)"
        self._folder = re.compile(rf"(?<![\w.…-])(?:{longest_first})(?:[\\/]|(?![\w.-]))")
        kinds = [question.kind for question in report.questions]
        self._titles = [
            f"{kind} {kinds[: at + 1].count(kind)}" if kinds.count(kind) > 1 else kind
            for at, kind in enumerate(kinds)
        ]

    def html(self) -> str:
        report = self._report
        name = re.sub(r"[-_\s]+(?!\d)|_", " ", report.title).strip()
        title = self._text(name[:1].upper() + name[1:], _NAME)
        sections = {"Summary": self._summaries()}
        sections |= dict(zip(self._titles, map(self._question, report.questions), strict=True))
        sections |= {"Findings": self._findings(), "What failed": self._failures()}
        sections = {name: body for name, body in sections.items() if body} | {"Cost": self._cost()}
        figures = {"Rows": f"{report.rows:,}"}
        figures |= {"Lacking an answer": f"{report.unanswered:,}"} if report.questions else {}
        figures["Cost"] = _money(cost for *_, costs in self._bills() for cost in costs)
        links = (f'<a href="#part-{at}">{name}</a>' for at, name in enumerate(sections))
        parts = [
            f"<h1>{title}</h1>",
            _muted(f"{dt.date.today()} · The answers are an AI model's, and may be wrong."),
            views.figures(figures),
            f"<nav>{' '.join(links)}</nav>",
            *(
                f'<h2 id="part-{at}">{n}</h2>{body}'
                for at, (n, body) in enumerate(sections.items())
            ),
        ]
        return _PAGE.format(title=title, style=_STYLE, body="\n".join(parts))

    def _plain(self, value: Any, limit: int) -> str:
        whole = self._folder.sub("…/", markup.visible(in_words(value))).strip()
        if len(whole) <= limit:
            return whole
        return f"{whole[:limit]}… ({count(len(whole) - limit, 'more character')})"

    def _text(self, value: Any, limit: int = _NAME) -> str:
        return markup.text(self._plain(value, limit))

    def _without_paths(self, value: Any, limit: int = _NAME) -> str:
        """An error or a model's name may have any folder of this machine in it."""
        return markup.text(_ABSOLUTE.sub("…/", self._plain(value, limit)))

    def _asked(self, texts: Sequence[str]) -> str:
        boxes = (f'<p class="asked">{self._text(text, _TEXT)}</p>' for text in texts)
        marked = re.sub(r"\{([\w .-]{1,60})\}", r"<code>{\1}</code>", "".join(boxes))
        return marked or _muted("The question is no longer stored.")

    def _question(self, question: Question) -> str:
        drawn = [
            f'<div><div class="nba-label">{self._text(chart.title)}</div>'
            + charts.bars([(self._plain(n, _NAME), rows) for n, rows in chart.counts], chart.total)
            + f"{_muted(chart.note)}</div>"
            for chart in question.charts[:_CHARTS]
        ]
        ranks = [(self._plain(row[0], _NAME), *row[1:]) for row in question.ranks]
        parts = [
            self._asked(question.texts),
            views.figures({name: f"{number:,}" for name, number in question.figures.items()}),
            f'<div class="nba-charts">{"".join(drawn)}</div>',
            markup.label("The first ranks") + charts.ranges("Ranks", ranks) if ranks else "",
            _left_out(len(question.charts) - _CHARTS, "more chart"),
            *(_muted(self._without_paths(note, _INPUT)) for note in question.notes),
        ]
        return "".join(parts)

    def _summaries(self) -> str:
        parts: list[str] = []
        for call, summaries in enumerate(self._report.summaries):
            groups = (self._summary(one, f"cited-{call}-{at}") for at, one in enumerate(summaries))
            shown = _within(groups, _GROUPS, _SECTION // len(self._report.summaries))
            parts += self._asked([summaries[0].question]), *shown
            parts.append(_left_out(len(summaries) - len(shown), "more group"))
        return "".join(parts)

    def _summary(self, summary: Summary, anchor: str) -> str:
        cited = summary.sources.head(_CITED)
        anchors = {self._text(name): f"{anchor}-{at}" for at, name in enumerate(cited.index)}
        names = "|".join(map(re.escape, sorted(anchors, key=len, reverse=True))) or "(?!)"
        # Outside brackets, an id such as "7" or "billing" is likelier to be an ordinary word.
        listed = re.compile(rf"(?<![\w#&-])(?:{names})(?![\w-])")

        def link(found: re.Match[str]) -> str:
            return f'<a href="#{anchors[found[0]]}">{found[0]}</a>'

        text = self._text(summary.text or "There is no summary.", _TEXT)
        text = re.sub(r"\[[^\[\]\n]+\]|\brow-\d+\b", lambda found: listed.sub(link, found[0]), text)
        rows = [
            self._row(name, [self._cells(plain(cells))], f"{anchor}-{at}")
            for at, (name, cells) in enumerate(
                zip(cited.index, cited.astype(object).to_dict("records"), strict=True)
            )
        ]
        why = "".join(f" ({self._without_paths(error, _INPUT)})" for error in summary.errors)
        group = ", ".join(f"{n}: {in_words(cell) or 'none'}" for n, cell in summary.group.items())
        parts = [
            f"<h3>{self._text(group)}</h3>" * bool(group),
            f'<p class="prose">{text}</p>',
            _muted(f"From {summary.coverage}{why}."),
            f'{markup.label("Cited rows")}<div class="cited">{"".join(rows)}</div>' * bool(rows),
            _left_out(len(summary.sources) - _CITED, "more cited row"),
        ]
        return "".join(parts)

    def _findings(self) -> str:
        report = self._report
        if not (rows := _within(map(self._finding, report.findings), MOST_FINDINGS, _SECTION)):
            return ""
        order = f", {report.order}" * bool(report.order)
        about = f"{count(report.answered, 'row')} with an answer{order}."
        if len(rows) < report.answered:
            about = (
                f"The first {len(rows):,} of {about} The other {report.answered - len(rows):,} "
                "are left out here, and count in the charts and figures."
            )
        return _muted(about) + "\n".join(rows)

    def _finding(self, finding: Finding) -> str:
        answers = self._pairs([(one.name, self._answer(one)) for one in finding.answers])
        return self._row(finding.name, [self._cells(finding.cells), answers])

    def _row(self, name: Any, parts: Sequence[str], anchor: str = "") -> str:
        attributes = f'class="row{" bare" * (not parts[0])}"' + f' id="{anchor}"' * bool(anchor)
        name = ", ".join(map(in_words, name)) if isinstance(name, list) else name
        return f"<div {attributes}><b>{self._text(name)}</b>{''.join(parts)}</div>"

    def _cells(self, cells: Mapping[str, Any]) -> str:
        if len(cells) == 1:  # The question names it.
            return f"<div>{self._value(next(iter(cells.values())), _INPUT)}</div>"
        return self._pairs([(name, self._value(cell, _INPUT)) for name, cell in cells.items()])

    def _pairs(self, pairs: Sequence[tuple[str, str]]) -> str:
        shown = [f"<dt>{self._text(name)}</dt><dd>{html}</dd>" for name, html in pairs[:_CELLS]]
        if len(pairs) > _CELLS:
            shown.append(f"<dt>and {len(pairs) - _CELLS:,} more</dt>")
        return f"<dl>{''.join(shown)}</dl>" if shown else ""

    def _answer(self, answer: Answer) -> str:
        html = self._value(answer.value, _ANSWER)
        if answer.is_quote and answer.value:
            html = f"<i>“{html}”</i>"
        html += "".join(f' <span class="nba-muted">({remark})</span>' for remark in answer.remarks)
        html += ' <span class="nba-pill nba-warn">corrected</span>' * answer.corrected
        quotes, sources = (
            one if isinstance(one, list) else [one] for one in (answer.quote, answer.source)
        )
        for quote, source in dict.fromkeys(zip(quotes[:_ITEMS], sources, strict=False)):
            lines = [f"“{self._text(quote, _ANSWER)}”"] if quote else []
            lines += (
                [f"Source: {markup.source(self._plain(source, _ANSWER), whole=True)}"]
                if source
                else []
            )
            html += f'<div class="nba-quoted">{"<br>".join(lines)}</div>' * bool(lines)
        return html

    def _value(self, value: Any, limit: int, depth: int = 0) -> str:
        if value is None or value == []:
            return f'<span class="nba-muted">{"–" if value is None else "none"}</span>'
        if depth > 1 or not isinstance(value, list | dict):
            return self._text(value, limit)
        limit = max(_NAME, limit // 4)
        if isinstance(value, dict):
            return self._pairs([(key, self._value(one, limit, 2)) for key, one in value.items()])
        items = [self._value(item, limit, depth + 1) for item in value[:_ITEMS]]
        items += [f"and {len(value) - _ITEMS:,} more"] * (len(value) > _ITEMS)
        return ("" if isinstance(value[0], dict) else ", ").join(items)

    def _failures(self) -> str:
        parts = []
        for title, question in zip(self._titles, self._report.questions, strict=True):
            under = f"{title} · " * (len(self._titles) > 1)
            for cause, rows, examples in question.failures[:_CAUSES]:
                first = f", the first {len(examples)} shown" * (rows > len(examples))
                about = f"<small>{under}{count(rows, 'row')}{first}</small>"
                parts.append(
                    f"<h3>{self._without_paths(cause[:1].upper() + cause[1:])}{about}</h3>"
                )
                for name, cells, error in examples:
                    why = f'<div class="nba-muted">{self._without_paths(error, _INPUT)}</div>'
                    parts.append(self._row(name, [self._cells(cells), why * bool(error)]))
            rest = sum(failure.rows for failure in question.failures[_CAUSES:])
            parts.append(_muted(f"{under}{count(rest, 'more row')} had other causes." * bool(rest)))
        return "".join(parts)

    def _bills(self) -> list[tuple[str, Sequence[str], str, Sequence[float | None]]]:
        """Return each call's title, its models, what it paid for, and its payments."""
        bills = []
        for title, question in zip(self._titles, self._report.questions, strict=True):
            rows = question.paid_rows
            what = "The rows of this report" if rows is None else f"A run on {count(rows, 'row')}"
            bills.append((title, question.models, what, question.payments))
        for summaries in self._report.summaries:
            what = f"{len(summaries):,} summaries" if len(summaries) > 1 else "One summary"
            bills.append(("Summary", [summaries[0].model], what, [one.cost for one in summaries]))
        return bills

    def _cost(self) -> str:
        bills = self._bills()
        rows = [
            (title, ", ".join(map(self._without_paths, models)) or "unknown", what, _money(costs))
            for title, models, what, costs in bills
        ]
        about = "An answer from an earlier run counts with what was paid for it then."
        if any(None in costs for *_, costs in bills):
            about += " A cost is unknown where the model has no known price, or its record is gone."
        head = ["Step", "Model", "Paid for", "US dollars"]
        return markup.table(rows, ["18%", "34%", "28%", "20%"], head) + _muted(about)


def _money(payments: Iterable[float | None]) -> str:
    costs = list(payments)
    known = sum(filter(None, costs))
    if None not in costs:
        return markup.money(known)
    return f"at least {markup.money(known)}" if known >= 0.0001 else "unknown"


def _within(parts: Iterable[str], most: int, characters: int) -> list[str]:
    taken = []
    for part in parts:
        taken.append(part)
        if len(taken) == most or (characters := characters - len(part)) < 0:
            break
    return taken


def _muted(html: str) -> str:
    return html and f'<p class="nba-muted">{html}</p>'


def _left_out(number: int, noun: str) -> str:
    return _muted(f"Left out: {count(number, noun)}." * (number > 0))
