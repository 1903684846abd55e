"""How sure a model is of each choice and boolean, as stored with a row's answer."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from nbagents._core.fields import Field
from nbagents._core.values import Json, dumps

SUFFIX = "_confidence"
# Keys among an answer's dependencies, so that they go wherever the answer goes.
CONFIDENCE, SAMPLES = "./confidence", "./samples"

Confidences = dict[str, float | str]  # by field: a number from 0 to 1, or why there is none


def rated(fields: Iterable[Field]) -> list[Field]:
    """Return the fields that can have a confidence."""
    return [field for field in fields if field.kind in ("choice", "boolean")]


def entries(found: Confidences) -> dict[str, str]:
    """Return what goes in the ``files`` of a row's ``completed`` event."""
    return {CONFIDENCE: dumps(found)}


def stored(files: Mapping[str, str] | None) -> Confidences:
    found: Confidences = json.loads(files[CONFIDENCE]) if files and CONFIDENCE in files else {}
    return found


def vote(samples: Sequence[Json], fields: Sequence[Field]) -> tuple[Json, Confidences]:
    """Return the sample that agrees most with the others, and the share that agree on each field.

    One whole sample wins, so its reasons fit its choices. Of equals, the earliest does.
    """
    said = [{field.name: dumps(sample.get(field.name)) for field in fields} for sample in samples]
    votes = Counter(pair for values in said for pair in values.items())
    best = max(range(len(said)), key=lambda at: sum(votes[pair] for pair in said[at].items()))
    return samples[best], {name: votes[name, v] / len(said) for name, v in said[best].items()}


def notice(by_row: Iterable[Confidences], rows: int) -> list[str]:
    """Say why confidences are missing, if any are."""
    causes = (next((v for v in found.values() if isinstance(v, str)), "") for found in by_row)
    if not (counts := Counter(filter(None, causes))):
        return []
    why = "; ".join(cause for cause, _ in counts.most_common(3))
    return [
        f"{counts.total():,} of {rows:,} rows lack a confidence: {why}. Their answers are kept. "
        "samples=5 measures confidence by a vote, which needs no logprobs."
    ]
