"""Pydantic models that write other fields than they read."""

import datetime as dt
import json
from typing import Literal

import pandas as pd
import pytest
from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    Field,
    computed_field,
    field_serializer,
    model_serializer,
)
from pydantic.alias_generators import to_camel
from support import rows

import nbagents
from nbagents.testing import ScriptedModel


class Inner(BaseModel):
    city: str = Field(validation_alias="town")


class Box(BaseModel):
    plain: int = Field(alias="Plain")
    unit: Literal["cm", "in"] = Field(validation_alias="unit_of_length")
    side: int = Field(serialization_alias="edge")
    either: bool = Field(validation_alias=AliasChoices("one", "other"))
    first: str = Field("", validation_alias=AliasPath("names", 0))
    place: Inner
    scratch: str = Field(exclude=True)

    @computed_field
    @property
    def area(self) -> int:
        return self.side**2


ANSWER = {"Plain": 1, "unit_of_length": "cm", "side": 3, "one": True, "first": "Al"}
ANSWER |= {"place": {"town": "Ely"}, "scratch": "hm"}
RESULT = {"Plain": 1, "unit": "cm", "edge": 3, "either": True, "first": "Al"}
RESULT |= {"place": {"city": "Ely"}, "area": 9}


def run(schema, answer, **options):
    return rows(1).agents.map(
        "{text}", output_schema=schema, model=ScriptedModel(answer), **options
    )


def test_columns_result_and_export_agree(tmp_path):
    out = run(Box, ANSWER, output_csv_path=tmp_path / "out.csv")
    assert out.iloc[0].loc["Plain":"area"].to_dict() == json.loads(out.result_json[0]) == RESULT
    assert (out.unit.dtype, out.area.dtype) == ("category", "Int64")
    assert pd.read_csv(tmp_path / "out.csv")[["unit", "area"]].values.tolist() == [["cm", 9]]


def test_corrections_use_the_names_of_the_columns():
    job = run(Box, ANSWER).agents.job
    job.correct("row-1", unit="in", area=2, place={"city": "Rye"})
    assert job.to_frame().loc[0, ["unit", "area", "place"]].tolist() == ["in", 2, {"city": "Rye"}]
    for wrong in ({"unit": "ft"}, {"area": "two"}, {"place": {"town": "Rye"}}):
        with pytest.raises(nbagents.AgentsError, match="does not fit"):
            job.correct("row-1", **wrong)


def test_an_alias_generator_names_the_columns():
    class Camel(BaseModel, alias_generator=to_camel):
        line_count: int

    assert run(Camel, {"lineCount": 2}).lineCount[0] == 2


def test_serializers_fill_their_columns():
    class Written(BaseModel):
        team: Literal["a", "b"]
        due: dt.date

        @field_serializer("team", "due")
        def shown(self, value):
            return value.upper() if isinstance(value, str) else value.strftime("%d/%m/%Y")

    class Whole(BaseModel):
        n: int

        @model_serializer
        def shown(self):
            return {"count": self.n}

    out = run(Written, {"team": "a", "due": "2026-03-04"})
    assert (out.team[0], out.due[0]) == ("A", "04/03/2026")
    assert run(Whole, {"n": 2})["count"][0] == 2


@pytest.mark.parametrize("options", [{"serialization_alias": "because"}, {"exclude": True}])
def test_a_quote_is_checked_under_any_name(options):
    class Cited(BaseModel):
        why: nbagents.Quote = Field(**options)
        n: int

    given = iter([{"why": "invented", "n": 1}, {"why": "ROW-0", "n": 2}])
    assert run(Cited, lambda turn: next(given)).n[0] == 2


def test_a_new_or_changed_computed_field_needs_no_request(server):
    def sized(power):
        class Size(BaseModel):
            side: int
            if power:

                @computed_field
                def area(self) -> int:
                    return self.side**power

        return rows(1).agents.map("{text}", output_schema=Size)

    server.script = lambda seen: {"side": 3}
    assert "area" not in sized(0)
    assert (sized(2).area[0], sized(3).area[0], len(server.requests)) == (9, 27, 1)
