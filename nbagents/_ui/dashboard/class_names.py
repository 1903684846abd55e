"""Short forms of class names that can still be told apart."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable

from nbagents._ui import markup

_START = 7  # characters kept before the part that differs


def shortened(names: Iterable[str], limit: int) -> dict[str, str]:
    """Return each name as plain text of about ``limit`` characters, and no two alike."""
    lines = {name: markup.one_line(name, 2000) for name in names}
    ordered, shared = sorted(set(lines.values())), Counter[str]()
    for pair in zip(ordered, ordered[1:], strict=False):
        for line in pair:
            shared[line] = max(shared[line], len(os.path.commonprefix(pair)))
    short = {name: _cut(line, shared[line], limit) for name, line in lines.items()}
    times = Counter(short.values())
    return {
        name: text if times[text] == 1 else f"#{number} {text}"
        for number, (name, text) in enumerate(short.items(), 1)
    }


def _cut(line: str, shared: int, limit: int) -> str:
    if len(line) > limit and shared > limit - 6:
        word = max(line.rfind(" ", 0, shared) + 1, shared - 6)
        line = f"{line[:_START]}…{line[min(word, len(line) - limit + _START + 1) :]}"
    return markup.one_line(line, limit)
