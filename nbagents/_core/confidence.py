"""How sure a model is of a value, and the score that it expects, as stored with a row's answer."""

from __future__ import annotations

import contextlib
import statistics
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from nbagents._core.errors import AgentsError
from nbagents._core.fields import Field
from nbagents._core.values import Json

# Of the columns that stand after a field's, in their order.
SUFFIX, EXPECTED_SUFFIX = SUFFIXES = "_confidence", "_expected"
CONFIDENCE, EXPECTED, SAMPLES = "confidence", "expected", "samples"  # among an answer's extras

_UNSTORED = "their answers were stored without it"


def rated(fields: Iterable[Field], *, voted: bool = False) -> list[Field]:
    """Return the fields that can have a confidence. A plain number has one only from a vote."""
    return [f for f in fields if f.kind in ("choice", "boolean") or (voted and f.numeric)]


def check_fields(declared: Sequence[Field], *, voted: bool = False) -> None:
    if not rated(declared, voted=voted):
        raise AgentsError(
            "Only a choice or a boolean has a confidence, and output_schema has neither. Add one, "
            'such as {"urgent": bool} or {"score": [1, 2, 3, 4, 5]}. samples= also takes an int '
            "or a float."
        )
    if clashes := {field.name for field in declared} & {f.name + SUFFIX for f in rated(declared)}:
        raise AgentsError(
            f"The field {min(clashes)!r} has the name of a confidence column. Rename the field."
        )


def is_number(value: Any) -> bool:
    return type(value) in (int, float)


def rating(suffix: str, field: str, extra: Json, value: Any, corrected: Json) -> float | None:
    """Return the confidence or the expected score that stands beside a field's ``value``.

    A person's value has no confidence, and is its own expected score.
    """
    if suffix == SUFFIX:
        found = None if field in corrected else extra.get(CONFIDENCE, {}).get(field)
    elif not is_number(value):
        found = None
    elif field in corrected:
        found = _mean([value])
    elif SAMPLES in extra:
        found = _mean([sample["result"].get(field) for sample in extra[SAMPLES]])
    else:
        found = extra.get(EXPECTED, {}).get(field)
    return None if isinstance(found, str) else found


def _mean(values: Sequence[Any]) -> float | None:
    with contextlib.suppress(OverflowError, statistics.StatisticsError):
        return float(f"{statistics.fmean(filter(is_number, values)):.15g}")  # 0.1 stays 0.1.
    return None


def notices(extras: Sequence[Json], scores: Collection[str], rows: int) -> list[str]:
    """Say why confidences, or the expected values of the fields ``scores``, are missing."""
    unsure, unscored = Counter[str](), Counter[str]()
    for extra in extras:
        if cause := _cause(extra.get(CONFIDENCE, {}).values()):
            unsure[cause] += 1
        elif scores and CONFIDENCE in extra and SAMPLES not in extra:
            stored = extra.get(EXPECTED, {})
            if cause := _cause(stored.get(name, _UNSTORED) for name in scores):
                unscored[cause] += 1
    return [
        f"{counts.total():,} of {rows:,} rows lack {what}: "
        f"{'; '.join(cause for cause, _ in counts.most_common(3))}. Their answers are kept. "
        f"samples=5 measures {it} by a vote, which needs no logprobs."
        for counts, what, it in [
            (unsure, "a confidence", "confidence"),
            (unscored, "an expected score", "it"),
        ]
        if counts
    ]


def _cause(found: Iterable[Any]) -> str:
    """In the place of a number that is missing, text says why."""
    return next((one for one in found if isinstance(one, str)), "")
