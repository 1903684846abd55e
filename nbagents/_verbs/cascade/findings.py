"""What a cascade asked, saved and guaranteed: as it is stored, and as warnings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nbagents._core.values import Json, as_text
from nbagents._verbs.cascade.settings import Cascade
from nbagents._verbs.cascade.statistics.method import Outcome

_LISTED = 5


def report(
    outcome: Outcome,
    settings: Cascade,
    fields: Sequence[str],
    weights: np.ndarray,
    asked: np.ndarray,
    *,
    all_known: bool,
    strong: str,
    cheap: str,
) -> Json:
    """``weights`` has the rows of each task, and ``asked`` whether it is the strong model's."""
    return {
        "strong": strong,
        "cheap": cheap,
        "rows": int(weights.sum()),
        "asked": int(weights[asked].sum()),
        "saved": int(weights[~asked].sum()),
        "agreement": settings.agreement,
        "agreement_low": float(outcome.low),
        "recall": settings.recall,
        "recall_low": outcome.recall_low,
        "saved_nothing": None if all_known else outcome.saved_nothing,
        "fields": list(fields),
        "by_class": [list(entry) for entry in outcome.by_class],
    }


def class_name(label: Sequence[Any]) -> str:
    return " / ".join(map(as_text, label))


def warnings(stored: Json) -> list[str]:
    found = []
    if reason := stored["saved_nothing"]:
        found.append(
            f"The cascade saved nothing, and {stored['strong']} answered every row: {reason}."
        )
    recalled = [True] if stored["recall"] else None  # It has a guarantee of its own.
    rare = [label for label, *_, too_rare in stored["by_class"] if too_rare]
    if names := [class_name(label) for label in rare if list(label) != recalled]:
        more = f" and {len(names) - _LISTED:,} more" if names[_LISTED:] else ""
        found.append(
            f"The cascade cannot vouch for {', '.join(map(repr, names[:_LISTED]))}{more}: a class "
            "this rare could lose half of its rows within the agreement. See "
            "job.cascade.by_class. To guarantee a rare class, ask for it as a boolean with recall=."
        )
    return found
