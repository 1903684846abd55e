"""Putting one job into the ledger, and keeping it up to date from the job's events."""

from __future__ import annotations

import os
from collections import defaultdict
from pathlib import Path

from nbagents._core.events import NO_ROW, Event
from nbagents._core.records import FORMAT
from nbagents._core.secrets import conceal
from nbagents._core.state import COMPLETED, JobState
from nbagents._core.values import Json, digest, dumps
from nbagents._store import accounts, claims, database, ledger
from nbagents._store.ledger import QUARTER_SECONDS, Database

_BATCH = 20_000  # answers in one transaction, for which other processes wait
_COUNTED = ("completed", "usage", "held", "step", "edited")

# key, time, row, cost, files, extra, result
Stored = tuple[str, float, int, float | None, str | None, str | None, str]

_INSERT_PAID = "INSERT OR REPLACE INTO answers VALUES (?1, {n}, 1, ?2, ?3, ?4, ?5, ?6, ?7)"
_INSERT_COPY = """
INSERT OR IGNORE INTO answers SELECT ?1, {n}, 0, ?2, ?3, ?4, ?5, ?6, ?7
WHERE NOT EXISTS (
    SELECT 1 FROM answers CROSS JOIN jobs ON n = job
    WHERE key = ?1 AND identity = (SELECT identity FROM jobs WHERE n = {n})
) AND NOT EXISTS (SELECT 1 FROM forgotten WHERE key = ?1 AND at >= ?2 AND digest = digest(?7))
"""
_WITH_STEPS = "SELECT n FROM jobs WHERE identity = ? AND EXISTS (SELECT 1 FROM steps WHERE job = n)"


class Changes:
    """What some events of one job add to the ledger.

    ``row_costs`` has the dollars so far of each row that is under way, and goes from one to the
    next. A cost of None is unknown.
    """

    def __init__(self, state: JobState, row_costs: dict[int, float | None]) -> None:
        self._state, self.row_costs = state, row_costs
        self.paid: list[Stored] = []
        self.copies: list[Stored] = []
        self.failed: list[int] = []
        self.steps: dict[int, dict[str, Event]] = {}  # by row and name
        self.edits: list[tuple[str, str]] = []  # each with the key of the answer
        self.run_ended = False
        self.spending = defaultdict[int, float](float)
        self.held = 0.0

    def take(self, event: Event) -> None:
        at, kind, row, _, data = event
        if kind == "usage":
            before, cost = self.row_costs.get(row, 0.0), data["cost"]
            self.row_costs[row] = None if before is None or cost is None else before + cost
            self.held -= data.get("held", 0.0)
            if cost:
                self.spending[int(at // QUARTER_SECONDS)] += cost
        elif kind == "held" and "job" not in data:  # That job has it in its own events.
            self.held += data["cost"]
        elif kind == "completed" and not data.get("skipped"):
            files, extra = _text(data.get("files")), _text(data.get("extra"))
            key, cost = self._state.items.keys[row], self.row_costs.pop(row, None)
            answer = (key, data.get("at") or at, row, cost, files, extra, conceal(data["result"]))
            (self.copies if data.get("reused") else self.paid).append(answer)
            self.steps.pop(row, None)
        elif kind == "failed":
            self.failed.append(row)
        elif kind == "step":
            self.steps.setdefault(row, {})[data["name"]] = event
        elif kind == "edited" and row != NO_ROW:
            self.edits.append((conceal(dumps(data["files"])), self._state.items.keys[row]))
        elif kind == "job":
            self.run_ended = data["status"] != "running"


def _text(value: Json | None) -> str | None:
    return conceal(dumps(value)) if value else None


def row_costs(state: JobState) -> dict[int, float | None]:
    """Return what each unfinished row has cost so far."""
    costs: dict[int, float | None] = {}
    for agent in (*state.agents, *state.unstarted.values()):
        if agent.row >= 0 and state.statuses[agent.row] != COMPLETED:
            before = costs.get(agent.row, 0.0)
            costs[agent.row] = None if before is None or agent.cost is None else before + agent.cost
    return costs


def add_new(db: Database, state: JobState) -> None:
    """Enter a job whose file is about to be made. The ledger has the answers that it reuses."""
    n = ledger.number(db, state.info.id)
    _introduce(db, n, state)
    # Answers from under another identity are read from the file, to be found under this.
    seq = -1 if state.info.earlier_identities else 0
    ledger.set_columns(db, n, {"seq": seq, "watched": True, "writer": os.getpid()})


def extend(
    db: Database, path: Path, state: JobState, changes: Changes, events: range, *, writing: bool
) -> bool:
    """Add the changes of the events after ``events.start``, if the ledger has the earlier ones."""
    query = "SELECT n FROM jobs WHERE id = ? AND seq = ? AND kind IN ('new', 'job')"
    if not (found := db.execute(query, [path.stem, events.start]).fetchone()):
        return False
    n = found[0]
    insert_answers(db, n, changes.paid, changes.copies)
    _add(db, n, state, changes)
    keys = state.items.keys
    ended = [answer[0] for answer in changes.paid + changes.copies]
    released = [(key, n) for key in ended + [keys[row] for row in changes.failed]]
    db.executemany("DELETE FROM claims WHERE key = ? AND job = ?", released)
    if changes.run_ended or not writing:
        _renew_claims(db, n, state, running=False)
    _describe(db, n, path, state, events.stop, writing=writing)
    return True


def confirm(db: Database, path: Path, events: int) -> bool:
    """Say if the ledger has all of a job that is not running, and if so note its new stamp."""
    query = "UPDATE jobs SET stamp = ? WHERE id = ? AND seq = ? AND kind = 'job' AND writer IS NULL"
    return bool(db.execute(query, [ledger.stamp(path), path.stem, events]).rowcount)


def changes_of(job: database.Connection, state: JobState) -> Changes:
    """Return all that a job's file has for the ledger."""
    changes, info = Changes(state, {}), state.info
    for event in database.history(job, info, _COUNTED):
        changes.take(event)
    for row, answer in database.reused(job, info):
        given = answer.files, answer.extra, answer.result
        changes.copies.append(
            (state.items.keys[row], answer.at or info.created_at, row, None, *given)
        )
    return changes


def replace(job: database.Connection, path: Path, state: JobState, *, writing: bool) -> None:
    """Enter a job from its file, whatever the ledger had of it. Keep its writer out meanwhile."""
    seq, changes = database.last_seq(job), changes_of(job, state)
    starts = range(0, max(1, len(changes.paid), len(changes.copies)), _BATCH)
    for start in starts:
        with ledger.opened(path.parent, write=True) as db:
            n, part = ledger.number(db, path.stem), slice(start, start + _BATCH)
            if not start:
                _introduce(db, n, state)
                ledger.set_columns(db, n, {"kind": "job", "seq": -1, "watched": True})
                db.execute("DELETE FROM forgotten WHERE job = ?", [n])
            insert_answers(db, n, changes.paid[part], changes.copies[part])
            if start == starts[-1]:
                db.execute("DELETE FROM spending WHERE job = ?", [n])
                ledger.set_columns(db, n, {"held": 0})
                _add(db, n, state, changes)
                _renew_claims(db, n, state, running=writing and state.status == "running")
                _describe(db, n, path, state, seq, writing=writing)


def insert_answers(db: Database, n: int, paid: list[Stored], copies: list[Stored]) -> None:
    db.executemany(_INSERT_PAID.format(n=n), paid)
    if copies:
        db.create_function("digest", 1, digest, deterministic=True)
        db.executemany(_INSERT_COPY.format(n=n), copies)


def _introduce(db: Database, n: int, state: JobState) -> None:
    """Store what is fixed about a job."""
    info = state.info
    about = {"parts": info.parts, "template": info.layout["template"]}
    fixed = {name: getattr(info, name) for name in ("format", "identity", "fingerprint", "content")}
    fixed |= {"model": conceal(info.model), "created_at": info.created_at}
    output = info.output_csv_path or info.stream.get("path")
    fixed |= {"output": output and digest(output)}
    ledger.set_columns(db, n, fixed | {"about": conceal(dumps(about))})
    query = "UPDATE jobs SET account = ?, grp = ? WHERE n = ? AND account IS NULL"
    is_new = db.execute(query, [info.account.id, info.group, n]).rowcount
    if is_new and state.version:  # It is read from its file, so the ledger may lack its account.
        pending = bool(state.progress.pending or state.progress.running)
        latest = accounts.mark(db, info.account, state.updated_at, is_open=pending)
        if latest and (info.owns_account or state.max_cost is not None):
            accounts.set_cap(db, info.account.id, state.max_cost)
    if info.format < FORMAT:
        from nbagents._store.migrations import ledger_rows

        ledger_rows.entered(db, n, state)


def _add(db: Database, n: int, state: JobState, changes: Changes) -> None:
    """Store the changes other than answers, which must be in."""
    db.executemany(
        "INSERT INTO spending VALUES (?, ?, ?) "
        "ON CONFLICT (job, quarter) DO UPDATE SET cost = cost + excluded.cost",
        [(n, quarter, cost) for quarter, cost in changes.spending.items()],
    )
    db.execute(
        "UPDATE jobs SET held = held + ?1, "
        "counted = held + ?1 + (SELECT total(cost) FROM spending WHERE job = n) WHERE n = ?2",
        [changes.held, n],
    )
    db.executemany(
        f"UPDATE answers SET files = json_patch(files, ?) WHERE key = ? AND job = {n}",
        changes.edits,
    )
    for (other,) in db.execute(_WITH_STEPS, [state.info.identity]).fetchall():
        done = [(state.step_key(row), at) for _, at, row, *_ in changes.copies]
        for _, at, row, *_ in changes.paid:  # It may be dated by an earlier answer that it used.
            done.append((state.step_key(row), max(at, state.finished_at[row])))
        db.executemany(f"DELETE FROM steps WHERE job = {other} AND key = ? AND at <= ?", done)
    db.executemany(
        f"INSERT OR REPLACE INTO steps VALUES ({n}, ?, ?, ?, ?)",
        [
            (state.step_key(row), name, event.at, _text(event.data["value"]))
            for row, steps in changes.steps.items()
            for name, event in steps.items()
        ],
    )


def _describe(db: Database, n: int, path: Path, state: JobState, seq: int, writing: bool) -> None:
    """Store what changes about a job."""
    progress, cost = state.progress, state.usage.cost
    unfinished = bool(progress.pending or progress.running)
    values: Json = {
        "kind": "job",
        "seq": seq,
        "stamp": ledger.stamp(path),
        "writer": os.getpid() if writing else None,
        "watched": writing or unfinished,
        "name": conceal(state.name),
        "status": state.status,
        "cost": cost and cost - state.passed_on[0],
        "in_flight": state.in_flight,
        "called_at": state.called_at,
        "updated_at": state.updated_at,
        **{name: getattr(progress, name) for name in ("total", "completed", "reused", "failed")},
    }
    ledger.set_columns(db, n, values | ({} if writing else {"ceiling": None}))
    if unfinished or state.info.owns_account:
        accounts.mark(db, state.info.account, state.updated_at, is_open=unfinished)


def _renew_claims(db: Database, n: int, state: JobState, *, running: bool) -> None:
    """Rows that are out in a batch are being paid for, so they stay claimed without a process."""
    if not running:
        claims.give_up(db, state.info.id)
    rows = {*state.batches.out.copy(), *(agent.row for agent in [*state.live.values()])}
    held = [(state.items.keys[r], n) for r in rows if r >= 0 and state.statuses[r] != COMPLETED]
    db.executemany("INSERT OR IGNORE INTO claims VALUES (?, ?)", held)
