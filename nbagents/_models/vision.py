"""How many pixels each family of models uses, and how many tokens it counts for them."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Callable
from dataclasses import dataclass

from nbagents._core.model import Part
from nbagents._documents.pdf import Pdf

Count = Callable[[float, float], float]  # from an image's width and height to its tokens
_A4 = (595, 842)
_PAGE_LABEL = 8  # tokens


@dataclass(frozen=True)
class Vision:
    """``unseen`` is the most tokens of an image whose size only the server knows."""

    pixels: int
    count: Count
    unseen: int

    def tokens_of(self, part: Part) -> int:
        """Count a PDF as its text and an image of each page, which is the most that it costs."""
        text = 0 if part.kind == "url" else len(part.text.encode(errors="replace")) // 4
        if part.kind == "text":
            return text
        if part.kind == "url":
            return self.unseen
        if part.kind == "image" and all(part.size):
            scale = min(1, math.sqrt(self.pixels) / math.sqrt(math.prod(part.size)))
            return text + part.pages * math.ceil(self.count(*(side * scale for side in part.size)))
        own = [page.size for page in part.content] if isinstance(part, Pdf) else [_A4] * part.pages
        # A server that draws the pages itself may put each on a sheet of its own size.
        least = self._of_page(*_A4)
        return text + sum(max(least, self._of_page(*size)) + _PAGE_LABEL for size in own)

    def _of_page(self, width: float, height: float) -> int:
        """Count a page at full size. Rounding its sides to pixels can add a row of tiles."""
        scale = math.sqrt(self.pixels / max(1, width * height))
        sides = ([max(1, side * scale + off) for off in (-2, 1)] for side in (width, height))
        return math.ceil(max(itertools.starmap(self.count, itertools.product(*sides))))


def _patches(budget: int, factor: float, side: int = 32) -> Vision:
    def count(width: float, height: float) -> float:
        return factor * min(budget, math.ceil(width / side) * math.ceil(height / side))

    return Vision(budget * side**2, count, math.ceil(budget * factor))


def _tiles(base: int, each: int) -> Vision:
    def count(width: float, height: float) -> float:
        scale = min(1, 2048 / max(width, height), 768 / min(width, height))
        return base + each * math.ceil(width * scale / 512) * math.ceil(height * scale / 512)

    return Vision(2048 * 768, count, base + 8 * each)


def _gemini_tiles(width: float, height: float) -> float:
    if max(width, height) <= 384:
        return 258
    side = min(768, max(256, min(width, height) / 1.5))
    return 258 * (1 + math.ceil(width / side) * math.ceil(height / side))


_FAMILIES = {
    r"gpt-4o-mini": _tiles(2833, 5667),
    r"gpt-(4\.1|5)-mini": _patches(1536, 1.62),
    r"gpt-(4\.1|5)-nano": _patches(1536, 2.46),
    r"\bo4-mini": _patches(1536, 1.72),
    r"gpt-4": _tiles(85, 170),
    r"gpt-5(\.1)?(?![.\d])": _tiles(70, 140),
    r"\bo[13]\b": _tiles(75, 150),
    r"gpt-[5-9]": _patches(2500, 1.2),
    r"claude": Vision(1_150_000, lambda width, height: width * height / 750, 4800),
    r"gemini-[12]\b": Vision(1536 * 1536, _gemini_tiles, 6500),
    r"gemini": Vision(1536 * 1536, lambda width, height: 1120, 1120),
}
_OTHER = _patches(3265, 1, side=28)  # as Qwen counts, which is more than most open models do


@functools.cache
def of(model: str) -> Vision:
    return next((v for name, v in _FAMILIES.items() if re.search(name, model.lower())), _OTHER)
