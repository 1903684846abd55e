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
from nbagents._ui.dashboard.places import Places
from nbagents._ui.dashboard.roster import Rosters, in_families, is_live
from nbagents._ui.widgets import Widgets

# Each entry that is made or changed costs a message, and the page takes only so many a second.
_AT_FIRST, _WHILE_RUNNING, _EACH_SECOND, _MOST = 20, 8, 4, 50
_KEPT = 150  # entries, with those off the list, for which a click may still be on its way


class AgentList:
    """A button for each listed agent.

    A button belongs to one agent for good, so a late click cannot open another. A new live agent
    takes the place of the first closed one, and a child goes under its parent. No other moves.
    ``pick_row`` opens the agent of a reused row.
    """

    def __init__(
        self,
        maker: Widgets,
        controls: Controls,
        pick: Callable[[str], object],
        pick_row: Callable[[int], object],
    ) -> None:
        self._maker, self._controls, self._state = maker, controls, controls.state
        self._pick, self._pick_row = pick, pick_row
        self._roster = Rosters(lambda: [job.state for job in controls.parts() or [controls.job]])
        self._of = " in the latest rows" * controls.streamed
        self._buttons: dict[str, Any] = {}  # by agent, the last to be listed at the end
        self._listed: dict[str, AgentInfo] = {}
        self._chosen: AgentInfo | None = None
        self._reused: list[Any] = []  # the button of the reused row that the search names
        self._drawn_at = 0.0

        self._search = maker.make(widgets.Text, placeholder="Find by name, UUID, item or status")
        maker.watch(self._search, "value", self._start_over)
        self._places = Places(maker, "nba-scroll nba-list")
        self._count = maker.html(classes="nba-tally nba-grow")
        foot = maker.line(self._count, maker.button("Show latest", self._start_over))
        self.widget = maker.stack(self._search, self._places.widget, foot, classes="nba-picker")

    def first(self) -> AgentInfo | None:
        return next(iter(self._roster.find("")), None)

    def refresh(self, *, at_once: bool) -> None:
        if at_once or time.monotonic() - self._drawn_at > 1:
            self._drop_gone()
            self._add()
            self._draw(_KEPT if at_once else _EACH_SECOND)

    def mark(self, agent: AgentInfo | None) -> None:
        """Highlight the agent that is being read."""
        before, self._chosen = self._chosen, agent
        for changed in (before, agent):
            if changed and changed.id in self._buttons:
                self._update(changed)

    def reveal(self, agent: AgentInfo) -> None:
        """List an agent that was opened from somewhere else."""
        if self._listed.get(agent.id) is not agent:
            self._drop_gone()
            self._listed = {a.id: a for a in in_families([*self._listed.values(), agent])}
            self._draw(_EACH_SECOND)

    def _drop_gone(self) -> None:
        """Take the agents of the parts that have made way off the list."""
        self._roster.catch_up()
        self._listed = {key: a for key, a in self._listed.items() if self._roster.of(a)}

    def _start_over(self) -> None:
        self._listed, self._reused = {}, []
        if (row := self._controls.reused_row(item := self._search.value.strip())) is not None:
            text = (
                f"• The agent of {markup.one_line(item, 40)}\nreused · opens where it was paid for"
            )
            pick = functools.partial(self._pick_row, row)
            self._reused = [self._maker.button(text, pick, "nba-entry")]
            self._buttons[self._reused[0].model_id] = self._reused[0]
        self._add()
        self._draw(_KEPT, asked=True)

    def _add(self) -> None:
        at_first = _WHILE_RUNNING if self._state.status == "running" else _AT_FIRST
        most = _EACH_SECOND if self._listed else at_first
        found, order = self._roster.find(self._search.value, self._chosen), [*self._listed.values()]
        wanted = {agent.id for agent in found if self._search.value or is_live(agent)}
        wanted |= {agent.parent for agent in (*found, *order) if agent.parent and is_live(agent)}
        wanted |= {self._chosen.id} if self._chosen else set()
        spare = [agent for agent in order if not (is_live(agent) or agent.id in wanted)]
        heads = (at for at, agent in enumerate(order[:]) if agent in spare and not agent.parent)
        room = _MOST - len(order)
        new = [a for a in found if a.id not in self._listed and (room > 0 or a.id in wanted)]
        for agent in new[: max(0, min(most, room + len(spare)))]:
            order.append(agent)
            if is_live(agent) and not agent.parent and (at := next(heads, None)) is not None:
                order[at], order[-1] = agent, order[at]
        while len(order) > _MOST and (last := [agent for agent in order if agent in spare]):
            order.remove(last[-1])
        self._listed = {agent.id: agent for agent in in_families(order)}

    def _draw(self, changes: int, *, asked: bool = False) -> None:
        self._drawn_at = time.monotonic()
        for agent in self._listed.values():
            if button := self._buttons.pop(agent.id, None):
                self._buttons[agent.id] = button
                changes -= changes > 0 and self._update(agent)
            else:
                self._buttons[agent.id] = self._button(agent)
        self._places.show([*self._reused, *map(self._buttons.get, self._listed)], asked=asked)
        held = self._places.held()
        for key in [key for key in [*self._buttons][:-_KEPT] if self._buttons[key] not in held]:
            self._maker.discard(self._buttons.pop(key))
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
        parent = self._listed.get(agent.parent or "")
        return {
            "nba-working": is_live(agent),
            "nba-child": parent is not None,
            "nba-grandchild": parent is not None and parent.parent in self._listed,
            "nba-chosen": agent is self._chosen,
        }
