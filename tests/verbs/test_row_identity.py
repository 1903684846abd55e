"""What a person entered stays on its row, in reruns, spreadsheets, chains and git."""

import random
import subprocess
import warnings

import pandas as pd
import pytest
from support import rows

from nbagents import AgentsError, AgentsWarning
from nbagents.testing import ScriptedModel

TEAMS = ["billing", "sales", "other"]


def run(frame, teams=TEAMS, **options):
    model = ScriptedModel({"team": "other"})
    return frame.agents.map("{text}", output_schema={"team": teams}, model=model, **options)


@pytest.mark.parametrize("seed", range(10))
def test_a_correction_stays_on_its_customer_or_is_reported(seed):
    rng, with_ids = random.Random(seed), seed % 2
    texts = [rng.choice(["same", "alike", f"text {n}"]) for n in range(24)]
    frame, teams, expected = pd.DataFrame({"text": texts}), TEAMS, {}
    people, options, reported = list(range(24)), {}, set()
    if with_ids:
        frame["customer"] = [f"c{n}" for n in people]
    for step in range(10):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            out = run(frame, teams, **options)
        got = {who: team for who, team in zip(people, out.team, strict=True) if team != "other"}
        wanted = {who: team for who, team in expected.items() if who in people}
        assert got.items() <= wanted.items()
        if lost := wanted.keys() - got.keys() - reported:
            assert not with_ids
            assert any("cannot be told apart" in str(w.message) for w in caught)
            reported |= lost
        row = rng.choice([at for at, who in enumerate(people) if who not in expected])
        expected[people[row]] = rng.choice(TEAMS[:2])
        out.agents.job.correct(out.agents.job.items().item_id[row], team=expected[people[row]])
        order = list(range(len(frame)))
        match rng.choice(["shuffle", "drop", "drop corrected", "column", "class", "id"]):
            case "shuffle":
                rng.shuffle(order)
            case "drop":
                order.remove(rng.choice(order))
            case "drop corrected":
                order.remove(row)
            case "column":
                frame = frame.assign(score=[rng.random() for _ in order])
            case "class":
                teams = [*teams, f"class {step}"]
            case "id":
                options = {"id_column": "customer"} if with_ids else {}
        frame, people = frame.iloc[order], [people[at] for at in order]
        if rng.random() < 0.4:
            frame = frame.reset_index(drop=True)


def test_correcting_a_row_again_ends_the_warning_about_it():
    frame = pd.DataFrame({"text": ["same", "another", "same"]})
    run(frame).agents.job.correct("row-3", team="sales")
    frame = frame.iloc[[1, 0, 2]].reset_index(drop=True)
    with pytest.warns(AgentsWarning, match="cannot be told apart"):
        run(frame).agents.job.correct("row-3", team="sales")
    assert run(frame).team.tolist() == ["other", "other", "sales"]


def test_from_pilot_to_full_run():
    frame, model = pd.DataFrame({"text": ["same"] * 9}), ScriptedModel({"team": "other"})
    pilot = frame.agents.pilot("{text}", output_schema={"team": TEAMS}, model=model, n=3)
    label = pilot.answers.index[1]
    pilot.job.correct(f"row-{label + 1}", team="sales")
    assert run(frame).query("team == 'sales'").index.tolist() == [label]


def test_a_frame_of_corrections_from_a_file_is_all_or_nothing():
    tags = {"type": "array", "items": {"enum": ["a", "b"]}}
    schema = {"type": "object", "properties": {"tags": tags, "n": {"type": "integer"}}}
    model = ScriptedModel({"tags": ["a"], "n": 1})
    job = rows(3).agents.map("{text}", output_schema=schema, model=model).agents.job
    job.correct(pd.read_csv(job.to_csv("out.csv")))
    sheet = pd.DataFrame({"tags": ["b; a", "['a']", None], "n": [1.0, None, 2.0]})
    sheet.index = ["row-1", "row-2", "row-3"]
    with pytest.raises(AgentsError, match=r"does not fit.*row-3"):
        job.correct(sheet.fillna({"tags": "a|c"}))
    assert "result_corrected" not in job.to_frame()
    job.correct(sheet)
    marks = job.to_frame().result_corrected.fillna("").tolist()
    assert marks == ['{"tags":["a","b"]}', "", '{"n":2}']


def test_a_cell_that_a_colleague_emptied_is_reported():
    job = run(rows(2)).agents.job
    sheet = pd.read_csv(job.export("out.csv")).assign(team=["sales", None])
    with pytest.warns(AgentsWarning, match=r"are blank.*'row-2'"):
        job.correct(sheet)
    assert job.to_frame().team.tolist() == ["sales", "other"]


def exported(job, **teams):
    sheet = pd.read_csv(job.export("review.csv")).assign(notes="seen")
    for row, team in teams.items():
        sheet.loc[int(row[1:]), "team"] = team
    return sheet


def test_a_file_comes_back_after_the_rows_and_the_answers_have_changed():
    sheet = exported(run(rows(3)).agents.job, r0="sales")
    model, frame = ScriptedModel({"team": "billing"}), rows(3)[::-1].reset_index(drop=True)
    job = frame.agents.map("Now {text}", output_schema={"team": TEAMS}, model=model).agents.job
    job.correct(sheet)
    assert job.to_frame().team.tolist() == ["billing", "billing", "sales"]


def test_an_edited_row_with_another_rows_text_is_refused():
    job = run(rows(3)).agents.job
    with pytest.raises(AgentsError, match="not that row's text"):
        job.correct(exported(job, r0="sales").assign(item_id=["row-3", "row-2", "row-1"]))


def test_a_second_colleagues_copy_keeps_the_first_ones_corrections():
    job = run(rows(2).rename_axis("respondent").assign(item_id=[7, 8])).agents.job
    first, second = exported(job, r0="sales"), exported(job, r1="billing")
    job.correct(first)
    with pytest.warns(AgentsWarning, match="newer than the frame"):
        job.correct(second)
    assert job.to_frame().team.tolist() == ["sales", "billing"]
    job.correct(exported(job, r0="other"))
    assert job.to_frame().team.tolist() == ["other", "billing"]


def test_both_fields_of_a_chain_stay_corrected():
    def chain():
        model = ScriptedModel({"urgent": False})
        return run(rows(3)).agents.map("{team}", output_schema={"urgent": bool}, model=model)

    with pytest.warns(AgentsWarning, match="before this correction"):
        chain().agents.job.correct("row-2", team="sales", urgent=True)
    assert chain().urgent.tolist() == [False, True, False]


def test_a_chain_is_corrected_through_its_last_job():
    first, echo = run(rows(3)), ScriptedModel(lambda turn: turn.prompt)
    job = first.agents.map("{team}", model=echo).agents.job
    with pytest.warns(AgentsWarning, match="before this correction"):
        job.correct("row-2", team="sales")
    wanted = ["other", "sales", "other"]
    assert job.to_frame().team.tolist() == pd.read_csv(job.to_csv("o.csv")).team.tolist() == wanted
    for frame in run(rows(3)), job.to_frame():
        assert frame.agents.map("{team}", model=echo).result.tolist() == wanted


def test_a_row_that_failed_is_not_sent_on_with_a_blank():
    model = ScriptedModel(lambda turn: {"team": "?" if "1" in turn.prompt else "other"})
    with pytest.warns(AgentsWarning):
        first = rows(3).agents.map("{text}", output_schema={"team": TEAMS}, model=model)
    first.to_csv("first.csv", index=False)
    between = first.agents.map("{text}", output_schema={"n": int}, model=ScriptedModel({"n": 1}))
    echo = ScriptedModel("fine")
    for frame in first, between, pd.read_csv("first.csv"):
        with pytest.warns(AgentsWarning, match="earlier job gave no result"):
            out = frame.agents.map("For {team}", model=echo)
        assert out.result_status.tolist() == ["completed", "failed", "completed"]
        assert first.result_error[1] in out.result_error[1]
    with pytest.warns(AgentsWarning, match="earlier job gave no result"):
        out.agents.job.retry().result()
    assert first.agents.pilot("For {team}", model=echo, n=3).remaining == 0
    assert {turn.prompt for turn in echo.turns} == {"For other"}


def test_a_summary_of_some_rows_cites_the_jobs_ids():
    model = ScriptedModel({"summary": "See [row-2].", "citations": ["row-2"]})
    summary = run(rows(6)).iloc[3:].agents.reduce("Sum up {text}", model=model)
    assert summary.text == "See [row-5]."
    assert summary.sources.text.to_dict() == {"row-5": "ROW-4"}


def test_git_sees_corrections_and_merges_two_peoples(folder):
    def git(*arguments):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    job = run(rows(3)).agents.job
    git("init", "-b", "main")
    for item, branch in (
        ("row-1", ["-b", "theirs"]),
        ("row-2", ["-b", "ours", "HEAD~"]),
        ("row-3", []),
    ):
        job.correct(item, team="sales")
        git("add", "-A")
        git("commit", "-m", item)
        git("checkout", *branch)
    git("merge", "theirs", "-m", "merge")
    assert set(job.to_frame().team) == {"sales"}
    names = {name.removeprefix(".nbagents/") for name in git("ls-files").split()}
    assert names == {".gitattributes", "corrections.jsonl"}
    assert "ROW-" not in (folder / ".nbagents" / "corrections.jsonl").read_text()
