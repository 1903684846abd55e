"""All that a page shows reaches the model, or its row fails."""

import io
import random

import pandas as pd
import pypdfium2
import pytest
from PIL import Image
from support import run_python
from support.documents import (
    bitmap,
    line,
    picture,
    saved,
    scanned_pdf,
    stream,
    text_pdf,
    write,
    written_pdf,
)
from support.profiles import unused_name
from support.server import cannot_see, error, refuses_pdfs

import nbagents
from nbagents._core.model import Part
from nbagents._documents import pdf
from nbagents._jobs.migrations import attachment_losses
from nbagents.testing import ScriptedModel, call

pytestmark = pytest.mark.filterwarnings("ignore::nbagents.AgentsWarning")

TITLE = line("Claim for a broken kettle, to be paid within thirty days", 740)
WORDS = bitmap(picture("Account 1234", (260, 70)))
FIELD = "/Subtype/Widget/FT/Tx/T(name)/V(Ilse Brandvold)/F 4/Rect[200 690 400 715]"
BOX = "/Subtype/Widget/FT/Btn/T({0})/V/{1}/AS/{1}/Rect[{0} 698 {2} 710]"
LINES = ["Item 1: chair", "Colour: red", "Item 2: table", "Colour: blue"]
LEFT = [f"the left column goes on in line {n}" for n in range(4)]
RIGHT = [f"the right column goes on in line {n}" for n in range(4)]
BANK = [
    ["Date", "Details", "Paid out", "Paid in"],
    ["1 May", "Rent", "900.00", ""],
    ["2 May", "Salary", "", "2500.00"],
]
CELLS = [
    [line(cell, 700 - 16 * n, 60 + 60 * at) for at, cell in enumerate(row)]
    for n, row in enumerate(BANK)
]
ALIGNED = "\n".join(
    [
        "Date      Details   Paid out  Paid in",
        "1 May     Rent      900.00",
        "2 May     Salary              2500.00",
    ]
)


def by_row(rows):
    return written_pdf("".join(cell for row in rows for cell in row))


def circle(x, y, radius):
    ends = [complex(x, y) + radius * 1j**n for n in range(5)]
    pulls = [0.55 * radius * 1j ** (n + 1) for n in range(5)]
    arcs = [(ends[n] + pulls[n], ends[n + 1] - pulls[n + 1], ends[n + 1]) for n in range(4)]
    curves = (" ".join(f"{p.real:.2f} {p.imag:.2f}" for p in arc) + " c " for arc in arcs)
    return f"{x + radius} {y} m {''.join(curves)}"


def appearance(content):
    return stream(content, "/Subtype/Form/BBox[0 0 200 25]/Resources<</Font<</F 3 0 R>>>>")


def column(texts, x=60):
    return [line(text, 700 - 20 * n, x) for n, text in enumerate(texts)]


def claim(*annotations, more=(), **options):
    return written_pdf(line("Claimant:", 697), *more, annotations=annotations, **options)


# What a model that cannot see must be told.
AS_TEXT = {
    "field": (claim(FIELD, form=True), "Claimant: Ilse Brandvold"),
    "field of no form": (claim(FIELD), "Claimant: Ilse Brandvold"),
    "field as shown": (
        claim(
            FIELD.replace("Ilse Brandvold", "1200") + "/AP<</N 4 0 R>>",
            objects=[appearance(line("$1,200.00", 6, 2))],
            form=True,
        ),
        "Claimant: $1,200.00 [1200]",
    ),
    "choice": (
        claim(FIELD.replace("/Tx", "/Ch/Ff 131072/Opt[[(Ilse Brandvold)(Ilse)]]"), form=True),
        "Claimant: Ilse",
    ),
    "ticks": (
        written_pdf(
            line("Yes", 700, 80) + line("No", 700, 180),
            annotations=[BOX.format(60, "Off", 72), BOX.format(160, "On", 172)],
            form=True,
        ),
        "[ ] Yes [x] No",
    ),
    "typed": (
        claim("/Subtype/FreeText/Contents(Ilse)/DA(/F 12 Tf)/Rect[200 690 400 715]"),
        "Claimant: Ilse",
    ),
    "comment": (
        claim("/Subtype/Text/Contents(Paid twice)/Rect[9 9 29 29]"),
        "Claimant:\n[Comment: Paid twice]",
    ),
    "struck out": (
        claim("/Subtype/StrikeOut/Rect[58 694 120 708]/QuadPoints[58 708 120 708 58 694 120 694]"),
        "Claimant:\n[Struck out: Claimant:]",
    ),
    "stamp": (
        claim(
            "/Subtype/Stamp/Rect[50 690 250 715]/AP<</N 4 0 R>>",
            objects=[appearance(line("VOID", 6, 2))],
        ),
        "Claimant:\n[Stamp: VOID]",
    ),
    "bottom up": (written_pdf("".join(column(LINES)[::-1])), "\n".join(LINES)),
    "on its side": (
        written_pdf("0 1 -1 0 800 0 cm " + "".join(column(LINES)[::-1]), page="/Rotate 90"),
        "\n".join(LINES),
    ),
    "values after labels": (
        written_pdf("".join(column(["Net", "Tax", "Sum"]) + column(["10", "2", "12"], 300))),
        "Net 10\nTax 2\nSum 12",
    ),
    "names after labels": (
        written_pdf("".join(column(["From:", "To:"]) + column(["Ann", "Bob"], 300)[::-1])),
        "From: Ann\nTo: Bob",
    ),
    "right column first": (
        written_pdf("".join([*column(RIGHT, 320), *column(LEFT)])),
        "\n".join(LEFT + RIGHT),
    ),
    "empty cells": (by_row(CELLS), ALIGNED),
    "table by column": (by_row(zip(*CELLS, strict=True)), ALIGNED),
    "columns by line": (
        by_row(zip(column(LEFT), column(RIGHT, 320), strict=True)),
        "\n".join(LEFT + RIGHT),
    ),
    "raised digits": (
        written_pdf(
            "BT /F 12 Tf 60 700 Td (10) Tj /F 8 Tf 5 Ts (-6) Tj /F 12 Tf 0 Ts ( g for $100) Tj "
            "/F 8 Tf 5 Ts (1) Tj ET"
        ),
        "10⁻⁶ g for $100¹",
    ),
    "exponent on a line of its own": (
        written_pdf(line("2", 700) + "BT /F 7 Tf 66.8 706 Td (64) Tj ET"),
        "2⁶⁴",
    ),
}
PLAIN = {
    "full table": (
        by_row(row[:3] for row in CELLS[:2]),
        "Date Details Paid out\n1 May Rent 900.00",
    ),
    "addresses": (
        by_row([column(["Ann Lee", "High St", "York"]), column(["Bo Ek", "Low Rd", "Hull"], 320)]),
        "Ann Lee\nHigh St\nYork\nBo Ek\nLow Rd\nHull",
    ),
    "underline": (written_pdf(line("Sum", 700) + "60 698 m 90 698 l S"), "Sum"),
    "heading on a rule": (
        written_pdf("9 704 m 500 704 l S 1 g 55 695 40 20 re f 0 g " + line("Sum", 700)),
        "Sum",
    ),
    "frame drawn later": (
        written_pdf(line("Sum", 700) + "50 690 90 30 re 51 691 88 28 re f*"),
        "Sum",
    ),
    "empty buttons and bullets": (
        written_pdf(line("Sum", 700) + f"{circle(50, 704, 5)} S {circle(90, 604, 2)} f"),
        "Sum",
    ),
    "columns": (
        written_pdf("".join([*column(LEFT), *column(RIGHT, 320)])),
        "\n".join(LEFT + RIGHT),
    ),
    "footer first": (written_pdf(line("Page 1", 30) + line("Sum", 700)), "Sum\nPage 1"),
    "hidden field": (claim(FIELD.replace("/F 4", "/F 2"), form=True), "Claimant:"),
    "empty field": (claim(FIELD.replace("/V(Ilse Brandvold)", ""), form=True), "Claimant:"),
    "link": (claim("/Subtype/Link/Rect[58 694 120 708]"), "Claimant:"),
    "table": (
        written_pdf(
            "0.749 g 50 690 400 30 re B 0 g 50 600 400 120 re S 50 660 m 450 660 l 450 600 l S "
            + "".join(f"{x} 640 1 1 re 90 {x + 550} 1 1 re f " for x in range(50, 150, 2))
            + "60 500 m 190 500 l 196 500 200 504 200 510 c 200 540 l 60 540 l h S "
            + "q 400 0 0 20 50 400 cm /O4 Do Q "
            + line("Sum", 700),
            objects=[bitmap(Image.linear_gradient("L"))],
        ),
        "Sum",
    ),
    "blank page": (written_pdf(line("Sum", 700), "1 g 0 0 595 842 re f"), "Sum"),
}
# What only an image shows. Each has ink between 100 and 200 points from the lower left corner.
UNSEEN = {
    "picture": written_pdf(TITLE + "q 130 0 0 35 100 120 cm /O4 Do Q", objects=[WORDS]),
    "nested scan": written_pdf(
        TITLE + "q 590 0 0 160 0 60 cm /O5 Do Q",
        objects=[
            WORDS,
            stream("/I Do", "/Subtype/Form/BBox[0 0 1 1]/Resources<</XObject<</I 4 0 R>>>>"),
        ],
    ),
    "pattern": written_pdf(
        TITLE + "/Pattern cs /O5 scn 100 100 100 100 re f",
        objects=[
            WORDS,
            stream(
                "100 0 0 50 0 0 cm /I Do",
                "/PatternType 1/PaintType 1/TilingType 1/BBox[0 0 100 50]/XStep 100/YStep 50"
                "/Resources<</XObject<</I 4 0 R>>>>",
            ),
        ],
    ),
    "outlined": written_pdf(
        TITLE + "120 130 m 128 130 l 124 120 l 122 120 l 125 128 l 120 128 l f"
    ),
    "squares": written_pdf(
        TITLE + "".join(f"{120 + n % 7} {120 + n // 7} 1 1 re f " for n in range(49) if n % 5)
    ),
    "tick": written_pdf(TITLE + "2 w 120 125 m 123 120 l 130 132 l S"),
    "radio dot": written_pdf(TITLE + f"{circle(120, 120, 5)} S {circle(120, 120, 3)} f"),
    "filled box": written_pdf(TITLE + "120 120 9 9 re B 160 120 9 9 re S"),
    "ring": written_pdf(TITLE + line("Yes    No", 120, 120) + f"{circle(130, 124, 14)} S"),
    "line through": written_pdf(TITLE + line("90 80", 120, 120) + "120 124 m 133 124 l S"),
    "black box": written_pdf(TITLE + line("Ilse", 120, 120) + "118 116 40 16 re f"),
    "garbled": written_pdf(
        TITLE + line(r"\001\001", 120, 120, "O4"),
        objects=[
            "<</Type/Font/Subtype/Type3/FontBBox[0 0 1 1]/FontMatrix[1 0 0 1 0 0]/FirstChar 1"
            "/LastChar 1/Widths[1]/Encoding<</Differences[1/g7]>>/CharProcs<</g7 5 0 R>>>>",
            stream("1 0 0 0 1 1 d1 0 0 0.8 1 re f"),
        ],
    ),
    "ink": written_pdf(
        TITLE,
        annotations=[
            "/Subtype/Ink/C[0 0 0]/BS<</W 3>>/Rect[110 110 190 190]/InkList[[120 120 180 180]]"
        ],
    ),
}
TEXTS = AS_TEXT | PLAIN


def read(server, cells, batch=False, **options):
    model = nbagents.OpenAIModel(unused_name(), base_url=server.url, api_key="made-up", batch=batch)
    frame = pd.DataFrame({"file": cells})
    return frame.agents.map("Read it.", attachments="file", model=model, **options)


def images(seen):
    return [Image.open(io.BytesIO(part.data)) for part in seen.parts if part.kind == "image"]


def has_ink(image, left, bottom, right, top):
    box = [round(v * image.width / 595) for v in (left, 842 - top, right, 842 - bottom)]
    return image.convert("L").crop(box).getextrema()[0] < 120


@pytest.mark.parametrize("kind", TEXTS)
def test_a_model_that_cannot_see_gets_what_text_can_say(server, kind):
    server.script = cannot_see
    document, text = TEXTS[kind]
    assert read(server, [document]).result_status[0] == "completed"
    assert [part.text for part in server.requests[-1].parts] == [f"[Page 1]\n{text}"]


@pytest.mark.parametrize(
    "script",
    [
        cannot_see,
        lambda seen: (
            error(400, "unknown variant `image_url`") if images(seen) else cannot_see(seen)
        ),
    ],
)
def test_a_page_that_text_cannot_say_fails_only_its_row(server, script):
    server.script = script
    out = read(server, [*UNSEEN.values(), scanned_pdf("Total"), text_pdf("Total")])
    assert out.result_status.tolist() == ["failed"] * (len(UNSEEN) + 1) + ["completed"]
    assert out.result_error[:-1].str.contains("page 1 of .* cannot see. Use a vision model").all()


def test_a_model_that_can_see_gets_each_pages_image(server):
    server.script = refuses_pdfs
    read(server, [*UNSEEN.values()], max_concurrency=1)
    assert len(server.requests) == len(UNSEEN) + 1
    for seen in server.requests[1:]:
        [image] = images(seen)
        assert has_ink(image, 100, 100, 200, 200)
        assert "broken kettle" in str(seen.body)


NAME = line("Name: 100", 700)


@pytest.mark.parametrize(
    "document",
    [
        written_pdf(NAME + "97 696 60 16 re f"),
        written_pdf("97 696 60 16 re f " + NAME),
        written_pdf(NAME + "97 696 60 16 re f", page="/Rotate 90/CropBox[30 40 500 800]"),
        written_pdf(NAME + "1 g 97 696 60 16 re f 0 g " + line("250", 700, 98.7)),
        written_pdf(
            NAME + "q 60 0 0 16 97 696 cm /O4 Do Q", objects=[bitmap(Image.new("L", (4, 4)))]
        ),
        written_pdf(NAME, annotations=["/Subtype/Square/IC[0 0 0]/Rect[96 694 160 714]"]),
    ],
    ids=["black box", "black on black", "turned", "overwritten", "image", "annotation"],
)
def test_covered_text_is_not_sent_as_the_pages_text(server, document):
    server.script = refuses_pdfs
    read(server, [document])
    text, image = server.requests[-1].parts[:2]
    assert (text.text, image.kind) == ("[Page 1]\nName:", "image")


def test_a_server_that_takes_few_images_gets_those_that_are_needed(server):
    limit = error(400, "At most 1 image(s) may be provided in one request.")
    server.script = lambda seen: limit if len(images(seen)) > 1 else refuses_pdfs(seen)
    document = written_pdf(TITLE, "2 w 120 125 m 123 120 l 130 132 l S")
    assert read(server, [document]).result_status[0] == "completed"
    assert has_ink(*images(server.requests[-1]), 100, 100, 200, 200)


def test_lines_drawn_in_any_order_are_read_from_the_top(server):
    server.script, shuffle = cannot_see, random.Random(0)
    texts = [f"This is line {n}" for n in range(12)]
    cells = [written_pdf("".join(shuffle.sample(column(texts), 12))) for _ in range(10)]
    read(server, cells, max_concurrency=1)
    assert {seen.parts[0].text for seen in server.requests[2:]} == {"\n".join(["[Page 1]", *texts])}


@pytest.mark.parametrize("takes_pdfs", [True, False])
def test_split_keeps_a_form_and_the_numbers_of_pages(server, takes_pdfs):
    server.script = lambda seen: (None if takes_pdfs else refuses_pdfs(seen)) or {"facts": []}
    document = claim(FIELD, more=[line(f"Terms {n}", 300) for n in range(2, 21)], form=True)
    read(server, [document], split="file", output_schema={"facts": list[str]})
    first, second = server.requests[-2:]
    if takes_pdfs:
        assert pdf.read(first.parts[0].data, "").text.startswith("Claimant: Ilse Brandvold\f")
        with pdf.opened(second.parts[0].data, "") as cut:
            assert len(cut) < 20
            assert cut.get_formtype() == pypdfium2.raw.FORMTYPE_ACRO_FORM
    else:
        assert "Claimant: Ilse Brandvold" in str(first.body)
        assert has_ink(images(first)[0], 200, 690, 400, 715)
        assert "[Page 20]\\nTerms 20" in str(second.body)


def test_read_file_gives_a_forms_values_and_names_a_page_that_it_did_not_read():
    paths = [write("form.pdf", AS_TEXT["field"][0]), write("picture.pdf", UNSEEN["picture"])]
    model = ScriptedModel(
        lambda turn: {"ok": True} if turn.number else call("read_file", path=turn.prompt)
    )
    frame = pd.DataFrame({"path": paths})
    job = frame.agents.map(
        "{path}", role="explorer", model=model, output_schema={"ok": bool}
    ).agents.job
    assert "Claimant: Ilse Brandvold" in str(job.transcript("row-1"))
    assert "has a picture, which was not read" in str(job.transcript("row-2"))
    assert "picture.pdf has a picture on page 1" in job.items().to_csv()


@pytest.mark.parametrize(
    "name",
    ["gpt-4o", "gpt-5.2", "gpt-5.4", "claude-haiku-4-5", "claude-opus-5", "gemini-2.5", "qwen"],
)
def test_the_estimate_of_a_pdf_covers_the_pages_that_are_sent(server, name):
    model = nbagents.OpenAIModel(name, base_url=server.url, api_key="made-up")
    for box in ("595 842", "2400 600", "300 4000", "1000 1000"):
        part = pdf.read(
            written_pdf(line("a", 9) + "9 9 m 20 20 l S", page=f"/MediaBox[0 0 {box}]"), ""
        )
        sent = pdf.as_text_and_images(part, model.image_pixels, True)
        assert model.tokens_of(part) >= sum(map(model.tokens_of, sent))
    assert model.tokens_of(Part("pdf", "", pages=2)) > model.tokens_of(Part("pdf", ""))


def fax(kind="TIFF", **options):
    return saved(Image.new("L", (864, 573), 255), kind, **{"dpi": (204, 98)} | options)


def test_a_fax_keeps_its_shape(server):
    on_its_side = Image.Exif()
    on_its_side[0x0112] = 6
    upright = [fax(), fax("PNG"), fax("JPEG"), Image.open(io.BytesIO(fax()))]
    upright += [upright[-1].convert("1"), upright[-1].resize((864, 1192))]
    turned = [fax(kind, exif=on_its_side) for kind in ("TIFF", "JPEG")]
    read(server, [[*upright, *turned, fax(dpi=(72, 1))]])
    shapes = [round(image.height / image.width, 2) for image in images(server.requests[0])]
    assert shapes == [1.38] * 6 + [0.72] * 2 + [0.66]


BROKEN = text_pdf("Either side may end this agree-\nment at a well-\nknown time, and re-sign.")


@pytest.mark.parametrize(
    ("source", "quotation", "passes"),
    [
        (BROKEN, "this agreement at a well-known time", True),
        (BROKEN, "this agree-ment at", True),
        (BROKEN, "this agree- ment at a well-\nknown", True),
        (BROKEN, "and resign", False),
        (BROKEN, "this agreement at any time", False),
        (AS_TEXT["field"][0], "Claimant: Ilse Brandvold", True),
        (AS_TEXT["field"][0], "Ilse Berg", False),
        (AS_TEXT["bottom up"][0], "chair Colour: red", True),
        (AS_TEXT["columns by line"][0], "in line 0 the left column", True),
        (AS_TEXT["empty cells"][0], "Salary 2500.00", True),
        (AS_TEXT["empty cells"][0], "Rent Salary", True),
        (AS_TEXT["empty cells"][0], "Rent 2500.00", False),
        (PLAIN["table"][0], "Total", False),
        ("契約を解\n除する".encode(), "解除する", True),
        (UNSEEN["picture"], "Account 1234", True),
        (scanned_pdf("Refund due"), "Refund due", True),
        (scanned_pdf("Refund due"), " ", False),
        (fax(), "Refund due", True),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else ascii(value),
)
def test_a_quotation_passes_unless_the_text_refutes_it(server, source, quotation, passes):
    server.script = lambda seen: {"said": quotation}
    out = read(server, [source], output_schema={"said": nbagents.Quote})
    assert out.result_status[0] == ("completed" if passes else "failed")


def test_a_quotation_may_span_the_numbered_lines_of_read_file():
    model = ScriptedModel([call("read_file", path="a.pdf"), {"said": "this agreement at"}])
    out = pd.DataFrame({"path": [write("a.pdf", BROKEN)]}).agents.map(
        "{path}", role="explorer", model=model, output_schema={"said": nbagents.Quote}
    )
    assert out.said[0] == "this agreement at"


def test_cells_are_told_from_images_while_pillow_is_half_imported():
    code = """
        import sys, types
        from nbagents.testing import ScriptedModel
        sys.modules["PIL.Image"] = types.ModuleType("PIL.Image")
        frame = pd.DataFrame({"a": [["text"]]})
        print(frame.agents.map("{a}", model=ScriptedModel("fine")).result[0])
    """
    assert run_python(code, fresh=True).strip() == "fine"


def test_only_what_the_first_release_lost_counts_as_lost():
    def lost(source, as_text=True, split=False):
        return attachment_losses.in_attachment(source, as_text=as_text, split=split)

    drawn = {"field", "field as shown", "choice", "ticks"}  # It sent the image of a form.
    assert {kind for kind, (data, _) in TEXTS.items() if lost(data)} == AS_TEXT.keys() - drawn
    assert all(lost(data) and not lost(data, as_text=False) for data in UNSEEN.values())
    assert not any(map(lost, [scanned_pdf("a"), b"text", b"%PDF-1.7", fax(dpi=(204, 196))]))
    assert lost(fax(), as_text=False)
    form = claim(FIELD, more=[TITLE], form=True)
    assert [lost(form), lost(form, split=True), lost(form, False, True)] == [False, True, True]
    read_wrongly = {
        kind for kind, (data, _) in TEXTS.items() if attachment_losses.in_read_file(data)
    }
    assert read_wrongly == AS_TEXT.keys()
