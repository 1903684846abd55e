"""Sub-agents: the children of one delegating agent, and the tools that it steers them with."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from nbagents._core import loop
from nbagents._core.errors import AgentsError
from nbagents._core.events import Event, history
from nbagents._core.faults import JobFault, Pause, ToolError, Unreachable
from nbagents._core.model import ToolSpec
from nbagents._core.secrets import redact
from nbagents._core.values import Json, as_text, dumps
from nbagents._core.work import Context, Task, Tool
from nbagents._engine import subagent_specs
from nbagents._engine.agent import Agent
from nbagents._engine.protocols import Assignment

_FORK_NOTE = (
    "You are {child}, a sub-agent forked from {parent}. The conversation so far is {parent}'s, "
    "for context. Do only this task, and answer in plain text:\n\n"
)


@dataclass
class _Child:
    """A sub-agent, with its waiting messages and how its latest turn ended."""

    agent: Agent
    known_as: Json  # the id and nickname that it had in the first attempt at its row
    inbox: deque[str] = field(default_factory=deque)
    task: asyncio.Task[None] | None = None
    state: Json = field(default_factory=dict)
    closed: bool = False
    collected: bool = False  # The parent has seen how its latest turn ended.
    aliases: Sequence[str] = ()  # A fork knows its copy of a child by the name of the original.

    @property
    def names(self) -> list[str]:
        return [*self.known_as.values(), *self.aliases]

    @property
    def busy(self) -> bool:
        return self.task is not None and not self.task.done()

    def describe(self) -> Json:
        state = {"status": "running"} if self.busy else self.state
        return {**self.known_as, **state}


class SubAgents:
    """The children of one agent that delegates, and the tools that it steers them with.

    ``recall`` finds a child of an earlier turn, given the parent's id and the child's name.
    """

    def __init__(
        self, parent: Agent, recall: Callable[[str, str], Assignment | None] | None = None
    ) -> None:
        self._parent, self._recall = parent, recall
        self._coordinator, self._config = parent.resources.coordinator, parent.resources.config
        self._children: list[_Child] = []
        self._numbers = itertools.count(1)
        self._halt: Exception | None = None  # a child's fault that concerns the whole job

    def tools(self) -> Sequence[Tool]:
        """Return the tools for the next request: none at the depth limit."""
        if self._halt:
            raise self._halt
        if self._parent.depth >= self._config.max_depth:
            return ()
        specs = subagent_specs.specs(
            self._parent.resources.role_descriptions(), self._config.allow_fork
        )
        return [self._tool(spec) for spec in specs]

    def _tool(self, spec: ToolSpec) -> Tool:
        async def run(arguments: Json, context: Context) -> str:
            return dumps(await getattr(self, spec.name)(**subagent_specs.checked(spec, arguments)))

        return Tool(spec, run)

    async def spawn_agent(
        self,
        message: str = "",
        items: Sequence[Any] = (),
        agent_type: str | None = None,
        model: str | None = None,
        reasoning_effort: str | None = None,
        fork_context: bool | int = False,
    ) -> Json:
        parent, text = self._parent, _text(message, items)
        if fork_context and not self._config.allow_fork:
            raise ToolError("Forking is switched off. Put what the agent needs in its message.")
        self._check_room()
        try:
            chosen = (agent_type, model, reasoning_effort)
            profile = await loop.in_thread(parent.resources.child_profile, parent.profile, *chosen)
        except AgentsError as error:
            raise ToolError(str(error)) from None
        agent_id, nickname = await self._coordinator.name(profile.nicknames)
        step = f"agent {next(self._numbers)}"

        async def names() -> Json:
            taken = any(child.known_as["nickname"] == nickname for child in self._children)
            own = {"agent_id": agent_id, "nickname": f"{nickname} {step}" if taken else nickname}
            return {"own": own, "parent": parent.nickname}

        # With the same names, the parent's later replies hold in a later attempt.
        known = await parent.step(step, names)
        row, depth = parent.row_context.row, parent.depth + 1
        agent = parent.child(Assignment(row, agent_id, nickname, Task(text), profile, depth, step))
        agent.emit(
            "spawned",
            nickname=nickname,
            parent=parent.id,
            role=profile.role,
            model=model,
            effort=reasoning_effort,
        )
        for notice in profile.notices:
            agent.emit("notice", text=notice)
        if fork_context:
            copied = [[e.kind, e.data] for e in _last_turns(parent.transcript, fork_context)]
            agent.emit("forked", source=parent.nickname, events=copied)
            text = _FORK_NOTE.format(child=known["own"]["nickname"], parent=known["parent"]) + text
        self._children.append(child := _Child(agent, known["own"]))
        self._announce("spawn", [child], text)
        self._start(child, text)
        return child.known_as

    async def send_input(
        self, id: str, message: str = "", items: Sequence[Any] = (), interrupt: bool = False
    ) -> Json:
        child, text = await self._find(id), _text(message, items)
        if child.closed:
            raise ToolError(f"{child.known_as['nickname']} is closed. Call resume_agent first.")
        if interrupt:
            await self._end(child)
        if child.busy:
            child.inbox.append(text)
        else:
            self._check_room()
            child.agent.emit("resumed")
            self._start(child, text)
        self._announce("input", [child], text)
        return child.describe()

    async def wait_agent(self, ids: Sequence[str] = (), timeout_ms: float | None = None) -> Json:
        uncollected = [child for child in self._children if not child.collected]
        children = [await self._find(name) for name in ids] or uncollected
        self._announce("waiting", children)
        if tasks := [child.task for child in children if child.task and child.busy]:
            # Lending the slot is what keeps a pool full of waiting parents from deadlock.
            self._coordinator.give_slot(self._parent.id)
            await asyncio.wait(tasks, timeout=None if timeout_ms is None else timeout_ms / 1000)
            with self._parent.off_clock():
                await self._coordinator.take_slot(self._parent.id)
        for child in children:
            child.collected = not child.busy
        found = [child.describe() for child in children]
        return {"agents": found, "timed_out": any(child.busy for child in children)}

    async def resume_agent(self, id: str) -> Json:
        child = await self._find(id)
        if child.closed:
            child.closed, child.state = False, {**child.state, "status": "idle"}
        self._announce("resume", [child])
        return child.describe()

    async def close_agent(self, id: str) -> Json:
        child = await self._find(id)
        await self._end(child)
        child.closed, child.state = True, {**child.state, "status": "closed"}
        self._announce("close", [child])
        return child.describe()

    async def disband(self) -> None:
        tasks = [child.task for child in self._children if child.task and child.busy]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _end(self, child: _Child) -> None:
        child.inbox.clear()
        if child.task and child.task.cancel():
            await asyncio.wait([child.task])

    async def _find(self, name: str) -> _Child:
        for child in self._children:
            if name.strip().casefold() in map(str.casefold, child.names):
                return child
        if self._recall and (
            earlier := await loop.in_thread(self._recall, self._parent.id, name.strip())
        ):
            agent = self._parent.child(earlier)
            answers = [e.data["text"] for e in history(agent.transcript) if e.kind == "message"]
            state = {"status": "idle", "message": answers[-1] if answers else None}
            names = {"agent_id": agent.id, "nickname": agent.nickname}
            child = _Child(agent, names, state=state, collected=True, aliases=[name.strip()])
            self._children.append(child)
            return child
        known = ", ".join(child.known_as["nickname"] for child in self._children) or "none yet"
        raise ToolError(f"You have no agent {name!r}. Your agents: {known}.")

    def _check_room(self) -> None:
        if sum(child.busy for child in self._children) >= self._config.max_children:
            limit = self._config.max_children
            raise ToolError(f"{limit} agents are at work, which is the limit. Wait for one first.")

    def _announce(self, action: str, children: Sequence[_Child], text: str = "") -> None:
        targets = [child.agent.nickname for child in children]
        self._parent.emit("interaction", action=action, targets=targets, text=text)

    def _start(self, child: _Child, text: str) -> None:
        child.inbox.append(text)
        child.state, child.collected = {"status": "cancelled"}, False
        child.task = asyncio.create_task(self._work(child))
        # A callback runs even for a task that is cancelled before its first step.
        child.task.add_done_callback(lambda _: self._closed(child))

    def _closed(self, child: _Child) -> None:
        self._coordinator.give_slot(child.agent.id)
        child.agent.emit("closed", status=child.state["status"], error=child.state.get("error"))

    async def _work(self, child: _Child) -> None:
        agent = child.agent
        try:
            with contextlib.ExitStack() as waiting:
                if self._config.max_threads:
                    waiting.enter_context(agent.off_clock())
                await self._coordinator.take_slot(agent.id)
            while child.inbox:
                try:
                    result = await agent.turn(
                        Task(child.inbox.popleft(), earlier=[*agent.transcript])
                    )
                finally:
                    if agent.team:
                        await agent.team.disband()
            child.state = {"status": "completed", "message": result["result"]}
        except Exception as error:
            child.state = {"status": "failed", "error": redact(str(error) or repr(error))}
            # A model that the parent made up is the parent's mistake, not the job's.
            own_model = agent.profile.model is self._parent.profile.model
            if isinstance(error, Pause | Unreachable) or (
                own_model and isinstance(error, JobFault)
            ):
                self._halt = error


def _text(message: str, items: Sequence[Any]) -> str:
    parts = [item.get("text", item) if isinstance(item, dict) else item for item in items]
    if text := "\n\n".join(filter(None, [message, *map(as_text, parts)])).strip():
        return text
    raise ToolError("Give a message, or items.")


def _last_turns(transcript: Sequence[Event], turns: bool | int) -> list[Event]:
    """A turn starts at each prompt. True means all of them."""
    events = history(transcript)
    starts = [position for position, event in enumerate(events) if event.kind == "prompt"]
    return events if turns is True or turns >= len(starts) else events[starts[-turns] :]
