"""Reading what a person types into the form of a request."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping
from typing import Any

from nbagents._core.fields import Field
from nbagents._core.values import Json, as_text

_BOOLEANS = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}


def form_answer(typed: Mapping[Field, str]) -> Json:
    """Read what a person typed into a form. The request's own schema then judges it."""
    return {
        field.name: _value(field, text.strip()) for field, text in typed.items() if text.strip()
    }


def _value(field: Field, text: str) -> Any:
    if field.kind == "choice":
        return next((choice for choice in field.choices if as_text(choice) == text), text)
    if field.kind == "boolean":
        return _BOOLEANS.get(text.lower(), text)
    if field.kind in ("integer", "number", "other"):
        with contextlib.suppress(ValueError):
            return json.loads(text)
    return text


def form_label(field: Field, schema: Json) -> str:
    node = schema.get("properties", {}).get(field.name, {})
    about = f": {node['description']}" if node.get("description") else ""
    optional = "" if field.name in schema.get("required", ()) else " (optional)"
    return f"{node.get('title') or field.name}{optional}{about}"
