"""What dedupe asks in its further rounds, given the votes and groups so far.

A record's nearest candidates may all lie in its own group, which then never meets the rest of its
kind. The questions follow from the records' content alone, so a rerun asks the same ones.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import product

from nbagents._core.values import digest
from nbagents._verbs.match.groups import Votes

Pairs = Iterator[tuple[int, int]]  # a record, and a candidate to show it

_SETTLED = 2  # the lead in votes that one wrong verdict cannot give
_ASKED, _SHOWN = 2, 3  # how many of each group are asked, and shown, to check a link between them


class Neighbours:
    """Groups and the votes between them. Only the ``answered`` records are asked or checked."""

    def __init__(
        self, texts: Sequence[str], answered: Collection[int], group: Sequence[int], votes: Votes
    ) -> None:
        self._group, self._votes = group, votes
        self._members = defaultdict[int, list[int]](list)
        # A sample of a group by digest is spread over it, and mostly stays when the table changes.
        for record in sorted(answered, key=lambda record: (digest(texts[record]), record)):
            self._members[group[record]].append(record)
        self._lead = Counter[tuple[int, int]]()  # of the votes for, between two groups
        self._support = Counter[int]()  # the same, between a record and the rest of its group
        for (one, other), vote in votes.items():
            if group[one] == group[other]:
                self._support.update({one: vote, other: vote})
            else:
                self._lead[self._groups_of(one, other)] += vote

    def checks(self) -> Pairs:
        """Yield pairs that test each link between groups, and each member that one vote holds."""
        linked = {self._groups_of(*pair) for pair, vote in self._votes.items() if vote > 0}
        for one, other in sorted(linked):
            if one != other and self._lead[one, other] >= 0:
                yield from _across(self._members.get(one, []), self._members.get(other, []))
        for members in self._members.values():
            for record in members:
                if self._support[record] < _SETTLED:
                    yield from _across([record], [m for m in members[: _SHOWN + 1] if m != record])

    def crowded(self, nearest: Mapping[int, Sequence[int]], size: int) -> list[int]:
        """Return a sample of the records whose candidates were mostly of the same few groups.

        Each group with such records has one in it, and one more for each ``size`` of them.
        """
        sample = []
        for own, members in self._members.items():
            crowded = [
                record
                for record in members
                if len(nearest[record]) == size
                and len({self._group[other] for other in nearest[record]} - {own}) < size / 2
            ]
            sample += crowded[: 1 + len(crowded) // size]
        return sorted(sample)

    def unsettled(self, nearest: Mapping[int, Sequence[int]]) -> Pairs:
        """Yield those of these pairs whose groups are not yet known to differ."""
        for record, others in nearest.items():
            for other in others:
                if self._lead[self._groups_of(record, other)] > -_SETTLED:
                    yield record, other

    def _groups_of(self, one: int, other: int) -> tuple[int, int]:
        first, second = self._group[one], self._group[other]
        return min(first, second), max(first, second)


def _across(some: Sequence[int], others: Sequence[int]) -> Pairs:
    yield from product(some[:_ASKED], others[:_SHOWN])
    yield from product(others[:_ASKED], some[:_SHOWN])
