"""Pruning or deleting a job changes nothing that a person entered, and no frame's meaning."""

import errno
import shutil
from decimal import Decimal
from pathlib import Path
from typing import Literal

import pandas as pd
import pytest
from pydantic import BaseModel, Field
from support import released_jobs, rows, run_python

import nbagents
from nbagents import AgentsError, AgentsWarning, OpenAIModel
from nbagents.testing import ScriptedModel

TEAM = {"team": ["billing", "sales", "other"]}


def routed(frame, instruction="{text}", team="other", **options):
    model = ScriptedModel({"team": team})
    return frame.agents.map(instruction, output_schema=TEAM, model=model, **options)


def counted(frame):
    return frame.agents.map("Count {text}", output_schema={"n": int}, model=ScriptedModel({"n": 1}))


@pytest.fixture(params=["kept", "pruned", "dropped", "deleted"])
def remove(request):
    def remove():
        if request.param == "deleted":
            for job_id in nbagents.jobs().id:
                nbagents.job(job_id).delete()
        elif request.param != "kept":
            nbagents.prune(keep_answers=request.param == "pruned")
        assert nbagents.jobs().empty == (request.param != "kept")
        return request.param in ("kept", "pruned")  # whether the answers are still there

    return remove


def test_labels_stay_with_the_files_that_were_labelled(server, remove):
    frame = pd.DataFrame({"path": [f"{n}.txt" for n in range(4)]})

    def run(version):
        for path in frame.path:
            Path(path).write_text(f"{version} of {path}")
        return frame.agents.map("Route", attachments="path", output_schema=TEAM)

    old = run("a draft")
    old.agents.audit("team").record(dict.fromkeys(range(4), "sales"))
    new = run("another document")
    remove()
    assert new.agents.audit("team").labels.isna().all()
    assert old.agents.audit("team").labels.tolist() == ["sales"] * 4


@pytest.mark.parametrize("then", [counted, lambda out: out[["text", "team"]]], ids=["map", "cut"])
def test_an_audit_judges_the_model_and_not_its_corrections(remove, then):
    job = routed(rows(20)).agents.job
    for number in range(1, 4):
        job.correct(f"row-{number}", team="sales")
    out = then(job.to_frame())[::-1].copy()
    out.loc[9, "team"] = "billing"
    if not remove():
        with pytest.raises(AgentsError, match="cannot be told from corrections"):
            out.agents.audit("team")
        out.attrs.clear()
        assert out.agents.audit("team", labels=out.team).accuracy().estimate == 1
    else:
        assert out.agents.audit("team", labels=out.team).accuracy().estimate == 16 / 20


def test_an_audit_is_refused_if_a_pruned_job_had_reused_a_deleted_ones_answers():
    first = routed(rows(3)).agents.job
    second = routed(rows(4))
    out = counted(second)
    first.delete()
    nbagents.prune()
    with pytest.raises(AgentsError, match="cannot be told from corrections"):
        out.agents.audit("team")


def test_an_audit_goes_by_the_answers_of_its_own_run():
    old = counted(routed(rows(10)))
    old.loc[0, "team"] = "sales"
    new = counted(routed(rows(10), team="sales", reuse=False))
    nbagents.prune()
    assert old.agents.audit("team", labels=old.team).accuracy().estimate == 9 / 10
    assert new.agents.audit("team", labels=old.team).accuracy().estimate == 1 / 10


def test_a_saved_frame_is_audited_after_another_process_has_pruned():
    job = routed(rows(20)).agents.job
    job.correct("row-1", team="sales")
    counted(job.to_frame()).to_parquet("out.parquet")
    run_python("nbagents.prune()")
    code = (
        "out = pandas.read_parquet('out.parquet'); audit = out.agents.audit('team', labels='team')"
    )
    assert run_python(f"import pandas; {code}; print(audit.accuracy().estimate)") == "0.95\n"


def test_labels_stay_in_their_workspace_and_on_their_filter(remove):
    def verdicts(question):
        model = ScriptedModel({"keep": True})
        return rows(4).agents.filter(f"{question} {{text}}", model=model).agents.job.to_frame()

    spam, urgent = verdicts("Spam?"), verdicts("Urgent?")
    spam.agents.audit("filter_keep").record(dict.fromkeys(range(4), False))
    elsewhere = nbagents.Workspace(store="elsewhere")
    out = routed(rows(4), workspace=elsewhere)
    out.agents.audit("team").record(dict.fromkeys(range(4), "sales"))
    remove()
    elsewhere.prune()
    assert spam.agents.audit("filter_keep").labels.tolist() == [False] * 4
    assert urgent.agents.audit("filter_keep").labels.isna().all()
    assert out.agents.audit("team").labels.tolist() == ["sales"] * 4


def test_a_sample_of_a_repeated_index_keeps_its_names_and_leaves_out_skipped_rows(remove):
    frame = pd.DataFrame({"text": ["a", "same", "", "same", "b"]}, [0, 1, 1, 2, 2])
    out = routed(frame)[1:]
    chained = counted(routed(frame))[1:]
    before = chained.agents.audit("team").sample
    if remove():
        pd.testing.assert_frame_equal(chained.agents.audit("team").sample, before)
    assert sorted(before.index) == ["row-2", "row-4", "row-5"]
    pd.testing.assert_frame_equal(out.agents.audit("team").sample, before)


def returned(frame, row, **options):
    sheet = pd.read_csv(routed(frame, **options).agents.job.export("sheet.csv"))
    sheet.loc[row, "team"] = "sales"
    return sheet


def test_a_sheet_with_one_edit_makes_one_correction_on_its_customer(remove):
    frame = pd.DataFrame({"who": [f"c{n}" for n in range(6)], "text": ["Thanks", "Late"] * 3})
    sheet = returned(frame, 2)
    kept = remove()
    job = routed(frame[::-1].reset_index(drop=True), "Better {text}", "billing").agents.job
    if not kept:
        with pytest.raises(AgentsError, match="answers were deleted"):
            job.correct(sheet)
        return
    with pytest.raises(AgentsError, match="not that row's text"):
        job.correct(sheet.assign(text="Another"))
    job.correct(sheet)
    corrected = job.to_frame().dropna(subset="result_corrected")
    assert corrected[["who", "team"]].to_numpy().tolist() == [["c2", "sales"]]


def test_the_sheet_of_a_deleted_job_is_refused_and_that_of_its_rerun_is_not():
    frame = pd.DataFrame({"who": [1, 2, 3], "text": ["Thanks"] * 3})
    old = returned(frame, 0)
    nbagents.prune(keep_answers=False)
    frame = frame[::-1].reset_index(drop=True)
    new, job = returned(frame, 0), routed(frame).agents.job
    with pytest.raises(AgentsError, match="answers were deleted"):
        job.correct(old)  # The same texts and answers, of other customers.
    job.correct(new)
    assert job.to_frame().dropna(subset="result_corrected").who.tolist() == [3]


def test_an_edit_may_agree_with_a_deleted_job():
    returned(rows(3), 0, team="sales")
    nbagents.prune(keep_answers=False)
    sheet, job = returned(rows(3), 0), routed(rows(3)).agents.job
    job.correct(sheet)
    assert job.to_frame().team.tolist() == ["sales", "other", "other"]


@pytest.mark.parametrize("pruned", [False, True])
def test_confidences_stay_replaceable_after_a_correction_and_a_prune(server, pruned):
    def run(frame):
        return frame.agents.map("{text}", output_schema=TEAM, model=model, confidence=True)

    model = OpenAIModel("m")
    out = counted(first := run(rows(3)))
    first.agents.job.correct("row-1", team=next(t for t in TEAM["team"] if t != out.team[0]))
    if pruned:
        nbagents.prune()
    again = run(out)
    assert set(again.columns) - set(out.columns) == {"result_corrected"}
    assert again.team_confidence.isna().tolist() == [True, False, False]


def test_a_sheet_whose_export_is_no_longer_known_is_refused():
    sheet = returned(rows(20), 3)
    nbagents.prune(keep_answers=False)
    job = routed(rows(20), "Better {text}", "billing").agents.job
    with pytest.raises(AgentsError, match="answers were deleted"):
        job.correct(sheet)
    job.correct(sheet.loc[[3], ["item_id", "team"]])
    assert job.to_frame().result_corrected.count() == 1


def test_an_earlier_column_stays_corrected_and_correctable_through_the_last_job():
    first = routed(rows(3))
    second, first_id = counted(first).agents.job, first.agents.job.id
    second.correct("row-1", team="sales")
    nbagents.job(first_id).delete()
    code = f"job = nbagents.job({second.id!r}); job.correct('row-3', team='billing')"
    assert run_python(f"{code}; print(*job.to_frame().team)") == "sales other billing\n"
    refused = "with pytest.raises(nbagents.AgentsError): job.correct('row-2', team='nobody')"
    run_python(f"import pytest; {code}\n{refused}")


def test_a_chain_still_replaces_its_own_columns_and_keeps_edited_ones(remove):
    out = counted(routed(rows(3)))
    edited = out.copy()
    edited.loc[1, "team"] = "sales"
    if remove():
        assert routed(out, "Now {text}", "billing").team.tolist() == ["billing"] * 3
    else:
        with pytest.warns(AgentsWarning, match="'team' is kept"):
            assert routed(out, "Now {text}", "billing").team.tolist() == ["other"] * 3
    with pytest.warns(AgentsWarning, match="'team' is kept"):
        assert routed(edited).team.tolist() == ["other", "sales", "other"]


def test_a_row_that_failed_early_in_a_chain_is_still_not_sent_on(remove):
    model = ScriptedModel(lambda turn: {"team": "?" if "1" in turn.prompt else "other"})
    with pytest.warns(AgentsWarning):
        first = rows(3).agents.map("{text}", output_schema=TEAM, model=model)
    between = counted(first)
    kept = remove()
    with pytest.warns(AgentsWarning, match="earlier job gave no result"):
        out = between.agents.map("{text} for {team}", model=ScriptedModel("fine"))
    assert out.result_status.tolist() == ["completed", "failed", "completed"]
    assert (first.result_error[1] in out.result_error[1]) == kept


def test_declared_types_outlive_their_job(remove):
    class Bill(BaseModel):
        total: Decimal
        parts: list[Decimal]

    model = ScriptedModel({"total": "1.10", "parts": ["0.10"]})
    out = rows(1).agents.map("{text}", output_schema=Bill, model=model)
    remove()
    assert out.agents.explode("parts").parts.tolist() == [Decimal("0.10")]
    assert pd.read_parquet(out.agents.export("out.parquet")).total.tolist() == [Decimal("1.10")]


def run_with_secrets():
    """Return a job that has a text of each kind, a failure, a correction and an export."""

    def answer(turn):
        return {"team": "ANSWER-" + "AB?"[int(turn.prompt[-1]) % 3], "why": "ANSWER-why"}

    frame = rows(4).assign(key=[f"KEY-{n}" for n in range(4)], note="PRIVATE").set_axis([7] * 4)

    class Routing(BaseModel):
        team: Literal["ANSWER-A", "ANSWER-B", "fixed"]
        why: str = Field(description="ASKED why")

    with pytest.warns(AgentsWarning):
        out = frame.agents.map(
            "ASKED {text}", output_schema=Routing, model=ScriptedModel(answer), id_column="key"
        )
    out.agents.job.correct("KEY-0", team="fixed")
    out.agents.job.export("sheet.csv")
    return out.agents.job


def left_in(folder):
    stored = b"".join(path.read_bytes() for path in folder.glob(".nbagents/**/*") if path.is_file())
    words = "ASKED", "ROW-", "PRIVATE", "KEY-", "ANSWER-", "fixed"
    return {word for word in words if word.encode() in stored}


def test_a_deleted_job_leaves_only_what_a_person_entered(folder):
    run_with_secrets().delete()
    assert left_in(folder) == {"fixed"}


@pytest.mark.parametrize("pruned_before", [False, True])
def test_dropping_answers_leaves_none(folder, pruned_before):
    run_with_secrets()
    if pruned_before:
        nbagents.prune()
        assert left_in(folder) == {"ASKED", "KEY-", "ANSWER-", "fixed"}
    nbagents.prune(keep_answers=False)
    assert left_in(folder) == {"fixed"}


def test_dropping_answers_reaches_a_pruned_job_that_had_only_reused_them(folder):
    routed(rows(3), team="billing")
    routed(rows(2), team="billing").agents.job.export("sheet.csv")
    nbagents.prune()
    nbagents.prune(keep_answers=False)
    assert not [path for path in folder.glob(".nbagents/*") if b"billing" in path.read_bytes()]


def test_a_job_that_is_spared_gets_no_note(server, folder):
    model = OpenAIModel("m", price=(1, 1))
    with pytest.warns(AgentsWarning, match="max_cost"):
        paused = rows(3).agents.map("{text}", model=model, max_cost=1e-9).agents.job
    done = routed(rows(3)).agents.job.id
    nbagents.prune()
    noted = (folder / ".nbagents" / "removed-jobs.jsonl").read_text()
    assert (done in noted, paused.id in noted) == (True, False)


@pytest.mark.parametrize("id_column", [None, "key"])
def test_pruning_changes_no_citation(id_column):
    frame = rows(5).assign(key=list("abcde")).set_axis(list("vwxyz"))
    out = routed(frame, id_column=id_column)[3:].reset_index(drop=True)
    model = ScriptedModel({"summary": "All is well.", "citations": ["row-1"]})
    nbagents.prune()
    cited = out.agents.reduce("Sum up {text}", model=model).sources.index.tolist()
    assert cited == ["d" if id_column else "row-4"]


def test_pruning_changes_no_report(server):
    frame = pd.concat([rows(16), rows(3), pd.DataFrame({"text": [""]})], ignore_index=True)
    model = OpenAIModel("m", price=(1000, 1000))
    frame[:2].agents.map("{text}", output_schema=TEAM, model=model)
    out = frame.agents.map("{text}", output_schema=TEAM, model=model)[1:]

    def report():
        out.agents.audit("team", labels=out.team).report("report.html")
        return Path("report.html").read_text(encoding="utf-8").partition("The run")[2]

    before = report()
    nbagents.prune()
    assert "answers cost $" in before
    assert report() == before


def test_what_a_full_disk_refuses_is_kept_once_the_jobs_are_gone(folder, monkeypatch):
    sheet, opened = returned(rows(20), 3), Path.open

    def open_if_room(path, mode="r", *arguments, **options):
        if mode == "ab" and path.suffix == ".jsonl" and any(folder.glob(".nbagents/*.duckdb")):
            raise OSError(errno.ENOSPC, "No space left on device")
        return opened(path, mode, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", open_if_room)
        assert len(nbagents.prune()) == 1
    job = routed(rows(20), "Better {text}", "billing").agents.job
    job.correct(sheet)
    assert job.to_frame().result_corrected.count() == 1


def test_a_correction_of_format_1_stays_on_its_row(server, folder):
    shutil.unpack_archive(Path(__file__).parents[1] / "stores" / "format-1.zip", folder)
    nbagents.prune()
    tickets = released_jobs.TICKETS[3:5]
    frame = pd.concat([tickets[:1].assign(id="new", amount=99), tickets], ignore_index=True)
    schema, model = {"team": ["billing", "other"]}, ScriptedModel({"team": "billing"})
    out = frame.agents.map("Label {text}", output_schema=schema, model=model)
    assert out.id[out.team == "other"].tolist() == ["007"]


def test_a_map_with_a_filters_prefix_is_no_filter(capsys):
    job = routed(rows(2), prefix="filter_").agents.job
    job.correct("row-1", team="sales")
    job.export("out.csv")
    assert "the filter" not in "".join(capsys.readouterr())
    with pytest.warns(AgentsWarning, match="another instruction"):
        assert routed(rows(2), "Tuned {text}", prefix="filter_").filter_team[0] == "sales"
