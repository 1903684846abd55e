"""The classes by which a field's values are counted."""

from __future__ import annotations

from typing import Any

from nbagents._core.fields import Field
from nbagents._core.values import as_text

MISSING, NO_CLASS = "(missing)", "(none)"
Group = tuple[str | None, str]  # a field and one of its classes, or None and a cause of failure


def classes_of(field: Field) -> list[str]:
    return list(map(as_text, field.shown_classes))


def names_in(field: Field, value: Any) -> list[str]:
    """Return the classes that a value stands for."""
    if field.members and isinstance(value, list | tuple):
        return list(map(as_text, value)) or [NO_CLASS]
    if field.ordered and value in field.choices:  # 4.0 is the point 4.
        value = field.choices[field.choices.index(value)]
    return [MISSING if value is None else as_text(value)]
