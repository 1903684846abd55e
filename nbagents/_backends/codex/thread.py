"""One agent's conversation with Codex: turns, resumes, repairs and what each one used."""

from __future__ import annotations

import inspect
import json
import os
import re
import tempfile
import uuid
from collections.abc import Callable, Sequence
from dataclasses import astuple
from pathlib import Path
from typing import Any

from nbagents._backends.codex import config, output, subprocesses
from nbagents._backends.codex.options import ThreadOptions
from nbagents._core import limits, loop
from nbagents._core.events import Event, history
from nbagents._core.faults import Fault, InvalidAnswer, PassingFault, RowFault
from nbagents._core.model import Tokens
from nbagents._core.values import Json, dumps
from nbagents._core.work import Context, Task
from nbagents._models import strict

_STANDING_BYTES = 40_000  # Codex's own instructions and tools, sent with every prompt
_WORD = re.compile(r"[\w./-]*\w")
_MOST_WORDS = 500
_SPEAKERS = {"message": "assistant", "tool_call": "tool call", "tool_result": "tool result"}
_RETOLD_CHARACTERS = 20_000  # of each tool result


def retell(events: Sequence[Json]) -> str:
    """Return a prompt that carries a conversation into a new thread."""
    *earlier, last = events
    if not earlier:
        return str(last["text"])
    parts = ["This conversation is under way. Its tool calls have run: do not repeat them."]
    for event in earlier:
        if event["kind"] == "tool_call":
            text = f"{event['name']} {event['arguments']}"
        else:
            text = event.get("text") or limits.cut(event.get("output", ""), _RETOLD_CHARACTERS)
        parts.append(f"[{_SPEAKERS.get(event['kind'], 'user')}]\n{text}")
    return "\n\n".join([*parts, f"Now answer this.\n\n[user]\n{last['text']}"])


class _LostThread(Fault):
    """The fault of a resume that failed before it did anything."""


class Thread:
    """One agent's conversation with Codex, over as many processes as its turns need."""

    def __init__(self, options: ThreadOptions, task: Task, context: Context) -> None:
        self._options, self._context = options, context
        self._folder, self._endpoint = options.folder, options.endpoint
        self._id, self._counted = _stored_thread(task.earlier)
        self._spoken = [{"kind": event.kind, **event.data} for event in history(task.earlier)]
        self._schema: Json | None = None
        self._enforced = False
        if task.schema:
            self._schema, self._enforced = strict.for_server(task.schema.json)

    async def answer(self, text: str) -> Json:
        for path in config.project_files(self._folder):
            self._context.touch(path)
        self._touch_named(text)
        kind = "prompt"
        while True:
            self._spoken.append({"kind": kind, "text": text})
            answer = await self._persist(text)
            try:
                return self._context.check(answer)
            except InvalidAnswer as problem:
                kind, text = "repair", str(problem)

    async def _persist(self, text: str) -> str:
        resumed = self._id if self._options.resume else None
        while True:
            prompt = text if resumed else await self._opening()
            # Codex always asks for strict output, so a server would refuse this schema.
            if self._schema and not self._enforced:
                prompt += f"\n\nAnswer with JSON alone, in this JSON Schema: {dumps(self._schema)}"
            try:
                return await self._turn(prompt, resumed)
            except _LostThread as fault:
                self._context.emit("error", text=f"Starting a new thread. {fault}")
                resumed = None
            except PassingFault as fault:
                if fault.billed:  # Codex had begun, and would repeat what it did.
                    raise
                await self._context.retry(fault)

    async def _opening(self) -> str:
        if self._options.build_prompt is None:
            return retell(self._spoken)
        events = [dict(event) for event in self._spoken]
        prompt = await _call("build_prompt", self._options.build_prompt, events)
        if not isinstance(prompt, str) or not prompt.strip():
            raise RowFault(f"build_prompt failed: it must return text, not {prompt!r:.80}.")
        return prompt

    async def _turn(self, prompt: str, resumed: str | None) -> str:
        turn = output.Turn(self._emit, uuid.uuid4().hex[:8])
        size = _STANDING_BYTES + len(prompt.encode(errors="replace"))
        size += len(dumps(self._spoken)) if resumed else 0
        async with self._context.metered(self._endpoint, size) as usage:
            try:
                ending = await self._run(turn, prompt, resumed)
            finally:
                usage.tokens = self._added(turn.total)
            if fault := turn.fault(*ending):
                lost = resumed and not (turn.worked or turn.ended)
                raise _LostThread(str(fault)) if lost else fault
        return turn.answer

    async def _run(
        self, turn: output.Turn, prompt: str, resumed: str | None
    ) -> tuple[int | None, str]:
        with tempfile.TemporaryDirectory(prefix="nbagents-") as scratch:
            argv = list(self._options.command)
            if self._enforced:
                (schema := Path(scratch, "schema.json")).write_text(json.dumps(self._schema))
                argv += ["--output-schema", str(schema)]
            argv += ["resume", resumed, "-"] if resumed else ["-"]
            env = dict(self._options.environment)
            async with subprocesses.started(argv, prompt, self._folder, env) as process:
                while not turn.ended and (line := await process.line()):
                    if line.strip():
                        await self._read(turn, output.parse(line, self._context.hide))
                return await process.ending()

    async def _read(self, turn: output.Turn, event: Json) -> None:
        if not turn.read(event) or self._options.store_raw:
            self._context.emit("raw", payload=event)
        if turn.thread and turn.thread != self._id:
            self._id, self._counted = turn.thread, Tokens()
            self._context.emit("thread", id=self._id)
        if self._options.on_raw:
            await _call("on_raw", self._options.on_raw, json.loads(dumps(event)))

    def _emit(self, kind: Any, /, **data: Any) -> None:
        self._context.emit(kind, **data)
        if kind in _SPEAKERS:
            self._spoken.append({"kind": kind, **data})
        if kind == "tool_call" and data["name"] == "shell":
            self._touch_named(json.loads(data["arguments"]).get("command", ""))
        elif kind == "tool_call" and data["name"] == "apply_patch":
            for change in json.loads(data["arguments"])["changes"]:
                self._context.touch(self._folder / change["path"])

    def _touch_named(self, text: str) -> None:
        """Codex does not say which files it read. Those that a command names are most of them."""
        for word in list(dict.fromkeys(_WORD.findall(text[:50_000])))[:_MOST_WORDS]:
            path = Path(os.path.normpath(self._folder / word))
            if path.is_relative_to(self._folder) and os.path.isfile(path):
                self._context.touch(path)

    def _added(self, total: Tokens | None) -> Tokens | None:
        """Codex reports the usage of the whole thread."""
        if total is None:
            return None
        pairs = zip(astuple(total), astuple(self._counted), strict=True)
        read, output, cached, written = (max(0, now - before) for now, before in pairs)
        self._counted = total
        return Tokens(read, output, cached, min(written, max(0, read - cached)))


def _stored_thread(earlier: Sequence[Event]) -> tuple[str | None, Tokens]:
    """Return the agent's latest thread, and how much of its usage is already counted."""
    thread, counted = None, Tokens()
    for _, kind, _, _, data in earlier:
        if kind == "thread":
            thread, counted = data["id"], Tokens()
        elif kind == "usage":
            counted = Tokens(
                counted.input + data["input_tokens"],
                counted.output + data["output_tokens"],
                counted.cached + data["cached_tokens"],
            )
    return thread, counted


async def _call(option: str, function: Callable[[Any], Any], argument: Any) -> Any:
    try:
        result = await loop.in_thread(function, argument)
        return await result if inspect.isawaitable(result) else result
    except Exception as error:
        raise RowFault(f"{option} failed: it raised {error!r}.", billed=True) from None
