"""Short forms of class names that can still be told apart."""

from __future__ import annotations

import itertools
import os
from collections import Counter
from collections.abc import Iterable

from nbagents._ui import markup

_START = 7  # characters kept before the part that differs


def shortened(names: Iterable[str], limit: int) -> dict[str, str]:
    """Return each name as plain text of about ``limit`` characters, and no two alike."""
    lines = {name: markup.one_line(name, 2000) for name in names}
    ordered, shared = sorted(set(lines.values())), Counter[str]()
    for pair in itertools.pairwise(ordered):
        common = len(os.path.commonprefix(pair))  # noqa: RUF071 (these are no paths)
        for line in pair:
            shared[line] = max(shared[line], common)
    short = {name: _cut(line, shared[line], limit) for name, line in lines.items()}
    times = Counter(short.values())
    return {
        name: text if times[text] == 1 else f"#{number} {text}"
        for number, (name, text) in enumerate(short.items(), 1)
    }


def _cut(line: str, shared: int, limit: int) -> str:
    if len(line) > limit and shared > limit - 6:
        word = max(line.rfind(" ", 0, shared) + 1, shared - 6)
        fitting = len(line) - limit + _START + 1
        start = min(word, line.find(" ", fitting - 1) + 1 or word)
        line = f"{line[:_START]}…{line[start:]}"
    return markup.one_line(line, limit)
