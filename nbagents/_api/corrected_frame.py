"""Reading a frame of corrections, as it comes back from a colleague."""

from __future__ import annotations

import contextlib
import difflib
import math
import re
from collections import Counter
from decimal import Decimal
from typing import Any

import pandas as pd

from nbagents._core.errors import AgentsError, suggest, warn
from nbagents._core.values import Json, as_text, blank, plain
from nbagents._files import export_cells
from nbagents._jobs import exports, job_corrections
from nbagents._jobs.exports import Export
from nbagents._jobs.live_job import LiveJob
from nbagents._tables import cells, class_names, corrections, given_values, sourced_values
from nbagents._tables.class_names import ClassNames
from nbagents._tables.layout import CORRECTED, free_name
from nbagents._tables.matching import comparable, contradicts
from nbagents._tables.row_identity import RowIdentities

_FEW_ROWS = 10
_ONLY_EDITS = (
    "Pass only the rows that were edited, with the columns of fields and this job's item ids."
)
_ESCAPED = re.compile(r"_x([0-9A-F]{4})_")
_ZONED = re.compile(r"\d{4}-\d\d-\d\d [\d:.]+(Z|[+-]\d\d:?\d\d)")


def changes(job: LiveJob, frame: pd.DataFrame) -> dict[int, Json]:
    """Return, by row, the values that a person has changed in the frame."""
    frame = frame.set_axis(cells.headers(frame), axis=1).dropna(how="all")
    sheets, refusal = [], None
    # Without the rows' text, a frame is of corrections alone, by this job's ids.
    whole = any(name in frame for name in job.template.seen)
    own = Export.of(job)
    sources = [own, *Export.before_retries(job), *(exports.others(job) if whole else ())]
    for source in (source for source in sources if isinstance(source, Export)):
        try:
            sheets.append(_Sheet(source, job, frame))
        except AgentsError as error:
            refusal = refusal or error
    if not sheets:
        raise refusal or AssertionError
    if not whole and len({row for row, _ in sheets[0].edits}) == len(frame) < len(own.ids):
        del sheets[1:]  # These rows were picked out to be changed, perhaps back to earlier values.
    sheet = min(sheets, key=lambda sheet: (len(sheet.strangers), len(sheet.edits)))
    ids, edited = sheet.source.ids, len({row for row, _ in sheet.edits})
    if any(sheet.may_be_of(marks) for marks in sources if isinstance(marks, set)):
        raise AgentsError(
            "The frame may come from a job whose answers were deleted. Its edits cannot be told "
            f"from those answers, so nothing was corrected. {_ONLY_EDITS}"
        )
    if None in sources and edited > max(_FEW_ROWS, len(ids) / 2):
        raise AgentsError(
            f"{edited:,} of {len(ids):,} rows differ from every export that is still "
            f"known, as if they were another job's answers, so nothing was corrected. {_ONLY_EDITS}"
        )
    if strangers := [row for row, _ in sheet.edits if row in sheet.strangers]:
        raise AgentsError(
            f"The frame's text for {ids[strangers[0]]!r} is not that row's text in the job, so "
            "nothing was corrected. Correct the job that the frame came from. To go by the ids "
            "alone, pass only the columns of fields."
        )
    for names, column in sheet.with_gaps:
        names.check_not_lost(column, missing=True)
    notices = {
        "answers are blank in the frame, and stay as they were. To say that no class applies, "
        'write "none".': sheet.emptied if whole else [],
        "corrections are newer than the frame, which still has the model's answer. They are kept; "
        "job.correct(item_id) withdraws one.": sheet.outdated,
    }
    if sheet.source is not own and sheet.source.job == own.job:
        notices[
            "rows have been asked again since the frame was made, and keep their new answers. To "
            "go back to an old value, use job.correct(item_id, field=value)."
        ] = sorted({row for row, _ in sheets[0].edits.keys() - sheet.edits.keys()})
    by_row, gone = _in_job(sheet, own)
    notices[f"edited rows are not found in this job. They are in {sheet.source.job[:8]}."] = gone
    for text, rows in notices.items():
        if rows:
            warn(f"{len(rows):,} {text} The first is {ids[rows[0]]!r}.")
    return by_row


def _in_job(sheet: _Sheet, job: Export) -> tuple[dict[int, Json], list[int]]:
    """Return the edits by the rows of ``job``, and the sheet's edited rows that it lacks."""
    by_row: dict[int, Json] = {}
    for (row, name), value in sheet.edits.items():
        by_row.setdefault(row, {})[name] = value
    if sheet.source is job:
        return by_row, []
    theirs, ours = RowIdentities.of_masked(sheet.source.rows), RowIdentities.of_masked(job.rows)
    places = {row: ours.find(theirs.describe(row)) for row in by_row}
    found = {place: by_row[row] for row, place in places.items() if place >= 0}
    return found, [row for row, place in places.items() if place < 0]


class _Sheet:
    """A frame, read as if it had come from the job ``source``, with the classes of ``job``."""

    def __init__(self, source: Export, job: LiveJob, frame: pd.DataFrame) -> None:
        self.source = source
        self.edits: dict[tuple[int, str], Any] = {}
        self.emptied: list[int] = []
        self._cells: list[tuple[int, str, str, Any]] = []  # row, column, field and value
        self.outdated: list[int] = []
        self.with_gaps: list[tuple[ClassNames, pd.Series[Any]]] = []  # where answers went missing
        own_ids = (free_name("item_id", "", source.headers), "agent_item_id", "item_id")
        if ids := [name for name in own_ids if name in frame and name not in source.headers]:
            frame = frame.set_index(ids[0])
        self._frame, self._rows = frame, _rows(source.ids, frame)
        self._known = job_corrections.correctable(job.state, job.environment.store)
        names = self._names()
        read = [name for name in source.gists if name in frame and name not in names]
        texts = {name: cells.values(frame[name]) for name in read}
        self.strangers = {
            row
            for at, row in enumerate(self._rows if read else ())
            if any(contradicts(texts[n][at], source.gists[n][row]) for n in read)
        }
        self._with_source: dict[tuple[int, str], Any] = {}  # values whose source was edited
        for name in names:
            self._read(name, own=self._known[name][0] is job.state.info)
        self.edits = self._with_source | self.edits

    def may_be_of(self, marks: set[str]) -> bool:
        """Say if the edits could be the answers of an export with these marks, or on its rows."""
        source, alike, unlike = self.source, 0, 0
        for row, name, field, value in self._cells:
            if (row, name) in self.edits:
                alike += exports.mark(source.ids[row], field, value) in marks
            else:
                unlike += (
                    exports.mark(source.ids[row], field, source.shown[field][row]) not in marks
                )
        if alike or unlike:
            return alike >= unlike
        theirs, ours = (
            dict(source.rows[0]),
            dict(RowIdentities.of_frame(self._frame, []).masked()[0]),
        )
        beside = {*source.headers} & {*self._frame} - {*source.rows[2]}
        edited = {row for row, _ in self.edits}
        places = [(at, row) for at, row in enumerate(self._rows) if row in edited]
        return any(ours[name][at] != theirs[name][row] for name in beside for at, row in places)

    def _names(self) -> list[str]:
        """Return the columns of fields. Others, such as a colleague's notes, are passed over."""
        placed, columns = self.source.placed, list(self._frame.columns)
        # Where the user's own column has a field's name, the field is in another column.
        theirs = {name for name in placed if placed[name] != name and placed[name] in columns}
        names = [name for name in columns if name in self._known and name not in theirs]
        lacking = [name for name in placed.values() if name not in columns]
        for name in (n for n in columns if n not in self._known and n not in self.source.headers):
            if not names or difflib.get_close_matches(name.casefold(), lacking, cutoff=0.75):
                raise AgentsError(
                    f"The job has no field or column {name!r}, so nothing was corrected. "
                    f"{suggest(name, self._known)}"
                )
        if not names:
            raise AgentsError(f"The frame has no column for a field. {suggest('', self._known)}")
        return names

    def _read(self, name: str, *, own: bool) -> None:
        source, (info, field_name) = self.source, self._known[name]
        field, frame = corrections.field_of(info, field_name), self._frame
        key = field_name if own else name
        shown, said = source.shown.get(key), source.said.get(key)
        if shown is None or said is None:
            raise AgentsError(f"The job has no field {name!r}.")
        marked = frame.get(source.prefix + CORRECTED)
        marks = [None] * len(frame) if marked is None else cells.values(marked)
        whole = any(column in frame for column in source.gists)
        given: dict[int, Any] = {}
        owner = sourced_values.owners(info.result_schema).get(field_name)
        names, lost = given_values.class_names(field), False
        for row, held, mark in zip(self._rows, export_cells.of(frame[name]), marks, strict=True):
            value = given_values.read(field, cell := plain(held))
            if isinstance(shown[row], list) and isinstance(value, str):
                value = class_names.split(value)
            self._cells.append((row, name, key, value))
            if owner and (blank(cell) or _same(held, said[row], names) or value == said[row]):
                continue  # The model's source and quote follow its value, so they are no edits.
            if blank(cell):
                if not (blank(shown[row]) or shown[row] == [] or _same(None, shown[row], names)):
                    self.emptied.append(row)
                    lost |= whole and cell is None
            elif given.setdefault(row, value) != value:
                raise AgentsError(f"{source.ids[row]!r} has two values for {name!r}. Keep one.")
            elif _same(held, shown[row], names) or _equal(value, shown[row]):
                continue
            elif (
                whole
                and (_same(held, said[row], names) or _equal(value, said[row]))
                and field_name not in str(mark or "")
            ):
                self.outdated.append(row)
            else:
                self.edits[row, name] = value
                column = owner and info.layout["fields"][owner]
                if column and (values := source.shown.get(owner if own and owner else column)):
                    self._with_source[row, column] = values[row]
        self.with_gaps += [(names, frame[name])] * lost


def _equal(given: Any, shown: Any) -> bool:
    return bool(given == shown or comparable(given) == comparable(shown))


def _same(cell: Any, shown: Any, names: ClassNames) -> bool:
    """Say if a cell is what pandas may read where an export wrote ``shown``."""
    texts = [comparable(shown)]
    if class_names.is_flat_list(shown):
        # The first release wrote every list in the second way.
        texts += [names.written(shown), "; ".join(map(as_text, shown)) or "none"]
    if cell is None:
        return texts[-1] in class_names.READ_AS_MISSING and not isinstance(shown, list)
    if isinstance(cell, bool):
        return any(text.strip().casefold() == as_text(cell) for text in texts)
    if isinstance(cell, int | float | Decimal):
        return any(_same_number(cell, text) for text in [as_text(shown), *texts[1:]])
    given = comparable(plain(cell))
    if _ZONED.fullmatch(given) and _ZONED.fullmatch(texts[0]):  # The frame has it in UTC.
        with contextlib.suppress(ValueError):
            return pd.Timestamp(given) == pd.Timestamp(texts[0])
    # A workbook escapes a control character, and a CSV file a formula.
    unescaped = _ESCAPED.sub(lambda found: chr(int(found[1], 16)), given)
    return any(not {given, unescaped}.isdisjoint([text, f"'{text}"]) for text in texts)


def _same_number(cell: int | float | Decimal, text: str) -> bool:
    """Text such as 007 comes back as a number, and a float may have lost its last digits."""
    with contextlib.suppress(ArithmeticError, ValueError):
        if isinstance(cell, float):
            return math.isclose(cell, float(text), rel_tol=1e-14)
        return cell == Decimal(text)
    return False


def _rows(ids: list[str], frame: pd.DataFrame) -> list[int]:
    """An id such as 00186 may have been read as a number, and one such as -a was escaped."""
    exact = {item_id: row for row, item_id in enumerate(ids)}
    spelled = [
        str(int(name)) if name.isdecimal() else comparable(name).removeprefix("'") for name in ids
    ]
    counts = Counter(spelled)
    loose = {text: row for row, text in enumerate(spelled) if counts[text] == 1}
    unnamed = isinstance(frame.index, pd.RangeIndex) and frame.index.name is None
    rows = []
    for label in plain(frame.index.tolist()):
        row = exact.get(comparable(label), loose.get(comparable(label).removeprefix("'")))
        if row is None or unnamed:  # Positions could pass for numeric ids.
            raise AgentsError(
                f"The frame's index has {label!r}, which is no item id, so nothing was corrected. "
                f"Index it by ids such as {ids[0]!r}: see job.items(). To read a file's ids as "
                "they are, pass dtype=str and keep_default_na=False."
            )
        rows.append(row)
    return rows
