"""The file of ``job.save_answers``: JSON Lines in sorted order, with no input.

A line stands alone and has its own checksum, so that git can show and merge changes. The names of
the first keys put the lines in order: the header, questions, steps, tasks, and the mark of the end.
"""

from __future__ import annotations

import contextlib
import datetime as dt
import json
import os
import sqlite3
import uuid
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, NoReturn

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from nbagents._core.busy_files import discard, retried
from nbagents._core.errors import AgentsError
from nbagents._core.values import Json, dumps

_FORMAT = 1
_START, _CHECK = '{"answers":"nbagents",', ',"check":"%08x"}'
_CHECK_SIZE = len(_CHECK % 0)

Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
QuestionId = Annotated[str, Field(pattern=r"^[0-9a-f]{8}$")]


class _Line(BaseModel):
    model_config = ConfigDict(strict=True)


class Header(_Line):
    """``defaults`` has the store's default models, where those gave the answers."""

    answers: Literal["nbagents"] = "nbagents"
    format: int = _FORMAT
    defaults: dict[str, str] = {}


class Question(_Line):
    """What some answers share. ``lock`` holds the key of the tasks of short rows."""

    question: QuestionId
    model: str
    identity: Digest
    instruction: Digest
    parts: dict[str, str]
    lock: Json | None = None


class Step(_Line):
    """What a verb worked out about a whole table, such as a cascade's decision."""

    step: QuestionId
    name: str
    value: Json


class Task(_Line):
    """One answer, under its question's id and its task's digest."""

    task: Annotated[str, Field(pattern=r"^[0-9a-f]{8} [0-9a-f]{32}$")]
    answer: Json
    time: dt.datetime
    files: dict[str, str] | None = None
    extra: Json | None = None


class _End(_Line):
    whole: Literal[True] = True


Line = Header | Question | Step | Task
_KINDS: dict[str, type[_Line]] = {
    next(iter(kind.model_fields)): kind for kind in (Header, Question, Step, Task, _End)
}


def write(path: Path, lines: Iterable[Line]) -> None:
    """Write the file whole or not at all. Of two lines for one task, the later stays."""
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        _refuse_other_file(path)
        with (
            draft.open("w", encoding="utf-8", newline="\n") as file,
            contextlib.closing(sqlite3.connect("")) as db,  # which sorts more than fits in memory
        ):
            db.execute("CREATE TABLE lines (name PRIMARY KEY, text) WITHOUT ROWID")
            db.executemany("REPLACE INTO lines VALUES (?, ?)", map(_named, lines))
            for (text,) in db.execute("SELECT text FROM lines ORDER BY name"):
                file.write(_checked(text))
            file.write(_checked(_End().model_dump_json()))
            file.flush()
            os.fsync(file.fileno())
        retried(draft.replace, path)
    except (OSError, sqlite3.Error) as error:
        cause = getattr(error, "strerror", None) or error
        raise AgentsError(f"Cannot write {path}: {cause}.") from None
    finally:
        discard(draft)


def _refuse_other_file(path: Path) -> None:
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        if (start := file.read(1000)) and _START.encode() not in start:
            raise AgentsError(f"{path} is not a file of answers. Delete it, or choose another.")


def _named(line: Line) -> tuple[str, str]:
    text = line.model_dump_json(exclude_none=True)
    return text[: text.index('",') + 1] if isinstance(line, Task) else text, text


def _checked(text: str) -> str:
    return text[:-1] + _CHECK % zlib.crc32(text[:-1].encode()) + "\n"


def read(path: Path) -> Iterator[Line]:
    """Yield the lines, and raise at the first sign of damage. Only the end proves it whole."""
    number, ended, questions = 0, False, set[str]()

    def damaged(cause: str) -> NoReturn:
        raise AgentsError(
            f"{path} is damaged, and nothing was loaded: {cause}. Restore it from git, or save it "
            "again. To change an answer, use job.correct()."
        )

    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, text in enumerate(map(str.strip, file), 1):
                if number == 1 and not text.startswith(_START):
                    break
                if not text:
                    continue
                if _checked(text[: 1 - _CHECK_SIZE]) != text + "\n":
                    damaged(f"line {number:,} was changed or cut, or is a conflict of git's")
                line: Any = _KINDS[text[2 : text.index('"', 2)]].model_validate_json(text)
                if isinstance(line, Header) and line.format > _FORMAT:
                    raise AgentsError(f"{path} was written by a newer nbagents. Upgrade.")
                if isinstance(line, Question):
                    questions.add(line.question)
                elif isinstance(line, Step | Task):
                    dumps(line.value if isinstance(line, Step) else [line.answer, line.extra])
                    if (line.step if isinstance(line, Step) else line.task[:8]) not in questions:
                        damaged(f"the question of line {number:,} is missing")
                if not (ended := isinstance(line, _End)):
                    yield line
    except OSError as error:
        raise AgentsError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValidationError, KeyError, ValueError):
        if number > 1:
            damaged(f"line {number:,} cannot be read")
    if not ended and number > 1:
        damaged("its end is missing")
    if not ended:
        raise AgentsError(
            f"{path} is damaged or is not a file of job.save_answers(), and nothing was loaded."
        )


def task(name: str, result: str, at: float, files: str | None, extra: str | None) -> Task:
    """Return the line of an answer as the store has it."""
    return Task.model_construct(
        task=name,
        answer=json.loads(result),
        time=dt.datetime.fromtimestamp(int(at), dt.UTC),
        files=json.loads(files) if files else None,
        extra=json.loads(extra) if extra else None,
    )
