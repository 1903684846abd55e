"""The agent picker, and the transcript of the agent that is picked."""

from __future__ import annotations

import concurrent.futures
import time
from typing import Any

import ipywidgets as widgets

from nbagents._core.errors import AgentsError
from nbagents._core.events import NO_ROW
from nbagents._core.state import AgentInfo
from nbagents._jobs.live_job import LiveJob
from nbagents._ui import markup
from nbagents._ui.controls import Controls
from nbagents._ui.dashboard import row_agents, transcript
from nbagents._ui.dashboard.agent_list import AgentList
from nbagents._ui.widgets import Widgets

_READ_SECONDS, _PARTS = 0.7, 40
_NO_AGENT = (
    '<span class="nba-muted">No agent is open. For that of a reused row, '
    "search for its item, or open it under Results.</span>"
)


class Picker:
    """A job's agents: their list, the transcript of one, and a box to talk to it.

    The widget of the ``requests`` goes above that box, where whoever has sent a follow-up sees it.
    """

    def __init__(self, maker: Widgets, controls: Controls, requests: Any) -> None:
        self._controls = controls
        self._list = AgentList(maker, controls, self._pick, self._pick_row)
        self._reader = Reader(maker, controls)
        self._replies: dict[concurrent.futures.Future[str], str] = {}  # with what was sent
        # Clicks can wait behind a busy kernel, so time does not tell which of them were double.
        self._just_did = ""
        self.picked = False  # by the user, and not just the first in the list

        self._queue = maker.html()
        self._message = maker.field("Send a follow-up to this agent", widgets.Textarea)
        send, fork = maker.button("Send", self._send), maker.button("Fork", self._fork)
        talk = maker.line(self._message, send, fork)
        parts = (*self._reader.widgets, self._queue, requests, talk)
        right = maker.stack(*parts, classes="nba-reader nba-grow")
        self.widget = maker.line(self._list.widget, right, classes="nba-agents")

    @property
    def awaits_reply(self) -> bool:
        return bool(self._replies)

    def refresh(self, *, at_once: bool, watched: bool) -> None:
        """A list that keeps up with a job costs many messages, so it does only if ``watched``."""
        ended = {reply: self._replies.pop(reply) for reply in [*self._replies] if reply.done()}
        if self._controls.streamed:
            self._follow_parts()
        if self._reader.agent is None and (first := self._list.first()):
            self._read(first.id)
        if watched or not self._controls.running():
            self._list.refresh(at_once=at_once or bool(ended))
        self._reader.refresh(at_once=at_once or bool(ended))
        self._queue.value = self._queued()
        if cancelled := [text for reply, text in ended.items() if reply.cancelled()]:
            raise AgentsError("\n".join(f"This follow-up was cancelled: {t}" for t in cancelled))
        for reply in ended:
            reply.result()  # It raises if the follow-up got no answer.

    def _follow_parts(self) -> None:
        """Let go of a part that has made way, unless the user is busy with its agent."""
        controls = self._controls
        if controls.part_on_view not in controls.job.led and not (
            self.picked or self._message.value
        ):
            controls.part_on_view = None
            self._reader.close(controls)

    def open(self, agent_id: str, job: LiveJob | None = None) -> None:
        """``job`` is the one that has the agent, if that is known."""
        if job and self._controls.streamed:
            self._controls.part_on_view = job
        elif job:
            self._controls.borrow(job)
        if listed := self._pick(agent_id):
            self._list.reveal(listed)

    def keepsake(self) -> str:
        """Return what the user is reading and writing, so that closing does not take it."""
        draft = self._message.value.strip()
        unsent = draft and markup.note(f"This follow-up was not sent: {draft}", "idle")
        return (self._reader.html() if self.picked else "") + unsent

    def _pick_row(self, row: int) -> None:
        self.open(*row_agents.find(self._controls.job, row))

    def _pick(self, agent_id: str) -> AgentInfo | None:
        listed = self._read(agent_id)
        self.picked, self._just_did = True, ""
        return listed

    def _read(self, agent_id: str) -> AgentInfo | None:
        """Show an agent, and return it unless it belongs to another job."""
        own, controls = self._controls, self._controls.with_agent(agent_id)
        agent = controls.state.agent(agent_id)
        own.part_on_view = controls.job if own.streamed else None
        self._list.mark(listed := agent if own.streamed or controls is own else None)
        if agent is not self._reader.agent:
            self._reader.open(agent, controls)
        return listed

    def _queued(self) -> str:
        if (agent := self._reader.agent) is None:
            return ""
        texts = self._reader.controls.queued(agent.id)
        waiting = " · ".join(markup.one_line(text, 80) for text in texts)
        return waiting and markup.note(f"Queued until {agent.nickname} is done: {waiting}", "warn")

    def _chosen(self) -> str:
        if self._reader.agent is None:
            raise AgentsError("No agent has started yet.")
        self.picked = True
        return self._reader.agent.id

    def _send(self) -> None:
        if (text := self._message.value) or self._just_did != "send":
            self._replies[self._reader.controls.send(self._chosen(), text)] = text
            self._message.value, self._just_did = "", "send"
            self._reader.follow()

    def _fork(self) -> None:
        if self._just_did != "fork":
            self.open(self._reader.controls.fork(self._chosen()))
            self._just_did = "fork"


class Reader:
    """The transcript of the picked agent.

    New events come as new widgets, so that text which the user has unfolded stays open.
    """

    def __init__(self, maker: Widgets, controls: Controls) -> None:
        self._maker, self.controls, self._home = maker, controls, controls
        self.agent: AgentInfo | None = None
        self._heading = maker.html(_NO_AGENT)
        self._frame = maker.stack(classes="nba-reading")
        self._parts: Any = None
        self._shown, self._read_at = 0, 0.0
        self._version, self._was = -1, ("", 0)
        self.widgets = (self._heading, self._frame)

    def open(self, agent: AgentInfo, controls: Controls) -> None:
        old, self.agent, self.controls = self._frame.children, agent, controls
        self._shown, self._version, self._was = 0, -1, ("", 0)
        row = self._maker.html(transcript.row_of(self.controls, agent))
        self._parts = self._maker.stack(row)
        # A new box starts at the top.
        self._frame.children = [self._maker.stack(self._parts, classes="nba-scroll nba-transcript")]
        for box in old:
            self._maker.discard(box)
        self.refresh(at_once=True)

    def close(self, controls: Controls) -> None:
        old, self._frame.children, self._heading.value = self._frame.children, (), _NO_AGENT
        self.agent, self.controls = None, controls
        for box in old:
            self._maker.discard(box)

    def refresh(self, *, at_once: bool) -> None:
        if (agent := self.agent) is None:
            return
        state = self.controls.state
        self._heading.value = transcript.heading(agent, self._item(agent), self._elsewhere())
        if agent.id in state.live:
            self.follow()
        # Reading takes the store's lock, so a closed agent is read again only if it has spoken.
        now, version = (agent.status, agent.input_tokens), state.version
        may_differ = version != self._version and (at_once or agent.id in state.live)
        due = at_once or time.monotonic() - self._read_at > _READ_SECONDS
        if due and (now != self._was or may_differ):
            self._was, self._version, self._read_at = now, version, time.monotonic()
            self._read(agent)

    def follow(self) -> None:
        """Keep the newest event in view, until the user scrolls up."""
        self._frame.children[0].add_class("nba-tail")

    def html(self) -> str:
        assert self.agent is not None
        name = markup.agent_name(self.agent.nickname, self.agent.role)
        parts = "".join(part.value for part in self._parts.children)
        body = f'<div class="nba-kept">{parts}</div>'
        return f'<div class="nba-section">{markup.details(name, body, opened=True)}</div>'

    def _elsewhere(self) -> str:
        """Return the id of the agent's job, if that is not the dashboard's."""
        return "" if self._home.streamed or self.controls is self._home else self.controls.job.id

    def _item(self, agent: AgentInfo) -> str:
        return self.controls.state.items.ids[agent.row] if agent.row != NO_ROW else ""

    def _read(self, agent: AgentInfo) -> None:
        events, box = self.controls.events(agent), self._parts
        if len(events) == self._shown:
            return
        kept = box.children
        spent = kept[:0]
        if len(kept) > _PARTS:
            kept, spent, self._shown = kept[:1], kept[1:], 0
        fresh = transcript.entries(agent, events[self._shown :], events[0].at)
        box.children, self._shown = [*kept, self._maker.html(fresh)], len(events)
        for part in spent:
            self._maker.discard(part)
