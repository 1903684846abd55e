"""The labels of store format 1, which know rows with equal text by the frame's index."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from nbagents._core.values import Json


def pins(
    notes: Sequence[Json], contents: Collection[str], keys: Sequence[str], at: Callable[[int], Json]
) -> list[Json]:
    """Return notes that describe such rows, while the index of a frame still fits.

    ``contents`` has a digest of each row's text, and ``keys`` one that has its index too.
    """
    loose = {note["row"] for note in notes if "label" in note and "id_column" not in note}
    loose -= {*contents, *(note.get("pin") for note in notes)}
    return [at(row) | {"pin": key} for row, key in enumerate(keys) if key in loose]


def pinned(notes: Sequence[Json]) -> list[Json]:
    """Return the notes, with each old label at the row that was described for it."""
    rows = {note["pin"]: note["at"] for note in notes if "pin" in note}
    return [{"at": rows[note["row"]], **note} if note["row"] in rows else note for note in notes]
