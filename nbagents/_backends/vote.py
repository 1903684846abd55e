"""``samples=``: asking a row several times, and voting."""

from __future__ import annotations

import itertools
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from nbagents._core import confidence, limits
from nbagents._core.errors import AgentsError
from nbagents._core.faults import Deferred
from nbagents._core.fields import Field
from nbagents._core.packing import PACK
from nbagents._core.records import Answer
from nbagents._core.schema import ANSWER, Schema
from nbagents._core.values import Json, dumps
from nbagents._core.work import Context, Task
from nbagents._core.wrapper import Setting, Wrapper

_MOST = 100
_SAMPLES = "samples"  # their key among an answer's extras


class Vote(Wrapper):
    """A worker that asks a row several times, each in a conversation of its own."""

    needs, rates = ("repeats",), True

    def __init__(self, samples: int) -> None:
        self._size, self.method = samples, f"{samples} samples"

    @classmethod
    def of(cls, value: Any, setting: Setting) -> Vote | None:
        if (samples := limits.whole_number("samples", value)) == 1:
            return None
        if samples > _MOST:
            raise AgentsError(f"samples can be at most {_MOST}, not {samples:,}.")
        confidence.check_fields(setting.schema.fields if setting.schema else ())
        model = setting.model
        if model and (model.setting("temperature") == 0 or model.setting("seed") is not None):
            raise AgentsError(
                "At temperature 0 or with a seed, all samples agree whatever the model knows. Give "
                "the model temperature=1 and no seed, or pass confidence=True in place of samples=."
            )
        return cls(samples)

    def lenders(self) -> Sequence[str]:
        return ["", "logprobs", *(Vote(size).method for size in range(2, _MOST + 1))]

    def steps_from(self, answers: Sequence[Answer]) -> Mapping[str, Json]:
        def samples(answer: Answer) -> list[Json]:
            extra = json.loads(answer.extra or "{}")
            alone = {"result": json.loads(answer.result), ANSWER: extra.get(ANSWER)}
            return extra.get(_SAMPLES) or [alone]

        best = max(answers, key=lambda answer: len(samples(answer)))
        files = json.loads(best.files or "{}")
        mark = {name: v for name, v in json.loads(best.extra or "{}").items() if name == PACK}
        return {
            f"sample {number}": {"result": sample, "files": files, "at": best.at, **mark}
            for number, sample in enumerate(samples(best), 1)
        }

    async def run(self, task: Task, context: Context) -> Json:
        if not (task.of_row and task.schema):
            return await context.turn(task)
        samples: list[Json] = []
        waiting, names = 0, (f"sample {number}" for number in itertools.count(1))
        while len(samples) + waiting < self._size:
            try:
                samples += await _sample(task, task.schema, context, next(names))
            except Deferred:  # They all go in one batch.
                waiting += 1
        if waiting:
            raise Deferred("its samples wait for a batch")
        results: list[Json] = [sample["result"] for sample in samples]
        best, shares = _winner(results, confidence.rated(task.schema.fields))
        context.keep(confidence.CONFIDENCE, shares)
        context.keep(_SAMPLES, samples)
        if samples[best].get(ANSWER):
            context.keep(ANSWER, samples[best][ANSWER])
        return results[best]


async def _sample(task: Task, schema: Schema, context: Context, name: str) -> list[Json]:
    """Return one sample, or none if the user's validators now refuse the stored one."""
    drawn: list[Json] = []

    async def draw() -> Json:
        result = await context.turn(task, name)
        drawn.append(json.loads(context.hide(dumps({"result": result, **schema.entries(result)}))))
        context.emit("sample", result=drawn[0]["result"])
        return drawn[0]

    stored = await context.step(name, draw)
    if drawn:
        return drawn
    valid = schema.refreshed(dumps(stored["result"]), stored.get(ANSWER), lambda: task.cells)
    return [stored | {"result": json.loads(valid)}] if valid else []


def _winner(samples: Sequence[Json], fields: Sequence[Field]) -> tuple[int, dict[str, float]]:
    """Return which sample agrees most with the others, and the share that agree on each field.

    One whole sample wins, so its reasons fit its choices. Of equals, the earliest does.
    """
    said = [{field.name: dumps(sample.get(field.name)) for field in fields} for sample in samples]
    votes = Counter(pair for values in said for pair in values.items())
    best = max(range(len(said)), key=lambda at: sum(votes[pair] for pair in said[at].items()))
    return best, {name: votes[name, v] / len(said) for name, v in said[best].items()}
