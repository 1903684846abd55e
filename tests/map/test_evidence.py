"""``nbagents.Quote``: a quotation must occur in the row or in a tool's result."""

import pandas as pd
import pydantic
import pytest

from nbagents import AgentsWarning, Quote
from nbagents.testing import ScriptedModel, call

ROW = pd.DataFrame({"text": ["It’s broken.\nSend a  new one."], "hidden": ["a secret"]})


class Claim(pydantic.BaseModel):
    evidence: Quote


def ask(replies, schema=None, **options):
    model = ScriptedModel(replies)
    schema = schema or {"why": Quote}
    return ROW.agents.map("Judge {text}", output_schema=schema, model=model, **options), model


def test_a_quotation_may_differ_in_spacing_and_the_curl_of_its_marks():
    out, model = ask({"why": "It's broken. Send a new"})
    assert (out.why[0], len(model.turns)) == ("It's broken. Send a new", 1)


@pytest.mark.parametrize("invented", ["It exploded", "it’s broken", "Judge", "a secret", " "])
def test_an_invented_quotation_goes_back_and_then_fails_the_row(invented):
    out, model = ask([{"why": invented}, {"why": "broken"}])
    assert out.why[0] == "broken"
    assert "word for word" in model.turns[1].messages[-1][1]
    with pytest.warns(AgentsWarning, match="1 of 1 rows failed"):
        out, _ = ask({"why": invented})
    assert pd.isna(out.why[0])
    assert "quotation" in out.result_error[0]


@pytest.mark.parametrize(
    ("kind", "wrap"),
    [
        (list[Quote], lambda text: ["Send", text]),
        (Quote | None, lambda text: text),
        (list[Claim], lambda text: [{"evidence": text}]),
        (dict[str, Quote], lambda text: {"key": text}),
    ],
)
def test_quotations_are_checked_wherever_they_are_nested(kind, wrap):
    out, _ = ask([{"why": wrap("invented")}, {"why": wrap("broken")}], {"why": kind})
    assert out.why[0] == wrap("broken")


def test_a_json_schema_marks_a_quotation_and_null_is_no_quotation():
    schema = {"type": "object", "properties": {"why": {"type": "string", "x-quote": True}}}
    assert ask([{"why": "invented"}, {"why": "broken"}], schema)[0].why[0] == "broken"
    assert ask({"why": None}, {"why": Quote | None})[0].result_status[0] == "completed"


def test_a_tools_result_is_a_source_and_its_error_is_not():
    def lookup(key: str) -> dict:
        """Look an order up."""
        if key != "order":
            raise KeyError(key)
        return {"note": 'Marked "fragile"'}

    replies = [call("lookup", key="made up"), {"why": "made up"}]
    replies += [call("lookup", key="order"), {"why": 'Marked "fragile"'}]
    assert ask(replies, tools=[lookup])[0].why[0] == 'Marked "fragile"'


def test_a_validator_sees_the_row():
    class Count(pydantic.BaseModel):
        lines: int

        @pydantic.field_validator("lines")
        @classmethod
        def counted(cls, lines, info):
            assert lines == len(info.context["text"].splitlines()), "count again"
            return lines

    assert ask([{"lines": 5}, {"lines": 2}], Count)[0].lines[0] == 2
