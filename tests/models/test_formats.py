"""How a schema is sent, and what happens when a server refuses it."""

import enum
import json
import warnings
from typing import Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field
from support import rows
from support.profiles import answer_format, databricks_refuses, openai_refuses, schemas, unused_name
from support.server import error, reports

import nbagents
from nbagents import OpenAIModel

APIS = pytest.mark.parametrize("api", ["chat", "responses"])
ANSWER = {"level": "low", "place": {"city": "Ely"}, "others": [], "stars": 4, "maybe": None}


class Level(enum.StrEnum):
    """about-enum"""

    LOW = "low"
    HIGH = "high"


class Place(BaseModel):
    """about-class"""

    city: str = Field(description="about-city")


class Review(BaseModel):
    """about-root"""

    level: Level = Field(description="about-level")
    place: Place = Field(description="about-place")
    others: list[Place] = Field(description="about-others")
    stars: int = Field(ge=1, le=5)
    maybe: Level | None = Field(None, description="about-maybe")


def look(code: str = "a") -> str:
    """Look."""
    return code


def form(seen):
    """Name the format of a request with a ``Review``."""
    if found := schemas(seen.body):
        return "exact" if "$defs" in found[-1][0] or "$defs" in found[0][0] else "loosened"
    return answer_format(seen.body).get("type", "prompt")


def refusing(*forms, answer=ANSWER):
    def script(seen):
        if form(seen) in forms:
            return error(400, f"This response_format is unavailable: {form(seen)}")
        return reports(answer, stop=False) if seen.tools else answer

    return script


def review(model, count=1, **options):
    """Return the result and the warnings."""
    options = {"output_schema": Review, "model": model, "reuse": False} | options
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always", nbagents.AgentsWarning)
        out = rows(count).agents.map("{text}", **options)
    return out, [str(w.message) for w in told if w.category is nbagents.AgentsWarning]


def assert_described(seen):
    for word in ("root", "enum", "class", "city", "level", "place", "others", "maybe"):
        assert f"about-{word}" in json.dumps(seen.body)


@APIS
@pytest.mark.parametrize("tools", [[], [look]])
def test_every_description_is_in_the_strict_schema(server, api, tools):
    server.script = lambda seen: openai_refuses(seen) or refusing()(seen)
    out, told = review(OpenAIModel(unused_name(), api=api), tools=tools)
    (seen,) = server.requests
    assert (out.stars[0], told) == (4, [])
    (sent,) = [json.dumps(schema) for schema, strict in schemas(seen.body) if strict]
    for word in ("enum", "class", "city", "level", "place", "others", "maybe"):
        assert f"about-{word}" in sent
    assert_described(seen)


@APIS
@pytest.mark.parametrize("steps", [1, 2, 3])
def test_a_refused_format_steps_down_once_with_one_warning(server, api, steps):
    *refused, taken = ["exact", "loosened", "json_object", "prompt"][: steps + 1]
    server.script, name = refusing(*refused), unused_name()
    out, told = review(OpenAIModel(name, api=api), 3, max_concurrency=1)
    assert out.stars.tolist() == [4] * 3
    assert len(told) == 1
    assert "unavailable: exact" in told[0]
    assert review(OpenAIModel(name, api=api), 2)[1] == []
    assert [form(seen) for seen in server.requests] == [*refused, *[taken] * 5]
    assert set(out.agents.job.items().attempt_count) == {1}
    assert_described(server.requests[-1])


def test_rows_in_flight_together_share_one_way_down(server):
    server.script = refusing("exact", "loosened")
    out, told = review(OpenAIModel(unused_name()), 20)
    assert (out.stars.tolist(), len(told)) == ([4] * 20, 1)
    forms = [form(seen) for seen in server.requests]
    assert (forms.count("loosened"), forms.count("json_object")) == (1, 20)


def test_another_schema_or_model_starts_from_the_top(server):
    server.script, model = refusing("exact"), OpenAIModel(unused_name())
    review(model)
    wider = type("Wider", (Review,), {"__annotations__": {"n": int}, "n": 0})
    assert len(review(model, output_schema=wider)[1]) == 1
    assert len(review(OpenAIModel(unused_name()))[1]) == 1
    assert [form(seen) for seen in server.requests] == ["exact", "loosened"] * 3


@APIS
def test_a_tools_schema_steps_down_and_keeps_its_descriptions(server, api):
    server.script = refusing("exact")
    out, told = review(OpenAIModel(unused_name(), api=api), 2, tools=[look], max_concurrency=1)
    assert (out.stars.tolist(), len(told), len(server.requests)) == ([4, 4], 1, 3)
    assert_described(server.requests[-1])


def test_the_whole_schema_is_still_checked_after_a_step_down(server):
    good, bad = refusing("exact"), refusing("exact", answer=ANSWER | {"stars": 9})
    server.script = lambda seen: bad(seen) if seen.attempt < 3 else good(seen)
    out, _ = review(OpenAIModel(unused_name()))
    assert (out.stars[0], len(server.requests)) == (4, 3)


def test_a_server_that_takes_no_format_stops_the_job_and_is_asked_afresh(server):
    server.script = refusing("exact", "loosened", "json_object", "prompt")
    model = OpenAIModel(unused_name())
    with pytest.raises(nbagents.AgentsError, match=r"schema refused.*unavailable: exact"):
        review(model, 9, max_concurrency=1)
    assert len(server.requests) == 4
    server.script = refusing()
    assert review(model)[1] == []
    assert form(server.requests[-1]) == "exact"


@APIS
@pytest.mark.parametrize("chosen", ["json_schema", "json_object", "prompt"])
def test_a_format_set_by_hand_is_the_only_one(server, api, chosen):
    sent = "exact" if chosen == "json_schema" else chosen
    model = OpenAIModel(unused_name(), api=api, answer_format=chosen)
    server.script = refusing()
    out, told = review(model)
    assert (out.stars[0], told) == (4, [])
    assert_described(server.requests[0])
    server.script = refusing(sent)
    with pytest.raises(nbagents.AgentsError, match="schema refused"):
        review(model)
    assert [form(seen) for seen in server.requests] == [sent, sent]


def test_a_change_of_format_buys_no_row_again(server):
    server.script = refusing()
    for chosen in ("auto", "prompt"):
        review(OpenAIModel("m", answer_format=chosen), reuse=True)
    assert len(server.requests) == 1
    with pytest.raises(nbagents.AgentsError, match="answer_format must be one of"):
        OpenAIModel("m", answer_format="json")


def holding(field):
    return {"type": "object", "properties": {"v": field}, "required": ["v"]}


def nested(levels, wrap, inner):
    return nested(levels - 1, wrap, wrap(inner)) if levels else inner


class Pair(BaseModel):
    v: tuple[int, str]


class Quoted(BaseModel):
    v: Literal['5" disk', "tape"]


@pytest.mark.parametrize("tools", [[], [look]])
@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (Pair, [1, "a"]),
        (Quoted, "tape"),
        (holding({"enum": ["a\nb", "c"]}), "c"),
        (holding({"type": "string", "pattern": "^(?!x)"}), "a"),
        (holding({"type": "array"}), [1]),
        (holding({"type": "object", "additionalProperties": {"type": "integer"}}), {"a": 1}),
        (holding({"type": "object"}), {"a": 1}),
        (holding({"oneOf": [{"type": "string"}, {"type": "integer"}]}), 1),
        (holding({"enum": [f"c{n}" for n in range(1001)]}), "c1"),
        (holding({"enum": [f"{n:060}" for n in range(251)]}), "0" * 60),
        (nested(11, holding, {"type": "integer"}), nested(10, lambda v: {"v": v}, 1)),
    ],
)
def test_what_openai_refuses_is_not_sent_as_strict(server, schema, value, tools):
    server.script = lambda s: (
        openai_refuses(s) or (reports({"v": value}) if tools else {"v": value})
    )
    out, told = review(OpenAIModel(unused_name()), output_schema=schema, tools=tools)
    assert (json.loads(out.result_json[0]), told, len(server.requests)) == ({"v": value}, [], 1)


class Tree(BaseModel):
    name: str
    children: list["Tree"]


class Either(BaseModel):
    v: Place | int | None
    anyOf: Level | None = None


WIDE = {f"f{number}": number for number in range(70)}


@pytest.mark.parametrize("tools", [[], [look]])
@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (Tree, {"name": "a", "children": [{"name": "b", "children": []}]}),
        (Either, {"v": {"city": "Ely"}, "anyOf": None}),
        (Either, {"v": None, "anyOf": "low"}),
        (Pair, {"v": [1, "a"]}),
        (dict.fromkeys(WIDE, int), WIDE),
    ],
)
def test_a_plain_schema_is_taken_and_forbids_no_right_answer(server, schema, value, tools):
    server.script = lambda s: databricks_refuses(s) or refusing(answer=value)(s)
    out, told = review(OpenAIModel(unused_name()), output_schema=schema, tools=tools)
    assert (json.loads(out.result_json[0]), len(told)) == (value, 1)
    for sent, _ in schemas(server.requests[-1].body):
        if "code" not in sent["properties"]:
            jsonschema.validate({"result": value, "stop": False} if tools else value, sent)


def test_a_refusal_that_names_no_cause_steps_down_if_that_helps(server):
    vague = "Request contains an invalid argument."
    server.script = lambda seen: error(400, vague) if "response_format" in seen.body else {"n": 1}
    call = {"output_schema": {"n": int}, "model": OpenAIModel(unused_name()), "max_concurrency": 1}
    with pytest.warns(nbagents.AgentsWarning, match='invalid argument.*"prompt"'):
        assert rows(9).agents.map("{text}", **call).n.tolist() == [1] * 9
    assert len(server.requests) <= 9 + 3
