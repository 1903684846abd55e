"""What the parts' answers decide with no more requests: lists, and the fields they agree on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from nbagents._backends.split.document import Document, Span
from nbagents._backends.split.schemas import Path, leaves, value_at
from nbagents._backends.split.seams import Seam
from nbagents._core.schema import Schema
from nbagents._core.values import Json, dumps


class Joined(NamedTuple):
    """The values that are decided, and the fields that a model must settle."""

    known: dict[Path, Any]
    open: list[Path]
    unsure: bool  # see ``Seam.unsure``


def joined(schema: Schema, document: Document, read: Sequence[tuple[Span, Json]]) -> Joined:
    spans = [span for span, _ in read]
    seams = {
        at: Seam(
            document.text(spans[at - 1].lead, span.start),
            document.text(span.lead, span.start),
            document.text(span.lead, span.end),
        )
        for at, span in enumerate(spans)
        if span.lead < span.start
    }
    known: dict[Path, Any] = {}
    for path, leaf in leaves(schema).items():
        values = [value_at(answer, path) for _, answer in read]
        given = [value for value in values if value is not None]
        if leaf.array and given:
            lists = [value or [] for value in values]
            entries: list[Any] = []
            for at, own in enumerate(lists):
                entries += seams[at].new(lists[at - 1], own) if at in seams else own
            if leaf.array.get("uniqueItems"):
                entries = list({dumps(entry): entry for entry in entries}.values())
            if len(entries) <= leaf.array.get("maxItems", len(entries)):
                known[path] = entries
        elif not given:
            if leaf.nullable or not leaf.required:
                known[path] = None
        elif len(given) == 1 or (len(set(map(dumps, given))) == 1 and _is_label(given[0])):
            known[path] = given[0]
    still = [path for path in leaves(schema) if path not in known]
    return Joined(known, still, any(seam.unsure for seam in seams.values()))


def _is_label(value: Any) -> bool:
    """Two parts that each count 3 do not agree on 3."""
    return isinstance(value, str | bool)
