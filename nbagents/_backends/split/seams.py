"""Which entries of a part's list the part before it has given already."""

from __future__ import annotations

import functools
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any


class Seam:
    """The texts of two neighbouring parts, and the text that they share.

    An entry is located by its longest value that both parts contain. It is dropped no more often
    than the shared text has that value, so equal entries from other places stay.
    """

    def __init__(self, before: str, shared: str, after: str) -> None:
        self._before, self._shared, self._after = map(_folded, (before, shared, after))
        self.unsure = False  # Equal entries met here, and no text tells how many there are.

    def new(self, earlier: Sequence[Any], later: Sequence[Any]) -> list[Any]:
        """Return the entries of ``later`` that are not a second reading of one in ``earlier``."""
        old, keys = list(map(_key, earlier)), list(map(_key, later))
        count = functools.cache(_count)
        common = set(old).intersection(keys)
        entries = dict(zip(keys, later, strict=True))
        anchors = {key: self._anchor(entries[key]) for key in common}

        # As a rule one list ends as the next begins.
        sizes, needed = [], Counter[str]()
        for size, key in enumerate(keys[: len(old)], 1):
            if key not in common:
                break
            if anchor := anchors[key]:
                needed[anchor] += 1
                if needed[anchor] > count(anchor, self._shared):
                    break
            if old[-size:] == keys[:size]:
                sizes.append(size)
        size = max(sizes, default=0)
        self.unsure |= len(sizes) > 1 and not all(anchors[key] for key in keys[:size])

        # Out of order, an entry is a repeat if one of the parts has it only in the shared text.
        left, used = Counter(old[: len(old) - size]), Counter(anchors[key] for key in keys[:size])
        kept = []
        for key, entry in zip(keys[size:], later[size:], strict=True):
            if left[key] and (anchor := anchors[key]):
                shared = count(anchor, self._shared)
                if (
                    used[anchor]
                    < shared
                    in (count(anchor, self._before), count(anchor, self._after))
                ):
                    left[key] -= 1
                    used[anchor] += 1
                    continue
            kept.append(entry)
        return kept

    def _anchor(self, entry: Any) -> str:
        values = sorted(_values(entry), key=lambda v: (isinstance(v, str), len(str(v))))
        texts = (_folded(str(value)) for value in reversed(values))
        return next(
            (t for t in texts if t and _count(t, self._before) and _count(t, self._after)), ""
        )


def _values(entry: Any) -> Iterator[str | int | float]:
    if isinstance(entry, dict | list):
        for inner in entry.values() if isinstance(entry, dict) else entry:
            yield from _values(inner)
    elif entry is not None and not isinstance(entry, bool):
        yield _whole(entry)


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _key(entry: Any) -> str:
    """Case, spacing, the order of keys and 5 for 5.0 do not make another entry."""
    same = json.loads(json.dumps(entry), parse_float=lambda text: _whole(float(text)))
    return _folded(json.dumps(same, sort_keys=True, ensure_ascii=False))


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())


def _count(anchor: str, text: str) -> int:
    """Count a value as a whole word, in the scripts that put spaces between words."""
    found = re.finditer(f"{re.escape(anchor)}(?![a-z0-9])", text)
    return sum(
        not re.match("[a-z0-9]", text[max(0, one.start() - 1) : one.start()]) for one in found
    )
