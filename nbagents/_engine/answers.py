"""Validating a worker's answers, and how many chances it gets."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from nbagents._core.answer_text import decode
from nbagents._core.events import Emitter, Event
from nbagents._core.faults import InvalidAnswer, MalformedAnswer, RowFault
from nbagents._core.model import REPORT_TOOL
from nbagents._core.schema import parse_answer
from nbagents._core.values import Json, encodable
from nbagents._core.work import Task, ToolUse
from nbagents._engine.evidence import Read

# An answer that is not JSON is more often the server's slip than the model's, so it gets more.
_REPAIRS, _MALFORMED_REPAIRS = 3, 6
_NOTES = 20


class AnswerValidator:
    """The check on the answers to one task, with the count of repairs that they have had."""

    def __init__(
        self,
        task: Task,
        transcript: Sequence[Event],
        emit: Emitter,
        used: Callable[[], Sequence[ToolUse]],
        prepared: dict[str, str],
    ) -> None:
        self._used, self._prepared = used, prepared
        self._task, self._transcript, self._emit = task, transcript, emit
        self._invalid = self._malformed = 0

    def check(self, answer: str | Json) -> Json:
        try:
            return self._result(answer)
        except InvalidAnswer as problem:
            malformed = isinstance(problem, MalformedAnswer)
            self._malformed += malformed
            self._invalid += not malformed
            if self._invalid > _REPAIRS or self._malformed > _MALFORMED_REPAIRS:
                raise RowFault(f"invalid answer: {problem}") from None
            raise InvalidAnswer(f"That answer was not accepted: {problem}. Answer again.") from None

    def check_once(self, answer: Json) -> Json:
        try:
            return self._result(answer)
        except InvalidAnswer as problem:
            raise RowFault(f"invalid answer: {problem}") from None

    def _result(self, answer: str | Json) -> Json:
        schema = self._task.schema
        if schema is None:
            if isinstance(answer, str) and not answer.strip():
                raise InvalidAnswer("the answer is empty")
            return {"result": encodable(answer.strip())} if isinstance(answer, str) else answer
        if not isinstance(answer, str):
            self._refuse_repeated_keys()
        notes: list[str] = []
        read = Read(self._task, self._transcript, self._used, self._prepared)
        result = schema.read(answer, self._task.cells, notes, read)
        if notes:
            self._emit("mended", text=encodable("\n".join([*dict.fromkeys(notes)][:_NOTES])))
        return result

    def _refuse_repeated_keys(self) -> None:
        """A report comes parsed, so only its call's text shows a key that was given twice."""
        for event in self._transcript[-1:]:
            if event.kind == "tool_call" and event.data["name"] == REPORT_TOOL:
                parse_answer(event.data["arguments"], decode)
