"""What must work on every provider: plain text, a schema, tools, a rate limit and no credit.

A test gives a check a ``Provider``, whose server answers with ``play`` in its own wire format::

    @pytest.mark.parametrize("check", contract.CHECKS)
    def test_contract(provider, check, job_time):
        check(provider, job_time)
"""

import contextlib
import enum
import json
import re
import time
import warnings
from typing import Protocol

from pydantic import BaseModel, Field

import nbagents
from support import rows, until

REPORT_TOOL = "report_agent_job_result"
WAIT = 7  # seconds that a rate limit asks for


class Provider(Protocol):
    """A server on loopback, and the way to a model on it."""

    bodies: list  # the JSON body of every request so far, refused ones too
    tokens: int  # input and output tokens of every answer so far, hidden thinking too
    states_wait: bool  # whether its rate limit says how long to wait

    def model(self):
        """Return a model object that points at the server."""

    def limit_next(self, seconds):
        """Refuse the next request, and only that one, as over a limit that lifts in ``seconds``."""

    def set_credit(self, has_credit):
        """Refuse every request as an empty account would, or stop doing so."""


class Level(enum.StrEnum):
    LOW = "low"
    HIGH = "high"


class Place(BaseModel):
    city: str


class Ticket(BaseModel):
    """Has what servers refuse: references, a union, bounds, a pattern and a longest list."""

    echo: str = Field(pattern=r"^ROW-\d+$")
    level: Level = Field(description="high if money was lost")
    place: Place = Field(description="where it was sent from")
    stars: int = Field(ge=1, le=5)
    tags: list[str] = Field(max_length=3)
    note: str | None


def ticket(marker):
    fixed = {"level": "high", "place": {"city": "Ely"}, "stars": 4, "tags": ["a"], "note": None}
    return {"echo": marker, **fixed}


def look_up(code: str) -> str:
    """Return the code that replaced an old one."""
    return f"{code}000"


def play(prompt, tools=(), tool_results=()):
    """Be the model. Return ``(None, text)``, or a tool's name and its arguments as a dict.

    ``prompt`` is the first user message, ``tools`` the names on offer, and ``tool_results`` the
    texts that tools have returned so far.
    """
    marker = re.findall(r"ROW-\d+", " ".join([prompt, *tool_results]))[-1]
    if "look_up" in tools and not tool_results:
        return "look_up", {"code": marker}
    if REPORT_TOOL in tools:
        return REPORT_TOOL, {"result": ticket(marker), "stop": False}
    return None, json.dumps(ticket(marker)) if prompt.startswith("Ticket") else marker


@contextlib.contextmanager
def _told():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", nbagents.AgentsWarning)
        yield caught


def _assert_done(out, provider):
    job = out.agents.job
    assert set(out.result_status) == {"completed"}, (job, out.result_error.dropna().tolist())
    assert job.usage.input_tokens + job.usage.output_tokens == provider.tokens


def _assert_tickets(out, provider, markers):
    _assert_done(out, provider)
    assert [json.loads(text) for text in out.result_json] == [ticket(m) for m in markers]
    sent = json.dumps(provider.bodies[-1])
    assert "money was lost" in sent, "a description did not reach the model"
    assert "sent from" in sent, "a description did not reach the model"


def plain(provider, job_time):
    """Each cell holds its row's answer and nothing else, for one request, without a warning."""
    job_time.thaw()
    out = rows(4).agents.map("Say {text}", model=provider.model())
    _assert_done(out, provider)
    assert out.result.tolist() == out.text.tolist()
    assert len(provider.bodies) == 4


def schema(provider, job_time):
    """A refused format costs a few requests for the job, not for each row."""
    job_time.thaw()
    with _told():
        out = rows(6).agents.map(
            "Ticket {text}", output_schema=Ticket, model=provider.model(), max_concurrency=1
        )
    _assert_tickets(out, provider, out.text)
    assert len(provider.bodies) <= 6 + 3


def tools(provider, job_time):
    """The second turn is accepted, and the tool's result reaches the row."""
    job_time.thaw()
    options = {"output_schema": Ticket, "tools": [look_up], "max_concurrency": 1}
    with _told():
        out = rows(4).agents.map("Ticket {text}", model=provider.model(), **options)
    _assert_tickets(out, provider, map(look_up, out.text))
    assert len(provider.bodies) <= 2 * 4 + 3


def limits(provider, job_time):
    """A rate limit is waited out for as long as the server asks, and costs no attempt."""
    provider.limit_next(WAIT)
    job = rows(3).agents.submit("Say {text}", model=provider.model(), max_concurrency=1)
    until(lambda: provider.bodies)
    for _ in range(4 * WAIT - 1):
        time.sleep(0.005)  # A client that would not wait gets the time to show it.
        job_time.advance(0.25)
    assert len(provider.bodies) == 1 or not provider.states_wait, "it did not wait"
    job_time.advance(2)
    job_time.thaw()
    out = job.result(60)
    _assert_done(out, provider)
    assert out.result.tolist() == out.text.tolist()
    assert len(provider.bodies) == 4
    assert set(job.items().attempt_count) == {1}


def no_credit(provider, job_time):
    """An empty account pauses the job at once, fails no row, and a resume finishes it."""
    job_time.thaw()
    provider.set_credit(False)
    with _told() as told:
        out = rows(20).agents.map("Say {text}", model=provider.model(), max_concurrency=2)
    assert out.agents.job.status == "paused"
    assert any("Add credit" in str(warning.message) for warning in told)
    assert out.result_error.isna().all()
    assert len(provider.bodies) <= 2
    provider.set_credit(True)
    out = out.agents.job.resume().result(60)
    _assert_done(out, provider)
    assert out.result.tolist() == out.text.tolist()


CHECKS = (plain, schema, tools, limits, no_credit)
