"""The three forms of ``output_schema``, validation and repair."""

import datetime as dt
import enum
import json
from typing import Literal

import numpy as np
import pandas as pd
import pydantic
import pytest
from support import rows
from support.server import reports

import nbagents
from nbagents.testing import ScriptedModel


class Team(enum.Enum):
    BILLING = "billing"
    OTHER = "other"


class Line(pydantic.BaseModel):
    sku: str
    parts: list["Line"] = []


class Ticket(pydantic.BaseModel):
    team: Team
    level: Literal[1, 2] | None
    due: dt.date
    lines: list[Line]
    title: str = "none"

    @pydantic.field_validator("due")
    @classmethod
    def recent(cls, due):
        if due.year < 2000:
            raise ValueError("too long ago")
        return due


GOOD = {"team": "other", "level": None, "due": "2026-03-04", "lines": [{"sku": "a"}], "title": None}


def sent_format(request):
    return request.body["response_format"]["json_schema"]


def test_a_pydantic_model_types_columns_and_its_validators_run(server):
    server.script = lambda seen: GOOD if seen.attempt > 1 else GOOD | {"due": "1999-01-01"}
    out = rows(1).agents.map("{text}", output_schema=Ticket)
    assert "too long ago" in server.requests[1].messages[-1]["content"]
    assert out.team.cat.categories.tolist() == ["billing", "other"]
    assert out.level.isna().all()
    assert out.due[0] == pd.Timestamp("2026-03-04")
    assert (out.lines[0], out.title[0]) == ([{"sku": "a", "parts": []}], "none")
    assert out.agents.job.items().attempt_count.tolist() == [2]


def test_the_server_gets_a_strict_schema(server):
    rows(1).agents.map("{text}", output_schema=Ticket)
    sent = sent_format(server.requests[0])
    assert sent["strict"]
    for node in (sent["schema"], sent["schema"]["$defs"]["Line"]):
        assert (node["required"], node["additionalProperties"]) == (list(node["properties"]), False)
    assert "default" not in json.dumps(sent)


def test_references_still_resolve_inside_the_report_tool(server):
    out = rows(1).agents.map("{text} report_agent_job_result", output_schema=Ticket)
    assert out.lines[0][0]["sku"] == "ROW-0"


def test_a_json_schema_is_enforced_here(server):
    schema = {
        "type": "object",
        "properties": {"n": {"type": "integer", "maximum": 5}, "note": {"type": "string"}},
        "required": ["n"],
    }
    server.script = lambda seen: {"n": 9 if seen.attempt == 1 else 5.0, "note": None}
    out = rows(1).agents.map("{text}", output_schema=schema)
    assert "maximum of 5" in server.requests[1].messages[-1]["content"]
    assert (out.n.tolist(), out.n.dtype, out.note.isna().all()) == ([5], "Int64", True)


def test_a_field_named_type_is_a_field(server):
    out = rows(1).agents.map("{text}", output_schema={"type": ["bug", "feature"], "a b": int})
    assert (out["type"].tolist(), out["a b"].tolist()) == (["bug"], [0])


@pytest.mark.parametrize("choices", [np.array(["a", "b"]), pd.Series(["a", "b", "a"]), {"b", "a"}])
def test_choices_can_come_straight_from_data(server, choices):
    out = rows(1).agents.map("{text}", output_schema={"c": choices})
    assert out.c.cat.categories.tolist() == ["a", "b"]


@pytest.mark.parametrize("instruction", ["{text}", "{text} report_agent_job_result"])
def test_a_free_form_dict_is_not_forced_empty(server, instruction):
    answer = {"counts": {"a": 1}}
    server.script = lambda seen: reports(answer) if seen.tools else answer
    out = rows(1).agents.map(instruction, output_schema={"counts": dict[str, int]})
    assert out.counts[0] == {"a": 1}
    assert '"strict": true' not in json.dumps(server.requests[0].body)


def test_large_integers_and_times_come_back_exact():
    answer = {"id": 2**53 + 1, "huge": 2**70, "at": "2026-03-04T05:06:07+01:00"}
    model = ScriptedModel(lambda turn: answer if turn.prompt == "ROW-0" else ValueError("no"))
    with pytest.warns(nbagents.AgentsWarning):
        out = rows(2).agents.map(
            "{text}", output_schema={"id": int, "huge": int, "at": dt.datetime}, model=model
        )
    assert (out["id"][0], out.huge[0]) == (2**53 + 1, 2**70)
    assert out["at"][0] == pd.Timestamp(answer["at"])


def test_a_fenced_answer_needs_no_repair(server):
    server.script = lambda seen: '```json\n{"ok": true}\n```'
    assert rows(1).agents.map("{text}", output_schema={"ok": bool}).ok.tolist() == [True]
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("answer", "requests"), [('{"p": "high"}', 4), ("[1]", 4), ('{"p": NaN}', 7), ("", 7)]
)
def test_repairs_are_bounded_and_the_row_keeps_the_cause(server, answer, requests):
    server.script = lambda seen: answer
    with pytest.warns(nbagents.AgentsWarning, match="invalid answer"):
        out = rows(1).agents.map("{text}", output_schema={"p": float})
    assert out.p.isna().all()
    assert len(server.requests) == requests


def nested(depth):
    schema = {"type": "string"}
    for _ in range(depth):
        schema = {"type": "object", "properties": {"a": schema}}
    return schema


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({}, "cannot be {}"),
        (bool, "cannot be"),
        ({"team": "billing"}, "'team' of output_schema must be a type"),
        ({"team": []}, "list of choices"),
        ({"tags": [str]}, r"list\[str\]"),
        ({"frame": pd.DataFrame}, "no JSON form"),
        ({"type": "object", "properties": {"a": {"type": "text"}}}, "invalid at 'properties/a"),
        ({"$ref": "#/$defs/gone"}, "not in it"),
        ({"$comment": "x", "type": "array"}, "must describe an object"),
        (nested(5000), "nests over 32"),
    ],
    ids=range(10),
)
def test_a_bad_schema_is_refused_before_any_request(server, schema, message):
    with pytest.raises(nbagents.AgentsError, match=message):
        rows(1).agents.map("{text}", output_schema=schema)
    assert server.requests == []
