"""The ledger: finding, sharing and losing it, and where an answer came from."""

import asyncio
import os
import shutil
import signal
import threading
import time
from collections import Counter

import duckdb
import pandas as pd
import pytest
from support import python, rows, run_python, until
from support.server import Say

import nbagents
from nbagents import AgentsError, AgentsWarning, OpenAIModel

FORTY = """
    df = pd.DataFrame({"text": [f"ROW-{n}" for n in range(40)]})
    out = df.agents.map("{text}", max_concurrency=4)
    assert out.result.tolist() == df.text.tolist()
"""


def held_from(count, gate):
    """Answer the first rows, and the others when the gate opens."""

    async def script(seen):
        while int(seen.prompt[4:]) >= count and not gate.is_set():
            await asyncio.sleep(0.01)

    return script


def test_a_call_opens_no_earlier_job(server, folder):
    jobs = [rows(2).agents.map(f"{n} {{text}}").agents.job.id for n in range(3)]
    with duckdb.connect(folder / ".nbagents" / f"{jobs[0]}.duckdb"):  # which locks it
        printed = run_python("""
            out = pd.DataFrame({"text": ["ROW-1"]}).agents.map("0 {text}")
            print(out.agents.job.progress.reused)
        """)
    assert printed == "1\n"


@pytest.mark.parametrize("harm", ["deleted", "garbage", "cut short"])
def test_a_lost_ledger_is_built_again_and_no_row_is_paid_for(server, folder, harm):
    server.script = lambda seen: f"answer {len(server.requests)}"
    rows(300).agents.map("{text}")
    newest = rows(2).agents.map("{text}", reuse=False).result.tolist()
    path = folder / ".nbagents" / "ledger.sqlite"
    if harm == "deleted":
        path.unlink()
    else:
        path.write_bytes(b"garbage" * 999 if harm == "garbage" else path.read_bytes()[:20_000])
    assert rows(300).agents.map("{text}").result[:2].tolist() == newest
    assert len(server.requests) == 302


@pytest.mark.parametrize("how", ["delete", "drop answers"])
def test_a_damaged_ledger_keeps_no_text_that_was_removed(server, folder, how):
    def holders():
        return [path.name for path in store.glob("*.*") if b"confidential" in path.read_bytes()]

    store, server.script = folder / ".nbagents", lambda seen: "confidential"
    rows(1).agents.map("pruned {text}")
    nbagents.prune()
    job = rows(1).agents.map("{text}").agents.job
    nbagents.jobs()
    with (store / "ledger.sqlite").open("r+b") as file:
        file.write(b"garbage")
    with pytest.warns(AgentsWarning, match="1 answers of pruned jobs.*ledger.damaged"):
        nbagents.jobs()
    assert "ledger.damaged" in holders()
    job.delete() if how == "delete" else nbagents.prune(keep_answers=False)
    assert holders() == []


def test_a_ledger_lost_under_a_running_job_gets_its_rows_back(server, folder):
    server.script = held_from(3, gate := threading.Event())
    job = rows(40).agents.submit("{text}", max_concurrency=1)
    until(lambda: job.progress.completed == 3)
    nbagents.jobs()
    (folder / ".nbagents" / "ledger.sqlite").unlink()
    gate.set()
    job.result()
    assert rows(40).agents.map("{text}").agents.job.progress.reused == 40


def test_jobs_copied_in_from_another_store_are_reused(server, folder):
    job = rows(2).agents.map("{text}", workspace=nbagents.Workspace(store="other")).agents.job
    rows(1).agents.map("first {text}")
    shutil.copy(folder / "other" / f"{job.id}.duckdb", folder / ".nbagents")
    assert rows(2).agents.map("{text}").agents.job.progress.reused == 2


@pytest.mark.parametrize("kept_bytes", [0, 13_000])
@pytest.mark.filterwarnings("ignore:.*left out")
def test_a_damaged_job_blocks_no_other_and_can_be_deleted(server, folder, kept_bytes):
    code = """print(pd.DataFrame({"text": ["ROW-0"]}).agents.map("{text}").agents.job.id)"""
    bad = run_python(code).strip()
    path = folder / ".nbagents" / f"{bad}.duckdb"
    path.write_bytes(path.read_bytes()[:kept_bytes] + b"garbage" * 999)
    good = rows(2).agents.map("{text}").agents.job
    assert good.progress.reused == 1  # The ledger still has its answer.
    with pytest.warns(AgentsWarning, match=f"damaged: {bad[:8]}"):
        assert nbagents.sql("SELECT id FROM agent_jobs").id.tolist() == [good.id]
    (folder / ".nbagents" / "ledger.sqlite").unlink()
    with pytest.warns(AgentsWarning, match=f"Job {bad[:8]} is left out"):
        assert rows(2).agents.map("{text}").agents.job.progress.reused == 2
    with pytest.raises(AgentsError, match="delete"):
        nbagents.job(bad).to_frame()
    nbagents.job(bad).delete()
    assert bad not in nbagents.jobs().id.tolist()


def test_two_processes_that_make_the_same_call_pay_once(server):
    server.script = held_from(0, gate := threading.Event())
    with python(FORTY) as one, python(FORTY) as other:
        until(lambda: server.in_flight == 8)
        gate.set()
        assert [process.communicate()[1].count("Error") for process in (one, other)] == [0, 0]
    assert Counter(server.prompts) == Counter(rows(40).text)


def test_jobs_that_overlap_in_one_process_pay_once(server):
    server.script = held_from(0, gate := threading.Event())
    first = rows(10).agents.submit("{text}")
    until(lambda: server.in_flight == 10)
    second = pd.concat([rows(20), rows(2)]).agents.submit("{text}")
    until(lambda: server.in_flight == 20)
    gate.set()
    out = second.result()
    assert out.result.tolist() == out.text.tolist()
    assert (first.result().result.notna().all(), len(server.requests)) == (True, 20)


def test_the_rows_of_a_process_that_dies_are_taken_over(server):
    server.script = held_from(5, gate := threading.Event())
    with python(FORTY) as victim:
        until(lambda: len(server.requests) == 9)
        assert rows(5).agents.map("{text}").agents.job.progress.reused == 5
        job = rows(10).agents.submit("{text}")
        victim.kill()
    gate.set()
    assert job.result().result.tolist() == rows(10).text.tolist()
    assert [server.prompts.count(f"ROW-{n}") for n in range(5)] == [1] * 5


def test_equal_reruns_share_one_job_until_an_answer_changes(server):
    server.script = lambda seen: f"answer {len(server.requests)}"
    ids = [rows(3).agents.map("{text}").agents.job.id for _ in range(4)]
    assert ids[0] != ids[1] == ids[2] == ids[3]
    fresh = rows(1).agents.map("{text}", reuse=False).result[0]
    assert rows(3).agents.map("{text}").result[0] == fresh
    assert nbagents.job(ids[1]).to_frame().result[0] != fresh
    latest = rows(3).agents.map("{text}").agents.job
    rows(1).agents.map("other {text}")
    assert rows(3).agents.map("{text}").agents.job.id == latest.id == nbagents.jobs().id[0]


def test_a_reused_row_leads_to_the_agent_that_answered_it(server):
    server.script = lambda seen: Say("ok", tokens=(1, 2))
    model = OpenAIModel("m", price=(0, 1e6))
    first = rows(2).agents.map("{text}", model=model).agents.job
    rows(2).agents.map("{text}", model=model)
    job = rows(3).iloc[[1, 2, 2]].agents.map("{text}", model=model).agents.job
    items = job.items()
    assert items.answered_by.tolist() == [first.id, job.id, job.id]
    assert (items.cost.tolist(), items.original_cost.tolist()) == ([0, 2, 0], [2, 2, 2])
    entry, *events = job.transcript("row-1")
    assert [entry[key] for key in ("kind", "job", "item_id")] == ["reused", first.id, "row-2"]
    assert events == first.transcript("row-2")
    assert job.transcript("row-3")[2:] == job.transcript("row-2")
    nbagents.prune()
    again = rows(1).agents.map("{text}", model=model).agents.job
    assert again.items().original_cost.tolist() == [2]
    assert "pruned" in again.transcript("row-1")[0]["error"]


@pytest.mark.parametrize("rebuilt", [False, True])
def test_a_deleted_jobs_answers_are_not_reused_through_a_later_job(server, folder, rebuilt):
    first = rows(2).agents.map("{text}").agents.job
    later = rows(3).agents.map("{text}").agents.job
    first.delete()
    if rebuilt:
        (folder / ".nbagents" / "ledger.sqlite").unlink()
    assert rows(3).agents.map("{text}").agents.job.items().reused.tolist() == [False, False, True]
    assert later.to_frame().result.notna().all()


def test_a_name_is_in_every_listing_and_follows_the_latest_call(server):
    server.script = held_from(0, gate := threading.Event())
    job = rows(2).agents.submit("{text}", name="first <try>").cancel()
    assert nbagents.jobs().name.tolist() == ["first <try>"]
    gate.set()
    assert rows(2).agents.map("{text}", name="daily").agents.job.id == job.id
    assert [*nbagents.jobs().name, *nbagents.sql("FROM agent_jobs").name] == ["daily"] * 2
    assert (job.summary()["name"], "daily" in repr(job)) == ("daily", True)
    assert rows(2).agents.map("{text}", name="other").agents.job.progress.reused == 2
    with pytest.raises(AgentsError, match="name must be text"):
        rows(2).agents.map("{text}", name=7)


def test_a_call_without_answers_names_the_one_thing_that_differs(server, capsys):
    def said(instruction="Label this ticket: {text}", **options):
        rows(3).agents.map(instruction, **options)
        return capsys.readouterr().err

    assert said() == said() == said("Translate {text}") == ""
    assert "in the instruction." in said("Label this ticket:  {text}")
    assert "temperature" in said(model=OpenAIModel("standin", temperature=0))
    assert said(model=OpenAIModel("other", top_p=0.5), output_schema={"a": int}) == ""


@pytest.mark.posix
@pytest.mark.parametrize("leave", ["os._exit(0)", "sys.exit()"])
def test_a_forked_child_leaves_its_parents_job_alone(server, leave):
    server.script = held_from(3, gate := threading.Event())
    code = f"""
        import os, sys, time
        df = pd.DataFrame({{"text": [f"ROW-{{n}}" for n in range(8)]}})
        model = nbagents.OpenAIModel("standin")
        job = df.agents.submit("{{text}}", model=model)
        while job.progress.completed < 3:
            time.sleep(0.01)
        if not os.fork():
            mine = pd.DataFrame({{"text": ["ROW-1", "ROW-02"]}}).agents.map("{{text}}", model=model)
            assert mine.result.tolist() == ["ROW-1", "ROW-02"]
            job.cancel()
            assert nbagents.jobs().status.tolist() == ["completed", "running"]
            {leave}
        print(os.wait()[1], flush=True)
        print(job.result().result.tolist() == df.text.tolist())
    """
    with python(code, fresh=True) as parent:
        status = parent.stdout.readline()
        gate.set()
        assert status + parent.stdout.read() == "0\nTrue\n", parent.stderr.read()
    assert len(server.requests) == 9
    assert nbagents.sql("SELECT count(result_json) AS n FROM agent_job_items").n[0] == 10


@pytest.mark.posix
def test_ctrl_c_inside_duckdb_is_a_keyboard_interrupt():
    timer = threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):  # noqa: PT012
        timer.start()
        nbagents.sql("SELECT sum(hash(range)) FROM range(10_000_000_000_000)")


def test_a_reused_answer_keeps_its_time_through_a_prune(server):
    def times(name):
        job = rows(1).agents.map("{text}", name=name).agents.job
        exported = pd.read_csv(job.to_csv("out.csv")).iloc[0]
        listed = nbagents.sql("FROM agent_job_items WHERE job_id = ?", [job.id]).reported_at[0]
        assert listed.floor("s").tz_localize("UTC") == pd.Timestamp(exported.reported_at)
        return exported

    first = times("first")
    time.sleep(1.1)
    second = times("second")
    nbagents.prune()
    assert first.reported_at == second.reported_at == times("third").reported_at
    assert second.completed_at > second.reported_at
