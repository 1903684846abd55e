"""``save_answers`` and ``load_answers``: from a job to a file, and from a file to a store."""

from __future__ import annotations

import contextlib
import itertools
import json
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path

from nbagents._core import row_locks
from nbagents._core.errors import AgentsError
from nbagents._core.records import FORMAT, JobInfo
from nbagents._core.values import as_text, digest, dumps
from nbagents._engine import dependencies
from nbagents._files import answers_file
from nbagents._files.answers_file import Header, Line, Question, Step, Task
from nbagents._jobs import held_answers
from nbagents._jobs.held_answers import Held
from nbagents._jobs.live_job import LiveJob
from nbagents._jobs.loaded_answers import instruction_of, key_fact
from nbagents._models import choose
from nbagents._store import default_models, entering, loaded
from nbagents._store.store import Store
from nbagents._tables.layout import Layout

_AT_ONCE = 20_000


def save(job: LiveJob, path: Path) -> None:
    """Write the answers of a job, and of the other jobs of its verb."""
    answers_file.write(path, _lines(job.environment.store, held_answers.of_group(job)))


def _lines(store: Store, held: Iterable[Held]) -> Iterator[Line]:
    infos: dict[str, JobInfo] = {}
    steps: list[tuple[str, str, object]] = []
    with contextlib.closing(sqlite3.connect("")) as db:  # A lock needs all the rows first.
        db.execute("CREATE TABLE held (fact, short, key, result, at, files, extra)")
        for part in held:
            _check(part.info)
            template = Layout.of(part.info).template
            infos[fact := key_fact(part.info.identity, instruction_of(template))] = part.info
            steps += [(fact, name, value) for name, value in part.steps.items()]
            for row, (result, files, extra, at) in part.answers.items():
                seen = template.cells(json.loads(part.items.rows[row])).values()
                short = all(len(as_text(cell)) < row_locks.SHORT for cell in seen)
                values = [fact, short, part.items.keys[row], result, at, files, extra]
                db.execute("INSERT INTO held VALUES (?, ?, ?, ?, ?, ?, ?)", values)
        yield Header(defaults=default_models.behind(store, {i.model for i in infos.values()}))
        for fact, info in infos.items():
            query = "SELECT key FROM held WHERE fact = ?"
            secret, lock = b"", None
            if db.execute(f"{query} AND short", [fact]).fetchone():
                kept = bytes.fromhex(store.fact(fact) or "") or None
                secret, lock = row_locks.lock((k for (k,) in db.execute(query, [fact])), kept)
                with contextlib.suppress(AgentsError):  # A store may be read-only.
                    store.keep_fact(fact, secret.hex())
            name = digest(fact + secret.hex())[:8]
            instruction = instruction_of(Layout.of(info).template)
            about = {"model": info.model, "identity": info.identity, "parts": info.parts}
            yield Question(question=name, instruction=instruction, lock=lock, **about)  # type: ignore[arg-type]
            yield from (Step(step=name, name=n, value=v) for of, n, v in steps if of == fact)  # type: ignore[arg-type]
            query = "SELECT short, key, result, at, files, extra FROM held WHERE fact = ?"
            for short, key, *answer in db.execute(query, [fact]):
                key = row_locks.tag(secret, key) if short else key
                yield answers_file.task(f"{name} {key}", *answer)


def _check(info: JobInfo) -> None:
    if info.format < FORMAT:
        raise AgentsError(
            f"Job {info.id[:8]} is from an earlier release, so no other store would find its "
            "answers. Run its call again, which reuses them, and save that job."
        )
    if "this call" in info.parts:
        raise AgentsError(
            f"A tool of job {info.id[:8]} holds a value that cannot be compared between calls, so "
            "no call could reuse its answers. Give it a version, as in "
            'nbagents.tool(function, version="1").'
        )


def load(store: Store, path: Path) -> int:
    """Add a file's answers to a store, and return their count. It is read twice: first to check."""
    count = sum(map(_counted, answers_file.read(path), itertools.repeat(path)))
    store.update()
    questions: dict[str, loaded.Question] = {}
    for kind, lines in itertools.groupby(answers_file.read(path), _kind):
        while some := list(itertools.islice(lines, _AT_ONCE)):
            if isinstance(first := some[0], Task):
                answers = [_stored(line) for line in some if isinstance(line, Task)]
                store.change(entering.insert_answers, questions[kind].waiting, answers, [])
            elif isinstance(first, Header):
                default_models.adopt(store, first.defaults, choose.DEFAULTS)
            for line in some if not isinstance(first, Task) else ():
                if isinstance(line, Step):
                    store.change(loaded.add_step, questions[line.step], line.name, line.value)
                elif isinstance(line, Question):
                    about = line.model_dump(include={"instruction", "parts", "lock"})
                    given = line.question, line.identity, line.model, about
                    questions[line.question] = store.change(loaded.add_question, *given)
    return count


def _kind(line: Line) -> str:
    return line.task[:8] if isinstance(line, Task) else type(line).__name__


def _counted(line: Line, path: Path) -> bool:
    """Check what has a shape of its own, and say if the line is an answer."""
    try:
        if isinstance(line, Question) and line.lock:
            row_locks.unlock(line.lock, ())
        elif isinstance(line, Task) and line.files:
            dependencies.check_shape(line.files)
    except (TypeError, ValueError):
        raise AgentsError(
            f"{path} is damaged, and nothing was loaded: a line is malformed."
        ) from None
    return isinstance(line, Task)


def _stored(line: Task) -> entering.Stored:
    files, extra = (dumps(value) if value else None for value in (line.files, line.extra))
    return line.task[9:], line.time.timestamp(), 0, None, files, extra, dumps(line.answer)
