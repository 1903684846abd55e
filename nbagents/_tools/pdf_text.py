"""A PDF as the text that ``read_file`` gives."""

from __future__ import annotations

from nbagents._core import limits
from nbagents._core.errors import AgentsError
from nbagents._core.faults import RowFault, ToolError
from nbagents._documents import loading, pdf

_NO_EXTRA = "is a PDF, and the packages that read one are missing."
_LISTED = 10


def read(data: bytes, name: str) -> tuple[str, str | None]:
    """Return the text of each page under its number, and a sentence on any pages that are scans."""
    try:
        loading.require_packages()
        part = pdf.read(data, name, limits.SPLIT_PAGES)
        scans = pdf.scanned_pages(part)
    except AgentsError as error:
        raise ToolError(f"{name} {_NO_EXTRA} {error}") from None
    except RowFault as fault:
        raise ToolError(str(fault).partition(": ")[2]) from None
    if scans and not part.text.strip():
        raise ToolError(f"{name} is a scan with no text. Only attachments= shows it to a model.")
    pages = [
        f"[Page {number}{' is a scan, and its picture was not read' * (number in scans)}]\n{text}"
        for number, text in enumerate(part.text.split(pdf.PAGE_BREAK), 1)
    ]
    listed = ", ".join([*map(str, scans[:_LISTED]), *["…"] * (len(scans) > _LISTED)])
    gap = f"{name} has scanned pages ({listed}). Only attachments= shows them to a model."
    return "\n".join(pages), gap if scans else None


def is_mended(cause: str) -> bool:
    """Say if a file went unread for lack of packages that have been installed since."""
    if _NO_EXTRA not in cause:
        return False
    try:
        loading.require_packages()
    except AgentsError:
        return False
    return True
