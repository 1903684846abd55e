"""How people and files spell a class, or a list of classes, and how an export writes them."""

from __future__ import annotations

import ast
import contextlib
import json
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

import pandas as pd

from nbagents._core.errors import AgentsError
from nbagents._core.values import as_text, blank
from nbagents._tables.matching import comparable

# What pandas' readers turn into a missing value, unless they get keep_default_na=False.
READ_AS_MISSING = frozenset(
    ("None", "NA", "N/A", "n/a", "NULL", "null", "NaN", "nan", "-NaN", "-nan", "<NA>")
) | {"#N/A", "#N/A N/A", "#NA", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"}

_TRUTH = {True: ("true", "yes", "y", "1"), False: ("false", "no", "n", "0")}
_NO_CLASS = ("none", "(none)", "[]", "null", "-")
_MARK = re.compile(r"([;|,\n])")
_ESCAPE = re.compile(r"^'(?=\s*[=+\-@＝＋－＠])")  # as a CSV export keeps text from being a formula
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")


class ClassNames:
    """The reader of a person's choices: in corrections, examples, truths, labels and forms."""

    def __init__(self, values: Iterable[Any]) -> None:
        self.values = list(values)
        self._exact = {(isinstance(v, str), comparable(v)): at for at, v in enumerate(self.values)}
        self._loose = _unique(
            (spelling, at)
            for at, value in enumerate(self.values)
            for spelling in (_TRUTH[value] if isinstance(value, bool) else [_loose(value)])
        )
        self._numbers = _unique((_as_number(value), at) for at, value in enumerate(self.values))
        self._most_marks = max((len(_MARK.findall(str(v))) for v in self.values), default=0)
        taken = set(map(_loose, self.values))
        self.none_name = next((name for name in _NO_CLASS if name not in taken), "")

    def find(self, value: Any) -> int | None:
        """Return the position of the class that a plain value names."""
        is_text, text = isinstance(value, str), comparable(value)
        for key in (is_text, text), (not is_text, text), (True, _ESCAPE.sub("", text)):
            if key in self._exact:
                return self._exact[key]
        found = self._loose.get(_loose(value))
        # A reader of files turns the class "01" into a number.
        return self._numbers.get(value) if found is None and _is_number(value) else found

    def read(self, value: Any, *, multiple: bool) -> tuple[tuple[int, ...], list[Any]]:
        """Return the positions of the classes that a plain value names, and its unknown names."""
        parts = self.parts(value) if multiple else [] if self.says_none(value) else [value]
        found = [(part, self.find(part)) for part in parts]
        known = sorted({at for _, at in found if at is not None})
        return tuple(known), [part for part, at in found if at is None]

    def says_none(self, value: Any) -> bool:
        """Say if a plain value stands for no class at all."""
        return _loose(value) in _NO_CLASS and self.find(value) is None

    def parts(self, value: Any) -> list[Any]:
        """Return the names in a plain value that lists classes, also those that name none."""
        if isinstance(value, list):
            return [part for part in value if not blank(part) or self.find(part) is not None]
        # People are told to write "none" for no class, so that is not the class "None".
        if self.says_none(value) or (value == "none" and value not in self.values):
            return []
        if not isinstance(value, str) or self.find(value) is not None:
            return [value]
        readings = list(self._readings(_ESCAPE.sub("", value.strip())))
        return next((r for r in readings if None not in map(self.find, r)), readings[0])

    def written(self, items: Sequence[Any]) -> str:
        """Return a list as people read it or, if that would not come back whole, as JSON."""
        names = list(map(as_text, items))
        text = "; ".join(names) or self.none_name
        unclear = text in READ_AS_MISSING or any(re.search(r"[;|\n]", name) for name in names)
        if self.values:
            unclear |= list(map(self.find, self.parts(text))) != list(map(self.find, items))
        else:
            unclear |= text.startswith("[") or split(text) != names
        return json.dumps(list(items), ensure_ascii=False) if unclear else text

    def check_not_lost(self, column: pd.Series[Any], missing: bool) -> None:
        """Refuse ``missing`` cells that may have named a class until pandas read the file."""
        lost = [value for value in self.values if value in READ_AS_MISSING]
        if missing and lost and not any(type(c) is str and c in READ_AS_MISSING for c in column):
            raise AgentsError(
                f"{column.name!r} has missing values, and pandas reads the class {lost[0]!r} as "
                "missing. Read the file with keep_default_na=False or, if they are blank, use "
                '.fillna("") on the column.'
            )

    def _readings(self, text: str) -> Iterator[list[Any]]:
        if text[:1] + text[-1:] in ("[]", "()", "{}"):
            inner = text[1:-1]
            with contextlib.suppress(ValueError, RecursionError):
                if isinstance(found := json.loads(text), list):
                    yield self.parts(found)
            # As Python and NumPy write a list. NumPy has no commas.
            if not _QUOTED.sub("", inner).strip(", \n"):
                with contextlib.suppress(ValueError, SyntaxError):
                    yield [ast.literal_eval(name) for name in _QUOTED.findall(inner)]
            yield self._split(text)
            yield self._split(inner)
            yield inner.split()
        else:
            yield self._split(text)

    def _split(self, text: str) -> list[str]:
        """Cut at the marks that leave the least text unknown, then the fewest names.

        A name may hold marks itself. Text with two such readings stays whole, and names no class.
        """
        pieces = _MARK.split(text)  # Every second one is a mark.
        size = len(pieces) // 2 + 1
        # For the text from each piece on: its cost, its first name, where that ends, and any tie.
        best = {size: ((0, 0), "", size, False)}
        for start in reversed(range(size)):
            ways = []
            for end in range(start + 1, min(size, start + 1 + self._most_marks) + 1):
                name = "".join(pieces[2 * start : 2 * end - 1]).strip()
                known = self.find(name) is not None
                if known or end == start + 1:
                    (unknown, count), _, _, tied = best[end]
                    cost = (unknown + len(name) * (not known), count + bool(name))
                    ways.append((cost, name, end, tied))
            cost, name, end, tied = min(ways)
            rivals = {way[1] for way in ways if way[0] == cost and way[1]}
            best[start] = (cost, name, end, tied or len(rivals) > 1)
        if best[0][3]:
            return [text]
        names, at = [], 0
        while at < size:
            _, name, at, _ = best[at]
            names += [name] * bool(name)
        return names


def is_flat_list(cell: Any) -> bool:
    """Say if a cell is a list that ``ClassNames.written`` takes: one without lists or records."""
    return isinstance(cell, list) and not any(isinstance(item, list | dict) for item in cell)


def split(text: str) -> list[str]:
    """Return the items of a list of free text, which no classes help to read."""
    names = [] if _loose(text) in _NO_CLASS else text.split(";")
    return [name.strip() for name in names if name.strip()]


def _as_number(value: Any) -> float | None:
    """Return the number that a reader of files may make of a plain value."""
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        return float(value)
    return None


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float)


def _loose(value: Any) -> str:
    text = _ESCAPE.sub("", comparable(value)).casefold()
    return "".join(piece.strip(" \t\r\xa0") for piece in _MARK.split(text.strip()))


def _unique(pairs: Iterable[tuple[Hashable, int]]) -> dict[Hashable, int]:
    listed = list(pairs)
    counts = Counter(key for key, _ in listed)
    return {key: at for key, at in listed if counts[key] == 1}
