"""From links between records to groups of them, which one wrong link cannot chain together."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

Votes = Mapping[tuple[int, int], int]  # what one record's answer said of another: for or against
BY_A_PERSON = 1_000_000  # the weight of a correction's vote. A model's weighs 1.


def groups(size: int, votes: Votes) -> list[int]:
    """Return a group for each record, named by one of its members.

    Two groups join when the votes between them are more for than against. If both have several
    records, the links must also reach two records on each side, unless a person made one.
    """
    between: list[Counter[int]] = [Counter() for _ in range(size)]
    for (one, other), vote in votes.items():
        between[one][other] += vote
        between[other][one] += vote
    links = [(a, b) for a in range(size) for b, vote in between[a].items() if a < b and vote > 0]
    # The surest go first: those that both ends agree on, and that share the most neighbours.
    near = [{other for other, vote in said.items() if vote > 0} for said in between]
    links.sort(key=lambda link: (-between[link[0]][link[1]], -len(near[link[0]] & near[link[1]])))
    group, members = list(range(size)), {record: [record] for record in range(size)}

    def belong_together(small: int, large: int) -> bool:
        said = [(a, b, v) for a in members[small] for b, v in between[a].items() if group[b] == large]
        total, ends = sum(vote for *_, vote in said), [(a, b) for a, b, vote in said if vote > 0]
        reach = min(len({a for a, _ in ends}), len({b for _, b in ends}))
        return total > 0 and (len(members[small]) == 1 or reach > 1 or total > BY_A_PERSON / 2)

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
