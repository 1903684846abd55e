"""The words that a page draws as text, with their places."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from ctypes import c_double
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
_RAISED = str.maketrans("0123456789+-−", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻")
_LOWERED = str.maketrans("0123456789+-−", "₀₁₂₃₄₅₆₇₈₉₊₋₋")
_BEFORE_NUMBER = re.compile(r"(?<=\S)\r\n(?=[-−0-9])")
_DIGIT, _TWO_NUMBERS = re.compile("[0-9]"), re.compile("[0-9][⁰¹²³⁴-⁻₀-₋]|[⁰¹²³⁴-⁹][0-9]")


class Characters:
    """A page's text. Places are turned so that most of it runs from left to right."""

    def __init__(self, textpage: Any, omitted: Container[int] = ()) -> None:
        self._page = page = textpage.raw
        every = (_character(page, at) for at in range(textpage.count_chars()))
        self._text = "".join(
            " " if at in omitted and not one.isspace() else one for at, one in enumerate(every)
        )
        self._numbers: Sequence[int] = range(len(self._text))  # PDFium's, for each character
        self._usual = 0
        self._close_up_exponents()
        self._lines = [found.span() for found in _LINE.finditer(self._text) if found[0].strip()]
        self._turns = [self._turn(start, end) for start, end in self._lines]
        lengths = Counter[int]()
        for (start, end), turn in zip(self._lines, self._turns, strict=True):
            lengths[turn] += end - start
        self._usual = max(lengths, key=lengths.__getitem__, default=0)
        self._upright = pypdfium2.PdfMatrix().rotate(self._usual, ccw=True)
        self.garbled = UNKNOWN in self._text
        self.ran_together = False  # ``lines`` has parted words or numbers that PDFium gave as one.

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

    def _close_up_exponents(self) -> None:
        """PDFium may start a new line for a raised number that touches its base."""
        breaks: set[int] = set()
        for found in _BEFORE_NUMBER.finditer(self._text):
            base, raised = self._letter(found.start() - 1), self._letter(found.end())
            touches = abs(raised.left - base.right) < 0.15 * (base.top - base.bottom)
            if touches and raised.bottom > base.bottom and _are_level(base, raised):
                breaks.update(range(*found.span()))
        self._numbers = [at for at in self._numbers if at not in breaks]
        self._text = "".join(self._text[at] for at in self._numbers)

    def _turn(self, start: int, end: int) -> int:
        first = next(at for at in range(start, end) if not self._text[at].isspace())
        degrees = math.degrees(raw.FPDFText_GetCharAngle(self._page, self._numbers[first]))
        return round(degrees / 15) * 15 % 360

    def _words(self, start: int, end: int) -> Iterator[Word]:
        for found in _WORD.finditer(self._text, start, end):
            first, last = self._letter(found.start()), self._letter(found.end() - 1)
            if (level := _are_level(first, last)) or _MAY_RUN_DOWN.match(found[0]):
                yield _word(self._with_scripts(*found.span()) if level else found[0], first, last)
                continue
            # PDFium takes a column of 10 and 2 for vertical writing, and gives 102.
            self.ran_together, letters = True, [first]
            for letter in map(self._letter, range(found.start() + 1, found.end())):
                if not _are_level(letters[-1], letter):
                    yield _word("".join(one.text for one in letters), letters[0], letters[-1])
                    letters = []
                letters.append(letter)
            yield _word("".join(one.text for one in letters), letters[0], letters[-1])

    def _with_scripts(self, start: int, end: int) -> str:
        """Write a word's raised and lowered digits as such, or 10⁶ would be 106."""
        text, span = self._text[start:end], range(start, end)
        levels = [self._baseline(at) for at in span] if _DIGIT.search(text) else [0]
        if max(levels) - min(levels) < 0.5:
            return text
        heights = [(one.top - one.bottom) * one.text.isalnum() for one in map(self._letter, span)]
        main = next(at for at, height in enumerate(heights) if height >= 0.95 * max(heights))
        rises = ((level - levels[main]) / (heights[main] or 1) for level in levels)
        written = "".join(
            letter.translate(_RAISED if rise > 0.15 else _LOWERED if rise < -0.1 else {})
            for letter, rise in zip(text, rises, strict=True)
        )
        self.ran_together |= written != text and bool(_TWO_NUMBERS.search(written))
        return written

    def _baseline(self, at: int) -> float:
        raw.FPDFText_GetCharOrigin(self._page, self._numbers[at], x := c_double(), y := c_double())
        return float(self._upright.on_point(x.value, y.value)[1])

    def _letter(self, at: int) -> Word:
        raw.FPDFText_GetLooseCharBox(self._page, self._numbers[at], box := raw.FS_RECTF())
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
