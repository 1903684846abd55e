"""From links between records to groups of them, which one wrong link cannot chain together."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

Votes = Mapping[tuple[int, int], int]  # what was said of one record and another: for or against
BY_A_PERSON = 1_000_000  # the weight of a correction's vote. A model's weighs 1.

_LEAD = 3  # In many answers, two wrong links between the same two groups are not rare.
_Link = tuple[int, int]


def groups(size: int, votes: Votes) -> list[int]:
    """Return a group for each record, named by one of its members.

    Two groups join when the votes between them are more for than against. If both have several
    records, that takes a lead of three, with links that reach two records on each side. A person's
    vote on any two records joins their groups, or keeps them apart.
    """
    between: list[Counter[int]] = [Counter() for _ in range(size)]
    for (one, other), vote in votes.items():
        between[one][other] += vote
        between[other][one] += vote
    links = [(a, b) for a in range(size) for b, vote in between[a].items() if a < b and vote > 0]
    near = [{other for other, vote in said.items() if vote > 0} for said in between]

    def place(link: _Link) -> tuple[bool, int, int, int, _Link]:
        """The surest go first: those that both ends agree on, and with the same neighbours.

        A person's go last. As a pair of their own, two records would leave their groups behind.
        """
        vote, ours, theirs = between[link[0]][link[1]], near[link[0]], near[link[1]]
        return _by_a_person(vote), -vote, -len(ours & theirs), len(ours ^ theirs), link

    links.sort(key=place)
    group = _joined(between, links)
    # The groups of a person's link may hold two records that a person has set apart.
    corrected = [(a, b) for a, b in links if _by_a_person(between[a][b])]
    early: list[_Link] = []
    while broken := [(a, b) for a, b in corrected if group[a] != group[b] and (a, b) not in early]:
        early += broken
        group = _joined(between, early + links)
    return group


def _by_a_person(vote: int) -> bool:
    """Say if the sum of the votes on two records holds a person's."""
    return abs(vote) > BY_A_PERSON / 2


def _joined(between: Sequence[Mapping[int, int]], links: Sequence[_Link]) -> list[int]:
    group = list(range(len(between)))
    members = {record: [record] for record in group}

    def belong_together(small: int, large: int) -> bool:
        said = [
            (a, b, v) for a in members[small] for b, v in between[a].items() if group[b] == large
        ]
        if settled := [vote for *_, vote in said if _by_a_person(vote)]:
            return min(settled) > 0
        total, ends = sum(vote for *_, vote in said), [(a, b) for a, b, vote in said if vote > 0]
        reach = min(len({a for a, _ in ends}), len({b for _, b in ends}))
        return total > 0 if len(members[small]) == 1 else total >= _LEAD and reach > 1

    joined = True
    while joined:
        joined, refused = False, set[tuple[int, int]]()
        for one, other in links:
            small, large = sorted((group[one], group[other]), key=lambda g: len(members[g]))
            if small == large or (small, large) in refused:
                continue
            if not belong_together(small, large):
                refused.add((small, large))
                continue
            for record in members[small]:
                group[record] = large
            members[large] += members.pop(small)
            joined = True
    return group
