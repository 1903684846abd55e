"""The built-in worker with ``split=``: it reads a row's parts in turn, then settles the result."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence

from nbagents._backends.builtin import BuiltIn
from nbagents._backends.split import schemas
from nbagents._backends.split.document import Document, Span
from nbagents._backends.split.joining import joined
from nbagents._core import limits, loop
from nbagents._core.faults import Overflow, RowFault, Truncated
from nbagents._core.schema import Schema
from nbagents._core.values import Json, digest, dumps
from nbagents._core.work import Context, Splitting, Task
from nbagents._documents.loading import decoded

_CUT = "cut"  # the key of the latest request that was too long
_JOINING = "the joining of its parts"
_PART = (
    "\n\nThe document is too long to read at once, and this is part {number} of it. Answer from "
    "this part alone."
)
_PART_FIELDS = (
    " In a list, give every entry that begins in this part, in order, or none. Give null for any "
    "other field that this part does not tell."
)
_RUNS_IN = " Its first words end a sentence of the part before, so leave them out."
_RUNS_OUT = " Its last sentence belongs to this part, and ends on the next page with: "
_SETTLE = (
    "\n\nThe document was too long to read at once. Below are the answers for its parts, in order. "
    "No passage is in two parts, and null means that a part did not tell. Combine them "
    "into one answer for all of these parts, and do not mention the parts.\n\n"
)


class Split(BuiltIn):
    """The built-in worker for a call whose ``column`` may be too long for one request."""

    def __init__(self, column: str) -> None:
        self.column = column

    def identity(self) -> Json:
        return super().identity() | {"split": self.column}

    async def run(self, task: Task, context: Context) -> Json:
        if (split := task.split) is None:  # a part, a child's errand or a follow-up
            return await super().run(_without_document(task), context)
        assert context.profile.model is not None
        whole = dataclasses.replace(task, split=None, saved=None, whole=task)
        document = await loop.in_thread(Document, whole, split, context.profile.model)
        reading, size = _Reading(whole, split, document, context), len(document.pieces)
        if not size:
            return await super().run(task, context)
        if split.saved:
            return await reading.result()
        if document.next_span(0, limits.PART_TOKENS).end < size:
            reading.too_long(Span(0, size), limits.PART_TOKENS)
        else:
            try:
                return await super().run(task, context)
            except (Overflow, Truncated) as fault:
                reading.shorten(Span(0, size), fault)
        return await reading.result()


def _without_document(task: Task) -> Task:
    """Have a follow-up on a row that was read in parts start from their answers."""
    if not (parts := [event for event in task.earlier if event.kind == "part"]):
        return task
    answers = [f"{e.data['text']}: {dumps(e.data['result'])}" for e in parts if "result" in e.data]
    answers += [f"answered: {e.data['result']}" for e in task.earlier if e.kind == "completed"]
    text = "\n".join(["You worked on a document that was too long to show again. You", *answers])
    later = itertools.dropwhile(lambda event: event.kind != "resumed", task.earlier)
    earlier = [parts[0]._replace(kind="prompt", data={"text": text}), *later]
    return dataclasses.replace(task, earlier=earlier, parts=())


class _Reading:
    """One row's way through its parts."""

    def __init__(self, task: Task, split: Splitting, document: Document, context: Context) -> None:
        self._task, self._saved, self._document = task, split.saved, document
        self._context = context
        self._tokens: float = min(
            [limits.PART_TOKENS, *(saved["tokens"] for saved in self._saved.values())]
        )
        whole = task.schema
        self._schema = whole and schemas.part_schema(whole, tuple(schemas.leaves(whole)))

    def shorten(self, span: Span, fault: RowFault) -> None:
        """Halve the parts from here on, or raise the fault if the part cannot be cut."""
        if span.end - span.start == 1:
            raise fault
        self.too_long(span, self._document.tokens(span) / 2)

    def too_long(self, span: Span, tokens: float) -> None:
        self._tokens = tokens
        text = f"found {self._document.place(span)} too long for one request"
        self._context.emit("part", key=_CUT, text=text, tokens=self._tokens)

    async def result(self) -> Json:
        answers: list[Json] = []
        start, schema = 0, self._task.schema
        while start < len(self._document.pieces):
            start, answer = await self._read(start, len(answers) + 1)
            answers.append(answer)
        self._context.begin_part(_JOINING)
        if schema is None or not schemas.leaves(schema):
            return await self._settle(answers, schema, schema, "")
        known, paths = await loop.in_thread(joined, schema, answers)
        lists = {path: value for path, value in known.items() if isinstance(value, list)}
        others = [path for path in schemas.leaves(schema) if path not in lists]
        if not paths:
            answer = schemas.assembled(schema, known)
            problem = schemas.problem_with(schema, answer, self._task.cells)
            if problem is None:
                return self._context.check_whole(self._task, answer)
            if not others:
                raise RowFault(f"invalid answer: the joined lists were not accepted: {problem}")
        # A validator may tie any field to an open one, so all but the lists are asked for.
        notes = [schemas.nested({p: schemas.value_at(a, p) for p in others}) for a in answers]
        sizes = "".join(
            f"\n\nThe list {'.'.join(path)} is already joined, and has {len(entries)} entries."
            for path, entries in lists.items()
        )
        final = schemas.SettlingSchema(schema, others, lists)
        return await self._settle(notes, final, schemas.part_schema(schema, (*others,)), sizes)

    async def _read(self, start: int, number: int) -> tuple[int, Json]:
        """Return where the part from ``start`` ends, and its answer."""
        key, document = f"from {start}", self._document
        saved = self._saved.get(key)
        # A part that format 2 saved may begin inside the one before it.
        if saved and saved["span"][0] == start and self._holds(saved["result"]):
            span = Span(start, saved["span"][-1])
            await self._keep(
                key, f"reused part {number}, {document.place(span)}", saved["result"], span
            )
            return span.end, saved["result"]
        note = _PART.format(number=number) + (_PART_FIELDS if self._schema else "")
        note += _RUNS_IN if document.rest(start) else ""
        while True:
            span = document.next_span(start, self._tokens)
            self._context.begin_part(name := f"part {number}, {document.place(span)}")
            task = await decoded(document.task, span)
            rest = document.rest(span.end)
            prompt = task.prompt + note + (_RUNS_OUT + rest if rest else "")
            task = dataclasses.replace(task, prompt=prompt, schema=self._schema)
            try:
                answer = await self._context.turn(task)
            except (Overflow, Truncated) as fault:
                self.shorten(span, fault)
            else:
                await self._keep(key, f"read {name}", answer, span)
                return span.end, answer

    def _holds(self, answer: Json) -> bool:
        """The user's validators may have changed since a part was read."""
        return not (self._schema and schemas.problem_with(self._schema, answer, self._task.cells))

    async def _keep(self, key: str, text: str, answer: Json, span: Sequence[int] = ()) -> None:
        await self._context.end_part(
            {"key": key, "text": text, "tokens": self._tokens, "result": answer, "span": [*span]}
        )

    async def _settle(
        self, notes: Sequence[Json], schema: Schema | None, partial: Schema | None, more: str
    ) -> Json:
        """Ask for one answer from many. If they overflow the context, combine each half first."""
        task = self._document.bare_task()
        lines = "\n".join(f"Part {number}: {dumps(note)}" for number, note in enumerate(notes, 1))
        prompt = task.prompt + _SETTLE + lines + more
        task = dataclasses.replace(task, prompt=prompt, schema=schema)
        self._context.begin_part(_JOINING)
        try:
            return await self._context.turn(task)
        except Truncated as fault:
            raise RowFault(f"{fault} Or ask for a list, which is joined as it is.") from None
        except Overflow:
            if len(notes) <= 2:
                raise
        middle = len(notes) // 2
        halves = [await self._combined(half, partial) for half in (notes[:middle], notes[middle:])]
        return await self._settle(halves, schema, partial, more)

    async def _combined(self, notes: Sequence[Json], schema: Schema | None) -> Json:
        if len(notes) == 1:
            return notes[0]
        saved = self._saved.get(key := digest(dumps(notes)))
        answer: Json = saved["result"] if saved else await self._settle(notes, schema, schema, "")
        await self._keep(key, f"combined the answers of {len(notes):,} parts", answer)
        return answer
