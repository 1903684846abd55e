"""File tools hide files of credentials, and no others."""

import json
import os
import warnings

import pandas as pd
import pytest
from support.acting import use, write
from support.credentials import HIDDEN, ORDINARY, SECRET, plant

from nbagents.testing import ScriptedModel, call


def test_no_file_of_credentials_is_read_searched_or_listed():
    plant()
    folders = sorted({os.path.dirname(name) or "." for name in HIDDEN})
    reads = use(*(call("read_file", path=name) for name in HIDDEN), role="explorer")
    assert [n for n, out in zip(HIDDEN, reads, strict=True) if "holds credentials" not in out] == []
    searches = [call("search_files", text=SECRET, path=path) for path in (*folders, *HIDDEN)]
    assert SECRET not in str(use(*searches, role="explorer"))
    listed = use(*(call("list_files", path=path) for path in folders), role="explorer")
    names = {
        f"{folder}/{line.split()[0]}".removeprefix("./")
        for folder, lines in zip(folders, listed, strict=True)
        for line in lines.splitlines()
    }
    assert ".env.example" in names
    assert not names & set(HIDDEN)


def test_ordinary_files_that_look_alike_are_read():
    plant()
    reads = use(*(call("read_file", path=name) for name in ORDINARY), role="explorer")
    assert [n for n, out in zip(ORDINARY, reads, strict=True) if not out.startswith("1\t")] == []


@pytest.mark.posix
def test_a_link_shows_no_credentials_from_either_end(folder):
    (folder / "notes.txt").symlink_to(write("app/.netrc", SECRET).resolve())
    (folder / ".env").symlink_to(write("config/production", SECRET))
    os.link(write("app/.env", SECRET), "app/copy")
    (folder / "keys").symlink_to(write(".ssh/work", SECRET).parent)
    paths = ["notes.txt", ".env", "config/production", "app/copy", "keys/work", "app/../.env"]
    calls = [call("read_file", path=path) for path in paths]
    *reads, search = use(*calls, call("search_files", text=SECRET), role="explorer")
    assert all("holds credentials" in output for output in reads)
    assert search == "[no match]"


def test_a_patch_can_create_credentials_but_neither_probe_nor_change_them(folder):
    write(".env", f"KEY={SECRET}")
    changes = [{"old": "KEY=m", "new": ""}, {"old": "KEY=x", "new": ""}, {"delete": True}]
    calls = [call("apply_patch", path=".env", **change) for change in changes]
    made = call("apply_patch", path="new/.env", new="DEBUG=1")
    *refused, _ = use(*calls, made, role="worker", sandbox="workspace-write")
    assert len(set(refused)) == 1
    assert "holds credentials" in refused[0]
    assert (folder / ".env").read_text() == f"KEY={SECRET}"
    assert (folder / "new/.env").read_text() == "DEBUG=1"


def test_a_skill_keeps_its_credentials():
    write("~/.agents/skills/deploy/SKILL.md", "---\nname: deploy\ndescription: Deploys.\n---\n")
    write("~/.agents/skills/deploy/.env", SECRET)
    [output] = use(call("load_skill", name="deploy", file=".env"), role="explorer")
    assert "holds credentials" in output


def test_a_hidden_file_that_a_row_names_counts_as_unread():
    write(".env", SECRET)
    write("a.json", json.dumps({}))
    model = ScriptedModel(lambda t: {"ok": 1} if t.number else call("read_file", path=t.prompt))
    with warnings.catch_warnings(action="ignore"):
        out = pd.DataFrame({"p": ["a.json", ".env"]}).agents.map(
            "{p}", role="explorer", model=model
        )
    fine, hidden = out.agents.job.items().to_dict("records")
    assert ".env holds credentials" in str(hidden)
    assert "credentials" not in str(fine)
