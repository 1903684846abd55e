"""The words that a page draws as text, with their places."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pypdfium2
from pypdfium2 import raw

from nbagents._documents.reading_order import Line, Word

UNKNOWN = "\ufffd"  # for a glyph whose font does not say which character it is
_NO_CHARACTER = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ue000-\uf8ff\ufffe\uffff]")
# Word processors take their bullets from the private area of Symbol and Wingdings.
_BULLETS = dict.fromkeys([0xF0B7, 0xF0A7, 0xF0D8, 0xF076], "•")
_MAY_RUN_DOWN = re.compile("[\u2e80-\ud7af\uff00-\uffef]")  # Chinese, Japanese and Korean
_LINE, _WORD = re.compile(r"[^\r\n\x02]+\x02?"), re.compile(r"\S+")


class Characters:
    """A page's text. Places are turned so that most of it runs from left to right."""

    def __init__(self, textpage: Any) -> None:
        self._page = page = textpage.raw
        self._text = "".join(_character(page, at) for at in range(textpage.count_chars()))
        self._lines = [found.span() for found in _LINE.finditer(self._text) if found[0].strip()]
        self._turns = [self._turn(start, end) for start, end in self._lines]
        lengths = Counter[int]()
        for (start, end), turn in zip(self._lines, self._turns, strict=True):
            lengths[turn] += end - start
        self._usual = max(lengths, key=lengths.__getitem__, default=0)
        self._upright = pypdfium2.PdfMatrix().rotate(self._usual, ccw=True)
        self.garbled = UNKNOWN in self._text
        self.ran_together = False  # ``lines`` has parted words that PDFium gave as one.

    def lines(self) -> list[Line]:
        """Return the lines that run as most do, as they were drawn."""
        found: list[Line] = []
        for span in self._spans(usual=True):
            for at, word in enumerate(self._words(*span)):
                if at and _are_level(found[-1][-1], word):
                    found[-1].append(word)
                else:
                    found.append([word])
        return found

    def askew(self) -> list[str]:
        """Return the other lines, such as a watermark or the label of an axis."""
        return [_written(self._text[start:end]).strip() for start, end in self._spans(usual=False)]

    def _spans(self, *, usual: bool) -> list[tuple[int, int]]:
        spans = zip(self._lines, self._turns, strict=True)
        return [span for span, turn in spans if (turn == self._usual) == usual]

    def placed(self, text: str, box: tuple[float, ...]) -> Word:
        return Word(text, *(self._upright.on_rect(*box) if self._usual else box))

    def _turn(self, start: int, end: int) -> int:
        first = next(at for at in range(start, end) if not self._text[at].isspace())
        degrees = math.degrees(raw.FPDFText_GetCharAngle(self._page, first))
        return round(degrees / 15) * 15 % 360

    def _words(self, start: int, end: int) -> Iterator[Word]:
        for found in _WORD.finditer(self._text, start, end):
            first, last = self._letter(found.start()), self._letter(found.end() - 1)
            if _are_level(first, last) or _MAY_RUN_DOWN.match(found[0]):
                yield _word(found[0], first, last)
                continue
            # PDFium takes a column of 10 and 2 for vertical writing, and gives 102.
            self.ran_together, letters = True, [first]
            for letter in map(self._letter, range(found.start() + 1, found.end())):
                if not _are_level(letters[-1], letter):
                    yield _word("".join(one.text for one in letters), letters[0], letters[-1])
                    letters = []
                letters.append(letter)
            yield _word("".join(one.text for one in letters), letters[0], letters[-1])

    def _letter(self, at: int) -> Word:
        raw.FPDFText_GetLooseCharBox(self._page, at, box := raw.FS_RECTF())
        return self.placed(self._text[at], (box.left, box.bottom, box.right, box.top))


def _are_level(one: Word, other: Word) -> bool:
    shared = min(one.top, other.top) - max(one.bottom, other.bottom)
    return shared >= 0.25 * min(one.top - one.bottom, other.top - other.bottom)


def _word(text: str, first: Word, last: Word) -> Word:
    low = min(first.left, last.left), min(first.bottom, last.bottom)
    return Word(_written(text), *low, max(first.right, last.right), max(first.top, last.top))


def _written(text: str) -> str:
    """Join the halves in which a character past U+FFFF comes."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").replace("\x02", "-")


def _character(page: Any, at: int) -> str:
    code = raw.FPDFText_GetUnicode(page, at)
    if raw.FPDFText_HasUnicodeMapError(page, at) or code > 0x10FFFF:
        return UNKNOWN
    if 32 <= code < 127 or not _NO_CHARACTER.match(chr(code)):
        return chr(code)
    # PDFium has this code for a hyphen at the end of a line, and gives no line break after it.
    return "\x02" if raw.FPDFText_IsHyphen(page, at) else _BULLETS.get(code, UNKNOWN)
