"""The file that a report's web page is written to."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from nbagents._core.errors import AgentsError
from nbagents._core.values import encodable


def checked(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise AgentsError(f'report takes a path, such as "report.html", not {path!r:.80}.')
    target = Path(path).expanduser().absolute()
    if target.suffix.lower() not in (".html", ".htm"):
        raise AgentsError(f"The report is a web page. Name it {target.stem}.html.")
    if not os.path.isdir(target.parent):
        raise AgentsError(f"Cannot write {target}: there is no folder {target.parent}.")
    return target


def write(target: Path, html: str) -> Path:
    from nbagents._files import export

    with export.replacing(target) as draft:
        draft.write_text(encodable(html), encoding="utf-8")
    return target
