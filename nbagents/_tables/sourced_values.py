"""The values of ``Sourced`` fields apart from their sources and quotes, also inside records."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from nbagents._core.fields import subschemas
from nbagents._core.sourced import companions
from nbagents._core.values import Json, records_in

Companions = Mapping[str, tuple[str, str]]


def owners(result_schema: Json | None) -> dict[str, str]:
    """Return the top-level field that each source and quote belongs to."""
    return {name: field for field, names in companions(result_schema).items() for name in names}


def at_any_depth(result_schema: Json | None) -> Companions:
    records = (node for node in subschemas(result_schema or {}) if "properties" in node)
    found = (companions({"properties": record["properties"]}) for record in records)
    return {field: names for one in found for field, names in one.items()}


def without_sources(value: Any, sourced: Companions) -> Any:
    if sourced and isinstance(value, list):
        return [without_sources(item, sourced) for item in value]
    if not (sourced and isinstance(value, dict)):
        return value
    gone = {name for field in value.keys() & sourced.keys() for name in sourced[field]}
    return {k: without_sources(item, sourced) for k, item in value.items() if k not in gone}


def without_old_sources(value: Any, said: Any, sourced: Companions) -> Any:
    """Return corrected records, less each quote and source that were ``said`` for another value."""
    if isinstance(value, list):
        return [without_old_sources(item, said, sourced) for item in value]
    if not isinstance(value, dict):
        return value
    record = {name: without_old_sources(item, said, sourced) for name, item in value.items()}
    for field in value.keys() & sourced.keys():
        quote = sourced[field][1]
        quoted = [old.get(field) for old in records_in(said) if old.get(quote) == value.get(quote)]
        if value.get(quote) and quoted and value[field] not in quoted:
            record |= dict.fromkeys(sourced[field])
    return record
