"""Reading the one JSON value in a model's text. Nothing that is missing is ever supplied."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from nbagents._core.faults import InvalidAnswer
from nbagents._core.values import Json

# json5 takes about a second for 100,000 characters, and no other row moves meanwhile.
_LONGEST_LOOSE = 50_000
_BRACKET = re.compile(
    r"""(?P<prose>\[(?!\s*')[^][{}"]*+\]|\{[\w .-]++\})|[][{}]"""  # as in "see [1]" or "{name}"
)
_TOKEN = re.compile(
    r"""(?P<string>"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')"""
    r"""|(?P<comment>(?://|\#)[^\n]*+|/\*.*?\*/)|(?P<unclosed>["']|/\*)"""
    r"""|(?P<open>[\[{])|(?P<close>[]}])|\b(?P<python>True|False|None)\b(?!\s*:)""",
    re.DOTALL,
)
_KNOWN_ESCAPES = re.compile(r"""(?:[^\\]|\\["'\\/bfnrtu])*+""")
_MORE_FIELDS = re.compile(r"""\s*,\s*["']?\w[\w ]*+["']?\s*:""")
# Words with which a model says that the object is not its answer.
_DISOWNED = re.compile(
    r"\b((cannot|can't|unable to) (tell|determine|answer|say)|an example|could be|but no)\b", re.I
)
_PYTHON = {"True": "true", "False": "false", "None": "null"}


def same(a: Any, b: Any) -> bool:
    """Say if two JSON values are equal. To Python, 1 and true are."""
    return json.dumps(a, sort_keys=True) == json.dumps(b, sort_keys=True)


def _object(pairs: Any) -> Json:
    found = dict(pairs)
    if len(found) < len(pairs):
        for key, value in pairs:
            if value is not found[key] and not same(value, found[key]):
                raise InvalidAnswer(f"the key {key[:200]!r} occurs twice, with different values")
    return found


decode = json.JSONDecoder(object_pairs_hook=_object).decode
"""Parse JSON, and raise ``InvalidAnswer`` if an object gives one key two values."""


def read_loosely(text: str, notes: list[str], *, prose: bool = True) -> Any:
    """Return the one object or list in a text, or raise ValueError. ``notes`` gets what it took."""
    spans = list(_spans(text)) if prose else [(0, len(text))]
    sources = dict.fromkeys(text[start:end] for start, end in spans)
    values = _read_all(sources, notes)
    if not values:
        raise ValueError("no object")
    if not all(same(value, values[0]) for value in values[1:]):
        raise InvalidAnswer("the answer holds several different objects; give one")
    if text.strip() not in sources:
        around = zip([(0, 0), *spans], [*spans, (len(text), 0)], strict=True)
        if any(_DISOWNED.search(text, before[1], after[0]) for before, after in around):
            raise InvalidAnswer("the text casts doubt on its object; give the object alone")
        notes.append("took the JSON out of the text around it")
    return values[0]


def _spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield the place of each outermost object, or list that holds one."""
    end = 0
    while bracket := _BRACKET.search(text, end):
        end = bracket.end()
        if not bracket["prose"]:
            end = _end_of(text, bracket.start())
            if _MORE_FIELDS.match(text, end):
                raise ValueError("the object closes too early")
            if "{" in text[bracket.start() : end]:
                yield bracket.start(), end


def _end_of(text: str, start: int) -> int:
    depth = 0
    for token in _TOKEN.finditer(text, start):
        depth += (token.lastgroup == "open") - (token.lastgroup == "close")
        if depth < 0 or token.lastgroup == "unclosed":
            break
        if depth == 0:
            return token.end()
    raise ValueError("the text is cut off")


def _read_all(sources: Iterable[str], notes: list[str]) -> list[Any]:
    values, loose = [], 0
    for source in sources:
        try:
            values.append(json.loads(source, strict=False, object_pairs_hook=_object))
            if any("\n" in token["string"] for token in _tokens(source, "string")):
                notes.append("read line breaks inside a string")
        except ValueError:
            if (loose := loose + len(source)) > _LONGEST_LOOSE:
                raise
            import json5

            source = _TOKEN.sub(_as_json5, source)
            values.append(json5.loads(source, strict=False, object_pairs_hook=_object))
            notes.append("read loose JSON, such as single quotes, comments or a trailing comma")
    # This refuses NaN, and joins the halves of an escaped emoji, which json5 leaves apart.
    joined: list[Any] = json.loads(json.dumps(values, allow_nan=False))
    return joined


def _tokens(source: str, kind: str) -> Iterator[re.Match[str]]:
    return (token for token in _TOKEN.finditer(source) if token.lastgroup == kind)


def _as_json5(token: re.Match[str]) -> str:
    # JSON5 would read "C:\data" as "C:data".
    if token["unclosed"] or (token["string"] and not _KNOWN_ESCAPES.fullmatch(token[0])):
        raise ValueError("a string has no single reading")
    return " " if token["comment"] else _PYTHON.get(token[0], token[0])
