"""``confidence=``: reading how sure a model is from the probabilities of its answer's tokens."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from nbagents._core import confidence, limits
from nbagents._core.confidence import CONFIDENCE, EXPECTED
from nbagents._core.logprobs import ALTERNATIVES, Rating
from nbagents._core.values import Json
from nbagents._core.work import Context, Task
from nbagents._core.wrapper import Setting, Wrapper


class Logprobs(Wrapper):
    """A worker that asks for logprobs. It sums up the ``Rating`` of each of a row's requests.

    The least sure one gives the confidence. The last to name a point has settled the score.
    """

    needs, without = ("logprobs",), "The confidences will be missing"
    takes_turns, rates, method = False, True, "logprobs"

    @classmethod
    def of(cls, value: Any, setting: Setting) -> Logprobs | None:
        if not limits.flag("confidence", value) or any(other.rates for other in setting.outer):
            return None
        confidence.check_fields(setting.schema.fields if setting.schema else ())
        return cls()

    async def run(self, task: Task, context: Context) -> Json:
        if not (task.of_row and task.schema):
            return await context.turn(task)
        before = len(context.kept(CONFIDENCE))
        result = await context.turn(replace(task, logprobs=ALTERNATIVES))
        kept, least, expected = context.kept(CONFIDENCE)[before:], {}, {}
        for field in confidence.rated(task.schema.fields):
            ratings = [each[field.name] for each in kept if field.name in each]
            found = [rating.confidence for rating in ratings]
            if numbers := [value for value in found if not isinstance(value, str)] or found[-1:]:
                least[field.name] = min(numbers)
            if field.ordered:
                expected[field.name] = _last_score(ratings)
        context.keep(CONFIDENCE, least)
        if expected:
            context.keep(EXPECTED, expected)
        return result


def _last_score(ratings: list[Rating]) -> float | str | None:
    for rating in reversed(ratings):
        if isinstance(rating.confidence, str):  # Its tokens cannot be read, and may name a point.
            return rating.confidence
        if rating.expected is not None:
            return rating.expected
    return None
