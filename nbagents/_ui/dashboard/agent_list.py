"""The searchable list of a job's agents, which holds still under the user."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import Any

import ipywidgets as widgets

from nbagents._core.state import AgentInfo
from nbagents._ui import markup
from nbagents._ui.controls import Controls
from nbagents._ui.dashboard.roster import Rosters
from nbagents._ui.widgets import Widgets

# Each entry that is made or changed costs a message, and the page takes only so many a second.
_AT_FIRST, _EACH_SECOND, _MOST = 20, 8, 50
_KEPT = 150  # entries, with those off the list, for which a click may still be on its way


class AgentList:
    """A button for each listed agent.

    A button belongs to one agent for good, so a late click cannot open another. Entries change
    order only when the user asks: until then their status changes in place, and new ones go last.
    """

    def __init__(self, maker: Widgets, controls: Controls, pick: Callable[[str], object]) -> None:
        self._maker, self._state, self._pick = maker, controls.state, pick
        self._roster = Rosters(lambda: [job.state for job in controls.parts() or [controls.job]])
        self._of = " in the latest rows" * controls.streamed
        self._buttons: dict[str, Any] = {}  # by agent, the last to be listed at the end
        self._listed: dict[str, AgentInfo] = {}
        self._chosen: AgentInfo | None = None
        self._drawn_at = 0.0

        self._search = maker.make(widgets.Text, placeholder="Find by name, UUID, item or status")
        maker.watch(self._search, "value", self._start_over)
        self._box = maker.stack(classes="nba-scroll nba-list")
        self._count = maker.html(classes="nba-tally nba-grow")
        foot = maker.line(self._count, maker.button("Show latest", self._start_over))
        self.widget = maker.stack(self._search, self._box, foot, classes="nba-picker")

    def first(self) -> AgentInfo | None:
        return next(iter(self._roster.find("")), None)

    def refresh(self, *, at_once: bool) -> None:
        if at_once or time.monotonic() - self._drawn_at > 1:
            self._drop_gone()
            grows = self._listed or self._state.status == "running"
            self._add(min(_EACH_SECOND, _MOST - len(self._listed)) if grows else _AT_FIRST)
            self._draw(_KEPT if at_once else _EACH_SECOND)

    def mark(self, agent: AgentInfo | None) -> None:
        """Highlight the agent that is being read."""
        before, self._chosen = self._chosen, agent
        for changed in (before, agent):
            if changed and changed.id in self._listed:
                self._update(changed)

    def reveal(self, agent: AgentInfo) -> None:
        """List an agent that was opened from somewhere else."""
        if self._listed.get(agent.id) is not agent:
            self._drop_gone()
            self._listed[agent.id] = agent
            self._draw(_EACH_SECOND)

    def _drop_gone(self) -> None:
        """Take the agents of the parts that have made way off the list."""
        self._roster.catch_up()
        self._listed = {key: a for key, a in self._listed.items() if self._roster.of(a)}

    def _start_over(self) -> None:
        self._listed = {}
        self._add(_EACH_SECOND if self._state.status == "running" else _AT_FIRST)
        self._draw(_KEPT)

    def _add(self, most: int) -> None:
        if most > 0:
            found = self._roster.find(self._search.value, self._chosen)
            new = [agent for agent in found if agent.id not in self._listed]
            self._listed |= {agent.id: agent for agent in new[:most]}

    def _draw(self, changes: int) -> None:
        self._drawn_at = time.monotonic()
        for agent in self._listed.values():
            if button := self._buttons.pop(agent.id, None):
                self._buttons[agent.id] = button
                changes -= changes > 0 and self._update(agent)
            else:
                self._buttons[agent.id] = self._button(agent)
        self._box.children = [self._buttons[agent_id] for agent_id in self._listed]
        for agent_id in list(self._buttons)[: -max(_KEPT, len(self._listed))]:
            self._maker.discard(self._buttons.pop(agent_id))
        states, shown = self._roster.states(), len(self._listed)
        agents, live = sum(len(s.agents) for s in states), sum(len(s.live) for s in states)
        count = f"{markup.count(agents, 'agent')}{self._of}, {live:,} live"
        self._count.value = count + f" · {shown or 'none'} listed" * (shown < agents)

    def _update(self, agent: AgentInfo) -> bool:
        """Bring an entry up to date, and say if that changed it."""
        button, before = self._buttons[agent.id], self._buttons[agent.id].description
        with button.hold_sync():
            button.description = self._entry(agent) or before
            for name, holds in self._marks(agent).items():
                (button.add_class if holds else button.remove_class)(name)
        return bool(button.description != before)

    def _button(self, agent: AgentInfo) -> Any:
        classes = " ".join(name for name, holds in self._marks(agent).items() if holds)
        pick = functools.partial(self._pick, agent.id)
        return self._maker.button(self._entry(agent), pick, f"nba-entry {classes}")

    def _entry(self, agent: AgentInfo) -> str:
        return roster.entry(agent) if (roster := self._roster.of(agent)) else ""

    def _marks(self, agent: AgentInfo) -> dict[str, bool]:
        return {
            "nba-working": any(agent.id in state.live for state in self._roster.states()),
            "nba-child": agent.parent is not None,
            "nba-chosen": agent is self._chosen,
        }
