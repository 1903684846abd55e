"""Jobs on a real multi-process Dask cluster.

Tools are defined inside their tests, so that they travel by value as a notebook's do.
"""

import asyncio
import contextlib
import json
import os
import signal
import sys
import threading
import time
from collections import Counter
from datetime import datetime
from unittest import mock

import pandas as pd
import psutil
import pydantic
import pytest
from support import codex_support, python, rows, until
from support.server import Say, calls, error, reports
from support.site import Site

import nbagents
from nbagents import AgentsError, AgentsWarning, JobError, OpenAIModel
from nbagents.testing import ScriptedModel

dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")

pytestmark = pytest.mark.xdist_group("cluster")

WORKERS_KEY = "sk-only-the-workers-know-4711"
ECHO = {"echo": str}


@contextlib.contextmanager
def local_cluster(home, workers):
    home.mkdir(exist_ok=True)
    with (
        mock.patch.dict(os.environ),  # A nanny sets variables in its own process too.
        # Otherwise the cluster closes, for good, a worker that is down 15 s after it first died.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            local_directory=home,
            env={"OPENAI_API_KEY": WORKERS_KEY, "HOME": str(home)},
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def shared_client(tmp_path_factory):
    with local_cluster(tmp_path_factory.mktemp("workers"), 2) as client:
        yield client


@pytest.fixture
def client(shared_client):
    """Two workers, as the default workspace's executor."""
    shared_client.wait_for_workers(2)
    nbagents.configure(executor=shared_client)
    return shared_client


def pids(client):
    return set(client.run(os.getpid).values())


def use_then_report(tool, **arguments):
    def script(seen):
        if seen.tool_results:
            return reports({"echo": seen.tool_results[0]})
        return calls(tool, **arguments)

    return script


def held(gate, then=lambda seen: None, unless=lambda seen: False):
    """Return a script whose replies wait for the gate."""

    async def script(seen):
        while not (gate.is_set() or unless(seen)):
            await asyncio.sleep(0.01)
        return then(seen)

    return script


def kinds(job, item):
    return [event["kind"] for event in job.transcript(item)]


def test_a_row_that_is_paused_at_the_cap_goes_on_from_its_last_turn(client, server):
    def look() -> str:
        return "seen"

    def script(seen):
        said = use_then_report("look")(seen)
        said.tokens = (1, 100)
        return said

    server.script = script
    model = OpenAIModel("m", price=(0, 10_000), max_tokens=100)
    with pytest.warns(AgentsWarning, match="max_cost"):
        job = rows(4).agents.map("{text}", tools=[look], model=model, max_cost=5).agents.job
    assert job.progress.completed == 2
    assert job.resume(max_cost=8).result().echo.tolist() == ["seen"] * 4
    assert len(server.requests) == 8


def test_rows_come_back_in_place_and_a_rerun_sends_nothing(client, server):
    frame = rows(60)
    out = frame.agents.map("{text}", output_schema=ECHO)
    assert out["echo"].tolist() == frame["text"].tolist()
    assert out.agents.job.usage.requests == len(server.requests) == 60
    assert kinds(out.agents.job, "row-7") == ["spawned", "prompt", "usage", "message", "completed"]
    assert out.agents.job.agents()["nickname"].is_unique

    for executor in (client, None):
        nbagents.configure(executor=executor)
        assert frame.agents.map("{text}", output_schema=ECHO).agents.job.progress.reused == 60
    assert len(server.requests) == 60


def test_tools_and_validators_run_on_every_worker(client, server):
    def where() -> int:
        return os.getpid()

    class Answer(pydantic.BaseModel):
        echo: int

        @pydantic.field_validator("echo")
        @classmethod
        def same_process(cls, pid):
            assert pid == os.getpid()
            return pid

    server.script = use_then_report("where")
    out = rows(8).agents.map("{text}", tools=[where], output_schema=Answer)
    assert set(out["echo"]) == pids(client)


def test_results_and_events_stream_while_the_job_runs(client, server):
    gate = threading.Event()
    server.script = held(gate, unless=lambda seen: seen.prompt != "ROW-3")
    job = rows(4).agents.submit("{text}", output_schema=ECHO)
    until(lambda: job.progress.completed == 3 and "prompt" in kinds(job, "row-4"))
    assert job.to_frame()["result_status"].tolist() == ["completed"] * 3 + ["running"]
    gate.set()
    assert job.result()["echo"][3] == "ROW-3"


def test_concurrency_holds_for_the_whole_job(client, server):
    gate = threading.Event()
    server.script = held(gate)
    job = rows(30).agents.submit("{text}", max_concurrency=5)
    until(lambda: server.in_flight == 5)
    gate.set()
    job.result()
    assert (server.peak, job.progress.completed) == (5, 30)


def test_a_models_rate_limit_holds_for_the_whole_job(client, server):
    """Load can only make requests later, so the last cannot come before its turn."""
    job = rows(21).agents.map("{text}", model=OpenAIModel("standin", rpm=600)).agents.job
    events = [event for n in range(21) for event in job.transcript(f"row-{n + 1}")]
    times = [datetime.fromisoformat(event["time"]) for event in events]
    assert (max(times) - min(times)).total_seconds() >= 1.99


def test_a_tools_rate_limit_holds_for_the_whole_job(client, server):
    @nbagents.tool(rpm=600)
    def now() -> float:
        return time.time()

    gate = threading.Event()
    server.script = held(gate, use_then_report("now"))
    job = rows(21).agents.submit("{text}", tools=[now], output_schema=ECHO)
    until(lambda: server.in_flight == 21)
    opened = time.time()
    gate.set()
    assert max(map(float, job.result()["echo"])) - opened >= 1.99


def test_max_cost_pauses_the_whole_job_and_resume_goes_on(client, server):
    server.script = lambda seen: Say("ok", tokens=(0, 100))
    model = OpenAIModel("standin", price=(0, 10_000), max_tokens=100)  # a dollar a row
    with pytest.warns(AgentsWarning, match="max_cost"):
        job = rows(20).agents.map("{text}", model=model, max_cost=7.5).agents.job
    assert (job.status, job.usage.cost, len(server.requests)) == ("paused", 7, 7)

    job.resume(max_cost=100).result()
    assert sorted(server.prompts) == sorted(rows(20)["text"])
    assert job.usage.cost == 20


def test_server_faults_are_retried_and_a_bad_key_stops_the_job(client, server):
    faults = {1: 500, 2: 429}
    server.script = lambda seen: error(faults[seen.attempt]) if seen.attempt in faults else None
    assert rows(2).agents.map("{text}").agents.job.progress.completed == 2
    assert len(server.requests) == 6

    server.script = lambda seen: error(401, f"Incorrect API key: {WORKERS_KEY}")
    with pytest.raises(JobError, match=r"\[redacted\]"):
        rows(4).agents.map("Again {text}")


def test_cancel_stops_the_rows_on_the_workers(client, server, folder):
    async def wait() -> str:
        (note := folder / f"{os.getpid()}-{id(asyncio.current_task())}.busy").touch()
        try:
            while not (folder / "go").exists():
                await asyncio.sleep(0.05)
        finally:
            note.unlink()
        return "done"

    server.script = use_then_report("wait")
    job = rows(10).agents.submit("{text}", tools=[wait], output_schema=ECHO, max_concurrency=4)
    until(lambda: len(list(folder.glob("*.busy"))) == 4)
    job.cancel()
    assert not list(folder.glob("*.busy"))
    assert (job.status, job.progress.pending, len(server.requests)) == ("cancelled", 10, 4)

    (folder / "go").touch()
    assert job.resume().result()["echo"].tolist() == ["done"] * 10


def test_a_row_that_overruns_fails_alone(client, server):
    async def wait(seconds: float) -> str:
        await asyncio.sleep(seconds)

    server.script = use_then_report("wait", seconds=600)
    with pytest.warns(AgentsWarning, match="timeout"):
        out = rows(1).agents.map("{text}", tools=[wait], max_runtime_seconds=0.3)
    assert out["result_error"][0].startswith("timeout")


def test_a_worker_agent_can_stop_the_job(client, server):
    server.script = lambda seen: reports({"echo": "x"}, stop=seen.prompt.endswith("ROW-2"))
    asked = "Call report_agent_job_result, with stop=true at the third row. {text}"
    with pytest.warns(AgentsWarning, match="worker request"):
        out = rows(9).agents.map(asked, max_concurrency=1)
    assert out["result_status"].tolist() == ["completed"] * 3 + ["pending"] * 6


def test_approvals_are_answered_at_the_driver_and_end_with_their_row(client, server):
    @nbagents.tool(approval=True)
    def refund() -> str:
        return "refunded"

    server.script = use_then_report("refund")
    job = rows(3).agents.submit("{text}", tools=[refund], output_schema=ECHO)
    until(lambda: len(job.approvals) == 3)
    requests = {request.item_id: request for request in job.approvals}
    requests["row-1"].approve()
    requests["row-2"].deny("Not this one.")
    until(lambda: job.progress.completed == 2)
    job.cancel()
    assert job.approvals == []
    out = job.to_frame()
    assert out["echo"][0] == "refunded"
    assert "Not this one." in out["echo"][1]
    assert out["result_status"][2] == "pending"


def test_sub_agents_share_max_threads_and_follow_ups_run_at_the_driver(client, server):
    def script(seen):
        if seen.messages[-1]["content"] == "Why?":
            return "Because."
        if seen.prompt.startswith("Help"):
            return seen.prompt.lower()
        steps = [calls("spawn_agent", message=f"Help {seen.prompt}"), calls("wait_agent")]
        done = len(seen.tool_results)
        return steps[done] if done < 2 else reports({"echo": seen.tool_results[1]})

    server.script = script
    nbagents.configure(max_threads=2)
    lead = nbagents.Role("lead", "Delegates.", "Delegate.", delegate=True)
    out = rows(5).agents.map("{text}", role=lead, output_schema=ECHO)
    assert all(f"help row-{n}" in echo for n, echo in enumerate(out["echo"]))
    agents = out.agents.job.agents()
    assert (len(agents), agents["nickname"].nunique()) == (10, 10)
    assert set(agents["status"]) == {"completed"}
    assert server.peak <= 2

    assert out.agents.job.send("row-1", "Why?") == "Because."
    assert WORKERS_KEY not in server.requests[-1].headers["Authorization"]


def test_a_withdrawn_request_for_approval_leaves_the_list(client, server):
    @nbagents.tool(approval=True)
    def refund() -> str:
        return "refunded"

    asked, finish = threading.Event(), threading.Event()

    async def script(seen):
        if seen.prompt == "Help":
            return calls("refund")
        if not seen.tool_results:
            return calls("spawn_agent", message="Help")
        if len(seen.tool_results) == 1:
            child = json.loads(seen.tool_results[0])["agent_id"]
            return await held(asked, lambda seen: calls("close_agent", id=child))(seen)
        return await held(finish, lambda seen: reports({"echo": "closed"}))(seen)

    server.script = script
    lead = nbagents.Role("lead", "Delegates.", "Delegate.", delegate=True)
    job = rows(1).agents.submit("{text}", role=lead, tools=[refund])
    until(lambda: job.approvals)
    asked.set()
    until(lambda: not job.approvals)
    assert job.status == "running"
    finish.set()
    assert job.result()["echo"][0] == "closed"


def test_keys_come_from_the_workers_and_never_come_back(client, server, folder, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-the-drivers-own-key-0815")
    server.script = lambda seen: f"Your key is {seen.headers['Authorization']}"
    with pytest.warns(nbagents.AgentsWarning, match="replaced by"):
        out = rows(4).agents.map("{text}")
    assert {seen.headers["Authorization"] for seen in server.requests} == {f"Bearer {WORKERS_KEY}"}
    assert set(out["result"]) == {"Your key is Bearer [redacted]"}
    with pytest.warns(nbagents.AgentsWarning, match="does not have it"):
        said = [e["text"] for e in out.agents.job.transcript("row-1") if e["kind"] == "message"]
    assert [text[:-9] for text in said] == ["Your key is Bearer [redacted:"]


def test_a_search_and_a_password_in_a_row_survive_the_cluster(client, server, folder):
    server.script = use_then_report("search_files", text="needle")
    frame = pd.DataFrame({"text": [f"mine is {WORKERS_KEY}"]})
    for name, text, reused in (("a", "needle", 0), ("b", "hay", 1), ("c", "needle", 0)):
        (folder / name).write_text(text)
        job = frame.agents.map("{text}", role="explorer", output_csv_path="out.csv").agents.job
        assert job.progress.reused == reused
    assert {seen.prompt for seen in server.requests} == set(frame["text"])


def test_a_file_role_reads_the_workspace_and_reruns_a_changed_file(client, server, folder):
    (folder / "note.txt").write_text("first")
    server.script = use_then_report("read_file", path="note.txt")
    for text in ("first", "second"):
        (folder / "note.txt").write_text(text)
        out = rows(1).agents.map("{text}", role="explorer", output_schema=ECHO)
        assert text in out["echo"][0]


def test_codex_runs_on_the_workers(client, server, folder, monkeypatch):
    codex_support.binary()
    home = codex_support.offline_home(folder, server, monkeypatch)
    gate = threading.Event()
    server.script = codex_support.scripted(held(gate, codex_support.asked))
    job = rows(2).agents.submit("{text}", backend=nbagents.Codex(env={"CODEX_HOME": home}))
    until(lambda: server.in_flight == 2)
    assert all(psutil.Process(pid).children() for pid in pids(client))
    gate.set()
    assert all(f"ROW-{n}" in text for n, text in enumerate(job.result()["result"]))


def test_an_mcp_server_that_cannot_start_on_the_workers_stops_the_job(client, server):
    pytest.importorskip("mcp")
    role = nbagents.Role("user", "Uses a server.", "", mcp_servers={"lab": {"command": "nowhere"}})
    with pytest.raises(JobError, match=r"worker tcp://.* cannot run this job.*lab"):
        rows(3).agents.map("{text}", role=role)
    assert not server.requests


def refused(server, match, **arguments):
    with pytest.raises(AgentsError, match=match):
        rows(3).agents.map("{text}", **arguments)
    assert not server.requests
    assert nbagents.jobs().empty


def test_a_tool_that_cannot_be_sent_is_refused_by_name(client, server):
    lock = threading.Lock()

    def fine() -> str:
        return "fine"

    def guarded() -> bool:
        return lock.locked()

    @nbagents.tool(caller_loop=True)
    async def homebound() -> str:
        return "here"

    refused(server, r"Cannot send the tool guarded .*lock", tools=[fine, guarded])
    refused(server, r"Cannot send the tool homebound .*caller_loop", tools=[fine, homebound])


def test_a_tool_that_the_workers_cannot_import_is_refused(client, server, folder, monkeypatch):
    (folder / "only_here.py").write_text("def lookup() -> str:\n    return 'x'\n")
    monkeypatch.syspath_prepend(folder)
    import only_here

    match = r"worker tcp://.* cannot load the tool lookup .*No module named 'only_here'"
    refused(server, match, tools=[only_here.lookup])
    del sys.modules["only_here"]


def test_a_model_with_a_key_of_its_own_is_refused(client, server):
    refused(server, r"'standin' .* own api_key", model=OpenAIModel("standin", api_key="sk-mine-01"))
    model = OpenAIModel("standin", extra_headers={"X-Key": "mine-12345"})
    refused(server, r"model 'standin' .* may hold a key", model=model)


def test_a_file_role_needs_the_folder_on_the_workers(client, server, folder):
    (gone := folder / "unmounted").mkdir()
    workspace = nbagents.Workspace(gone, store=folder / ".nbagents", executor=client)
    gone.rmdir()
    refused(server, "has no folder .*unmounted.* same path", role="explorer", workspace=workspace)


def test_another_version_of_nbagents_on_the_workers_is_refused(client, server, folder, monkeypatch):
    (info := folder / "nbagents-0.0.1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: nbagents\nVersion: 0.0.1\n")
    monkeypatch.syspath_prepend(folder)
    refused(server, r"this process has 0\.0\.1")


def test_the_executor_must_be_an_open_client(client, server, monkeypatch):
    nbagents.configure(executor=client.cluster)
    refused(server, "must be a dask.distributed Client, not LocalCluster")

    with distributed.Client(client.cluster, set_as_default=False) as closed:
        nbagents.configure(executor=closed)
    refused(server, "client is closed")

    async def from_a_loop():
        async with distributed.Client(address, asynchronous=True, set_as_default=False) as other:
            nbagents.configure(executor=other)
            refused(server, "without asynchronous=True")

    address = client.scheduler.address
    asyncio.run(from_a_loop())

    monkeypatch.setitem(sys.modules, "distributed", None)
    refused(server, "'dask' extra")


def test_closing_the_client_pauses_the_job(client, server):
    server.script = held(threading.Event(), unless=lambda seen: seen.prompt == "ROW-0")
    with distributed.Client(client.cluster, set_as_default=False) as second:
        nbagents.configure(executor=second)
        job = rows(4).agents.submit("{text}")
        until(lambda: job.progress.completed == 1)
    with pytest.warns(AgentsWarning, match="client has closed"):
        job.result()
    until(lambda: server.in_flight == 0)

    server.script = None
    nbagents.configure(executor=client)
    progress = rows(4).agents.map("{text}").agents.job.progress
    assert (progress.completed, progress.reused) == (4, 1)


def test_workers_stop_when_the_driver_dies(client, server):
    server.script = held(threading.Event())
    code = f"""
        import distributed
        nbagents.configure(executor=distributed.Client({client.scheduler.address!r}))
        pd.DataFrame({{"n": range(50)}}).agents.map("{{n}}", max_concurrency=4)
    """
    with python(code, fresh=True) as driver:
        try:
            until(lambda: server.in_flight == 4)
        finally:
            driver.kill()
    until(lambda: server.in_flight == 0)

    def tasks():
        from nbagents._core import loop

        return len(asyncio.all_tasks(loop.background()))

    until(lambda: not any(client.run(tasks).values()))
    assert len(server.requests) == 4


def test_a_killed_workers_rows_run_elsewhere_and_are_recorded_once(client, server):
    gate = threading.Event()
    server.script = held(gate, unless=lambda seen: int(seen.prompt[4:]) < 10)
    model = OpenAIModel("standin", price=(1, 1))
    frame = rows(40)
    job = frame.agents.submit(
        "{text}", output_schema=ECHO, model=model, max_concurrency=8, max_cost=10
    )
    until(lambda: job.progress.completed == 10 and server.in_flight == 8)
    os.kill(min(pids(client)), signal.SIGKILL)
    until(lambda: len(server.requests) > 18)
    gate.set()

    assert job.result()["echo"].tolist() == frame["text"].tolist()
    ends = Counter(nbagents.sql("SELECT kind FROM events")["kind"])
    assert ends["completed"] == 40
    assert 0 < ends["requeued"] == len(server.requests) - 40 < 8
    assert all(server.prompts.count(f"ROW-{n}") == 1 for n in range(10))
    assert (job.items()["attempt_count"] == 2).sum() == ends["requeued"]


def test_a_row_that_kills_its_workers_fails_alone(client, server):
    async def script(turn):
        if turn.prompt == "ROW-0":
            os._exit(1)
        await asyncio.sleep(0.5)
        return "ok"

    with pytest.warns(AgentsWarning, match=r"1 of 4 rows failed: worker lost"):
        out = rows(4).agents.map("{text}", model=ScriptedModel(script))
    assert out["result_status"].tolist() == ["failed"] + ["completed"] * 3


def test_a_job_without_workers_pauses_and_those_that_join_get_rows(server, tmp_path):
    with local_cluster(tmp_path / "workers", 0) as client:
        nbagents.configure(executor=client)
        with (
            dask.config.set({"distributed.scheduler.no-workers-timeout": "200ms"}),
            pytest.warns(AgentsWarning, match="no worker for 0.2 s"),
        ):
            job = rows(5).agents.map("{text}", output_schema=ECHO).agents.job
        assert (job.status, job.progress.pending) == ("paused", 5)

        job.resume()
        until(lambda: job.progress.running)
        client.cluster.scale(1)
        assert job.result()["echo"].tolist() == rows(5)["text"].tolist()


def test_a_long_row_is_read_in_parts_on_a_worker(client, server):
    def script(seen):
        if len(seen.prompt) > 1500:
            return error(400, "maximum context length exceeded")
        return {"words": [word for word in seen.prompt.split() if word[1:].isdigit()]}

    server.script, words = script, [f"w{n}" for n in range(900)]
    frame = pd.DataFrame({"text": ["\n".join(words)]})
    out = frame.agents.map("{text}", output_schema={"words": list[str]}, split="text")
    assert list(out.words[0]) == words


def test_workers_search_and_read_the_web_but_get_no_password(client, server):
    with Site({"/": "In Leeds"}) as site:
        url = site.url

        def script(seen):
            steps = [calls("search_web", query="acme"), calls("fetch_page", url=url)]
            done = len(seen.tool_results)
            return steps[done] if done < 2 else reports({"echo": seen.tool_results[1]})

        server.script = script
        web = nbagents.Web(lambda query: [url], allow=f"{url}/public")
        out = rows(6).agents.map("{text}", tools=[web], output_schema=ECHO)
        assert out.echo.str.contains("In Leeds").all()
        assert site.paths in (["/"], ["/", "/"])  # once for each worker
        with pytest.raises(AgentsError, match="keys are never sent"):
            rows(1).agents.map("{text}", tools=[nbagents.Web(f"http://ann:pw@{site.host}")])
