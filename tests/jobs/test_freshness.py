"""``max_age=``, ``job.retry(items)``, what changed, and equal rows whose tools only read."""

import datetime as dt
import threading
import time

import ipywidgets
import pandas as pd
import pytest
from support.frontend import within, words
from support.server import calls, error, reports

import nbagents
from nbagents import AgentsError, AgentsWarning, Sourced
from nbagents._ui.controls import Controls
from nbagents._ui.dashboard.review.view import Review
from nbagents._ui.widgets import Widgets

FIRMS = pd.DataFrame({"name": ["Acme", "Bolt", "Cog", "Acme"]})
DAY = pd.Timedelta(days=1)


class World:
    """A provider whose answers change. It refuses the firms that are ``broken``."""

    def __init__(self, server):
        self.staff, self.broken, self._server = {"Acme": 1, "Bolt": 2, "Cog": 3}, set(), server
        server.script = self

    def __call__(self, seen):
        name = next(name for name in self.staff if name in seen.prompt)
        if name in self.broken:
            return error(400, code="content_filter")
        return {"staff": self.staff[name]}

    def asked(self):
        """Return the firms that were asked about since the last time."""
        prompts, self._server.requests[:] = self._server.prompts, []
        return sorted(name for prompt in prompts for name in self.staff if name in prompt)


@pytest.fixture
def world(server):
    return World(server)


def staff(frame=FIRMS, **options):
    out = frame.agents.map("{name}", output_schema={"staff": int}, **options)
    return out if isinstance(out, pd.DataFrame) else pd.read_parquet(options["into"])


def days_ago(days, frame=FIRMS, run=staff):
    """Leave the store with answers that a model gave so long ago."""
    now = time.time
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "time", lambda: now() - (days * DAY).total_seconds())
        run(frame)


def ages(out):
    return ((pd.Timestamp.now("UTC") - out.result_time) // DAY).tolist()


streamed_too = pytest.mark.parametrize("more", [{}, {"into": "out.parquet"}], ids=["frame", "into"])


@streamed_too
def test_only_older_answers_are_asked_again_and_a_failed_refresh_keeps_the_old_one(world, more):
    days_ago(100, FIRMS[:2])
    days_ago(10, FIRMS[2:3])
    world.asked()
    assert ages(staff(max_age="1 year", **more)) == [100, 100, 10, 100]
    assert world.asked() == []

    world.staff, world.broken = {"Acme": 11, "Bolt": 22, "Cog": 33}, {"Bolt"}
    with pytest.warns(AgentsWarning, match="1 of 4 rows failed"):
        out = staff(max_age="90 days", **more)
    assert world.asked() == ["Acme", "Bolt"]
    assert (out.staff.tolist(), ages(out)) == ([11, 2, 3, 11], [0, 100, 10, 0])
    assert out.result_status.tolist() == ["completed", "failed", "completed", "completed"]
    job = nbagents.job(nbagents.jobs().id[0])
    assert job.compare().flipped[["staff_a", "staff_b"]].values.tolist() == [[11, 1]] * 2

    world.broken = set()
    nbagents.prune()
    out = staff(max_age=dt.timedelta(days=90), **more)
    assert (out.staff.tolist(), ages(out), world.asked()) == (
        [11, 22, 3, 11],
        [0, 0, 10, 0],
        ["Bolt"],
    )


def test_an_old_answer_stays_in_exports_and_saved_answers_and_is_no_correction(world):
    days_ago(100)
    world.broken = {"Bolt"}
    with pytest.warns(AgentsWarning, match="1 of those rows still show their earlier answer"):
        job = staff(max_age="30 days").agents.job
    for path in (job.to_csv("all.csv"), job.export("handout.xlsx")):
        back = pd.read_csv(path) if path.suffix == ".csv" else pd.read_excel(path)
        assert back.staff.tolist() == [1, 2, 3, 1]
        assert ages(back.assign(result_time=pd.to_datetime(back.result_time, utc=True)))[:2] == [
            0,
            100,
        ]
    job.correct(back.set_index("item_id"))
    assert "result_corrected" not in job.to_frame()
    job.save_answers("now.jsonl")
    nbagents.configure(store="elsewhere", progress=False)
    nbagents.load_answers("now.jsonl")
    assert ages(staff(max_age="1 year", reuse="only")) == [0, 100, 0, 0]
    with pytest.raises(AgentsError, match=r"1 of 4 rows .* older than max_age"):
        staff(max_age="30 days", reuse="only")


def test_a_paused_refresh_shows_the_old_answers_and_goes_on(world):
    def priced(frame=FIRMS, **options):
        return staff(frame, model=nbagents.OpenAIModel("m", price=(1, 1)), **options)

    days_ago(100, run=priced)
    with pytest.warns(AgentsWarning, match="pending"):
        out = priced(max_age="30 days", max_cost=0)
    assert (out.staff.tolist(), ages(out)) == ([1, 2, 3, 1], [100] * 4)
    assert ages(out.agents.job.resume(max_cost=1).result()) == [0] * 4


def test_a_correction_outlasts_a_refresh_and_a_retry(world):
    staff().agents.job.correct("row-2", staff=20)
    world.staff["Bolt"] = 22
    out = staff(max_age="0 s")
    assert (out.staff[1], out.result_json[1]) == (20, '{"staff":22}')
    assert out.agents.job.retry("row-2").result().staff[1] == 20


def test_the_time_is_no_input_and_goes_with_its_answers(world):
    def whole_rows(frame, **options):
        return frame.agents.map("How many?", output_schema={"staff": int}, **options)

    out = whole_rows(FIRMS, max_age="1 day")
    out.to_csv("out.csv", index=False)
    world.asked()
    pd.testing.assert_frame_equal(whole_rows(out, max_age="1 day"), out)
    assert list(whole_rows(pd.read_csv("out.csv"))) == list(out.drop(columns="result_time"))
    assert world.asked() == []
    with pytest.warns(AgentsWarning, match="Your column 'result_time' is kept"):
        out = staff(FIRMS.assign(result_time="noon"), max_age="1 day")
    assert (out.result_time[0], out.result_result_time.notna().all()) == ("noon", True)


@pytest.mark.parametrize("resumed", [False, True])
def test_an_old_tool_result_of_an_unfinished_row_is_not_used(server, resumed):
    looked = []

    @nbagents.tool(version=1)
    def look_up() -> int:
        """Count the staff."""
        looked.append(1)
        return len(looked)

    def script(seen):
        if seen.tool_results and len(server.requests) == 2:
            return error(429, "You exceeded your quota.", code="insufficient_quota")
        return (
            reports({"staff": int(seen.tool_results[0])}) if seen.tool_results else calls("look_up")
        )

    server.script = script
    with pytest.warns(AgentsWarning, match=r"To go on, use job.resume"):
        job = staff(FIRMS[:1], tools=[look_up], max_age=0).agents.job
    out = job.resume().result() if resumed else staff(FIRMS[:1], tools=[look_up], max_age="0 s")
    assert out.staff[0] == 2
    assert len(server.requests) == 3  # The reply that called the tool was not paid for again.


@pytest.mark.parametrize("age", ["3m", "soon", -1, True, pd.NaT])
def test_an_age_without_one_meaning_is_refused(age, server):
    with pytest.raises(AgentsError, match="max_age must be a number of days"):
        staff(max_age=age)


@streamed_too
@pytest.mark.parametrize("reuse", [True, False])
def test_retry_asks_the_chosen_rows_again_and_those_that_share_their_answer(world, more, reuse):
    job = FIRMS.agents.submit("{name}", output_schema={"staff": int}, reuse=reuse, **more)
    job.result()
    world.asked()
    world.staff, world.broken = {"Acme": 11, "Bolt": 22, "Cog": 33}, {"Bolt"}
    with pytest.warns(AgentsWarning, match="1 of 4 rows failed"):
        job.retry(["row-1", "row-2"]).result()
    out = pd.read_parquet(more["into"]) if more else job.to_frame()
    assert (world.asked(), out.staff.tolist()) == (["Acme", "Bolt"], [11, 2, 3, 11 if reuse else 1])
    assert job.compare().flipped.index.tolist() == ["row-1", "row-4"][: 1 + reuse]
    world.broken = set()
    job.retry().result()
    job.retry(job.to_frame().name == "Cog").result()
    assert (world.asked(), job.to_frame().staff.tolist()[:3]) == (["Bolt", "Cog"], [11, 22, 33])
    if reuse:
        assert (staff().staff.tolist(), world.asked()) == ([11, 22, 33, 11], [])


def test_the_same_call_finishes_a_retry_that_was_cancelled(world, server):
    job = staff().agents.job
    server.script, gate = lambda seen: gate.wait() and None, threading.Event()
    assert job.retry("row-3").cancel().to_frame().staff.tolist() == [1, 2, 3, 1]
    gate.set()
    server.script, world.staff["Cog"] = world, 33
    assert staff().staff.tolist() == [1, 2, 33, 1]


def test_retry_refuses_rows_that_it_cannot_place(world):
    out = staff()
    world.asked()
    for items, cause in [
        (["row-1", "row-9"], "no item 'row-9'"),
        (out.sort_values("name").staff > 1, "every row of the job"),
        ([True, False], "every row of the job"),
        (out[:2], "item ids, or booleans"),
    ]:
        with pytest.raises(AgentsError, match=cause):
            out.agents.job.retry(items)
    moved = out.sort_values("name", ignore_index=True)
    with pytest.raises(AgentsError, match="every row of the job"):
        moved.agents.job.retry(moved.name == "Cog")
    out.agents.job.retry([]).retry(out.staff > 9).result()
    assert world.asked() == []


@pytest.mark.parametrize(
    ("options", "agents"),
    [({"cache": True}, 3), ({}, 12), ({"cache": True, "approval": True}, 12)],
    ids=str,
)
def test_equal_rows_share_an_agent_only_if_its_tools_only_read(server, options, agents):
    @nbagents.tool(**options)
    def look_up(name: str) -> str:
        """Look a firm up."""
        return f"{name} employs 17 people."

    answer = {"staff": {"value": 17, "quote": "employs 17 people", "source": "look_up"}}
    server.script = lambda s: reports(answer) if s.tool_results else calls("look_up", name=s.prompt)
    nbagents.configure(progress=False, approval=lambda request: True)
    frame = pd.DataFrame({"name": ["Acme", "Bolt", "Cog"] * 4})
    out = frame.agents.map("{name}", output_schema={"staff": Sourced[int]}, tools=[look_up])
    assert (out.staff.tolist(), len(server.requests)) == ([17] * 12, 2 * agents)


@streamed_too
def test_the_dashboard_marks_the_old_answer_of_a_failed_refresh(world, more):
    days_ago(100)
    world.broken = {"Bolt"}
    job = FIRMS.agents.submit("{name}", output_schema={"staff": int}, max_age="30 days", **more)
    with pytest.warns(AgentsWarning, match="1 of 4 rows failed"):
        job.result()
    review = Review(Widgets(lambda action: action()), Controls(job._job), lambda *_: None)
    review.follow_corrections()
    assert "Bolt old: 2" in words(
        "".join(part.value for part in within(review.widget, ipywidgets.HTML))
    )


@pytest.mark.parametrize("columns", [slice(None), ["item_id", "staff"]], ids=["whole", "cut"])
@pytest.mark.parametrize("how", ["retry", "max_age"])
def test_a_sheet_from_before_rows_were_asked_again_does_not_undo_that(world, how, columns):
    (job := staff().agents.job).export("sheet.csv")
    for count in (22, 222) if how == "retry" else (222,):
        world.staff["Bolt"] = count
        job = (job.retry("row-2").result() if how == "retry" else staff(max_age=0)).agents.job
    sheet = pd.read_csv("sheet.csv").loc[:, columns]
    sheet.loc[2, "staff"] = 30
    with pytest.warns(AgentsWarning, match="1 rows have been asked again.*'row-2'"):
        job.correct(sheet)
    assert job.to_frame().staff.tolist() == [1, 222, 30, 1]
    job.correct(pd.DataFrame({"staff": [2]}, index=["row-2"]))
    assert job.to_frame().staff.tolist() == [1, 2, 30, 1]


@pytest.mark.parametrize("between", [(), ("map",), ("map", "prune")], ids=str)
def test_a_later_map_reads_no_outdated_answer_unless_it_is_corrected(world, server, between):
    staff()
    world.broken = {"Bolt", "Cog"}
    with pytest.warns(AgentsWarning, match="2 of 4 rows failed"):
        job = staff(max_age=0).agents.job
    job.correct("row-3", staff=3)
    server.script, out = lambda seen: {"big": True}, job.to_frame()
    if between:
        out = out.agents.map("Is {name} big?", output_schema={"big": bool})
    if "prune" in between:
        assert job.id in nbagents.prune().id.tolist()
    with pytest.warns(AgentsWarning, match="1 of 4 rows failed"):
        out = out.agents.map("Is {staff} many?")
    assert out.result_status.tolist() == ["completed", "failed", "completed", "completed"]


def test_a_vote_that_takes_earlier_samples_is_as_old_as_they_are(server):
    def vote(frame=FIRMS, samples=3, **options):
        return frame.agents.map("{name}", output_schema={"big": bool}, samples=samples, **options)

    days_ago(100, run=vote)
    assert (ages(vote(samples=2, max_age="1 year")), len(server.requests)) == ([100] * 4, 9)
    assert (ages(vote(samples=2, max_age="90 days")), len(server.requests)) == ([0] * 4, 15)
