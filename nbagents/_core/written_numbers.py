"""Finds the numbers in a text, each with every value that its spelling can mean."""

from __future__ import annotations

import re
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple


class Number(NamedTuple):
    start: int
    end: int
    value: Fraction
    bare: bool = False
    """Whether this leaves out the scale or percent sign that follows: the 3.5 of "3.5 million"."""


_POWERS = {
    2: "hundred 百",
    3: "k thousand tsd tausend mil mille mila duizend tusen tys тыс тысяч тысячи 千 천 ألف آلاف",
    4: "万 萬 만",
    5: "lakh lakhs lac lacs लाख",
    6: "m mm mn mil mln mio mill million millions millionen millón millones milhão milhões milione "
    "milioni miljoen miljoner milyon juta млн миллион миллиона миллионов 百万 百萬 백만 مليون",
    7: "cr crore crores करोड़ 千万 千萬 천만",
    8: "亿 億 억",
    9: "b bn bln billion billions md mds mld mrd mia milliard milliards milliarde milliarden "
    "miliardo miliardi miljard miljarder bilhão bilhões milyar млрд مليار",
    12: "t tn trn trillion trillions bio billionen billones трлн 兆 万亿 조",
}
_SCALES: dict[str, list[int]] = {"dozen": [12], "mil millones": [10**9]}
for _power, _names in _POWERS.items():
    for _name in _names.split():
        _SCALES.setdefault(_name, []).append(10**_power)

# Chinese, Japanese and Korean put no space after a scale.
_SCALE = "|".join(
    name if name >= "\u3000" else rf"{name}(?:(?![a-zà-я²³\d])|(?=eur|usd|sek|nok|dkk|chf))"
    for name in sorted(_SCALES, key=len, reverse=True)
)
_PERCENT = r"%|per ?cent\b|pct\b|prozent\b|pour ?cent\b|por ?cie?nto\b"
_UNIT = re.compile(rf"[ -]?(?:(?P<scale>{_SCALE})|{_PERCENT})")
_NUMERAL = re.compile(
    r"(?<!\d)(?<!\b[a-z])(?<!\d[.,:/])[1-9]\d{0,2}(?: \d{3}(?!\d))+(?:[.,]\d+)?"
    r"|(?:(?<![\w.,)%])\.)?\d+(?:[.,]\d+|'\d{3}(?!\d))*(?:e[+-]?\d\d?(?!\w))?"
)
_SPELLINGS = [
    re.compile(r"(\d*)(?:[.,](\d+))?"),
    re.compile(r"([1-9]\d{0,2}(?:,\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.(\d+))?"),
    re.compile(r"([1-9]\d{0,2}(?:\.\d{3})+)(?:,(\d+))?"),
    re.compile(r"([1-9]\d{0,2}(?:[ ']\d{3})+)(?:[.,](\d+))?"),
]
_DOTTED_DATE = re.compile(r"\d\d?\.\d\d?\.\d{4}|\d{4}\.\d\d?\.\d\d?")
_CURRENCY = r"(?:[$€£¥₹] ?)?"
_MINUS = re.compile(rf"(?:(?<![a-zà-я\d%+$€£)-])-|(?<=[$€£])(?<!\d.)-|\bminus ){_CURRENCY}\Z")
_OPENED = re.compile(rf"\({_CURRENCY}\Z")
_RANGE = re.compile(rf" ?(?:[-~]|to|and|or|bis|à|a) ?{_CURRENCY}")
_LONGEST = 60

_ONES = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_SMALL = dict(zip(f"{_ONES} {_TENS}".split(), [*range(20), *range(20, 100, 10)], strict=True))
_LARGE = ["dozen", "hundred", "thousand", "lakh", "million", "crore", "billion", "trillion"]
_WORD = re.compile(
    rf"\b(?:{'|'.join([*_SMALL, *_LARGE])}|and a half"
    rf"|(?:half )?a(?= (?:{'|'.join(_LARGE)})\b))\b"
)
_HALF = Fraction(1, 2)


def numbers(text: str) -> list[Number]:
    """The numbers of a text in lower case, whose digits and signs are ASCII."""
    return [*in_digits(text), *_in_words(text)]


def in_digits(text: str) -> Iterator[Number]:
    """The numbers that are written with digits. The readings of one number share their start."""
    last: list[Number] = []
    for start, end, values, units, unit_end in _terms(text):
        before = text[max(0, start - 10) : start]
        signs = [-1] if _MINUS.search(before) else [1]
        if (_OPENED.search(before) and text[unit_end : unit_end + 1] == ")") or (
            signs == [-1] and last and _RANGE.fullmatch(text, last[0].end, start)
        ):
            signs = [1, -1]  # A loss in accounts or an aside; "5 -10" as a range or a list.
        found = [
            Number(start, end, sign * value, bool(units)) for value in values for sign in signs
        ]
        found += [Number(start, unit_end, n.value * unit) for n in found for unit in units]
        for low in (low for low in last if _RANGE.fullmatch(text, low.end, start)):
            # The unit of "3-5 million" is that of both ends.
            if not low.bare and any(abs(low.value) < value for value in values):
                yield from (Number(low.start, unit_end, low.value * unit) for unit in units)
        yield from found
        last = found


def _terms(text: str) -> Iterator[tuple[int, int, set[Fraction], list[Fraction], int]]:
    """Each numeral's span and values, with the factors and the end of its unit."""
    position = 0
    for start, end in _numerals(text):
        if start < position:
            continue
        values = _values(text[start:end])
        units, position = _unit(text, end)
        # A sum of falling scales is one number: "1億2000万", "2 crore 50 lakh".
        while len(units) == 1 and units[0] > 12 and position - start < _LONGEST:
            spaced = text[position : position + 1] == " "
            if not (more := _NUMERAL.match(text, position + spaced)):
                break
            smaller, after = _unit(text, more.end())
            if spaced and not (smaller and smaller[0] > 12 and after - more.end() > 2):
                break
            scale = smaller[0] if smaller else Fraction(1)
            rest = [value for value in _values(more[0]) if value * scale < units[0]]
            if not rest:
                break
            values = {value * units[0] / scale + max(rest) for value in values}
            units, end, position = [scale], after, after
        yield start, end, values, units, position


def _numerals(text: str) -> Iterator[tuple[int, int]]:
    for match in _NUMERAL.finditer(text):
        start, spelling = match.start(), match[0]
        if _DOTTED_DATE.fullmatch(spelling):
            parts = r"\d+"
        elif "," in spelling and (
            not _values(spelling)
            or (text[start - 1 : start] == "," and not _SPELLINGS[1].fullmatch(spelling))
        ):
            parts = r"[^,]+"  # A list, or a line of a CSV file.
        else:
            parts = r".+"
        for part in re.finditer(parts, spelling):
            yield start + part.start(), start + part.end()


def _values(spelling: str) -> set[Fraction]:
    if len(spelling) > _LONGEST:
        return set()
    if spelling.isdecimal():
        return {Fraction(int(spelling))}
    digits, _, exponent = spelling.partition("e")
    return {
        Fraction(f"0{re.sub(r'[^0-9]', '', match[1])}.{match[2] or 0}e{exponent or 0}")
        for pattern in _SPELLINGS
        if (match := pattern.fullmatch(digits))
    }


def _unit(text: str, position: int) -> tuple[list[Fraction], int]:
    match = _UNIT.match(text, position)
    if not match:
        return [], position
    if not match["scale"]:
        return [Fraction(1, 100)], match.end()
    return [Fraction(scale) for scale in _SCALES[match["scale"]]], match.end()


def _in_words(text: str) -> Iterator[Number]:
    """The numbers that are written in English words."""
    parts: list[Number] = []  # What is added up: "two thousand", "three hundred", "five".
    room = scale = 0  # What may still be added is less than `room`.
    for match in _WORD.finditer(text):
        word, (start, end) = match[0], match.span()
        gap = text[parts[-1].end : start] if parts else ""
        joined = gap in (" ", "-")
        if word in _LARGE:
            # The scale of a numeral, or of no number: "several hundred".
            if not joined or parts[-1].value >= 10**15:
                continue
            scale = _SCALES[word][0]
            first, total = parts[-1].start, Fraction(0)
            while parts and (parts[-1].value < scale or not total):
                first, total = parts[-1].start, total + parts.pop().value
            if parts and total * scale >= parts[-1].value:  # "one hundred and two hundred"
                yield from _sum(text, parts, 0)
                parts = []
            parts.append(Number(first, end, total * scale))
            room = scale
        elif word == "and a half":
            if joined:
                parts.append(Number(start, end, _HALF * (scale or 1)))
                room = scale = 0
        else:
            value = _HALF if word == "half a" else Fraction(_SMALL.get(word, 1))
            if not (0 < value < room and (joined or (gap == " and " and room >= 100))):
                yield from _sum(text, parts, scale)
                parts = []
            parts.append(Number(start, end, value))
            room, scale = 10 if value >= 20 else 0, 0
    yield from _sum(text, parts, scale)


def _sum(text: str, parts: list[Number], scale: int) -> Iterator[Number]:
    if not parts:
        return
    start, end = parts[0].start, parts[-1].end
    total = sum((part.value for part in parts), Fraction(0))
    if text.endswith(("minus ", "negative "), 0, start):
        total = -total
    yield Number(start, end, total)
    if len(parts) == 1 and scale >= 1000:
        yield Number(start, end, total / scale, bare=True)
    units, unit_end = _unit(text, end)
    if units and units[0] < 1:
        yield Number(start, unit_end, total * units[0])
