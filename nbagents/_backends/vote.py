"""``samples=``: asking a row several times, and voting."""

from __future__ import annotations

import bisect
import itertools
import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from nbagents._core import confidence, limits
from nbagents._core.confidence import SAMPLES, is_number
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
        confidence.check_fields(setting.schema.fields if setting.schema else (), voted=True)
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
            return extra.get(SAMPLES) or [alone]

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
        best, shares = _winner(results, confidence.rated(task.schema.fields, voted=True))
        context.keep(confidence.CONFIDENCE, shares)
        context.keep(SAMPLES, samples)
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

    One whole sample wins, so its reasons fit its choices. Plain numbers decide only among the
    samples that do best on the other fields. Of equals, the earliest wins.
    """
    said = [(field, [sample.get(field.name) for sample in samples]) for field in fields]
    agreeing = {field.name: _agreeing(field, values) for field, values in said}
    classes = [_support(field, values) for field, values in said if field.classes]
    numbers = [_support(field, values) for field, values in said if not field.classes]
    tiers = classes, numbers, [*agreeing.values()]
    best = max(range(len(samples)), key=lambda at: [sum(v[at] for v in tier) for tier in tiers])
    return best, {name: votes[best] / len(samples) for name, votes in agreeing.items()}


def _equal(field: Field, values: Sequence[Any]) -> list[float]:
    """Return how many samples have each one's value."""
    keys = [v if field.numeric and is_number(v) else dumps(v) for v in values]
    counts = Counter(keys)
    return [counts[key] for key in keys]


def _support(field: Field, values: Sequence[Any]) -> list[float]:
    """Return the votes for each sample's value.

    All numbers vote for their median. Any other number loses a vote for each place between them.
    """
    numbers = sorted(filter(is_number, values)) if field.numeric else []
    depth = {
        x: min(bisect.bisect_right(numbers, x), len(numbers) - bisect.bisect_left(numbers, x))
        for x in numbers
    }
    rest = len(numbers) - max(depth.values(), default=0)
    return [
        rest + depth[value] if numbers and is_number(value) else equal
        for value, equal in zip(values, _equal(field, values), strict=True)
    ]


def _agreeing(field: Field, values: Sequence[Any]) -> list[float]:
    """Return how many samples agree with each. Floats are seldom equal, so they agree in part."""
    numbers = [*filter(is_number, values)] if field.kind == "number" else []
    return [
        math.fsum(_nearness(value, x) for x in numbers) if numbers and is_number(value) else equal
        for value, equal in zip(values, _equal(field, values), strict=True)
    ]


def _nearness(a: float, b: float) -> float:
    """Return the smaller number's share of the larger, or 0 if their signs differ."""
    if a == b:
        return 1
    return min(abs(a), abs(b)) / max(abs(a), abs(b)) if (a > 0) == (b > 0) else 0
