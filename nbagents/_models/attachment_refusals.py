"""What follows when a server refuses a request with images or PDFs."""

from __future__ import annotations

import asyncio
import dataclasses
import re
import threading
from collections.abc import Awaitable, Callable, Hashable

from nbagents._core.faults import Fault, FormatRefused, JobFault, PassingFault, Rejected, RowFault
from nbagents._core.model import Model, Reply, Request
from nbagents._models import content

Send = Callable[[Request], Awaitable[Reply]]

_HEAD_START = 1.0  # seconds in which the first PDF can be refused before the others are sent
_CANNOT_SEE = re.compile(
    r"(image[ _]input|images|vision|multi-?modal)(s| inputs?| modality)? (is |are )?"
    r"not (supported|enabled)|(not|n't|that) support (image(?! (url|format|type))|vision|multi)"
    r"|only supported by certain models|not a (multi-?modal|vision)|at most 0 image|mmproj"
    r"|required for image input|unknown variant .image_url|content.? must be a string"
)
_NO_PDFS = re.compile(
    r"content(\[\]\.| part | )type|(part|item|chunk) type|unknown variant|invalid message format"
    r"|(file|pdf|document)\w*.?( inputs?| content)? (is |are )?not (\w+ )?supported"
    r"|(not|n't|that) support (file|pdf|document)"
)
_OF_ONE_PDF = re.compile(r"pages|corrupt|pars(e|ing)|password|encrypt|too large|size|not valid")
_OF_ONE_IMAGE = re.compile(
    r"(invalid|unsupported|corrupt|valid|load|decod|process|pars|fetch|identify|many|most)"
    r".{0,30}image|image.{0,40}(invalid|exceed|too |must |decod|pars|not |dimension)|download"
)


class _Pdfs:
    """What one server has said to PDFs so far."""

    def __init__(self) -> None:
        self.taken: bool | None = None
        self.told = False
        self._tried: asyncio.Event | None = None

    async def take_turn(self) -> Callable[[], None]:
        """Let the first request go ahead. Returns what to call once a request has its answer."""
        if self._tried:
            await self._tried.wait()
            return self._tried.set
        self._tried = tried = asyncio.Event()
        # The head start stands for a round trip, so it passes in real time, off the job's clock.
        wake = asyncio.get_running_loop().call_soon_threadsafe
        timer = threading.Timer(_HEAD_START, wake, [tried.set])
        timer.daemon = True
        timer.start()

        def done() -> None:
            timer.cancel()
            tried.set()

        return done


_known: dict[Hashable, _Pdfs] = {}


async def ask(model: Model, api: str, request: Request, send: Send) -> Reply:
    """Send a request, with its PDFs as text and images if the server takes them in no other way."""
    if "pdf" not in content.kinds(request):
        return await _with_images(model, request, send)
    key = (model.endpoint.key, api, asyncio.get_running_loop())  # A fork has its own events.
    pdfs, learnt = _known.setdefault(key, _Pdfs()), False
    done = await pdfs.take_turn()
    try:
        if pdfs.taken is not False:
            reply = await send(request)
            pdfs.taken = True
            return reply
    except (Rejected, JobFault, PassingFault) as fault:
        said = _said(fault).lower()
        named = bool(_NO_PDFS.search(said) or _CANNOT_SEE.search(said))
        if fault.billed or not (named or isinstance(fault, Rejected) or _of_one_image(fault)):
            raise
        learnt = not (pdfs.taken or _OF_ONE_PDF.search(said) or _of_one_image(fault))
        if learnt and named:
            pdfs.taken = False
    finally:
        done()
    reply = await _with_images(model, await content.without_pdfs(request, model.image_pixels), send)
    if learnt and not pdfs.taken:  # The refusal named no cause, and the row passed without its PDF.
        pdfs.taken = False
    if pdfs.told:
        return reply
    pdfs.told = True
    notice = (
        f"{model.name} refused a PDF, so it gets the text instead, and images of scanned pages. "
        "It does not see the layout or drawings of the other pages."
    )
    return dataclasses.replace(reply, notices=[*reply.notices, notice])


async def _with_images(model: Model, request: Request, send: Send) -> Reply:
    try:
        return await send(request)
    except (Rejected, JobFault, PassingFault) as fault:
        if not content.kinds(request) & {"image", "url"}:
            raise
        if _CANNOT_SEE.search((said := _said(fault)).lower()):
            raise JobFault(
                f"model cannot see: {model.name} takes no images, and a row has an image or a "
                f"scanned page ({said}). Use a vision model."
            ) from None
        if _of_one_image(fault):
            raise RowFault(f"refused attachment: {said}.", billed=fault.billed) from None
        raise


def _of_one_image(fault: Fault) -> bool:
    said = _said(fault).lower()
    # Some servers answer a bad image with 500. Any other passing fault deserves another try.
    lasting = not isinstance(fault, PassingFault) or said.startswith("http 500")
    return lasting and not isinstance(fault, FormatRefused) and bool(_OF_ONE_IMAGE.search(said))


def _said(fault: Fault) -> str:
    """Return the server's words, without the cause and the advice that were put around them."""
    said = str(fault).partition(": ")[2]
    return re.sub(r"\. (Check|Change|Simplify) (the model|that the key|output_).*|\.$", "", said)
