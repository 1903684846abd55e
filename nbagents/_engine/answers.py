"""Validating a worker's answers, and how many chances it gets."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

from nbagents._core.answer_text import decode
from nbagents._core.events import Emitter, Event, history
from nbagents._core.faults import InvalidAnswer, MalformedAnswer, RowFault
from nbagents._core.model import REPORT_TOOL
from nbagents._core.schema import parse_answer
from nbagents._core.values import Json, as_text, encodable
from nbagents._core.work import Task

# An answer that is not JSON is more often the server's slip than the model's, so it gets more.
_REPAIRS, _MALFORMED_REPAIRS = 3, 6
_NOTES = 20
_PLAIN_PUNCTUATION = str.maketrans("‘’“”–—", "''\"\"--")


class AnswerValidator:
    """The check on the answers to one task, with the count of repairs that they have had."""

    def __init__(
        self, task: Task, transcript: Sequence[Event], emit: Emitter, prepared: dict[str, str]
    ) -> None:
        self._prepared = prepared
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
        result, quotations = schema.read(answer, self._task.cells, notes)
        if quotations:
            sources = self._comparable_sources()
            for quotation in quotations:
                wanted = _comparable(quotation)
                if not wanted or not any(wanted in source for source in sources):
                    raise InvalidAnswer(
                        f"the quotation {quotation[:200]!r} occurs neither in the row nor in a "
                        "tool's result; copy it word for word"
                    )
        if notes:
            self._emit("mended", text=encodable("\n".join([*dict.fromkeys(notes)][:_NOTES])))
        return result

    def _refuse_repeated_keys(self) -> None:
        """A report comes parsed, so only its call's text shows a key that was given twice."""
        for event in self._transcript[-1:]:
            if event.kind == "tool_call" and event.data["name"] == REPORT_TOOL:
                parse_answer(event.data["arguments"], decode)

    def _comparable_sources(self) -> list[str]:
        """The parts of a long row all quote one document, which is prepared once."""
        for text in (texts := list(self._sources())):
            if text not in self._prepared:
                self._prepared[text] = _comparable(text)
        return [self._prepared[text] for text in texts]

    def _sources(self) -> Iterator[str]:
        for cell in self._task.cells.values():
            yield from _texts(cell)
        yield from (
            part.text for part in (self._task.whole or self._task).parts if part.kind != "url"
        )
        results = (e.data for e in history(self._transcript) if e.kind == "tool_result")
        outputs = [result["output"] for result in results if not result.get("failed")]
        if (whole := self._task.whole) and whole.split:
            outputs += whole.split.quoted
        for output in outputs:
            yield output
            try:
                yield from _texts(parse_answer(output))
            except MalformedAnswer:
                continue


def _texts(value: Any) -> Iterator[str]:
    """Yield a value's text, and the strings inside it without JSON's escapes."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    else:
        yield as_text(value)


def _comparable(text: str) -> str:
    """Line breaks and the curl of quotation marks are not part of what was said."""
    return " ".join(unicodedata.normalize("NFKC", text).translate(_PLAIN_PUNCTUATION).split())
