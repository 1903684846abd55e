"""``df.agents.rank``: from a frame, through rounds of small groups, to ranks with intervals."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from nbagents._core import limits
from nbagents._core.errors import AgentsError, tell, warn
from nbagents._core.row_orders import LETTERS
from nbagents._jobs.call import Call
from nbagents._jobs.environment import Environment
from nbagents._tables import cells
from nbagents._ui.reports import ranking
from nbagents._verbs import added_columns
from nbagents._verbs.added_columns import Outcome
from nbagents._verbs.held_rows import HeldRows
from nbagents._verbs.rank import scores
from nbagents._verbs.rank.entries import Entries
from nbagents._verbs.rank.judge import Judge
from nbagents._verbs.rank.rounds import Standing

_COLUMNS = ("rank", "rank_score", "rank_low", "rank_high")
_DRAWN = 20  # rows in the chart


def rank(
    rows: HeldRows,
    call: Call,
    environment: Environment,
    *,
    k: int | None,
    by: Any,
    seed: int,
    size: int,
) -> Any:
    k = None if k is None else limits.whole_number("k", k)
    seed = limits.whole_number("seed", seed, least=0)
    if (size := limits.whole_number("rows_per_request", size, least=2)) > len(LETTERS):
        raise AgentsError(f"rank takes at most {len(LETTERS)} rows_per_request, not {size:,}.")
    added_columns.check(call, len(rows.frame))
    names = [call.prefix + name for name in _COLUMNS]
    frame = _without(rows.frame, names)
    rows.check_columns([*cells.headers(frame), *names])
    entries = Entries(frame, rows.asking(call), by, size)
    judge = Judge(entries, call, environment, size, seed)
    for notice in entries.notices:
        warn(notice)

    def stand() -> Standing:
        failures = [group for group, _ in judge.verdicts.failures()]
        return Standing(entries.blocks, judge.verdicts.orders(), failures, k, size, seed)

    with judge.jobs:
        unfinished, standing = judge.recall(), stand()
        for requests in unfinished:
            if not judge.paused and judge.finish(requests, standing.in_doubt.tolist()):
                standing = stand()
        while not judge.paused and (groups := standing.next_round(judge.verdicts.asked())):
            judge.ask(groups)
            standing = stand()
        job = judge.last_job()
    judge.jobs.end()

    outcomes = _outcomes(entries, judge, standing)
    found = _ranks(entries, standing, outcomes, k)
    entry_of = {row: entry for entry, equal in enumerate(entries.rows) for row in equal}
    by_row = found.reindex([entry_of.get(row, -1) for row in range(len(frame))])
    new = dict(zip(names, (c for _, c in by_row.reset_index(drop=True).items()), strict=True))
    ended = [entries.left_out.get(row) or outcomes[entry_of[row]] for row in range(len(frame))]
    bias, contradictions = (
        scores.position_bias(judge.verdicts.orders()),
        scores.contradictions(standing.wins),
    )
    frame.attrs = {**frame.attrs, "position_bias": bias, "contradictions": contradictions}
    out = added_columns.with_columns(frame, new, ended, job, call, entries.template.seen)
    _announce(ended, judge, call.prefix)
    if not judge.paused and (line := _if_guessing(entries, found)):
        tell(line)
    if environment.progress and found["rank"].notna().any():
        ranking.show(call.instruction, _first_rows(entries, found), bias, contradictions)
    return rows.extended(out, names[0])


def _without(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Drop an earlier ranking. Only some of its columns are the user's own."""
    ours = np.isin(cells.headers(frame), names)
    if 0 < ours.sum() < len(names):
        raise AgentsError(
            f"The table has a column {frame.columns[ours][0]!r} already. Rename it, or pass a "
            'prefix, such as prefix="new_".'
        )
    return frame.loc[:, ~ours]


def _outcomes(entries: Entries, judge: Judge, standing: Standing) -> list[Outcome]:
    """Say what became of each entry. No rank is final while its block has rows in doubt."""
    failures, times = judge.verdicts.failures(), judge.verdicts.times()
    causes = {entry: cause for group, cause in failures for entry in group}
    open_blocks = set(entries.blocks[standing.in_doubt].tolist())
    state, alone = judge.rounds[-1].state, np.bincount(entries.blocks)[entries.blocks] == 1
    found = []
    for entry, block in enumerate(entries.blocks.tolist()):
        if judge.paused and block in open_blocks and not standing.failed[entry]:
            found.append(Outcome("pending", state.error, times.get(entry)))
        elif standing.hopeless and block in open_blocks:
            cause = causes.get(entry, failures[-1][1]).rstrip(".")
            found.append(Outcome("failed", f"{cause}. Try a smaller rows_per_request."))
        elif standing.compared[entry] or alone[entry]:
            found.append(Outcome("completed", None, times.get(entry)))
        else:
            found.append(Outcome("failed", causes.get(entry, "no other row could be compared")))
    return found


def _ranks(
    entries: Entries, standing: Standing, outcomes: list[Outcome], k: int | None
) -> pd.DataFrame:
    """Return the four columns by entry. Equal rows share the first of the ranks that they fill."""
    statuses = np.array([outcome.status for outcome in outcomes])
    weights = np.array([*map(len, entries.rows)], int) * (statuses != "failed")
    ranks = scores.ranks(standing.fit.scores, entries.blocks, weights)
    low, high = standing.fit.rank_bounds(entries.blocks, weights)
    columns = ranks, standing.fit.scores, np.minimum(low, ranks), np.maximum(high, ranks)
    found = pd.DataFrame(dict(zip(_COLUMNS, columns, strict=True)))
    found = found.astype(dict.fromkeys(_COLUMNS, "Int64") | {"rank_score": "Float64"})
    found.loc[(statuses == "failed") | ((statuses == "pending") & ~standing.compared)] = pd.NA
    found.loc[ranks > (k or np.inf), ["rank", "rank_low", "rank_high"]] = pd.NA
    return found


def _announce(outcomes: list[Outcome], judge: Judge, prefix: str) -> None:
    notices, total = judge.jobs.notices, len(outcomes)
    failed = Counter(str(one.error).partition(":")[0] for one in outcomes if one.status == "failed")
    if failed:
        causes = ", ".join(f"{cause} ({count:,})" for cause, count in failed.most_common(3))
        notices.insert(
            0,
            f"{failed.total():,} of {total:,} rows failed, and have no rank: {causes}. See "
            f"{prefix}result_error; the same call tries them again.",
        )
    if judge.paused:
        pending = sum(one.status == "pending" for one in outcomes)
        notices.insert(
            0,
            f"The ranking is paused, and the ranks of {pending:,} of {total:,} rows are not final: "
            f"{(judge.rounds[-1].state.error or '').rstrip('.')}. The same call goes on from here.",
        )
    if notices:
        warn(" ".join(notices))


def _if_guessing(entries: Entries, found: pd.DataFrame) -> str | None:
    sizes = np.bincount(entries.blocks, [*map(len, entries.rows)])[entries.blocks]
    widths = ((found.rank_high - found.rank_low) / sizes)[sizes >= 10].dropna()
    if not len(widths) or widths.median() < 0.7:
        return None
    return (
        "The model's orders agree little better than chance, so most ranks could be anywhere: see "
        "rank_low and rank_high. Try a clearer question or a stronger model."
    )


def _first_rows(entries: Entries, found: pd.DataFrame) -> list[tuple[str, float, float, float]]:
    best = found.assign(block=entries.blocks).dropna().sort_values(["rank", "block"]).head(_DRAWN)
    rows = []
    for entry, (place, _, low, high, block) in best.sort_values(["block", "rank"]).iterrows():
        group = f"{entries.block_names[block]}: " * (len(entries.block_names) > 1)
        rows.append((group + entries.label(int(str(entry))), place, low, high))
    return rows
