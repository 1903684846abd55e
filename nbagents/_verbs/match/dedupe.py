"""``df.agents.dedupe``: the rows of one table that stand for the same thing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pandas as pd

from nbagents._api.job import announce
from nbagents._core.errors import AgentsError, warn
from nbagents._jobs.call import Call
from nbagents._jobs.environment import Environment
from nbagents._jobs.links.corrections import Correction
from nbagents._tables import cells
from nbagents._tables.layout import ATTRS_KEY
from nbagents._verbs.added_columns import with_columns
from nbagents._verbs.match.choosing import PAIRS, Choice, Chooser, misnumbered
from nbagents._verbs.match.corrected import rows_meant, settled, unapplied
from nbagents._verbs.match.groups import BY_A_PERSON, Votes, groups
from nbagents._verbs.match.neighbours import Neighbours
from nbagents._verbs.match.records import NO_RECORD, Records, listed

GROUP, IS_DUPLICATE = "duplicate_group", "is_duplicate"

_ROUNDS, _LAST_TO_SEARCH = 8, 6  # The last rounds only check the links that the others found.


def dedupe(
    frame: pd.DataFrame,
    call: Call,
    environment: Environment,
    *,
    on: Any,
    candidates: int,
    block: Any,
    embedder: Any,
) -> pd.DataFrame:
    by, flag = f"{call.prefix}{GROUP}", f"{call.prefix}{IS_DUPLICATE}"
    again = frame.attrs.get(ATTRS_KEY, {}).get(PAIRS, {}).get("by") == by
    if (taken := {by, flag}.intersection(cells.headers(frame))) and not again:
        raise AgentsError(f"The table has a column {min(taken)!r} already. Rename or drop it.")
    by_model = f"{by}_by_model"
    frame = frame.drop(columns=[by_model] * again, errors="ignore")
    records = Records.of(frame, "given", on, block, listed(call.columns), embedder)
    chooser = Chooser(records, None, call, environment, candidates, embedder)
    with chooser.jobs:
        nearest = chooser.nearest(range(len(records.texts)), chooser.size)
        chosen, job = chooser.choose(nearest, range(len(frame)), chooser.size, many=True)
        choices, chooser.jobs.main = list(chosen.values()), job
        votes = _votes(records, nearest, chosen)
        group, unanswered = _further_rounds(chooser, nearest, chosen, votes)
    chooser.jobs.end()
    announce(job)
    if chooser.jobs.latest.state.progress.pending:  # Its warning says what stopped it.
        announce(chooser.jobs.latest)

    corrections, models = chooser.corrections(job), group
    alone = {row for row, one in corrections.items() if _leaves_twins(row, one)}
    if corrections:
        of_records = {row: one for row, one in corrections.items() if row not in alone}
        votes, choices = (
            _corrected(records, votes, group, of_records),
            settled(choices, corrections),
        )
        group = groups(len(records.texts), votes)
    numbers = _numbers(records, group, alone)
    unknown = pd.Series([c.picked is None and c.status != "skipped" for c in choices], dtype=bool)
    later = numbers.duplicated()
    # A row without an answer is known only by the links that other rows made to it.
    new: dict[str, pd.Series[Any]] = {
        by: numbers.astype("Int64").mask(unknown & ~numbers.duplicated(keep=False)),
        flag: later.astype("boolean").mask(unknown & ~later),
    }
    if corrections:
        new[by_model] = _numbers(records, models)
    notices = [*misnumbered(choices), *unapplied(corrections, frame.index)]
    if unanswered:
        notices.append(
            f"{unanswered:,} further questions about the groups got no answer, so some groups may "
            "be split or wrongly joined. The same call asks them again."
        )
    apart = {frozenset(p) for p, vote in votes.items() if vote > 0 and group[p[0]] != group[p[1]]}
    if apart := {pair for pair in apart if not _overruled(votes, *pair)}:
        one, other = (frame.index[records.rows[record][0]] for record in min(map(sorted, apart)))
        notices.append(
            f"{len(apart):,} links were left out, such as that of rows {one} and {other}: the "
            "other answers or corrections did not bear them out. A correction settles one."
        )
    if notices:
        warn(" ".join(notices))
    pairs = {"question": call.instruction, "job": job.id, "by": by, "left": records.columns}
    pairs |= {"by_model": by_model} if corrections else {}
    return with_columns(frame, new, choices, job, call, **{PAIRS: pairs})


def _further_rounds(
    chooser: Chooser,
    nearest: Mapping[int, Sequence[int]],
    first: Mapping[int, Choice],
    votes: dict[tuple[int, int], int],
) -> tuple[list[int], int]:
    """Add to the votes until no question is left. Return the groups, and a count of failures."""
    records, size = chooser.left, chooser.size
    answered = [r for r, rows in enumerate(records.rows) if first[rows[0]].picked is not None]
    group, asked, unanswered = groups(len(records.texts), votes), set(votes), 0
    for number in range(2, _ROUNDS + 1):
        if chooser.jobs.latest.state.progress.pending:
            break
        known = Neighbours(records.shown, answered, group, votes)
        crowded = known.crowded(nearest, size) if number <= _LAST_TO_SEARCH else []
        offered = defaultdict[int, list[int]](list)
        for pair in (*known.checks(), *known.unsettled(chooser.nearest(crowded, size, group))):
            if pair not in asked and len(offered[pair[0]]) < size:
                offered[pair[0]].append(pair[1])
                asked.add(pair)
        if not offered:
            break
        rows = [records.rows[record][0] for record in sorted(offered)]
        chosen, _ = chooser.choose(offered, rows, size, many=True, step=f", round {number}")
        unanswered += sum(choice.picked is None for choice in chosen.values())
        votes |= _votes(records, offered, chosen)
        group = groups(len(records.texts), votes)
    return group, unanswered


def _votes(
    records: Records, nearest: Mapping[int, Sequence[int]], choices: Mapping[int, Choice]
) -> dict[tuple[int, int], int]:
    """A candidate that was shown and not picked counts against, as a picked one counts for."""
    votes = {}
    for record, others in nearest.items():
        picked = choices[records.rows[record][0]].picked
        for other in () if picked is None else others:
            votes[record, other] = 1 if other in (picked or ()) else -1
    return votes


def _corrected(
    records: Records, votes: Votes, group: Sequence[int], corrections: Mapping[int, Correction]
) -> dict[tuple[int, int], int]:
    """Return the votes with those of people. ``group`` has the groups by the model's alone.

    A row joins the whole group of one that was chosen, and leaves that of one that was refused.
    """
    given, left = dict[tuple[int, int], int](), set[tuple[int, int]]()
    for row, correction in corrections.items():
        own = records.of_row[row]
        chosen, refused = (
            {records.of_row[at] for at in rows_meant(records, records.blocks[own], targets)}
            - {NO_RECORD, own}
            for targets in (correction.chosen or (), correction.refused)
        )
        joined = {group[other] for other in chosen}
        left |= {(own, group[other]) for other in refused if group[other] not in joined}
        if chosen:  # It adds or removes links, and leaves those that other people's rows name.
            refused = {other for other in refused if group[other] == group[own]}
        given |= {(own, other): -BY_A_PERSON for other in refused}
        given |= {(own, other): BY_A_PERSON for other in chosen}
    kept = (pair for pair in votes if left.isdisjoint((a, group[b]) for a, b in (pair, pair[::-1])))
    return {pair: votes[pair] for pair in kept} | given


def _leaves_twins(row: int, correction: Correction) -> bool:
    """Say if a row is to stand apart even from those that read exactly like it."""
    return correction.chosen == [] and any(row in one.rows for one in correction.refused)


def _numbers(records: Records, group: Sequence[int], alone: Collection[int] = ()) -> pd.Series[int]:
    """Number the rows' groups in the order of the table."""
    keys = [
        -1 - row if r == NO_RECORD or row in alone else group[r]
        for row, r in enumerate(records.of_row)
    ]
    return pd.Series(pd.factorize(pd.Series(keys, dtype=int))[0])


def _overruled(votes: Mapping[tuple[int, int], int], one: int, other: int) -> bool:
    return votes.get((one, other), 0) + votes.get((other, one), 0) < -1
