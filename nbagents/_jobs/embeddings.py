"""Embedding as an ordinary job. Each row is a group of the texts that have no stored vector."""

from __future__ import annotations

import contextlib
import dataclasses
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nbagents._core import loop, phrases
from nbagents._core.errors import AgentsError, Unanswered
from nbagents._core.faults import PassingFault, RowFault
from nbagents._core.model import Endpoint
from nbagents._core.phrases import Phrase
from nbagents._core.values import Json, as_text, digests, dumps
from nbagents._core.work import Backend, Context, Profile, Task
from nbagents._jobs.call import Call
from nbagents._jobs.live_job import LiveJob
from nbagents._jobs.plan import Plan
from nbagents._jobs.prepared_call import PreparedCall
from nbagents._models.embedders import Embedder, Hosted, Local
from nbagents._models.openai.model import OpenAIModel
from nbagents._store import vectors as stored
from nbagents._store.store import Store
from nbagents._tables.matching import one_line

BACKEND = "embedding"

# A text is known by its start. No token is shorter than a byte, so these are within the API's
# limits of 8,192 tokens for a text and 300,000 for a request.
_TEXT_BYTES, _REQUEST_BYTES = 8_000, 290_000
_SHORT_BYTES = 500  # for a server that has refused the texts


def check(embedder: object) -> Embedder:
    """Return the embedder for ``"local"``, a hosted model's name or an ``OpenAIModel``."""
    if embedder == "local":
        return Local()
    if isinstance(embedder, str) and "embed" in embedder.lower():
        embedder = OpenAIModel(embedder)
    if not isinstance(embedder, OpenAIModel):
        raise AgentsError(
            'embedder is "local", a column of vectors, or a hosted model such as '
            f'OpenAIModel("text-embedding-3-small"), not {embedder!r:.80}.'
        )
    if getattr(embedder, "batch", False):
        raise AgentsError("An embedder cannot use the Batch API. Leave batch=True out of it.")
    return Hosted(embedder)


def of_column(column: pd.Series[Any]) -> np.ndarray:
    """Return a column's vectors at length 1. A missing one is all zeros."""
    present = column.notna().to_numpy().nonzero()[0]
    try:
        found = np.zeros((len(column), len(column.iloc[present[0]])), np.float16)
        for start in range(0, len(present), 10_000):
            rows = present[start : start + 10_000]
            block = np.array(column.iloc[rows].tolist(), np.float32)
            if block.shape != found[rows].shape or not np.isfinite(block).all():
                raise ValueError
            found[rows] = _unit(block)
    except (IndexError, TypeError, ValueError):
        raise AgentsError(
            f"The embedder's column {column.name!r} must hold vectors: lists or arrays of finite "
            "numbers, all of one length."
        ) from None
    return found


def vectors(
    texts: Sequence[str],
    embedder: object,
    plan: Plan,
    run: Callable[[PreparedCall], LiveJob],
    name: str,
    columns: Sequence[str],
) -> np.ndarray:
    """Return a vector of length 1 for each text, or zeros for an empty one, as float16.

    ``run`` takes the job for the texts that are new, and returns when that has ended. Each text is
    the cells of ``columns``: a line for each, or ``matching.one_line`` of them.
    """
    model, folder = check(embedder), plan.environment.store.folder
    read, keys = _keyed(model.identity(), texts)
    new = {key: text for key, text in zip(keys, read, strict=True) if text}
    distinct = list(new)
    for key, _ in stored.find(folder, distinct):
        del new[key]
    if new and not plan.call.may_send:
        raise Unanswered(
            f'{len(new):,} texts have no stored vector, and reuse="only" embeds nothing. Load the '
            "answers of a call on exactly these rows, or pass reuse=True.",
            len(new),
        )
    if new:
        groups = dict(_groups(new, model.at_once))
        call = Call(
            "Embed {texts}", backend=_Embedding(model, groups, folder), reuse=False, name=name
        )
        here = dataclasses.replace(plan.environment, executor=None)
        state = run(PreparedCall.of(pd.DataFrame({"texts": [*groups]}), call, here)).state
        if state.progress.completed < len(groups):
            cause = next(iter(state.errors.values()), state.error)
            raise AgentsError(f"Not every text is embedded. The same call goes on. {cause}")
    if distinct:
        stored.note_use(folder, dumps([model.identity(), [*columns]]))
    places = {key: place for place, key in enumerate(distinct, 1)}
    found = np.zeros((1, 1), np.float16)
    for key, vector in stored.find(folder, distinct):
        if len(found) == 1:
            found = np.zeros((len(distinct) + 1, len(vector)), np.float16)
        found[places[key]] = vector
    return found[[places.get(key, 0) for key in keys]]


def _keyed(identity: Json, texts: Iterable[str]) -> tuple[list[str], list[str]]:
    read = [_start(text.strip(), _TEXT_BYTES) for text in texts]
    return read, digests(map(f"{dumps(identity)}\0".__add__, read))


def erase(store: Store, rows: Sequence[Json], theirs: Collection[Phrase]) -> int:
    """Delete the vectors of some rows, but for those without any of their own phrases."""
    if not stored.exist(store.folder):
        return 0
    uses, keys = [json.loads(use) for use in stored.uses(store.folder)], list[str]()
    identities = [identity for identity, _ in uses]
    with contextlib.suppress(AgentsError):  # Its extra is not installed.
        identities.append(Local().identity())
    for identity in identities:
        for row in rows:
            # A release noted no use. It mostly read one column, or all that hold text.
            likely = [[name] for name in row] + [[n for n in row if isinstance(row[n], str)]]
            read = [[row[n] for n in c] for c in likely + [c for _, c in uses] if {*c} <= {*row}]
            texts = {text for c in read for text in (one_line(c), "\n".join(map(as_text, c)))}
            keys += _keyed(identity, [text for text in texts if phrases.found(theirs, text)])[1]
    return stored.delete(store.folder, keys)


def _start(text: str, size: int) -> str:
    return text[:size].encode(errors="replace")[:size].decode(errors="ignore")


def _unit(block: np.ndarray) -> np.ndarray:
    found: np.ndarray = block / np.linalg.norm(block, axis=1, keepdims=True).clip(1e-12)
    return found


def _groups(texts: Mapping[str, str], most: int) -> Iterator[tuple[str, dict[str, str]]]:
    """Texts of like length go together, since a model pads each to the longest."""
    group, size, done = dict[str, str](), 0, 0
    ordered = sorted(texts, key=lambda key: len(texts[key]))
    for count, key in enumerate(ordered, 1):
        group[key], size = texts[key], size + len(texts[key].encode())
        if len(group) == most or size + _TEXT_BYTES > _REQUEST_BYTES or count == len(ordered):
            yield f"texts {done + 1:,} to {count:,}", group
            group, size, done = {}, 0, count


class _Embedding(Backend):
    """The worker that embeds a group, and stores its vectors beside the jobs."""

    name = BACKEND

    def __init__(self, model: Embedder, groups: Mapping[str, Mapping[str, str]], folder: Path):
        self._model, self._groups, self._folder = model, groups, folder

    def endpoint(self, profile: Profile) -> Endpoint:
        return self._model.endpoint

    def identity(self) -> Json:
        return {"backend": self.name, **self._model.identity()}

    def concurrency(self, profile: Profile) -> int:
        return self._model.concurrency

    def acts(self, profile: Profile) -> bool:
        return False

    def prepare(self, profile: Profile) -> None:
        self._model.prepare()
        super().prepare(profile)

    def opened(self) -> AbstractAsyncContextManager[object]:
        return self._model.connected()

    async def run(self, task: Task, context: Context) -> Json:
        group = self._groups[task.cells["texts"]]
        try:
            found = await self._embed([*group.values()], context)
        except RowFault:
            found = await self._embed([_start(t, _SHORT_BYTES) for t in group.values()], context)
            text = f"The embedder refused some texts, and got their first {_SHORT_BYTES} bytes."
            context.emit("notice", text=text)
        await loop.in_thread(stored.add, self._folder, [*group], _unit(found))
        return {"result": f"{len(group):,} vectors"}

    async def _embed(self, texts: Sequence[str], context: Context) -> np.ndarray:
        size = sum(len(text.encode()) + 2 for text in texts)
        while True:
            try:
                async with context.metered(self._model.endpoint, size) as usage:
                    return await self._model.embed(texts, usage)
            except PassingFault as fault:
                await context.retry(fault)
