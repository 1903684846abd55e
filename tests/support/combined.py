"""A call with any of the options that combine, and a provider that bills it.

The provider's answer is a function of all that it is shown, so a stale or misplaced one shows.
A reply costs a dollar for each row, or half of that in a batch.
"""

import asyncio
import functools
import hashlib
import io
import json
import math
import os
import re
import threading
import warnings
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

import pandas as pd
import pytest
from PIL import Image

import nbagents
from support import packs, standin
from support.server import Say, Seen, error
from support.site import Reply, Site

# What each option adds to a call. ``Question.submit`` takes out those that ``map`` does not know.
OPTIONS = {
    "samples": {"samples": 3},
    "split": {"split": "text"},
    "attachments": {"attachments": "photo"},
    "confidence": {"confidence": True},
    "tools": {"tools": True},
    "batch": {"batch": True},
    "cascade": {"cascade": True},
    "dask": {"dask": True},
    "packs": {"rows_per_request": 2},
    "into": {"into": True},
    "max_age": {"max_age": "1 day"},
    "web": {"web": True},
    "sourced": {"sourced": True},
}
WITH_TOOLS = {"tools", "web"}
REFUSED = {
    ("cascade", "samples"): "cannot give confidence= or samples=",
    ("cascade", "confidence"): "cannot give confidence= or samples=",
    ("cascade", "tools"): "tools and sub-agents would not run",
    ("cascade", "web"): "tools and sub-agents would not run",
    ("cascade", "sourced"): "Sourced",
    ("cascade", "max_age"): "max_age= cannot renew some",
    ("cascade", "into"): "cannot stream",
    ("packs", "tools"): "a conversation for each row",
    ("packs", "web"): "a conversation for each row",
    ("packs", "split"): "one long row in several requests",
    ("packs", "attachments"): "one row's image or document",
}
SMALL = {
    "nbagents._core.limits.PART_TOKENS": 12,  # one passage
    "nbagents._verbs.cascade.statistics.method.FEWEST_TASKS": 8,
    "nbagents._verbs.cascade.run._TRIED": 3,
    "nbagents._engine.batches.sending.SETTLE_SECONDS": 0,
    "nbagents._jobs.streaming.parts.FIRST_ROWS": 4,
}
TEAMS = [f"team{number}" for number in range(20)]
DISSENT, POISON, EMPTY = "other", "poison", ""
_PASSAGE = re.compile(r"Here .*?\.")


def shrink(monkeypatch=None):
    """Have short texts read in parts, and a cascade guess on a few rows."""
    for name, value in SMALL.items():
        (monkeypatch or pytest.MonkeyPatch()).setattr(name, value)


def refusal(options):
    return next((reason for pair, reason in REFUSED.items() if set(pair) <= set(options)), None)


def frame_of(job):
    """Wait for a job. One with ``into=`` must have written its frame, if it is complete."""
    if isinstance(out := job.result(), pd.DataFrame):
        return out
    out = job.to_frame()
    if job.status == "completed":
        written = pd.read_parquet(f"out-{os.getpid()}.parquet")
        assert written.result_json.dropna().tolist() == out.result_json.dropna().tolist()
    return out


def _number(*things):
    return int(hashlib.sha256(repr(things).encode()).hexdigest(), 16)


def _team(*things):
    return TEAMS[_number(*things) % len(TEAMS)]


def _certainty(version, passage):
    return 0.6 + _number(version, passage) % 30 / 100


def _is_disputed(version, passage):
    return _number(version, passage) % 2


def _passages(name):
    return [f"Here begins the text of {name}.", f"Here ends the text of {name}."]


def _photo(name):
    path = Path(f"{name}.png")
    if not path.exists():
        Image.new("RGB", (8, 8), _number(name) % 2**24).save(path)
    return path


def _colour(file):
    with Image.open(file) as image:
        return image.getpixel((0, 0))


def table(names):
    """Return a row for each name. The provider refuses ``POISON``, and ``EMPTY`` has no cells."""
    texts = [name and "\n\n".join(_passages(name)) for name in names]
    photos = [str(_photo(name)) if name else None for name in names]
    return pd.DataFrame({"name": names, "text": texts, "photo": photos})


def _tool(log):
    def look_up(passage: str, call: int) -> str:
        """Return what is known about a passage."""
        with open(log, "a") as file:
            file.write(f"{call}\n")
        return passage.upper()

    return look_up


@functools.cache
def _site():
    """Return the site whose page says what ``look_up`` does."""

    def known(seen):
        return Reply(unquote(seen.path.partition("?")[2]).upper(), type="text/plain")

    return Site({"/known": known})


@dataclass(frozen=True)
class Question:
    """An instruction with some of ``OPTIONS``. ``cluster`` is the address of a Dask scheduler."""

    options: frozenset
    version: str = "v0"
    cluster: str | None = None

    def submit(self, frame, client=None, **more):
        given = {name: value for option in self.options for name, value in OPTIONS[option].items()}
        limit = 300 if "packs" in self.options else 100
        settings = {"price": (0, 10_000), "max_tokens": limit, "batch": given.pop("batch", False)}
        model = nbagents.OpenAIModel("strong", **settings)
        if given.pop("cascade", False):
            cheap = nbagents.OpenAIModel("cheap", **settings)
            model = nbagents.Cascade(model, cheap=cheap, agreement=0.3)
        if given.pop("tools", False):
            given["tools"] = [_tool(str(Path("tool.log").resolve()))]
        if given.pop("web", False):
            given["tools"] = [*given.get("tools", ()), nbagents.Web(allow="127.0.0.1")]
        if "into" in given:
            given["into"] = f"out-{os.getpid()}.parquet"
        if given.pop("dask", False):
            import distributed

            client = client or distributed.Client(self.cluster, set_as_default=False)
        nbagents.configure(progress=False, executor=client if "dask" in self.options else None)
        choices = [*TEAMS, DISSENT]
        schema = {"team": nbagents.Sourced[choices] if given.pop("sourced", False) else choices}
        instruction = f"{self.version} {{name}}: {{text}}"
        return frame.agents.submit(instruction, output_schema=schema, model=model, **given | more)

    def run(self, frame, max_cost=None, max_concurrency=None):
        """Return the results as a frame that can go to another process."""
        with warnings.catch_warnings(action="ignore", category=nbagents.AgentsWarning):
            out = frame_of(self.submit(frame, max_cost=max_cost, max_concurrency=max_concurrency))
        return pd.DataFrame(out.to_dict("series"))

    @property
    def samples(self):
        return OPTIONS["samples"]["samples"] if "samples" in self.options else 1

    def answer(self, name):
        passages = _passages(name)
        photos = [_colour(_photo(name))] * ("attachments" in self.options)
        teams = [
            _team(self.version, part, photos, [part[0].upper()] * len(self.options & WITH_TOOLS))
            for part in ([[one] for one in passages] if "split" in self.options else [passages])
        ]
        return teams[0] if len(set(teams)) == 1 else _team(self.version, teams)

    def confidence(self, name):
        first = _passages(name)[0]
        if "samples" in self.options:
            return 1 - _is_disputed(self.version, first) / self.samples
        return math.nan if self.options & WITH_TOOLS else _certainty(self.version, first)

    def check(self, out, names):
        """Assert that each finished row has its own answer, and that no sound row has failed."""
        assert out.name.fillna(EMPTY).tolist() == names
        assert set(out.name[out.result_status == "failed"]) <= {POISON}, set(out.result_error)
        done = out[out.result_status == "completed"]
        assert done.team.tolist() == [self.answer(name) for name in done.name]
        assert ("team_quote" in out) == ("sourced" in self.options)
        if "team_quote" in out:
            assert done.team_quote.tolist() == [_passages(name)[0] for name in done.name]
            assert set(done.team_source) <= {"text"}
        assert ("result_time" in out) == ("max_age" in self.options)
        assert "result_time" not in out or done.result_time.notna().all()
        assert ("team_confidence" in out) == bool(self.options & {"samples", "confidence"})
        if "team_confidence" in out:
            right = pytest.approx([*map(self.confidence, done.name)], abs=1e-3, nan_ok=True)
            assert done.team_confidence.astype(float).tolist() == right


class Provider:
    """The server's script. ``bill`` counts the replies to each request, and ``spent`` is dollars.

    Of equal requests, the second may dissent, so that a vote shows which samples it has counted.
    """

    def __init__(self, server):
        self.bill, self.spent, self.down = Counter(), 0.0, False
        self._batches, self._allowed, self._holding = server.batches, None, threading.Event()
        server.script = self

    def hold_after(self, replies):
        """Never answer or bill the request after so many, and end no batch until ``release``."""
        self._holding.clear()
        self._allowed, self._batches.hold = replies, True

    def is_holding(self):
        batches = [*self._batches.batches.values()]
        return self._holding.is_set() or any(one["status"] == "in_progress" for one in batches)

    @property
    def owed(self):
        """What is spent, with the batches that have yet to be answered."""
        bodies = [line["body"] for lines in [*self._batches._lines.values()] for line in lines]
        return self.spent + sum(len(packs.rows_in(Seen("", b, {}).prompt)) for b in bodies) / 2

    def hold_no_request(self):
        """Answer all later requests. One that is held stays so."""
        self._allowed = None

    def release(self):
        self._allowed, self._batches.hold = None, False

    def check_paid_once(self, *questions):
        most = {question.version: question.samples for question in questions}
        again = {asked: count for asked, count in self.bill.items() if count > most[asked[0]]}
        assert not again, f"paid for twice: {again}"
        log = Path("tool.log")
        runs = Counter(log.read_text().split() if log.exists() else ())
        assert max(runs.values(), default=0) <= 1, "a tool call was run twice"

    async def __call__(self, seen):
        if self.down:
            return error(429, "You exceeded your quota.", code="insufficient_quota")
        if POISON in seen.prompt:
            return error(400, code="content_filter")
        if self._allowed is not None and "batch" not in seen.headers:
            self._allowed -= 1
            if self._allowed == -1:
                self._holding.set()
                await asyncio.Event().wait()
        return self._reply(seen)

    def _reply(self, seen):
        rows = packs.rows_in(seen.prompt)
        choices = {name: self._choice(seen, prompt) for name, prompt in rows.items()}
        tokens = 1, 100 * len(rows)
        if isinstance(call := choices.get(None), Say):
            return call
        answers = {name: {"team": team} for name, (team, _) in choices.items()}
        if sourced := '"quote"' in json.dumps(seen.body):
            for name, answer in answers.items():
                words = _PASSAGE.search(rows[name])[0]
                answer["team"] = {"value": answer["team"], "quote": words, "source": "row"}
        if seen.body.get("top_logprobs"):
            field = "value" if sourced else "team"
            model = seen.body["model"]
            return packs.with_logprobs(model, field, choices, DISSENT, tokens[1], answers)
        answer = packs.reply(answers)
        if standin.REPORT_TOOL in seen.tools:
            return Say({"result": answer}, standin.REPORT_TOOL, tokens=tokens)
        return Say(answer, tokens=tokens)

    def _choice(self, seen, prompt):
        """Return a row's team and how sure that is, or else the call of a tool."""
        version = re.search(r"\bv\d+", prompt)[0]
        photos = [_colour(io.BytesIO(part.data)) for part in seen.parts]
        asked = version, seen.body["model"], prompt, *seen.tool_results
        self.bill[asked] += 1
        self.spent += 0.5 if "batch" in seen.headers else 1
        if teams := re.findall(r'Part \d+: \{"team": ?(?:\{"value": ?)?"(\w+)"', prompt):
            return DISSENT if DISSENT in teams else _team(version, teams), 0.99
        passages = _PASSAGE.findall(prompt)
        if "look_up" in seen.tools and not seen.tool_results:
            arguments = {"passage": passages[0], "call": int(2 * self.spent)}
            return Say(arguments, "look_up", tokens=(1, 100))
        if "fetch_page" in seen.tools and len(seen.tool_results) == ("look_up" in seen.tools):
            address = f"{_site().url}/known?{quote(passages[0])}"
            return Say({"url": address}, "fetch_page", tokens=(1, 100))
        known = re.findall(r"HERE .*?\.", "".join(seen.tool_results))
        team = _team(version, passages, photos, known)
        if "begins" not in passages[0]:
            return team, 0.99
        dissents = self.bill[asked] == 2 and _is_disputed(version, passages[0])
        return DISSENT if dissents else team, _certainty(version, passages[0])
