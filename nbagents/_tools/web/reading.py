"""From what a host sent to a page's own words and its links."""

from __future__ import annotations

import codecs
import itertools
import pickle
import re
import zlib
from collections.abc import Iterable

from yarl import URL

from nbagents._core import decoding, limits
from nbagents._core.errors import AgentsError
from nbagents._core.faults import RowFault, ToolError
from nbagents._core.pages import Link, Shown
from nbagents._documents import loading, pdf
from nbagents._tools.web import addresses, html
from nbagents._tools.web.downloads import Reply

_LINKS, _LABEL = 2_000, 80
_IS_HTML = re.compile(r"\s*<(!doctype html|html|head|body|!--)", re.IGNORECASE)
_META_CHARSET = re.compile(rb"""<meta[^>]+charset\s*=\s*["']?([\w-]+)""", re.IGNORECASE)
# As browsers do, since pages under these labels use the characters that Windows added.
_WIDER = {"iso8859-1": "cp1252", "ascii": "cp1252", "shift_jis": "cp932", "gb2312": "gb18030"}


class Page:
    """A whole page, compressed, since a job keeps many."""

    def __init__(self, whole: Shown) -> None:
        self._packed = zlib.compress(pickle.dumps(whole), 1)
        self.size = len(self._packed)

    def whole(self) -> Shown:
        """Its notes say what its text lacks."""
        whole: Shown = pickle.loads(zlib.decompress(self._packed))
        return whole


def page(url: URL, reply: Reply) -> Page:
    """Raises ``ToolError`` for what cannot be read. Call it off the loop."""
    if reply.data is None:
        raise ToolError(f"{url} is of the type {reply.type[:80]}, which cannot be read.")
    links: Iterable[tuple[URL, str]] = ()
    if reply.data.startswith(b"%PDF-") or ("pdf" in reply.type and loading.is_pdf(reply.data)):
        text, notes = _pdf(url, reply.data, reply.cut)
    else:
        text, notes = _decoded(url, reply.data, reply.charset), []
        if reply.cut:
            text = _without_broken_end(text)
            notes.append(f"The page was cut off at the limit of {reply.cut}.")
        if "html" in reply.type or (not reply.type.startswith("text/") and _IS_HTML.match(text)):
            text, links, whole = html.read(text, url)
            notes += [] if whole else ["The page has too many tags, and was cut off."]
    if not text.strip():
        notes.append("The page has no text. It may need JavaScript, which is not run.")
    text = text[: limits.CELL_CHARACTERS]
    spelled = ((found, "") for found in addresses.in_full(text))
    return Page(Shown(str(url), text, _listed(itertools.chain(links, spelled), str(url)), notes))


def _listed(links: Iterable[tuple[URL, str]], own: str) -> list[Link]:
    labels: dict[str, str] = {}
    for url, label in links:
        if len(labels) >= _LINKS:
            break
        labels[str(url)] = labels.get(str(url)) or label[:_LABEL]
    return [Link(url, label) for url, label in labels.items() if url != own]


def _decoded(url: URL, data: bytes, charset: str | None) -> str:
    meta = _META_CHARSET.search(data[:4096])
    codec = _codec(charset) or _codec(meta[1].decode() if meta else None)
    try:
        return decoding.decode(data, "The page", codec, lenient=True)[0]
    except (AgentsError, UnicodeError):
        raise ToolError(f"{url} is neither text nor a PDF, so it cannot be read.") from None


def _codec(label: str | None) -> str | None:
    try:
        name = codecs.lookup(label or "").name
    except (LookupError, ValueError):
        return None
    return _WIDER.get(name, name)


def _without_broken_end(text: str) -> str:
    """A cut in the middle of "1,200" must not leave a "1" that can be quoted."""
    end = max(text.rfind("<"), text.rfind("\n"), text.rfind(". "))
    return text[: end if end >= max(0, len(text) - 1_000) else max(text.rfind(" "), 0)]


def _pdf(url: URL, data: bytes, cut: str) -> tuple[str, list[str]]:
    if cut:
        raise ToolError(f"{url} is a PDF that passes the limit of {cut}, so it cannot be read.")
    try:
        part = pdf.read(data, str(url), limits.SPLIT_PAGES)
    except RowFault as fault:
        raise ToolError(str(fault).partition(": ")[2]) from None
    gaps = part.gaps()
    if part.scripted or (gaps and not part.text.strip()):
        raise ToolError(f"{url} is a scan or a form with no text, so it cannot be read.")
    notes = [f"Page {number} has {gap}, which was not read." for number, gap in gaps.items()]
    more = [f"{len(notes) - 3:,} more pages are not all text."] if notes[3:] else []
    return "\n\n".join(one.text for one in part.content), notes[:3] + more
