"""Validating a worker's answers, and how many chances it gets."""

from __future__ import annotations

import re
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
from nbagents._documents.pdf import Pdf

# An answer that is not JSON is more often the server's slip than the model's, so it gets more.
_REPAIRS, _MALFORMED_REPAIRS = 3, 6
_NOTES = 20
_PLAIN_PUNCTUATION = str.maketrans("‘’“”–—‐", "''\"\"---")
_SOFT = "\xad"  # a hyphen that may only be there because a line ended
_BROKEN = re.compile(rf"(?<=\w)(?:-[ \t\r]*[\n\f]|{_SOFT})\s*(?=\w)")
_UNSPACED = "[\u0e00-\u0e7f\u3001-\u30ff\u3400-\u9fff]"  # Thai, Japanese and Chinese
_WRAPPED = re.compile(f"(?<={_UNSPACED}) | (?={_UNSPACED})")
_LINE_NUMBER = re.compile(r"^\d+\t", re.MULTILINE)  # as read_file gives them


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
            sources, pictured = self._comparable_sources(), self._has_pictures()
            for quotation in quotations:
                wanted = _comparable(quotation)
                if not wanted or not (pictured or _occurs(wanted, sources)):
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

    def _has_pictures(self) -> bool:
        """Say if the model saw words that are in no text, so that no quotation can be refuted."""
        parts = self._task.parts or (self._task.whole or self._task).parts
        return any(part.gaps() if isinstance(part, Pdf) else part.kind != "text" for part in parts)

    def _comparable_sources(self) -> list[str]:
        """The parts of a long row all quote one document, which is prepared once."""
        for text in (texts := list(self._sources())):
            if text not in self._prepared:
                self._prepared[text] = _comparable(text)
        return [self._prepared[text] for text in texts]

    def _sources(self) -> Iterator[str]:
        for cell in self._task.cells.values():
            yield from _texts(cell)
        for part in (self._task.whole or self._task).parts:
            if part.kind != "url":
                yield part.text
            if isinstance(part, Pdf):  # A sentence may run on in any of these orders.
                yield from (text for page in part.content for text in page.other_orders)
        results = (e.data for e in history(self._transcript) if e.kind == "tool_result")
        outputs = [result["output"] for result in results if not result.get("failed")]
        for output in outputs:
            yield output
            yield _LINE_NUMBER.sub("", output)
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
    text = _BROKEN.sub(_SOFT, unicodedata.normalize("NFKC", text).translate(_PLAIN_PUNCTUATION))
    return _WRAPPED.sub("", " ".join(text.split()))


def _occurs(wanted: str, sources: Sequence[str]) -> bool:
    """A word that is broken over two lines may be quoted with its hyphen or without."""
    if any(wanted in source for source in sources):
        return True
    if not (broken := [source for source in sources if _SOFT in source or _SOFT in wanted]):
        return False
    pattern = re.compile(
        "".join(
            f"(?:- ?|{_SOFT})" if piece[0] in f"-{_SOFT}" else _whole_or_broken(piece)
            for piece in re.findall(r"- ?|[^\W\d]+|.", wanted)
        )
    )
    return any(map(pattern.search, broken))


def _whole_or_broken(word: str) -> str:
    return f"{_SOFT}?".join(map(re.escape, word))
