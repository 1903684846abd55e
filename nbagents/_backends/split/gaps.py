"""The places where a document can be cut, and how likely each is to lie inside an entry."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

_LONGEST_PIECE = 600  # characters
_LONGEST_RECORD, _LONGEST_HEADER = 20, 3  # lines
_LINES = re.compile(r"[^\n]*\n\s*\n|[^\n]*\n|[^\n]+")
_SENTENCE_END, _SPACE = re.compile(r"[.!?][\"'”)]*\s+|[。！？]|\},\s*"), re.compile(r"\s+")
_ENDS_SENTENCE = re.compile(r"[.!?。！？][\"'”)]*$")
_CLOSING = ("]", "}", ")", "</")
_LABEL = re.compile(r"\w[\w ]{0,30}:|[A-Z]\w*")
_NUMBER = re.compile(r"\d+")
_ANYWHERE, _WORD, _SENTENCE, _LINE, _PARAGRAPH, _FILE = range(6)


class Gap(NamedTuple):
    """How natural a cut is. The greater gap is the less likely to lie inside an entry."""

    kind: int
    outdent: int = 0  # An indented line, or a closing bracket, belongs to what came before it.
    starts_record: bool = False
    ends_sentence: bool = False
    may_start_sentence: bool = False


AFTER_FILE = Gap(_FILE)


def in_text(text: str) -> Iterator[tuple[int, int, Gap]]:
    """Yield each line, or the sentences or runs of words of a long one, with the gap after it."""
    first_label = _first_label(text)
    for line in _LINES.finditer(text):
        start, end = line.span()
        while end - start > _LONGEST_PIECE:
            stop = start + _LONGEST_PIECE
            if found := _SENTENCE_END.search(text, start, stop):
                cut, kind = found.end(), _SENTENCE
            elif found := _SPACE.search(text, start + _LONGEST_PIECE // 4, stop):
                cut, kind = found.end(), _WORD
            else:
                cut, kind = stop, _ANYWHERE
            yield start, cut, Gap(kind)
            start = cut
        kind = _PARAGRAPH if line[0].count("\n") > 1 else _LINE
        yield start, end, _between(kind, line[0], text[end : end + _LONGEST_PIECE], first_label)


def between_pages(before: str, after: str) -> tuple[Gap, str]:
    """Return the gap between two pages' texts, and the end of a sentence that runs over it.

    That end includes the page's header, so that a quotation across the gap can be word for word.
    """
    last, first = before.splitlines(), after.splitlines()
    footers = set(map(_shape, first[-_LONGEST_HEADER:]))
    headers = set(map(_shape, last[:_LONGEST_HEADER]))
    while len(last) > 1 and _shape(last[-1]) in footers:
        del last[-1]
    top = next((at for at, line in enumerate(first) if _shape(line) not in headers), 0)
    body = "\n".join(first[top:]).strip() + "\n"
    gap = _between(_PARAGRAPH, "\n".join(last), body)
    end = _SENTENCE_END.search(body, 0, _LONGEST_PIECE)
    if not end or gap.ends_sentence or gap.may_start_sentence:
        return gap, ""
    return gap, "\n".join([*first[:top], body[: end.end()].strip()])


def _between(kind: int, before: str, after: str, first_label: str | None = None) -> Gap:
    words = after.lstrip(" \t")
    depth = len(after) - len(words) + words.startswith(_CLOSING)
    ended = _ENDS_SENTENCE.search(before.rstrip()[-8:])
    return Gap(kind, -depth, _label(words) == first_label, bool(ended), not words[:1].islower())


def _first_label(text: str) -> str | None:
    """Return how each record begins, in a text such as ``Name: …``, ``Amount: …``, ``Name: …``."""
    labels = Counter(map(_label, text.splitlines()))
    least = max(3, labels.total() / _LONGEST_RECORD)
    return next((label for label, count in labels.items() if label and count >= least), None)


def _label(line: str) -> str:
    return _shape(found[0]) if (found := _LABEL.match(line)) else ""


def _shape(text: str) -> str:
    return _NUMBER.sub("0", text)
