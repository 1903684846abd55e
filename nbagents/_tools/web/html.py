"""An HTML page as its title, its main text, the rest of its words, and its links.

trafilatura finds where the main text starts. What stands below it follows, and then what stands
above it, less the menus: a firm's address or headcount is often in a footer or a side box.
"""

from __future__ import annotations

import bisect
import copy
import itertools
import re
from collections.abc import Iterator
from typing import Any

import lxml.html
import trafilatura
from lxml import etree
from yarl import URL

from nbagents._tools.web.addresses import linked

_MOST_TAGS, _MOST_LINKS = 80_000, 5_000
_MAIN_TAGS, _MAIN_CHARACTERS = 15_000, 200_000  # Past these trafilatura takes too much memory.
_SHORT = 1_000  # characters, of a page or a table's row that is shown as it is
_UNSEEN = ("head", "script", "style", "template", "svg", "select", "iframe", "title")
_INLINE = (
    *("a", "abbr", "b", "bdi", "big", "cite", "code", "data", "em", "font", "i", "ins", "mark"),
    *("nobr", "q", "small", "span", "strong", "sub", "sup", "time", "u", "wbr"),
)
_BREAK = "\x0b"  # which no page has left by then
_REFRESH = re.compile(r"""url\s*=\s*["']?([^"']+)""", re.IGNORECASE)
_CONTROLS = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def read(source: str, url: URL) -> tuple[str, list[tuple[URL, str]], bool]:
    """Return the text and the links, and whether that is all of the page."""
    # The parser would drop what follows these, which a browser shows.
    source = re.sub(r"(?i)</(body|html)\s*>", "", _CONTROLS.sub(" ", source))
    past = next(itertools.islice(re.finditer("<", source), _MOST_TAGS, None), None)
    data = source[: past.start() if past else None].encode(errors="replace")
    parser = lxml.html.HTMLParser(
        encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True
    )
    if (tree := etree.fromstring(data or b" ", parser)) is None:
        return "", [], True
    title, links = _words(tree.findtext("head/title") or ""), [*_links(tree, url)]
    etree.strip_elements(tree, *_UNSEEN, with_tail=False)
    for link in tree.xpath("//nav//a[@href][not(contains(@href, ':')) or contains(@href, '//')]"):
        link.clear(keep_tail=True)
    main = _main_text(tree) if data.count(b"<") <= _MAIN_TAGS else ""
    lines = _lines(tree)
    start = _line_of(main, lines)
    parts = [title, "\n".join(lines[start:]), "\n".join(lines[:start])]
    whole = not (past or parser.error_log.filter_from_fatals())
    return "\n\n".join(filter(None, parts)), links, whole


def _main_text(tree: Any) -> str:
    if not _SHORT < tree.xpath("string-length(normalize-space())") <= _MAIN_CHARACTERS:
        return ""
    etree.strip_attributes(tree, "colspan", "rowspan")  # trafilatura would fill in every cell.
    found = trafilatura.extract(
        copy.deepcopy(tree), favor_recall=True, fast=True, include_comments=False
    )
    return found or ""


def _line_of(main: str, lines: list[str]) -> int:
    """Return the number of the line with which the main text starts."""
    letters = [re.sub(r"\W+", "", line) for line in lines] if main else []
    at = "".join(letters).find(re.sub(r"\W+", "", main[:500])[:40])
    return bisect.bisect([*itertools.accumulate(map(len, letters))], at) if at > 0 else 0


def _links(tree: Any, url: URL) -> Iterator[tuple[URL, str]]:
    base = linked(url, tree.xpath("string(//base/@href)")) or url
    for element in tree.xpath("//a[@href]|//area[@href]|//frame|//iframe|//meta")[:_MOST_LINKS]:
        target = element.get("href") or element.get("src")
        if element.get("http-equiv", "").lower() == "refresh":
            target = (found := _REFRESH.search(element.get("content", ""))) and found[1]
        if target and (to := linked(base, target)):
            named = element.xpath("string((@aria-label|@title|@alt|.//img/@alt)[1])")
            yield to, _words(" ".join(element.itertext())) or _words(named)


def _lines(tree: Any) -> list[str]:
    """Return the text with a line for each block, and for each row of a table."""
    flat = {
        element
        for row in tree.xpath(f"//tr[not(.//tr)][string-length(normalize-space()) < {_SHORT}]")
        for element in row.iterdescendants()
    }
    parts, in_pre = [], 0
    for event, element in etree.iterwalk(tree, ("start", "end")):
        tag, starts = element.tag, event == "start"
        in_pre += (tag == "pre") * (1 if starts else -1)
        text = (element.text if starts else element.tail) or ""
        if tag in ("td", "th"):
            before = " | " * (starts and element.getprevious() is not None)
        elif tag in _INLINE:  # Boxes side by side, or a footnote, must not make one number.
            before = " " * (tag == "sup" if starts else not text and element.getnext() is not None)
        else:
            before = " " if tag == "img" or element in flat else _BREAK
        parts += [before, text.replace("\n", _BREAK) if in_pre else text]
    lines = map(_words, "".join(parts).split(_BREAK))
    return [line for line in lines if line.strip("| ")]


def _words(text: str) -> str:
    return " ".join(text.split())
