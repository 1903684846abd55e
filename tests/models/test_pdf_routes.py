"""PDFs in a batch, through a provider's client and to the local model, and parts of a scan."""

import pandas as pd
import pytest
from support.documents import scanned_pdf, text_pdf
from support.profiles import unused_name
from support.server import cannot_see, refuses_pdfs

import nbagents
from nbagents._engine.batches import sending
from nbagents.testing import ScriptedModel

pytestmark = pytest.mark.filterwarnings("ignore::nbagents.AgentsWarning")


def read(model):
    frame = pd.DataFrame({"file": [text_pdf("Total 12"), scanned_pdf("Total 13")]})
    return frame.agents.map("Read it.", attachments="file", model=model)


@pytest.fixture(params=["batch", "provider"])
def model(request, server, monkeypatch):
    if request.param == "batch":
        monkeypatch.setattr(sending, "SETTLE_SECONDS", 0)
        return nbagents.OpenAIModel(unused_name(), batch=True)
    pytest.importorskip("pydantic_ai")
    return nbagents.ProviderModel(f"openai-chat:{unused_name()}")


def test_a_model_that_can_see_gets_the_pages(server, model):
    server.script = refuses_pdfs
    assert read(model).result_status.tolist() == ["completed"] * 2
    sent = [[part.kind for part in seen.parts] for seen in server.requests]
    assert sent.count(["text", "image"]) == 2


def test_for_one_that_cannot_only_the_scan_fails(server, model):
    server.script = cannot_see
    out = read(model)
    assert out.result_status.tolist() == ["completed", "failed"]
    assert "cannot see" in out.result_error[1]


@pytest.mark.parametrize("sees", [True, False])
def test_the_local_model_gets_images_only_if_it_can_see(monkeypatch, sees):
    class Engine:
        def prepare(self): ...

        def sees(self):
            return sees

        def ask(self, question, abandoned):
            asked = str(question["messages"])
            text = f"{'Total 12' in asked} {'data:image' in asked}"
            return {"text": text, "finish": "stop", "input": 9, "output": 2, "cached": 0}

    monkeypatch.setattr(nbagents.LocalModel, "_engine", lambda _: Engine())
    out = read(nbagents.LocalModel())
    assert out.result[0] == f"True {sees}"
    assert out.result_status[1] == ("completed" if sees else "failed")


@pytest.mark.filterwarnings("error::nbagents.AgentsWarning")
def test_equal_entries_on_scanned_pages_are_all_kept():
    class Counts(ScriptedModel):
        async def reply(self, request):
            self._script = {"fees": ["fee"] * request.messages[0].parts[0].pages}
            return await super().reply(request)

        def tokens_of(self, part):
            return 12_000 * part.pages

    out = pd.DataFrame({"file": [scanned_pdf(*["fee"] * 9)]}).agents.map(
        "List the fees.",
        attachments="file",
        split="file",
        output_schema={"fees": list[str]},
        model=Counts("-"),
    )
    assert out.fees[0] == ["fee"] * 9
