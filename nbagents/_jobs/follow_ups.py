"""Turns for a job's agents outside a run: follow-ups, forks and the lead of a conversation."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import dataclasses
import functools
import json

from nbagents._core import loop
from nbagents._core.errors import AgentsError
from nbagents._core.events import NO_ROW, Event, history
from nbagents._core.faults import JobFault, RowFault
from nbagents._core.state import AgentInfo
from nbagents._core.values import Json
from nbagents._core.work import Profile, Task
from nbagents._engine.coordinator import LocalCoordinator
from nbagents._engine.executor import LocalExecutor
from nbagents._engine.protocols import Assignment, Outcome
from nbagents._engine.subagents import SubAgents
from nbagents._jobs import origins, redacted_rows, registry
from nbagents._jobs.environment import Environment
from nbagents._jobs.live_job import LiveJob

_ROW_ENDS = {"failed": "failed", "requeued": "cancelled"}


def prepare(job: LiveJob, environment: Environment) -> None:
    """Make a job ready to be talked to.

    No store holds Python tools, so after a restart it takes those of the call that was run again.
    """
    info, spare = job.state.info, None
    unstored = job.state.recipe["call"] is None or info.rewrites_answers
    if unstored and (call := registry.call_with(info.identity)):
        spare = dataclasses.replace(call, instruction=info.instruction)
    job.move_to(environment, spare)


def find(job: LiveJob, name: str) -> AgentInfo:
    """Return the agent to talk to. For a reused row, the error names the job that has it."""
    try:
        return job.agent(name)
    except AgentsError:
        ids = job.state.items.ids
        reused = [ids.index(name)] if name in ids and job.state.reused[ids.index(name)] else []
        for origin in origins.of(job, reused).values():
            item = registry.open_job(job.environment, origin.job).state.items.ids[origin.row]
            raise AgentsError(
                f"The answer for {name!r} was reused, so its agent is in an earlier job. "
                f'Talk to it there: nbagents.job("{origin.job[:8]}").send({item!r}, ...).'
            ) from None
        raise


def add_agent(job: LiveJob, source: AgentInfo | None, parent: str | None = None) -> AgentInfo:
    """Add an agent that has no row to finish: a fork of ``source``, or else the lead.

    A fork has its source's parent, unless it is given one.
    """
    profile = job.plan().config.profile
    earlier = job.file.events(agent=source.id) if source else []
    source = dataclasses.replace(source, parent=parent) if source and parent else source
    with job.writing() as writer:
        agent = loop.start(_add(job.coordinator(writer), profile, source, earlier)).result()
    return job.state.agent(agent)


async def _add(
    coordinator: LocalCoordinator, profile: Profile, source: AgentInfo | None, earlier: list[Event]
) -> str:
    agent, nickname = await coordinator.name(profile.nicknames if source else ("Main",))
    emit = coordinator.emitter(source.row if source else NO_ROW, agent)
    if source is None:
        coordinator.emitter()("job", status="completed")
        emit("spawned", nickname=nickname, role=profile.role)
    else:
        chosen: Json = {name: earlier[0].data.get(name) for name in ("model", "effort")}
        emit("spawned", nickname=nickname, role=source.role, parent=source.parent, **chosen)
        emit("forked", source=source.nickname, events=[[e.kind, e.data] for e in history(earlier)])
    emit("closed", status="completed")
    return agent


def send(job: LiveJob, agent: str, message: str) -> concurrent.futures.Future[str]:
    """Give an agent another turn, once its current one is over. No row's result changes."""
    if not isinstance(message, str) or not message.strip():
        raise AgentsError("A follow-up must be text, and not empty.")
    found, config = find(job, agent), job.plan().config
    config.backend.prepare(config.profile)
    return loop.start(_follow_up(job, found, message, loop.running()))


async def _follow_up(
    job: LiveJob, agent: AgentInfo, message: str, caller: asyncio.AbstractEventLoop | None
) -> str:
    task = asyncio.current_task()
    assert task is not None
    async with contextlib.AsyncExitStack() as stack:
        # Not on a thread: a cancellation there would leave the writer acquired for good.
        writer = job.file.acquire(job.state)
        stack.push_async_callback(loop.in_thread, job.file.release)
        coordinator = job.coordinator(writer)
        coordinator.caller_loop = caller
        job.follow_ups.add(task)
        stack.callback(job.follow_ups.discard, task)
        job.queued[task] = agent.id, message
        try:
            await stack.enter_async_context(job.turns.setdefault(agent.id, asyncio.Lock()))
            while agent.id in job.state.live:
                await asyncio.sleep(0.05)
        finally:
            del job.queued[task]
        outcome = await _converse(job, coordinator, agent, message)
        await loop.in_thread(lambda: job.plan().task.after_run(follow_up=True))
    if outcome.kind != "completed":
        how = " job.resume(max_cost=...) sets it." * (outcome.cause == "cap")
        raise AgentsError(f"The follow-up got no answer. {outcome.text}{how}")
    result = json.loads(outcome.text)
    return result["result"] if isinstance(result.get("result"), str) else outcome.text


async def _converse(
    job: LiveJob, coordinator: LocalCoordinator, agent: AgentInfo, message: str
) -> Outcome:
    assignment = await loop.in_thread(_assignment, job, agent, message)
    team = functools.partial(SubAgents, recall=functools.partial(_recall, job))
    executor = LocalExecutor(job.plan().config, coordinator, team)
    # An answer does not make good a row that its worker left unfinished.
    ends = (_ROW_ENDS[e.kind] for e in assignment.task.earlier if e.kind in _ROW_ENDS)
    answered = next(ends, "completed")
    status, outcome = "failed", Outcome("failed", "")
    emit = coordinator.emitter(agent.row, agent.id)
    emit("resumed")
    try:
        if job.template.files and agent.row != NO_ROW and agent.parent is None:
            task = dataclasses.replace(assignment.task, parts=await job.parts(agent.row))
            assignment = dataclasses.replace(assignment, task=task)
        async with executor.opened():
            outcome = await executor.work(assignment)
    except (JobFault, RowFault) as fault:
        outcome = Outcome("fatal", str(fault))
    except asyncio.CancelledError:
        status = "cancelled"
        raise
    finally:
        coordinator.give_slot(agent.id)
        if outcome.kind == "completed":
            emit("closed", status=answered, error=None)
        else:
            emit("closed", status=status, error=outcome.text or None)
    return outcome


def _assignment(job: LiveJob, agent: AgentInfo, message: str) -> Assignment:
    task = Task(message, earlier=job.file.events(agent=agent.id))
    redacted_rows.announce_conversation(job, agent.row, task.earlier)
    return Assignment(agent.row, agent.id, agent.nickname, task, *_lineage(job, agent))


def _recall(job: LiveJob, parent: str, name: str) -> Assignment | None:
    """A fork gets a copy of its source's child, so that neither conversation changes the other."""
    agents = job.state.agents
    named = next((a for a in agents if name.casefold() in (a.id, a.nickname.casefold())), None)
    if named is None:
        return None
    found = _as_child_of(job, job.state.agent(parent), named)
    if found and found.parent != parent:
        found = add_agent(job, found, parent)
    return _assignment(job, found, "") if found and found.id not in job.state.live else None


def _as_child_of(job: LiveJob, parent: AgentInfo, named: AgentInfo) -> AgentInfo | None:
    """Return the agent that a parent knows by a child's name: its own, or its source's."""
    if named.parent == parent.id:
        return named
    agents = job.state.agents
    source = job.agent(parent.fork_of) if parent.fork_of else None
    if not source or source.id == parent.parent or agents.index(named) > agents.index(parent):
        return None
    theirs = _as_child_of(job, source, named)
    copies = (a for a in agents if theirs and (a.parent, a.fork_of) == (parent.id, theirs.nickname))
    return next(copies, theirs)


def _lineage(job: LiveJob, agent: AgentInfo) -> tuple[Profile, int]:
    """Work out a stored agent's profile and depth again, from the root down."""
    config = job.plan().config
    if agent.parent is None:
        return config.profile, 0
    parent, depth = _lineage(job, job.state.agent(agent.parent))
    spawn = job.file.events(agent=agent.id)[0].data
    role = None if agent.role == parent.role else agent.role
    return config.roles.child(parent, role, spawn.get("model"), spawn.get("effort")), depth + 1
