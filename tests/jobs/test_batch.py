"""Jobs that go through a Batch API."""

import itertools
import json
import math
import os
import random
import time
from collections import Counter

import openai
import pandas as pd
import pytest
from aiohttp import web
from support import standin, until
from support.server import Say, calls, error, reports

import nbagents
from nbagents import _cli
from nbagents._engine.batches import sending
from nbagents._jobs.live_job import INTERRUPTED
from nbagents._models.openai import batch_api
from nbagents._store.writer import Writer
from nbagents._ui import line, waiting
from nbagents._ui.controls import Controls

SCHEMA = {"n": int}


@pytest.fixture(autouse=True)
def echo(server, monkeypatch):
    monkeypatch.setattr(sending, "SETTLE_SECONDS", 0)
    server.script = number


def number(seen):
    return Say({"n": int(seen.prompt)}, tokens=(100, 10))


def model(batch=True, **options):
    return nbagents.OpenAIModel("standin", batch=batch, price=(10, 100), **options)


def submit(rows, batch=True, **options):
    frame = pd.DataFrame({"x": [*range(rows)] if isinstance(rows, int) else rows})
    options = {"model": model(batch), "output_schema": SCHEMA} | options
    return frame.agents.submit("{x}", **options)


def out_in_a_batch(server, rows, **options):
    """Return a job that was interrupted while its rows were at the provider."""
    server.batches.hold = True
    job, deadline = submit(rows, **options), time.monotonic() + 30
    while "1 batch in progress" not in line.describe(Controls(job._job)):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    waiting.stop(job._job, INTERRUPTED)
    return job


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_a_batch_sends_a_live_rows_request_at_half_price_and_shares_answers(server, api):
    live = submit([1], model=model(False, api=api), reuse=False)
    live.result()
    job = submit([1], model=model(api=api), reuse=False)
    job.result()
    assert server.requests[0].body == server.requests[1].body
    assert job.usage.cost == pytest.approx(live.usage.cost / 2)
    assert not job.usage.reserved

    assert submit([1, 2, 3, 2], model=model(api=api)).result().n.tolist() == [1, 2, 3, 2]
    assert submit([3, 2], model=model(False, api=api)).result().n.tolist() == [3, 2]
    assert server.batches.submitted == server.prompts[1:] == ["1", "2", "3"]
    assert not server.batches.files
    assert [entry["kind"] for entry in job.transcript("row-1")].count("message") == 1


@pytest.mark.parametrize(
    ("faults", "twice"),
    [
        (["lost_create", "unknown_file", "failed_create", "queue_full"], []),
        (["missing", "garbled", "empty"], ["0", "1", "2"]),
        (["expired"], ["2", "3"]),
    ],
)
def test_no_fault_of_the_provider_loses_a_row(server, faults, twice):
    server.batches.faults, server.batches.page = [*faults], 1
    assert submit(4).result().n.tolist() == [0, 1, 2, 3]
    assert sorted(server.batches.submitted) == sorted(["0", "1", "2", "3", *twice])
    assert sorted(server.prompts) == ["0", "1", "2", "3"]
    assert not server.batches.files
    assert not server.batches.faults


def test_each_bad_row_is_repaired_or_fails_with_its_own_cause(server):
    def script(seen):
        return {
            "1": {"n": "many"} if len(seen.messages) < 3 else {"n": 1},
            "2": {"n": "many"},
            "3": error(400, "flagged", code="content_filter"),
            "4": Say("{", finish="length"),
            "5": error(500) if seen.attempt == 1 else {"n": 5},
        }[seen.prompt]

    server.script, server.batches.faults = script, ["refused_line"]
    job = submit(6)
    with pytest.warns(UserWarning, match="4 of 6"):
        assert job.result().n.dropna().tolist() == [1, 5]
    causes = [job._state.errors[row].partition(":")[0] for row in (0, 2, 3, 4)]
    assert causes == ["request rejected", "invalid answer", "content_filter", "truncated"]
    assert Counter(server.prompts) == {"1": 2, "2": 4, "3": 1, "4": 1, "5": 2}


def test_a_fault_of_the_account_fails_no_row(server):
    server.batches.faults = ["refused_file"]
    job = submit(2)
    with pytest.raises(nbagents.JobError, match="model not found"):
        job.result()
    server.script = lambda seen: error(429, "no credit", code="insufficient_quota")
    with pytest.warns(UserWarning, match="quota exhausted"):
        job.resume().result()
    assert job.progress.pending == 2
    assert not job.usage.reserved
    assert not server.batches.files


def test_batches_are_split_by_requests_bytes_and_the_queue(server, monkeypatch):
    def sizes(rows):
        before = server.batches.uploads
        assert submit(rows).result().n.tolist() == rows
        return server.batches.uploads - before

    with monkeypatch.context() as patch:
        patch.setattr(batch_api, "MOST_REQUESTS", 2)
        assert sizes([1, 2, 3, 4, 5]) == 3
    with monkeypatch.context() as patch:
        patch.setattr(batch_api, "MOST_BYTES", 1000)
        assert sizes([6, 7, 8]) == 3
    server.batches.queue_lines = 3
    assert sizes([*range(10, 20)]) > 3
    assert max(Counter(server.batches.submitted).values()) == 1


@pytest.mark.parametrize(
    ("message", "batches"),
    [
        ("Enqueued token limit reached for m. Limit: 2,000,000 enqueued tokens. Try again.", 1),
        ("Enqueued request limit reached for m. Limit: 1,000 enqueued requests. Try again.", 4),
    ],
)
def test_a_queue_that_others_have_filled_leaves_no_small_batches(server, message, batches):
    server.batches.queue_errors = [message] * 3
    assert submit(64).result().n.tolist() == [*range(64)]
    assert server.batches.uploads - 3 <= batches


def test_batches_fit_the_limit_that_a_queue_states(server):
    server.batches.queue_errors = ["Enqueued token limit reached. Limit: 1,000 enqueued tokens."]
    assert submit(12).result().n.tolist() == [*range(12)]
    assert 3 <= server.batches.uploads <= 5


def test_a_rate_limit_is_waited_out_as_long_as_the_provider_says(server, job_time):
    nbagents.configure(max_attempts=1, progress=False)
    server.batches.upload_errors = [error(429, "Slow down.", headers={"retry-after": "200"})]
    job = submit(2)
    until(lambda: server.batches.uploads)
    for _ in range(19):
        job_time.advance(10)
        time.sleep(0.005)
    assert (server.batches.uploads, job.status) == (1, "running")
    until(lambda: job.status != "running" or job_time.advance(10))
    assert job.result().n.tolist() == [0, 1]


def test_the_cap_reserves_for_the_whole_batch(server):
    job = out_in_a_batch(server, 40, model=model(max_tokens=10), max_cost=0.02)
    assert 0.01 < job.usage.reserved <= 0.02
    assert len(server.batches.submitted) < 40
    server.batches.hold = False
    with pytest.warns(UserWarning, match="max_cost"):
        job.result()
    assert job.usage.cost <= 0.02
    assert job.progress.pending
    assert not job.usage.reserved
    assert len(job.resume(max_cost=1).result().n.dropna()) == len(server.batches.submitted) == 40


def test_a_workspaces_budget_holds(server):
    nbagents.configure(budget=0.02, progress=False)
    job = submit(40, model=model(max_tokens=10))
    with pytest.warns(UserWarning, match="budget"):
        job.result()
    assert 0.01 < job.usage.cost <= 0.02


def test_cancel_keeps_the_finished_rows(server):
    job = out_in_a_batch(server, 4)
    assert "Batch 1: in progress, 0 of 4 answered" in job._repr_html_()
    assert job.cancel().status == "cancelled"
    assert job.progress.completed == 2
    assert not server.batches.files
    assert not job.usage.reserved
    server.batches.hold = False
    assert job.resume().result().n.tolist() == [0, 1, 2, 3]
    assert sorted(server.prompts) == ["0", "1", "2", "3"]


@pytest.mark.parametrize(("rows", "batch"), [(3, False), (5, False), (5, True)])
def test_rows_that_are_out_are_not_paid_for_by_another_call(server, capsys, rows, batch):
    out_in_a_batch(server, 3)
    server.batches.hold = False
    assert submit(rows, batch).result().n.tolist() == [*range(rows)]
    assert sorted(server.prompts) == [*map(str, range(rows))]
    assert "3 rows out in a batch" in capsys.readouterr().err


def test_a_batch_that_the_key_cannot_see_is_not_sent_again(server):
    job = out_in_a_batch(server, 2)
    server.batches.hidden = True
    with pytest.raises(nbagents.JobError, match="key of the project"):
        job.result()
    with pytest.raises(nbagents.JobError, match="out in a batch"):
        submit(2, model=model(False), prefix="other_", id_column="x").result()
    server.batches.hidden = server.batches.hold = False
    assert job.resume().result().n.tolist() == [0, 1]
    assert server.batches.uploads == 1


def test_what_cannot_work_is_refused_before_any_upload(server):
    with pytest.raises(nbagents.AgentsError, match="sub-agents cannot wait for a batch"):
        submit(["text"], role=nbagents.Role("lead", "Leads.", "Lead.", delegate=True))
    server.batches.enabled = False
    with pytest.raises(nbagents.AgentsError, match="no Batch API"):
        submit(1).result()
    assert not server.batches.uploads
    assert not server.requests


def test_confidence_works_where_the_server_lists_few_alternatives(server):
    def script(seen):
        if seen.body["top_logprobs"] > 5:
            return error(400, "top_logprobs must be at most 5")
        reply = standin.chat_reply(1, "standin", None, '{"ok":true}', 10)
        top = [{"token": t, "logprob": math.log(p)} for t, p in [("true", 0.8), ("false", 0.2)]]
        around = [{"token": text, "logprob": 0} for text in ('{"ok":', "}")]
        content = [around[0], top[0] | {"top_logprobs": top}, around[1]]
        reply["choices"][0]["logprobs"] = {"content": content}
        return web.json_response(reply)

    server.script, schema = script, {"ok": bool}
    out = submit([1, 1], output_schema=schema, confidence=True).result()
    assert out.ok_confidence.tolist() == pytest.approx([0.8, 0.8])


def test_a_refused_schema_gives_way_to_a_plainer_format(server):
    def script(seen):
        refused = seen.body["response_format"]["type"] == "json_schema"
        return error(400, "response_format json_schema is unsupported") if refused else number(seen)

    server.script = script
    with pytest.warns(UserWarning, match="plainer format"):
        assert submit(2).result().n.tolist() == [0, 1]


def test_a_pilot_runs_live_and_projects_half(server):
    frame = pd.DataFrame({"x": range(10, 30)})
    half, full = (
        frame.agents.pilot("{x}", n=3, model=model(batch), output_schema=SCHEMA)
        for batch in (True, False)
    )
    assert half.cost.high == pytest.approx(full.cost.high / 2)
    assert half.seconds is None
    assert len(server.requests) == 3
    assert not server.batches.uploads


def test_azure_a_users_client_and_attachments(server, folder):
    from PIL import Image

    Image.new("RGB", (8, 8)).save(folder / "a.png")
    frame, server.batches.azure = pd.DataFrame({"path": ["a.png"]}), True
    server.script = lambda seen: {"n": len(seen.parts)}
    deployment = f"http://127.0.0.1:{server.port}/openai/deployments/d?api-version=2024-10-21"
    with openai.OpenAI(base_url=server.url, api_key="made-up") as client:
        for where in {"base_url": deployment, "api_key": "made-up"}, {"client": client}:
            options = {"attachments": "path", "output_schema": SCHEMA, "model": model(**where)}
            assert frame.agents.map("Count.", **options).n.tolist() == [1]
    assert len(server.batches.batches) == 2
    assert not server.batches.files


def test_the_command_line(server, folder, capsys, monkeypatch):
    (folder / "in.csv").write_text("x\n1\n2\n")
    monkeypatch.setattr("sys.argv", ["nbagents", "run", "in.csv", "--instruction={x}", "--batch"])
    assert _cli.main() == 0
    assert json.loads(capsys.readouterr().out)["completed_items"] == 2
    assert server.batches.submitted == ["1", "2"]


def killed_at(step, work):
    """Run work in a child that dies just before or after it stores an event. Say if it did."""
    if not (child := os.fork()):
        steps, record = itertools.count(), Writer.record

        def dying(writer, event):
            if event.kind not in ("spawned", "prompt", "message") and next(steps) == step:
                os._exit(9)
            record(writer, event)
            if event.data.get("closed"):  # The batch of repairs has the same steps.
                Writer.record = record
            if event.data.get("status") == "creating" and next(steps) == step:
                os._exit(9)

        Writer.record, code = dying, 1
        try:
            work()
            code = 0
        finally:
            os._exit(code)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, 9)
    return code == 9


@pytest.mark.posix
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_killed_at_every_step_each_row_is_submitted_once(server):
    seeded = random.Random(18)
    server.script = lambda seen: Say("?", tokens=(100, 10)) if needs_repair(seen) else number(seen)

    def needs_repair(seen):
        return seen.prompt.endswith("1") and len(seen.messages) < 3

    for step in itertools.count():
        rows, server.batches.submitted = [10 * step, 10 * step + 1], []
        if not killed_at(step, lambda rows=rows: submit(rows).result()):
            break
        if seeded.random() < 0.5:
            job = submit(rows)
        else:
            job = nbagents.job(nbagents.jobs().id.iloc[0]).resume()
        assert job.result().n.tolist() == rows, step
        assert server.batches.submitted == [*map(str, rows), str(rows[1])], step
        assert job.usage.cost == pytest.approx(0.003), step
        assert not job.usage.reserved, step
        assert not server.batches.files, step
    assert step > 15


def test_a_job_with_a_batch_out_is_neither_deleted_nor_pruned(server):
    job = out_in_a_batch(server, 3)
    with pytest.raises(nbagents.AgentsError, match="out in a batch"):
        job.delete()
    nbagents.prune("0s")
    assert nbagents.jobs().id.tolist() == [job.id]


def test_rows_that_are_out_with_logprobs_are_not_asked_by_a_plain_call(server):
    server.script, schema = lambda seen: {"ok": True}, {"ok": bool}
    out_in_a_batch(server, 3, output_schema=schema, confidence=True)
    server.batches.hold = False
    other = model(False, base_url=server.url.replace("127.0.0.1", "localhost"), api_key="made-up")
    assert submit(4, model=other, output_schema=schema).result().ok.all()
    assert sorted(server.prompts) == ["0", "1", "2", "3"]


def test_collecting_an_old_batch_leaves_a_newer_export(server):
    old = out_in_a_batch(server, 5, output_csv_path="out.csv")
    server.batches.hold = False
    submit(3, output_csv_path="out.csv").result()
    with pytest.warns(UserWarning, match="is left to the later job"):
        assert len(old.result()) == 5
    assert len(pd.read_csv("out.csv")) == 3
    submit(5, output_csv_path="out.csv").result()
    assert len(pd.read_csv("out.csv")) == 5


@pytest.mark.parametrize("harm", ["lost", "damaged"])
def test_a_new_ledger_sends_no_open_batch_again(server, folder, harm):
    out_in_a_batch(server, 3)
    path, server.batches.hold = folder / ".nbagents" / "ledger.sqlite", False
    path.unlink() if harm == "lost" else path.write_bytes(b"garbage" * 999)
    assert submit(4).result().n.tolist() == [0, 1, 2, 3]
    assert server.batches.submitted == ["0", "1", "2", "3"]


def test_a_row_whose_file_changes_after_every_batch_fails(server, folder):
    def script(seen):
        (folder / "log.txt").write_text(f"line {len(server.requests)}")
        return reports({"n": 1}) if seen.tool_results else calls("read_file", path="log.txt")

    server.script = script
    with pytest.warns(UserWarning, match="changing input"):
        submit(1, role="explorer").result()
    assert len(server.requests) == 4
