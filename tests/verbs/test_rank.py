"""``df.agents.rank``: ranks with intervals, from a model's orders of small groups."""

import hashlib
import re
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import python, run_python, until
from support.documents import picture, saved
from support.judges import in_order, listed, simulated
from support.server import error

import nbagents
from nbagents import AgentsError, AgentsWarning
from nbagents._core import row_orders
from nbagents._core.template import Template
from nbagents._engine.batches import sending
from nbagents.testing import ScriptedModel

pytest_plugins = ["support.kernel"]

BEST = "Which is best? {text}"
COLUMNS = ["rank", "rank_score", "rank_low", "rank_high"]


def notes(size, start=0):
    return pd.DataFrame({"text": [f"note {n:03}" for n in range(start, start + size)]})


def counting(size):
    return list(range(1, size + 1))


@pytest.fixture
def server(server):
    server.script = in_order
    return server


def test_a_noisy_judge_gives_the_order_and_intervals_that_hold_the_truth():
    frame, judge = simulated(200)
    frame.index = frame.index[::-1]
    out = frame.agents.rank(BEST, model=judge)
    pd.testing.assert_frame_equal(out[["text", "quality"]], frame)
    assert list(out)[2:] == [*COLUMNS, "result_status", "result_error"]
    truth = frame.quality.rank(ascending=False)
    assert truth.corr(out["rank"].astype(float)) > 0.94
    assert truth.between(out.rank_low, out.rank_high).mean() > 0.9
    assert (out.rank_high - out.rank_low).mean() < 80
    assert out.sort_values("rank").rank_score.is_monotonic_decreasing
    assert len(judge.turns) == 150
    assert 0 < out.attrs["position_bias"] < 0.2 < out.attrs["contradictions"] < 0.5
    assert len(nbagents.jobs()) == 1


@pytest.mark.parametrize("size", [0, 1, 2, 5, 30])
def test_a_judge_that_never_errs_gives_the_exact_order(size, server):
    out = notes(size).agents.rank(BEST)
    assert out["rank"].tolist() == counting(size)
    assert len(set(server.prompts)) == len(server.prompts) <= size + 1
    assert not out.attrs["contradictions"]


@pytest.mark.parametrize(("noise", "bonus", "bias"), [(1e6, 0, 0), (0.5, 1e6, 1)])
def test_a_judge_that_guesses_or_follows_the_list_gives_wide_intervals(noise, bonus, bias, capsys):
    frame, judge = simulated(80, noise=noise, bonus=bonus)
    out = frame.agents.rank(BEST, model=judge)
    assert (out.rank_high - out.rank_low).min() > 45
    assert out.attrs["position_bias"] == pytest.approx(bias, abs=0.1)
    assert out.attrs["contradictions"] == pytest.approx(0.5, abs=0.1)
    assert "little better than chance" in capsys.readouterr().err


def test_k_ranks_only_the_best_and_a_full_ranking_builds_on_it():
    frame, judge = simulated(240, noise=0.2)
    out = frame.agents.rank(BEST, k=4, model=judge)
    assert sorted(out["rank"].dropna()) == counting(4)
    assert out.rank_low.count() == 4
    assert set(out.result_status) == {"completed"}
    assert out.dropna(subset="rank").index.isin(frame.nlargest(6, "quality").index).all()
    assert (sent := len(judge.turns)) < 100
    pd.testing.assert_frame_equal(frame.agents.rank(BEST, k=4, model=judge), out)
    assert len(judge.turns) == sent
    assert frame.agents.rank(BEST, model=judge)["rank"].count() == 240
    assert len(judge.turns) - sent < 150


def test_by_ranks_within_groups_and_equal_rows_tie(server):
    frame = pd.DataFrame({"text": [*"abbcab", "z", None], "shop": [1, 1, 1, 1, None, None, 2, 2]})
    out = frame.agents.rank(BEST, by="shop")
    assert out["rank"].tolist() == [1, 2, 2, 4, 1, 2, 1, pd.NA]
    assert out.result_status.tolist() == ["completed"] * 7 + ["skipped"]
    assert not any('"z"' in prompt or prompt.count('"b"') > 1 for prompt in server.prompts)


def test_the_same_rows_ask_nothing_in_any_order_in_any_process_and_after_a_prune(server):
    out = notes(20).agents.rank(BEST)
    sent = len(server.requests)
    shuffled = out.sample(frac=1, random_state=0).agents.rank(BEST)
    pd.testing.assert_frame_equal(shuffled.sort_index(), out)
    nbagents.prune(older_than=0)
    notes(20).to_csv("notes.csv", index=False)
    printed = run_python(f"print(pd.read_csv('notes.csv').agents.rank({BEST!r})['rank'].tolist())")
    assert (printed.strip(), len(server.requests)) == (str(counting(20)), sent)
    notes(20).agents.rank(BEST, seed=1)
    assert len(server.requests) > 1.7 * sent


def test_added_rows_cost_in_proportion_and_the_orders_of_removed_rows_still_count():
    frame, judge = simulated(180)
    frame[:160].agents.rank(BEST, model=judge)
    assert len(judge.turns) == 120
    out = frame.agents.rank(BEST, model=judge)
    assert len(judge.turns) - 120 <= 24
    truth = frame.quality.rank(ascending=False)
    assert truth[160:].corr(out["rank"][160:].astype(float)) > 0.9
    sent = len(judge.turns)
    assert frame[20:].agents.rank(BEST, model=judge)["rank"].count() == 160
    assert len(judge.turns) - sent < 20


@pytest.mark.parametrize("earlier", ["by halves", "the best quarter"])
def test_a_ranking_of_parts_does_not_pass_for_one_of_the_whole(earlier):
    frame, judge = simulated(64, noise=0.1, bonus=0)
    truth = frame.quality.rank(ascending=False)
    if earlier == "by halves":
        frame.assign(half=truth > 32).agents.rank(BEST, by="half", model=judge)
    else:
        frame[truth <= 16].agents.rank(BEST, model=judge)
    out = frame.agents.rank(BEST, model=judge)
    assert (out["rank"] - truth).abs().max() < 10
    assert truth.between(out.rank_low, out.rank_high).mean() > 0.85
    sent = len(judge.turns)
    pd.testing.assert_frame_equal(frame.agents.rank(BEST, model=judge), out)
    assert len(judge.turns) == sent


def test_a_table_that_grows_in_steps_never_pays_for_its_old_rows():
    frame, judge = simulated(58)
    frame[:40].agents.rank(BEST, model=judge)
    for size in 46, 52, 58:
        sent = len(judge.turns)
        frame[:size].agents.rank(BEST, model=judge)
        assert len(judge.turns) - sent == 6


@pytest.mark.parametrize("again", [{"reuse": False}, {"max_age": "0 s"}])
def test_orders_that_were_asked_again_replace_the_old_ones(again, server):
    frame = notes(10).assign(half=[0, 1] * 5)
    frame.agents.rank(BEST, by="half")
    frame.agents.rank(BEST)
    server.script = lambda seen: {"order": in_order(seen)["order"][::-1]}
    fresh, sent = frame.agents.rank(BEST, **again)[COLUMNS], len(server.requests)
    assert fresh["rank"].tolist() == counting(10)[::-1]
    pd.testing.assert_frame_equal(frame.agents.rank(BEST)[COLUMNS], fresh)
    assert len(server.requests) == sent


def test_a_row_whose_group_an_earlier_job_failed_to_give_has_no_rank(server):
    model = ScriptedModel(lambda turn: ValueError("no") if "002" in turn.prompt else {"n": 1})
    with pytest.warns(AgentsWarning):
        scored = notes(3).agents.map("{text}", output_schema={"n": [1, 2]}, model=model)
    with pytest.warns(AgentsWarning, match="earlier job"):
        assert scored.agents.rank(BEST, by="n")["rank"].tolist() == [1, 2, pd.NA]


def test_saved_answers_give_the_ranking_elsewhere_and_name_no_row(server):
    notes(10).agents.rank(BEST)
    out = notes(12).agents.rank(BEST)
    out.agents.job.save_answers("answers.jsonl")
    guess = hashlib.sha256(b"Which is best? note 000").hexdigest()[:12]
    assert not re.search(f"note 0|{guess}", Path("answers.jsonl").read_text("utf-8"))
    nbagents.configure(store=None, progress=False)
    with pytest.raises(AgentsError, match="answer"):
        notes(12).agents.rank(BEST, reuse="only")
    nbagents.load_answers("answers.jsonl")
    pd.testing.assert_frame_equal(notes(12).agents.rank(BEST, reuse="only"), out)


def test_a_cap_pauses_all_rounds_together_and_the_same_call_goes_on(server):
    options = {"model": nbagents.OpenAIModel("standin", price=(1, 1), max_tokens=50)}
    with pytest.warns(AgentsWarning, match="paused, and the ranks of 40 of 40 rows are not final"):
        out = notes(40).agents.rank(BEST, max_cost=0.006, **options)
    assert set(out.result_status) == {"pending"}
    assert len(server.requests) > 5
    assert nbagents.jobs().cost.sum() <= 0.006
    out = notes(40).agents.rank(BEST, max_cost=1, **options)
    assert out["rank"].tolist() == counting(40)
    assert len(set(server.prompts)) == len(server.prompts) < 40


@pytest.mark.parametrize(("size", "code"), [(4, None), (12, "content_filter")])
def test_a_row_that_spoils_its_requests_fails_alone(size, code, server):
    server.script = lambda s: (
        error(400, "Not this.", code=code) if "002" in s.prompt else in_order(s)
    )
    for _ in range(2):
        with pytest.warns(AgentsWarning, match=f"1 of {size} rows failed"):
            out = notes(size).agents.rank(BEST)
        assert out["rank"].tolist() == [1, 2, pd.NA, *counting(size - 1)[2:]]
        assert "Not this." in out.result_error[2]
    server.script = in_order
    assert notes(size).agents.rank(BEST)["rank"].tolist() == counting(size)


@pytest.mark.parametrize("size", [2, 5])
def test_a_server_that_rejects_everything_fails_no_row(size, server):
    server.script = lambda seen: error(400, "Unknown parameter.")
    with pytest.raises(nbagents.JobError, match="Unknown parameter"):
        notes(size).agents.rank(BEST)


def test_groups_that_are_too_large_for_the_model_end_the_call_early():
    judge = ScriptedModel(lambda turn: sorted(turn.rows)[:4])
    with pytest.warns(AgentsWarning, match="80 of 80 rows failed"):
        out = notes(80).agents.rank(BEST, model=judge)
    assert out.result_error.str.endswith("Try a smaller rows_per_request.").all()
    assert out["rank"].isna().all()
    assert notes(6).agents.rank(BEST, model=judge, rows_per_request=4)["rank"].tolist() == counting(
        6
    )


def test_an_order_that_repeats_a_row_is_repaired(server):
    server.script = lambda seen: (
        in_order(seen) if len(seen.body["messages"]) > 2 else {"order": ["A", "A", "B"]}
    )
    assert notes(3).agents.rank(BEST)["rank"].tolist() == counting(3)
    assert len(server.requests) == 12


def test_each_row_names_its_own_attachment(server):
    for at in range(3):
        Path(f"{at}.png").write_bytes(saved(picture("photo", (100 + 50 * at, 100))))

    def widest(seen):
        widths = [int.from_bytes(part.data[16:20]) for part in seen.parts]  # from the PNG header
        own = {one: int(re.search(r"attachment (\d)", row)[1]) for one, row in listed(seen).items()}
        return {"order": sorted(own, key=lambda letter: -widths[own[letter] - 1])}

    server.script = widest
    frame = pd.DataFrame({"photo": ["0.png", "2.png", "lost.png", "1.png"]})
    with pytest.warns(AgentsWarning, match=r"missing attachment \(1\)"):
        out = frame.agents.rank("Which is widest?", attachments="photo")
    assert out["rank"].tolist() == [3, 1, pd.NA, 2]
    assert not any(".png" in prompt for prompt in server.prompts)


def test_a_killed_ranking_collects_its_batch_and_sends_nothing_twice(server, monkeypatch):
    monkeypatch.setattr(sending, "SETTLE_SECONDS", 0)
    notes(16).to_csv("notes.csv", index=False)
    server.batches.hold = True
    batched = "nbagents.OpenAIModel('standin', batch=True)"
    with python(f"pd.read_csv('notes.csv').agents.rank({BEST!r}, model={batched})") as child:
        until(lambda: any(b["status"] == "in_progress" for b in server.batches.batches.values()))
        child.kill()
    server.batches.hold = False
    out = notes(16).agents.rank(BEST, model=nbagents.OpenAIModel("standin", batch=True))
    assert out["rank"].tolist() == counting(16)
    assert len(server.batches.submitted) == len(set(server.prompts)) == len(server.prompts)


def test_a_notebook_draws_the_ranks_and_keeps_a_row_as_text(page):
    cell = page.run(f"df.assign(text='<b>' + df.text).agents.rank({BEST!r}, k=2);")
    chart = cell.displays[-1]["text/html"]
    assert re.findall(r"&lt;b&gt;(ROW-\d)", chart) == ["ROW-0", "ROW-1"]
    assert "<svg" in chart
    assert "differ 0% of the time" in cell.summary


def test_another_kind_of_table_comes_back_with_a_prefix_and_an_export(server):
    polars = pytest.importorskip("polars")
    table = nbagents.table(polars.DataFrame({"text": ["b", "a", "c"], "rank": [7, 8, 9]}))
    with pytest.raises(AgentsError, match="column 'rank' already"):
        table.rank(BEST)
    out = table.rank(BEST, prefix="new_", output_csv_path="ranked.csv")
    assert out["new_rank"].to_list() == pd.read_csv("ranked.csv").new_rank.tolist() == [2, 1, 3]
    assert out["rank"].to_list() == [7, 8, 9]


def test_forgetting_a_row_erases_the_requests_that_showed_it(server):
    frame = notes(9).assign(text=lambda frame: frame.text + " of a customer who left")
    frame.agents.rank(BEST)
    nbagents.forget(frame[:1])
    assert not any(b"note 000" in path.read_bytes() for path in Path().rglob("*") if path.is_file())
    assert frame[1:].agents.rank(BEST)["rank"].tolist() == counting(8)


@pytest.mark.parametrize(
    "options",
    [{"k": 0}, {"seed": -1}, {"rows_per_request": 1}, {"rows_per_request": 27}, {"by": "shop"}],
)
def test_bad_arguments_are_named_before_any_request(options, server):
    with pytest.raises(AgentsError, match=next(iter(options))):
        notes(3).agents.rank(BEST, **options)
    assert not server.requests


@given(st.text("{}ab\n"), st.lists(st.text(), min_size=1, max_size=3))
def test_a_script_gets_the_prompts_that_map_would_give(words, values):
    template = Template((words, words), ("a",), ("b",))
    rows = [{"a": value, "b": value} for value in values]
    request = row_orders.opening(template) + row_orders.lines(rows)
    assert row_orders.prompts(request) == [*map(template.render, rows)]
