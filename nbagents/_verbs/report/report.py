"""``frame.agents.report``: from a frame and its questions to what the page says."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from nbagents._core import secrets
from nbagents._core.errors import AgentsError
from nbagents._core.state import cause_of
from nbagents._core.values import as_text
from nbagents._jobs.environment import Environment
from nbagents._tables import cells
from nbagents._tables.matching import comparable
from nbagents._ui.reports import frame_page as page
from nbagents._ui.reports import page_file
from nbagents._verbs import result_columns
from nbagents._verbs.reduce.summary import Summary, for_report
from nbagents._verbs.report import distributions, questions
from nbagents._verbs.report.questions import UNKNOWN, Question

_DRAWN = 15  # rows in the chart of a ranking
_NOT_RUN = "not asked yet"
_CAUSES = {"pending": _NOT_RUN, "running": _NOT_RUN, UNKNOWN: "no answer, for a cause not recorded"}


def write(frame: pd.DataFrame, path: Any, summaries: Any, environment: Environment) -> Path:
    target, written = page_file.checked(path), list(_summaries(summaries))
    frame = frame.set_axis(cells.headers(frame), axis=1)
    if not ((asked := questions.of(frame, environment)) or written):
        raise AgentsError(
            "The frame has no results to report. Call report on what map, filter, rank, match or "
            "dedupe returned, with its columns under their own names, or pass summaries=. In place "
            "of an export that you have read back, use nbagents.job(id).to_frame()."
        )
    names = _names(frame, asked, environment)
    order_name, order = "", list(range(len(frame)))
    if frame.index.is_monotonic_increasing:  # Otherwise the user has sorted it.
        order_name, order = next((one.order for one in asked[::-1] if one.order), ("", order))
    unanswered = [{r for r, (s, _) in enumerate(q.outcomes) if s != "completed"} for q in asked]
    with_answers = [rows for one, rows in zip(asked, unanswered, strict=True) if one.answers]
    blank = set.intersection(*with_answers) if with_answers else set()
    listed = [row for row in order if row not in blank] if asked else []
    jobs = [writer.environment for question in asked for writer in question.writers]
    report = page.Report(
        title=target.stem,
        rows=len(frame),
        questions=[_question(frame, one, names) for one in asked],
        summaries=[[_within(frame, one, asked) for one in call] for call in written],
        findings=_findings(frame, asked, names, listed[: page.MOST_FINDINGS]),
        answered=len(listed),
        order=order_name,
        unanswered=len({row for one in asked for rows in _failed(one).values() for row in rows}),
        folders=_folders([environment, *jobs]),
    )
    secrets.remember_environment()
    return page_file.write(target, page.html(report))


def _summaries(given: Any) -> Iterator[list[page.Summary]]:
    """Yield the summaries of each call of ``reduce``."""
    for one in [] if given is None else given if isinstance(given, list | tuple) else [given]:
        if isinstance(one, Summary):
            yield [for_report(one)]
        elif not (isinstance(one, Mapping) and all(isinstance(s, Summary) for s in one.values())):
            raise AgentsError(
                f"summaries= takes what reduce returned, or a list of those, not {one!r:.80}."
            )
        elif one:
            yield list(map(for_report, one.values()))


def _within(frame: pd.DataFrame, summary: page.Summary, asked: Sequence[Question]) -> page.Summary:
    """Leave out of the cited rows what the frame no longer has: a cell, or the ids."""
    sources = summary.sources.copy()
    for name in summary.sources:
        held = {*map(comparable, cells.to_compare(frame[name]))} if name in frame else set()
        kept = [comparable(cell) in held for cell in cells.to_compare(sources[name])]
        sources[name] = sources[name].where(pd.Series(kept, sources.index, bool))
    sources = sources.dropna(axis=1, how="all")
    jobs = (writer for question in asked for writer in question.writers)
    ids = {one.spelt.get(name, name) for one in jobs if (name := one.id_column)}
    if ids.issubset(frame.columns) or summary.text is None:
        return summary._replace(sources=sources)
    numbers = {str(old): str(new) for new, old in enumerate(sources.index, 1)}
    cited = "|".join(map(re.escape, sorted(numbers, key=len, reverse=True))) or "(?!)"
    text = re.sub(
        r"\[.*?\]", lambda ids: re.sub(cited, lambda m: numbers[m[0]], ids[0]), summary.text
    )
    return summary._replace(text=text, sources=sources.set_axis([*numbers.values()]))


def _names(frame: pd.DataFrame, asked: Sequence[Question], environment: Environment) -> list[Any]:
    """Name the rows by the call's ``id_column``, by the index, or as ``reduce`` cites them."""
    jobs = [writer for question in asked for writer in question.writers]
    columns = [one.spelt.get(name, name) for one in jobs if (name := one.id_column)]
    if present := [name for name in columns if name in frame]:
        return cells.to_compare(frame[present[0]])
    if any(frame.index.names) or frame.index.dtype.kind not in "iu":
        return list(map(cells.plain_or_marked, frame.index))
    # The job's own ids would bring back a column that the user has dropped.
    ids = [] if columns else result_columns.item_ids(frame, environment)
    return ids or [f"row-{row + 1}" for row in range(len(frame))]


def _failed(question: Question) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for row, (status, error) in enumerate(question.outcomes):
        if status not in ("completed", "skipped"):
            cause = cause_of(str(error)) if error and status == "failed" else _CAUSES.get(status)
            found.setdefault(cause or str(status), []).append(row)
    return found


def _question(frame: pd.DataFrame, question: Question, names: Sequence[Any]) -> page.Question:
    statuses, failures = [status for status, _ in question.outcomes], []
    read = [name for name in dict.fromkeys(question.read) if name in frame]
    for cause, rows in sorted(_failed(question).items(), key=lambda pair: -len(pair[1])):
        shown = rows[: page.MOST_EXAMPLES]
        # An error may quote the row, so it goes with any column that the model read.
        errors = [
            question.outcomes[row][1] if {*question.read} <= {*read} else None for row in shown
        ]
        inputs = _cells(frame, read, shown, _files([question]))
        examples = zip(map(names.__getitem__, shown), inputs, errors, strict=True)
        failures.append(page.Failure(cause, len(rows), list(examples)))
    counts = {
        "Without an answer": sum(failure.rows for failure in failures),
        "Empty, not asked": statuses.count("skipped"),
        "Corrected by a person": len(set[int]().union(*question.changed.values())),
    }
    figures = question.figures or {"Answered": statuses.count("completed")}
    charts = (distributions.chart(*pair) for pair in question.charted.items())
    return page.Question(
        question.kind,
        question.texts,
        [*filter(None, dict.fromkeys(writer.info.model for writer in question.writers))],
        figures | {name: number for name, number in counts.items() if number},
        [*filter(None, charts)],
        _ranks(frame, question, read, names),
        question.notes,
        failures,
        [*question.payments.values()] if question.writers else [None],
        question.paid_rows,
    )


def _ranks(
    frame: pd.DataFrame, question: Question, read: Sequence[str], names: Sequence[Any]
) -> list[tuple[Any, float, float, float]]:
    if question.kind != "Ranking" or not question.order or len(question.answers) < 3:
        return []
    rows = question.order[1][:_DRAWN]
    inputs = _cells(frame, read, rows, set())
    numbers = _cells(frame, question.answers, rows, set())
    found = []
    for row, given, ranks in zip(rows, inputs, numbers, strict=True):
        rank, low, high = ranks.values()
        if None not in (rank, low, high):
            found.append((" ".join(map(as_text, given.values())) or names[row], rank, low, high))
    return found


def _findings(
    frame: pd.DataFrame, asked: Sequence[Question], names: Sequence[Any], rows: list[int]
) -> list[page.Finding]:
    answers = {name: question for question in asked for name in question.answers}
    read = dict.fromkeys(name for question in asked for name in question.read)
    inputs = [name for name in read if name in frame and name not in answers]
    both = _cells(frame, inputs, rows, _files(asked)), _cells(frame, [*answers], rows, set())
    found = []
    for row, given, values in zip(rows, *both, strict=True):
        shown = [one for question in asked for one in _answers(question, row, values)]
        given = {n: cell for n, cell in given.items() if as_text(cell) != as_text(names[row])}
        found.append(page.Finding(names[row], given, shown))
    return found


def _answers(question: Question, row: int, values: dict[str, Any]) -> Iterator[page.Answer]:
    """Yield a row's answers, each with the columns that stand beside it."""
    own = {name: values[name] for name in question.answers}
    if question.link and own[question.link] in (None, []):
        answered = question.outcomes[row][0] == "completed"
        yield page.Answer("match", "none found" if answered else None)
        return
    for name in question.answers:
        if name not in own:
            continue
        value, beside = own.pop(name), list[str]()
        source, quote = (own.pop(end, None) for end in question.evidence.get(name, ("", "")))
        if question.kind == "Ranking":
            low, high = own.pop(f"{name}_low", None), own.pop(f"{name}_high", None)
            beside += [f"{low} to {high}"] * (low is not None and high is not None)
        if isinstance(sure := own.get(f"{name}_confidence", ""), float | None):
            own.pop(f"{name}_confidence")
            beside += [f"{sure:.0%} confident"] if sure is not None else []
        changed = row in question.changed.get(name, ())
        yield page.Answer(name, value, source, quote, beside, changed, name in question.quotes)


def _files(asked: Sequence[Question]) -> set[str]:
    jobs = (writer for question in asked for writer in question.writers)
    return {one.spelt.get(name, name) for one in jobs for name in one.layout.template.files}


def _cells(
    frame: pd.DataFrame, names: Sequence[str], rows: list[int], files: set[str]
) -> list[dict[str, Any]]:
    """Return some rows as plain values. An attachment is shown by its file's name."""
    columns = {name: cells.to_compare(frame[name].iloc[rows]) for name in names}
    for name in files.intersection(names):
        columns[name] = list(map(_file_names, frame[name].iloc[rows]))
    return [{name: column[at] for name, column in columns.items()} for at in range(len(rows))]


def _file_names(cell: Any) -> Any:
    if isinstance(cell, list | tuple):
        return list(map(_file_names, cell))
    if isinstance(cell, str | os.PathLike) and not str(cell).startswith("data:"):
        return Path(str(cell).partition("?")[0]).name
    return None if pd.api.types.is_scalar(cell) and pd.isna(cell) else "an attachment"


def _folders(environments: Sequence[Environment]) -> list[Path]:
    """Return the folders of this machine that a path in a row or an answer may start with."""
    folders = {Path.cwd(), Path(os.path.expanduser("~")), Path(tempfile.gettempdir())}
    folders |= {one.folder for one in environments}
    return [*folders, *(folder.resolve() for folder in folders)]
