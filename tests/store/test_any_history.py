"""Whatever users do, in any order: answers are right, paid for once, and under the cap.

Each instruction has options of its own, drawn at random. Two processes make the calls, often at
once. The provider keeps its own bill.
"""

import dataclasses
import os
import random
import warnings
from collections import Counter

import pytest
from support import until
from support.combined import (
    EMPTY,
    OPTIONS,
    POISON,
    Provider,
    Question,
    frame_of,
    refusal,
    shrink,
    table,
)
from support.process import Process

import nbagents

# One history has every option. HISTORY_SEEDS="100 200" tries a hundred others.
SEEDS = range(*map(int, os.environ.get("HISTORY_SEEDS", "0 1").split()))
STEPS = ["edit", "edit", "edit", "shuffle", "append", "repeat", "cap", "toggle_batch"]
STEPS += ["cancel", "kill", "restart", "prune", "outage", "lose_ledger"]
DRAWN = [option for option in OPTIONS if option != "dask"]


class User:
    def __init__(self, server, folder, seed):
        self.folder, self.random, self.provider = folder, random.Random(seed), Provider(server)
        self.rows = [POISON, EMPTY, *(f"row{n}" for n in range(8))]
        self.questions = self.draw()
        self.at, self.max_cost = 0, None
        self.unfinished = Counter()  # dollars billed for each instruction since it last completed
        self.pruned = 0.0  # dollars of the jobs that are no longer listed
        self.other = None
        self.restart()

    def draw(self):
        """Return three questions that have every option between them, and two more each."""
        while True:
            dealt = self.random.sample(DRAWN, len(DRAWN))
            drawn = [frozenset(dealt[n::3] + self.random.sample(DRAWN, 2)) for n in range(3)]
            if not any(map(refusal, drawn)):
                return [Question(options, f"v{n}") for n, options in enumerate(drawn)]

    @property
    def names(self):
        """Tools run for each of several equal rows, so a call with tools gets none."""
        return [*dict.fromkeys(self.rows)] if "tools" in self.question.options else [*self.rows]

    @property
    def question(self):
        return self.questions[self.at]

    def submit(self, **options):
        return self.question.submit(table(self.names), max_cost=self.max_cost, **options)

    def start_other(self, max_concurrency=None):
        """Have the other process make the call, on the same rows in the same or another order."""
        names = self.random.choice([self.names, self.names[::-1]])
        self.other.start(self.question.run, table(names), self.max_cost, max_concurrency)
        return names

    def call(self):
        """Make the call here, there or in both at once. Return each frame with its rows' names."""
        here, there = self.random.choice([(True, False), (False, True), (True, True), (True, True)])
        theirs = there and self.start_other()
        found = [(frame_of(self.submit()), self.names)] if here else []
        return [*found, (self.other.result(), theirs)] if there else found

    def do(self, step):
        before = self.provider.owed
        frames = getattr(self, step)() or self.call()
        spent = self.provider.owed - before
        self.unfinished[self.at] += spent
        assert not spent or self.unfinished[self.at] <= (self.max_cost or 1e9), "over the cap"
        self.provider.check_paid_once(*self.questions)
        assert self.pruned + nbagents.jobs().cost.sum() == pytest.approx(self.provider.spent)
        for out, names in frames:
            self.question.check(out, names)
            if not (out.result_status == "pending").any():
                self.unfinished[self.at] = 0
            elif step not in ("cancel", "outage"):
                assert self.max_cost, "rows were left for no reason"
        # Most users raise a cap that has stopped them.
        if self.max_cost and self.unfinished[self.at] and self.random.random() < 0.7:
            self.max_cost = self.unfinished[self.at] + self.random.choice([1, 4, 10, 25])

    def edit(self):
        self.at = (self.at + 1) % len(self.questions)

    def toggle_batch(self):
        options = self.question.options ^ {"batch"}
        self.questions[self.at] = dataclasses.replace(self.question, options=options)

    def shuffle(self):
        self.random.shuffle(self.rows)

    def append(self):
        self.rows += [f"row{len(self.rows) + n}" for n in range(2)]

    def repeat(self):
        self.rows.append(self.random.choice(self.rows))

    def cap(self):
        self.max_cost = self.random.choice([None, 2, 5, 9, 30])

    def prune(self):
        nbagents.prune()
        self.pruned = self.provider.spent - nbagents.jobs().cost.sum()

    def lose_ledger(self):
        (self.folder / ".nbagents" / "ledger.sqlite").unlink(missing_ok=True)

    def outage(self):
        self.append()
        self.provider.down = True
        frames = self.call()
        self.provider.down = False
        return frames

    def hold(self):
        self.append()
        self.provider.hold_after(self.random.randrange(5))

    def cancel(self):
        self.hold()
        job = self.submit(max_concurrency=1)
        until(lambda: self.provider.is_holding() or job.status != "running")
        out = job.cancel().to_frame()
        self.provider.release()
        return [(out, self.names)]

    def kill(self):
        """Kill the other process in mid-job, while this one has joined it."""
        self.hold()
        self.start_other(max_concurrency=1)
        until(lambda: self.provider.is_holding() or self.other.done())
        self.provider.hold_no_request()
        job = self.submit()
        self.restart()
        self.provider.release()
        return [(frame_of(job), self.names)]

    def restart(self):
        if self.other:
            self.other.kill()
        self.other = Process()
        self.other.call(shrink)


@pytest.mark.parametrize("seed", SEEDS)
def test_any_history(server, folder, monkeypatch, request, seed):
    warnings.simplefilter("ignore", nbagents.AgentsWarning)
    shrink(monkeypatch)
    user = User(server, folder, seed)
    request.addfinalizer(lambda: user.other.kill())
    more = user.random.choices(["edit", "cap", "append", "cancel", "shuffle", "kill"], k=8)
    user.random.shuffle(steps := [*STEPS, *more])
    # Only the ledger has the answers of pruned jobs.
    first, second = sorted(map(steps.index, ["lose_ledger", "prune"]))
    steps[first], steps[second] = "lose_ledger", "prune"
    for step in steps:
        print(step, user.question.version, sorted(user.question.options), user.max_cost)
        user.do(step)
    user.max_cost = None
    for out, names in user.call():
        user.question.check(out, names)
        assert set(out.name[out.result_status != "completed"]) == {POISON, EMPTY}
    user.provider.check_paid_once(*user.questions)
