"""When a row that used files, or was denied a request, runs again."""

import json
import time
from pathlib import Path

import pandas as pd
import pytest
from support.acting import DONE, sh, workspace, write

import nbagents
from nbagents.testing import ScriptedModel, call

pytestmark = pytest.mark.filterwarnings("ignore:The role 'worker' wants")
ROWS = pd.DataFrame({"t": ["ROW-0", "ROW-1", "ROW-2"]})


@pytest.fixture(autouse=True)
def documents(folder):
    for number in range(3):
        write(f"d{number}.txt", f"ROW-{number} teh\n")


def scripted(steps):
    return ScriptedModel(lambda turn: [*steps(turn.prompt), DONE][turn.number])


def ran(steps, role="explorer", where=None, **options):
    """Run the rows, and return those that asked the model."""
    model = scripted(steps)
    out = ROWS.agents.map("{t}", role=role, model=model, workspace=where or workspace(), **options)
    ran.job = out.agents.job
    return sorted({turn.prompt for turn in model.turns})


def search(text):
    return [call("search_files", text=text)]


def look(text):
    return [*search(text), call("list_files")]


def note(text):
    return call("apply_patch", path=f"d{text[-1]}.txt", old="teh", new="teh!")


def notebook(source, output):
    return json.dumps({"cells": [{"source": [source], "outputs": [{"text": [output]}]}]}, indent=1)


def test_the_jobs_own_exports_do_not_count():
    assert ran(look, output_csv_path="out.csv")
    for name in ("copy.tsv", "copy.jsonl", "copy.xlsx", "copy.parquet"):
        ran.job.to_csv(name)
    assert "ROW-1" in Path("out.csv").read_text()
    assert not ran(look, output_csv_path="out.csv")
    assert not ran(look)


def test_another_jobs_export_is_data():
    assert ran(search)
    ROWS[:1].agents.map("{t}", model=ScriptedModel("other"), output_csv_path="other.csv")
    assert ran(search) == ["ROW-0", "ROW-1"]  # Its first item's id is row-1.


def test_saving_a_notebook_does_not_count_but_a_match_in_its_code_does():
    write("mine.ipynb", "{}")
    write("theirs.ipynb", notebook("x = 1", ""))
    assert ran(look)
    write("mine.ipynb", notebook("frame('ROW-0').agents.map(ask)", "ROW-1"))
    write("theirs.ipynb", notebook("x = 1", "ROW-1"))
    assert not ran(look)
    write("theirs.ipynb", notebook("x = 'ROW-2'", "ROW-1"))
    assert ran(look) == ["ROW-2"]


def test_only_a_new_changed_or_lost_match_counts(folder):
    assert ran(search)
    write("d0.txt", "ROW-0 teh\nmore\n")
    write("new/unrelated.txt", "words")
    assert not ran(search)
    write("new/found.txt", "row-0")
    write("d1.txt", "ROW-1 the\n")
    assert ran(search) == ["ROW-0", "ROW-1"]
    (folder / "d2.txt").unlink()
    assert ran(search) == ["ROW-2"]


def test_a_search_that_found_too_much_rests_on_what_it_showed():
    write("e.txt", "ROW-0\n" * 300)
    assert ran(search)
    write("z.txt", "ROW-0")
    assert not ran(search)
    write("a.txt", "ROW-0")
    assert ran(search) == ["ROW-0"]


def test_a_listing_rests_on_names_and_sizes():
    for change in (("d0.txt", "longer than it was"), ("d9.txt", "")):
        ran(look)
        write(*change)
        assert len(ran(look)) == 3


@pytest.mark.parametrize("at_once", [1, 3])
def test_rows_do_not_repeat_their_edits_after_each_others(folder, at_once):
    def steps(text):
        logged = call("apply_patch", path="log.txt", old="end", new=f"{text}\nend")
        made = call("apply_patch", path=f"out/{text[-1]}/made.txt", new="teh")
        return [*look("teh"), note(text), logged, made]

    write("log.txt", "end")
    options = {"where": workspace(sandbox="workspace-write"), "max_concurrency": at_once}
    assert ran(steps, "worker", **options)
    assert not ran(steps, "worker", **options)
    assert (folder / "d0.txt").read_text() == "ROW-0 teh!\n"
    write("d1.txt", "teh user's own")
    assert len(ran(steps, "worker", **options)) == 3


@pytest.mark.posix
def test_commands_that_make_and_share_files_run_once(folder):
    def steps(text):
        return [sh(f"ls . && echo {text} >> log.txt && echo x > {text}.out")]

    options = {"where": workspace(sandbox="danger-full-access"), "output_csv_path": "out.csv"}
    assert ran(steps, "worker", **options)
    assert not ran(steps, "worker", **options)
    assert len((folder / "log.txt").read_text().split()) == 3


def edit(text):
    return [call("read_file", path=f"d{text[-1]}.txt"), note(text)]


def test_an_approved_patch_is_applied_once(folder):
    where = workspace(approval=lambda request: True)
    assert ran(edit, "worker", where)
    assert not ran(edit, "worker", where)
    assert (folder / "d0.txt").read_text() == "ROW-0 teh!\n"


def test_a_denied_row_runs_again_only_when_it_might_be_allowed(folder):
    allowed, log = set(), []

    def policy(request):
        log.append(request.title)
        return request.title in allowed

    for approval in ("never", policy):
        assert len(ran(edit, "worker", workspace(approval=approval))) == 3
        assert not ran(edit, "worker", workspace(approval=approval))
    assert not ran(edit, "worker", workspace(approval="never"))
    allowed.add("Edit d1.txt")
    assert ran(edit, "worker", workspace(approval=policy))
    assert not ran(edit, "worker", workspace(approval=policy))
    assert ran(edit, "worker", workspace(approval=lambda request: True)) == ["ROW-0", "ROW-2"]
    assert (folder / "d1.txt").read_text() == "ROW-1 teh!\n"


def test_a_row_that_had_nobody_to_ask_waits_for_somebody(folder):
    with pytest.warns(nbagents.AgentsWarning, match="nobody"):
        assert ran(edit, "worker")
    assert not ran(edit, "worker")
    job = ROWS.agents.submit("{t}", role="worker", model=scripted(edit), workspace=workspace())
    while job.status == "running":
        for request in job.approvals:
            request.approve()
        time.sleep(0.01)
    job.result()
    assert (folder / "d2.txt").read_text() == "ROW-2 teh!\n"


def test_a_denied_row_that_also_edited_is_kept_with_a_warning():
    def steps(text):
        return [note(text), call("apply_patch", path=f"{text}.new", new="x")]

    assert ran(steps, "worker", workspace(approval=lambda request: "Edit" in request.title))
    with pytest.warns(nbagents.AgentsWarning, match="twice") as said:
        assert not ran(steps, "worker", workspace(approval=lambda request: True))
    assert sum("twice" in str(warning.message) for warning in said) == 1
