"""Which agents the picker lists, and in what order. The search stays here, in the kernel."""

from __future__ import annotations

import bisect
import itertools
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from nbagents._core.events import NO_ROW
from nbagents._core.state import AgentInfo, JobState
from nbagents._ui import markup

_LISTED = 50  # of the live agents, and again of the closed ones
_LIVE, _CLOSED = {"running", "waiting"}, {"completed", "failed", "cancelled"}
_STATUS_WORDS = {"live": _LIVE, "closed": _CLOSED} | {word: {word} for word in _LIVE | _CLOSED}


def is_live(agent: AgentInfo) -> bool:
    return agent.status in _LIVE


def in_families(agents: Iterable[AgentInfo]) -> list[AgentInfo]:
    """Return each agent once and in order, except that children follow their parent."""
    listed = {agent.id: agent for agent in agents}
    below = defaultdict[str | None, list[AgentInfo]](list)
    for agent in listed.values():
        below[agent.parent if agent.parent in listed else None].append(agent)

    def under(parent: str | None) -> list[AgentInfo]:
        return [kin for agent in below[parent] for kin in (agent, *under(agent.id))]

    return under(None)


class Roster:
    """The index of a job's agents that the picker searches."""

    def __init__(self, state: JobState) -> None:
        self._state = state
        # What the agents can be found by, end to end, so that a search is one scan in C.
        self._texts, self._starts = bytearray(), array("Q")
        self._children: defaultdict[str, list[AgentInfo]] = defaultdict(list)
        self._leads: list[AgentInfo] = []
        self.by_id: dict[str, AgentInfo] = {}

    def catch_up(self) -> None:
        for agent in self._state.agents[len(self._starts) :]:
            self._starts.append(len(self._texts))
            self._texts += self._text(agent).encode(errors="replace")
            self.by_id[agent.id] = agent
            if agent.parent:
                self._children[agent.parent].append(agent)
            elif agent.row == NO_ROW:
                self._leads.append(agent)

    def item(self, agent: AgentInfo) -> str:
        return "" if agent.row == NO_ROW else self._state.items.ids[agent.row]

    def find(self, query: str, chosen: AgentInfo | None = None) -> list[AgentInfo]:
        """Return live agents first, and each child under its parent."""
        self.catch_up()
        query = query.strip().casefold().removesuffix("…")
        found = self._matches(query) if query else self._newest(chosen)
        return in_families(sorted(found, key=lambda agent: not is_live(agent)))

    def entry(self, agent: AgentInfo) -> str:
        """Return two lines of plain text."""
        facts = [agent.status, markup.one_line(self.item(agent), 40)]
        if parent := self.by_id.get(agent.parent or ""):
            facts.insert(1, f"child of {markup.one_line(parent.nickname, 40)}")
        if agent.fork_of:
            facts.insert(1, f"fork of {markup.one_line(agent.fork_of, 40)}")
        name = markup.agent_name(agent.nickname, agent.role)
        return f"• {name} ({agent.id[:8]}…)\n{' · '.join(filter(None, facts))}"

    def _newest(self, chosen: AgentInfo | None) -> list[AgentInfo]:
        live = list(self._state.live.values())[:_LISTED]
        closed = (agent for agent in reversed(self._state.agents) if agent.status in _CLOSED)
        found = [*self._leads[:_LISTED], *live, *itertools.islice(closed, _LISTED)]
        if chosen:
            if all(agent is not chosen for agent in found):
                found.insert(0, chosen)
            found += self._children.get(chosen.id, [])[:_LISTED]
        return [kin for agent in found for kin in self._ancestry(agent)]

    def _matches(self, query: str) -> list[AgentInfo]:
        statuses = {s for word, of in _STATUS_WORDS.items() if word.startswith(query) for s in of}
        whole, state = f"\n{query}\n", self._state
        query = whole if query in _STATUS_WORDS else query  # "live" does not mean Olive.
        live = (
            a for a in list(state.live.values()) if a.status in statuses or query in self._text(a)
        )
        closed = (a for a in reversed(state.agents) if a.status in statuses)
        kinds = (self._holding(whole), live, closed if statuses else (), self._holding(query))
        return [agent for some in kinds for agent in itertools.islice(some, _LISTED)]

    def _text(self, agent: AgentInfo) -> str:
        name = agent.nickname
        return f"\n{name}\n{name} [{agent.role}]\n{agent.id}\n{self.item(agent)}\n".casefold()

    def _holding(self, text: str) -> Iterator[AgentInfo]:
        """Yield the agents whose text holds this one, the newest first."""
        wanted, end = text.encode(errors="replace"), len(self._texts)
        while (found := self._texts.rfind(wanted, 0, end)) >= 0:
            at = bisect.bisect(self._starts, found) - 1
            yield self._state.agents[at]
            end = self._starts[at]

    def _ancestry(self, agent: AgentInfo) -> list[AgentInfo]:
        parent = self.by_id.get(agent.parent or "")
        return [*self._ancestry(parent), agent] if parent else [agent]


class Rosters:
    """The agents of a job, or of a streamed job's parts. It lets go of a part when that does."""

    def __init__(self, states: Callable[[], list[JobState]]) -> None:
        self.states = states
        self._rosters: dict[JobState, Roster] = {}

    def catch_up(self) -> None:
        self._rosters = {s: self._rosters.get(s) or Roster(s) for s in self.states()}
        for roster in self._rosters.values():
            roster.catch_up()

    def find(self, query: str, chosen: AgentInfo | None = None) -> list[AgentInfo]:
        """Return those of the parts with live agents first, and else of the latest."""
        self.catch_up()
        found, own = [], chosen and self.of(chosen)
        for state in sorted(self._rosters, key=lambda state: bool(state.live))[::-1]:
            roster = self._rosters[state]
            found += roster.find(query, chosen if roster is own else None)
        return found

    def of(self, agent: AgentInfo) -> Roster | None:
        return next((r for r in self._rosters.values() if r.by_id.get(agent.id) is agent), None)
