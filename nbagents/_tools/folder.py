"""The workspace's folder, and the paths in it that an agent may read or write."""

from __future__ import annotations

import os
import stat
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from nbagents._core.busy_files import retried
from nbagents._core.faults import ToolError
from nbagents._core.work import Query
from nbagents._tools import credentials

PROTECTED = (".git", ".codex", ".agents")
FILE_BYTES = 10_000_000
USUAL_STORE = ".nbagents"


@dataclass(frozen=True)
class Folder:
    """The workspace's folder, less its store and its credentials, as the file tools may reach it.

    Both paths are resolved. So are those that ``read``, ``write`` and ``remove`` take.
    """

    root: Path
    store: Path

    @property
    def hidden(self) -> set[Path]:
        return {self.store, self.root / USUAL_STORE}

    @property
    def protected(self) -> set[Path]:
        """What a later job or the user's own Python would obey, outside any sandbox."""
        paths = [*(self.root / name for name in PROTECTED), Path(sys.prefix)]
        return {real for real in map(real_path, paths) if self.root in real.parents}

    def shows(self, path: Path) -> bool:
        if not path.is_relative_to(self.root):
            return False
        return USUAL_STORE not in self._names(path) and not _within(path, self.store)

    def holds_credentials(self, path: Path) -> bool:
        """Unlike ``shows``, this may open the file."""
        return credentials.held_in(path, self.root)

    def readable(self, given: str | Path) -> Path:
        path = real_path(self.root / given)
        if not path.is_relative_to(self.root):
            raise ToolError(f"{given} is outside the workspace.")
        if not self.shows(path):
            raise ToolError(f"{given} is in the job store, which agents cannot see.")
        if self.holds_credentials(self.root / given):
            raise ToolError(credentials.refusal(given))
        return path

    def writable(self, given: str) -> Path:
        path = self.readable(given)
        if self._names(path) & set(PROTECTED) or any(_within(path, p) for p in self.protected):
            raise ToolError(f"{given} is read-only for agents.")
        return path

    def name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def query(
        self, kind: Literal["search", "list", "names"], path: Path, glob: str = "*", text: str = ""
    ) -> Query:
        return Query(kind, self.name(path), glob, text, store=str(self.store))

    def _names(self, path: Path) -> set[str]:
        names = {part.casefold() for part in path.relative_to(self.root).parts}
        if sys.platform == "win32":  # It takes ".git." and ".git:stream" for ".git".
            names = {name.partition(":")[0].rstrip(". ") for name in names}
        return names

    def read(self, path: Path) -> bytes:
        if not path.is_file():  # Opening a pipe or a device could block for ever.
            kind = "is no regular file" if path.exists() else "does not exist"
            raise ToolError(f"{self.name(path)} {'is a folder' if path.is_dir() else kind}.")
        with self._beside(path) as (parent, name):
            handle = retried(os.open, name, os.O_RDONLY | _NO_LINK, dir_fd=parent)
        with open(handle, "rb") as file:
            if (size := os.fstat(handle).st_size) > FILE_BYTES:
                raise ToolError(
                    f"{self.name(path)} has {size:,} bytes, over the limit of {FILE_BYTES:,}. "
                    "Use a shell command such as head or grep."
                )
            return file.read(FILE_BYTES)

    def write(self, path: Path, content: bytes) -> None:
        """Replace a file in one step, so that another row never reads half of it."""
        with self._beside(path, create=True) as (parent, name):
            draft = Path(name).with_name(f".{uuid.uuid4().hex}.tmp")
            try:
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | _NO_LINK
                with open(os.open(draft, flags, 0o666, dir_fd=parent), "wb") as file:
                    file.write(content)
                    if parent is not None and path.exists():
                        os.fchmod(file.fileno(), stat.S_IMODE(path.stat().st_mode) & 0o777)
                retried(os.replace, draft, name, src_dir_fd=parent, dst_dir_fd=parent)
            finally:
                with suppress(OSError):
                    retried(os.unlink, draft, dir_fd=parent)

    def remove(self, path: Path) -> None:
        with self._beside(path) as (parent, name):
            retried(os.unlink, name, dir_fd=parent)

    @contextmanager
    def _beside(self, path: Path, *, create: bool = False) -> Iterator[tuple[int | None, str]]:
        """Open a path's parent without following links.

        Another row's command may have swapped a folder for a link since the path was checked.
        """
        if os.open not in os.supports_dir_fd:  # Windows
            if create:
                path.parent.mkdir(parents=True, exist_ok=True)
            yield None, str(path)
            return
        parent = os.open(self.root, os.O_RDONLY)
        try:
            for part in path.relative_to(self.root).parts[:-1]:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(part, dir_fd=parent)
                inner = os.open(part, os.O_DIRECTORY | _NO_LINK, dir_fd=parent)
                os.close(parent)
                parent = inner
            yield parent, path.name
        finally:
            os.close(parent)


if sys.platform == "win32":
    _NO_LINK = os.O_BINARY
else:
    _NO_LINK = os.O_NOFOLLOW | os.O_NONBLOCK


def real_path(path: Path) -> Path:
    """Unlike ``Path.resolve``, this does not raise on a loop of links."""
    return Path(os.path.realpath(path))


def _within(path: Path, folder: Path) -> bool:
    """Letter case is ignored, as some file systems ignore it."""
    return f"{path}{os.sep}".casefold().startswith(f"{folder}{os.sep}".casefold())
