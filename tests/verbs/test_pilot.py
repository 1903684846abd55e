"""``df.agents.pilot``: a sample first, and the full run's cost."""

import inspect

import numpy as np
import pandas as pd
import pytest
from support import rows
from support.server import Say, error

import nbagents
from nbagents import AgentsError, AgentsWarning
from nbagents.testing import ScriptedModel


def priced(**options):
    return nbagents.OpenAIModel("standin", price=(1, 4), **options)


def test_a_pilot_takes_every_argument_of_map():
    agents = rows(1).agents
    of_map, of_pilot = (dict(inspect.signature(f).parameters) for f in (agents.map, agents.pilot))
    assert {name: of_pilot[name] for name in of_map} == of_map


def test_the_full_run_reuses_the_pilot_and_alone_writes_the_export(server, folder):
    frame = rows(50).set_axis([f"k{n}" for n in range(50)])
    options = {"output_schema": {"echo": str}, "output_csv_path": "out.csv"}
    pilot = frame.agents.pilot("Say {text}", **options)
    assert (len(server.requests), pilot.rows, pilot.remaining) == (20, 50, 30)
    assert sorted(server.prompts) == sorted(pilot.prompts)
    assert server.requests[0].messages[0]["content"].startswith(pilot.instructions)
    assert pilot.answers.echo.tolist() == frame.text[pilot.answers.index].tolist()
    assert pilot.prompts.index.tolist() == [f"row-{int(k[1:]) + 1}" for k in pilot.answers.index]
    assert pilot.cost is None
    assert not (folder / "out.csv").exists()
    out = frame.agents.map("Say {text}", **options)
    assert (len(server.requests), out.agents.job.progress.reused) == (50, 20)
    assert frame.agents.pilot("Say {text}", **options).cost == (0, 0)


def test_rows_with_tools_are_reused_too_and_have_no_price_before_a_run():
    def lookup() -> str:
        """Look it up."""

    frame, options = pd.DataFrame({"text": ["a", "b"] * 5}), {"tools": [lookup]}
    model = options["model"] = ScriptedModel({"found": True})
    assert frame.agents.pilot("{text}", n=0, **options).cost is None
    assert frame.agents.pilot("{text}", n=4, **options).remaining == 6
    frame.agents.map("{text}", **options)
    assert len(model.turns) == 10


def test_the_sample_is_seeded_and_a_second_look_projects_the_same_for_nothing(server):
    first, again = (rows(200).agents.pilot("{text}", model=priced()) for _ in range(2))
    assert len(server.requests) == 20
    assert first.cost.high > 0
    assert (again.cost, again.seconds) == (pytest.approx(first.cost), pytest.approx(first.seconds))
    other = rows(200).agents.pilot("{text}", model=priced(), seed=1)
    assert first.answers.index.tolist() not in (other.answers.index.tolist(), list(range(20)))


@pytest.mark.parametrize("seed", range(3))
def test_the_projected_cost_holds_the_real_one(server, seed):
    random = np.random.default_rng(seed)
    words, replies = random.lognormal(4, 0.7, 200).astype(int), random.integers(20, 120, 200)
    words[5] = 30_000
    frame = pd.DataFrame({"text": [f"{n} " + "word " * size for n, size in enumerate(words)]})
    server.script = lambda seen: Say(
        "ok", tokens=(30 + len(seen.prompt) // 4, int(replies[int(seen.prompt.split()[0])]))
    )
    low, high = frame.agents.pilot("{text}", model=priced(), seed=seed).cost
    assert low < frame.agents.map("{text}", model=priced()).agents.job.usage.cost < high < 2.5 * low


def test_projected_time_respects_a_stated_rate_limit(server):
    seconds = rows(6002).agents.pilot("{text}", n=2, model=priced(rpm=600)).seconds
    assert 540 <= seconds.low <= seconds.high


@pytest.mark.parametrize("empty", [" ", "\ufeff"])
def test_no_rows_spend_nothing_and_still_show_prompts_problems_and_a_price(server, folder, empty):
    frame = pd.DataFrame({"text": ["<b>a", None, "<b>a", empty, "long " * 9000, "b", "c"]})
    pilot = frame.agents.pilot("<i>Read {text}", n=0, model=priced())
    assert pilot.flagged.problem.to_dict() == {
        "row-2": "empty",
        "row-3": "repeated",
        "row-4": "empty",
        "row-5": "oversized",
    }
    assert (pilot.remaining, len(pilot.prompts), pilot.seconds) == (4, 3, None)
    assert 0.005 < pilot.cost.low < pilot.cost.high
    assert "&lt;i&gt;Read" in pilot._repr_html_()
    assert (server.requests, list(folder.iterdir())) == ([], [])


def test_failures_show_in_the_pilot(server):
    server.script = lambda s: error(400, "no", code="content_filter") if "1" in s.prompt else "<b>"
    with pytest.warns(AgentsWarning, match="1 of 3 rows failed"):
        pilot = rows(3).agents.pilot("{text}")
    assert pilot.remaining == 1
    assert "1 of 3 rows failed" in pilot._repr_html_()
    assert "<b>" not in pilot._repr_html_()


def test_an_empty_frame_has_nothing_to_send(server):
    assert "0 to send" in repr(rows(0).agents.pilot("{text}"))


@pytest.mark.parametrize(
    "options", [{"n": -1}, {"n": 2.5}, {"seed": "a"}, {"output_csv_path": "."}, {"id_column": "x"}]
)
def test_bad_arguments_are_refused_before_any_request(server, options):
    with pytest.raises(AgentsError):
        rows(3).agents.pilot("{text}", **options)
    assert server.requests == []


def test_a_printed_pilot_shows_some_answers_and_a_failure():
    frame = pd.DataFrame({"text": [f"note {n}\n" + "long " * 50 for n in range(8)]})
    model = ScriptedModel(lambda turn: OSError("no") if "note 7" in turn.prompt else {"ok": True})
    options = {"output_schema": {"ok": bool}, "model": model}
    with pytest.warns(AgentsWarning):
        pilot = frame.agents.pilot("{text}", **options)
    head, names, *rows, more, failed = str(pilot).splitlines()
    assert (head, names.split(), len(rows)) == (repr(pilot), ["text", "ok"], 5)
    assert rows[1] == "row-2  note 1 long long long long long long long l…  true"
    assert more == "3 more are in .answers."
    assert failed == "1 of 8 rows failed, such as: OSError: no"
    assert "\n" not in str(frame.agents.pilot("{text}", n=0, **options))
