"""The built-in worker, when it also measures its confidence."""

from __future__ import annotations

import json
from dataclasses import replace

from nbagents._backends.builtin import BuiltIn
from nbagents._core import confidence
from nbagents._core.logprobs import ALTERNATIVES
from nbagents._core.schema import ANSWER
from nbagents._core.values import Json, dumps
from nbagents._core.work import Context, Task


class WithLogprobs(BuiltIn):
    """A worker that reads its confidence from the probabilities of its answer's tokens."""

    logprobs = ALTERNATIVES


class Voting(BuiltIn):
    """A worker that asks a row several times, each in a conversation of its own."""

    def __init__(self, samples: int) -> None:
        self.samples = samples

    async def run(self, task: Task, context: Context) -> Json:
        if task.whole or not (task.of_row and task.schema):
            return await super().run(task, context)
        earlier = dict(task.sampled)
        samples: list[Json] = json.loads(earlier.get(confidence.SAMPLES, "[]"))
        one = replace(task, whole=task, saved=None)
        for count in range(self.samples - len(samples)):
            # The engine has begun the first turn already.
            sample = await (context.turn(one) if count else super().run(one, context))
            samples.append(json.loads(context.hide(dumps(sample | task.schema.entries(sample)))))
            context.emit("sample", results=dumps(samples))
        fields = confidence.rated(task.schema.fields)
        result, shares = confidence.vote(samples[: self.samples], fields)
        result = dict(result)
        earlier.pop(ANSWER, None)
        earlier |= {ANSWER: result.pop(ANSWER)} if ANSWER in result else {}
        context.keep(earlier | confidence.entries(shares) | {confidence.SAMPLES: dumps(samples)})
        return result
