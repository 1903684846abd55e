"""Answers that a schema declares as ``Decimal``, which a result's JSON holds as text."""

from __future__ import annotations

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from nbagents._core.fields import SOURCED, options, types_of
from nbagents._core.values import Json

_WRITTEN = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?(E[+-][0-9]{1,9})?")  # by str() of a Decimal


def declared(schema: Json | None, path: Sequence[str | None]) -> bool:
    """Say if a value is asked for as Pydantic asks for a Decimal: as a number, or as text.

    ``path`` has the names of the fields that lead to it, and None for a step into a list.
    """
    forms = list(options(schema, schema or {}))
    for step in path:
        nodes = [
            f.get("items") if step is None else f.get("properties", {}).get(step) for f in forms
        ]
        forms = [form for node in nodes for form in options(node, schema or {})]
        nodes = [form["properties"]["value"] if form.get(SOURCED) else form for form in forms]
        forms = [form for node in nodes for form in options(node, schema or {})]
    kinds = [types_of(form) for form in forms if types_of(form) != {"null"}]
    return kinds == [{"number"}, {"string"}]


def parsed(values: Sequence[Any]) -> list[Decimal | None] | None:
    """Return JSON values as Decimals, if all can be. ``float | str`` has the same schema."""
    if any(isinstance(value, str) for value in values) and all(
        value is None or _WRITTEN.fullmatch(str(value)) or type(value) is float for value in values
    ):
        return [None if value is None else Decimal(str(value)) for value in values]
    return None
