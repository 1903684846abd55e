"""A row gets no answer unless its worker has read the files that the row names."""

import importlib.util
from pathlib import Path

import pandas as pd
import pytest
from support import require, run_python
from support.acting import sh, workspace
from support.documents import scanned_pdf, text_pdf, write

from nbagents import AgentsError, JobError
from nbagents.testing import ScriptedModel, call

pytestmark = pytest.mark.filterwarnings("ignore::nbagents.AgentsWarning")
OK = {"ok": True}


def review(paths, steps=lambda path: [call("read_file", path=path)], **options):
    """Return the job, and the paths of the rows that ran."""
    model = ScriptedModel(lambda turn: [*steps(turn.prompt[5:]), OK, OK][turn.number])
    options = {"output_schema": {"ok": bool}, "role": "explorer", "model": model} | options
    out = pd.DataFrame({"path": paths}).agents.map("Read {path}", **options)
    return out.agents.job, sorted({turn.prompt[5:] for turn in model.turns})


def failed(job):
    items = job.items()
    assert items.unread_files.notna().tolist() == (items.status == "failed").tolist()
    assert job.to_frame().ok.isna().tolist() == (items.status == "failed").tolist()
    return items.unread_files.dropna().to_dict()


def test_a_mistyped_path_fails_until_its_file_exists():
    paths = [write("a.txt", b"fine"), "my notes.txt"]
    for runs in (paths, paths[1:]):
        job, ran = review(paths)
        assert (ran, failed(job)) == (runs, {1: "my notes.txt does not exist."})
    assert run_python(f"print(nbagents.job({job.id!r}).items().unread_files.count())") == "1\n"
    write(paths[1], b"here now")
    job, ran = review(paths)
    assert (ran, failed(job)) == (paths[1:], {})


def test_a_guess_or_a_word_is_no_fault():
    write("docs/a.txt", b"fine")
    tries = [call("read_file", path=p) for p in ("README.md", "a.txt", "docs", "docs/a.txt")]
    assert not failed(review(["a.txt", "docs"], lambda _: tries)[0])
    tries = [call("read_file", path=p) for p in ("/home/bob/docs/a.txt", "docs/a.txt")]
    assert not failed(review(["See /home/bob/docs/a.txt, line 4"], lambda _: tries)[0])
    write(".env", b"KEY=made-up")
    words = [
        "my .env is ignored",
        "Node.js",
        "and/or e.g. this",
        "/index.html",
        f"it crashed in {__file__} again",
    ]
    job, _ = review(words, lambda _: [])
    assert (failed(job), job.usage.requests) == ({}, 5)


@pytest.mark.parametrize("path", ["docs/b.txt", "gone/b.txt", "b.ini", "docs\\b.txt"])
def test_a_missing_file_fails_though_nobody_tried_to_open_it(path):
    write("docs/a.txt", b"fine"), write("a.ini", b"fine")
    assert failed(review([path], lambda _: [])[0]) == {
        0: path.replace("\\", "/") + " does not exist."
    }


def test_a_missing_folder_or_a_file_that_the_users_tool_lacks_fails():
    def load(path: str) -> str:
        return Path(path).read_text()

    assert failed(review(["lib"], lambda path: [call("list_files", path=path)])[0])
    paths, steps = [write("a.txt", b"fine"), "b.txt"], lambda path: [call("load", path=path)]
    assert [*failed(review(paths, steps, role=None, tools=[load])[0])] == [1]


@pytest.mark.parametrize(
    ("steps", "passes"),
    [
        ([], False),
        ([call("list_files")], False),
        ([OK, call("read_file", path="a.ini")], True),
        ([call("search_files", text="debug", path="a.ini")], True),
    ],
)
def test_a_worker_that_looks_at_no_file_is_reminded_once(steps, passes):
    job, _ = review([write("a.ini", b"level = debug")], lambda _: steps)
    reminders = [e for e in job.transcript("row-1") if "not looked" in e.get("text", "")]
    assert (not failed(job), len(reminders)) == (passes, int(steps[:1] == [OK] or not passes))


@pytest.mark.posix
def test_a_command_counts_if_it_opened_a_file():
    require("bwrap")
    paths = [write("a.ini", b"fine"), write("large.log", b"fine\n" * 2_100_000), "b.ini"]
    job, _ = review(paths, lambda path: [call("read_file", path=path), sh(f"grep bad {path}")])
    assert [*failed(job)] == [2]
    for command, passes in ("grep bad a.ini", True), ("ls", False), ("cat no.txt | head", False):
        job, _ = review(paths[:1], lambda _, c=command: [sh(c)], reuse=False)
        assert (not failed(job)) == passes


def test_a_tool_of_the_users_may_read_or_create_the_file():
    def caption(path: str) -> str:
        """Describe a picture, and make it if it is missing."""
        return "A cat." if Path(path).exists() else str(Path(path).touch())

    def steps(path):
        return [call("read_file", path=path), call("caption", path=path)]

    paths = [write("a.png", b"\x89PNG\0\0"), "b.png"]
    job, ran = review(paths, steps, tools=[caption])
    assert (ran, failed(job)) == (paths, {})
    assert review(paths, steps, tools=[caption])[1] == []


def test_a_file_that_the_worker_creates_is_no_fault():
    def steps(path):
        create = call("apply_patch", path=path, new="made")
        return [call("read_file", path=path), *[create] * (path == "docs/new.md")]

    write("docs/a.txt", b"fine")
    where = workspace(sandbox="workspace-write", approval=lambda request: True)
    job, _ = review(["docs/new.md", "docs/forgot.md"], steps, role="worker", workspace=where)
    assert failed(job) == {1: "docs/forgot.md does not exist."}


def test_each_sample_of_a_vote_must_look():
    answers = iter([call("read_file", path=write("a.ini", b"fine")), OK, OK, OK])
    job, _ = review(["a.ini"], samples=2, model=ScriptedModel(lambda turn: next(answers)))
    assert "without looking" in failed(job)[0]


def test_an_attached_file_needs_no_look():
    job, _ = review([write("a.txt", b"fine")], lambda _: [], attachments="path")
    assert (failed(job), job.usage.requests) == ({}, 1)


def test_a_table_of_missing_files_stops_early():
    with pytest.raises(JobError, match="does not exist") as stopped:
        review([f"gone/{n}.txt" for n in range(200)], max_concurrency=2)
    assert stopped.value.job.progress.pending > 180


def test_a_worker_without_tools_is_not_asked_about_a_file_by_its_name():
    frame, model = pd.DataFrame({"path": [write("a.txt", b"All well")]}), ScriptedModel("x")
    with pytest.raises(AgentsError, match="attachments='path'"):
        frame.agents.map("Summarise {path}", model=model)
    with pytest.raises(AgentsError, match='role="explorer"'):
        pd.DataFrame({"name": ["a"]}).agents.map("Summarise {name}.txt", model=model)
    assert not model.turns
    pd.DataFrame({"text": ["I cannot open a.txt"]}).agents.map("Label {text}", model=model)
    frame.agents.map("What type is {path}?", model=model, role="default")
    frame.assign(text="All well\n").agents.map("Summarise {path}: {text}", model=model)
    assert len(model.turns) == 3


def test_pdfs_are_read_and_scans_or_a_missing_extra_are_named(monkeypatch):
    paths = [
        write("text.pdf", text_pdf("Total 41", "", "Paid")),
        write("scan.pdf", scanned_pdf("Total 42")),
        write("cut.pdf", b"%PDF-1.7 and no more"),
    ]
    real = importlib.util.find_spec
    with monkeypatch.context() as patch:
        patch.setattr(importlib.util, "find_spec", lambda n, *a: n != "pypdfium2" and real(n, *a))
        assert "needs the 'documents' extra" in failed(review(paths)[0])[0]
    job, ran = review(paths)
    assert ran == sorted(paths)
    causes = failed(job)
    assert [*causes] == [1, 2]
    assert "attachments=" in causes[1]
    assert causes[2] == "cut.pdf cannot be read as a PDF."
    said = str(job.transcript("row-1"))
    assert all(text in said for text in ("Total 41", "[Page 3]", "Paid"))
