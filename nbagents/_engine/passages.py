"""What a row's agents have read, as passages with the names by which an answer may cite them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from nbagents._core import pages
from nbagents._core.faults import MalformedAnswer
from nbagents._core.model import REPORT_TOOL, Part
from nbagents._core.schema import parse_answer
from nbagents._core.values import as_text, records_in
from nbagents._core.work import Task, ToolUse
from nbagents._documents.pdf import Pdf
from nbagents._engine import subagent_specs

_WRITTEN_BY_MODELS = (*subagent_specs.NAMES, REPORT_TOOL, "apply_patch", "spawn_agents_on_csv")
_LINE_NUMBER = re.compile(r"^\d+\t", re.MULTILINE)  # as read_file gives them
_URL = r"https?://[^\s\"'<>()\[\]]*[^\s\"'<>()\[\].,;:]"
_FILE = r"(?<![\w./\\-])[\w./\\-]+\.[A-Za-z]\w*"
_HEADING = re.compile(rf"{_URL}|^{_FILE}(?=:)")  # what a line of a search's output is from
_TAKES_ADDRESS = re.compile("url|uri|link|href|site|page|path|file|doc|source|command", re.I)
_ADDRESS = re.compile(f"{_URL}|{_FILE}")


class Passage(NamedTuple):
    """Some text that an agent has read."""

    source: str  # what a result calls it
    texts: Sequence[str]  # in each form in which it may be quoted
    other_names: Sequence[str] = ()  # that mean ``source``
    pictured: bool = False  # The model also saw words that are in no text.
    echoes: Sequence[str] = ()  # what the model sent to the tool, which may have repeated it


def of_row(task: Task) -> Iterator[Passage]:
    parts = (task.whole or task).parts or task.parts
    several = len({part.number for part in parts}) > 1
    for part in parts:
        label, texts = f"attachment {part.number or 1}", [*_attached(part)]
        pictured = bool(part.gaps()) if isinstance(part, Pdf) else part.kind != "text"
        # Rows with the same file under other names share an answer, so the column names it.
        source = f"{part.column}, {label}" if several else part.column
        names = label, f"attachment-{part.number or 1}.pdf", part.column
        yield Passage(source, texts, names, pictured)
        for name in {part.name, PurePath(part.name).name}:
            yield Passage(name, texts, (), pictured)
    for column, cell in task.cells.items():
        yield Passage(column, [*_texts(cell)], ("row", "the row", "the prompt"))


def of_output(output: str) -> Passage:
    """Return all of a tool's output, whoever wrote it."""
    return Passage("", [output, _LINE_NUMBER.sub("", output), *_texts(_parsed(output))])


def of_tool(use: ToolUse) -> Iterator[Passage]:
    arguments = _parsed(use.arguments)
    if use.name in (pages.FETCH, pages.SEARCH) and (shown := pages.Shown.read(use.output)):
        if shown.url:
            asked = arguments.get("url", "")
            query = [text for _, text in parse_qsl(asked.partition("?")[2])]
            yield Passage(shown.url, [shown.text], [asked], echoes=query)
    elif use.name == "read_file":
        path = arguments.get("path", use.name)
        yield Passage(path, [_LINE_NUMBER.sub("", use.output)], [use.name])
    elif use.name not in _WRITTEN_BY_MODELS:
        for name, texts in _named_parts(use, arguments):
            yield Passage(name, texts, echoes=[*_texts(arguments)])


def _named_parts(use: ToolUse, arguments: Any) -> Iterator[tuple[str, Sequence[str]]]:
    """Yield a tool's output under its name, and each part under an address that it gives that."""
    whole = of_output(use.output).texts
    yield use.name, whole
    named = arguments.items() if isinstance(arguments, dict) else ()
    places = " ".join(as_text(given) for name, given in named if _TAKES_ADDRESS.search(name))
    if len(asked := {*_ADDRESS.findall(places)}) == 1:
        yield min(asked), whole
    repeated = {*re.findall(_URL, use.arguments)} - asked
    yield from (part for part in _parts(use.output, whole) if part[0] not in repeated)


def _parts(output: str, whole: Sequence[str]) -> Iterator[tuple[str, Sequence[str]]]:
    """Yield each record under each of its strings, or else the lines under the address above."""
    value = _parsed(output)
    for record in records_in(value):
        inside = [as_text(record), *_texts(record)]
        yield from ((name, inside) for name in record.values() if isinstance(name, str))
    sections: list[tuple[list[str], list[str]]] = []
    for line in () if value else output.splitlines():
        if (names := _HEADING.findall(line)) or not sections:
            sections.append((names, []))
        sections[-1][1].append(line)
    alone = len({name for names, _ in sections for name in names}) == 1
    for names, lines in sections:
        yield from ((name, whole if alone else ["\n".join(lines)]) for name in names)


def _texts(value: Any) -> Iterator[str]:
    """Yield a value's text, and the strings inside it without JSON's escapes."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    else:
        yield as_text(value)


def _attached(part: Part) -> Iterator[str]:
    if part.kind != "url":
        yield part.text
    if isinstance(part, Pdf):  # A sentence may run on in any of these orders.
        yield from (text for page in part.content for text in page.other_orders)


def _parsed(text: str) -> Any:
    try:
        return parse_answer(text)
    except MalformedAnswer:
        return {}
