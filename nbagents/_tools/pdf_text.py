"""A PDF as the text that ``read_file`` gives."""

from __future__ import annotations

from nbagents._core import limits
from nbagents._core.errors import AgentsError
from nbagents._core.faults import RowFault, ToolError
from nbagents._documents import loading, pdf


def read(data: bytes, name: str) -> tuple[str, str | None]:
    """Return the text of each page under its number, and a sentence on what that leaves out."""
    try:
        loading.require_packages()
        part = pdf.read(data, name, limits.SPLIT_PAGES)
        pdf.refuse_scripted(part)
    except AgentsError as error:
        raise ToolError(f"{name} is a PDF. {error}") from None
    except RowFault as fault:
        raise ToolError(str(fault).partition(": ")[2]) from None
    gaps = part.gaps()
    if gaps and not part.text.strip():
        raise ToolError(f"{name} is a scan with no text. Only attachments= shows it to a model.")
    text = "\n".join(
        f"[Page {number}{page.gap and f' has {page.gap}, which was not read'}]\n{page.text}"
        for number, page in enumerate(part.content, 1)
    )
    if not gaps:
        return text, None
    number, gap = min(gaps.items())
    more = f", and {len(gaps) - 1:,} more pages are not all text" * (len(gaps) > 1)
    return text, f"{name} has {gap} on page {number}{more}. Only attachments= shows it to a model."
