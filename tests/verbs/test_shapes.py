"""Lists of records, ``explode``, ``series.agents`` and the fields of a reduction."""

import datetime as dt
import json

import pandas as pd
import pytest
from support import documents

import nbagents
from nbagents import AgentsError, AgentsWarning
from nbagents.testing import ScriptedModel

LINE = {"what": ["tea", "jam"], "n": int | None, "on": dt.date, "taxes": [{"due": dt.datetime}]}
TEA = {"what": "tea", "n": 2, "on": "2024-03-01", "taxes": [{"due": "2024-03-01T12:00:00+02:00"}]}
JAM = {"what": "jam", "n": None, "on": "2024-03-02", "taxes": []}
ANSWERS = {"two": {"items": [TEA, JAM], "tags": ["b", "a"]}, "none": {"items": [], "tags": []}}


@pytest.fixture
def out():
    frame = pd.DataFrame({"text": ["two", "none", "bad"]}, index=[7, 7, 3])
    model = ScriptedModel(lambda turn: ANSWERS.get(turn.prompt, {"items": 1}))
    schema = {"items": [LINE], "tags": nbagents.Codebook(["a", "b", "c"], multiple=True)}
    with pytest.warns(AgentsWarning, match="1 of 3 rows failed"):
        return frame.agents.map("{text}", output_schema=schema, model=model)


def test_explode_types_records_and_keeps_every_row(out):
    lines = out.iloc[::-1].agents.explode("items")
    assert lines.index.tolist() == [3, 7, 7, 7]
    assert lines.result_status.tolist() == ["failed", *["completed"] * 3]
    assert lines.n.tolist() == [pd.NA, pd.NA, 2, pd.NA]
    types = ["category", "Int64", "datetime64[us]"]
    for frame in (lines, out[1:].agents.explode("items"), out[:0].agents.explode("items")):
        assert frame.dtypes[["what", "n", "on"]].astype(str).tolist() == types
    assert out.agents.explode("tags").tags.cat.categories.tolist() == ["a", "b", "c"]
    lines.agents.explode("taxes").agents.export("lines.xlsx")
    assert pd.read_excel("lines.xlsx").due.dropna().tolist() == ["2024-03-01T10:00:00+00:00"]


def test_explode_loses_nothing_to_a_clash_or_a_file(out):
    with pytest.warns(AgentsWarning, match="goes to 'items_n_2'"):
        lines = out.assign(n=5, items_n=6).agents.explode("items")
    assert lines[["n", "items_n", "items_n_2"]].iloc[0].tolist() == [5, 6, 2]
    out.to_csv("pandas.csv")
    out.to_parquet("pandas.parquet")
    for frame in (pd.read_csv("pandas.csv"), pd.read_parquet("pandas.parquet")):
        frame.attrs = {}
        assert frame.agents.explode("items").what.tolist() == ["tea", "jam", pd.NA, pd.NA]
    mixed = pd.DataFrame({"x": [[1, {"x": 2}]]})
    with pytest.warns(AgentsWarning, match="goes to 'x_x'"):
        assert mixed.agents.explode("x").fillna(0).to_numpy().tolist() == [[1, 0], [0, 2]]
    with pytest.raises(AgentsError, match="Row 1 of 'text' holds 'two', which is no list"):
        out.agents.explode("text")


@pytest.mark.parametrize("name", [None, "body", 0, ("a", "b"), "result_error"])
def test_a_series_is_a_frame_of_one_column(name):
    index = pd.MultiIndex.from_tuples([("x", 1), ("x", 1), ("y", 2)])
    series = pd.Series(["plum", "leek", "plums"], index, name=name)
    model = ScriptedModel(lambda turn: {"keep": "plum" in turn.prompt})
    kept = series.agents.filter("It is a fruit.", model=model)
    pd.testing.assert_series_equal(kept, series.iloc[[0, 2]])
    assert kept.agents.job.progress.completed == 3
    job = series.agents.submit("Fruit?", output_schema={"keep": bool}, model=model, prefix="a_")
    assert job.result().a_keep.to_dict() == {("x", 1): False, ("y", 2): True}


def test_a_series_of_images_or_paths_is_attached(server):
    image = documents.picture("Total 5")
    pd.Series([image]).agents.map("Read it.")
    path = documents.write("a.png", documents.saved(image))
    pd.Series([path], name="path").agents.map("Read this.", attachments="path")
    assert ["data:image/" in str(request.body) for request in server.requests] == [True, True]


def test_reduce_fills_a_schema_and_pays_only_for_what_is_missing():
    def script(turn):
        read = [json.loads(line) for line in turn.prompt.split("\n") if line.startswith('{"')]
        total = sum(int(entry.get("summary", "1").split()[0]) for entry in read)
        if "Give one answer" not in turn.prompt:
            return {"summary": f"{total} rows", "citations": []}
        return {"rows": "many" if total in fails else total}

    model = ScriptedModel(script)
    fails = {2}
    frame = pd.DataFrame({"text": ["words " * 30] * 42, "team": ["a"] * 40 + ["b"] * 2})
    options = {"output_schema": {"rows": int}, "by": "team", "context_tokens": 2000, "model": model}
    with pytest.warns(AgentsWarning, match="1 of 2 summaries have text but no result"):
        first = frame.agents.reduce("Count {text}", **options)
    assert (first["a"].result, first["b"].result, first["b"].text) == ({"rows": 40}, None, "2 rows")
    fails, asked = set(), len(model.turns)
    table = frame.agents.reduce("Count {text}", **options).to_frame()
    assert (table.result_rows.tolist(), len(model.turns) - asked) == ([40, 2], 1)
    assert frame.text[:2].agents.reduce("Count", model=model).text == "2 rows"
    with pytest.raises(AgentsError, match="cannot check a Quote"):
        frame.agents.reduce("Count", output_schema={"why": nbagents.Quote}, model=model)


def test_explode_keeps_zones():
    frame = pd.DataFrame({"at": pd.to_datetime(["2030-01-01"]).tz_localize("Asia/Tokyo")})
    pd.testing.assert_series_equal(
        frame.assign(items=[[1]]).agents.explode("items")["at"], frame["at"]
    )


def test_reduce_writes_no_summary_of_nothing():
    model = ScriptedModel({"summary": "Fine", "citations": []})
    frame = pd.DataFrame({"text": ["words", None, " "], "team": ["a", "b", "b"]})
    found = frame.agents.reduce("Sum up {text}", by="team", model=model)
    assert (found["a"].text, found["b"].text, len(model.turns)) == ("Fine", None, 1)
    assert "nothing to read" in found._repr_html_()
