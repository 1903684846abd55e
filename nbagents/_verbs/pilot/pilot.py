"""``df.agents.pilot``: try a call on a few rows, and project the full run."""

from __future__ import annotations

import dataclasses
import json
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from nbagents._api import running
from nbagents._api.job import Job, handle
from nbagents._api.packing import Packing
from nbagents._core import limits
from nbagents._core.batches import SHARE_OF_PRICE
from nbagents._core.errors import AgentsError
from nbagents._core.events import Event, starts_row
from nbagents._core.packing import AUTO
from nbagents._core.pages import SEARCH
from nbagents._core.records import Items
from nbagents._core.state import COMPLETED, FAILED, JobState
from nbagents._core.template import ATTACHMENTS
from nbagents._core.values import dumps, empty_cell
from nbagents._core.work import Task
from nbagents._files import export
from nbagents._jobs import origins, registry, reuse
from nbagents._jobs.call import Call
from nbagents._jobs.environment import Environment
from nbagents._jobs.live_job import LiveJob
from nbagents._jobs.plan import Plan
from nbagents._jobs.prepared_call import PreparedCall
from nbagents._ui.reports import views
from nbagents._verbs.cascade.driver import CascadeDriver
from nbagents._verbs.pilot import attachment_tokens, packing, projection
from nbagents._verbs.pilot.attachment_tokens import Counted
from nbagents._verbs.pilot.projection import Measured, Range

_PREVIEWED = 3
_MEASURED = 200  # rows whose events are read, at most
_CACHED_FROM = 2048  # bytes of shared text: no provider caches less
_HUGE, _LARGE = 100_000, 8_000  # bytes: oversized outright, and at ten times the median


@dataclass(frozen=True, repr=False, eq=False)
class Pilot:
    """What a call does on a sample, and what the full run will take. ``print`` adds some answers.

    Attributes
    ----------
    answers
        The sampled rows with their results, as ``map`` gives them.
    instructions, prompts
        The text that every request starts with, and each sampled row's prompt by item id.
    flagged
        The ``problem`` of each empty, repeated, oversized or unreadable row of the whole frame,
        by item id. Of a table that is not in memory, 10,000 random rows are looked at.
    rows, remaining
        The rows of the frame, and how many of them the full run will still send.
    cost, seconds
        The ``(low, high)`` dollars and seconds that those will take. None is unknown.
    packing
        As ``job.packing``, with the ``saving`` of the rows that are left.
    job
        The job that ran the sample, if one did.

    Examples
    --------
    >>> pilot = df.agents.pilot("Is this urgent? {body}", output_schema={"urgent": bool})
    >>> pilot.cost.high
    """

    answers: pd.DataFrame
    instructions: str
    prompts: pd.Series[str]
    flagged: pd.DataFrame
    rows: int
    remaining: int
    cost: Range | None
    seconds: Range | None
    job: Job | None
    packing: Packing | None
    _state: JobState | None
    _cascade: bool = False

    def __repr__(self) -> str:
        return (
            f"<Pilot on {len(self.answers):,} of {self.rows:,} rows: "
            f"{self._to_send()} to send, "
            f"cost {views.cost_range(self.cost)}, time {views.time_range(self.seconds)}, "
            f"{self.flagged.index.nunique():,} flagged"
            + (f", {self.packing}>" if self.packing else ">")
        )

    def __str__(self) -> str:
        if self._state is None:
            return repr(self)
        return f"{self!r}\n{views.pilot_text(self._state, self.answers)}"

    def _to_send(self) -> str:
        return f"{'at most ' * self._cascade}{self.remaining:,}"

    def _repr_html_(self) -> str:
        facts = {
            "Rows still to send": f"{self._to_send()} of {self.rows:,}",
            "Projected cost": views.cost_range(self.cost),
            "Projected time": views.time_range(self.seconds),
        }
        facts |= {"Packing": str(self.packing)} if self.packing else {}
        return views.pilot(
            facts, self._state, self.answers, self.instructions, self.prompts, self.flagged
        )


class Rest(NamedTuple):
    """The table of which a call has only some rows: how many it has, and how many more to send.

    The sample comes from those of the call's rows that are ``drawn`` at random.
    """

    drawn: Sequence[int]
    rows: int
    waiting: int


def pilot(frame: pd.DataFrame, call: Call, environment: Environment, n: int, seed: int) -> Pilot:
    full = PreparedCall.of(frame, call, environment)
    return of_call(full, n, seed, Rest(range(len(frame)), len(frame), 0))


def of_call(full: PreparedCall, n: int, seed: int, rest: Rest) -> Pilot:
    n, seed = limits.whole_number("n", n, least=0), limits.whole_number("seed", seed, least=0)
    call = full.plan.call
    cascade, decided = full.plan.driver, set[int]()
    assert isinstance(cascade, CascadeDriver | None)
    if cascade:  # The sample goes to its strong model, whose answers the full run reuses.
        cascade.check(full)
        decided, full = {*full.answers()}, dataclasses.replace(full, plan=cascade.strong)
    if call.output_csv_path is not None:
        export.check_path(Path(call.output_csv_path).expanduser().absolute(), None)
    plan, items, template = full.plan, full.items, full.table.layout.template
    if call.reuse:  # The sample alone might not open the answers that were loaded.
        reuse.bring_in(plan, items, template)
    order, unsent = np.random.default_rng(seed).permutation(rest.drawn).tolist(), full.unsent.rows
    rows = sorted(([row for row in order if row not in unsent] or order)[: n or _PREVIEWED])
    checking = packing.rows_to_check(full, order, n)
    job = running.run(_subset(full, rows := checking or rows, bool(checking))) if n else None
    packed = packing.projected(job.state) if job else None
    answers = handle(job).result() if job else full.table.frame.iloc[:0]

    attached = attachment_tokens.count(full)
    sizes, flagged = _survey(full, attached)
    fixed = len("".join(template.texts).encode(errors="replace"))
    sizes = [size - fixed for size in sizes]
    answered = full.answers().keys() | unsent | decided
    waiting = [
        row for row in range(len(items)) if row not in answered and not attached[row].problem
    ]
    if call.reuse:
        waiting = list({items.keys[row]: row for row in waiting}.values())
    measured = (
        _measured(full, job, {items.keys[row]: sizes[row] for row in rows}, packed) if job else []
    )
    backend, profile = plan.config.backend, plan.config.profile
    instructions = backend.instructions(Task("", reports=plan.reports, of_row=True), profile)
    shared = fixed + len(instructions) + (len(dumps(plan.schema.json)) if plan.schema else 0)
    setting = plan.call.rows_per_request
    pack = setting if setting != AUTO else packed.size if packed else 1
    cacheable, shared = shared >= _CACHED_FROM, shared // int(pack)
    endpoint, left = backend.endpoint(profile), [sizes[row] for row in waiting]
    # Nothing but a run tells how many requests a worker with tools makes.
    unknown = bool(left) and plan.config.acts and not measured
    doubtful = sum(attached[row].of_pages for row in waiting)
    cost = None if unknown else projection.cost(measured, left, shared, endpoint, doubtful)
    if cost and not measured:
        cost = Range(cost.low * call.samples, cost.high * call.samples)
    elif cost:  # A sample that fills no pack costs more for each row than the others will.
        cost = Range(cost.low * min(1, len(rows) / int(pack)), cost.high)
    if cost and cacheable:
        cost = projection.with_cache(cost, measured, len(left), shared, endpoint)
    prompts = [template.render(json.loads(items.rows[row])) for row in rows]
    remaining = len(left) + rest.waiting
    if cost and rest.waiting:
        cost = Range(*(end * remaining / len(left) for end in cost)) if left else None
    seconds = projection.seconds(measured, remaining, plan.concurrency, endpoint, int(pack))
    if plan.batch and left:  # The provider takes what time it likes.
        cost, seconds = cost and Range(*(SHARE_OF_PRICE * end for end in cost)), None
    if cascade:
        cost = _with_cheap_model(cost, cascade.cheap, left, shared)
        seconds = seconds and Range(0.0, seconds.high)
    return Pilot(
        answers,
        instructions,
        pd.Series(prompts, _ids(items, rows), dtype="string", name="prompt"),
        flagged,
        rest.rows,
        remaining,
        cost,
        seconds,
        handle(job) if job else None,
        packed,
        job.state if job else None,
        cascade is not None,
    )


def _subset(full: PreparedCall, rows: Sequence[int], checks: bool) -> PreparedCall:
    """Keep the ids and keys that the rows have in the full run."""
    name = f"pilot: {full.plan.call.name or ' '.join(full.plan.call.instruction.split())[:53]}"
    plan = full.plan.live()
    plan = dataclasses.replace(plan, call=dataclasses.replace(plan.call, tries_packing=checks))
    return dataclasses.replace(full, plan=plan).subset(rows, name)


def _with_cheap_model(
    cost: Range | None, cheap: Plan | None, sizes: Sequence[int], shared: int
) -> Range | None:
    """Range from a cascade that needs no more of the strong model to one that saves nothing."""
    extra: Range | None = Range(0.0, 0.0)
    if cheap:
        extra = projection.cost(
            [], sizes, shared, cheap.config.backend.endpoint(cheap.config.profile)
        )
    return cost and extra and Range(0.0, cost.high + extra.high)


def _survey(full: PreparedCall, attached: Sequence[Counted]) -> tuple[list[int], pd.DataFrame]:
    """Return the size of each row, at four bytes to an attachment's token, and those to look at."""
    items, template = full.items, full.table.layout.template
    sizes, flags, first = [], [], dict[int, int]()
    for row, text in enumerate(items.rows):
        seen = template.cells(cells := json.loads(text))
        prompt = template.render(cells)
        files = [one["digest"] for one in cells.get(ATTACHMENTS, ())] if template.files else []
        sizes.append(len(prompt.encode()))
        if attached[row].problem:
            flags.append((row, "unreadable", attached[row].problem))
        elif not files and all(map(empty_cell, seen.values())):
            flags.append((row, "empty", "nothing for the model to read"))
        elif (earlier := first.setdefault(hash((prompt, *files)), row)) != row:
            flags.append((row, "repeated", f"same as {items.ids[earlier]}"))
    usual = 4 * statistics.median([one.tokens for one in attached] or [0])
    limit = min(_HUGE, max(_LARGE, 10 * statistics.median(sizes or [0]))) + 10 * usual
    sizes = [size + 4 * one.tokens for size, one in zip(sizes, attached, strict=True)]
    flags += [
        (r, "oversized", f"about {s // 4:,} tokens") for r, s in enumerate(sizes) if s > limit
    ]
    flags.sort()
    ids = _ids(items, [flag[0] for flag in flags])
    return sizes, pd.DataFrame([flag[1:] for flag in flags], ids, ["problem", "detail"])


def _measured(
    full: PreparedCall, job: LiveJob, sizes: Mapping[str, int], packed: Packing | None
) -> list[Measured]:
    """Measure the sample where it ran, which for a reused row is an earlier job."""
    wanted = dict(list(sizes.items())[:_MEASURED])
    share = SHARE_OF_PRICE if full.plan.batch else 1
    found = _take(job, wanted, packed, share)
    reused = [row for row, key in enumerate(job.state.items.keys) if key in wanted]
    paying = Counter(origin.job for origin in origins.of(job, reused).values())
    for other, _ in paying.most_common():
        if wanted and other != job.id:
            try:
                earlier = registry.open_job(full.plan.environment, other)
                found += _take(earlier, wanted, packed, share)
            except AgentsError:  # It was pruned, or is running in another process.
                continue
    return found


def _take(
    job: LiveJob, wanted: dict[str, int], packed: Packing | None, share: float
) -> list[Measured]:
    """Measure the wanted rows that this job ran, and strike them off.

    The full run pays ``share`` of these costs. A search is never batched, so it counts for more.
    """
    state, found = job.state, []
    for row, key in enumerate(state.items.keys):
        if key in wanted and state.attempts[row] and state.statuses[row] in (COMPLETED, FAILED):
            events = job.file.events(row=row)
            starts = [e.at for e in events if starts_row(e)]
            start, end = max(starts, default=0), state.finished_at[row]
            worker = next(
                (e.agent for e in events if e.at == start), ""
            )  # A batch pays before that.
            events_of_try = [
                e for e in events if e.at <= end and (start <= e.at or e.agent == worker)
            ]
            if used := [e.data for e in events_of_try if e.kind == "usage"]:
                used, turns = packing.usual(used, state.extras.get(row, {}), packed)
                costs = [call["cost"] for call in used]
                tokens = sum(call["input_tokens"] + call["output_tokens"] for call in used)
                # Other rows may lack the stored samples that this row's vote began with.
                drawn = sum(event.kind == "sample" and start <= event.at for event in events)
                times = (
                    len(state.extras.get(row, {}).get("samples", ())) / drawn * turns
                    if drawn
                    else 0
                )
                times = times or 1
                cost = None if None in costs else sum(costs) * times
                live = _of_searches(events_of_try) * times
                paid_share = SHARE_OF_PRICE if "batch" in used[0] else 1
                cost = cost and (cost - live) / paid_share + live / share
                seconds = (end - start) * times / turns
                fresh = sum(call["input_tokens"] - call["cached_tokens"] for call in used) * times
                found.append(Measured(wanted.pop(key), round(tokens * times), cost, seconds, fresh))
    return found


def _of_searches(events: Sequence[Event]) -> float:
    """Return what was paid while an agent searched the web."""
    searching, dollars = set[tuple[str, str]](), 0.0
    for event in events:
        if event.kind == "tool_call" and event.data["name"] == SEARCH:
            searching.add((event.agent, event.data["id"]))
        elif event.kind == "tool_result":
            searching.discard((event.agent, event.data["id"]))
        elif event.kind == "usage" and any(agent == event.agent for agent, _ in searching):
            dollars += event.data["cost"] or 0
    return dollars


def _ids(items: Items, rows: Sequence[int]) -> pd.Index[str]:
    return pd.Index([items.ids[row] for row in rows], name="item_id")
