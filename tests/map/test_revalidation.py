"""A stored answer goes through today's validators, and is reused only if they accept it."""

from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, create_model, field_validator
from support import finished, rows
from support.server import reports

import nbagents


def positive(value):
    if value <= 0:
        raise ValueError("must be positive")
    return value


def percent(value):
    if value > 1:
        raise ValueError("must be a share")
    return value * 100


Positive = Annotated[int, AfterValidator(positive)]
Percent = Annotated[float, AfterValidator(percent)]


class Decorated(BaseModel):
    n: int

    @field_validator("n")
    @classmethod
    def check(cls, value):
        positive(value)
        return value


class PostInit(BaseModel):
    n: int

    def model_post_init(self, context):
        positive(self.n)


def ask(inner, share):
    schema = create_model("Outer", inner=inner, share=share)
    return rows(2).agents.map("{text}", output_schema=schema)


@pytest.mark.parametrize(("share", "expected"), [(float, 0.5), (Percent, 50)])
@pytest.mark.parametrize("strict", [Decorated, PostInit, create_model("Marked", n=Positive)])
def test_a_new_rule_asks_only_for_the_rows_that_break_it(server, strict, share, expected):
    def script(seen):
        return {
            "inner": {"n": -5 if (seen.prompt, seen.attempt) == ("ROW-0", 1) else 5},
            "share": 0.5,
        }

    server.script = script
    ask(create_model(strict.__name__, n=int), share)
    for _ in range(2):
        out = ask(strict, share)
        assert (out.inner.tolist(), out.share.tolist()) == ([{"n": 5}] * 2, [expected] * 2)
        assert server.prompts[2:] == ["ROW-0"]


def test_a_dict_schema_checks_results_and_converts_them_without_a_request(server):
    server.script = lambda seen: {"n": -5 if seen.attempt == 1 else 5}
    doubled = Annotated[int, AfterValidator(lambda n: n * 2)]
    kinds = (int, Positive, doubled, doubled)
    found = [rows(1).agents.map("{text}", output_schema={"n": kind}).n[0] for kind in kinds]
    assert (found, len(server.requests)) == ([-5, 5, 10, 10], 2)


def test_a_default_is_not_checked(server):
    server.script = lambda seen: {"a": 1}
    for _ in range(2):
        rows(1).agents.map("{text}", output_schema=create_model("M", a=int, n=(Positive, 0)))
    assert len(server.requests) == 1


def scaled(factor):
    return Annotated[int, AfterValidator(lambda n: n * factor)]


@pytest.mark.parametrize("way", ["live", "batch", "vote", "confidence", "tools", "split", "pruned"])
@pytest.mark.filterwarnings("ignore:.*confidence")
def test_each_conversion_starts_from_the_models_own_answer(server, way):
    def noop() -> None:
        """Do nothing."""

    options = {
        "batch": {"model": nbagents.OpenAIModel("standin", base_url=server.url, batch=True)},
        "vote": {"samples": 3},
        "confidence": {"confidence": True},
        "tools": {"tools": [noop]},
        "split": {"split": "text"},
    }.get(way, {})
    answer = {"n": 5, "ok": True}
    server.script = lambda seen: reports(answer) if way == "tools" else answer
    found, counts = [], set()
    for kind in scaled(2), scaled(2), scaled(3), int, scaled(1), scaled(4), scaled(4):
        out = rows(1).agents.map("{text}", output_schema={"n": kind, "ok": bool}, **options)
        found.append(out.n[0])
        counts.add((len(server.requests), len(server.batches.submitted)))
        if way == "pruned":
            nbagents.prune()
    assert (found, len(counts)) == ([10, 10, 15, 5, 5, 20, 20], 1)


def test_a_conversion_that_merges_choices_counts_the_votes_again(server):
    server.script = lambda seen: {"team": "abc"[len(server.requests) % 3]}

    def voted(convert, samples=3):
        kind = Annotated[Literal["a", "b", "c"], AfterValidator(convert)]
        out = rows(1).agents.map("{text}", output_schema={"team": kind}, samples=samples)
        return out.team[0], round(out.team_confidence[0], 2)

    assert voted(lambda team: team) == ("b", 0.33)
    assert voted({"a": "c", "b": "a", "c": "c"}.get) == ("c", 0.67)
    assert voted({"a": "c", "b": "a", "c": "c"}.get) == ("c", 0.67)
    assert len(server.requests) == 3


def test_a_job_with_validators_is_not_rebuilt_without_them(server):
    server.script = lambda seen: {"n": 5}
    job = rows(1).agents.map("{text}", output_schema={"n": scaled(2)}).agents.job
    program = f"import nbagents; nbagents.job({job.id!r}).send('row-1', 'Why?')"
    done = finished(program)
    assert "validators" in done.stderr


def test_schemas_that_python_calls_equal_stay_apart(server):
    kinds = [Literal["a", "b"], Literal["b", "a"], [1, 0], [True, False]]
    for kind in kinds:
        rows(1).agents.map("{text}", output_schema={"v": kind})
    sent = [seen.body["response_format"]["json_schema"]["schema"] for seen in server.requests]
    choices = [repr(schema["properties"]["v"]["enum"]) for schema in sent]
    assert choices == ["['a', 'b']", "['b', 'a']", "[1, 0]", "[True, False]"]
