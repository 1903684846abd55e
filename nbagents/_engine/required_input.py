"""A row's answer counts only if its worker had the row's files, and tools that work."""

from __future__ import annotations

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

        Without ``Sourced`` fields that cannot be seen, so any answer that would replace one counts.
        """
        for call in self._tools.unavailable.values():
            sourced = companions(task.schema.result_json if task.schema else None)
            lacks = any(result.get(name) in (None, []) for name in sourced)
            passing = call["unavailable"] == "for now"
            if (lacks and passing) or (task.replaces and (lacks or not sourced)):
                error = call["output"].removeprefix("Error: ")
                raise ToolOutage(f"tool failed: {call['name']}: {error[:600]}")
