"""The agent picker, and the transcript of the agent that is picked."""

from __future__ import annotations

import concurrent.futures
import time
from typing import Any

import ipywidgets as widgets

from nbagents._core.errors import AgentsError
from nbagents._core.events import NO_ROW
from nbagents._core.state import AgentInfo
from nbagents._ui import markup
from nbagents._ui.controls import Controls
from nbagents._ui.dashboard import transcript
from nbagents._ui.dashboard.agent_list import AgentList
from nbagents._ui.dashboard.led_jobs import LedJobs
from nbagents._ui.widgets import Widgets

_READ_SECONDS, _PARTS = 0.7, 40


class Picker:
    """A job's agents: their list, the transcript of one, and a box to talk to it."""

    def __init__(self, maker: Widgets, controls: Controls) -> None:
        self._controls = controls
        self._list = AgentList(maker, controls.state, self._pick)
        self._reader = Reader(maker, controls)
        self._jobs = LedJobs(maker, controls)
        self._replies: dict[concurrent.futures.Future[str], str] = {}  # with what was sent
        # Clicks can wait behind a busy kernel, so time does not tell which of them were double.
        self._just_did = ""
        self.picked = False  # by the user, and not just the first in the list

        self._queue = maker.html()
        self._message = maker.field("Send a follow-up to this agent", widgets.Textarea)
        send, fork = maker.button("Send", self._send), maker.button("Fork", self._fork)
        talk = maker.line(self._message, send, fork)
        right = maker.stack(*self._reader.widgets, self._queue, talk, classes="nba-reader nba-grow")
        agents = maker.line(self._list.widget, right, classes="nba-agents")
        self.widget = maker.stack(agents, self._jobs.widget)

    @property
    def awaits_reply(self) -> bool:
        return bool(self._replies)

    def refresh(self, *, at_once: bool) -> None:
        ended = {reply: self._replies.pop(reply) for reply in [*self._replies] if reply.done()}
        if self._reader.agent is None and (first := self._list.first()):
            self._reader.open(first, self._controls)
            self._list.mark(first)
        self._list.refresh(at_once=at_once or bool(ended))
        self._reader.refresh(at_once=at_once or bool(ended))
        self._queue.value = self._queued()
        self._jobs.refresh()
        if cancelled := [text for reply, text in ended.items() if reply.cancelled()]:
            raise AgentsError("\n".join(f"This follow-up was cancelled: {t}" for t in cancelled))
        for reply in ended:
            reply.result()  # It raises if the follow-up got no answer.

    def open(self, agent_id: str) -> None:
        controls = self._controls.with_agent(agent_id)
        agent = controls.state.agent(agent_id)
        self._pick(agent, controls)
        if controls is self._controls:
            self._list.reveal(agent)

    def keepsake(self) -> str:
        """Return what the user is reading and writing, so that closing does not take it."""
        draft = self._message.value.strip()
        unsent = draft and markup.note(f"This follow-up was not sent: {draft}", "idle")
        return (self._reader.html() if self.picked else "") + unsent

    def _pick(self, agent: AgentInfo, controls: Controls | None = None) -> None:
        self.picked, self._just_did = True, ""
        self._list.mark(None if controls not in (None, self._controls) else agent)
        if agent is not self._reader.agent:
            self._reader.open(agent, controls or self._controls)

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
        self._maker, self.controls = maker, controls
        self.agent: AgentInfo | None = None
        self._heading = maker.html('<span class="nba-muted">No agent has started.</span>')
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

    def refresh(self, *, at_once: bool) -> None:
        if (agent := self.agent) is None:
            return
        state = self.controls.state
        self._heading.value = transcript.heading(agent, self._item(agent))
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
