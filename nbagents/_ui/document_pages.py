"""Every page of a row's attachments, one at a time and large enough to read."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Sequence
from typing import Any

import ipywidgets as widgets

from nbagents._core import media
from nbagents._core.errors import AgentsError
from nbagents._core.faults import Fault
from nbagents._core.model import Part
from nbagents._core.values import Json
from nbagents._documents import images, loading, pdf
from nbagents._models.content import url_of
from nbagents._ui import markup, style
from nbagents._ui.widgets import Widgets

_PIXELS = 1_400**2  # A4 at about 140 dots to the inch
# The box that enlarges a page is plain HTML, so it works behind a busy kernel too.
_SHEET = style.sheet("""
.nba .nba-pages { gap: 6px; margin: 6px 0 }
.nba .nba-pages > .nba-line { position: sticky; top: 0; z-index: 1; background: var(--paper) }
.nba .nba-pages .widget-dropdown { min-width: 110px }
.nba .nba-pages .widget-html { display: block; width: auto }
.nba-page { position: relative; display: block; overflow: auto; cursor: zoom-in;
  scrollbar-width: thin }
.nba-page::before { content: "Click the page to enlarge it"; display: block; color: var(--muted);
  font-size: 12px }
.nba-page:has(:checked)::before { content: "Click the page to make it fit" }
.nba-page input { position: absolute; opacity: 0 }
div.nba .nba-page img { box-sizing: border-box; max-width: 100%; margin: 0;
  border: 1px solid var(--line); border-radius: 4px }
.nba-page:has(:checked) { max-height: var(--page-height, 70vh); cursor: zoom-out }
div.nba .nba-page :checked + img { max-width: none }
""")


class DocumentPages:
    """A page, and the controls that turn it. Only the page on view is drawn.

    Make one for each row, and put ``widget`` on the screen. It is empty if the row has no files.
    ``references`` and ``held`` are those of ``_jobs/attachments.py``.
    """

    def __init__(self, maker: Widgets, references: Sequence[Json], held: loading.Held) -> None:
        self._maker, self._held = maker, held
        files = [one for one in references if "url" not in one]  # The browser would fetch a URL.
        self._pages = [(file, page) for file in files for page in range(self._count(file))]
        self.widget = maker.stack(classes="nba-pages" * bool(files))
        if not files:
            return
        self._picture = maker.html(self._html(0))
        self.widget.children = (self._picture,)
        if (size := len(self._pages)) > 1:
            names = [
                f"Page {at:,} of {size:,} · {markup.one_line(file['name'], 200)[-60:]}"
                for at, (file, _) in enumerate(self._pages, 1)
            ]
            self._choice = maker.make(widgets.Dropdown, "nba-grow", options=names)
            maker.watch(self._choice, "index", lambda: self._turn(0))
            back = maker.button("Page before", lambda: self._turn(-1))
            on = maker.button("Page after", lambda: self._turn(1))
            self.widget.children = (maker.line(self._choice, back, on), self._picture)

    def _turn(self, step: int) -> None:
        if 0 <= (at := self._choice.index + step) < len(self._pages):
            with self._maker.quietly():
                self._choice.index = at
            self._picture.value = self._html(at)

    def _source(self, file: Json) -> Any:
        loading.require_packages()
        return loading.content(file, self._held)

    def _count(self, file: Json) -> int:
        """A file that cannot be read has one page, which says why."""
        with contextlib.suppress(Exception):  # Pillow raises many kinds for a damaged file.
            source = self._source(file)
            if isinstance(source, bytes) and loading.is_pdf(source):
                with pdf.opened(source, file["name"]) as document:
                    return max(len(document), 1)
            if isinstance(source, bytes) and media.mime_of(source):
                image = _opened(source)
                return int(image.n_frames) if image.format == "TIFF" else 1
        return 1

    def _html(self, at: int) -> str:
        file, page = self._pages[at]
        name = markup.short(file["name"])
        try:
            part = _drawn(self._source(file), file["name"], page)
        except (Fault, AgentsError) as error:
            return _SHEET + f'<span class="nba-muted">{markup.short(str(error), 300)}</span>'
        if part.kind == "text":
            return _SHEET + f'<pre class="nba-text">{markup.text(part.text)}</pre>'
        return _SHEET + (
            '<label class="nba-page">'
            f'<input type="checkbox" aria-label="Enlarge {name}">'
            f'<img src="{url_of(part)}" alt="{name}, page {page + 1}"></label>'
        )


def _opened(data: bytes) -> Any:
    from PIL import Image

    return Image.open(io.BytesIO(data))


def _drawn(source: Any, name: str, page: int) -> Part:
    if isinstance(source, bytes) and loading.is_pdf(source):
        if page:
            source = pdf.some_pages(pdf.Pdf("pdf", name, source), page, page + 1).data
        return pdf.first_page(source, name, _PIXELS)
    if not media.is_media(source):
        return loading.as_text(source, name)
    if page:
        (source := _opened(source)).seek(page)
    return next(images.frames(source, name, _PIXELS))
