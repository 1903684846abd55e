"""Near misses with one reading are mended, and nothing else is."""

import enum
import json
import random
from typing import Literal

import pydantic
import pytest
from support import rows
from support.server import reports

from nbagents._core.faults import InvalidAnswer
from nbagents._core.schema import Schema
from nbagents.testing import ScriptedModel


class Part(pydantic.BaseModel):
    fruit: Literal["plum", "pear"]
    n: int


class Order(pydantic.BaseModel):
    ok: bool
    size: float
    parts: list[Part]
    note: str | None = None


FORMS = [
    Order,
    Order.model_json_schema(),
    {"ok": bool, "size": float, "parts": list[Part], "note": str | None},
]
GOOD = {"ok": True, "size": 3.5, "parts": [{"fruit": "plum", "n": 4}], "note": "007"}
NEAR = {"OK": "true", "size": "3.5", "parts": [{"Fruit": " Plum ", "n": "4"}], "Note": "007"}


def read(schema, text):
    notes = []
    return (schema if isinstance(schema, Schema) else Schema(schema)).read(text, {}, notes), notes


@pytest.mark.parametrize("schema", FORMS, ids=["model", "json", "dict"])
@pytest.mark.parametrize("answer", [NEAR, [GOOD], f"Here it is: {NEAR}. See [1]."], ids=range(3))
@pytest.mark.parametrize("instruction", ["{text}", "{text} report_agent_job_result"])
def test_a_near_miss_costs_one_request_and_is_noted(server, schema, answer, instruction):
    text = answer if isinstance(answer, str) else json.dumps(answer)
    server.script = lambda seen: reports(answer) if seen.tools else text
    out = rows(1).agents.map(instruction, output_schema=schema)
    assert (json.loads(out.result_json[0]), len(server.requests)) == (GOOD, 1)
    assert "mended" in [event["kind"] for event in out.agents.job.transcript("row-1")]


def test_a_report_with_a_repeated_key_is_asked_again(server):
    from nbagents._core.model import ToolCall

    given = iter(['{"result": {"n": 1, "n": 2}}', '{"result": {"n": 3}}'])
    model = ScriptedModel(lambda turn: ToolCall("c", "report_agent_job_result", next(given)))
    out = rows(1).agents.map(
        "{text} report_agent_job_result", output_schema={"n": int}, model=model
    )
    assert out.n[0] == 3


class Fruit(enum.Enum):
    PLUM = "plum"


class Loose(pydantic.BaseModel):
    n: int = 0
    note: str = ""


class StrictFields(pydantic.BaseModel):
    n: int | None = pydantic.Field(None, strict=True)
    fruit: Fruit = pydantic.Field(Fruit.PLUM, strict=True)


class StrictModel(pydantic.BaseModel, strict=True):
    c: Literal["plum"]


@pytest.mark.parametrize(
    ("schema", "text", "wanted"),
    [
        ({"n": int}, '{"n": 4.0}', {"n": 4}),
        ({"n": int}, "For {text}: {n: 4, // it's {four}\n /* ] */ # so\n}", {"n": 4}),
        ({"n": int}, '{"n": 4} I repeat: { "n": 4 }', {"n": 4}),
        ({"n": int}, json.dumps('{"n": "4"}'), {"n": 4}),
        ({"n": [1, 2], "s": ["1", "2"]}, '{"n": "2", "s": 1}', {"n": 2, "s": "1"}),
        ({"n": int | None}, '{"n": "null"}', {"n": None}),
        ({"n": int, "u": int | str}, '{"n": "4", "u": "4"}', {"n": 4, "u": "4"}),
        ({"s": str}, '{"s": "a\nb"}', {"s": "a\nb"}),
        ({"s": str}, '{"s": "True, #1 // \\ud83d\\ude00",}', {"s": "True, #1 // 😀"}),
        ({"t": tuple[int, str]}, '{"t": ["1", "2"]}', {"t": [1, "2"]}),
        ({"d": dict[str, int]}, '{"d": "{\\"A\\": \\"1\\"}"}', {"d": {"A": 1}}),
        (Loose, '{"Note": "kept"}', {"n": 0, "note": "kept"}),
    ],
)
def test_one_reading(schema, text, wanted):
    result, notes = read(schema, text)
    assert (json.dumps(result), bool(notes)) == (json.dumps(wanted), True)


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        (Loose, 'Either {"n": 1} or {"n": 2}'),
        (Loose, '{"n": 1} or rather {"n": 2'),
        (Loose, '{"n": 1} or rather {"n": two}'),
        (Loose, '{"outer": {"n": 1}, "more": '),
        (Loose, '[{"n": 1}, '),
        (Loose, '[{"n": 1}, {"n": 2}]'),
        (Loose, '{"n": 1}, "note": "lost"'),
        (Loose, "I cannot say. {}"),
        (Loose, json.dumps(Loose.model_json_schema())),
        (Loose, '{"n": 1, "n": 2}'),
        (Loose, "{'n': 1, 'n': True}"),
        (Loose, '{"n": 1, "N": 2}'),
        (Loose, '{"note": "C:\\data",}'),
        (Loose, "{'n': NaN}"),
        (Loose, "[" * 100_000),
        ({"c": ["us", "US"]}, '{"c": "Us"}'),
        *[({"n": int}, json.dumps({"n": n})) for n in ("1,234", "4.5", 4.5, "1.000", True, "")],
        ({"s": str}, '{"s": 7}'),
        ({"s": str}, '{"s": 007}'),
        ({"n": pydantic.StrictInt | None}, '{"n": "4"}'),
        ({"m": StrictFields}, '{"m": {"n": "4"}}'),
        (StrictFields, '{"n": "4"}'),
        (StrictFields, '{"fruit": "Plum"}'),
        (StrictModel, '{"c": "Plum"}'),
    ],
    ids=lambda value: str(value)[:40],
)
def test_no_guess(schema, text):
    with pytest.raises(InvalidAnswer):
        read(schema, text)


def random_order(rng):
    bits = ["{", "}", "[", "]", '"', "'", "\\", "\n", "é😀", "None", "//", "#", "007", ", ", "{}"]
    parts = [{"fruit": rng.choice(["plum", "pear"]), "n": rng.randint(-9, 2**60)} for _ in range(2)]
    note = rng.choice([None, "".join(rng.choices(bits, k=6))])
    return {"parts": parts, "note": note, "ok": rng.random() < 0.5, "size": rng.random()}


def garbled(value, rng, key=""):
    if isinstance(value, dict):
        return {rng.choice([k, k.upper()]): garbled(v, rng, k) for k, v in value.items()}
    if isinstance(value, list):
        return [garbled(item, rng) for item in value]
    if key == "note" or rng.random() < 0.5:
        return value
    return f" {value.title()}" if isinstance(value, str) else json.dumps(value)


@pytest.mark.parametrize("form", FORMS, ids=["model", "json", "dict"])
def test_valid_answers_stay_and_mended_ones_are_the_intended(form):
    schema, rng = Schema(form), random.Random(1)
    for _ in range(60):
        order = random_order(rng)
        assert read(schema, json.dumps(order)) == (order, [])
        text = rng.choice([json.dumps, repr])(garbled(order, rng))
        text = rng.choice(["%s", "[%s]", "It's this:\n```json\n%s\n```\nThat's all."]) % text
        assert read(schema, text)[0] == order


def test_no_proper_prefix_is_accepted():
    schema, rng = Schema({"type": "object"}), random.Random(2)  # It takes any inner object too.
    for _ in range(40):
        order = random_order(rng)
        text = rng.choice(["", "Here: "]) + rng.choice([json.dumps, repr])(
            rng.choice([order, [order]])
        )
        for end in range(len(text)):
            with pytest.raises(InvalidAnswer):
                read(schema, text[:end])


class Invoice(pydantic.BaseModel):
    total_due: int | None = pydantic.Field(None, alias="totalDue")


@pytest.mark.parametrize("key", ["total_due", "Total Due", "total-due"])
def test_an_optional_field_under_another_spelling_keeps_its_value(key):
    model = ScriptedModel(json.dumps({key: 5}))
    assert rows(1).agents.map("{text}", output_schema=Invoice, model=model).totalDue[0] == 5


@pytest.mark.parametrize(
    "first", ['{"error": "unreadable"}', 'I cannot tell. An example: {"totalDue": 1}']
)
def test_an_object_that_is_no_answer_is_asked_again(first):
    model = ScriptedModel([first, '{"totalDue": 5}'])
    assert rows(1).agents.map("{text}", output_schema=Invoice, model=model).totalDue[0] == 5
