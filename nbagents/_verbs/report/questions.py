"""The questions that a frame's columns answer, and what became of each row under them."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from nbagents._core.fields import QUOTE, options
from nbagents._core.values import Json
from nbagents._jobs import writers
from nbagents._jobs.environment import Environment
from nbagents._jobs.writers import Writer
from nbagents._store import lookups
from nbagents._tables import cells, decimals, joined, merge, ownership
from nbagents._tables.layout import ATTRS_KEY, HISTORY
from nbagents._tables.written import Cell
from nbagents._ui.markup import count
from nbagents._verbs import history
from nbagents._verbs.filter import HOW_TO_ANSWER
from nbagents._verbs.report import costs

Outcome = tuple[str, str | None]  # a row's status and error
UNKNOWN = "unknown"  # the status of a row that has no answer, if nothing says why


@dataclass
class Question:
    """One call, or several that wrote parts of the same columns. Rows go by their position."""

    kind: str
    writers: list[Writer]
    texts: list[str]
    read: list[str]
    answers: list[str] = field(default_factory=list)  # the columns to show
    outcomes: list[Outcome] = field(default_factory=list)
    payments: costs.Payments = field(default_factory=dict)
    paid_rows: int | None = None  # of the whole call, if its cost cannot be split by row
    charted: dict[str, pd.Series[Any]] = field(default_factory=dict)
    changed: dict[str, set[int]] = field(default_factory=dict)  # by a person, in each column
    evidence: dict[str, tuple[str, str]] = field(default_factory=dict)  # source and quote columns
    quotes: set[str] = field(default_factory=set)  # the columns whose type is ``Quote``
    figures: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    link: str | None = None  # the column of a match that names the matched row
    order: tuple[str, list[int]] | None = None  # in which its rows read best, and its name


def of(frame: pd.DataFrame, environment: Environment) -> list[Question]:
    """The frame's columns must be named by text. Filters come first, and the rest by column."""
    calls, ours = history.of(frame), frame.attrs.get(ATTRS_KEY, {})
    last = ours.get("job") and writers.find(ours["job"], environment)
    named = {*ours.get("columns", {}).values(), *(call["job"] for call, *_ in calls)}
    if last and last.layout.filters and last.info.id not in named:  # It was streamed.
        calls.append([{"job": last.info.id, "read": last.layout.template.seen, "wrote": []}])
    filters, found, written = list[Question](), list[Question](), set[str]()
    exploded: list[Json] = []
    for parts in calls:
        written.update(parts[0]["wrote"])
        jobs = [*filter(None, (writers.find(call["job"], environment) for call in parts))]
        if "exploded" in parts[0]:
            exploded += parts
        elif parts[0]["wrote"]:
            found.append(_of_whole_table(frame, parts, jobs))
        else:
            filters.append(_filter(frame, parts[0], jobs))
    for jobs, columns in _by_job(frame, written, exploded, environment):
        found.append(question := _map(frame, jobs, columns))
        for name in dict.fromkeys(c["exploded"] for c in exploded if {*c["wrote"]} & {*columns}):
            question.notes.append(f"The table has a row for each item of “{name}”.")
    found.sort(key=lambda question: min(map(list(frame).index, question.answers), default=0))
    everyone = {name for question in found for name in question.answers}
    for question in found:
        question.outcomes = _outcomes(frame, question, everyone)
        if question.link:
            _count_links(frame, question)
    return filters + [question for question in found if question.answers]


def _by_job(
    frame: pd.DataFrame, taken: set[str], exploded: Sequence[Json], environment: Environment
) -> list[tuple[list[Writer], dict[str, Writer | None]]]:
    """Return each map's jobs and columns. A column has the writer that knows its cells, if any."""
    owners = frame.attrs.get(ATTRS_KEY, {}).get("columns", {})
    lost = {name for name in frame.columns if joined.is_forgotten(frame, name)}
    recognised = writers.recognised(frame) if lost else {}
    described = ownership.described(frame) if lost else {}
    items = {name: call["job"] for call in exploded for name in call["wrote"]}
    ids = {*owners.values(), *items.values()} - {joined.JOINED}
    known = {job_id: writers.find(job_id, environment) for job_id in ids}
    found: dict[object, tuple[dict[str, Writer], dict[str, Writer | None]]] = {}
    for name in frame.columns:
        if name in items:
            writer = known[items[name]]
        elif name in taken or not (name in owners or name in recognised or name in described):
            continue
        else:
            writer = recognised.get(name) or known.get(owners.get(name))
        # Of two models that were asked the same and then merged, each is a question of its own.
        key = writer.info.id if writer else owners.get(name)
        jobs, columns = found.setdefault(key, ({}, {}))
        columns[name] = None if name in items else writer
        parts = [writer, *writer.others, writer.rival] if writer else []
        jobs |= {part.info.id: part for part in parts if part}
    return [([*jobs.values()], columns) for jobs, columns in found.values()]


def _map(frame: pd.DataFrame, jobs: list[Writer], columns: dict[str, Writer | None]) -> Question:
    read = [one.spelt.get(name, name) for one in jobs for name in one.layout.template.seen]
    question = Question("Question", jobs, _instructions(jobs), read, [*columns])
    for name, writer in columns.items():
        own, spelt = (writer.name_of(name), writer.spelt) if writer else (name, {})
        source, quote = (spelt.get(own + end, own + end) for end in ("_source", "_quote"))
        if source in columns and quote in columns:
            question.evidence[name] = source, quote
    beside = {name for names in question.evidence.values() for name in names}
    question.answers.sort(key=beside.__contains__)
    for name, writer in columns.items():
        if name in beside or (writer and writer.layout.rated_by(writer.name_of(name))):
            continue
        question.changed[name] = ownership.corrected_rows(frame, name)
        if writer and _is_quote(writer, name):
            question.quotes.add(name)
        else:
            question.charted[name] = _typed(frame[name], writer)
    values = {name: cells.to_compare(frame[name]) for name in columns}
    compared = [name for name in (*question.charted, *question.quotes) if columns[name]]
    theirs = {name: _cells(frame, jobs, columns[name], name) for name in compared or [*columns][:1]}
    for name in compared:
        question.changed[name] |= {
            row
            for row, (cell, value) in enumerate(zip(theirs[name], values[name], strict=True))
            if cell.known and value is not None and not (cell.unedited or cell.as_said)
        }
    by_row = zip(
        zip(*theirs.values(), strict=True), zip(*values.values(), strict=True), strict=True
    )
    for row_cells, answers in by_row:
        cell, is_blank = row_cells[0], all(answer is None for answer in answers)
        # Its job may have answered the row since the frame was made.
        is_newer = is_blank and compared and not all(one.unedited for one in row_cells)
        question.outcomes.append((UNKNOWN if is_newer else cell.status or UNKNOWN, cell.error))
    for job in jobs:
        if (paid := costs.of_rows(frame, job, next(iter(theirs)))) is None:
            paid, question.paid_rows = costs.of_call(job), (question.paid_rows or 0) + job.size
        question.payments |= paid
        question.notes += _about_cascade(job)
    if len(question.texts) > 1:
        question.notes.append("These columns mix the answers to different questions.")
    return question


def _cells(frame: pd.DataFrame, jobs: list[Writer], writer: Writer | None, name: str) -> list[Cell]:
    if not (writer := writer or next(iter(jobs), None)):
        return [Cell(None)] * len(frame)
    if writer.rival:
        writer = dataclasses.replace(writer, others=(*writer.others, writer.rival))
    return writer.cells_of(frame, name)


def _typed(column: pd.Series[Any], writer: Writer | None) -> pd.Series[Any]:
    """A frame holds a Decimal as text, and an edit or a concat may turn a choice into text."""
    if writer is None:
        return column
    name, values = writer.field_of(str(column.name)), cells.to_compare(column)
    if decimals.declared(writer.info.schema, [name]) and (amounts := decimals.parsed(values)):
        return pd.Series(amounts, dtype=object)
    declared = merge.declared_fields(writer.info).get(name)
    return merge.typed_column(values, declared) if declared and declared.choices else column


def _is_quote(writer: Writer, column: str) -> bool:
    schema = writer.info.schema or {}
    node = schema.get("properties", {}).get(writer.field_of(column))
    return any(form.get(QUOTE) for form in options(node, schema))


def _instructions(jobs: Sequence[Writer]) -> list[str]:
    texts = (job.info.instruction.removesuffix(HOW_TO_ANSWER) for job in jobs)
    return [*filter(None, dict.fromkeys(texts))]


def _about_cascade(writer: Writer) -> list[str]:
    if not (found := writer.job and writer.job.state.facts.get("report")) or not found["saved"]:
        return []
    return [
        f"To save money, {found['strong']} was asked about {found['asked']:,} of "
        f"{found['rows']:,} rows, and {found['cheap']} answered the others. With 95% confidence, "
        f"at least {int(found['agreement_low'] * 100 + 1e-9)}% of all those rows have the answer "
        f"that {found['strong']} would give."
    ]


def _filter(frame: pd.DataFrame, call: Json, jobs: list[Writer]) -> Question:
    question = Question("Filter", jobs, _instructions(jobs), [*call["read"]])
    question.outcomes = [("completed", None)] * len(frame)
    for job in jobs:
        question.payments, question.paid_rows = costs.of_call(job), job.size
        question.figures = {"Rows read": job.size} | (
            {"Kept": call["kept"]} if "kept" in call else {}
        )
        question.notes += _about_cascade(job)
        entry = job.environment.store.ask(lookups.job, job.info.id)
        if entry and (left := entry.total - entry.completed):
            causes = job.job.state.causes.most_common(3) if job.job else []
            why = "".join(f" {cause[:1].upper()}{cause[1:]}: {rows:,}." for cause, rows in causes)
            question.notes.append(
                f"{count(left, 'row')} had no verdict, and could not be kept.{why}"
            )
    return question


def _of_whole_table(frame: pd.DataFrame, calls: list[Json], jobs: list[Writer]) -> Question:
    """Describe a rank, a match or a dedupe."""
    first, texts = calls[0], [*dict.fromkeys(call["question"] for call in calls)]
    pairs, wrote = first["pairs"], first["wrote"]
    kind = "Ranking" if not pairs else "Match" if "right" in pairs else "Duplicates"
    question = Question(kind, jobs, texts, first["read"])
    question.paid_rows = sum(call["rows"] for call in calls)
    for job in jobs:
        question.payments |= costs.of_call(job)
    by = pairs["by"] if pairs else wrote[0]
    if kind == "Match":  # It copies every column of the right table, and the model read only some.
        wrote = [*pairs["right"], *wrote[wrote.index(by) :]]
    by_model = pairs and pairs.get("by_model")
    question.answers = [name for name in wrote if name in frame and name != by_model]
    question.outcomes = [(UNKNOWN, None)] * len(frame)
    if by not in frame:
        return question
    column = frame[by].reset_index(drop=True)
    if kind == "Ranking":
        question.answers = [name for name in question.answers if name != f"{by}_score"]
        question.order = "by rank", column.sort_values(kind="stable").index.tolist()
        question.notes.append("The range after a rank is its 95% interval.")
    elif kind == "Duplicates":
        sizes = column.map(column.value_counts())
        ordered = pd.DataFrame({"size": -sizes, "group": column}).sort_values(["size", "group"])
        question.order = "by group, the largest first", ordered.index.tolist()
        groups = column.value_counts()
        question.figures = {
            "Different things": len(groups),
            "Groups of duplicates": int((groups > 1).sum()),
            "Rows in those": int(groups[groups > 1].sum()),
        }
        question.notes += ["A person has corrected some of the groups."] * bool(by_model)
        question.charted = {"Rows by the size of their group": sizes}
    else:
        if by_model in frame:
            question.changed[by] = {*frame[by_model].notna().to_numpy().nonzero()[0].tolist()}
        question.link, missed = by, frame.attrs.get("missed_matches")
        is_latest = first in frame.attrs.get(ATTRS_KEY, {}).get(HISTORY, [])[-1:]
        if missed and missed["found"] and is_latest:
            question.notes.append(
                f"Some matches were missed: a deeper search found one for {missed['found']:,} of "
                f"{missed['sampled']:,} unmatched rows."
            )
    return question


def _outcomes(frame: pd.DataFrame, question: Question, everyone: set[str]) -> list[Outcome]:
    """Fill in, from the frame, the outcomes that no job has told."""
    names = list(frame.columns)
    end = max(map(names.index, question.answers), default=len(names))
    # Each call puts its statuses after its answers, and drops those of an earlier one.
    after = (name for name in names[end + 1 :] if name in everyone or "result_status" in name)
    status = next(after, "")
    own = [status, status.replace("result_status", "result_error")]
    statuses, errors = (
        cells.to_compare(frame[name])
        if name in frame and name not in everyone
        else [None] * len(frame)
        for name in own
    )
    given = frame[question.answers].notna().any(axis=1).tolist()
    corrected, found = set[int]().union(*question.changed.values()), []
    for row, outcome in enumerate(question.outcomes):
        if given[row] and row in corrected:
            outcome = "completed", None
        elif outcome[0] == UNKNOWN:
            outcome = statuses[row] or ("completed" if given[row] else UNKNOWN), errors[row]
        found.append(outcome)
    return found


def _count_links(frame: pd.DataFrame, question: Question) -> None:
    """A row that got no answer is neither matched nor unmatched."""
    linked = [link not in (None, []) for link in cells.to_compare(frame[question.link])]
    rows = zip(linked, question.outcomes, strict=True)
    kinds = ["matched" if yes else "unmatched" for yes, (s, _) in rows if yes or s == "completed"]
    question.figures = {kind.title(): kinds.count(kind) for kind in ("matched", "unmatched")}
    question.charted = {"Rows": pd.Series(kinds, dtype="category")}
