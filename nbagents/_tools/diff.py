"""A change to a file, as a diff in which nothing that changes is invisible."""

from __future__ import annotations

import difflib
import re
import unicodedata

_MARKS = {" ": "·", "\t": "→", "\r": "␍"}
_LEGEND = {"·": "a space", "→": "a tab", "␍": "a carriage return"}


def diff(name: str, before: str | None, after: str | None) -> str:
    """Return a unified diff. None stands for a file that does not exist."""
    head = [
        "--- /dev/null" if before is None else f"--- a/{name}",
        "+++ /dev/null" if after is None else f"+++ b/{name}",
    ]
    body = list(difflib.unified_diff(_lines(before), _lines(after)))[2:]
    if not body:
        return "\n".join([*head, "\\ No change" if before == after else "\\ The file is empty"])
    removed, added = ({line[1:] for line in body if line[0] == sign} for sign in "-+")
    alike = set(map(_look, removed - added)) & set(map(_look, added - removed))
    mixed_ends = len({line.endswith("\r\n") for line in removed | added if line[-1] == "\n"}) > 1
    shown, marks = [], set[str]()
    for line in body:
        sign, text = line[0], line[1:].removesuffix("\n")
        if line.endswith("\r\n") and not (mixed_ends and sign in "-+"):
            text = text[:-1]
        if sign in "-+":
            spelled = _spelled(text, whole=_look(text) in alike)
            marks |= {mark for mark in _LEGEND if spelled.count(mark) > text.count(mark)}
            text = spelled
        shown.append(sign + text)
        if not line.endswith("\n"):
            shown.append("\\ No newline at end of file")
    legend = [f"\\ {mark} is {meaning}" for mark, meaning in _LEGEND.items() if mark in marks]
    return "\n".join([*head, *shown, *legend])


def _lines(text: str | None) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text or "")


def _look(line: str) -> str:
    """Return what a reader sees of a line, white space aside."""
    return "".join(filter(str.isprintable, "".join(unicodedata.normalize("NFKC", line).split())))


def _spelled(text: str, *, whole: bool) -> str:
    """Mark the white space at the end, or in the ``whole`` line, and escape what has no shape."""
    start = 0 if whole else len(text.rstrip(" \t\r"))

    def spell(at: int, character: str) -> str:
        if character in _MARKS:
            return _MARKS[character] if at >= start or character == "\r" else character
        unseen = not character.isprintable() or (whole and unicodedata.combining(character))
        return ascii(character)[1:-1] if unseen else character

    return "".join(spell(at, character) for at, character in enumerate(text))
