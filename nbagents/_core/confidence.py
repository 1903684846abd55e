"""How sure a model is of each choice and boolean, as stored with a row's answer."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from nbagents._core.errors import AgentsError
from nbagents._core.fields import Field

SUFFIX = "_confidence"
CONFIDENCE = "confidence"  # its key among an answer's extras

Confidences = dict[str, float | str]  # by field: a number from 0 to 1, or why there is none


def rated(fields: Iterable[Field]) -> list[Field]:
    """Return the fields that can have a confidence."""
    return [field for field in fields if field.kind in ("choice", "boolean")]


def check_fields(declared: Sequence[Field]) -> None:
    if not (names := [field.name for field in rated(declared)]):
        raise AgentsError(
            "Only a choice or a boolean has a confidence, and output_schema has neither. Add one, "
            'such as {"urgent": bool}, or leave out confidence= and samples=.'
        )
    if clashes := {field.name for field in declared} & {name + SUFFIX for name in names}:
        raise AgentsError(
            f"The field {min(clashes)!r} has the name of a confidence column. Rename the field."
        )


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
