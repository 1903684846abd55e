"""Create, edit and delete the workspace's files."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from nbagents._core import loop
from nbagents._core.faults import ToolError
from nbagents._core.work import Context, Permission
from nbagents._tools.built_in import BuiltIn
from nbagents._tools.consent import require
from nbagents._tools.diff import diff
from nbagents._tools.folder import Folder


@dataclass(frozen=True)
class Patch(BuiltIn):
    """The tool that creates, edits and deletes files."""

    folder: Folder
    names = ("apply_patch",)

    async def apply_patch(
        self, context: Context, path: str, old: str = "", new: str = "", delete: bool = False
    ) -> str:
        """Replace the one occurrence of `old` in a file with `new`. Without `old`, create it."""
        target = self.folder.writable(path)
        if delete and (self.folder.root / path).is_symlink():
            raise ToolError(f"{path} is a link. Remove it with a shell command.")
        context.touch(target)
        name, before = self.folder.name(target), self._text(target)
        after = _edited(name, before, old, new, delete)
        verb = "Delete" if delete else "Create" if before is None else "Edit"
        change = await loop.in_thread(diff, name, before, after)
        routine = context.profile.sandbox != "read-only"
        scope = f"every request to {verb.lower()} a file in the workspace"
        await require(context, Permission("patch", f"{verb} {name}", change, scope, routine))
        # Another row may have edited the file meanwhile. Nothing is awaited from here on.
        now = self._text(target)
        if delete and now != before:
            raise ToolError(f"{name} has changed since you asked. Read it again.")
        after = _edited(name, now, old, new, delete)
        if after is None:
            self.folder.remove(target)
        else:
            self.folder.write(target, after.encode())
        return f"Done: {verb.lower()} {name}."

    def _text(self, path: Path) -> str | None:
        """Return a file with its byte-order mark and line ends, or None if there is none."""
        if not path.exists():
            return None
        if not os.access(path, os.W_OK):
            raise ToolError(f"{self.folder.name(path)} is read-only.")
        try:
            return self.folder.read(path).decode()
        except UnicodeDecodeError:
            name = self.folder.name(path)
            raise ToolError(f"{name} is not UTF-8 text. Change it with a shell command.") from None


def _edited(name: str, text: str | None, old: str, new: str, delete: bool) -> str | None:
    if text is None and (old or delete):
        raise ToolError(f"{name} does not exist.")
    if delete:
        return None
    if not old:
        if text:
            raise ToolError(f"{name} exists. Give the text to replace as `old`.")
        return new
    text = text or ""
    if text.count("\r\n") * 2 > text.count("\n"):  # The model read the lines without their \r.
        old, new = (part.replace("\r\n", "\n").replace("\n", "\r\n") for part in (old, new))
    if (count := text.count(old)) != 1:
        advice = "Add the lines around it" if count else "Copy it exactly, without line numbers"
        raise ToolError(f"`old` occurs {count} times in {name}. {advice}.")
    return text.replace(old, new)
