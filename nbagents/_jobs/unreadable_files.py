"""Refusing rows that name files to a worker without tools, which would invent their contents."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path

from nbagents._core.errors import AgentsError
from nbagents._core.records import Items
from nbagents._core.work import Task
from nbagents._engine import named_files
from nbagents._tables.rows import Table

_SAMPLED_ROWS = 10
_CONTENT_CHARACTERS = 200  # A cell this long beside a path is taken for the file's text.


def refuse_named_files(table: Table, items: Items, folder: Path) -> None:
    """A path counts if it is a cell, or is built from one. Prose may mention a file in passing."""
    template = table.layout.template
    for row in map(json.loads, items.rows[:_SAMPLED_ROWS]):
        cells = template.cells(row)
        texts = {name: cell.strip() for name, cell in cells.items() if isinstance(cell, str)}
        attached = {texts.pop(name, "") for name in table.named_files}
        prose = [*template.texts, *attached, *(text for text in texts.values() if " " in text)]
        for path in named_files.existing(Task(template.render(row), cells=texts), folder):
            column = next((name for name, text in texts.items() if text.endswith(path.name)), None)
            whole = column is not None and folder / texts[column] == path
            if not path.suffix or (not whole and any(path.name in text for text in prose)):
                continue
            if any(_may_be_content(text, path) for name, text in texts.items() if name != column):
                return
            raise AgentsError(
                f"The rows name files, such as {path.name}, but a worker without tools cannot read "
                f'them and would invent their contents. Pass role="explorer", or attachments='
                f'{column or "path"!r}. If only the names are meant, pass role="default".'
            )


def _may_be_content(text: str, path: Path) -> bool:
    with contextlib.suppress(OSError), path.open("rb") as file:
        start = file.read(10 * _CONTENT_CHARACTERS).decode(errors="replace")
        if text and text.split() == start.split():
            return True
    return len(text) >= _CONTENT_CHARACTERS
