"""List, read and search the workspace's files."""

from __future__ import annotations

import dataclasses
import fnmatch
import os
from dataclasses import dataclass
from pathlib import Path

from nbagents._core import limits, loop
from nbagents._core.faults import ToolError
from nbagents._core.work import Context, Query
from nbagents._documents.loading import is_pdf
from nbagents._tools import pdf_text
from nbagents._tools.built_in import BuiltIn
from nbagents._tools.findings import MATCHES, SingleUseFinder, lines_of, text_and_notice
from nbagents._tools.folder import Folder, real_path

READ_CHARACTERS = 50_000
LISTED_NAMES = 1_000


@dataclass(frozen=True)
class Files(BuiltIn):
    """The tools that list, read and search files."""

    folder: Folder
    names = ("list_files", "read_file", "search_files")

    async def list_files(self, context: Context, path: str = ".", glob: str = "*") -> str:
        """List one folder of the workspace, with sizes in bytes."""
        target = self.folder.readable(path)
        if not target.is_dir():
            context.touch(target)
            raise ToolError(f"{path} is not a folder.")
        await note_listing(context, self.folder, self.folder.query("list", target, glob))
        return await loop.in_thread(self._list, target, glob)

    async def read_file(
        self, context: Context, path: str, first_line: int = 1, lines: int = 2000
    ) -> str:
        """Read a text file or a PDF, with line numbers."""
        try:
            target = self.folder.readable(path)
            context.touch(target)
            whole, notice, gap = await loop.in_thread(self._read, target)
        except (ToolError, OSError) as error:
            if not os.path.isdir(self.folder.root / path):
                context.unread(path, str(error))
            raise
        if gap:
            context.unread(path, gap)
        page = _page(whole, max(first_line, 1), max(lines, 1))
        return f"{page}\n[{notice}]" if notice else page

    async def search_files(
        self, context: Context, text: str, path: str = ".", glob: str = "*"
    ) -> str:
        """Find lines that contain a text (no regex, any case) in a file or under a folder."""
        target = self.folder.readable(path)
        if not target.exists():
            context.touch(target)
            raise ToolError(f"{path} does not exist.")
        query = self.folder.query("search", target, glob, text.casefold())
        report, query, findings = await loop.in_thread(self._search, target, query)
        context.found(query, findings)
        return report

    def _read(self, target: Path) -> tuple[list[str], str | None, str | None]:
        """Return a file's lines, a notice of an assumed encoding, and one of pages left out."""
        data = self.folder.read(target)
        if data.startswith(b"%PDF-") or (target.suffix.lower() == ".pdf" and is_pdf(data)):
            text, gap = pdf_text.read(data, self.folder.name(target))
            return lines_of(text), None, gap
        text, notice = text_and_notice(self.folder, target)
        return lines_of(text), notice, None

    def _list(self, target: Path, glob: str) -> str:
        names = sorted(fnmatch.filter(os.listdir(target), glob))
        entries = [target / name for name in names[:LISTED_NAMES]]
        shown = filter(self.folder.shows, entries)
        lines = [self._entry(path) for path in shown if not self.folder.holds_credentials(path)]
        if len(names) > LISTED_NAMES:
            lines.append(f"[{len(names) - LISTED_NAMES:,} more. Narrow the glob.]")
        return "\n".join(lines) or "[nothing]"

    def _entry(self, path: Path) -> str:
        real = real_path(path)
        if not self.folder.shows(real) or not real.exists():
            return f"{path.name} (a link that cannot be followed)"
        return f"{path.name}/" if real.is_dir() else f"{path.name} {real.stat().st_size}"

    def _search(self, target: Path, query: Query) -> tuple[str, Query, dict[str, str]]:
        finder = SingleUseFinder(self.folder)
        matches: list[str] = []
        skipped = []
        findings: dict[str, str] = {}
        for path in finder.searched(target, query.glob):
            try:
                matches += (found := finder.matches(path, query.text))
                findings |= finder.matched(query, path, found)
            except (ToolError, OSError):
                skipped.append(self.folder.name(path))
            if len(matches) > MATCHES:
                query = dataclasses.replace(query, last=self.folder.name(path))
                break
        lines = matches[:MATCHES] or ["[no match]"]
        if len(matches) > MATCHES:
            lines.append("[There are more matches. Narrow the search.]")
        if skipped:
            lines.append(f"[{len(skipped)} binary or large files not searched: {skipped[:5]}]")
        return "\n".join(lines), query, findings


async def note_listing(context: Context, folder: Folder, query: Query) -> None:
    """Have a result depend on what a folder holds. Of a large one, only the names count."""
    findings = await loop.in_thread(SingleUseFinder(folder).findings, query)
    if len(findings) > LISTED_NAMES:
        context.touch(folder.root / query.path)
    else:
        context.found(query, findings)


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
