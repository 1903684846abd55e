"""Giving a call the answers that ``load_answers`` has brought, and saying why some are missing."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from nbagents._core import row_locks
from nbagents._core.errors import Unanswered, tell, warn
from nbagents._core.records import Items
from nbagents._core.schema import ANSWER
from nbagents._core.template import Template
from nbagents._core.values import Json, digest, dumps
from nbagents._jobs.plan import Plan
from nbagents._store import entering, loaded
from nbagents._store.ledger import Database
from nbagents._store.loaded import Question

_TOO_OLD = "One that is older than max_age does not count. "


def instruction_of(template: Template) -> str:
    return digest(dumps(template.texts))


def key_fact(identity: str, instruction: str) -> str:
    """Name the key of a question's short rows. While it stays, so do the lines of a saved file."""
    return f"key of answers {identity} {instruction}"


def _serving(plan: Plan) -> list[Question]:
    identities = {*plan.identities, *plan.lenders}
    return [q for q in plan.environment.store.ask(loaded.questions) if q.identity in identities]


def unlock(plan: Plan, template: Template, keys: Callable[[], Iterable[str]]) -> list[Question]:
    """Return the loaded questions that serve a call, after trying its rows on their locks."""
    store, questions = plan.environment.store, _serving(plan)
    for question in questions:
        about = question.about
        locked = about["lock"] and "key" not in about
        ours = about["instruction"] == instruction_of(template)
        if locked and ours and (key := row_locks.unlock(about["lock"], keys())):
            about["key"] = key.hex()
            store.change(loaded.describe, question, about)
            store.keep_fact(key_fact(question.identity, about["instruction"]), about["key"])
        elif locked and ours and plan.call.may_send:
            _tell_once(store.folder, question.waiting, _still_locked(about["lock"]))
    return questions


@functools.cache
def _tell_once(folder: Path, question: int, text: str) -> None:
    tell(text)


def _still_locked(lock: Json) -> str:
    return (
        "The loaded answers of short rows are locked, so that those rows cannot be guessed. This "
        f"call has too few of the rows that open them: it takes {row_locks.needed(lock)}."
    )


def admit(plan: Plan, items: Items, template: Template) -> None:
    """Validate the loaded answers to these rows, and make them answers like any other."""
    for question in unlock(plan, template, lambda: items.keys):
        rows = {key: row for row, key in enumerate(items.keys)}
        if secret := bytes.fromhex(question.about.get("key", "")):
            rows |= {row_locks.tag(secret, key): row for key, row in rows.items()}
        if not (found := plan.environment.store.ask(loaded.waiting, question, [*rows])):
            continue
        check = functools.cache(functools.partial(fits, plan))
        sound: list[entering.Stored] = []
        for name, at, _, _, files, extra, result in found:
            row, own = rows[name], json.loads(extra or "{}").get(ANSWER) or result
            if plan.schema and plan.schema.runs_code:
                holds = fits(plan, own, template.cells(json.loads(items.rows[row])))
            else:
                holds = check(own)
            sound += [(items.keys[row], at, row, None, files, extra, result)] * holds
        plan.environment.store.change(_move, question, [name for name, *_ in found], sound)
        if unfit := len(found) - len(sound):
            warn(f"{unfit:,} loaded answers do not fit this call's schema, and are not used.")


def _move(db: Database, question: Question, names: list[str], sound: list[entering.Stored]) -> None:
    loaded.drop(db, question, names)
    entering.insert_answers(db, question.admitted, sound, [])


def fits(plan: Plan, answer: str, cells: Json | None = None) -> bool:
    """Say if an answer could have passed this call's checks."""
    try:
        value = json.loads(answer)
        if plan.schema:
            plan.schema.validate(value, cells)
        return bool(plan.schema or plan.reports) or isinstance(value["result"], str)
    except Exception:  # A validator of the user's may raise anything.
        return False


def unanswered(plan: Plan, template: Template, missing: int, total: int) -> Unanswered:
    """Return the error of ``reuse="only"``."""
    return Unanswered(
        f'{missing:,} of {total:,} rows have no stored answer, and reuse="only" sends nothing. '
        f"{_TOO_OLD * bool(plan.since)}{_cause(plan, template)}Load their answers with "
        "nbagents.load_answers(path), or ask them with reuse=True.",
        missing,
    )


def _cause(plan: Plan, template: Template) -> str:
    questions: Sequence[Question] = plan.environment.store.ask(loaded.questions)
    asked = [q for q in questions if q.about["instruction"] == instruction_of(template)]
    if serving := [q for q in asked if q.identity in (*plan.identities, *plan.lenders)]:
        locks = [q.about["lock"] for q in serving if q.about["lock"] and "key" not in q.about]
        return f"{_still_locked(locks[0])} " if locks else ""
    if not asked:
        return "The loaded answers are to other instructions. " * bool(questions)
    theirs = asked[-1].about["parts"]
    changed = [name for name in plan.parts | theirs if plan.parts.get(name) != theirs.get(name)]
    return f"This call differs from the loaded one in {', '.join(changed) or 'its rows'}. "
