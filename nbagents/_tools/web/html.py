"""An HTML page as its title, its main text, the rest of its words, and its links.

trafilatura finds the main text. What it leaves out follows that, less the menus, since a firm's
address or headcount often stands in a footer or a side box.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import lxml.html
import trafilatura
from lxml import etree
from yarl import URL

from nbagents._tools.web.addresses import linked

_MOST_ELEMENTS = 15_000  # Past this trafilatura takes seconds, and hundreds of megabytes.
_MOST_LINKS = 10_000
_UNSEEN = ("head", "script", "style", "template", "svg", "select", "iframe", "title")
_INLINE = (
    *("a", "abbr", "b", "bdi", "big", "cite", "code", "data", "em", "font", "i", "ins", "mark"),
    *("nobr", "small", "span", "strong", "sup", "time", "u", "wbr"),
)
_IN_LINE = {"td": " | ", "th": " | ", "img": " ", "sub": "", "q": ""}
_REFRESH = re.compile(r"""url\s*=\s*["']?([^"']+)""", re.IGNORECASE)
_CONTROLS = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_MARKUP = re.compile(r"[\s|\\-]+")


def read(source: str, url: URL) -> tuple[str, list[tuple[URL, str]]]:
    parser = lxml.html.HTMLParser(
        encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True
    )
    # The parser would drop what follows these, which a browser shows.
    source = re.sub(r"(?i)</(body|html)\s*>", "", _CONTROLS.sub(" ", source))
    tree = etree.fromstring(source.encode(errors="replace") or b" ", parser)
    if tree is None:
        return "", []
    title, links = _words(tree.findtext("head/title") or ""), [*_links(tree, url)]
    etree.strip_elements(tree, *_UNSEEN, with_tail=False)
    for link in tree.xpath("//nav//a[starts-with(@href, '/') or starts-with(@href, 'http')]"):
        link.clear(keep_tail=True)
    _keep_apart(tree)
    etree.strip_tags(tree, *_INLINE)  # trafilatura would break a short page's sentences at these.
    lines, main = _lines(tree), ""
    if tree.xpath("count(//*)") <= _MOST_ELEMENTS:
        found = trafilatura.extract(tree, favor_recall=True, fast=True, include_comments=False)
        main = found or ""
    shown, rest = Counter(_MARKUP.sub("", line) for line in main.split("\n")), []
    for line in lines:
        shown[key := _MARKUP.sub("", line)] -= 1
        rest += [line] if key and shown[key] < 0 else []
    return "\n\n".join(filter(None, [title, main, "\n".join(rest)])), links


def _links(tree: Any, url: URL) -> Iterator[tuple[URL, str]]:
    base = linked(url, tree.xpath("string(//base/@href)")) or url
    for element in tree.xpath("//a[@href]|//area[@href]|//frame|//iframe|//meta")[:_MOST_LINKS]:
        target = element.get("href") or element.get("src")
        if element.get("http-equiv", "").lower() == "refresh":
            target = (found := _REFRESH.search(element.get("content", ""))) and found[1]
        if target and (to := linked(base, target)):
            named = element.xpath("string((@aria-label|@title|@alt|.//img/@alt)[1])")
            yield to, _words(" ".join(element.itertext())) or _words(named)


def _keep_apart(tree: Any) -> None:
    """Boxes side by side, or a number and its footnote, must not run together as one number."""
    for element in tree.iter(*_INLINE):
        if element.tag == "sup":
            element.text = f" {element.text or ''}"
        if not element.tail and element.getnext() is not None:
            element.tail = " "


def _lines(tree: Any) -> list[str]:
    parts = []
    for event, element in etree.iterwalk(tree, ("start", "end")):
        between = _IN_LINE.get(element.tag, "\n")
        if event == "start":
            parts += [between, (element.text or "").replace("\n", " ")]
        else:
            parts += [between.replace("| ", ""), (element.tail or "").replace("\n", " ")]
    return [line for part in "".join(parts).split("\n") if (line := _words(part).strip("| "))]


def _words(text: str) -> str:
    return " ".join(text.split())
