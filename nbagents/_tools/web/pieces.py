"""The part of a page that one call shows: a piece of it, or the passages that have some words."""

from __future__ import annotations

import re
from collections.abc import Sequence

from nbagents._core.faults import ToolError
from nbagents._core.pages import Link, Shown

CHARACTERS, _LINK_CHARACTERS = 12_000, 6_000
_AROUND = 300  # characters on each side of a word that was found
_GAP = "\n\n…\n\n"  # Without it, a quote could join two passages.


def shown(page: Shown, piece: int, find: str) -> Shown:
    text, links, notes = page.text, page.links, [*page.notes]
    if find.strip():
        text, links = _found(page, find)
        notes.append("These are the passages that match." if text else "No passage matches.")
    texts, lists = _texts(text), _lists(links)
    count = max(len(texts), len(lists))
    if not 1 <= piece <= count:
        raise ToolError(f"piece must be from 1 to {count}.")
    if count > 1:
        more = f" Read on with piece={piece + 1}, or pass find=." if piece < count else ""
        notes.append(f"Piece {piece} of {count}.{more}")
    listed = lists[piece - 1] if piece <= len(lists) else []
    return Shown(page.url, "".join(texts[piece - 1 : piece]), listed, notes)


def _found(page: Shown, find: str) -> tuple[str, list[Link]]:
    """Look for the whole phrase, or failing that for any of its words."""
    text, words = page.text, [re.escape(word) for word in find.split()[:20]]
    pattern = re.compile(r"\s+".join(words), re.IGNORECASE)
    if not pattern.search(text):
        pattern = re.compile("|".join([w for w in words if len(w) > 2] or words), re.IGNORECASE)
    spans: list[list[int]] = []
    for match in pattern.finditer(text):
        if spans and match.end() + _AROUND // 2 <= spans[-1][1]:
            continue
        start = _boundary(text, match.start() - _AROUND, _AROUND)
        end = _boundary(text, match.end() + 2 * _AROUND, _AROUND)
        if spans and start <= spans[-1][1]:
            spans[-1][1] = end
        else:
            spans.append([start, end])
    links = [link for link in page.links if pattern.search(f"{link.label} {link.url}")]
    return _GAP.join(text[start:end].strip() for start, end in spans), links


def _boundary(text: str, at: int, reach: int) -> int:
    """Return a place shortly before ``at`` that splits no line, or else no sentence or word."""
    if not 0 < at < len(text):
        return max(0, min(at, len(text)))
    for mark in ("\n", ". ", "。", ", ", " ", ","):
        if (found := text.rfind(mark, max(0, at - reach), at)) >= 0:
            return found + len(mark)
    return at


def _texts(text: str) -> list[str]:
    texts: list[str] = []
    start = 0
    while start < len(text) or not texts:
        end = _boundary(text, start + CHARACTERS, CHARACTERS // 4)
        texts.append(text[start:end].strip("\n"))
        start = end
    return texts


def _lists(links: Sequence[Link]) -> list[list[Link]]:
    lists: list[list[Link]] = []
    room = 0
    for link in links:
        if (room := room - len(link.url) - len(link.label)) < 0:
            lists.append([])
            room = _LINK_CHARACTERS
        lists[-1].append(link)
    return lists
