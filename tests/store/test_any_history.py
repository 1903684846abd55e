"""Whatever users do, in any order: answers are right, paid for once, and under the cap.

The server keeps its own bill. Its answer is a function of the whole question, so a stale or
misplaced one shows. Each reply costs a dollar.
"""

import asyncio
import gc
import hashlib
import random
import threading
import warnings
from collections import Counter

import pandas as pd
import pytest
from support import python, until
from support.server import Say, error

import nbagents

MODEL = {"price": (0, 10_000), "max_tokens": 100}
STEPS = ["edit", "shuffle", "append", "repeat", "cap"]
STEPS += ["cancel", "kill", "restart", "prune", "outage", "lose_index"]


def answer(prompt):
    return hashlib.sha256(prompt.encode()).hexdigest()[:12]


class Billing:
    """The server's side. After ``allowed`` replies it holds the rest, unbilled, until released."""

    def __init__(self):
        self.bill, self.allowed, self.down = Counter(), None, False
        self.holding = threading.Event()

    async def __call__(self, seen):
        if self.down:
            return error(429, "You exceeded your quota.", code="insufficient_quota")
        if "poison" in seen.prompt:
            return error(400, code="content_filter")
        if self.allowed == 0:
            self.holding.set()
            await asyncio.Event().wait()
        self.allowed = self.allowed and self.allowed - 1
        self.bill[seen.prompt] += 1
        return Say(answer(seen.prompt), tokens=(1, 100))


class User:
    def __init__(self, server, folder, seed):
        self.server, self.folder, self.random = server, folder, random.Random(seed)
        self.billing = server.script = Billing()
        self.texts = ["poison", "", *(f"row {n}" for n in range(8))]
        self.instruction, self.max_cost = "v0 {text}", None
        self.unfinished = Counter()  # dollars billed for each instruction since it last completed

    def code(self):
        return f"""
            model = nbagents.OpenAIModel("m", **{MODEL})
            out = pd.DataFrame({{"text": {self.texts}}}).agents.map(
                {self.instruction!r}, model=model, max_cost={self.max_cost}, max_concurrency=1
            )
            out.to_pickle("out.pickle")
        """

    def submit(self, **options):
        model = nbagents.OpenAIModel("m", **MODEL)
        frame = pd.DataFrame({"text": self.texts})
        return frame.agents.submit(self.instruction, model=model, max_cost=self.max_cost, **options)

    def do(self, step):
        before, instruction = self.billing.bill.total(), self.instruction
        out = getattr(self, step)()
        if out is None:
            out, instruction = self.submit().result(), self.instruction
        spent = self.billing.bill.total() - before
        self.unfinished[instruction] += spent
        assert not spent or self.unfinished[instruction] <= (self.max_cost or 1e9), "over the cap"
        assert max(self.billing.bill.values(), default=0) <= 1, "paid for twice"
        if out is not False:
            self.check(out)

    def check(self, out):
        assert out.text.tolist() == self.texts
        for text, result, status in zip(out.text, out.result, out.result_status, strict=True):
            if status == "completed":
                assert result == answer(self.instruction.format(text=text))
            assert status != "failed" or text == "poison"
        if not (out.result_status == "pending").any():
            self.unfinished[self.instruction] = 0

    def edit(self):
        self.instruction = f"v{self.random.randrange(4)} {{text}}"

    def shuffle(self):
        self.random.shuffle(self.texts)

    def append(self):
        self.texts += [f"row {len(self.texts)} {n}" for n in range(3)]

    def repeat(self):
        self.texts.append(self.random.choice(self.texts))

    def cap(self):
        self.max_cost = self.random.choice([None, 2, 5, 9])

    def prune(self):
        nbagents.prune()

    def lose_index(self):
        (self.folder / ".nbagents" / "ledger.sqlite").unlink(missing_ok=True)

    def outage(self):
        self.append()
        self.billing.down = True
        out = self.submit().result()
        self.billing.down = False
        return out

    def hold(self):
        self.append()
        self.billing.allowed = self.random.randrange(3)
        self.billing.holding.clear()

    def cancel(self):
        self.hold()
        job = self.submit(max_concurrency=1)
        until(lambda: self.billing.holding.is_set() or job.status != "running")
        out, self.billing.allowed = job.cancel().to_frame(), None
        return out

    def kill(self):
        self.hold()
        with python(self.code()) as process:
            until(lambda: self.billing.holding.is_set() or process.poll() is not None)
            ended = process.poll() is not None
            process.kill()
        self.billing.allowed = None
        return ended and pd.read_pickle("out.pickle")

    def restart(self):
        gc.collect()
        with python(self.code()) as process:
            assert "Traceback" not in process.communicate()[1]
        return pd.read_pickle("out.pickle")


@pytest.mark.parametrize("seed", range(4))
def test_any_history(server, folder, seed):
    warnings.simplefilter("ignore", nbagents.AgentsWarning)
    user = User(server, folder, seed)
    steps = [*STEPS, *user.random.choices(["edit", "cap", "append", "cancel", "shuffle"], k=14)]
    for step in user.random.sample(steps, len(steps)):
        print(step, user.instruction, user.max_cost)
        user.do(step)
    user.max_cost = None
    out = user.submit().result()
    user.check(out)
    assert (out.result_status == "completed").tolist() == (~out.text.isin(["poison", ""])).tolist()
    assert max(user.billing.bill.values()) == 1
