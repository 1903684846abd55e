"""Checking an answer's quotations and ``Sourced`` values against what its agents have read."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from urllib.parse import unquote

from nbagents._core import limits, pages
from nbagents._core.events import Event, history
from nbagents._core.faults import InvalidAnswer
from nbagents._core.quotations import comparable, occurrences
from nbagents._core.sourced import Claim
from nbagents._core.stated import unstated
from nbagents._core.work import Task, ToolUse
from nbagents._engine import passages
from nbagents._engine.passages import Passage

_UNCHECKED = " (unchecked)"  # after the source of words that only a picture shows
_PLACE = re.compile(r"([,( ]+(pages?|p\.|lines?) ?[\d-]+\)?|:\d+(-\d+)?)$", re.IGNORECASE)
_OCCURRENCES, _LISTED = 20, 8


class Read:
    """What one answer may rest on. ``prepared`` keeps texts from one answer to the next."""

    def __init__(
        self,
        task: Task,
        transcript: Sequence[Event],
        used: Callable[[], Sequence[ToolUse]],
        prepared: dict[str, str],
    ) -> None:
        self._task, self._transcript, self._used, self._prepared = task, transcript, used, prepared

    @functools.cached_property
    def _passages(self) -> list[Passage]:
        of_tools = itertools.chain.from_iterable(map(passages.of_tool, self._used()))
        return [*passages.of_row(self._task), *of_tools]

    def check_quotation(self, quotation: str) -> None:
        """A ``Quote`` names no source, so it may be from anything that the agent was shown."""
        results = (e.data for e in history(self._transcript) if e.kind == "tool_result")
        own = [passages.of_output(one["output"]) for one in results if not one.get("failed")]
        shown, wanted = [*passages.of_row(self._task), *own], comparable(quotation)
        if not (wanted and any(one.pictured or any(self._found(wanted, one)) for one in shown)):
            raise InvalidAnswer(
                f"the quotation {quotation[:200]!r} occurs neither in the row nor in a "
                "tool's result; copy it word for word"
            )

    def source_of(self, claim: Claim) -> str:
        """Return the name of a value's source for the result, or raise ``InvalidAnswer``."""
        said = (claim.given["source"] or "").strip().removesuffix(_UNCHECKED)
        quote = comparable(claim.given["quote"] or "")
        if not (said and quote):
            raise InvalidAnswer("a value needs its source and a quote")
        if len(quote) > limits.QUOTE_CHARACTERS:
            raise InvalidAnswer("the quote is too long; give only the words that state the value")
        named = self._named(said) or self._named(_PLACE.sub("", said))
        if not named:
            raise InvalidAnswer(self._unread(said))
        problem = f"the quote {quote[:200]!r} is not in {said[:200]}; copy it word for word"
        for passage in named:
            for words, around in itertools.islice(self._found(quote, passage), _OCCURRENCES):
                if not (found := _unsupported(claim, words, around, passage.echoes)):
                    return passage.source
                problem = found
        for passage in (passage for passage in named if passage.pictured):
            if not (found := _unsupported(claim, quote, "", ())):
                return passage.source + _UNCHECKED
            problem = found
        raise InvalidAnswer(problem)

    def _named(self, said: str) -> list[Passage]:
        name = _spelling(said)
        return [p for p in self._passages if name in map(_spelling, (p.source, *p.other_names))]

    def _unread(self, said: str) -> str:
        problem = f"you have not read the source {said[:200]!r}"
        shown = filter(None, (pages.Shown.read(use.output) for use in self._used()))
        if any(_spelling(link.url) == _spelling(said) for one in shown for link in one.links):
            return f"{problem}; open it with {pages.FETCH} first"
        firsts = (next(passages.of_tool(use), None) for use in reversed(self._used()))
        names = [passage.source for passage in firsts if passage]
        names += [p.other_names[0] for p in passages.of_row(self._task) if p.other_names]
        return f"{problem}; name one of {[*dict.fromkeys(names)][:_LISTED]}"

    def _found(self, wanted: str, passage: Passage) -> Iterator[tuple[str, str]]:
        for text in passage.texts:
            if text not in self._prepared:
                self._prepared[text] = comparable(text)
            yield from occurrences(wanted, self._prepared[text])


def _unsupported(claim: Claim, quote: str, around: str, echoes: Sequence[str]) -> str | None:
    for phrase in map(comparable, echoes):
        if quote in phrase:
            return "the quote only repeats what you sent to the tool"
        quote, around = quote.replace(phrase, "…"), around.replace(phrase, "…")
    return next(filter(None, (unstated(value, quote, around) for value in claim.scalars)), None)


def _spelling(name: str) -> str:
    """Return what the usual ways to write one address, path or name have in common."""
    name = name.strip(" <>[]`\"'").replace("\\", "/")
    if found := re.match(r"https?://([^#]*)", name, re.IGNORECASE):
        name = unquote(found[1])
    return name.removeprefix("./").rstrip("/").casefold()
