"""A stored result is reused only if today's validators accept it."""

from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, create_model, field_validator
from support import rows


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


def test_a_dict_schema_checks_results_and_runs_again_for_a_new_conversion(server):
    server.script = lambda seen: {"n": -5 if seen.attempt == 1 else 5}
    doubled = Annotated[int, AfterValidator(lambda n: n * 2)]
    kinds = (int, Positive, doubled, doubled)
    found = [rows(1).agents.map("{text}", output_schema={"n": kind}).n[0] for kind in kinds]
    assert (found, len(server.requests)) == ([-5, 5, 10, 10], 3)


def test_a_default_is_not_checked(server):
    server.script = lambda seen: {"a": 1}
    for _ in range(2):
        rows(1).agents.map("{text}", output_schema=create_model("M", a=int, n=(Positive, 0)))
    assert len(server.requests) == 1
