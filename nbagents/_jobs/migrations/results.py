"""Results that a release stored without the answers that they were made from."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import Any

from nbagents._core.fields import described, subschemas
from nbagents._core.schema import Schema
from nbagents._core.values import Json, dumps
from nbagents._jobs.migrations.format_2_code.rules import Rules


class ReleasedResults:
    """What a Pydantic model can still do with such a result: check it, and compute from it."""

    def __init__(self, schema: Schema) -> None:
        self._schema, self._rules, self._doubted = schema, Rules(schema.model), False
        self.fixed = self._rules.fixed  # the code that changes values
        self.converted = False  # The task's stored results have been through that code.
        found = schema.model.__pydantic_decorators__
        declared = (*found.field_validators.values(), *found.model_validators.values())
        self.validators = [validator.func for validator in declared]
        self._written = schema.result_json or schema.json
        self._computes = any(node.get("readOnly") for node in subschemas(schema.result_json))
        self._optional = any(
            set(node.get("properties", ())) - set(node.get("required", ()))
            for node in subschemas(schema.json)
        )

    def doubt(self) -> None:
        """Put results to the fixed code too, since format 1 compared only ``validators``."""
        self._doubted = any(function not in self.validators for function in self.fixed)

    def refreshed(self, stored: str, cells: Callable[[], Mapping[str, Any]]) -> str | None:
        """Return a stored result as the model writes it now, or None to ask again."""
        if self.fixed and not self.converted:
            return None
        result = self._rewritten(stored, cells)
        if result is None or not (self._rules.checks or self._doubted):
            return result
        allowed = self._rules.allow(self._as_answer(result), cells(), every_rule=self._doubted)
        return result if allowed else None

    def _as_answer(self, result: str) -> str:
        """Take out defaults and computed fields, which no validator has seen."""
        if not (self._optional or self._computes):
            return result
        answer = self._uncomputed(result)
        for value, forms in list(described(answer, [self._schema.json], self._schema.json)):
            for form in forms if isinstance(value, dict) else ():
                for name, node in form.get("properties", {}).items():
                    defaults = [node["default"]] if "default" in node else [[], {}, ""]
                    if name not in form.get("required", ()) and value.get(name, ...) in defaults:
                        del value[name]
        return dumps(answer)

    def _rewritten(self, stored: str, cells: Callable[[], Mapping[str, Any]]) -> str | None:
        old, names = json.loads(stored), {field.name for field in self._schema.fields}
        whole = names <= old.keys()
        if whole and not self._computes:
            return stored
        try:
            given = self._uncomputed(stored)
            new = self._schema.through_model(given, cells(), by_name=True)
        except Exception:  # The user's validators were written for answers, not for results.
            pass
        else:
            kept = set(map(dumps, self._uncomputed(dumps(new)).values()))
            if kept >= set(map(dumps, given.values())):  # No validator has changed a value again.
                return stored if new == old else dumps(new)
        required = set(self._written.get("required", ()))
        return stored if whole or required <= old.keys() <= names else None

    def _uncomputed(self, text: str) -> Json:
        result: Json = json.loads(text)
        for value, forms in list(described(result, [self._written], self._written)):
            for form in forms if isinstance(value, dict) else ():
                for name, node in form.get("properties", {}).items():
                    if node.get("readOnly"):
                        value.pop(name, None)
        return result
