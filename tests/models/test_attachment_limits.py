"""How large an image each model is sent, and requests with more bytes than a provider takes."""

import dataclasses

import pandas as pd
import pytest
from PIL import Image
from support.documents import line, picture, saved, text_pdf, write, written_pdf
from support.vendors import Answer, Anthropic, Gemini, image_of

import nbagents
from nbagents._core.model import Part
from nbagents._models import vision

pytestmark = pytest.mark.usefixtures("providers")


@pytest.fixture
def claude():
    running = Anthropic()
    running.script = lambda turn: Answer("Read.")
    yield running
    running.close()


def read(cells, model, **options):
    frame = pd.DataFrame({"file": cells})
    return frame.agents.map("Read it.", attachments="file", model=model, **options)


def sources(body, kind):
    return [block["source"] for block in body["messages"][0]["content"] if block["type"] == kind]


def padded(data, size):
    head, mark, tail = data.rpartition(b"startxref")
    return head + (b"%" + b"x" * 998 + b"\n") * (size // 1000) + mark + tail


def test_a_pdf_past_anthropics_limit_goes_as_its_pages_and_is_never_uploaded(claude):
    large = write("large.pdf", padded(text_pdf("Total 12"), 24_100_000))
    with pytest.warns(UserWarning, match="each page's text"):
        out = read([large, text_pdf("Total 13")], claude.model(), max_concurrency=1)
    assert out.result.tolist() == ["Read."] * 2
    assert "Total 12" in claude.turns[0].prompt
    assert [len(sources(body, "document")) for body in claude.bodies] == [0, 1]


def test_a_pdf_past_a_gateways_limit_goes_as_its_pages(claude):
    claude.most_bytes = 200_000
    cells = [padded(text_pdf("Total 12"), 200_000), text_pdf("Total 13")]
    with pytest.warns(UserWarning, match="each page's text"):
        out = read(cells, claude.model(), max_concurrency=1)
    assert out.result.tolist() == ["Read."] * 2
    assert [len(sources(body, "document")) for body in claude.bodies] == [1, 0, 1]


def test_images_past_the_limit_fail_their_row_unsent_or_go_in_parts(claude, monkeypatch):
    photo = picture("a")
    one = len(saved(photo, compress_level=3)) * 4 / 3
    small = dataclasses.replace(vision.of(claude.name), request_bytes=200_000 + 3.5 * one)
    monkeypatch.setattr(vision, "of", lambda name: small)
    with pytest.warns(UserWarning, match="oversized attachment"):
        out = read([[photo] * 4, [photo]], claude.model())
    assert out.result_status.tolist() == ["failed", "completed"]
    assert len(claude.bodies) == 1
    assert read([[photo] * 4], claude.model(), split="file").result.tolist() == ["Read."]
    assert sum(len(sources(body, "image")) for body in claude.bodies[1:]) == 4


@pytest.mark.parametrize(("name", "size"), [("opus-4-7", (2000, 1500)), ("opus-4-6", (1280, 960))])
def test_claude_is_sent_as_much_of_a_scan_as_it_reads(claude, name, size):
    read([Image.new("L", (2000, 1500))], claude.model(f"anthropic:claude-{name}"))
    assert [image_of(source).size for source in sources(claude.bodies[0], "image")] == [size]


def test_more_than_twenty_images_are_kept_within_the_side_that_claude_then_takes(claude):
    wide, small = Image.new("L", (2500, 100)), Image.new("L", (9, 9))
    model = claude.model("anthropic:claude-opus-5")
    read([[wide, *[small] * count] for count in (19, 20)], model, max_concurrency=1)
    sizes = [image_of(sources(body, "image")[0]).size for body in claude.bodies]
    assert sizes == [(2500, 100), (2000, 80)]


def test_a_stored_row_is_not_asked_again_for_a_larger_image_or_limit(claude):
    earlier = claude.model("anthropic:claude-opus-5", max_tokens=8192, cache=False)
    earlier.image_pixels = 10_000
    read([picture("a")], earlier)
    assert read([picture("a")], claude.model("anthropic:claude-opus-5")).result[0] == "Read."
    assert len(claude.bodies) == 1


@pytest.mark.parametrize(
    ("name", "scan", "url"),
    [
        ("claude-opus-5", 72 * 54, 4784),
        ("anthropic/claude-sonnet-4.5", 1568, 1568),
        ("gpt-4.1-mini", 4797, 6636),
        ("gpt-5.2", 3554, 4916),
        ("gpt-5.4", 3000, 3000),
    ],
)
def test_a_large_image_and_a_url_are_counted_by_the_models_own_budget(server, name, scan, url):
    model = nbagents.OpenAIModel(name, base_url=server.url, api_key="made-up")
    assert model.tokens_of(Part("image", "", size=(2000, 1500))) == scan
    assert model.tokens_of(Part("url", "")) == url


def test_a_pilot_counts_a_pdfs_pages_and_not_their_text_for_gemini():
    pages = ["".join(line("word " * 15, y) for y in range(40, 800, 14))] * 3
    frame, gemini = pd.DataFrame({"file": [written_pdf(*pages)]}), Gemini()

    def most(**settings):
        model = gemini.model(price=(1e6, 0), **settings)
        return frame.agents.pilot("Read it.", attachments="file", model=model, n=0).cost.high

    try:
        assert gemini.model().tokens_of(Part("pdf", "", text="a" * 9000, pages=3)) == 3 * 560
        assert 3 * 560 < most() < most(google_video_resolution="MEDIA_RESOLUTION_HIGH") / 2
    finally:
        gemini.close()
