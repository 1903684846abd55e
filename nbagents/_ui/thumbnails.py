"""Small pictures of a row's attachments, inlined in the page."""

from __future__ import annotations

from nbagents._core import media
from nbagents._core.errors import AgentsError
from nbagents._core.faults import Fault
from nbagents._core.values import Json
from nbagents._documents import images, loading, pdf
from nbagents._jobs import attachments
from nbagents._jobs.live_job import LiveJob
from nbagents._models.content import url_of
from nbagents._ui import markup

_PIXELS, _MOST = 200**2, 6


def of_row(job: LiveJob, row: int) -> str:
    references, held = attachments.references(job.state, row), attachments.held(job.input, row)
    shown = [_one(reference, held) for reference in references[:_MOST]]
    shown += [f"<span>and {len(references) - _MOST:,} more</span>"] * (len(references) > _MOST)
    return f'<div class="nba-thumbnails">{"".join(shown)}</div>' if shown else ""


def _one(reference: Json, held: loading.Held) -> str:
    name = reference["name"]
    if "url" in reference:  # In an <img>, the browser would fetch it.
        return ""
    try:
        loading.require_packages()
        source = loading.content(reference, held)
        if isinstance(source, bytes) and loading.is_pdf(source):
            part = pdf.first_page(source, name, _PIXELS)
        elif media.is_media(source):
            part = next(images.frames(source, name, _PIXELS))
        else:
            return markup.folded(source[:4000].decode(errors="replace"))
    except (Fault, AgentsError) as error:
        return f'<span class="nba-muted">{markup.short(str(error), 300)}</span>'
    return f'<img src="{url_of(part)}" alt="{markup.short(name)}" title="{markup.short(name)}">'
