"""How each kind of value is read as people and files spell it, and when two are the same."""

from __future__ import annotations

import ast
import contextlib
import datetime as dt
import json
import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

from nbagents._core import written_dates, written_numbers
from nbagents._core.errors import suggest
from nbagents._core.fields import Field, item_fields
from nbagents._core.schema import Schema
from nbagents._core.values import blank
from nbagents._tables import class_names, decimals, given_values, sourced_values
from nbagents._tables.matching import comparable

_AMOUNT = re.compile(r"[-+$€£¥₹\d.,' ]{1,40}")
_ACCENT = re.compile("[\u0300-\u036f]")
# What stays of the punctuation: a mark between digits, a minus, a leading point, # and %.
_MEANT = re.compile(r"((?<=\d)[.,](?=\d)|(?<![^\s(])[-.](?=\d)|[#%])")


class Unreadable(ValueError):
    """Its arguments are a value, what is wrong with it, and what to do."""


class Kind:
    """A field's values. This base takes any value as it is, for a user's own metric."""

    name = "any value"

    def __init__(self, field: Field) -> None:
        self.field, self.classes = field, given_values.class_names(field)

    def read(self, value: Any) -> Any:
        """Return what a plain value stands for, which may be None, or raise ``Unreadable``."""
        if blank(value) or (self.field.nullable and self.classes.says_none(value)):
            return None
        return self._read(value)

    def answered(self, value: Any) -> Any:
        """Return what a model's answer stands for. What cannot be read matches no truth."""
        try:
            return self.read(value)
        except Unreadable:
            return Unreadable

    def same(self, truth: Any, answer: Any) -> bool:
        if truth is None or answer is None or answer is Unreadable:
            return truth is answer
        return self._same(truth, answer)

    def _read(self, value: Any) -> Any:
        return value

    def _same(self, truth: Any, answer: Any) -> bool:
        return bool(truth == answer)

    def _unknown(self, value: Any) -> Unreadable:
        hint = suggest(str(value), map(str, self.classes.values))
        return Unreadable(value, f"is none of the classes of {self.field.name!r}", hint)


class Classes(Kind):
    """A choice, a boolean or a list of choices."""

    name = "classes"

    def read(self, value: Any) -> Any:
        multiple = bool(self.field.members)
        if value is None:
            return [] if multiple else None
        known, unknown = self.classes.read(value, multiple=multiple)
        if unknown or not (known or multiple or self.field.nullable):
            raise self._unknown(unknown[0] if unknown else value)
        values = [self.classes.values[at] for at in known]
        return values if multiple else next(iter(values), None)


class Number(Kind):
    """A number. On a scale, a truth may lie between the points, as a mean of ratings does."""

    name = "a number"

    def _read(self, value: Any) -> float:
        text, found = comparable(value).strip(), set[float]()
        try:
            found = {float(value if isinstance(value, float) else text)}
        except ValueError:
            if _AMOUNT.fullmatch(text):
                found = {float(number.value) for number in written_numbers.in_digits(text)}
        if len(found) != 1 or not math.isfinite(number := found.pop()):
            raise Unreadable(value, "is not clearly one number", "Write it as 1200.5.")
        if self.field.ordered and not min(self.field.choices) <= number <= max(self.field.choices):
            raise self._unknown(value)
        if text.isdecimal():  # A float would round a long id.
            return int(text)
        return number

    def _same(self, truth: Any, answer: Any) -> bool:
        if isinstance(truth, int) and isinstance(answer, int):
            return truth == answer
        return math.isclose(truth, answer, rel_tol=1e-14)


class Date(Kind):
    """The same day or, where the field and the truth have a time, the same minute."""

    name = "a date"

    def _read(self, value: Any) -> dt.date:
        text = comparable(value).strip()
        with contextlib.suppress(ValueError):
            moment = dt.datetime.fromisoformat(text)
            return moment.date() if self.field.kind == "date" or len(text) <= 10 else moment
        if day := _written_day(text):
            return day
        hint = "Write it as 2024-03-31 or 2024-03-31 14:00, or convert it with pd.to_datetime."
        raise Unreadable(value, "is not clearly one date", hint)

    def _same(self, truth: Any, answer: Any) -> bool:
        if not isinstance(truth, dt.datetime):
            return bool(truth.timetuple()[:3] == answer.timetuple()[:3])
        if truth.tzinfo and getattr(answer, "tzinfo", None):
            answer = answer.astimezone(truth.tzinfo)
        return bool(truth.timetuple()[:5] == answer.timetuple()[:5])


class Text(Kind):
    """The same but for case, accents, spacing and punctuation, or the same date."""

    name = "text"

    def _read(self, value: Any) -> str:
        return comparable(value)

    def _same(self, truth: Any, answer: Any) -> bool:
        day = _written_day(truth)
        return _bare(truth) == _bare(answer) or (day is not None and day == _written_day(answer))


class Items(Kind):
    """A list of records or of plain values, in any order."""

    name = "a list"

    def __init__(self, field: Field, item: Kind) -> None:
        super().__init__(field)
        self.item = item

    def read(self, value: Any) -> list[Any]:
        if isinstance(value, str) and value.lstrip().startswith("["):
            value = _parsed(value)
        elif not isinstance(value, list):
            value = [value] if isinstance(value, dict) else class_names.split(comparable(value))
        return [self.item.read(item) for item in value]

    def found(self, truth: list[Any], answer: list[Any]) -> int:
        """Count the true items that the answer has. An item of the answer serves only once."""
        left = list(answer)
        for item in sorted(truth, key=lambda item: -len(item) if isinstance(item, dict) else 0):
            at = next((at for at, said in enumerate(left) if self.item.same(item, said)), None)
            if at is not None:
                del left[at]
        return len(answer) - len(left)

    def answered(self, value: Any) -> list[Any]:
        return [self.item.answered(item) for item in value or ()]

    def _same(self, truth: Any, answer: Any) -> bool:
        return len(truth) == len(answer) == self.found(truth, answer)


class Record(Kind):
    """The same in each field that the true record has."""

    def __init__(self, field: Field, kinds: dict[str, Kind | None], unscored: set[str]) -> None:
        super().__init__(field)
        self._kinds, self._unscored = kinds, unscored

    def _read(self, value: Any) -> dict[str, Any]:
        if not (isinstance(value, dict) and value.keys() - self._unscored):
            raise Unreadable(value, "is no record", 'Write a list such as [{"name": "Ann"}].')
        record = {}
        for name in (name for name in value if name not in self._unscored):
            if name not in self._kinds:
                raise Unreadable(name, "is no field of the records", suggest(name, self._kinds))
            if (kind := self._kinds[name]) is None:
                raise Unreadable(name, "cannot be scored", "Leave it out, or pass metric=.")
            record[name] = kind.read(value[name])
        return record

    def answered(self, value: Any) -> Any:
        if not isinstance(value, dict):
            return None
        return {name: kind.answered(value.get(name)) for name, kind in self._kinds.items() if kind}

    def _same(self, truth: Any, answer: Any) -> bool:
        kinds = ((name, self._kinds[name]) for name in truth)
        return all(kind and kind.same(truth[name], answer[name]) for name, kind in kinds)


def kind_of(field: Field, schema: Schema | None, lists: Sequence[str] = ()) -> Kind | None:
    """Return how to score a field, if there is a way. It is in the records of these ``lists``."""
    if field.ordered or field.kind in ("integer", "number"):
        return Number(field)
    if field.classes:
        return Classes(field)
    if field.kind in ("date", "date-time"):
        return Date(field)
    if field.kind == "string" or schema is None:
        return Text(field)
    path = [step for name in lists for step in (name, None)]
    if decimals.declared(schema.json, [*path, field.name]):
        return Number(field)
    if lists.count(field.name) > 1:  # A record that holds its own kind would never end.
        return None
    written, lists = schema.result_json or schema.json, [*lists, field.name]
    item, inner = item_fields(written, lists)
    if inner:
        kinds = {one.name: kind_of(one, schema, lists) for one in inner}
        beside = {name for pair in sourced_values.at_any_depth(written).values() for name in pair}
        return Items(field, Record(item, kinds, beside))
    if decimals.declared(schema.json, [*path, field.name, None]):
        return Items(field, Number(item))
    plain = None if item.kind == "other" else kind_of(item, None)
    return plain and Items(field, plain)


def _parsed(text: str) -> list[Any]:
    for parse in json.loads, ast.literal_eval:
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError):
            if isinstance(found := parse(text.strip()), list):
                return found
    raise Unreadable(text, "is no list", "Write it as JSON.")


def _written_day(text: str) -> dt.date | None:
    """Return the day that is all of a text, if it has one reading: 03/04/2024 has two."""
    text, days = " ".join(text.lower().split()).rstrip("."), set()
    for start, end, (year, month, day) in written_dates.days(text) if len(text) < 40 else ():
        with contextlib.suppress(ValueError):
            if day and (start, end) == (0, len(text)):
                days.add(dt.date(year, month, day))
    return days.pop() if len(days) == 1 else None


def _bare(text: str) -> str:
    text = _ACCENT.sub("", unicodedata.normalize("NFKD", text)).casefold().strip()
    pieces = _MEANT.split(text)
    pieces[::2] = (
        "".join(" " if unicodedata.category(c).startswith("P") else c for c in piece)
        for piece in pieces[::2]
    )
    # A gap counts only between digits: "1 23" is not "12 3".
    return re.sub(r"(?<!\d) | (?!\d)", "", " ".join("".join(pieces).split())) or text
