"""The form in which a worker is shown web pages and search results, and how to read it back.

A page's own words stand between a first line and a last section that are always ours. So a page
cannot pass for another, and what a model wrote never passes for a page.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

FETCH, SEARCH = "fetch_page", "search_web"
_PAGE, _END, _LINK = "Page: ", "\n\n[End of the text]", "- "


class Link(NamedTuple):
    """An address, which has no white space in it, with the words that stand for it."""

    url: str
    label: str = ""


class Shown(NamedTuple):
    """What one call of a web tool showed. Search results have no ``url``."""

    url: str
    text: str
    links: Sequence[Link] = ()
    notes: Sequence[str] = ()  # ours, such as how to read on

    def written(self) -> str:
        head = _PAGE + self.url if self.url else "Search results. Open a page to quote it."
        notes = [f"[{_line(note)}]" for note in self.notes]
        links = [f"{_LINK}{_line(link.label)}: {link.url}" for link in self.links]
        more = [f"[For more, open one of these links with {FETCH}:]"] * bool(links)
        return "\n".join([f"{head}\n\n{self.text}{_END}", *notes, *more, *links])

    @classmethod
    def read(cls, output: str) -> Shown | None:
        """Return what ``written`` wrote, less the notes, or None for any other text."""
        head, _, rest = output.partition("\n\n")
        text, end, foot = rest.rpartition(_END)
        if not end:
            return None
        listed = (line.rpartition(" ") for line in foot.split("\n") if line.startswith(_LINK))
        links = [Link(url, label.removeprefix(_LINK)[:-1]) for label, _, url in listed]
        return cls(head.removeprefix(_PAGE) if head.startswith(_PAGE) else "", text, links)


def _line(text: str) -> str:
    return " ".join(text.split())
