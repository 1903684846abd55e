"""The embedded model, with real weights. The first run downloads them (1.2 GB).

A close call differs between processors, so no test rests on one answer: each asserts what the
grammar guarantees, or counts right answers over several rows and leaves a margin.
"""

import http.server
import json
import os
import runpy
import socket
import threading
import warnings

import pandas as pd
import pydantic
import pytest
from support import ROOT, run_python
from support.documents import picture, text_pdf

import nbagents

pytest.importorskip("mistralrs")
pytestmark = [pytest.mark.timeout(900), pytest.mark.xdist_group("local-model")]

SMALL = "HuggingFaceTB/SmolLM2-360M-Instruct"
VISION = "HuggingFaceTB/SmolVLM-256M-Instruct"
ORDERS = {"A17": "delayed", "B4": "cancelled", "C29": "returned", "D8": "lost"}


def texts(*values):
    return pd.DataFrame({"text": values})


def test_the_quick_start_fills_columns_and_a_second_run_loads_no_model(capsys):
    script = str(ROOT / "examples" / "quickstart.py")
    out = runpy.run_path(script)["labelled"]
    assert out.sentiment.isin(["positive", "negative"]).all()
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


def right_answers(column, **options):
    """Ask about one order at a time. Yield each job that looked its status up and gave it."""
    looked_up = set()

    def lookup(order_id: str) -> str:
        """Return the status of an order."""
        looked_up.add(order_id)
        return ORDERS.get(order_id, "no such order")

    nbagents.configure(max_turns=4)  # Now and then this model calls its tool for ever.
    for order, status in ORDERS.items():
        with warnings.catch_warnings(action="ignore"):
            out = texts(order).agents.map(
                "What is the status of order {text}?",
                tools=[lookup],
                model=f"local:{SMALL}",
                **options,
            )
        if order in looked_up and says(status, out[column][0]):
            yield out.agents.job, status


def says(status, answer):
    return status in str(answer).lower() and "{" not in str(answer)


def test_a_plain_instruction_gets_the_tool_called_and_its_answer_reported():
    assert any(right_answers("status", output_schema={"status": str}))


def test_workers_with_tools_and_no_schema_answer_their_rows_and_follow_ups_in_plain_text():
    def repeats_status(job, status):
        try:
            return says(status, job.send("row-1", "Tell me that status again."))
        except nbagents.AgentsError:
            return False

    assert any(repeats_status(*found) for found in right_answers("result"))


def test_a_nested_schema_holds_at_the_first_try():
    class Rating(pydantic.BaseModel):
        stars: int = pydantic.Field(ge=71, le=73)

    class Answer(pydantic.BaseModel):
        rating: Rating

    out = texts("Fine.").agents.map("Rate: {text}", output_schema=Answer, model=f"local:{SMALL}")
    assert json.loads(out.result_json[0])["rating"]["stars"] in (71, 72, 73)
    assert out.agents.job.usage.requests == 1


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
