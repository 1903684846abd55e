"""What a person's corrections of links do to the model's choices, in a match or a dedupe."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from nbagents._jobs.links.corrections import Correction
from nbagents._jobs.links.targets import Target
from nbagents._verbs.match.choosing import Choice
from nbagents._verbs.match.records import NO_RECORD, Records


def settled(choices: Sequence[Choice], corrections: Mapping[int, Correction]) -> list[Choice]:
    """Return the choices with each corrected row as completed, and without its confidence."""
    named = {row for row, correction in corrections.items() if correction.chosen is not None}
    return [
        Choice("completed", at=choice.at, picked=choice.picked or []) if row in named else choice
        for row, choice in enumerate(choices)
    ]


def rows_meant(table: Records, block: str, targets: Sequence[Target]) -> list[int]:
    """A record that several blocks have stands for its rows in this block."""
    rows: list[int] = []
    for target in targets:
        known = (row for row in target.rows if table.of_row[row] != NO_RECORD)
        rows += [row for row in known if table.blocks[table.of_row[row]] == block] or target.rows
    return rows


def unapplied(corrections: Mapping[int, Correction], index: pd.Index[Any]) -> list[str]:
    if not (rows := [row for row, one in corrections.items() if one.chosen is None]):
        return []
    return [
        f"{len(rows):,} corrections are not applied, such as that of row {index[min(rows)]}: the "
        "row that they name has changed or is gone. Correct those rows again, or withdraw them."
    ]
