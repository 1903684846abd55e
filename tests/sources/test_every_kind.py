"""The verbs on every kind of source."""

import datetime as dt
import gc
import inspect
import re

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import ROOT
from support.tables import FRAMES, TEXT, TYPED, as_kind, awkward, columns_of

from nbagents import AgentsError, AgentsWarning, JobError, table
from nbagents._core.values import plain
from nbagents.testing import ScriptedModel

TEAMS = {"team": ["billing", "shipping", "other"]}
TICKETS = pa.table({"id": ["007", "8", "9"], "body": ["charged twice", "late", "charged again"]})


ORDER = {
    "type": "object",
    "properties": {
        "team": {"enum": TEAMS["team"]},
        "day": {"type": "string", "format": "date"},
        "at": {"type": "string", "format": "date-time"},
        "free": {"type": "object"},
        "items": {
            "type": "array",
            "items": {
                "type": "object",
                "properties": {
                    "unit": {"enum": ["kg", "m"]},
                    "due": {"type": "string", "format": "date"},
                    "n": {"type": "number"},
                },
            },
        },
    },
    "required": ["team", "day", "at", "free", "items"],
}
ANSWER = {
    "team": "billing",
    "day": "2024-02-29",
    "at": "2024-02-29T10:00:00+02:00",
    "free": {"a": [1]},
    "items": [{"unit": "m", "due": "2024-03-01", "n": 1}, {"unit": "m"}],
}


def triage(turn):
    return {"team": "billing" if "charged" in turn.prompt else "shipping"}


def ordered(source):
    return table(source).map("Order? {body}", output_schema=ORDER, model=ScriptedModel(ANSWER))


def same_kind(result, source):
    return type(result) is (pd.DataFrame if isinstance(source, str) else type(source))


def test_a_table_has_the_verbs_and_help_of_a_frame():
    frame = TICKETS.to_pandas()
    assert type(table(frame)) is type(frame.agents)
    ours, theirs = type(table(TICKETS)), type(frame.agents)
    names = [name for name in dir(theirs) if not name.startswith("_")]
    assert names == [name for name in dir(ours) if not name.startswith("_")]
    assert all(
        inspect.getdoc(getattr(ours, n)) == inspect.getdoc(getattr(theirs, n)) for n in names
    )


def test_awkward_rows_reuse_answers_and_corrections_and_come_back_untouched():
    frame, rows = awkward()
    task = {"output_schema": TEAMS, "model": ScriptedModel(triage)}
    frame.agents.map("Which team?", **task).agents.job.correct("row-2", team="other")
    for kind in TYPED:
        source = as_kind(kind, rows, frame)
        out = table(source).map("Which team?", **task)
        assert same_kind(out, source), kind
        found = columns_of(out)
        assert (len(task["model"].turns), found["team"]) == (3, ["shipping", "other", "shipping"])
        if kind == "duckdb":
            assert out.types[: len(source.types)] == source.types
        if kind in ("arrow", "polars"):
            assert out.select(rows.column_names).schema == source.schema
        if kind != "parquet":
            given = columns_of(source)
            assert plain({name: found[name] for name in given}) == plain(given), kind


@pytest.mark.parametrize("kind", TEXT)
def test_text_files_reuse_the_answers_and_corrections_of_a_frame(kind):
    task = {"output_schema": TEAMS, "model": ScriptedModel(triage), "id_column": "id"}
    table(table(TICKETS).map("Which team?", **task)).job.correct("007", team="other")
    out = table(as_kind(kind, TICKETS)).map("Which team?", **task)
    assert out.team.tolist() == ["other", "shipping", "billing"]
    assert len(task["model"].turns) == 3


@pytest.mark.parametrize("kind", [*TYPED, *TEXT])
def test_a_missing_column_is_refused_before_any_request(kind):
    model, rows = ScriptedModel(triage), table(as_kind(kind, TICKETS))
    with pytest.raises(AgentsError, match="Did you mean 'body'"):
        rows.map("{bdoy}", model=model)
    with pytest.raises(AgentsError, match="id_column 'key' names no column"):
        rows.filter("{body}", id_column="key", model=model)
    assert not model.turns


def test_a_field_that_duckdb_would_take_for_a_column_is_refused_before_any_request():
    model = ScriptedModel(triage)
    with pytest.raises(AgentsError, match="'Team' and 'team' for one column"):
        table(duckdb.sql("SELECT 'a' AS Team")).map("{Team}", output_schema=TEAMS, model=model)
    assert not model.turns


def test_answers_have_native_types():
    out = ordered(as_kind("lazy", TICKETS)).collect()
    assert out["team"].dtype == pl.Enum(TEAMS["team"])
    assert out["items"].dtype == pl.List(pl.Struct({"unit": str, "due": pl.Date, "n": float}))
    assert out["day"][0] == dt.date(2024, 2, 29)
    assert out["at"][0] == dt.datetime(2024, 2, 29, 8, tzinfo=dt.UTC)
    assert list(map(str, ordered(as_kind("duckdb", TICKETS)).types[2:7])) == [
        "ENUM('billing', 'shipping', 'other')",
        "DATE",
        "TIMESTAMP WITH TIME ZONE",
        "VARCHAR",
        "STRUCT(unit VARCHAR, due DATE, n DOUBLE)[]",
    ]
    assert ordered(as_kind("polars", TICKETS[:0])).schema == out.schema


def test_an_answer_that_no_native_type_holds_fails_its_row_and_is_kept_as_json():
    with pytest.warns(AgentsWarning, match="does not fit the column 'n'"):
        out = table(TICKETS).map(
            "{body}", output_schema={"n": int}, model=ScriptedModel({"n": 2**70})
        )
    assert (out["n"].null_count, out["result_json"][0].as_py()) == (3, f'{{"n":{2**70}}}')
    assert out["result_status"].to_pylist() == ["failed"] * 3
    assert out["result_error"][0].as_py().startswith("unfit answer: ")


@pytest.mark.parametrize("kind", FRAMES)
def test_a_result_knows_its_job_and_a_second_map_replaces_its_columns(kind):
    out = ordered(as_kind(kind, pa.table({"body": list("abcdefghijkl")})))
    gc.collect()
    names, job = list(columns_of(out)), table(out).job
    assert same_kind(job.result(), out)
    assert len(pd.read_csv(job.export("job.csv"))) == len(pd.read_csv(table(out).export("t.csv")))
    audit = table(out).audit("team")
    audit.record({row: "billing" if row % 3 else "other" for row in range(12)})
    assert audit.accuracy().estimate == pytest.approx(2 / 3)

    job.correct("row-2", team="other")
    later = table(out).map(
        "Urgent? {team}", output_schema={"ok": bool}, model=ScriptedModel({"ok": True})
    )
    assert columns_of(later)["team"][:3] == ["billing", "other", "billing"]
    assert set(columns_of(ordered(out))) == {*names, "result_corrected"}
    assert set(columns_of(ordered(later))) == {*names, "ok", "result_corrected"}


def test_a_frame_made_from_a_result_has_its_answers_replaced_but_not_an_edit():
    out = ordered(as_kind("polars", TICKETS)).reverse()
    assert ordered(out).columns == out.columns
    with pytest.warns(AgentsWarning, match="Your column 'items' is kept"):
        again = ordered(out.with_columns(pl.col("items").list.head(1)))
    assert again["items"].list.len().to_list() == [1, 1, 1]


def test_the_job_of_a_table_that_has_lost_a_column_is_not_exported():
    with pytest.raises(AgentsError, match="without the column 'body'"):
        table(ordered(TICKETS).drop_columns("body")).job.export("all.csv")


@pytest.mark.parametrize("kind", FRAMES)
def test_filter_submit_and_explode_return_the_source_s_kind(kind):
    source = as_kind(kind, TICKETS)
    model = ScriptedModel(lambda turn: {"keep": "charged" in turn.prompt})
    kept = table(source).filter("{body}", model=model)
    assert columns_of(kept) == TICKETS.take([0, 2]).to_pydict()
    assert table(kept).job.progress.completed == 3

    job = table(source).submit("Order? {body}", output_schema=ORDER, model=ScriptedModel(ANSWER))
    lines = table(job.result()).explode("items")
    assert same_kind(kept, source)
    assert same_kind(lines, source)
    found = columns_of(lines)
    assert (found["id"][:3], found["n"][:2]) == (["007", "007", "8"], [1, None])
    if kind == "polars":
        assert (lines["unit"].dtype, lines["due"].dtype) == (pl.Enum(["kg", "m"]), pl.Date)


def test_the_rows_that_a_failed_filter_kept_are_of_the_source_s_kind():
    model = ScriptedModel(lambda turn: ValueError() if "late" in turn.prompt else {"keep": True})
    with pytest.raises(JobError) as raised:
        table(TICKETS).filter("{body}", model=model)
    assert raised.value.result["id"].to_pylist() == ["007", "9"]


@pytest.mark.parametrize(("kind", "other"), [*zip(FRAMES, [*TYPED[2:], "pandas"], strict=True)])
def test_match_and_dedupe_take_and_return_any_kind(kind, other, server):
    source = as_kind(kind, pa.table({"name": ["Ann Lee", "Ann Lee", None]}))
    right = as_kind(other, pa.table({"name": ["Ann Lee"], "n": pa.array([2**31 - 1], pa.int32())}))
    server.script = lambda seen: {"pick": ["1"] if "array" in str(seen.body) else "1"}
    linked = table(source).dedupe("Same?", on="name")
    assert columns_of(linked)["is_duplicate"][:2] == [False, True]
    with pytest.warns(AgentsWarning, match="Several rows claim"):
        out = table(source).match(right, "Same?", on="name")
    assert same_kind(out, source)
    assert same_kind(linked, source)
    assert columns_of(out)["n"] == [2**31 - 1, 2**31 - 1, None]
    assert len(table(out).audit("match_index").sample) == 2


def test_the_verbs_that_return_no_table_read_any_kind(server):
    source = table(as_kind("duckdb", TICKETS.append_column("truth", [["billing"] * 3])))
    model = ScriptedModel(triage)
    examples = pl.DataFrame({"body": ["lost parcel"], "team": ["shipping"]})
    pilot = source.pilot("{body}", output_schema=TEAMS, model=model, n=2, examples=examples)
    assert len(pilot.answers) == 2
    assert "lost parcel" in model.turns[0].instructions
    scored = source.evaluate("{body}", truth="truth", output_schema=TEAMS, models=model)
    assert len(scored.errors(scored.best)) == 1
    summarise = ScriptedModel({"summary": "Charges [007].", "citations": ["007"]})
    assert source.reduce("{body}", id_column="id", model=summarise).text == "Charges [007]."


def test_a_relation_is_read_afresh_and_its_result_joins_the_user_s_tables():
    db = duckdb.connect()
    db.execute(
        "CREATE TABLE t AS SELECT 'charged' AS body, uuid() AS id, 5::HUGEINT AS n, "
        "'01:00:00+02'::TIMETZ AS at, '{}'::JSON AS j, INTERVAL 1 MONTH AS gap"
    )

    def script(turn):
        db.execute("SELECT 1").fetchall()  # As a tool might, while the job runs.
        return triage(turn)

    rows, task = table(db.table("t")), {"output_schema": TEAMS, "model": ScriptedModel(script)}
    first = rows.map("Which team?", **task)
    db.execute("INSERT INTO t (body) VALUES ('late')")
    second = rows.map("Which team?", **task)
    gc.collect()
    assert '"n":5,"at":"01:00:00+02"' in task["model"].turns[0].prompt
    assert first.types[:6] == second.types[:6] == db.table("t").types
    assert db.sql('SELECT team FROM first JOIN t USING (id, n, "at", gap)').fetchall() == [
        ("billing",)
    ]
    assert columns_of(second.select("team")) == {"team": ["billing", "shipping"]}
    assert first.count("*").join(db.table("t"), "true").count("*").fetchall() == [(2,)]
    assert db.sql("SHOW TABLES").fetchall() == [("t",)]


def test_the_guide_runs_and_pays_for_its_rows_once(server, capsys):
    page = (ROOT / "docs" / "tables.md").read_text(encoding="utf-8")
    names = {}
    for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL)[:4]:
        exec(code, names)
    assert re.search(r"```text\n(.*?)```", page, re.DOTALL)[1] in capsys.readouterr().out
    assert (len(server.requests), names["out"].team[1]) == (2, "billing")
