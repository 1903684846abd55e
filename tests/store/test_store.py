"""The DuckDB store: its views, restarts, several processes, and a disk that fails."""

import gc
import json
import subprocess
import threading

import duckdb
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import python, require, rows, run_python, until
from support.server import error, gated

import nbagents
from nbagents.testing import ScriptedModel

JOB_COLUMNS = """id name status instruction output_schema_json input_headers_json input_csv_path
    output_csv_path auto_export max_runtime_seconds created_at updated_at started_at completed_at
    last_error"""
ITEM_COLUMNS = """job_id item_id row_index source_id row_json status assigned_thread_id
    attempt_count result_json last_error created_at updated_at completed_at reported_at"""


def test_plain_duckdb_reads_a_finished_job(server, folder):
    server.script = lambda s: error(400, code="content_filter") if s.prompt == "ROW-1" else None
    with pytest.warns(nbagents.AgentsWarning):
        job = rows(2).agents.map("{text}", output_schema={"ok": bool}, id_column="text").agents.job
    with duckdb.connect(folder / ".nbagents" / f"{job.id}.duckdb") as db:
        jobs, items = (
            db.execute(f"FROM {view}").df() for view in ("agent_jobs", "agent_job_items")
        )
    assert (list(jobs), list(items)) == (JOB_COLUMNS.split(), ITEM_COLUMNS.split())
    assert (jobs.id[0], jobs.status[0], jobs.max_runtime_seconds[0]) == (job.id, "completed", 1800)
    assert json.loads(jobs.input_headers_json[0]) == ["text"]
    assert json.loads(jobs.output_schema_json[0])["required"] == ["ok"]
    assert jobs.created_at[0] <= jobs.started_at[0] <= items.reported_at[0] <= jobs.completed_at[0]
    assert items.row_json.tolist() == ['{"text":"ROW-0"}', '{"text":"ROW-1"}']
    assert items.result_json[0] == '{"ok":false}'
    assert items.last_error[1].startswith("content_filter")
    assert items.assigned_thread_id.tolist() == job.agents().agent_id.tolist()


@pytest.mark.posix
def test_git_ignores_the_store(server):
    subprocess.run([require("git"), "init", "-q"], check=True)
    rows(1).agents.map("{text}")
    assert subprocess.check_output(["git", "status", "--porcelain"]) == b""


def test_after_a_restart_a_job_gives_its_frame_and_transcripts_back(server):
    frame = pd.DataFrame(
        {
            "text": ["ROW-0", "ROW-1"],
            "id": [2**53 + 1, 2],
            "n": pd.array([1, None], dtype="Int64"),
            "p": [0.1, None],
            "at": pd.to_datetime(["2026-01-02", "2026-07-02"]).tz_localize("Europe/Oslo"),
            "kind": pd.Categorical(["a", "b"]),
        },
        index=pd.MultiIndex.from_tuples([("a", 7), ("a", 7)], names=["k", None]),
    )
    out = frame.agents.map("{text}", output_schema={"team": ["a", "b"]})
    job = out.agents.job
    run_python(
        f"""
        job = nbagents.job("{job.id}")
        pd.to_pickle([job.to_frame(), job.items(), job.agents(), job.transcript("Ash")], "saved")
        """,
        fresh=True,
    )
    *frames, transcript = pd.read_pickle("saved")
    for stored, live in zip(frames, [out, job.items(), job.agents()], strict=True):
        pd.testing.assert_frame_equal(stored, live)
    assert transcript == job.transcript("row-1")
    assert [e["kind"] for e in transcript] == ["spawned", "prompt", "usage", "message", "completed"]


@settings(max_examples=12)
@given(st.lists(st.sampled_from(["ok", "bad", "flaky", "stop"]), max_size=6), st.data())
def test_the_views_agree_with_the_handle_after_any_history(kinds, data):
    def script(turn):
        kind = turn.prompt.split()[0]
        if kind == "stop":
            return nbagents.testing.call("report_agent_job_result", result={"n": 0}, stop=True)
        return (
            ValueError("no")
            if kind == "bad"
            else {"n": "x" if kind == "flaky" and not turn.number else 1}
        )

    def submit():
        call = {"output_schema": {"n": int}, "model": ScriptedModel(script), "max_concurrency": 2}
        return pd.DataFrame({"k": kinds}).agents.submit(
            "{k} report_agent_job_result with stop", **call
        )

    job = submit()
    for step in data.draw(
        st.lists(st.sampled_from(["cancel", "resume", "retry", "again"]), max_size=3)
    ):
        if step != "cancel":
            until(lambda job=job: job.status != "running")
        job = submit() if step == "again" else getattr(job, step)()
    until(lambda: job.status != "running")
    for view, live in [("agent_job_items", job.items()), ("agents", job.agents())]:
        stored = nbagents.sql(f"FROM {view} WHERE job_id = ?", [job.id])
        same = [n for n in live if n in stored and n not in ("completed_at", "assigned_thread_id")]
        assert stored[same].to_csv() == live[same].to_csv()
    progress = job.progress
    assert progress.completed + progress.failed + progress.pending == len(kinds)
    job.delete()


def test_sql_spans_jobs_sees_a_running_one_and_only_reads(server):
    assert nbagents.sql("FROM agent_job_items").empty
    rows(2).agents.map("{text}")
    server.script = gated(gate := threading.Event())
    job = rows(3).agents.submit("{text}")
    until(lambda: server.in_flight)
    counts = nbagents.sql("SELECT status, count(*) FROM agent_job_items GROUP BY ALL ORDER BY 1")
    assert counts.to_numpy().tolist() == [["completed", 4], ["running", 1]]
    with pytest.raises(nbagents.AgentsError, match="running"):
        job.delete()
    gate.set()
    job.result()
    for query, message in [("DELETE FROM events", "one SELECT"), ("FROM items", "The views are")]:
        with pytest.raises(nbagents.AgentsError, match=message):
            nbagents.sql(query)


def test_two_processes_work_in_one_folder_and_list_each_others_jobs(server):
    server.script = gated(gate := threading.Event())
    mine = rows(2).agents.submit("{text}")
    code = """
        job = pd.DataFrame({"text": ["ROW-7"]}).agents.submit("{text}")
        print(nbagents.jobs().status.tolist(), flush=True)
        job.result()
    """
    with python(code) as other:
        assert other.stdout.readline() == "['running', 'running']\n"
        listed = nbagents.jobs()
        assert listed.status.tolist() == ["running", "running"]
        with pytest.warns(nbagents.AgentsWarning, match="leaves out"):
            assert nbagents.sql("SELECT id FROM agent_jobs").id.tolist() == [mine.id]
        with pytest.raises(nbagents.AgentsError, match="another process"):
            nbagents.job(listed.id[0])
        gate.set()
        assert "Warning" not in other.communicate()[1]
    mine.result()
    assert nbagents.job(listed.id[0]).to_frame().result.tolist() == ["ROW-7"]


def test_a_stale_handle_does_not_pay_for_what_another_process_finished(server):
    server.script = gated(gate := threading.Event())
    job = rows(3).agents.submit("{text}").cancel()
    gate.set()
    run_python(f"nbagents.job('{job.id}').resume().result()")
    asked = len(server.requests)
    assert job.resume().result().result.notna().all()
    assert len(server.requests) == asked


def test_delete_leaves_none_of_its_text_and_unknown_ids_are_an_error(server, folder):
    job = rows(1).agents.map("{text}").agents.job
    job.delete()
    assert not list((folder / ".nbagents").glob(f"{job.id}*"))
    assert not any(b"ROW-0" in path.read_bytes() for path in folder.glob(".nbagents/*"))
    for name in (job.id, "", "../x"):
        with pytest.raises(nbagents.AgentsError, match="No job has the id"):
            nbagents.job(name)


def test_a_job_file_alone_is_enough_and_a_broken_one_is_named(server, folder):
    job_id = rows(2).agents.map("{text}").agents.job.id
    (folder / ".nbagents" / "ledger.sqlite").unlink()
    (folder / ".nbagents" / f"{'0' * 8}{job_id[8:]}.duckdb").write_bytes(b"not a database" * 999)
    with pytest.warns(nbagents.AgentsWarning, match="Job 00000000 is left out"):
        listed = nbagents.jobs()[["status", "completed"]]
    assert listed.to_numpy().tolist() == [["completed", 2], ["damaged", 0]]


def test_a_newer_format_is_refused(server, folder):
    job_id = rows(1).agents.map("{text}").agents.job.id
    rows(1).agents.map("other {text}")
    gc.collect()
    with duckdb.connect(folder / ".nbagents" / f"{job_id}.duckdb") as db:
        db.execute("UPDATE store_format SET version = 99")
    with pytest.raises(nbagents.AgentsError, match="newer nbagents"):
        nbagents.job(job_id)


def test_an_unwritable_store_is_refused_before_any_request(server, folder):
    (folder / "taken").write_text("")
    with pytest.raises(nbagents.AgentsError, match="cannot be written"):
        rows(1).agents.map("{text}", workspace=nbagents.Workspace(store="taken/store"))
    assert server.requests == []


@pytest.mark.posix
def test_a_disk_that_fills_stops_the_spending_and_keeps_the_results(server):
    server.script = lambda seen: seen.prompt + " padding" * 2000
    printed = run_python(
        """
        import resource
        df = pd.DataFrame({"text": [f"ROW-{n}" for n in range(300)]})
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, resource.RLIM_INFINITY))
        try:
            df.agents.map("{text}", max_concurrency=4)
        except nbagents.JobError as error:
            print(error)
            print(error.job.to_frame().result.notna().sum())
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        print(df.agents.map("{text}").result.notna().sum())
        """
    )
    message, kept, finally_done = printed.splitlines()
    assert "cannot be written" in message
    assert 0 < int(kept) < 100
    assert int(finally_done) == len(server.requests) == 300


def test_large_cells_are_stored_after_a_long_job_has_shrunk_its_cache(monkeypatch):
    monkeypatch.setattr("nbagents._store.database._CACHED_EVENTS", 1)
    frame = pd.DataFrame({"text": [f"{n} " + "x" * 900_000 for n in range(50)]})
    job = frame.agents.map("{text}", model=ScriptedModel({"result": "ok"})).agents.job
    assert job.status == "completed"
    assert nbagents.sql("SELECT status FROM agent_job_items").status.tolist() == ["completed"] * 50


def test_a_long_prompt_is_stored_once_and_read_back_whole(monkeypatch):
    monkeypatch.setattr("nbagents._store.database._BATCH_CHARACTERS", 20_000)
    frame = pd.DataFrame({"text": [f"{n} " + "é" * 60_000 for n in range(4)]})
    job = frame.agents.map("Read {text}", model=ScriptedModel("ok")).agents.job
    assert job.transcript("row-3")[1]["text"] == f"Read {frame.text[2]}"
    assert nbagents.sql("SELECT sum(length(data_json)) AS n FROM events").n[0] < 20_000
    stored = nbagents.sql("SELECT row_json ->> 'text' AS text FROM agent_job_items")
    assert stored.text.tolist() == frame.text.tolist()


@pytest.mark.posix
@pytest.mark.parametrize("cloned", [False, True])
def test_a_new_store_is_its_owners_alone_until_they_share_it(folder, cloned):
    store = folder / ".nbagents"
    if cloned:
        store.mkdir(0o755)
        (store / "labels.jsonl").touch()
    for mode in (0o700, 0o750):
        rows(1).agents.map("{text}", model=ScriptedModel("x"))
        assert store.stat().st_mode & 0o777 == mode
        store.chmod(0o750)
