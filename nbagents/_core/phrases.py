"""Finding some texts inside others, whatever their case, spacing or escaping as JSON."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

ERASED = "[erased]"

Phrase = tuple[str, ...]  # its words, in lower case

_WORD = re.compile(r"\\+[nrt]|(\w+)")
_PIECE = 12  # words. A long text may have been cut, or read in parts.


def words_of(text: str) -> Phrase:
    return tuple(filter(None, _WORD.findall(text.lower())))


def pieces(text: str) -> set[Phrase]:
    words = words_of(text)
    last = max(0, len(words) - _PIECE)
    return {words[at : at + _PIECE] for at in (*range(0, last, _PIECE), last)} - {()}


def found(phrases: Iterable[Phrase], text: str) -> set[Phrase]:
    """Return the phrases that a text holds as whole words."""
    words = words_of(text)
    known = set(words)
    if not (likely := [phrase for phrase in phrases if known.issuperset(phrase)]):
        return set()
    joined = f" {' '.join(words)} "
    return {phrase for phrase in likely if f" {' '.join(phrase)} " in joined}


def erased(phrases: Iterable[Phrase], value: Any) -> Any:
    """Return a JSON value with ``ERASED`` in place of each phrase in its strings."""
    if isinstance(value, dict):
        return {name: erased(phrases, item) for name, item in value.items()}
    if isinstance(value, list):
        return [erased(phrases, item) for item in value]
    if not (isinstance(value, str) and (present := found(phrases, value))):
        return value
    places = [word for word in _WORD.finditer(value) if word[1]]
    words = tuple(word[1].lower() for word in places)
    parts, end = [], 0
    for at, word in enumerate(places):
        if size := max((len(p) for p in present if words[at : at + len(p)] == p), default=0):
            parts += [value[end : word.start()], ERASED] * (word.start() >= end)
            end = max(end, places[at + size - 1].end())
    return "".join([*parts, value[end:]])
