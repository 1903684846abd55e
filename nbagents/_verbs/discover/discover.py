"""Proposing a codebook in three steps: name each row's topic, group the topics, code the rows."""

from __future__ import annotations

import dataclasses
import itertools
import json
import numbers
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from nbagents._api.codebook import Codebook
from nbagents._api.job import handle
from nbagents._config.profiles import refuse_web
from nbagents._core import limits
from nbagents._core.errors import AgentsError, JobError, tell, warn
from nbagents._core.fields import is_scale
from nbagents._core.template import Template
from nbagents._core.values import Json, as_text, digest, dumps
from nbagents._jobs.call import Call
from nbagents._jobs.environment import Environment
from nbagents._jobs.plan import Plan
from nbagents._jobs.prepared_call import PreparedCall
from nbagents._tables import cells
from nbagents._tables.rows import Table
from nbagents._verbs.discover import questions
from nbagents._verbs.discover.sample import FRESH_ONE_IN, LEAST_FRESH, Row, Sample
from nbagents._verbs.group import Group

_USUAL_MOST, _USUAL_LEAST, _EXAMPLES = 12, 3, 3
_BYTES_A_TOKEN = 3
_FRAMING, _LEAST_ROOM = 1500, 600  # bytes
# A class that takes anything would hide the rows that fit none.
_CATCH_ALL = re.compile(r"others?|misc(ellaneous)?|none( of (these|the above))?|unknown|n a")


def discover(
    frame: pd.DataFrame,
    call: Call,
    environment: Environment,
    *,
    classes: Any,
    multiple: bool,
    n: int,
    seed: int,
    context_tokens: int,
) -> Codebook:
    n, seed = limits.whole_number("n", n), limits.whole_number("seed", seed, least=0)
    goal = Goal.of(classes, multiple)
    named = frame.set_axis(cells.headers(frame), axis=1)
    template = _template(named, call)
    sample = Sample.of(named, template, n, seed)
    if not sample.shaping:
        raise AgentsError("The frame has no row with text to find classes in.")
    if goal.multiple and call.samples != 1:
        raise AgentsError("samples= votes on a single class. Leave it out, or multiple=True.")
    call = dataclasses.replace(call, columns=None)
    # The coding comes last, so its vote is checked now.
    Plan.of(dataclasses.replace(call, output_schema={"class": bool}), environment)
    plan = Plan.of(dataclasses.replace(call, samples=1), environment)
    refuse_web(plan.config.profile, "discover")
    steps = Steps(plan, template, goal, sample, context_tokens)
    if sample.empty:
        tell(f"{sample.empty:,} of {len(frame):,} rows are empty, and are left out.")

    with steps.jobs:
        book = Codebook(goal.known | steps.group(steps.name_topics()), multiple=goal.multiple)
        coded = steps.code(book, call.samples)
    book.examples = _examples(book, [*sample.shaping, *sample.fresh], coded)
    tested = enumerate(sample.fresh, len(sample.shaping))
    # That the start of a row fits no class says nothing of the row.
    fresh = [
        (r.count, coded[at]) for at, r in tested if coded[at] is not None and at not in steps.cut
    ]
    steps.jobs.end()
    notices = [*steps.notices, *steps.jobs.notices]
    if len(fresh) >= LEAST_FRESH:
        unfit = sum(count for count, found in fresh if not found)
        book.uncovered = unfit / sum(count for count, _ in fresh)
    else:
        notices.append(
            "There are too few fresh rows to measure the share that fits no class, so uncovered is "
            f"None. That takes {LEAST_FRESH * FRESH_ONE_IN} different rows with answers, and an n "
            "as large."
        )
    if goal.exactly and len(book) < goal.exactly:
        notices.append(f"Only {len(book):,} of the {goal.exactly:,} classes wanted were found.")
    if unused := [name for name in book if not (book.examples[name] or name in goal.known)]:
        notices.append(f"No row was coded to {', '.join(map(repr, unused))}. Check those classes.")
    if notices:
        warn(" ".join(notices))
    return book


@dataclasses.dataclass(frozen=True)
class Goal:
    """The codebook that is wanted: ``exactly`` so many classes, or the ``known`` ones and more."""

    exactly: int | None
    known: dict[str, str]
    multiple: bool

    @classmethod
    def of(cls, classes: Any, multiple: bool) -> Goal:
        if not isinstance(multiple, bool):
            raise AgentsError(f"multiple must be True or False, not {multiple!r}.")
        if classes is None:
            return cls(None, {}, multiple)
        if isinstance(classes, numbers.Number):
            return cls(limits.whole_number("classes", classes), {}, multiple)
        several = multiple or (isinstance(classes, Codebook) and classes.multiple)
        if is_scale(known := Codebook(classes).classes):
            raise AgentsError("discover adds classes, and a scale has no room for any. Give names.")
        return cls(None, known, several)

    @property
    def most(self) -> int:
        """The most classes that a model may add."""
        return self.exactly or _USUAL_MOST


class Steps:
    """The jobs of one discovery. Every request is kept within the model's context."""

    def __init__(
        self, plan: Plan, template: Template, goal: Goal, sample: Sample, context_tokens: int
    ) -> None:
        self._plan, self._goal, self._sample = plan, goal, sample
        self._question = "…".join(template.texts).strip()
        tokens = limits.whole_number("context_tokens", context_tokens)
        fixed = _FRAMING + _size(self._question + plan.config.profile.instructions)
        fixed += _size(plan.call.system or "") + goal.most * questions.CLASS_BYTES
        fixed += sum(_size(2 * name + text) + 10 for name, text in goal.known.items())
        self._room = tokens * _BYTES_A_TOKEN - fixed  # for a row, or for a list of topics
        if self._room < _LEAST_ROOM:
            raise AgentsError(
                f"context_tokens={tokens:,} leaves no room for rows beside the instruction and the "
                f"classes. Give at least {(fixed + 2 * _LEAST_ROOM) // _BYTES_A_TOKEN:,}."
            )
        rows = [*sample.shaping, *sample.fresh]
        shown = [_shortened(row.cells, self._room) for row in rows]
        self._tasks = [{"task": template.render(row)} for row in shown]
        self.notices: list[str] = []
        self.cut = {at for at, row in enumerate(rows) if row.cells != shown[at]}
        if cut := len(self.cut):
            self.notices.append(
                f"{cut:,} rows are too long for context_tokens={tokens:,}, so the model read only "
                "their start. They do not count in uncovered."
            )
        asked = [dataclasses.asdict(goal), tokens]
        tags = [f"discover {digest(dumps([i, *asked, self._tasks]))[:8]}" for i in plan.identities]
        self._tag = tags[0]
        self.jobs = Group(tags, plan, [self._question, *asked], map(dumps, self._tasks))

    def name_topics(self) -> Counter[str]:
        rows, multiple = self._sample.shaping, self._goal.multiple
        instruction = questions.TOPICS if multiple else questions.TOPIC
        schema = questions.topic_schema(multiple=multiple)
        answers = self._ask("topics", instruction, schema, self._tasks[: len(rows)])
        return _tally(
            (topic, row.count)
            for row, answer in zip(rows, answers, strict=True)
            if answer
            for topic in _listed(answer["topic"])
        )

    def group(self, topics: Counter[str]) -> dict[str, str]:
        """Return the new classes. Topics that overflow a request are first grouped in parts."""
        goal, parts = self._goal, self._parts(topics)
        if len(parts) > 1:
            drafts = self._propose("drafts", parts, 0 if goal.known else 1)
            parts = self._parts(_tally((name, 1) for name, _ in drafts) or topics)
        least = 0 if goal.known else min(goal.exactly or _USUAL_LEAST, len(topics))
        proposed = self._new(self._propose("classes", parts[:1], least) if parts else [])
        # Small models repeat one class, so the commonest topics make up the number.
        common = [(topic, "") for topic, _ in topics.most_common()]
        filled = list(self._new([*proposed.items(), *common]).items())[: max(least, len(proposed))]
        if added := len(filled) - len(proposed):
            self.notices.append(
                f"The model proposed too few classes, so the last {added:,} are the commonest "
                "topics, without a description."
            )
        if not (filled or goal.known):
            raise AgentsError(
                "The model named no usable topic. Say in the instruction what to look for, or try "
                "a larger model."
            )
        return dict(filled)

    def code(self, book: Codebook, samples: int) -> list[list[str] | None]:
        """Return the classes of every sampled row, or None for a row that failed."""
        if book.multiple:
            answers = self._ask("coding", questions.CODES, {"class": book}, self._tasks)
        else:
            choices = Codebook(book.classes | {self._no_class(book): ""})
            answers = self._ask(
                "coding", questions.CODE, {"class": choices}, self._tasks, samples=samples
            )
        return [
            [name for name in _listed(answer["class"]) if name in book.classes] if answer else None
            for answer in answers
        ]

    @staticmethod
    def _no_class(book: Codebook) -> str:
        return next((n for n in book if n.casefold() == questions.NO_CLASS), questions.NO_CLASS)

    def _parts(self, topics: Counter[str]) -> list[str]:
        """Return lists of topics that each fit a request, the commonest first."""
        parts: list[str] = []
        for topic, count in topics.most_common():
            line = f"{topic} ({count})"
            if parts and _size(parts[-1] + line) < self._room:
                parts[-1] += f"\n{line}"
            else:
                parts.append(line)
        return parts

    def _propose(self, step: str, parts: Sequence[str], least: int) -> list[tuple[str, str]]:
        most = self._goal.most
        wanted = questions.wanted(least, most, list(self._goal.known))
        rows = [{"question": self._question, "topics": part, "wanted": wanted} for part in parts]
        schema = questions.classes_schema(least, most)
        answers = self._ask(step, questions.CLASSES, schema, rows, needed=False)
        return [
            (c["name"], c["description"]) for found in answers if found for c in found["classes"]
        ]

    def _new(self, classes: Iterable[tuple[str, str]]) -> dict[str, str]:
        taken, new = set(map(_folded, self._goal.known)), {}
        for name, description in classes:
            if (key := _folded(name)) and key not in taken and not _CATCH_ALL.fullmatch(key):
                taken.add(key)
                new[name] = description
        return new

    def _ask(
        self,
        step: str,
        instruction: str,
        schema: Any,
        rows: Sequence[Json],
        *,
        needed: bool = True,
        samples: int = 1,
    ) -> list[Json | None]:
        """Run one job. Without an answer to a step that is ``needed``, there is no codebook."""
        given = self._plan.call
        name = f"{self._tag} {step}: {given.name or ' '.join(self._question.split())[:40]}"
        call = dataclasses.replace(
            given, instruction=instruction, output_schema=schema, name=name, samples=samples
        )
        job = self.jobs.run(PreparedCall.of(pd.DataFrame(rows), call, self._plan.environment))
        state = job.state
        if state.progress.pending or (needed and not state.progress.completed):
            raise JobError(
                f"discover stopped at its {step} step: {(state.error or '').rstrip('.')}. The same "
                "call goes on from what is done.",
                handle(job),
            )
        if errors := state.errors:
            self.notices.append(
                f"{len(errors):,} of {len(rows):,} requests of the {step} step failed and are left "
                f"out ({errors[min(errors)][:200].rstrip('.')}). The same call asks them again."
            )
        return [json.loads(result) if result else None for result in state.results]


def _template(frame: pd.DataFrame, call: Call) -> Template:
    return Table.of(
        frame,
        call.instruction,
        fields=(),
        columns=call.columns,
        id_column=None,
        prefix="discover_",
        loose=False,
        written=lambda job_id, column: None,
        text_only="discover",
    ).layout.template


def _examples(
    book: Codebook, rows: Sequence[Row], coded: Sequence[list[str] | None]
) -> dict[str, list[str]]:
    """Rows with one class come first, since they show it best."""
    pairs = [(row, found) for row, found in zip(rows, coded, strict=True) if found]
    pairs.sort(key=lambda pair: len(pair[1]))
    return {
        name: list(itertools.islice((row.text for row, found in pairs if name in found), _EXAMPLES))
        for name in book
    }


def _tally(topics: Iterable[tuple[str, int]]) -> Counter[str]:
    """Count each topic under its first spelling."""
    spellings, counts = dict[str, str](), Counter[str]()
    for topic, count in topics:
        if key := _folded(topic):
            counts[spellings.setdefault(key, " ".join(topic.split()))] += count
    return counts


def _shortened(row: Json, room: int) -> Json:
    if _size(dumps(row)) <= room:
        return row
    each = room // len(row)
    return {
        name: text.encode()[:each].decode(errors="ignore") if _size(text) > each else cell
        for name, cell in row.items()
        for text in [as_text(cell).encode(errors="replace").decode()]
    }


def _listed(answer: str | list[str]) -> list[str]:
    return answer if isinstance(answer, list) else [answer]


def _folded(name: str) -> str:
    return " ".join(re.sub(r"[_\-.,:;!?/'\"]", " ", name.casefold()).split())


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))
