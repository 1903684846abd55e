"""What a cell may hold, how it is reused, and how a bad file fails its own row."""

import base64
import io
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import command, run_python
from support.documents import picture, saved, scanned_pdf, text_pdf, write

import nbagents
from nbagents import AgentsError, AgentsWarning, JobError

pytest_plugins = ["support.kernel"]


def images(seen):
    found = re.findall(r"data:image/\w+;base64,([\w+/=]+)", str(seen.body))
    return [Image.open(io.BytesIO(base64.b64decode(data))) for data in found]


def read(frame, **options):
    return frame.agents.map("Read this.", attachments="path", **options)


def test_files_lists_what_matches_in_any_letter_case():
    for name in ("in [1]/b.PDF", "in [1]/a.pdf", "in [1]/sub/c.pdf", "in [1]/.hidden"):
        write(name, b"123")
    names = [Path(path).name for path in nbagents.files("in [1]/*.pdf").path]
    assert names == ["a.pdf", "b.PDF"]
    assert nbagents.files("in [1]")["size"].tolist() == [3, 3, 3]
    with pytest.raises(AgentsError, match="No file matches"):
        nbagents.files("nowhere/*")


def test_every_kind_of_cell_reaches_the_model_and_none_reaches_the_store(server):
    server.script = lambda seen: f"widths {[image.width for image in images(seen)]}"
    one = [picture("x", (100 + n, 90)) for n in range(6)]
    cells = [
        write("a.png", saved(one[0])),
        saved(one[1], "JPEG"),
        one[2],
        [Path("a.png"), Image.open(write("b.webp", saved(one[3], "WEBP")))],
        {"bytes": saved(one[4]), "path": None},
        saved(one[5], "TIFF", save_all=True, append_images=[one[0].copy()]),
        "https://images.invalid/cat.png",
    ]
    out = read(pd.DataFrame({"path": cells}))
    widths = [[100], [101], [102], [100, 103], [104], [105, 100], []]
    assert out.result.tolist() == [f"widths {found}" for found in widths]
    assert sum("https://images.invalid/cat.png" in str(s.body) for s in server.requests) == 1
    assert out.path[2] is one[2]
    stored = nbagents.sql("SELECT * FROM events").to_csv() + out.agents.job.items().to_csv()
    assert not re.search("base64|PNG|JFIF", stored)


def test_a_placeholder_attaches_its_image_and_refuses_what_has_no_text(server):
    pd.DataFrame({"a": [picture("x")]}).agents.map("Describe {a}")
    assert "Describe [attachment 1]" in str(server.requests[0].body)
    assert len(images(server.requests[0])) == 1
    for cell in (object(), [lambda: 1], b"PK\x03\x04\0\0", io.BytesIO(b"x")):
        with pytest.raises(AgentsError, match=r"Row 2 of 'a' holds a .* no text"):
            pd.DataFrame({"a": ["fine", cell]}).agents.map("Describe {a}")
    with pytest.raises(AgentsError, match="reduce reads only text"):
        pd.DataFrame({"a": [picture("x")]}).agents.reduce("Summarise {a}")
    assert len(server.requests) == 1


def test_a_photo_is_turned_upright_scaled_and_made_opaque(server):
    exif = Image.Exif()
    exif[0x0112] = 6
    deep = Image.fromarray(np.array([[0, 4000, 60000]], dtype=np.uint16))
    cells = [saved(picture("x", (4000, 2000)), "JPEG", exif=exif), Image.new("RGBA", (9, 9)), deep]
    read(pd.DataFrame({"path": cells}), max_concurrency=1)
    (photo,), (clear,), (grey,) = map(images, server.requests)
    assert photo.height == pytest.approx(2 * photo.width, abs=2)
    assert photo.width * photo.height <= 2_560_000
    assert clear.getpixel((0, 0)) == (255, 255, 255)
    assert 0 < grey.getpixel((1, 0))[0] < 50


def test_a_renamed_file_is_free_and_an_edited_one_runs_again(server):
    write("in/a.pdf", text_pdf("one"))
    write("in/b.png", saved(picture("two")))
    read(nbagents.files("in/*"))
    os.rename("in/a.pdf", "in/z.pdf")
    shutil.copy("in/b.png", "in/c.png")
    read(nbagents.files("in/*"))
    read(pd.DataFrame({"path": [Path("in/b.png").read_bytes()]}))
    assert len(server.requests) == 2
    write("in/c.png", saved(picture("three")))
    assert read(nbagents.files("in/*")).agents.job.progress.reused == 2
    assert len(server.requests) == 3


def test_a_bad_file_fails_its_own_row_before_any_request(server):
    good = saved(picture("fine"))
    secret = b"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O(%b)/U(%b)>>/Root" % (b"o" * 32, b"u" * 32)
    with open("huge.png", "wb") as file:
        file.truncate(50_000_001)
    bad = {
        "gone.png": "missing",
        write("locked.pdf", scanned_pdf("x").replace(b"/Root", secret)): "encrypted",
        write("cut.pdf", text_pdf("x")[:99]): "damaged",
        write("cut.png", good[:-900]): "damaged",
        write("empty.png", b""): "damaged",
        write("sheet.xlsx", b"PK\3\4\0\0"): "unreadable",
        write("long.pdf", text_pdf(*"x" * 101)): "too many pages",
        write("wide.png", saved(Image.new("1", (12_000, 12_000)))): "oversized",
        "huge.png": "oversized",
    }
    frame = pd.DataFrame({"path": [*bad, write("good.png", good)]})
    with pytest.warns(AgentsWarning, match="9 of 10"):
        out = read(frame)
    for (name, cause), error in zip(bad.items(), out.result_error, strict=False):
        assert error.startswith(cause), error
        assert name in error
    assert len(server.requests) == 1
    write("gone.png", saved(picture("back")))
    with pytest.warns(AgentsWarning, match="8 of 10"):
        read(frame)
    assert len(server.requests) == 2


@pytest.mark.parametrize("batch", [False, True])
def test_a_file_of_credentials_fails_its_row_and_is_not_sent(server, batch):
    key = b"-----BEGIN PRIVATE KEY-----\nTUFERVVQTUFERVVQ\nLEAK\n-----END PRIVATE KEY-----\n"
    secret = {"prod.env": b"K=LEAK", "id_rsa": key, "notes.txt": key, ".aws/config": b"LEAK"}
    paths = [write(name, data) for name, data in {**secret, "a.txt": b"hello"}.items()]
    model = nbagents.OpenAIModel("m", base_url=server.url, api_key="made-up", batch=batch)
    with pytest.warns(AgentsWarning, match="4 of 5"):
        out = read(pd.DataFrame({"path": paths}), model=model)
    assert out.result_error[:4].str.match("refused attachment: .* holds credentials").all()
    [seen] = server.requests
    assert "hello" in str(seen.body)


def test_a_file_that_changes_after_the_call_is_not_answered_under_its_old_content(server):
    server.script = lambda seen: write("b.png", saved(picture("new"))) and "done"
    names = [write(f"{name}.png", saved(picture(name))) for name in "ab"]
    with pytest.warns(AgentsWarning, match="changed attachment"):
        read(pd.DataFrame({"path": names}), max_concurrency=1)
    assert len(server.requests) == 1


def test_a_quote_is_checked_against_the_pdf_and_a_follow_up_sees_it_again(server):
    server.script = lambda seen: {"said": "Total 12" if seen.attempt > 1 else "Total 99"}
    frame = pd.DataFrame({"path": [text_pdf("Total 12")]})
    out = read(frame, output_schema={"said": nbagents.Quote})
    assert out.said.tolist() == ["Total 12"]
    out.agents.job.send("row-1", "Why?")
    assert "application/pdf" in str(server.requests[-1].body)


def test_the_command_line_finds_files_beside_the_table(server):
    write("batch/a.png", saved(picture("a")))
    write("batch/in.csv", b"scan\na.png\n")
    words = ["run", "batch/in.csv", "-i", "Read it.", "--attachment", "scan", "--role", "default"]
    command(*words)
    assert len(images(server.requests[0])) == 1


def test_images_in_memory_need_the_call_again_after_a_restart(server):
    code = """
        from PIL import Image
        model = nbagents.OpenAIModel("standin", price=(1e6, 0))
        frame = pd.DataFrame({"a": [Image.new("RGB", (9, 9))]})
        frame.agents.map("{a}", model=model, max_cost=1)
    """
    run_python(code)
    with pytest.raises(JobError, match="were in memory"):
        nbagents.job(nbagents.jobs().id[0]).resume(max_cost=1e6).result()
    assert not server.requests


def test_the_dashboard_and_the_labelling_widget_show_thumbnails(page, server):
    def pictures():
        return sum(s.get("value", "").count('<img src="data:image') for s in html())

    def html():
        return [state for _, state in page.widgets() if state["_model_name"] == "HTMLModel"]

    write("in/a.pdf", scanned_pdf("one"))
    page.run("""out = nbagents.files("in/*").agents.map(
        "Paid?", attachments="path", output_schema={"paid": bool})""")
    page.until(lambda: pictures() == 1)
    page.set(page.find(_options_labels=[f"Open line {n + 1}" for n in range(10)]), index=0)
    page.until(lambda: pictures() == 2)
    page.run("audit = out.agents.audit('paid')")
    assert pictures() == 1


def test_a_correction_or_a_label_does_not_outlive_its_file_in_silence(server):
    server.script = lambda seen: {"paid": False}

    def run():
        return read(nbagents.files("in/*")[["path"]], output_schema={"paid": bool})

    write("in/a.pdf", text_pdf("one"))
    run().agents.job.correct("row-1", paid=True)
    run().agents.audit("paid").record({0: True})
    assert run().paid[0]
    os.rename("in/a.pdf", "in/b.pdf")
    with pytest.warns(AgentsWarning, match="not applied"):
        run()
    os.remove("in/b.pdf")
    write("in/a.pdf", text_pdf("two"))
    with pytest.warns(AgentsWarning, match="not applied"):
        out = run()
    assert not out.paid[0]
    assert out.agents.audit("paid").labels.isna().all()
