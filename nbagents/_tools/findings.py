"""What a search or a listing finds, in a form that can be compared with what it finds later."""

from __future__ import annotations

import contextlib
import fnmatch
import itertools
import json
import os
from collections.abc import Iterator
from pathlib import Path

from nbagents._core.decoding import decode
from nbagents._core.errors import AgentsError
from nbagents._core.faults import ToolError
from nbagents._core.values import digest, dumps
from nbagents._core.work import Query
from nbagents._tools.folder import Folder, real_path

SEARCHED_FILES = 5_000
MATCHES = 200
_GENERATED = ("node_modules", "__pycache__")
_CACHED_CHARACTERS = 50_000_000


class Finder:
    """A view of the workspace at one moment, which reads a file once for many queries."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._texts: dict[Path, tuple[str, str]] = {}
        self._walks: dict[tuple[Path, str], list[Path]] = {}
        self._room = _CACHED_CHARACTERS

    def findings(self, query: Query) -> dict[str, str]:
        """Return what a query finds in each file. Raises ``ToolError`` or ``OSError``."""
        target = self.folder.readable(query.path)
        if query.kind != "search":
            names = sorted(fnmatch.filter(os.listdir(target), query.glob))
            paths = filter(self.folder.shows, (target / name for name in names if name[0] != "."))
            sized = query.kind == "list"
            return {self.folder.name(path): _size(path) if sized else "" for path in paths}
        found: dict[str, str] = {}
        for path in self.searched(target, query.glob):
            with contextlib.suppress(ToolError, OSError):
                found |= self.matched(query, path, self.matches(path, query.text))
            if query.last and self.folder.name(path) == query.last:
                break
        return found

    def matched(self, query: Query, path: Path, matches: list[str]) -> dict[str, str]:
        name = self.folder.name(path)
        if matches and path.suffix == ".ipynb" and name != query.path and "ipynb" not in query.glob:
            matches = _in_cells(self._text(path)[0], query.text)
        return {name: digest(dumps(matches))[:12]} if matches else {}

    def searched(self, target: Path, glob: str) -> list[Path]:
        """Return the files that a search reads, in order."""
        if not target.is_dir():
            return [target]
        if (target, glob) not in self._walks:
            paths = list(itertools.islice(self._walk(target, glob), SEARCHED_FILES + 1))
            if len(paths) > SEARCHED_FILES:
                raise ToolError(
                    f"That is over {SEARCHED_FILES:,} files. Narrow the path or the glob."
                )
            self._walks[target, glob] = paths
        return self._walks[target, glob]

    def matches(self, path: Path, text: str) -> list[str]:
        """Return the lines of a file that hold a casefolded text, up to one past the limit."""
        whole, folded = self._text(path)
        found: list[str] = []
        for number, line in enumerate(lines_of(whole) if text in folded else (), 1):
            if (at := line.casefold().find(text)) >= 0:
                shown = line[max(0, at - 100) : at + 200]
                found.append(f"{self.folder.name(path)}:{number}: {shown}")
                if len(found) > MATCHES:
                    break
        return found

    def _text(self, path: Path) -> tuple[str, str]:
        if path in self._texts:
            return self._texts[path]
        text = text_of(self.folder, path)
        both = text, text.casefold()
        if 2 * len(text) <= self._room:
            self._texts[path], self._room = both, self._room - 2 * len(text)
        return both

    def _walk(self, target: Path, glob: str) -> Iterator[Path]:
        """Yield each file that fits, less those in hidden and generated folders."""
        pattern = glob.removeprefix("**/")
        for parent, folders, files in os.walk(target):
            here = Path(parent)
            folders[:] = sorted(n for n in folders if self._worth_searching(here / n))
            for name in sorted(files):
                spellings = [name, (here / name).relative_to(target).as_posix()]
                real = real_path(here / name)
                fits = fnmatch.filter(spellings, pattern) and self.folder.shows(real)
                if fits and not (real.is_dir() or self.folder.holds_credentials(here / name)):
                    yield real

    def _worth_searching(self, path: Path) -> bool:
        generated = path.name in _GENERATED or (path / "pyvenv.cfg").exists()
        return not (generated or path.name.startswith(".")) and self.folder.shows(path)


class SingleUseFinder(Finder):
    """A finder for one query, which keeps no text: many rows search at once."""

    def __init__(self, folder: Folder) -> None:
        super().__init__(folder)
        self._room = 0


def text_of(folder: Folder, path: Path) -> str:
    return text_and_notice(folder, path)[0]


def text_and_notice(folder: Folder, path: Path) -> tuple[str, str | None]:
    """Return a file's text, and a notice for the worker if its encoding had to be assumed."""
    data, name = folder.read(path), folder.name(path)
    with contextlib.suppress(AgentsError):
        text, notice = decode(data, name, remedy="say so in your result", lenient=True)
        if "\0" not in text:
            return text, notice
    raise ToolError(f"{name} is not a text file.")


def lines_of(text: str) -> list[str]:
    """Split as an editor does: ``splitlines`` also breaks at form feeds, which shifts numbers."""
    ended = text.replace("\r\n", "\n").replace("\r", "\n")
    return ended.removesuffix("\n").split("\n") if text else []


def _size(path: Path) -> str:
    """A notebook's size changes whenever it is saved, so it does not count."""
    counts = path.suffix != ".ipynb" and not path.is_symlink() and path.is_file()
    return str(path.stat().st_size) if counts else ""


def _in_cells(notebook: str, text: str) -> list[str]:
    """Return the matches that saving a notebook does not change.

    Those are in its cells' source, and there are none in a notebook that runs jobs.
    """
    try:
        source = "\n".join("".join(cell["source"]) for cell in json.loads(notebook)["cells"])
    except (ValueError, LookupError, TypeError, RecursionError):
        return []
    if "nbagents" in source or ".agents." in source:
        return []
    return [line for line in lines_of(source) if text in line.casefold()]
