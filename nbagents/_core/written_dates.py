"""Finds the dates and times in a text, each with every reading of its spelling.

dateutil is no help here: it reads one date, in English, and makes up the parts that are missing.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple


class Day(NamedTuple):
    start: int
    end: int
    value: tuple[int, int, int | None]
    """Year, month and day. "March 2021" has no day."""


class Time(NamedTuple):
    start: int
    end: int
    value: tuple[int, int, int]
    offset: int | None
    """Minutes ahead of UTC, if the text says."""


# English, German, French, Spanish, Italian, Portuguese, Dutch, Swedish, Polish, Turkish, Russian.
_NAMES = [
    "january januar jänner janvier enero gennaio janeiro januari stycznia ocak января",
    "february februar février fevrier febrero febbraio fevereiro februari lutego şubat февраля",
    "march märz maerz mrz mars marzo março maart mrt marca mart марта",
    "april avril abril aprile kwietnia nisan апреля",
    "may mai mayo maggio maio mei maj maja mayıs мая",
    "june juni juin junio giugno junho czerwca haziran июня",
    "july juli juillet julio luglio julho lipca temmuz июля",
    "august août aout agosto augustus augusti sierpnia ağustos августа",
    "september septembre septiembre settembre setembro września eylül сентября",
    "october oktober octobre octubre ottobre outubro października ekim октября",
    "november novembre noviembre novembro listopada kasım ноября",
    "december dezember décembre decembre diciembre dicembre dezembro grudnia aralık декабря",
]
_MONTHS = {
    name[:length]: month
    for month, names in enumerate(_NAMES, 1)
    for name in names.split()
    for length in (3, 4, len(name))
    if name[:length] != "jui"
}

_ORDINAL = r"(?:st|nd|rd|th|er|º|°|\.)?"
_START = r"(?<!\d)(?<!\d[.,:])"
_END = r"(?![.,:]?\d)"
_DAY = rf"(?P<day>\d\d?){_ORDINAL}"
_TO = r" ?(?:-|to|and|until|bis|au|al) ?"
_LAST_DAY = rf"(?:{_TO}(?P<last>\d\d?){_ORDINAL})?"
_WORD = r"[^\W\d]{3,12}"
_MONTH = rf"(?<![^\W\d])(?P<month>{_WORD})\.?"
_YEAR = r"(?P<year>\d{4})(?!\d)"
_OF = r"(?:,? (?:of |del? )?|[-/,])?"
_DATES = [
    re.compile(pattern)
    for pattern in (
        rf"{_START}{_DAY}{_LAST_DAY}(?: day)?{_OF}{_MONTH}{_OF}{_YEAR}",
        rf"{_START}{_DAY}[ /-]?{_MONTH}[ /-]?'?(?P<year>\d\d){_END}(?!\w|,? \d{{4}})",
        rf"{_MONTH}[ /-]?(?:the )?{_DAY}{_LAST_DAY}(?:,? |[-/,])(?:\d\d:\d\d:\d\d )?{_YEAR}",
        rf"{_MONTH} {_DAY},? '(?P<year>\d\d)(?!\d)",
        # The first end of "3 March - 5 April 2021" and of "March 3 - April 5, 2021".
        rf"{_START}{_DAY} {_MONTH}{_TO}\d\d?{_ORDINAL} (?P<until>{_WORD})\.?,? {_YEAR}",
        rf"{_MONTH} {_DAY}{_TO}(?P<until>{_WORD})\.? \d\d?{_ORDINAL},? {_YEAR}",
        rf"(?<!\d){_YEAR}[ /-]{_MONTH}[ /-](?P<day>\d\d?){_END}(?!{_ORDINAL},? \d{{4}})",
        rf"(?<!\d){_YEAR}(?P<mark>[-/.]) ?(?P<month>\d\d?)(?P=mark) ?(?P<day>\d\d?)(?!\d)",
        rf"(?<!\d){_YEAR} ?[年년] ?(?P<month>\d\d?) ?[月월](?: ?(?P<day>\d\d?) ?[日일号])?",
        rf"{_START}(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d){_END}",
        r"(?<!\d)(?<!\d[./])(?P<day>\d\d?)(?P<either>[-/.]) ?(?P<month>\d\d?)(?P=either) ?"
        r"(?P<year>\d{4}|\d\d)(?![./]?\d)",
        rf"{_MONTH}{_OF}{_YEAR}",
        rf"(?<![\d./-])(?P<month>\d\d?)[/.]{_YEAR}",
        rf"(?<!\d){_YEAR}[-/](?P<month>\d\d)(?![-/]?\d)",
    )
]
_TIME = re.compile(
    r"(?<![\d:])(?<!\d\.)(?P<hour>\d\d?)"
    r"(?:(?:[:.h]|[時时点시] ?)(?P<minute>\d\d)(?:[:分](?P<second>\d\d)(?:\.\d+)?)?(?!\d)"
    r"|(?= ?(?:[ap]\.?m\b|h\b|uhr|o'clock|[時时点시])))"
    r"(?: ?(?P<half>[ap])\.?m\b\.?)?"
    # Without seconds or a name, "-17:00" is more often the end of a range than a zone.
    r"(?P<zone>(?:z\b| ?(?:utc|gmt)|(?(second) ?(?=[+-]\d\d)| ?(?=\+\d\d)))"
    r"(?:(?P<sign>[+-])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?(?![\d:]))?)?"
    r"|\b(?:noon|midday)\b"
)


def days(text: str) -> Iterator[Day]:
    """The dates of a text in lower case, whose digits and signs are ASCII."""
    for pattern in _DATES:
        for match in pattern.finditer(text):
            parts = match.groupdict()
            name, year = parts["month"], int(parts["year"])
            month = int(name) if name.isdecimal() else _MONTHS.get(name)
            if month is None:
                continue
            if "until" in parts and _MONTHS.get(parts["until"], 0) < month:
                year -= 1
            for full in [year] if len(parts["year"]) == 4 else [1900 + year, 2000 + year]:
                yield Day(*match.span(), (full, month, None))
                for day in filter(None, (parts.get("day"), parts.get("last"))):
                    yield Day(*match.span(), (full, month, int(day)))
                    if "either" in parts:
                        yield Day(*match.span(), (full, int(day), month))
                        yield Day(*match.span(), (full, int(day), None))


def times(text: str) -> Iterator[Time]:
    """The times of day of such a text."""
    for match in _TIME.finditer(text):
        hour = int(match["hour"] or 12)
        if match["half"]:
            hour = hour % 12 + (12 if match["half"] == "p" else 0)
        elif text.endswith(("午後", "下午", "晚上", "오후 "), 0, match.start()):
            hour = hour % 12 + 12
        offset, end = None, match.end()
        if match["zone"] is not None:
            offset = int(match["hours"] or 0) * 60 + int(match["minutes"] or 0)
            offset *= -1 if match["sign"] == "-" else 1
            end = match.start("zone")
        clock = (hour, int(match["minute"] or 0), int(match["second"] or 0))
        yield Time(match.start(), end - (text[end - 1] == "."), clock, offset)
