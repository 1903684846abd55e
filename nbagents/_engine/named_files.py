"""Which files a row names, in a cell or in a word of its prompt."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from nbagents._core.work import Task
from nbagents._tools import credentials

_PATH = re.compile(r"[\w~./\\-]*\w")
_SUFFIX = re.compile(r"\.[A-Za-z]\w{0,7}")
_NO_PATH = re.compile(r"[*?:\x00-\x1f](?<!^.:)")  # as in a pattern or a sentence, but for a drive
_OF_PATHS = re.compile(r"(^|[\W_])(file)?(path|file|filename|folder|dir(ectory)?)s?($|[\W_])", re.I)
_MOST_WORDS = 500


def existing(task: Task, folder: Path) -> Iterator[Path]:
    """Yield the files that a cell, or a word of the prompt, is the path of."""
    for name in dict.fromkeys([*_cells(task).values(), *_words(task)]):
        if os.path.isfile(path := _joined(folder, name)):
            yield path


def missing(task: Task, folder: Path) -> Iterator[Path]:
    """Yield the cells that are surely a file's path, and name none. "Node.js" may be a word."""
    for column, name in _cells(task).items():
        path = _joined(folder, name)
        if not _SUFFIX.fullmatch(path.suffix) or _NO_PATH.search(name) or os.path.exists(path):
            continue
        of_paths = _OF_PATHS.search(column) and not os.path.isabs(name)
        if "/" in name or "\\" in name:
            sure = of_paths or (os.path.isdir(path.parent) and path.parent != Path(path.anchor))
        else:
            sure = (of_paths or " " not in name) and any(folder.glob(f"*{path.suffix}"))
        if sure:
            yield path


def inputs(task: Task, folder: Path) -> list[Path]:
    """Return the files and folders that a worker has to look at, since it is sent only their names.

    A word that happens to name what no worker may read, as in a log's line, is none of them.
    """
    cells, attached = _cells(task), {reference["column"] for reference in task.attachments}
    sent = {_joined(folder, name) for column, name in cells.items() if column in attached}
    whole = {_joined(folder, name) for name in cells.values()}
    found = [
        path
        for path in existing(task, folder)
        if path in whole or (path.is_relative_to(folder) and not credentials.held_in(path, folder))
    ]
    found += filter(os.path.isdir, in_columns_of_paths(task, folder))
    return [path for path in (*found, *missing(task, folder)) if path not in sent]


def in_columns_of_paths(task: Task, folder: Path) -> list[Path]:
    cells = _cells(task).items()
    names = (name for column, name in cells if _OF_PATHS.search(column) and not os.path.isabs(name))
    return [_joined(folder, name) for name in names]


def is_named(path: Path, task: Task, folder: Path) -> bool:
    if any(_joined(folder, name) == path for name in (*_cells(task).values(), *_words(task))):
        return True
    spaced = " " in (name := name_of(path, folder))  # No single word of the prompt holds it.
    return spaced and name in task.prompt


def name_of(path: Path, folder: Path) -> str:
    return (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix()


def _joined(folder: Path, name: str) -> Path:
    return Path(os.path.normpath(os.path.join(folder, name.replace("\\", "/"))))


def _cells(task: Task) -> dict[str, str]:
    texts = {name: cell.strip() for name, cell in task.cells.items() if isinstance(cell, str)}
    return {name: text for name, text in texts.items() if 0 < len(text) < 1024}


def _words(task: Task) -> list[str]:
    words = [word for word in _PATH.findall(task.prompt[:50_000]) if "." in word or "/" in word]
    return [word for word in words[:_MOST_WORDS] if len(word) < 1024]
