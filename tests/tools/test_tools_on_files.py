"""The tools that list, read, search and patch files."""

import os
import sys

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import require
from support.acting import DONE, sh, use, write

import nbagents
from nbagents.testing import ScriptedModel, call

WRITING = {"role": "worker", "sandbox": "workspace-write"}


def read(path, **arguments):
    return call("read_file", path=str(path), **arguments)


def patch(path, **arguments):
    return call("apply_patch", path=str(path), **arguments)


def test_an_explorer_lists_reads_and_searches():
    write("notes/a b.txt", "one\nTwo (2)\nthree\n")
    write("notes/logo.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0")
    write("notes/.ipynb_checkpoints/a.txt", "two (2)")
    assert use(
        call("list_files"),
        call("list_files", path="notes", glob="*.txt"),
        read("notes/a b.txt", first_line=2, lines=1),
        call("search_files", text="two (2", glob="**/*.txt"),
        call("search_files", text="four"),
        role="explorer",
    ) == [
        "notes/",
        "a b.txt 18",
        "2\tTwo (2)\n[3 lines in all. Go on with first_line=3.]",
        "notes/a b.txt:2: Two (2)",
        "[no match]\n[1 binary or large files not searched: ['notes/logo.png']]",
    ]


def test_a_file_reads_the_same_however_it_was_saved():
    ways = [(e, end) for e in ("utf-8", "utf-8-sig", "utf-16", "cp1252") for end in ("\n", "\r\n")]
    for number, (encoding, end) in enumerate(ways):
        write(f"{number}.csv", f"name;price{end}Zoë Müller;5 €{end}".encode(encoding))
    outputs = use(*(read(f"{number}.csv") for number in range(len(ways))), role="explorer")
    assert {out.split("\n[")[0] for out in outputs} == {"1\tname;price\n2\tZoë Müller;5 €"}
    assert ["windows-1252" in out for out in outputs] == [e == "cp1252" for e, _ in ways]


@pytest.mark.skipif(sys.platform == "win32", reason="needs pipes and links")
@pytest.mark.posix
def test_what_cannot_be_read_says_why(folder):
    write("binary", bytes(range(256)))
    write("huge", b"x" * 10_000_001)
    write("line", "x" * 1_000_000)
    os.mkfifo("pipe")
    (folder / "loop").symlink_to("loop")
    causes = {
        "binary": "not a text file",
        "huge": "over the limit of 10,000,000",
        "line": "950,000 characters cut",
        "pipe": "no regular file",
        "loop": "does not exist",
        ".": "is a folder",
        "missing": "does not exist",
        "a\0": "null",
    }
    outputs = use(*map(read, causes), call("search_files", text="y"), role="explorer")
    for cause, output in zip([*causes.values(), "[no match]"], outputs, strict=True):
        assert cause in output


@pytest.mark.parametrize("sandbox", ["workspace-write", "danger-full-access"])
@pytest.mark.posix
def test_file_tools_stay_inside_the_workspace(folder, sandbox):
    private = write(folder.parent / "work-private" / "note.txt", "private words")
    (folder / "link.txt").symlink_to(private)
    (folder / "door").symlink_to(private.parent)
    (folder / "dangling").symlink_to(private.parent / "new.txt")
    paths = [private, "../work-private/note.txt", "link.txt", "door/note.txt", "dangling"]
    calls = [*map(read, paths), *(patch(path, old="private", new="x") for path in paths)]
    calls += [patch("dangling", new="x"), call("list_files", path="door")]
    *refusals, found = use(
        *calls, call("search_files", text="private"), role="worker", sandbox=sandbox
    )
    assert all("outside the workspace" in output for output in refusals)
    assert found == "[no match]"
    assert [path.read_text() for path in private.parent.iterdir()] == ["private words"]


@pytest.mark.posix
def test_the_store_is_hidden_and_settings_are_read_only(folder):
    write("jobs/note.txt", "stored words")
    write(".git/config", "old")
    (folder / "alias").symlink_to(".git")
    targets = [".git/config", "alias/config", ".codex/config.toml", ".agents/x", "sub/.GIT/config"]
    hidden, found, listed, readable, *patches = use(
        read("jobs/note.txt"),
        call("search_files", text="stored"),
        call("list_files"),
        read(".git/config"),
        *(patch(path, new="new") for path in targets),
        store="jobs",
        **WRITING,
    )
    assert "job store" in hidden
    assert (found, readable) == ("[no match]", "1\told")
    assert "jobs" not in listed
    assert all("read-only for agents" in output for output in patches)


@pytest.mark.posix
def test_a_worker_creates_edits_and_deletes(folder):
    script = write("run.sh", b"\xef\xbb\xbfone\r\ntwo\r\ntwo\r\n")
    script.chmod(0o755)
    write("old.txt", "x")
    *_, twice, absent, exists = use(
        patch("new/deep/a.txt", new="made\n"),
        patch("run.sh", old="one\ntwo", new="1\n2"),
        patch("old.txt", delete=True),
        patch("run.sh", old="\n", new=""),
        patch("run.sh", old="three", new=""),
        patch("run.sh", new="all new"),
        **WRITING,
    )
    assert (folder / "new/deep/a.txt").read_text() == "made\n"
    assert script.read_bytes() == b"\xef\xbb\xbf1\r\n2\r\ntwo\r\n"
    assert os.access(script, os.X_OK)
    assert sorted(os.listdir()) == [".nbagents", "new", "run.sh"]
    assert "occurs 3 times" in twice
    assert "occurs 0 times" in absent
    assert "exists" in exists


@settings(max_examples=10)
@given(st.text("ab é\n\t\f"), st.text("ab é\n\t\f"), st.text("ab é\n\\"))
def test_a_patch_changes_nothing_but_its_text(before, after, new):
    path = write("file.txt", f"{before}<old>{after}")
    use(patch("file.txt", old="<old>", new=new), **WRITING)
    assert path.read_bytes().decode() == before + new + after


def test_rows_that_patch_one_file_keep_each_others_edits():
    path = write("list.txt", "".join(f"<{n}>\n" for n in range(20)))

    def script(turn):
        return DONE if turn.number else patch("list.txt", old=f"<{turn.prompt}>", new="done")

    nbagents.configure(sandbox="workspace-write")
    pd.DataFrame({"n": range(20)}).agents.map("{n}", role="worker", model=ScriptedModel(script))
    assert path.read_text() == "done\n" * 20


@pytest.mark.parametrize(
    "looking",
    [
        read("data/a b.txt"),
        call("search_files", text="two", path="data"),
        pytest.param(sh("wc -l 'data/a b.txt'"), marks=pytest.mark.posix),
        pytest.param(sh("cat data/*.txt|wc"), marks=pytest.mark.posix),
    ],
    ids=["read", "search", "command", "pattern"],
)
def test_a_row_runs_again_only_when_a_file_that_it_saw_changes(looking):
    if looking.name == "shell":
        require("bwrap")

    def ran():
        model = ScriptedModel([looking, DONE])
        pd.DataFrame({"n": [1]}).agents.map("{n}", role="explorer", model=model)
        return bool(model.turns)

    write("data/a b.txt", "one")
    assert ran()
    write("other.txt", "unrelated")
    assert not ran()
    write("data/a b.txt", "two")
    assert ran()
