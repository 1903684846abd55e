"""Finding a quotation in a text, whatever its line breaks and the curl of its quotation marks."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator

_PLAIN_PUNCTUATION = str.maketrans("‘’“”–—‐", "''\"\"---")
_SOFT = "\xad"  # a hyphen that may only be there because a line ended
_BROKEN = re.compile(rf"(?<=\w)(?:-[ \t\r]*[\n\f]|{_SOFT})\s*(?=\w)")
_UNSPACED = "[\u0e00-\u0e7f\u3001-\u30ff\u3400-\u9fff]"  # Thai, Japanese and Chinese
_WRAPPED = re.compile(f"(?<={_UNSPACED}) | (?={_UNSPACED})")
_RAISED = re.compile(r"(?<=\d)(?=[⁰¹²³⁴-⁹])")  # a footnote's mark, which is no further digit
_BETWEEN_NUMBERS = re.compile(r"(?<=\d)(?: ?[\t\n\r\f]| {2})\s*(?=\d)")
_SOFT_RANGE = re.compile(rf"(?<=\d){_SOFT}(?=\d)")  # "51-200" at the end of a line
_AROUND = 16  # characters, which show if a quotation has cut a number short


def comparable(text: str) -> str:
    """Its one line break is between two numbers, which a space would join into one."""
    text = unicodedata.normalize("NFKC", _RAISED.sub("^", text)).translate(_PLAIN_PUNCTUATION)
    lines = _BETWEEN_NUMBERS.split(_BROKEN.sub(_SOFT, text))
    return _WRAPPED.sub("", "\n".join(" ".join(line.split()) for line in lines))


def occurrences(wanted: str, source: str) -> Iterator[tuple[str, str]]:
    """Yield each occurrence as the source has it: alone, and with a little of what is around it.

    Both texts are ``comparable``. A word that is broken over two lines may be quoted with its
    hyphen or without.
    """
    wanted, spaced = wanted.replace("\n", " "), source.replace("\n", " ")
    pattern = re.escape(wanted)
    if wanted not in spaced:
        if _SOFT not in source and _SOFT not in wanted:
            return
        pattern = "".join(
            f"(?:- ?|{_SOFT})" if piece[0] in f"-{_SOFT}" else _whole_or_broken(piece)
            for piece in re.findall(r"- ?|[^\W\d]+|.", wanted)
        )
    for start, end in (found.span() for found in re.finditer(pattern, spaced)):
        own, around = source[start:end], source[max(0, start - _AROUND) : end + _AROUND]
        yield _SOFT_RANGE.sub("-", own), _SOFT_RANGE.sub("-", around)


def _whole_or_broken(word: str) -> str:
    return f"{_SOFT}?".join(map(re.escape, word))
