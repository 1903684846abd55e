"""A row's answer counts only if its worker had the row's files, and tools that work."""

from __future__ import annotations

import json
from pathlib import Path

from nbagents._core.faults import InvalidAnswer, RowFault, ToolOutage
from nbagents._core.sourced import companions
from nbagents._core.unread_files import FAILURE
from nbagents._core.values import Json
from nbagents._core.work import Task
from nbagents._engine import named_files
from nbagents._engine.dependencies import Dependencies
from nbagents._engine.tool_record import ToolRecord

_LISTED = 3


class RequiredInput:
    """The check on one conversation of a row's worker."""

    def __init__(
        self, files: Dependencies, tools: ToolRecord, folder: Path, *, writes: bool
    ) -> None:
        self._files, self._tools, self._folder, self._writes = files, tools, folder, writes
        self._reminded = False

    def check(self) -> None:
        """Raise a fault that ends the row, or once an ``InvalidAnswer`` that reminds the worker."""
        files, tools = self._files, self._tools
        for name, error in tools.broken.items():
            raise ToolOutage(f"tool failed: {name}: {error[:600]}")
        blind = files.inputs and not tools.looked(files.inputs)
        named = ", ".join(named_files.name_of(p, self._folder) for p in files.inputs[:_LISTED])
        if blind and not (self._reminded or files.tried_input):
            self._reminded = True
            raise InvalidAnswer(
                f"You have not looked at any file. Use your tools on {named}, then answer again."
            )
        if causes := files.unread_inputs(tools, writes=self._writes):
            raise RowFault(FAILURE + " ".join(causes[:_LISTED]))
        if blind:
            raise RowFault(
                f"{FAILURE}the worker answered without looking at {named}, even after a reminder. "
                'Use a model that calls tools, attachments=, or for the name alone role="default".'
            )

    def check_found(self, task: Task, result: Json) -> None:
        """Refuse "not found" from a worker that was kept from a page where it might be.

        A page that may stay closed counts only against a value of the earlier answer. A plain
        field may say "not found" in words, which code cannot tell from a value.
        """
        for call in self._tools.unavailable.values():
            sourced = companions(task.schema.result_json if task.schema else None).keys()
            plain_replaced = task.replaces is not None and not sourced
            if passing := call["unavailable"] == "for now":
                doubtful = plain_replaced or not sourced <= _found(result)
            else:
                blind = all(use.name != call["name"] for use in self._tools.worked)
                lost = _found(json.loads(task.replaces or "{}")) - _found(result)
                doubtful = bool(lost) or (plain_replaced and blind)
            if doubtful:
                error = call["output"].removeprefix("Error: ")
                fault = ToolOutage if passing else RowFault
                raise fault(f"tool failed: {call['name']}: {error[:600]}")


def _found(result: Json) -> set[str]:
    return {name for name, value in result.items() if value not in (None, [])}
