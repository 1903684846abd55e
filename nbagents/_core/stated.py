"""Checks that a quote states the number or date that it is given for.

The patterns are our own: the check needs every reading of a spelling, and a library gives one.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, time
from fractions import Fraction

from nbagents._core import written_dates, written_numbers
from nbagents._core.written_numbers import Number

_SIGNS = str.maketrans("−–‐‑‒－’‘ʼ．٫٬％٪：／（）＋～〜＄", "------'''..,%%:/()+~~$")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d.*)?", re.ASCII)
_ISO_TIME = re.compile(r"\d\d:\d\d(?::\d\d)?(?:Z|\+\d\d:\d\d)?", re.ASCII)
_DECIMAL = re.compile(r"-?\d{1,40}(?:\.\d{1,40})?(?:[eE][+-]?\d\d?)?", re.ASCII)
_GROUPS = re.compile(r"\d+(?:(?:[.,]|[ ()/-]{1,3})\d+)*")
_FRACTION = re.compile(r"\d+[.,]\d+")
_ONE_NUMBER = re.compile(r"\d+[.,]\d+|\d{1,3}(?:[ .,]\d{3})+(?:[.,]\d+)?")
_CODE_DIGITS = range(5, 35)
"""How many digits a postcode, a phone number or an account number has."""


def unstated(value: object, quote: str, around: str = "") -> str | None:
    """Say what the quote does not state of a JSON scalar, or return None if it states it.

    `around` is the quote with some of its source on each side. A number or date counts as the
    source writes it, so "200 people" out of "1,200 people" states none.
    """
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    if isinstance(value, str) and not re.search(r"\d", value):
        return None
    quoted = _Quote(quote, around)
    if not isinstance(value, str):
        return None if quoted.has_number(value) else _no_number(value)
    try:
        if _ISO_DATE.fullmatch(value):
            return _unstated_date(datetime.fromisoformat(value), quoted)
        if _ISO_TIME.fullmatch(value) and quoted.has_time(time.fromisoformat(value)):
            return None
    except ValueError:
        pass  # A code that only has the shape of a date.
    return _unstated_in_text(value, quoted)


class _Quote:
    def __init__(self, quote: str, around: str) -> None:
        quote, around = _plain(quote).strip(), _plain(around)
        self.text = around if quote in around else quote
        # A short quote may also occur in the margins, which are themselves cut off.
        middle = (len(self.text) - len(quote)) // 2
        places = self.text.find(quote, middle), self.text.rfind(quote, 0, middle + len(quote))
        self.start = min((place for place in places if place >= 0), key=lambda p: abs(p - middle))
        self.end = self.start + len(quote)

    def holds(self, start: int, end: int) -> bool:
        return self.start <= start and end <= self.end

    def numbers(self) -> list[Number]:
        found = written_numbers.numbers(self.text)
        cut = {
            n.start for n in found if not self.holds(n.start, n.end)
        }  # such as "17" of "17 thousand"
        return [n for n in found if self.holds(n.start, n.end) and not (n.bare and n.start in cut)]

    def days(self) -> set[tuple[int, int, int | None]]:
        return {d.value for d in written_dates.days(self.text) if self.holds(d.start, d.end)}

    def has_number(self, value: float | Fraction) -> bool:
        if not isinstance(value, float):
            return any(number.value == value for number in self.numbers())
        return any(math.isclose(number.value, value, rel_tol=1e-15) for number in self.numbers())

    def has_time(self, value: time) -> bool:
        zone = value.utcoffset()
        return any(
            self.holds(found.start, found.end)
            and found.value == (value.hour, value.minute, value.second)
            and (zone is None or found.offset in (None, zone.total_seconds() / 60))
            for found in written_dates.times(self.text)
        )

    def codes(self) -> set[str]:
        """The digits of each phone number or the like, without their grouping."""
        codes = set()
        for run in _GROUPS.finditer(self.text):
            if _ONE_NUMBER.fullmatch(run[0]):
                if self.holds(*run.span()) and not _FRACTION.fullmatch(run[0]):
                    codes.add(_digits(run[0]))
                continue
            groups = [
                group
                for group in re.compile(r"\d+(?:[.,]\d+)*").finditer(self.text, *run.span())
                if self.holds(*group.span())
            ]
            for first in range(len(groups)):
                # "+49 (0)30" is also written without the zero.
                whole = dialled = ""
                for group in groups[first : first + _CODE_DIGITS.stop]:
                    digits = group[0] if _ONE_NUMBER.fullmatch(group[0]) else _digits(group[0])
                    whole += digits
                    dialled += "" if self.text.startswith("(0)", group.start() - 1) else digits
                    codes |= {whole, dialled}
        return codes


def _plain(text: str) -> str:
    """Lower case, with ASCII for the digits, signs and spaces of other scripts."""
    if not text.isascii():
        text = re.sub(r"[^\D0-9]", lambda digit: str(int(digit[0])), text.translate(_SIGNS))
        text = re.sub(r"(?<=\d)，(?=\d{3}(?!\d))", ",", text)
        text = re.sub("[\u00ad\u200b-\u200f\u2060]", "", text)
        # Unicode's normal form of "1½" is "11⁄2".
        text = re.sub(
            r"(?:(?<=\d) )?([1-9])⁄([2-9])(?!\d)",
            lambda m: str(int(m[1]) / int(m[2]) % 1)[1:],
            text,
        )
    # A line break or a tab parts two numbers, where a space may group the digits of one.
    text = re.sub(r"(?<=\d)(?: *[\t\r\n]| {2})\s*(?=\d)", "; ", text)
    return re.sub(r"\s+", " ", text).lower()


def _digits(text: str) -> str:
    return re.sub(r"\D", "", text)


def _no_number(value: object) -> str:
    return f"{value} is not a number that the quote states"


def _unstated_date(value: datetime, quote: _Quote) -> str | None:
    if (value.year, value.month, value.day) not in quote.days():
        return f"{value.date()} is not a date that the quote states, with its day, month and year"
    if value.time() != time() and not quote.has_time(value.timetz()):
        return f"{value.timetz()} is not a time that the quote states"
    return None


def _unstated_in_text(value: str, quote: _Quote) -> str | None:
    if _DECIMAL.fullmatch(value):
        is_code = value.isdecimal() and len(value) in _CODE_DIGITS
        found = quote.has_number(Fraction(value)) or (is_code and value in quote.codes())
        return None if found else _no_number(value)
    text = _plain(value)
    written = {day[:2] for day in written_dates.days(text) if day.value[2]}
    for start, end in written - {*_same_dates(text, quote)}:
        if re.search(r"[^\W\d]{3}", date := text[start:end]):  # Its month is no number to check.
            return f"{date} is not a date that the quote states"
    unchecked = {digit.start() for digit in re.finditer(r"\d", text)}
    for find in (_same_numbers, _same_dates, _same_codes):
        for start, end in find(text, quote):
            unchecked.difference_update(range(start, end))
        if not unchecked:
            return None
    return _no_number(next(_GROUPS.finditer(text, min(unchecked)))[0])


def _same_numbers(text: str, quote: _Quote) -> Iterator[tuple[int, int]]:
    numbers = quote.numbers()
    stated, whole = {n.value for n in numbers}, {n.value for n in numbers if not n.bare}
    readings: dict[int, list[Number]] = defaultdict(list)
    for number in written_numbers.in_digits(text):
        readings[number.start].append(number)
    for start, found in readings.items():
        end = min(number.end for number in found)
        # "3.5m" may be metres, but "3.5 billion" is not stated by a 3.5 of any other scale.
        unit = text[end : max(number.end for number in found)].strip()
        short = len(unit) < 3 and unit != "k"
        if any((short and n.value in whole) if n.bare else n.value in stated for n in found):
            yield start, end


def _same_dates(text: str, quote: _Quote) -> Iterator[tuple[int, int]]:
    stated, found = quote.days(), list(written_dates.days(text))
    with_day = {(day.start, day.end) for day in found if day.value[2]}
    for start, end, value in found:
        if value in stated and (value[2] or (start, end) not in with_day):
            yield start, end


def _same_codes(text: str, quote: _Quote) -> Iterator[tuple[int, int]]:
    codes = quote.codes()
    spelled = {run[0] for run in _GROUPS.finditer(quote.text) if quote.holds(*run.span())}
    negative = {number.start for number in written_numbers.in_digits(text) if number.value < 0}
    for run in _GROUPS.finditer(text):
        if _FRACTION.fullmatch(run[0]) or (run.start() in negative and run[0].isdecimal()):
            continue
        digits = {_digits(run[0]), _digits(run[0].replace("(0)", ""))}
        is_version = run[0].count(".") > 1 and not _ONE_NUMBER.fullmatch(run[0])
        if (is_version and run[0] in spelled) or any(
            len(d) in _CODE_DIGITS for d in digits & codes
        ):
            yield run.span()
