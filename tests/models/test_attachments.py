"""Images and PDFs on their way to each kind of model."""

import io

import pandas as pd
import pytest
from PIL import Image
from support.documents import picture, saved, scanned_pdf, text_pdf, write

import nbagents

APIS = pytest.mark.parametrize("api", ["chat", "responses"])
URL = "http://127.0.0.1:9/cat.png"


def model_of(server, name="standin", **options):
    return nbagents.OpenAIModel(name, base_url=server.url, api_key="made-up", **options)


def read(cells, model, **options):
    frame = pd.DataFrame({"file": cells})
    return frame.agents.map("Read it.", attachments="file", model=model, **options)


@APIS
def test_each_kind_is_sent_in_order_under_its_number_and_not_its_name(server, api):
    document, scan = text_pdf("Total 12"), scanned_pdf("Total 13")
    pages = saved(picture("a"), "TIFF", save_all=True, append_images=[picture("b")])
    files = {"secret.tif": pages, "secret.pdf": document, "secret.txt": b"Note", "s.pdf": scan}
    read([[*(write(name, data) for name, data in files.items()), URL]], model_of(server, api=api))
    [seen] = server.requests
    assert [part.kind for part in seen.parts] == ["image", "image", "pdf", "text", "pdf", "url"]
    image, _, pdf, text, scanned, url = seen.parts
    assert Image.open(io.BytesIO(image.data)).size == (400, 300)
    assert (pdf.name, pdf.data, scanned.data) == ("attachment-2.pdf", document, scan)
    assert (text.text, url.text) == ("Note", URL)
    assert seen.prompt.startswith("Read it.")
    assert "secret" not in str(seen.body)
