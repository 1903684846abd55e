"""What a judge has said of some requests, in terms of the entries that the table has now."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from nbagents._core.row_orders import LETTERS
from nbagents._verbs.rank.entries import Entries
from nbagents._verbs.rank.rounds import Shown
from nbagents._verbs.rank.schedule import Digests, Request
from nbagents._verbs.rank.scores import Order


class Verdict(NamedTuple):
    """The answer to one request."""

    request: Request
    letters: Sequence[str]  # from best to worst
    at: int | None


class Verdicts:
    """Those ``given``, by task key, and the ``errors`` of the groups that got none in this call."""

    def __init__(self, entries: Entries, grown: Mapping[str, Sequence[str]]) -> None:
        self.given: dict[str, Verdict] = {}
        self.errors: dict[Digests, str] = {}
        self._digests, self._blocks, self._grown = entries.digests, entries.blocks.tolist(), grown
        self.entries_of = defaultdict[str | None, list[int]](list)
        for entry, key in enumerate(entries.digests):
            self.entries_of[key].append(entry)

    def answered(self) -> set[Digests]:
        return {verdict.request.rows for verdict in self.given.values()}

    def orders(self) -> list[Order]:
        """Return the same list for the same answers, however they came."""
        found, rivals = [], self.rivals()
        for _, ((rows, pool, _), letters, _) in sorted(self.given.items()):
            places = {rows[at]: 0.5 - at / (len(rows) - 1) for at in map(LETTERS.index, letters)}
            for group in self._groups(places):
                shown = tuple(places[self._digests[entry]] for entry in group)
                found.append(Order(group, shown, rivals[pool, self._blocks[group[0]]]))
        return found

    def rivals(self) -> dict[tuple[str, int], float]:
        """Estimate how many rows of each block each pool had. Its requests are a sample of it."""
        seen, sizes, kept = Counter[str](), dict[str, int](), Counter[tuple[str, int]]()
        for (rows, pool, size), *_ in self.given.values():
            seen[pool], sizes[pool] = seen[pool] + len(rows), size
            kept.update((pool, self._blocks[at]) for key in rows for at in self.entries_of[key])
        return {
            (pool, block): max(
                sizes[one] * kept[one, block] / seen[one]
                for one in (pool, *self._grown.get(pool, ()))
                if one in seen
            )
            for pool, block in kept
        }

    def times(self) -> dict[int, int | None]:
        """Return when each entry's oldest order was given."""
        newest_first = sorted(self.given.values(), key=lambda one: -(one.at or 0))
        return {e: v.at for v in newest_first for one in self._groups(v.request.rows) for e in one}

    def failures(self) -> list[tuple[Shown, str]]:
        return [(one, cause) for rows, cause in self.errors.items() for one in self._groups(rows)]

    def asked(self) -> set[Shown]:
        requests = self.answered().union(self.errors)
        return {group for rows in requests if None not in rows for group in self._groups(rows)}

    def _groups(self, digests: Iterable[str | None]) -> Iterator[Shown]:
        """Yield the entries that some rows are in each block, where they are several."""
        found = defaultdict[int, list[int]](list)
        for entry in (entry for key in digests for entry in self.entries_of[key]):
            found[self._blocks[entry]].append(entry)
        return (tuple(entries) for entries in found.values() if len(entries) > 1)
