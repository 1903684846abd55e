"""The embedded model's limits and its process, with the real engine on tiny weights."""

import os
import pickle

import pandas as pd
import psutil
import pydantic
import pytest
from support import python, until

import nbagents
from nbagents._models.local import process

pytest.importorskip("mistralrs")
pytestmark = pytest.mark.xdist_group("local-process")

CLASSIFY = "Classify the sentiment of this review.\n\nText: {text}"
SENTIMENT = {"sentiment": ["positive", "negative"]}
ENDLESS = {"numbers": pydantic.conlist(int, min_length=2000)}


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    tiny_weights = pytest.importorskip("support.tiny_weights")  # It needs the package gguf.
    tiny_weights.write(folder := tmp_path_factory.mktemp("tiny") / "weights")
    return folder


@pytest.fixture(autouse=True)
def weights(published, folder, monkeypatch):
    """Put a model in ``weights``, and leave no other model's process running."""
    from huggingface_hub import constants

    os.symlink(published, "weights")
    monkeypatch.setenv("HF_ASSETS_CACHE", str(folder / "assets"))
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(folder / "assets"))
    for host in hosts():
        host.kill()
    until(lambda: not hosts())


def texts(*values):
    return pd.DataFrame({"text": values})


def hosts(parent=None):
    children = psutil.Process(parent).children()
    return [c for c in children if alive(c) and any("host.py" in part for part in c.cmdline())]


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def writing_without_end():
    model = nbagents.LocalModel("weights", max_tokens=8000)
    job = texts("Count.").agents.submit("{text}", output_schema=ENDLESS, model=model)
    [host] = hosts()
    idle = host.cpu_times().user
    until(lambda: host.cpu_times().user > idle + 0.3)
    return job, host


def test_long_rows_and_long_answers_fail_alone_with_their_cause():
    frame = texts("word " * 9000, "Lovely!")
    with pytest.warns(nbagents.AgentsWarning):
        out = frame.agents.map(
            CLASSIFY, output_schema=SENTIMENT, model=nbagents.LocalModel("weights", max_tokens=2)
        )
    assert out.result_error[0].startswith("context overflow: the row is longer than the 8,192")
    assert out.result_error[1].startswith("truncated: the reply reached max_tokens=2")
    assert out.agents.job.usage.output_tokens == 2


def test_a_schema_that_no_grammar_can_hold_stops_the_job():
    schema = {"type": "object", "properties": {"a": {"type": "string", "pattern": "(?=a)a"}}}
    with pytest.raises(nbagents.JobError, match=r"(?s)refused schema.*look-ahead"):
        texts("x").agents.map("{text}", output_schema=schema, model="local:weights")


def test_memory_stops_growing_at_the_limit_of_the_prompt_cache(monkeypatch):
    monkeypatch.setattr(process, "CACHE_BYTES", 80_000_000)
    sizes = []
    for number in range(12):  # Unchecked, each would add 20 MB.
        texts(f"I love number {number}.").agents.map(
            CLASSIFY, output_schema=SENTIMENT, model="local:weights"
        )
        [host] = hosts()
        sizes.append(host.memory_info().rss)
    assert max(sizes) - min(sizes) < 140_000_000


def test_cancelling_stops_the_model_in_mid_answer_and_the_next_job_runs():
    job, host = writing_without_end()
    assert job.cancel().progress.pending == 1
    until(lambda: not alive(host))
    out = texts("I love it!").agents.map(CLASSIFY, output_schema=SENTIMENT, model="local:weights")
    assert out.sentiment[0] in SENTIMENT["sentiment"]


def test_a_row_is_tried_again_when_the_models_process_is_killed():
    job, host = writing_without_end()
    host.kill()
    until(lambda: not alive(host) and hosts())
    assert job.progress.failed == 0
    job.cancel()
    until(lambda: not hosts())


def test_the_models_process_does_not_outlive_a_killed_kernel():
    code = """
        import pydantic, time
        model = nbagents.LocalModel("weights", max_tokens=8000)
        endless = {"numbers": pydantic.conlist(int, min_length=2000)}
        job = pd.DataFrame({"n": [1]}).agents.submit("{n}", output_schema=endless, model=model)
        print("started", flush=True)
        time.sleep(900)
    """
    with python(code, fresh=True) as kernel:
        try:
            assert kernel.stdout.readline() == "started\n"
            [host] = hosts(kernel.pid)
        finally:
            kernel.kill()
    until(lambda: not alive(host))


def test_weights_in_a_folder_run_from_a_pickled_model():
    model = pickle.loads(pickle.dumps(nbagents.LocalModel("weights")))
    out = texts("I love it!").agents.map(CLASSIFY, output_schema=SENTIMENT, model=model)
    assert out.sentiment[0] in SENTIMENT["sentiment"]
