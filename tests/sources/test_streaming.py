"""``into=``, and the verbs that read a large table in batches."""

import asyncio
import gc
import importlib
import threading
import warnings
from pathlib import Path

import dask.dataframe as dd
import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import until
from support.combined import shrink
from support.process import Process
from support.server import Say, calls, error, gated, reports
from support.tables import TEXT, TYPED, as_kind, awkward, columns_of

import nbagents
from nbagents import AgentsError, AgentsWarning, JobError

SCHEMA = {"team": ["even", "odd"]}
DOLLAR = {"price": (0, 1_000_000), "max_tokens": 1}


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    """Read five rows at a time, into parts of 4, 8 and 16 rows."""
    for module in "arrow_frames", "pandas_frames":  # They must not take the small number.
        importlib.import_module(f"nbagents._sources.{module}")
    monkeypatch.setattr("nbagents._sources.source.MOST_ROWS", 5)
    shrink(monkeypatch)


def parity(seen):
    if "poison" in seen.prompt:
        return error(400, "refused by the filter", code="content_filter")
    odd = int(seen.prompt.split("number ")[1].split()[0]) % 2
    answer = {"keep": not odd} if '"keep"' in seen.prompt else {"team": SCHEMA["team"][odd]}
    return Say(answer, tokens=(10, 1))


def tickets(size, path="tickets.parquet"):
    frame = pd.DataFrame({"id": range(size), "body": [f"number {n}" for n in range(size)]})
    frame.to_parquet(path)
    return frame


def triage(source="tickets.parquet", verb="map", **options):
    options = {"output_schema": SCHEMA, "id_column": "id", "into": "out.parquet"} | options
    return getattr(nbagents.table(source), verb)("Which team? {body}", **options)


def check_output(size):
    out = pd.read_parquet("out.parquet")
    assert out.id.tolist() == list(range(size))
    assert out.team.tolist() == [SCHEMA["team"][n % 2] for n in range(size)]
    return out


@pytest.mark.parametrize("kind", ["pandas", *TYPED, *TEXT])
def test_every_kind_streams_and_shares_its_answers(server, kind):
    frame, table = awkward()
    if kind in TEXT:
        table = pa.table(frame := pd.DataFrame({"body": ["é", "b\nc", "007"], "n": "x"}))
    elif kind == "duckdb":  # Parquet has no type for its intervals.
        frame, table = frame.drop(columns="took"), table.drop_columns("took")
    schema = {"team": ["a", "b"], "items": [{"what": str}]}
    held = frame.agents.map("Read it", columns=list(frame), output_schema=schema)
    asked, connection = len(server.requests), duckdb.connect()
    for into in "out.parquet", (connection, "out"):
        source = nbagents.table(as_kind(kind, table, frame))
        job = source.map("Read it", columns=list(frame), output_schema=schema, into=into)
        assert (job.status, job.progress.reused) == ("completed", 3)
    out = pq.read_table("out.parquet")
    assert out["result_json"].to_pylist() == held.result_json.tolist()
    assert out.schema.field("items").type.value_type == pa.struct({"what": pa.string()})
    assert str(connection.table("out").select("team").types[0]) == "ENUM('a', 'b')"
    if kind in ("arrow", "parquet"):
        assert out.select(table.column_names).to_pylist() == table.to_pylist()
    assert len(server.requests) == asked


def test_parts_are_one_job_and_the_next_night_stores_only_new_rows(server):
    server.script, model = parity, nbagents.OpenAIModel("m", **DOLLAR)
    tickets(20)
    job = triage(model=model)
    out = check_output(20)
    [listed] = nbagents.jobs().itertuples()
    assert (listed.id, listed.total, listed.completed, listed.cost) == (job.id, 20, 20, 20)
    assert (job.usage.cost, job.usage.requests, out.agents.job.id) == (20, 20, job.id)
    assert job.items().cost.tolist() == [1] * 20
    assert sorted(job.agents().item_id, key=int) == list(map(str, range(20)))
    assert "number 17" in job.transcript("17")[1]["text"]
    assert job.to_frame().team.tolist() == out.team.tolist()

    job.correct("3", team="even")
    tickets(23)
    later = triage(model=model)
    assert (later.progress.reused, len(server.requests)) == (20, 23)
    assert nbagents.sql("SELECT count(*) AS n FROM agent_job_items").n[0] == 23
    assert later.transcript("17")[0]["kind"] == "reused"
    out = pd.read_parquet("out.parquet")
    assert (out.team[3], out.result_corrected.notna().sum()) == ("even", 1)

    later.save_answers("answers.jsonl")
    assert nbagents.prune().answers.sum() == 23
    audit = out.agents.audit("team", labels=pd.Series(SCHEMA["team"] * 12).head(23))
    assert audit.accuracy().estimate == 1  # of the model, and not of the correction
    clone = nbagents.Workspace(store="clone", progress=False)
    clone.load_answers("answers.jsonl")
    triage(model=model, workspace=clone, reuse="only")
    check_output(23)
    tickets(25)
    with pytest.raises(AgentsError, match="2 of 25 rows have no stored answer"):
        triage(model=model, reuse="only")
    assert len(server.requests) == 23


@pytest.mark.parametrize("reuse", [True, False])
def test_one_cap_holds_for_all_parts_and_the_output_waits(server, reuse):
    server.script, model = parity, nbagents.OpenAIModel("m", **DOLLAR)
    tickets(20)
    Path("out.parquet").write_bytes(b"last night's")
    with pytest.warns(AgentsWarning, match="of 20 rows pending: max_cost"):
        job = triage(model=model, max_cost=9, reuse=reuse)
    assert (job.status, job.usage.cost, job.progress.pending) == ("paused", 9, 11)
    if reuse:
        tickets(21)
        with pytest.warns(AgentsWarning, match="12 of 21 rows pending"):
            job = triage(model=model, max_cost=9)
    assert Path("out.parquet").read_bytes() == b"last night's"
    with Process() as other:
        assert other.call(_resume, job.id) == "completed"
    assert len(server.requests) == len(check_output(20 + reuse))
    assert sorted(path.name for path in Path().iterdir())[1:] == ["out.parquet", "tickets.parquet"]


def _resume(job_id):
    return nbagents.job(job_id).resume(max_cost=30).result().status


def _triage():
    shrink()
    triage(max_concurrency=1)


def test_a_killed_job_goes_on_with_a_changed_source(server):
    tickets(20)
    gate = threading.Event()
    server.script = lambda seen: (gated(gate) if len(server.requests) == 9 else parity)(seen)
    with Process() as other:
        other.start(_triage)
        until(lambda: len(server.requests) == 9)
    gate.set()
    assert not Path("out.parquet").exists()
    assert nbagents.jobs().status.tolist() == ["paused"]
    tickets(22).iloc[::-1].to_parquet("reversed.parquet")
    triage("reversed.parquet")
    triage()
    check_output(22)
    assert len(server.requests) == 23


def test_a_slow_row_holds_up_no_later_part_and_the_concurrency_is_shared(server):
    async def script(seen):
        while seen.prompt.endswith(" 0") and len(server.requests) < 20:
            await asyncio.sleep(0.005)
        await asyncio.sleep(0.002)
        return parity(seen)

    server.script = script
    tickets(20)
    triage(max_concurrency=3)
    check_output(20)
    assert server.peak == 3


def test_failed_empty_and_repeated_rows_keep_their_places(server):
    server.script = parity
    bodies = ["number 1", None, "poison", *["number 2"] * 12, "poison"]
    pd.DataFrame({"id": [7, 7, None, *range(13)], "body": bodies}).to_parquet("tickets.parquet")
    with pytest.warns(AgentsWarning, match="2 of 16 rows failed"):
        job = triage()
    out = pd.read_parquet("out.parquet")
    assert out.result_status.tolist() == [
        "completed",
        "skipped",
        "failed",
        *["completed"] * 12,
        "failed",
    ]
    assert [row["item_id"] for row in job.summary()["failed_item_errors"]] == ["row-3", "12"]
    assert job.items().item_id.tolist()[:3] == ["7", "7-2", "row-3"]
    assert server.prompts.count("Which team? number 2") == 1
    server.script = lambda seen: {"team": "odd"}
    assert job.retry().result().progress.completed == 16
    assert pd.read_parquet("out.parquet").team[2] == "odd"


def test_equal_rows_with_tools_each_run_once_across_parts(server):
    looked = []

    def look_up(text: str) -> str:
        """Look it up."""
        looked.append(text)
        return text

    server.script = lambda seen: (
        reports({"team": "odd"}) if seen.tool_results else calls("look_up", text="a")
    )
    frame = pd.DataFrame({"id": range(12), "body": "the same"})
    triage(frame, tools=[look_up])
    triage(frame, tools=[look_up], into=None)
    assert len(looked) == 12


def test_a_cancelled_job_writes_nothing_and_resumes(server):
    tickets(12)
    server.script = gated(gate := threading.Event(), parity)
    job = triage(verb="submit", max_concurrency=2)
    until(lambda: len(server.requests) == 2)
    assert triage(verb="submit", max_concurrency=2) is job
    assert (job.cancel().status, job.progress.pending) == ("cancelled", 12)
    assert not Path("out.parquet").exists()
    gate.set()
    assert job.resume().result() is job
    check_output(12)


def test_an_output_that_fails_is_written_by_a_resume(server):
    Path("night").mkdir()
    tickets(3)
    server.script = lambda seen: (Path("night").exists() and Path("night").rmdir()) or parity(seen)
    with pytest.raises(JobError, match="Cannot write") as caught:
        triage(into="night/out.parquet")
    Path("night").mkdir()
    server.script = parity
    caught.value.job.resume().result()
    assert len(pd.read_parquet("night/out.parquet")) == len(server.requests) == 3


def test_what_cannot_work_is_refused_before_any_request(server):
    tickets(12, "a.parquet")
    tickets(3).assign(body=1).to_parquet("b.parquet")
    cascade = nbagents.Cascade("strong", cheap="cheap")
    for source, options, cause in [
        ("a.parquet", {"id_column": "key"}, "names no column"),
        (["a.parquet", "b.parquet"], {}, "body"),
        ("a.parquet", {"into": "missing/out.parquet"}, "Cannot write"),
        ("a*.parquet", {"into": "again.parquet"}, "part of the source"),
        ("a.parquet", {"output_csv_path": "out.csv"}, "both name an output"),
        ("a.parquet", {"model": cascade}, "cannot stream"),
        (pa.table({"id": range(12), "body": ["a"] * 11 + ["x" * 4_000_001]}), {}, "row 12 of"),
    ]:
        with pytest.raises(AgentsError, match=cause):
            triage(source, **options)
    assert not server.requests
    assert nbagents.jobs().empty


def test_an_empty_table_gives_an_empty_output(server):
    tickets(0).astype({"body": "string"}).to_parquet("tickets.parquet")
    assert triage().status == "completed"
    assert check_output(0).team.dtype == "category"


@pytest.fixture
def large(monkeypatch):
    monkeypatch.setattr("nbagents._sources.room._MANY_ROWS", 10)
    monkeypatch.setattr("nbagents._verbs.streamed_rows._SURVEYED", 8)
    monkeypatch.setattr("nbagents._verbs.audit.whole_table._HELD_ROWS", 10)


@pytest.mark.parametrize("kind", ["parquet", "duckdb", "dask"])
def test_a_large_table_is_piloted_filtered_and_audited_without_loading(server, large, capsys, kind):
    server.script, model = parity, nbagents.OpenAIModel("m", **DOLLAR)
    source = as_kind(kind, pa.table(tickets(30)))
    for _ in range(2):
        pilot = triage_pilot(source, model)
        assert (pilot.rows, pilot.remaining, len(server.requests)) == (30, 26, 4)
        assert pilot.cost.low <= 26 <= pilot.cost.high < 32
    triage(source, model=model)
    assert len(server.requests) == 30
    kept = nbagents.table(source).filter("Even? {body}")
    assert columns_of(kept)["id"] == list(range(0, 30, 2))
    assert nbagents.table(kept).job.progress.total == 30
    audit = nbagents.table("out.parquet").audit("team", n=12)
    audit.record(audit.sample.body.str[-1].map(lambda digit: SCHEMA["team"][int(digit) % 2]))
    assert audit.shares().estimate.tolist() == pytest.approx([0.5, 0.5])
    if kind == "dask":
        assert columns_of(triage(source, model=model, into=None))["team"][:2] == ["even", "odd"]
    assert "holds all" not in capsys.readouterr().err


def triage_pilot(source, model):
    return nbagents.table(source).pilot(
        "Which team? {body}", output_schema=SCHEMA, model=model, n=4
    )


def test_a_filter_writes_no_output_that_silently_lacks_rows(server, large):
    server.script = parity
    tickets(12).replace("number 4", "poison").to_parquet("tickets.parquet")
    table = nbagents.table("tickets.parquet")
    with pytest.raises(JobError, match="1 of 12 rows have no answer: row-5") as caught:
        table.filter("Even? {body}")
    assert caught.value.result.id.tolist() == [0, 2, 6, 8, 10]
    with pytest.raises(JobError, match="is not written"):
        table.filter("Even? {body}", into="out.parquet")
    assert not Path("out.parquet").exists()
    with warnings.catch_warnings(action="ignore", category=AgentsWarning):
        table.filter("Even? {body}", into="out.parquet", on_failure="drop")
    assert pd.read_parquet("out.parquet").id.tolist() == [0, 2, 6, 8, 10]


def test_a_streamed_row_can_be_forgotten(server):
    server.script = parity
    frame = tickets(12)
    triage()
    report = nbagents.forget(frame.tail(1))
    assert (report.erased["rows"], report.erased["answers"]) == (1, 1)
    assert "out.parquet" in repr(report)
    tickets(11)
    assert triage().progress.reused == 11


@pytest.mark.parametrize("into", [None, "out.parquet"])
def test_an_open_ended_time_and_a_gap_among_dasks_integers_read_as_they_are(server, into):
    ends = "'infinity'::DATE AS day, '-infinity'::TIMESTAMP AS at"
    nbagents.table(duckdb.connect().sql(f"SELECT {ends}")).map("{day} {at}", into=into)
    pq.write_table(pa.table({"n": [1, None]}), "gap.parquet")
    nbagents.table(dd.read_parquet("gap.parquet")).map("{n}", into=into)
    assert server.prompts == ["infinity -infinity", "1"]


def test_the_last_job_keeps_its_table_for_the_next_cell(server):
    triage(duckdb.connect().sql("SELECT 1 AS id, 'number 1' AS body"))
    gc.collect()
    assert nbagents.job(nbagents.jobs().id[0]).save_answers("answers.jsonl").exists()


def test_an_earlier_job_that_resumes_leaves_the_output_to_the_later_call(server):
    server.script, model = parity, nbagents.OpenAIModel("m", **DOLLAR)
    tickets(2)
    with pytest.warns(AgentsWarning, match="pending"):
        earlier = triage(model=model, max_cost=0)
    tickets(3)
    triage(model=model)
    with pytest.warns(AgentsWarning, match="is left to the later job"):
        earlier.resume(max_cost=9).result()
    check_output(3)
    kept = tickets(3).body.agents.filter("Even? {body}", into="kept.parquet")
    assert (kept.status, len(pd.read_parquet("kept.parquet"))) == ("completed", 2)
