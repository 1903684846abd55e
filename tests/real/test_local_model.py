"""The embedded model, with real weights. The first run downloads them (1.2 GB).

A close call differs between processors, so no test rests on one answer: each asserts what the
grammar guarantees, or counts right answers over several rows and leaves a margin.
"""

import http.server
import json
import os
import pickle
import runpy
import socket
import threading
import warnings

import pandas as pd
import psutil
import pydantic
import pytest
from support import ROOT, python, run_python, until
from support.documents import picture, text_pdf

import nbagents
from nbagents._models.local import process

pytest.importorskip("mistralrs")
pytestmark = [pytest.mark.timeout(900), pytest.mark.xdist_group("local-model")]

SMALL = "HuggingFaceTB/SmolLM2-360M-Instruct"
VISION = "HuggingFaceTB/SmolVLM-256M-Instruct"
CLASSIFY = "Classify the sentiment of this review.\n\nText: {text}"
SENTIMENT = {"sentiment": ["positive", "negative"]}
ENDLESS = {"numbers": pydantic.conlist(int, min_length=2000)}
ORDERS = {"A17": "delayed", "B4": "cancelled", "C29": "returned", "D8": "lost"}


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    """The model's threads spin while they wait for each other, which is slow beside other tests."""
    monkeypatch.setenv("RAYON_NUM_THREADS", "1")
    monkeypatch.setenv("CANDLE_NUM_THREADS", "1")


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
    model = nbagents.LocalModel(SMALL, max_tokens=8000)
    job = texts("Count.").agents.submit("{text}", output_schema=ENDLESS, model=model)
    [host] = hosts()
    idle = host.cpu_times().user
    until(lambda: host.cpu_times().user > idle + 0.3)
    return job, host


def test_the_quick_start_fills_columns_and_a_second_run_loads_no_model(capsys):
    script = str(ROOT / "examples" / "quickstart.py")
    out = runpy.run_path(script)["labelled"]
    assert out.sentiment.isin(SENTIMENT["sentiment"]).all()
    assert (out.sentiment == ["positive", "negative"] * 5).sum() >= 8
    usage = out.agents.job.usage
    assert (usage.requests, usage.cost) == (10, 0)
    assert usage.input_tokens > usage.cached_tokens > 0
    again = run_python(f"""
        import psutil, runpy
        runpy.run_path({script!r})
        assert not psutil.Process().children()
    """)
    assert again == capsys.readouterr().out


def statuses(**options):
    def lookup(order_id: str) -> str:
        """Return the status of an order."""
        return ORDERS.get(order_id, "no such order")

    nbagents.configure(max_turns=4)  # Now and then this model calls its tool for ever.
    with warnings.catch_warnings(action="ignore"):
        return texts(*ORDERS).agents.map(
            "What is the status of order {text}?", tools=[lookup], model=f"local:{SMALL}", **options
        )


def right(answers):
    """Count the answers that give their order's status in plain text. Only the tool knows it."""
    pairs = zip(ORDERS.values(), map(str, answers), strict=True)
    return sum(status in answer.lower() and "{" not in answer for status, answer in pairs)


def test_a_plain_instruction_gets_the_tool_called_and_its_answer_reported():
    assert right(statuses(output_schema={"status": str}).status) >= 2


def test_workers_with_tools_and_no_schema_answer_their_rows_and_follow_ups_in_plain_text():
    out = statuses()
    assert right(out.result) >= 2

    def repeats_status(row, status):
        try:
            answer = out.agents.job.send(f"row-{row}", "Tell me that status again.")
        except nbagents.AgentsError:
            return False
        return status in answer.lower() and "{" not in answer

    assert any(repeats_status(row, status) for row, status in enumerate(ORDERS.values(), 1))


def test_a_nested_schema_holds_at_the_first_try():
    class Rating(pydantic.BaseModel):
        stars: int = pydantic.Field(ge=71, le=73)

    class Answer(pydantic.BaseModel):
        rating: Rating

    out = texts("Fine.").agents.map("Rate: {text}", output_schema=Answer, model=f"local:{SMALL}")
    assert json.loads(out.result_json[0])["rating"]["stars"] in (71, 72, 73)
    assert out.agents.job.usage.requests == 1


def test_long_rows_and_long_answers_fail_alone_with_their_cause():
    frame = texts("word " * 9000, "Lovely!")
    with pytest.warns(nbagents.AgentsWarning):
        out = frame.agents.map(
            CLASSIFY, output_schema=SENTIMENT, model=nbagents.LocalModel(SMALL, max_tokens=2)
        )
    assert out.result_error[0].startswith("context overflow: the row is longer than the 8,192")
    assert out.result_error[1].startswith("truncated: the reply reached max_tokens=2")
    assert out.agents.job.usage.output_tokens == 2


def test_a_schema_that_no_grammar_can_hold_stops_the_job():
    schema = {"type": "object", "properties": {"a": {"type": "string", "pattern": "(?=a)a"}}}
    with pytest.raises(nbagents.JobError, match=r"(?s)refused schema.*look-ahead"):
        texts("x").agents.map("{text}", output_schema=schema, model=f"local:{SMALL}")


def test_memory_stops_growing_at_the_limit_of_the_prompt_cache(monkeypatch):
    monkeypatch.setattr(process, "CACHE_BYTES", 80_000_000)
    sizes = []
    for number in range(12):  # Unchecked, each would add 20 MB.
        texts(f"I love number {number}.").agents.map(
            CLASSIFY, output_schema=SENTIMENT, model=f"local:{SMALL}"
        )
        [host] = hosts()
        sizes.append(host.memory_info().rss)
    assert max(sizes) - min(sizes) < 140_000_000


def test_cancelling_stops_the_model_in_mid_answer_and_the_next_job_runs():
    job, host = writing_without_end()
    assert job.cancel().progress.pending == 1
    until(lambda: not alive(host))
    out = texts("I love it!").agents.map(CLASSIFY, output_schema=SENTIMENT, model=f"local:{SMALL}")
    assert out.sentiment[0] in SENTIMENT["sentiment"]


def test_a_row_is_tried_again_when_the_models_process_is_killed():
    job, host = writing_without_end()
    host.kill()
    until(lambda: not alive(host) and hosts())
    assert job.progress.failed == 0
    job.cancel()
    until(lambda: not hosts())


def test_the_models_process_does_not_outlive_a_killed_kernel():
    code = f"""
        import time
        model = nbagents.LocalModel({SMALL!r})
        job = pd.DataFrame({{"n": [1]}}).agents.submit("Write {{n}} long story.", model=model)
        print("started", flush=True)
        time.sleep(900)
    """
    with python(code) as kernel:
        try:
            assert kernel.stdout.readline() == "started\n"
            [host] = hosts(kernel.pid)
        finally:
            kernel.kill()
    until(lambda: not alive(host))


def test_weights_in_a_folder_run_from_a_pickled_model(folder, monkeypatch):
    from huggingface_hub import constants, snapshot_download

    published = snapshot_download(SMALL, allow_patterns=["*.json", "*.safetensors"])
    os.symlink(published, "weights")
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(folder / "assets"))
    model = pickle.loads(pickle.dumps(nbagents.LocalModel("weights")))
    others = hosts()
    out = texts("I love it!").agents.map(CLASSIFY, output_schema=SENTIMENT, model=model)
    [host] = set(hosts()) - set(others)
    host.kill()
    assert out.sentiment[0] in SENTIMENT["sentiment"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (None, "is not a folder"),
        (["model.gguf"], r"no config.json or tokenizer.json or \*.safetensors.*llama-server"),
        (["config.json", "tokenizer.json", "model.safetensors"], "Cannot load .*weights"),
    ],
)
def test_a_folder_without_a_model_is_refused_before_any_row(folder, files, message):
    for name in files or ():
        (folder / "weights").mkdir(exist_ok=True)
        (folder / "weights" / name).write_text("{}")
    with pytest.raises(nbagents.AgentsError, match=message):
        texts("x").agents.map("{text}", model="local:./weights")
    assert nbagents.jobs().empty


def refusal(port, prelude=""):
    code = f"""
        {prelude}
        try:
            pd.DataFrame({{"text": ["x"]}}).agents.map("{{text}}", model="local:made-up/model")
        except nbagents.AgentsError as error:
            print(error)
    """
    hub = {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HOME": os.environ["HOME"]}
    return run_python(code, env=os.environ | hub)


@pytest.mark.parametrize(
    ("code", "advice"), [("RepoNotFound", "has that name"), ("GatedRepo", "Accept its terms")]
)
def test_a_model_that_the_hub_withholds_is_explained(code, advice):
    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(401)
            self.send_header("X-Error-Code", code)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        try:
            assert advice in refusal(hub.server_port)
        finally:
            hub.shutdown()


def test_a_missing_network_or_extra_is_explained():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        assert "the connection to the Hugging Face hub" in refusal(port)
        assert '".[local]"' in refusal(port, "import sys; sys.modules['mistralrs'] = None")


@pytest.mark.parametrize(
    "options",
    [{"bits": 5}, {"max_tokens": 0}, {"temperature": -1}, {"temperature": "hot"}],
    ids=str,
)
def test_a_bad_option_is_named(options):
    with pytest.raises(nbagents.AgentsError, match=f"{next(iter(options))} must be"):
        nbagents.LocalModel(**options)


def test_a_text_model_reads_a_text_pdf_and_stops_at_an_image():
    model = nbagents.LocalModel(SMALL, max_tokens=30)
    options = {"attachments": "text", "model": model, "output_schema": {"total": float}}
    out = texts(text_pdf("Total: 42.50")).agents.map("What is the total?", **options)
    assert out.total.tolist() == [42.5]
    with pytest.raises(nbagents.AgentsError, match=r"cannot see.*SmolVLM"):
        texts(picture("Total: 42.50")).agents.map("What is the total?", **options)


def test_the_vision_model_reads_the_total_of_a_receipt_and_fetches_no_url(server):
    receipt = picture("CORNER SHOP\n\nTea 12.00\nCake 30.50\n\nTOTAL 42.50")
    with pytest.warns(UserWarning, match="unreadable attachment"):
        out = texts(receipt, f"{server.url}/receipt.png").agents.map(
            "What is the total on this receipt?",
            attachments="text",
            output_schema={"total": float},
            model=nbagents.LocalModel(VISION, max_tokens=30),
        )
    assert out.total[0] == 42.5
    assert out.agents.job.usage.input_tokens < 400  # One tile, and not 17.
    assert pd.isna(out.total[1])
