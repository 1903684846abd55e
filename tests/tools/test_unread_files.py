"""``read_file`` on PDFs, and the rows whose files could not be read."""

import importlib.util

import pandas as pd
import pytest
from support import run_python
from support.documents import scanned_pdf, text_pdf, write

from nbagents import AgentsWarning
from nbagents.testing import ScriptedModel, call

pytestmark = pytest.mark.filterwarnings("error::nbagents.AgentsWarning")


def review(paths, steps=lambda path: [call("read_file", path=path)]):
    """Return the job, and the paths of the rows that ran."""
    model = ScriptedModel(lambda turn: [*steps(turn.prompt[5:]), {"ok": True}][turn.number])
    frame = pd.DataFrame({"path": paths})
    out = frame.agents.map("Read {path}", output_schema={"ok": bool}, role="explorer", model=model)
    return out.agents.job, sorted({turn.prompt[5:] for turn in model.turns})


def flagged(job):
    return job.items().unread_files.dropna().to_dict()


def test_a_mistyped_path_is_flagged_until_its_file_exists():
    paths = [write("a.txt", b"fine"), "my notes.txt"]
    for rows, runs in ((paths, paths), (paths, []), (paths[::-1], [])):
        with pytest.warns(AgentsWarning, match="1 of 2 rows were answered though a file"):
            job, ran = review(rows)
        assert (ran, flagged(job)) == (runs, {rows.index(paths[1]): "my notes.txt does not exist."})
        if runs or rows != paths:
            code = f"print(nbagents.job({job.id!r}).items().unread_files.count())"
            assert run_python(code).strip() == "1"
    write(paths[1], b"here now")
    job, ran = review(paths)
    assert (ran, flagged(job)) == (paths[1:], {})
    assert "here now" in str(job.transcript("row-2"))


def test_a_guess_is_no_fault_but_a_missing_file_that_nobody_opened_is():
    write("docs/a.txt", b"fine")
    tries = [call("read_file", path=p) for p in ("README.md", "a.txt", "docs", "docs/a.txt")]
    assert not flagged(review(["a.txt", "docs", "and/or e.g. Node.js"], lambda _: tries)[0])
    with pytest.warns(AgentsWarning, match="docs/b.txt does not exist"):
        review(["docs/b.txt"], lambda _: [])
    write("docs/b.txt", b"here now")
    assert review(["docs/b.txt"], lambda _: [])[1] == ["docs/b.txt"]


def test_pdfs_are_read_and_scans_or_a_missing_extra_are_named(monkeypatch):
    paths = [
        write("text.pdf", text_pdf("Total 41", "", "Paid")),
        write("scan.pdf", scanned_pdf("Total 42")),
        write("cut.pdf", b"%PDF-1.7 and no more"),
    ]
    real = importlib.util.find_spec
    with monkeypatch.context() as patch:
        patch.setattr(importlib.util, "find_spec", lambda n, *a: n != "pypdfium2" and real(n, *a))
        with pytest.warns(AgentsWarning, match="needs the 'documents' extra"):
            review(paths)
    with pytest.warns(AgentsWarning, match="2 of 3 rows"):
        job, ran = review(paths)
    assert ran == sorted(paths)
    assert flagged(job) == {
        1: "scan.pdf is a scan with no text. Only attachments= shows it to a model.",
        2: "cut.pdf cannot be read as a PDF.",
    }
    said = str(job.transcript("row-1"))
    assert all(text in said for text in ("Total 41", "[Page 3]", "Paid"))
