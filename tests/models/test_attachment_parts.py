"""Images and PDFs on their way to each kind of model."""

import base64
import io

import pandas as pd
import pytest
from PIL import Image
from support.documents import picture, saved, scanned_pdf, text_pdf, write
from support.profiles import unused_name
from support.server import cannot_see, error, refuses_pdfs
from support.vendors import Answer, Anthropic, Gemini

import nbagents
from nbagents._core.model import Part

APIS = pytest.mark.parametrize("api", ["chat", "responses"])
URL = "http://127.0.0.1:9/cat.png"


def model_of(server, name=None, **options):
    return nbagents.OpenAIModel(
        name or unused_name(), base_url=server.url, api_key="made-up", **options
    )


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


def kinds(seen):
    return [part.kind for part in seen.parts]


@APIS
def test_a_server_that_takes_no_pdf_is_sent_one_and_then_each_pages_text_and_image(server, api):
    server.script = refuses_pdfs
    cells = [*(text_pdf(f"Total {n}") for n in range(5)), scanned_pdf("One", "Two")]
    with pytest.warns(UserWarning, match="refused a PDF") as told:
        out = read(cells, model_of(server, api=api), output_schema={"total": int})
    assert len(told) == 1
    assert out.total.notna().all()
    page = ["text", "image"]
    assert sorted(map(kinds, server.requests)) == [["pdf"], *[page] * 5, page * 2]
    assert {f"[Page 1]\nTotal {n}" for n in range(5)} < {s.parts[0].text for s in server.requests}


@pytest.mark.parametrize(
    ("said", "second"), [("Bad request", ["text", "image"]), ("The file is corrupted.", ["pdf"])]
)
def test_only_a_refusal_that_is_not_about_one_pdf_is_remembered(server, said, second):
    server.script = lambda seen: error(400, said) if len(server.requests) == 1 else None
    with pytest.warns(UserWarning, match="refused a PDF"):
        read([text_pdf("One"), text_pdf("Two")], model_of(server), max_concurrency=1)
    assert list(map(kinds, server.requests)) == [["pdf"], ["text", "image"], second]


@pytest.mark.parametrize(
    "script",
    [
        cannot_see,
        lambda _: error(
            400, "Invalid content type. image_url is only supported by certain models."
        ),
        lambda _: error(404, "No endpoints found that support image input"),
        lambda _: error(400, "qwen3 is not a multimodal model"),
    ],
)
def test_a_model_that_cannot_see_stops_the_job(server, script):
    server.script = script
    with pytest.raises(nbagents.AgentsError, match="cannot see"):
        read([picture("a"), picture("b")], model_of(server), max_concurrency=1)
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("status", "said"),
    [
        (400, "You uploaded an unsupported image."),
        (500, "Failed to load image or audio file"),
        (400, "image URLs are not currently supported, please use base64 encoded data instead"),
        (404, "Error while downloading the file."),
    ],
)
def test_an_image_that_is_refused_fails_only_its_row(server, status, said):
    server.script = lambda seen: error(status, said) if kinds(seen) == ["url"] else None
    with pytest.warns(UserWarning, match="refused attachment"):
        out = read([URL, picture("a")], model_of(server), output_schema={"total": int})
    assert out.total.notna().tolist() == [False, True]
    assert len(server.requests) == 2


def test_a_client_of_the_users_sends_images_too(server):
    import openai

    with openai.OpenAI(base_url=server.url, api_key="made-up") as client:
        read([picture("a")], nbagents.OpenAIModel("standin", client=client))
    assert Image.open(io.BytesIO(server.requests[0].parts[0].data)).size == (400, 300)


@pytest.mark.parametrize("kind", [Anthropic, Gemini])
@pytest.mark.usefixtures("providers")
def test_providers_get_images_and_pdfs_and_no_url_is_fetched(kind):
    vendor, documents = kind(), [text_pdf("Total 12"), scanned_pdf("Total 13")]
    vendor.script = lambda turn: Answer("Read.")
    try:
        read([[*documents, picture("a")]], vendor.model())
        sent = str(vendor.bodies[0]).replace("-", "+").replace("_", "/")
        assert all(base64.b64encode(document).decode() in sent for document in documents)
        assert "image/png" in sent
        assert "[attachment 3]" in vendor.turns[0].prompt
        if kind is Anthropic:
            read([URL], vendor.model())
            assert URL in str(vendor.bodies[1])
        else:
            with pytest.warns(UserWarning, match="unreadable attachment"):
                read([URL, picture("b")], vendor.model())
        assert len(vendor.bodies) == 2
    finally:
        vendor.close()


@pytest.mark.parametrize(
    ("name", "tokens"),
    [
        ("gpt-4o", 765),
        ("gpt-4o-mini", 25_501),
        ("gpt-4.1-mini", 1659),
        ("gpt-5.4-mini", 1229),
        ("anthropic/claude-haiku-4-5", 1369),
        ("gemini-3.5-flash", 1120),
    ],
)
def test_each_family_counts_an_image_in_its_own_way(server, name, tokens):
    assert model_of(server, name).tokens_of(Part("image", "", size=(1024, 1024))) == tokens


def test_a_pilot_counts_the_images_and_pages_of_rows_that_it_did_not_run(server):
    model = model_of(server, "gpt-4o-mini", price=(1, 0))

    def pilot(*cells):
        frame = pd.DataFrame({"file": cells})
        return frame.agents.pilot("Read it.", attachments="file", model=model, n=0)

    photos = [write(f"{n}.png", saved(picture(str(n), (1024, 1024)))) for n in range(3)]
    found = pilot(*photos, picture("held", (1024, 1024)), "missing.png")
    assert found.cost.low < 4 * 25_501 / 1e6 < found.cost.high < 8 * 25_501 / 1e6
    assert (found.remaining, found.flagged.problem.tolist()) == (4, ["unreadable"])
    one, ten = pilot(text_pdf("a")).cost, pilot(text_pdf(*"abcdefghij")).cost
    assert ten.high == pytest.approx(10 * one.high, rel=0.05)
    assert ten.low < 1000 / 1e6  # A model that cannot see reads the text alone.
    assert not server.requests
