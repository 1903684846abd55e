"""Reading a source once, before anything is spent, and making calls of some of its rows."""

from __future__ import annotations

import bisect
import dataclasses
import hashlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from nbagents._core import garbage
from nbagents._core.errors import AgentsError
from nbagents._core.records import Answer, Items
from nbagents._core.values import dumps
from nbagents._jobs import loaded_answers, reuse
from nbagents._jobs.call import Call
from nbagents._jobs.environment import Environment
from nbagents._jobs.plan import Plan
from nbagents._jobs.prepared_call import PreparedCall
from nbagents._jobs.streaming.row_table import BLOCKED, PENDING, REUSED, SKIPPED, Outcome, RowTable
from nbagents._jobs.written_values import as_written
from nbagents._sources.frames import to_pandas
from nbagents._sources.source import Source
from nbagents._sources.spool import Spool
from nbagents._tables import cells
from nbagents._tables.unsent import Blanks, Unsent


class Scan:
    """A copy of a source's rows, with each one's key and stored answer.

    The job works from the copy, so a source that changes meanwhile cannot shift the answers.
    ``empty`` is the call without its rows, and ``digest`` stands for their ids and tasks.
    """

    def __init__(
        self, source: Source, call: Call, environment: Environment, folder: Path | None = None
    ) -> None:
        on_disk = environment.on_disk
        self.source, self.rows = source, RowTable(on_disk=on_disk)
        self.chosen: set[int] = set()  # rows that the user has asked for again
        self._spool, self._starts = Spool(folder, on_disk=on_disk), [0]
        self._read(Plan.of_table(call, environment))

    @garbage.collected_rarely()
    def _read(self, plan: Plan) -> None:
        batches, hashed = self.source.batches(), hashlib.blake2b(digest_size=16)
        blanks, named = Blanks(), False
        for batch in itertools.chain([next(batches, self.source.schema.empty_table())], batches):
            start = self._starts[-1]
            part = PreparedCall.on(plan, self._frame(batch, plan.environment), start=start)
            if not start:
                self.empty, plan = part.subset([], part.plan.call.name), part.plan
            self._check_columns(part, start)
            items, blanks = part.items, blanks + part.unsent.blanks
            self.rows.add(items.source_ids, items.keys)
            left_out = [Outcome(start + row, SKIPPED) for row in part.unsent.skipped]
            for cause, rows in part.unsent.blocked.items():
                left_out += [Outcome(start + row, BLOCKED, error=cause) for row in rows]
            self.rows.record(left_out, new=True)
            pairs = zip(items.source_ids, items.keys, strict=True)
            hashed.update("".join([f"{name}\0{key}" for name, key in pairs]).encode())
            named = named or any(items.source_ids)
            self._spool.add(batch)
            self._starts.append(start + len(batch))
        if named:
            self.rows.number_repeated_ids()
        if plan.runs_equal_rows:
            self.rows.number_repeated_keys()
        self.rows.index_keys()
        self.digest = hashed.hexdigest()
        self.empty = dataclasses.replace(self.empty, unsent=Unsent(blanks=blanks))

    def _check_columns(self, part: PreparedCall, start: int) -> None:
        """A call looks at the cells to tell earlier results and images from other columns."""

        def roles(call: PreparedCall) -> list[set[Any]]:
            layout = call.table.layout
            read, kept = {*layout.template.seen}, {*cells.headers(call.table.frame)}
            return [{*layout.template.files}, read, kept, {*layout.fields.values()}]

        for first, later in zip(roles(self.empty), roles(part), strict=True):
            if names := sorted(first ^ later):
                raise AgentsError(
                    f"From row {start + 1:,} on, the column {names[0]!r} holds another kind of "
                    "cell than before. If it has images or files, name it in attachments=. If it "
                    "has edited results, rename it or drop it."
                )

    @garbage.collected_rarely()
    def look_up(self, *, attended: bool) -> None:
        """Give each row its stored answer, or mark it as pending."""
        plan, template = self.empty.plan, self.empty.table.layout.template
        self.rows.count_classes(self.empty.info().fields)
        if plan.call.reuse:
            plan.environment.store.update((*plan.identities, *plan.lenders))
            loaded_answers.unlock(plan, template, self.rows.keys)
        for places in itertools.starmap(range, itertools.pairwise(self._starts)):
            left_out = {one.position - places.start for one in self.rows.outcomes(places)}
            asked = [row for row in range(len(places)) if row not in left_out]
            keys, answers, old = self.rows.column("key", places), {}, {}
            if plan.call.reuse:
                # Only a validator or an earlier release needs the cells.
                texts: Any = _Lazy(lambda at=places: self.call_on(at).items.rows)  # type: ignore[misc]
                items = Items(keys, [], texts, keys)
                loaded_answers.admit(plan, items, template)
                answers = reuse.answers_to(plan, items, template, asked, attended)
                lacking = (row for row in asked if row not in answers)
                old = reuse.too_old(plan, items, template, lacking, attended)
            found = [
                Outcome(places[row], REUSED, *answers[row])
                if row in answers
                else Outcome(places[row], PENDING, outdated=dumps(old[row]) if row in old else None)
                for row in asked
            ]
            self.rows.record(found, new=True)

    def to_replace(self, positions: Sequence[int]) -> dict[int, Answer]:
        """Return the earlier answers of the chosen rows that have no new one, by their places."""
        if self.chosen.isdisjoint(positions):
            return {}
        now, old = self.rows.outcomes(positions), self.rows.outdated(positions).items()
        return {
            row: one for row, one in old if positions[row] in self.chosen and not now[row].result
        }

    @property
    def weight(self) -> int:
        return self._spool.weight

    @property
    def row_bytes(self) -> float:
        return self.weight / (self.rows.size or 1)

    def batches(self) -> Iterator[tuple[range, pa.Table]]:
        """Yield the rows as they were read, with their positions. There is always one batch."""
        places = itertools.starmap(range, itertools.pairwise(self._starts))
        return zip(places, self._spool, strict=True)

    def frames(self) -> Iterator[pd.DataFrame]:
        """Yield the input, indexed by position."""
        return (self.frame_of(batch, places) for places, batch in self.batches())

    def take(self, positions: Sequence[int], most_bytes: float = float("inf")) -> pa.Table:
        """Return the rows at these sorted positions, or as many of the first as fill the bytes."""
        parts, at, weight = [], 0, 0
        while at < len(positions) and weight < most_bytes:
            number = bisect.bisect_right(self._starts, positions[at]) - 1
            start, stop = self._starts[number : number + 2]
            end = bisect.bisect_left(positions, stop, at)
            parts.append(self._spool.table(number).take([p - start for p in positions[at:end]]))
            at, weight = end, weight + parts[-1].nbytes
        return pa.concat_tables(parts or [self.source.schema.empty_table()])

    def frame_of(self, batch: pa.Table, positions: Sequence[int]) -> pd.DataFrame:
        frame = self._frame(batch, self.empty.plan.environment)
        return frame[cells.headers(self.empty.table.frame)].set_axis(pd.Index(positions, dtype=int))

    def _frame(self, batch: pa.Table, environment: Environment) -> pd.DataFrame:
        frame = to_pandas(batch, gaps=True)
        frame.attrs = {**self.source.attrs}
        return as_written(frame, batch, lambda: environment)

    def call_on(self, positions: Sequence[int], most_bytes: float = float("inf")) -> PreparedCall:
        """Return the call on some rows. They have their ids and keys, and positions as labels."""
        positions = positions[: len(batch := self.take(positions, most_bytes))]
        table = dataclasses.replace(self.empty.table, frame=self.frame_of(batch, positions))
        ids, keys = self.rows.column("id", positions), self.rows.column("key", positions)
        items = dataclasses.replace(table.items(distinct=False), ids=ids, keys=keys)
        return PreparedCall(self.empty.plan, table, items, Unsent())


class _Lazy:
    """A list that is made when an item is first asked for."""

    def __init__(self, make: Callable[[], list[str]]) -> None:
        self._make, self._made = make, list[str]()

    def __getitem__(self, at: int) -> str:
        self._made = self._made or self._make()
        return self._made[at]
