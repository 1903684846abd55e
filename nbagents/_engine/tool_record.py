"""What a row's tool calls show: which of them looked at a file, and which tools are broken.

It is read from events, so it holds for every backend, for sub-agents and for stored transcripts.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from nbagents._core.events import Event, history
from nbagents._core.model import REPORT_TOOL
from nbagents._core.values import Json, dumps
from nbagents._core.work import ToolUse
from nbagents._tools import failures

_READERS = ("read_file", "search_files", "apply_patch", "shell")
_OURS = {*_READERS, "list_files", "ask_user", "load_skill", "send_input", REPORT_TOOL}
_OURS |= {"spawn_agent", "wait_agent", "close_agent", "resume_agent", "spawn_agents_on_csv"}
_RAN = re.compile(r"Exit code (?!12[67]\b)-?\d+")  # grep exits with 1 when nothing matches.
_NOT_OPENED = re.compile(r"^\S+: .*: (No such file or directory|Permission denied)$", re.MULTILINE)
_READS_NOTHING = re.compile(r'"command": ?"(\S+ -l?c .?)?(ls|pwd|echo|true)\b[^|;&$<>`]*$')
_SHORT_OUTPUT = 500  # characters, in which a complaint is the command's own and not a file's text


class ToolRecord:
    """The tool calls of one row's agents."""

    __slots__ = ("_arguments", "broken", "since", "unavailable", "worked")

    def __init__(self) -> None:
        self._arguments: dict[str, str] = {}
        self.worked: list[ToolUse] = []
        self.since = 0  # the first of those that the conversation under way has made
        self.broken: dict[str, str] = {}  # the error of each tool whose last call broke
        self.unavailable: dict[str, Json] = {}  # the result of each such call, by its arguments

    def take(self, event: Event) -> None:
        data = event.data
        if event.kind == "tool_call":
            self._arguments[data["id"]] = data["arguments"]
        elif event.kind == "tool_result":
            arguments = self._arguments.pop(data["id"], "")
            self.unavailable.pop(arguments, None)
            if "unavailable" in data:
                self.unavailable[arguments] = data
            elif is_breakage(data):
                self.broken[data["name"]] = data["output"].removeprefix("Error: ")
            elif _worked(data, arguments):
                self.worked.append(ToolUse(data["name"], arguments, data["output"]))
                self.broken.pop(data["name"], None)

    def looked(self, named: Sequence[Path]) -> bool:
        """Say if a call has looked at any file. A tool of the user's counts for a named one."""
        return any(
            name in _READERS
            or (name == "list_files" and any(map(os.path.isdir, named)))
            or (name not in _OURS and any(_names(arguments, path) for path in named))
            for name, arguments, _ in self.worked[self.since :]
        )

    @property
    def may_have_read(self) -> bool:
        """Whether a call may have looked at a file, whichever the row names."""
        return any(name in _READERS or name not in _OURS for name, *_ in self.worked)

    def given(self, path: Path, *, shell: bool) -> bool:
        """Say if a tool of the user's, or with ``shell`` a command, has worked on this file."""
        return any(
            (name not in _OURS or (shell and name == "shell")) and _names(arguments, path)
            for name, arguments, _ in self.worked
        )


def uses_in(transcript: Sequence[Event]) -> list[ToolUse]:
    record = ToolRecord()
    for event in history(transcript):
        record.take(event)
    return record.worked


def is_breakage(result: Json) -> bool:
    if not result.get("failed") or result["name"] in _OURS:
        return False
    return (
        bool(result["broken"]) if "broken" in result else failures.shows_breakage(result["output"])
    )


def _worked(result: Json, arguments: str) -> bool:
    if result["name"] != "shell":
        return not result.get("failed")
    output = result["output"]
    complains = len(output) < _SHORT_OUTPUT and _NOT_OPENED.search(output)
    return bool(_RAN.match(output)) and not (complains or _READS_NOTHING.search(arguments))


def _names(arguments: str, path: Path) -> bool:
    return path.name in arguments or dumps(path.name)[1:-1] in arguments
