"""``Cascade``: the strong model answers some rows, and the others agree with it."""

import json
import threading
import time

import numpy as np
import pandas as pd
import pytest
from aiohttp import web
from support import run_python, standin

import nbagents
from nbagents import AgentsError, AgentsWarning, Cascade
from nbagents._jobs.live_job import INTERRUPTED
from nbagents._ui import waiting
from nbagents.testing import ScriptedModel

ASK, SCHEMA = "Even? {text}", {"even": bool}


def table(size=800, noise=0.1):
    numbers = np.arange(size)
    vectors = np.eye(4)[numbers % 2] + np.random.default_rng(0).normal(0, noise, (size, 4))
    return pd.DataFrame({"text": [f"n {n}" for n in numbers], "vector": list(vectors)})


def is_even(prompt):
    return int(prompt.split("n ")[-1].split()[0]) % 2 == 0


def strong():
    return ScriptedModel(lambda turn: {"even": is_even(turn.prompt)}, name="strong")


def run(frame, model, **options):
    cascade = Cascade(model, embedder="vector", agreement=0.9)
    return frame.agents.map(ASK, output_schema=SCHEMA, model=cascade, **options)


def test_a_cascade_saves_reports_and_is_reused_only_as_itself(folder):
    frame, model = table(), strong()
    cascade = Cascade(model, embedder="vector", agreement=0.9)
    pilot = frame.agents.pilot(ASK, output_schema=SCHEMA, model=cascade, n=5)
    assert (len(model.turns), pilot.remaining) == (5, 795)
    out = run(frame, model)
    job, asked = out.agents.job, len(model.turns)
    assert (out.even == frame.text.map(is_even)).mean() >= 0.9
    assert asked == job.cascade.asked == job.usage.requests + 5 < 400
    assert out.result_model.value_counts().to_dict() == {"classifier": 800 - asked, "strong": asked}
    assert {t.prompt[6:] for t in model.turns} == set(out.text[out.result_model == "strong"])
    assert job.cascade.agreement_low >= 0.9
    assert job.cascade.by_class.rows.sum() == 800
    assert "not accuracy" in repr(job.cascade)
    assert "audit" in job.cascade._repr_html_()
    for path in (job.to_csv(folder / "a.csv"), job.export(folder / "b.csv")):
        assert pd.read_csv(path).result_model.tolist() == out.result_model.tolist()

    for same in (frame, frame.sample(frac=1, random_state=0), out):
        again = run(same, model).sort_index()
        assert again.columns.equals(out.columns)
        assert again.result_model.equals(out.result_model)
        assert again.agents.job.cascade.asked == asked == len(model.turns)
    assert frame.agents.pilot(ASK, output_schema=SCHEMA, model=cascade, n=0).remaining == 0

    plain = out.agents.map(ASK, output_schema=SCHEMA, model=model)
    assert (len(model.turns), plain.agents.job.progress.reused) == (800, asked)
    assert "result_model" not in plain
    assert plain.agents.job.cascade is None
    assert set(run(frame[1:], model).result_model) == {"strong"}
    assert len(model.turns) == 800


def test_a_cap_holds_over_rounds_and_another_process_resumes(server):
    server.script = lambda seen: {"even": is_even(seen.prompt)}
    model = nbagents.OpenAIModel("standin", price=(1, 1), max_tokens=20)
    with pytest.warns(AgentsWarning, match="max_cost"):
        job = run(table(), model, max_cost=0.004).agents.job
    assert (job.status, job.cascade) == ("paused", None)
    assert 0 < job.usage.cost <= 0.004
    assert job.progress.completed == job.usage.requests == len(server.requests)
    code = f"import nbagents; nbagents.job({job.id!r}).resume(max_cost=1).result()"
    run_python(code)
    job = nbagents.job(job.id)
    assert (job.status, job.progress.completed) == ("completed", 800)
    assert job.cascade.asked == job.usage.requests == len(server.prompts) < 400
    assert len(set(server.prompts)) == len(server.prompts)


def test_cancel_stops_the_round_and_a_failed_row_is_retried():
    began, free, broken = threading.Event(), threading.Event(), []

    class Strong(ScriptedModel):
        def identity(self):
            return {"model": "strong"}

    def answer(turn):
        began.set()
        free.wait(30)
        broken[:] = broken or [turn.prompt]
        return ValueError("no") if turn.prompt in broken else {"even": is_even(turn.prompt)}

    cascade = Cascade(Strong(answer), embedder="vector", agreement=0.9)
    job = table().agents.submit(ASK, output_schema=SCHEMA, model=cascade, max_concurrency=1)
    assert began.wait(60)
    assert job.cancel().status == "cancelled"
    assert set(nbagents.jobs().status) == {"cancelled"}
    free.set()
    with pytest.warns(AgentsWarning, match="1 of 800 rows failed"):
        assert job.resume().result().result_model.isna().sum() == 1
    broken[:] = ["nothing"]
    assert job.retry().result().result_model.notna().all()


def test_a_filter_with_recall_and_a_run_that_cannot_save():
    model = ScriptedModel(lambda turn: {"keep": is_even(turn.prompt)})
    kept = table().agents.filter(ASK, model=Cascade(model, embedder="vector", recall=0.9))
    assert kept.text.map(is_even).sum() >= 360
    assert kept.agents.job.cascade.recall_low >= 0.9
    assert len(model.turns) < 800

    frame, model = table(40).assign(result_model="mine"), strong()
    with pytest.warns(AgentsWarning, match="saved nothing"):
        out = frame.agents.map(
            "Even?",
            output_schema=SCHEMA,
            model=Cascade(ScriptedModel({"even": True}), embedder="vector"),
        )
    assert set(out.result_model) == {"mine"}
    assert set(out.result_result_model) == {"scripted"}
    assert "vector" not in json.dumps(
        nbagents.sql("SELECT data_json FROM events").data_json.tolist()
    )


def test_what_a_cascade_cannot_do_is_refused_before_any_request():
    frame, model = table(5), strong()
    cascade = Cascade(model, embedder="vector")

    def lookup() -> str:
        """Look it up."""

    for options, reason in [
        ({"output_schema": {"even": bool, "why": str}}, "'why' is neither"),
        ({"output_schema": None}, "has none"),
        ({"tools": [lookup]}, "would not run"),
        ({"confidence": True}, "confidence="),
        ({"model": Cascade(model, embedder="vectr")}, "vector"),
        ({"model": Cascade(model, embedder="text")}, "must hold vectors"),
        ({"model": Cascade(model, recall=0.9), "output_schema": {"a": ["x", "y"]}}, "recall="),
    ]:
        with pytest.raises(AgentsError, match=reason):
            frame.agents.map(ASK, **{"output_schema": SCHEMA, "model": cascade} | options)
    for verb in (frame.agents.reduce, frame.agents.discover, nbagents.chat):
        with pytest.raises(AgentsError, match="only as model= of map"):
            verb(*([] if verb is nbagents.chat else [ASK]), model=cascade)
    with pytest.raises(AgentsError, match="at most 1"):
        Cascade(model, agreement=95)
    assert not model.turns


def test_a_cheap_model_answers_where_it_is_confident(server):
    def confident(seen):
        text = json.dumps({"even": is_even(seen.prompt)})
        reply = standin.chat_reply(1, "standin", None, text, 10)
        standin.add_logprobs(reply, text)
        return web.json_response(reply)

    server.script, model = confident, strong()
    cascade = Cascade(model, cheap="standin", agreement=0.9)
    out = table(400).agents.map(ASK, output_schema=SCHEMA, model=cascade)
    assert out.even.tolist() == out.text.map(is_even).tolist()
    assert (out.result_model == "standin").sum() == 400 - len(model.turns) > 100
    assert out.agents.job.usage.requests == 400 + len(model.turns)
    server.script = lambda seen: {"even": True}
    with pytest.warns(AgentsWarning, match="no logprobs.*saved nothing"):
        table(400).agents.map("Is it " + ASK, output_schema=SCHEMA, model=cascade)
    assert len(server.requests) == 420


def test_a_rare_class_gets_a_warning():
    model = ScriptedModel(lambda turn: {"kind": "rare" if turn.prompt.endswith("00") else "usual"})
    frame, options = table(), {"output_schema": {"kind": ["rare", "usual"]}}
    frame[:1].assign(text="n 100").agents.map(ASK, model=model, **options)
    with pytest.warns(AgentsWarning, match="cannot vouch for 'rare'"):
        out = frame.agents.map(
            ASK, model=Cascade(model, embedder="vector", agreement=0.8), **options
        )
    assert out.agents.job.cascade.by_class.too_rare.to_dict() == {"usual": False, "rare": True}


@pytest.mark.parametrize("cancel", [True, False])
def test_embeddings_and_batches_are_steps_of_the_job(server, cancel):
    server.script = lambda seen: {"even": "cat" in seen.prompt}
    frame = pd.DataFrame({"text": [f"{['cat', 'dog'][n % 2]} n {n}" for n in range(400)]})
    model = nbagents.OpenAIModel("standin", batch=True, price=(1, 1))
    embedder = nbagents.OpenAIModel("embed", price=(1, 0))
    options = {"output_schema": SCHEMA, "model": Cascade(model, embedder=embedder, agreement=0.8)}
    server.batches.hold = True
    job, deadline = frame.agents.submit(ASK, reuse=cancel, **options), time.monotonic() + 60
    while "round 1" not in (job._job.hindrance() or "") or not server.batches.batches:
        assert job.status == "running"
        assert time.monotonic() < deadline
        time.sleep(0.01)
    waiting.stop(job._job, INTERRUPTED)
    assert job.usage.cost > 0
    if cancel:
        assert job.cancel().status == "cancelled"
        assert set(nbagents.sql("FROM agent_jobs").status) == {"cancelled", "completed"}
    server.batches.hold = False
    out = frame.agents.map(ASK, **options) if cancel else job.resume().result()
    assert cancel or len(server.batches.submitted) == job.cascade.asked
    assert out.even.eq(frame.text.str.contains("cat")).mean() >= 0.8
    assert out.agents.job.id == job.id
    assert 0 < job.cascade.asked < 400
    assert nbagents.jobs().id.tolist() == [job.id]
    bill = nbagents.sql("SELECT sum(cost) AS cost FROM agents").cost[0]
    assert [job.usage.cost, *nbagents.jobs().cost] == pytest.approx([bill] * 2)
    assert job.usage.reserved == pytest.approx(0)


def test_a_grown_table_asks_little():
    frame, model = table(3300, noise=0.3), strong()
    run(frame[:3000], model)
    first = len(model.turns)
    out = run(frame, model)
    assert (out.even == frame.text.map(is_even)).mean() >= 0.9
    assert len(model.turns) - first < first / 4
