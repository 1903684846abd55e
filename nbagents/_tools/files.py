"""List, read and search the workspace's files."""

from __future__ import annotations

import fnmatch
import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from nbagents._core import limits, loop
from nbagents._core.faults import ToolError
from nbagents._core.work import Context
from nbagents._tools.built_in import BuiltIn
from nbagents._tools.folder import Folder, real_path

READ_CHARACTERS = 50_000
LISTED_NAMES = 1_000
SEARCHED_FILES = 5_000
MATCHES = 200
_GENERATED = ("node_modules", "__pycache__")


@dataclass(frozen=True)
class Files(BuiltIn):
    """The tools that list, read and search files."""

    folder: Folder
    names = ("list_files", "read_file", "search_files")

    async def list_files(self, context: Context, path: str = ".", glob: str = "*") -> str:
        """List one folder of the workspace, with sizes in bytes."""
        target = self.folder.readable(path)
        context.touch(target)
        if not target.is_dir():
            raise ToolError(f"{path} is not a folder.")
        return await loop.in_thread(self._list, target, glob)

    async def read_file(
        self, context: Context, path: str, first_line: int = 1, lines: int = 2000
    ) -> str:
        """Read a text file, with line numbers."""
        target = self.folder.readable(path)
        context.touch(target)
        whole = await loop.in_thread(lambda: _lines(text_of(self.folder, target)))
        return _page(whole, max(first_line, 1), max(lines, 1))

    async def search_files(
        self, context: Context, text: str, path: str = ".", glob: str = "*"
    ) -> str:
        """Find lines that contain a text (no regex, any case) in a file or under a folder."""
        target = self.folder.readable(path)
        context.touch(target)
        if not target.exists():
            raise ToolError(f"{path} does not exist.")
        report, seen = await loop.in_thread(self._search, target, text.casefold(), glob)
        for found in seen:  # A file without a match today may have one tomorrow.
            context.touch(found)
        return report

    def _list(self, target: Path, glob: str) -> str:
        names = sorted(fnmatch.filter(os.listdir(target), glob))
        entries = [target / name for name in names[:LISTED_NAMES]]
        lines = [self._entry(entry) for entry in entries if self.folder.shows(entry)]
        if len(names) > LISTED_NAMES:
            lines.append(f"[{len(names) - LISTED_NAMES:,} more. Narrow the glob.]")
        return "\n".join(lines) or "[nothing]"

    def _entry(self, path: Path) -> str:
        real = real_path(path)
        if not self.folder.shows(real) or not real.exists():
            return f"{path.name} (a link that cannot be followed)"
        return f"{path.name}/" if real.is_dir() else f"{path.name} {real.stat().st_size}"

    def _search(self, target: Path, text: str, glob: str) -> tuple[str, list[Path]]:
        found = self._walk(target, glob) if target.is_dir() else [target]
        paths = list(itertools.islice(found, SEARCHED_FILES + 1))
        if len(paths) > SEARCHED_FILES:
            raise ToolError(f"That is over {SEARCHED_FILES:,} files. Narrow the path or the glob.")
        matches: list[str] = []
        seen, skipped = [], []
        for path in paths:
            if path.is_dir():
                seen.append(path)
            elif len(matches) <= MATCHES:
                try:
                    matches += itertools.islice(self._matches(path, text), MATCHES + 1)
                    seen.append(path)
                except (ToolError, OSError):
                    skipped.append(self.folder.name(path))
        lines = matches[:MATCHES] or ["[no match]"]
        if len(matches) > MATCHES:
            lines.append("[There are more matches. Narrow the search.]")
        if skipped:
            lines.append(f"[{len(skipped)} binary or large files not searched: {skipped[:5]}]")
        return "\n".join(lines), seen

    def _matches(self, path: Path, text: str) -> Iterator[str]:
        for number, line in enumerate(_lines(text_of(self.folder, path)), 1):
            if (at := line.casefold().find(text)) >= 0:
                yield f"{self.folder.name(path)}:{number}: {line[max(0, at - 100) : at + 200]}"

    def _walk(self, target: Path, glob: str) -> Iterator[Path]:
        """Yield each folder and each file that fits, less hidden and generated folders."""
        pattern = glob.removeprefix("**/")
        for parent, folders, files in os.walk(target):
            yield (here := Path(parent))
            folders[:] = sorted(n for n in folders if self._worth_searching(here / n))
            for name in sorted(files):
                spellings = [name, (here / name).relative_to(target).as_posix()]
                real = real_path(here / name)
                if fnmatch.filter(spellings, pattern) and self.folder.shows(real):
                    yield real

    def _worth_searching(self, path: Path) -> bool:
        generated = path.name in _GENERATED or (path / "pyvenv.cfg").exists()
        return not (generated or path.name.startswith(".")) and self.folder.shows(path)


def text_of(folder: Folder, path: Path) -> str:
    from bs4 import UnicodeDammit

    data = folder.read(path)
    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    if text is None or "\0" in text:
        raise ToolError(f"{folder.name(path)} is not a text file.")
    return text


def _lines(text: str) -> list[str]:
    """Split as an editor does: ``splitlines`` also breaks at form feeds, which shifts numbers."""
    ended = text.replace("\r\n", "\n").replace("\r", "\n")
    return ended.removesuffix("\n").split("\n") if text else []


def _page(lines: list[str], first: int, count: int) -> str:
    shown: list[str] = []
    room = READ_CHARACTERS
    for number, line in enumerate(lines[first - 1 : first - 1 + count], first):
        if shown and len(line) > room:
            break
        shown.append(f"{number}\t{limits.cut(line, READ_CHARACTERS)}")
        room -= len(shown[-1])
    if not shown:
        return f"[The file has {len(lines):,} lines.]"
    if (following := first + len(shown)) <= len(lines):
        shown.append(f"[{len(lines):,} lines in all. Go on with first_line={following}.]")
    return "\n".join(shown)
