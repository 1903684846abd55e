"""The column under audit in a table that does not fit in memory. Only the sample is held."""

from __future__ import annotations

import functools
import heapq
import math
import tempfile
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nbagents._api.workspace import Workspace, environment_of
from nbagents._core.confidence import SUFFIX
from nbagents._core.errors import AgentsError
from nbagents._core.template import find_column
from nbagents._core.values import Json, blank, digests, dumps, plain
from nbagents._jobs import registry, removed
from nbagents._jobs.environment import Environment
from nbagents._jobs.writers import Writer
from nbagents._store import lookups
from nbagents._tables import cells, corrections, matching
from nbagents._tables.layout import ATTRS_KEY
from nbagents._ui.reports.audit_page import Run
from nbagents._verbs.audit import segments
from nbagents._verbs.audit.classes import MOST, Classes, Coding, classes_of
from nbagents._verbs.audit.column import NOTHING_ASKED, Census, Column, codings
from nbagents._verbs.audit.lottery import Lottery, Ticket
from nbagents._verbs.audit.row_names import pairs_of
from nbagents._verbs.audit.sampling import strata
from nbagents._verbs.audit.table_answers import TableAnswers

Frames = Callable[[], Iterator[pd.DataFrame]]

MOST_LABELS, _MOST_KINDS = 100_000, 200_000
_MOST_ROWS, _MOST_BYTES = 2_000_000, 500_000_000  # that a regression holds
_IN_MEMORY = "Audit a random part of the table that fits in memory, with df.agents.audit."


class TableColumn(Column):
    """Its ``frame`` has the drawn rows, and its census counts all. It reads the table twice."""

    def __init__(
        self,
        frames: Frames,
        attrs: dict[Any, Any],
        column: Hashable,
        workspace: Workspace | None,
        *,
        n: int,
        seed: int,
        labels: Any,
        balanced: bool,
    ) -> None:
        self._frames, self._attrs = frames, attrs
        self.given = next(self._named())
        self.header = find_column(str(column), list(self.given.columns), f"audit({column!r})")
        writer, environment = _writer(attrs, self.header, environment_of(workspace), workspace)
        self._place(writer, environment, workspace)
        self._check_rows_can_be_named()
        self._answers, self._categories = TableAnswers(self.header), dict[Any, None]()
        try:
            with tempfile.TemporaryDirectory(prefix="nbagents-") as folder:
                labelled = self._count(lottery := Lottery(Path(folder)), labels)
                self._classify()
                self._check_answers_are_known()
                self.tickets = self._draw(lottery.tickets(), labelled, n, seed, balanced)
        except OSError as error:
            raise AgentsError(
                f"The audit cannot go through the table: {error}. It needs 36 bytes for each row "
                "in the temporary folder, which TMPDIR can move."
            ) from None
        self.given = self._fetch()
        self._place(writer, environment, workspace)

    @property
    def size(self) -> int:
        return self._answers.counts.total()

    @functools.cached_property
    def population(self) -> list[int]:
        return list(range(len(self.frame)))

    @functools.cached_property
    def confidences(self) -> list[float | None]:
        if self.header + SUFFIX not in self.frame:
            return []
        return [*self._confidences(self.frame), *(rate for _, rate in self._counted)]

    def answers(self, classes: Classes) -> list[Coding | None]:
        by_kind = codings(classes, *self._answers.said())
        return [by_kind[ticket.kind] for ticket in self.tickets]

    def census(self, classes: Classes, names: Sequence[str] = ()) -> Census:
        """The drawn rows come first, and count as none, since the totals after them have all."""
        rows, kinds = self.given[list(names)], [kind for kind, _ in self._counted]
        counts = list(self._counted.values())
        if names:
            totals = self._totals(names)
            rows = concatenated([rows, totals[list(names)]])
            kinds, counts = totals[0].tolist(), totals[1].tolist()
        by_kind = codings(classes, *self._answers.said())
        answers = [*self.answers(classes), *(by_kind[kind] for kind in kinds)]
        return Census(rows, answers, np.array([0] * len(self.frame) + counts))

    def every_row(self, classes: Classes, names: Sequence[str]) -> Census:
        """Read the table again, and hold these columns of it after those of the drawn rows."""
        parts, kinds, size, weight = [self.given[list(names)]], list[int](), 0, 0
        for frame in self._named():
            numbers = np.array(self._answers.numbers(frame))
            asked = ~np.isin(numbers, list(self._skipped))
            parts.append(frame.loc[asked, list(names)].copy())
            kinds += numbers[asked].tolist()
            size, weight = size + len(frame), weight + int(parts[-1].memory_usage(deep=True).sum())
            if len(kinds) > _MOST_ROWS or weight > _MOST_BYTES:
                raise AgentsError(
                    f"A regression holds its columns in memory, up to {_MOST_ROWS:,} rows and "
                    f"{_MOST_BYTES // 10**6} MB, and this table has more. {_IN_MEMORY}"
                )
        self._check_unchanged(size == self.size and set(kinds) == {k for k, _ in self._counted})
        by_kind = codings(classes, *self._answers.said())
        answers = [*self.answers(classes), *(by_kind[kind] for kind in kinds)]
        counts = np.repeat([0, 1], [len(self.frame), len(kinds)])
        return Census(concatenated(parts), answers, counts)

    def is_elsewhere(self, key: Any) -> bool:
        position = _position(key)
        return position is not None and position < self.size and position not in self.frame.index

    def run(self) -> Run | None:
        if not (self.writer and self.instruction):
            return None
        entry = self.writer.environment.store.ask(lookups.job, self.writer.info.id)
        if entry is None:
            return None
        unpriced = entry.completed if entry.cost is None else entry.reused
        return Run(self.writer.info, entry, entry.cost or 0, unpriced, jobs=1)

    def _named(self) -> Iterator[pd.DataFrame]:
        for frame in self._frames():
            if len(frame):
                frame = frame.set_axis(cells.headers(frame), axis=1)
                frame.attrs = self._attrs
                yield frame

    def _count(self, lottery: Lottery, labels: Any) -> set[int] | None:
        """Enter every row, and return the positions of those that have one of ``labels``."""
        labelled, start, checked = set[int | None](), 0, MOST
        if isinstance(labels, str):
            labels = find_column(labels, list(self.given.columns), f"labels={labels!r}")
        elif labels is not None:
            pairs = pairs_of(labels, pd.RangeIndex(0), self.header)
            labelled = {_position(key) for key, value in pairs if not blank(plain(value))}
        others = [self.id_column] if self.id_column else sorted({*self.visible} - {*self.by})
        for frame in self._named():
            kinds = self._answers.numbers(frame)
            self._answers.counts.update(zip(kinds, self._confidences(frame), strict=True))
            lottery.add(_digests(frame, self.by), _digests(frame, others), start, kinds)
            if isinstance(frame[self.header].dtype, pd.CategoricalDtype):
                self._categories |= dict.fromkeys(frame[self.header].cat.categories)
            if isinstance(labels, str):
                given = enumerate(cells.values(frame[labels]), start)
                labelled.update(position for position, value in given if not blank(value))
            if len(labelled) > MOST_LABELS:
                raise AgentsError(
                    f"labels= has over {MOST_LABELS:,} labels, more than the audit of a large "
                    "table holds. Give those of a random sample."
                )
            if (met := len(self._answers.kinds) + len(self._categories)) > 2 * checked:
                checked = met
                self._classify()  # Free text is refused before it fills the memory.
            start += len(frame)
        return None if labels is None else {at for at in labelled if at is not None}

    def _classify(self) -> None:
        said, null = self._answers.said()
        if len(said) > _MOST_KINDS:
            raise AgentsError(
                f"{self.header!r} has over {_MOST_KINDS:,} different answers. {_IN_MEMORY}"
            )
        field = self._declared(said)
        column = pd.Series(dtype=self.given[self.header].dtype, name=self.header)
        if self._categories:  # A part of a file may list only the classes that it has.
            listed = [*(field.choices if field else ()), *self._categories]
            column = column.astype(pd.CategoricalDtype(list(dict.fromkeys(listed))))
        # Classes are told from free text by how often they repeat.
        most = max(2, MOST // len(said))
        pairs = zip(said, self._answers.sizes(), strict=True)
        answers = [answer for answer, size in pairs for _ in range(min(size, most))]
        optional = bool(null or (field and field.nullable))
        self.classes = classes_of(column, answers, field, optional=optional)
        self.descriptions = field.descriptions if field else {}

    @functools.cached_property
    def _skipped(self) -> set[int]:
        # After a later call, the statuses are not this column's.
        return set() if self.writer and not self._answers.described else self._answers.skipped()

    @functools.cached_property
    def _counted(self) -> dict[tuple[int, float | None], int]:
        return {key: n for key, n in self._answers.counts.items() if key[0] not in self._skipped}

    def _draw(
        self,
        tickets: Iterable[Ticket],
        labelled: set[int] | None,
        n: int,
        seed: int,
        balanced: bool,
    ) -> list[Ticket]:
        """Return the rows that ``sampling.draw`` would choose, in the table's order."""
        if not self._counted:
            raise AgentsError(NOTHING_ASKED)
        asked = (ticket for ticket in tickets if ticket.kind not in self._skipped)
        if labelled is not None:  # Without any, one row is left to show how to index them.
            first = next(asked)
            return sorted([first, *(ticket for ticket in asked if ticket.position in labelled)])
        roots = [1.0] * len(self._answers.kinds)
        if balanced:
            sizes = np.array(self._answers.sizes())
            sizes[list(self._skipped)] = 0
            groups = strata(codings(self.classes, *self._answers.said()), sizes)
            roots = list(map(math.sqrt, np.bincount(groups, sizes)[groups]))
        return sorted(heapq.nsmallest(n, asked, key=lambda one: one.lot(seed) * roots[one.kind]))

    def _fetch(self) -> pd.DataFrame:
        positions, parts, start = np.array([one.position for one in self.tickets]), [], 0
        for frame in self._named():
            here = positions[(positions >= start) & (positions < start + len(frame))]
            if len(here):  # A part of a frame may keep all of it in memory.
                parts.append(frame.take(here - start).set_axis(pd.Index(here)).copy())
            start += len(frame)
        self._check_unchanged(start == self.size)
        found = concatenated(parts)
        found.attrs = self._attrs
        self._check_unchanged(_digests(found, self.by) == [one.text for one in self.tickets])
        self._check_unchanged(self._answers.numbers(found) == [one.kind for one in self.tickets])
        return found

    def _totals(self, names: Sequence[str]) -> pd.DataFrame:
        """Read the table again. Return these columns' values with a kind, in 0, and a count."""
        totals, size, known = list[pd.DataFrame](), 0, {kind for kind, _ in self._counted}
        for frame in self._named():
            part = frame[list(names)].reset_index(drop=True)
            part[0], part[1] = self._answers.numbers(frame), 1
            part = concatenated([*totals, part[~part[0].isin(self._skipped)]])
            segments.groups_of(part[list(names)])
            groups = part.groupby([*names, 0], dropna=False, observed=True, sort=False)
            totals, size = [groups[1].sum().reset_index()], size + len(frame)
        self._check_unchanged(size == self.size and set(totals[0][0]) == known)
        return totals[0]

    def _confidences(self, frame: pd.DataFrame) -> list[float | None]:
        """A report shows three digits."""
        if self.header + SUFFIX not in frame:
            return [None] * len(frame)
        numbers = pd.to_numeric(frame[self.header + SUFFIX].astype(object), errors="coerce")
        return [None if math.isnan(n) else n for n in numbers.astype(float).round(3).tolist()]

    def _check_unchanged(self, unchanged: bool) -> None:
        if not unchanged:
            raise AgentsError("The table has changed since the audit began. Call audit again.")

    def _check_rows_can_be_named(self) -> None:
        if not self.by:
            raise AgentsError(f"The table has nothing but {self.header!r} for a person to label.")
        if self.writer and self.writer.layout.template.files:
            raise AgentsError(
                f"{self.header!r} is about attached files, which only its whole job can tell "
                f"apart. {_IN_MEMORY}"
            )
        if self.writer is None and self.is_verdict:
            raise AgentsError(
                f"The table does not say which filter wrote {self.header!r}, and each has its own "
                f"labels. {_IN_MEMORY}"
            )

    def _check_answers_are_known(self) -> None:
        """Without its result_json, only the whole job knows what the model said of a row."""
        if (writer := self.writer) is None or self._answers.described:
            return
        name, notes = (
            writer.field_of(self.header),
            writer.environment.store.notes(corrections.TOPIC),
        )
        field = corrections.field_of(writer.info, name)
        blanks = any(kind.shown is None for kind in self._answers.kinds)
        if any(note.get("field", name) == name for note in notes):
            unclear = "the model's answers cannot be told from corrections"
        elif blanks and (writer.info.skipped or not field or field.nullable):
            unclear = "a blank may be an answer, a failure or a skipped row"
        else:
            return
        raise AgentsError(
            f"The table lacks the result_json of {self.header!r}, so {unclear}. Audit the table "
            "that its own call wrote, or give later calls a prefix=."
        )


def concatenated(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Join parts of one table. pandas turns categories that differ into text."""
    frames = [frame.copy(deep=False) for frame in frames]
    for at in range(frames[0].shape[1]):
        kinds: list[Any] = [frame.dtypes.iloc[at] for frame in frames]
        if all(isinstance(kind, pd.CategoricalDtype) for kind in kinds):
            names = list(dict.fromkeys(name for kind in kinds for name in kind.categories))
            for frame in frames:
                frame.isetitem(at, frame.iloc[:, at].cat.set_categories(names).array)
    return pd.concat([frame for frame in frames if len(frame)] or frames[:1])


def _writer(
    attrs: Json, column: str, environment: Environment, workspace: Workspace | None
) -> tuple[Writer | None, Environment]:
    """Return what a column's job asked, and its workspace. Opening it would load every row."""
    ours = attrs.get(ATTRS_KEY, {})
    if not (job_id := ours.get("columns", {}).get(column)):
        return None, environment
    home = registry.environment_of(job_id, environment)
    info, entry = removed.info(home.store, job_id), home.store.ask(lookups.job, job_id)
    about = {"id_column": ours.get("id_column"), "size": entry.total if entry else 0}
    writer = Writer(info, home, None, {"placed": info.layout["fields"], **about}) if info else None
    return writer, environment if workspace else home


def _digests(frame: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """Digest each row's cells as ``Labels`` does, whatever the types of this part of the table."""
    columns = [map(matching.comparable, cells.to_compare(frame[name])) for name in names]
    return digests(map(dumps, zip(*columns, strict=True))) if names else digests([""]) * len(frame)


def _position(key: Any) -> int | None:
    text = matching.comparable(plain(key)).strip()
    return int(text) if text.isdecimal() else None
