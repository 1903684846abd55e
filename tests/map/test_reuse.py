"""No row is paid for twice, and no stale answer passes for fresh."""

import itertools

import pandas as pd
import pytest
from support import rows, run_python
from support.server import Say, Server

import nbagents
from nbagents import OpenAIModel, Role
from nbagents.testing import ScriptedModel, call


def count(n: int) -> int:
    """Count."""
    return n


@pytest.mark.parametrize(
    "change",
    [
        lambda: {"model": OpenAIModel("standin", temperature=1)},
        lambda: {"model": OpenAIModel("other", temperature=0)},
        lambda: {"instruction": "Now {text}"},
        lambda: {"output_schema": {"ok": bool}},
        lambda: {"role": Role("default", "", "Be brief.")},
        lambda: {"tools": [count], "output_schema": {"ok": bool}},
        lambda: {"reuse": False},
    ],
)
def test_a_change_that_can_change_the_answer_asks_again(server, change):
    call = {"instruction": "{text}", "model": OpenAIModel("standin", temperature=0)}
    rows(2).agents.map(**call)
    assert rows(2).agents.map(**call | change()).agents.job.progress.reused == 0
    assert len(server.requests) == 4


def test_another_server_is_asked_again(server):
    other = Server()
    try:
        rows(1).agents.map("{text}")
        rows(1).agents.map("{text}", model=OpenAIModel("standin", base_url=other.url))
    finally:
        other.close()
    assert len(other.requests) == 1


def test_limits_keys_and_other_columns_are_no_part_of_the_identity(server):
    rows(2).agents.map("{text}")
    model = OpenAIModel("standin", api_key="another", max_tokens=9, timeout=5, rpm=60, price=(1, 1))
    limits = {"max_concurrency": 1, "max_runtime_seconds": 9, "max_cost": 1, "prefix": "p_"}
    job = rows(2).assign(extra=1).agents.map("{text}", model=model, **limits).agents.job
    assert (job.progress.reused, job.usage.cost, len(server.requests)) == (2, 0, 2)


def test_raising_the_output_limit_runs_only_the_truncated_row(server):
    cut = Say("", finish="length")
    server.script = lambda s: cut if s.prompt == "ROW-1" and s.body["max_tokens"] < 50 else None
    with pytest.warns(nbagents.AgentsWarning, match="truncated"):
        rows(2).agents.map("{text}", model=OpenAIModel("m", max_tokens=5))
    out = rows(2).agents.map("{text}", model=OpenAIModel("m", max_tokens=500))
    assert server.prompts[2:] == ["ROW-1"]
    assert out.result.tolist() == ["ROW-0", "ROW-1"]


def test_a_shuffled_frame_from_parquet_in_another_process_sends_nothing(server):
    frame = rows(6).assign(tags=[["a", "b"]] * 6, n=[1.5, None] * 3, day=pd.Timestamp("2026-01-02"))
    frame.agents.map("Label it").sample(frac=1, random_state=1).to_parquet("out.parquet")
    printed = run_python(
        """
        out = pd.read_parquet("out.parquet").agents.map("Label it")
        print((out.result == out.text).all(), out.agents.job.progress.reused)
        """,
        fresh=True,
    )
    assert (printed, len(server.requests)) == ("True 6\n", 6)


def test_equal_tasks_are_asked_once_unless_reuse_is_off_and_the_newest_answer_wins(server):
    numbers = itertools.count()
    server.script = lambda seen: f"answer {next(numbers)}"
    frame = pd.DataFrame({"t": ["a"] * 3})
    assert set(frame.agents.map("{t}").result) == {"answer 0"}
    afresh = frame.agents.map("{t}", reuse=False, max_concurrency=1)
    assert afresh.result.tolist() == ["answer 1", "answer 2", "answer 3"]
    assert set(frame.agents.map("{t}").result) == {"answer 3"}


def test_equal_rows_with_tools_each_run_and_each_keep_their_answer():
    numbers = itertools.count()
    model = ScriptedModel(lambda turn: {"n": next(numbers)})
    frame = pd.DataFrame({"t": ["a"] * 3})
    once, twice = (frame.agents.map("{t}", tools=[count], model=model) for _ in range(2))
    assert sorted(once.n) == [0, 1, 2]
    assert twice.n.tolist() == once.n.tolist()


def test_answers_go_with_the_job_that_bought_them_and_with_no_other(server):
    first, second = (rows(2).agents.map("{text}").agents.job for _ in range(2))
    second.delete()
    rows(2).agents.map("{text}")
    assert len(server.requests) == 2
    first.delete()
    rows(2).agents.map("{text}")
    assert len(server.requests) == 4


def test_a_row_runs_again_when_a_file_that_it_names_has_changed(folder):
    for name in "ab":
        (folder / f"{name}.txt").write_text("one")
    (folder / "other").write_text("one")
    model = ScriptedModel([call("read_file", path="other"), {"ok": True}])
    frame = pd.DataFrame({"name": ["a", "b"]})
    frame.agents.map("Audit {name}.txt.", role="explorer", model=model)
    (folder / "b.txt").write_text("two")
    frame.agents.map("Audit {name}.txt.", role="explorer", model=model)
    assert [turn.prompt for turn in model.turns[4:]] == ["Audit b.txt."] * 2


def test_equal_rows_at_a_temperature_are_each_asked_and_keep_their_answers(server):
    server.script = lambda seen: f"draw {seen.attempt}"
    model = nbagents.OpenAIModel("standin", temperature=0.7)

    def draws(count):
        return pd.DataFrame({"t": ["a"] * count}).agents.map("{t}", model=model).result.tolist()

    first = draws(3)
    assert sorted(first) == ["draw 1", "draw 2", "draw 3"]
    assert pd.DataFrame({"t": ["a"] * 5}).agents.pilot("{t}", model=model, n=0).remaining == 2
    assert draws(4) == [*first, "draw 4"]


@pytest.mark.parametrize("value", ["sometimes", "False", None, 2])
def test_an_unknown_value_of_a_switch_is_refused(server, value):
    for refused in (
        lambda: rows(1).agents.map("{text}", reuse=value),
        lambda: nbagents.tool(approval=value),
        lambda: nbagents.Workspace(progress=value),
    ):
        with pytest.raises(nbagents.AgentsError, match="must be True or False"):
            refused()
