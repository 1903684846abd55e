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
from nbagents._ui.dashboard.roster import Roster
from nbagents._ui.widgets import Widgets

_LIST_SECONDS = 1.0  # A list that moved more often could not be clicked.
_READ_SECONDS, _PARTS = 0.7, 40


class Picker:
    """The searchable list of a job's agents."""

    def __init__(self, maker: Widgets, controls: Controls) -> None:
        self._maker, self._controls, self._roster = maker, controls, Roster(controls.state)
        self._reader = Reader(maker, controls)
        self._listed: list[AgentInfo] = []
        self._listed_at = 0.0
        self._replies: list[concurrent.futures.Future[str]] = []
        self.picked = False  # by the user, and not just the first in the list

        self._search = maker.make(widgets.Text, placeholder="Find by name, UUID, item or status")
        # A Select would scroll back to its selection at each update. These scroll in their box.
        self._list = maker.make(widgets.RadioButtons, "nba-list")
        self._count = maker.html(classes="nba-tally")
        self._message = maker.field("Send a follow-up to this agent", widgets.Textarea)
        maker.watch(self._search, "value", self._relist)
        maker.watch(self._list, "index", self._clicked)
        send, fork = maker.button("Send", self._send), maker.button("Fork", self._fork)
        scroller = maker.stack(self._list, classes="nba-scroll")
        left = maker.stack(self._search, scroller, self._count, classes="nba-picker")
        talk = maker.line(self._message, send, fork)
        right = maker.stack(*self._reader.widgets, talk, classes="nba-reader nba-grow")
        self.widget = maker.line(left, right, classes="nba-agents")

    @property
    def awaits_reply(self) -> bool:
        return bool(self._replies)

    def refresh(self, *, at_once: bool) -> None:
        answered = [reply for reply in self._replies if reply.done()]
        self._replies = [reply for reply in self._replies if reply not in answered]
        self._roster.catch_up()
        if self._reader.agent is None and (first := self._roster.find("")):
            self._reader.open(first[0])
            at_once = True
        if at_once or time.monotonic() - self._listed_at > _LIST_SECONDS:
            self._relist()
        self._reader.refresh(at_once=at_once or bool(answered))
        for reply in answered:
            if not reply.cancelled():
                reply.result()  # It raises if the follow-up got no answer.

    def open(self, agent_id: str) -> None:
        self.picked = True
        self._reader.open(self._controls.state.agent(agent_id))
        with self._maker.quietly():
            self._search.value = ""
        self._relist()

    def keepsake(self) -> str:
        """Return the transcript that the user is reading, so that a job's end does not take it."""
        return self._reader.html() if self.picked else ""

    def _relist(self) -> None:
        chosen, query = self._reader.agent, self._search.value
        self._listed, self._listed_at = self._roster.find(query, chosen), time.monotonic()
        with self._maker.quietly(), self._list.hold_sync():
            self._list.options = tuple(map(self._roster.entry, self._listed))
            self._list.index = next(
                (at for at, agent in enumerate(self._listed) if agent is chosen), None
            )
        state, shown = self._controls.state, len(self._listed)
        count = f"{markup.count(len(state.agents), 'agent')}, {len(state.live):,} live"
        self._count.value = count + f" · {shown or 'none'} listed" * (shown < len(state.agents))

    def _clicked(self) -> None:
        if self._list.index is not None:
            self.picked = True
            self._reader.open(self._listed[self._list.index])

    def _chosen(self) -> str:
        if self._reader.agent is None:
            raise AgentsError("No agent has started yet.")
        self.picked = True
        return self._reader.agent.id

    def _send(self) -> None:
        self._replies.append(self._controls.send(self._chosen(), self._message.value))
        self._message.value = ""
        self._reader.follow()

    def _fork(self) -> None:
        self.open(self._controls.fork(self._chosen()))


class Reader:
    """The transcript of the picked agent.

    New events come as new widgets, so that text which the user has unfolded stays open.
    """

    def __init__(self, maker: Widgets, controls: Controls) -> None:
        self._maker, self._controls = maker, controls
        self.agent: AgentInfo | None = None
        self._heading = maker.html('<span class="nba-muted">No agent has started.</span>')
        self._frame = maker.stack(classes="nba-reading")
        self._parts: Any = None
        self._shown, self._read_at = 0, 0.0
        self._version, self._was = -1, ("", 0)
        self.widgets = (self._heading, self._frame)

    def open(self, agent: AgentInfo) -> None:
        old, self.agent = self._frame.children, agent
        self._shown, self._version, self._was = 0, -1, ("", 0)
        row = self._maker.html(transcript.row_of(self._controls, agent))
        self._parts = self._maker.stack(row)
        # A new box starts at the top.
        self._frame.children = [self._maker.stack(self._parts, classes="nba-scroll nba-transcript")]
        for box in old:
            self._maker.discard(box)
        self.refresh(at_once=True)

    def refresh(self, *, at_once: bool) -> None:
        if (agent := self.agent) is None:
            return
        state = self._controls.state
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
        return self._controls.state.items.ids[agent.row] if agent.row != NO_ROW else ""

    def _read(self, agent: AgentInfo) -> None:
        events, box = self._controls.events(agent.id), self._parts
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
