"""Mending the values and keys of an answer that have exactly one reading under its schema."""

from __future__ import annotations

import contextlib
import json
import math
import re
from collections.abc import Iterator
from typing import Any

from nbagents._core.answer_text import read_loosely, same
from nbagents._core.faults import InvalidAnswer
from nbagents._core.fields import STRICT, options, types_of
from nbagents._core.values import Json, dumps

_NUMBER = re.compile(r"[-+]?(0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][-+]?[0-9]{1,3})?")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}\.000")  # a thousand in much of the world
_WORDS = {"true": True, "false": False, "null": None, "none": None}
_TYPES = {
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    str: {"string"},
    list: {"array"},
    dict: {"object"},
    type(None): {"null"},
}


class Mender:
    """One pass over an answer. It only proposes: what it returns is validated like any answer.

    Without ``converts``, numbers and booleans in strings are left to Pydantic, which reads them
    itself and owes them to the user's validators as they came.
    """

    def __init__(self, root: Json, notes: list[str], *, converts: bool) -> None:
        self._root, self._notes, self._converts = root, notes, converts

    def answer(self, answer: Any) -> Any:
        forms = [{"type": "object"} | form for form in options(self._root, self._root)]
        if is_wrapped(answer, forms):
            self._notes.append('took the answer out of "result"')
            answer = answer["result"]
        return self._value(self._unwrapped(answer, forms, "answer"), [self._root], "")

    def _value(self, value: Any, nodes: list[Any], path: str) -> Any:
        forms = [form for node in nodes for form in options(node, self._root)]
        if not forms or any(node.get(STRICT) for node in (*nodes, *forms) if type(node) is dict):
            return value
        value = self._unwrapped(value, forms, path or "answer")
        fitting = [form for form in forms if _takes(form, value)]
        if isinstance(value, dict):
            return {
                key: self._value(item, [_member(f, key) for f in fitting], _at(path, key))
                for key, item in self._renamed(value, fitting, path).items()
            }
        if isinstance(value, list):
            return [
                self._value(item, [_item(form, at) for form in fitting], _at(path, at))
                for at, item in enumerate(value)
            ]
        if not fitting:
            readings = [found for form in forms for found in self._readings(value, form)]
            if readings and all(_equal(found, readings[0]) for found in readings):
                self._notes.append(f"{path}: read {dumps(value)[:80]} as {dumps(readings[0])[:80]}")
                return readings[0]
        return value

    def _unwrapped(self, value: Any, forms: list[Json], path: str) -> Any:
        while not any(_takes(form, value) for form in forms):
            if isinstance(value, list) and len(value) == 1:
                value, what = value[0], "a list of one"
            elif (inner := self._inside(value, forms)) is not None:
                value, what = inner, "a string"
            else:
                break
            self._notes.append(f"{path}: took it out of {what}")
        return value

    def _inside(self, value: Any, forms: list[Json]) -> Any:
        nests = any(types_of(form) & {"object", "array"} for form in forms)
        if nests and isinstance(value, str) and value.lstrip().startswith(("{", "[")):
            with contextlib.suppress(ValueError):
                return read_loosely(value.strip(), self._notes, prose=False)
        return None

    def _renamed(self, value: Json, forms: list[Json], path: str) -> Json:
        renamed: Json = {}
        names = miscased(value, forms)
        for key, item in value.items():
            name = names.get(key, key)
            if name in renamed and not same(renamed[name], item):
                raise InvalidAnswer(f"the key {name!r} occurs twice, with different values")
            if name != key:
                self._notes.append(f"{_at(path, name)}: read the key {dumps(key)} as {dumps(name)}")
            renamed[name] = item
        return renamed

    def _readings(self, value: Any, form: Json) -> Iterator[Any]:
        meant = list(_meanings(value))
        if (choices := _choices(form)) is not None:
            for choice in choices:
                if isinstance(choice, str) and isinstance(value, str):
                    alike = _folded(choice) == _folded(value)
                elif isinstance(choice, str):
                    alike = any(_equal(value, found) for found in _meanings(choice))
                else:
                    alike = any(_equal(choice, found) for found in meant)
                if alike and value is not None:
                    yield choice
        else:
            yield from (m for m in meant if _takes(form, m) and (self._converts or m is None))


def miscased(value: Json, forms: list[Json]) -> dict[str, str]:
    """Return each unknown key that is one field's name in another spelling, with that name."""
    names = {name for form in forms for name in form.get("properties", ())}
    unknown = value.keys() - names
    if not unknown or any(
        f.get("additionalProperties") or f.get("patternProperties") for f in forms
    ):
        # Where any key is welcome, only one that stands in for a required field is a slip.
        names = {name for form in forms for name in form.get("required", ())} - value.keys()
    found = {key: [name for name in names if _bare(name) == _bare(key)] for key in unknown}
    return {key: alike[0] for key, alike in found.items() if len(alike) == 1}


def is_wrapped(answer: Any, forms: list[Json]) -> bool:
    """Say if an answer is inside the report tool's argument, as a reported list always is."""
    if not isinstance(answer, dict) or answer.keys() != {"result"}:
        return False
    names = {_folded(name) for form in forms for name in form.get("properties", ())}
    return bool(names) and "result" not in names and isinstance(answer["result"], dict | list)


def _meanings(value: Any) -> Iterator[Any]:
    """Yield the values of other types that a value spells."""
    if isinstance(value, str):
        text = _folded(value)
        if text in _WORDS:
            yield _WORDS[text]
        elif _NUMBER.fullmatch(text) and not _THOUSANDS.fullmatch(text):
            number = json.loads(text.removeprefix("+"))
            if math.isfinite(number):
                yield number
                yield from _meanings(number)
    elif isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        yield int(value)


def _takes(form: Json, value: Any) -> bool:
    if (choices := _choices(form)) is not None:
        return any(type(choice) is type(value) and choice == value for choice in choices)
    return "type" not in form or bool(types_of(form) & _TYPES.get(type(value), set()))


def _choices(form: Json) -> list[Any] | None:
    return [form["const"]] if "const" in form else form.get("enum")


def _equal(a: Any, b: Any) -> bool:
    return bool(a == b) and isinstance(a, bool) == isinstance(b, bool)


def _folded(text: str) -> str:
    return text.strip().lower()


def _bare(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower()


def _member(form: Json, key: str) -> Any:
    node = form.get("properties", {}).get(key, form.get("additionalProperties"))
    return {} if node is True else node


def _item(form: Json, position: int) -> Any:
    first = form.get("prefixItems", ())
    return first[position] if position < len(first) else form.get("items", {})


def _at(path: str, step: object) -> str:
    return f"{path}.{step}" if path else str(step)
