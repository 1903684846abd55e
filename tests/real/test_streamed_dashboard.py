"""The dashboard of a job that has ``into=``, in a real kernel."""

import re
import threading

import pandas as pd
import pytest
from support.server import Say, calls, error, gated, reports

import nbagents

pytest_plugins = ["support.kernel"]

SETUP = """
import gc, warnings
from nbagents._jobs import registry
from nbagents._jobs.streaming import parts
warnings.simplefilter("ignore")
parts.FIRST_ROWS = 4
def triage(size, verb="map", ask="Team? {body}", **options):
    if not os.path.exists(path := f"{size}.parquet"):
        pd.DataFrame({"body": [f"Straße #{n}." for n in range(size)]}).to_parquet(path)
    schema = {"team": ["even", "odd"], "score": int}
    options = {"output_schema": schema, "into": "out.parquet"} | options
    return getattr(nbagents.table(path), verb)(ask, **options)
"""
DOLLAR = "model=nbagents.OpenAIModel('standin', price=(0, 1_000_000), max_tokens=1)"


def number(seen):
    return int(re.search(r"#(\d+)", seen.prompt)[1])


def parity(seen):
    n = number(seen)
    return Say({"team": ["even", "odd"][n % 2], "score": -n}, tokens=(10, 1))


def refusing(*numbers):
    def script(seen):
        refused = number(seen) in numbers
        return error(400, "refused", code="content_filter") if refused else parity(seen)

    return script


@pytest.fixture
def board(page, server):
    server.script = parity
    page.run(SETUP)
    return page


def press(page, label):
    """Click a bar of a chart, or a line of the table."""

    def place():
        for widget, state in page.widgets():
            for at, name in enumerate(state.get("_options_labels", ())):
                if name.startswith(label):
                    return widget, at

    widget, at = page.until(place)
    page.set(widget, index=at)


def items(page):
    [table] = (s["value"] for _, s in page.widgets() if "Item</th>" in str(s.get("value")))
    return [int(n) for n in re.findall(r"row-(\d+)", table)]


def test_all_rows_are_counted_paged_filtered_and_corrected(board, server):
    board.run("triage(6)")
    server.script = refusing(7, 20)
    cell = board.run("job = triage(25)")
    assert len(cell.displays) == 2
    board.sees("even 12 odd 11")
    assert "even 12 odd 11" in cell.summary
    assert re.search(r"Rows For example .* 2 row-8: .* Latest rows .* Straße #", cell.summary)
    assert re.search(r"were written to \S+out.parquet", cell.summary)
    assert "conversation" not in board.text()
    board.click("Next page")
    board.click("Next page")
    assert items(board) == [21, 22, 23, 24, 25]
    board.set(board.find(description="Page"), value=2)
    assert items(board) == list(range(11, 21))
    for title in ("Item", "Input"):
        press(board, f"Sort by {title}")
        assert items(board) == list(range(1, 11))
        assert re.search(r"row-8 Straße #7. content_filter: .* row-9", board.text())
        press(board, f"Sort by {title}")
        assert items(board) == list(range(25, 15, -1))
    press(board, "Sort by Input")
    press(board, "odd")
    assert items(board) == [2, 4, 6, 10, 12, 14, 16, 18, 20, 22]
    press(board, "Sort by score")
    assert items(board)[:2] == [24, 22]
    board.type("Search the rows", "STRASSE #1")
    assert items(board) == [20, 18, 16, 14, 12, 2]

    press(board, "Open line 6")
    board.sees("Reused from job")
    board.run("from nbagents._ui.dashboard import streamed_tally as t; t._WAIT_SECONDS = 0")
    board.set(board.find(description="team"), index=0)
    board.click("Save correction")
    board.sees("even 13 odd 10")
    board.until(lambda: "being read" not in board.text())
    assert "to_frame" not in board.text()
    press(board, "even")
    assert items(board) == [19, 17, 15, 13, 11, 2]
    board.click("All rows")
    press(board, "content_filter")
    assert items(board) == [8, 21]

    server.script = parity
    board.click("Retry failed")
    board.sees("The new one is in")
    board.sees("even 14 odd 11")
    assert pd.read_parquet("out.parquet").team.value_counts().tolist() == [14, 11]


def test_a_row_that_ends_late_takes_its_place_in_a_filtered_list(board, server):
    late = gated(gate := threading.Event(), parity)
    server.script = lambda seen: (late if number(seen) == 2 else parity)(seen)
    board.run("job = triage(9, 'submit')")
    board.sees("even 4 odd 4")
    press(board, "even")
    assert items(board) == [1, 5, 7, 9]
    gate.set()
    board.sees("1–5 of 5")
    assert items(board) == [1, 3, 5, 7, 9]


def test_a_row_opens_its_agent_in_a_part_that_was_let_go(board, server):
    board.run("job = triage(28, max_concurrency=1)")
    board.sees("agents in the latest rows")
    held = "print([j.state.name for j in registry.alive() if j.state.info.group == job.id])"
    board.run("gc.collect()")
    names = board.run(held).printed
    assert "from row 13:" in names
    assert "from row 1:" not in names
    assert "row-28" in board.search("row-28")[0]
    press(board, "Open line 2")
    board.click("Its agent")
    server.script = lambda seen: "Because it is odd."
    board.type("Send a follow-up to this agent", "Why?")
    board.click("Send")
    board.sees("Because it is odd.")
    assert "Straße #1." in server.requests[-1].prompt


def test_approvals_cancel_and_a_resume_under_a_cap(board, server):
    def refunds(seen):
        if number(seen) != 5:
            return reports({"team": "odd", "score": 1})
        return (
            reports({"team": "even", "score": 0})
            if seen.tool_results
            else calls("refund", order="5")
        )

    server.script = refunds
    cell = board.start("job = triage(14, tools=[refund])")
    board.sees("Approval needed")
    board.sees("even 0 odd 13")
    assert board.buttons().count("Approve") == 1
    press(board, "even")
    board.click("Open agent")
    board.sees("called refund")
    board.click("Approve")
    board.finish(cell)
    board.sees("1–1 of 1 · team: even")

    server.script = gated(gate := threading.Event(), parity)
    cell = board.start(f"job = triage(9, ask='Again {{body}}', max_cost=50, {DOLLAR})")
    board.sees("9 live")
    board.click("Cancel")
    board.finish(cell)
    gate.set()
    board.sees("once every row has ended")
    board.set(board.find(description="Cap, $"), value="40")
    board.click("Resume")
    board.sees("were written to")
    assert "of $40.00" in board.text()
    assert pd.read_parquet("out.parquet").score.tolist() == [-n for n in range(9)]


def test_resume_writes_an_output_that_could_not_be_written(board, server, folder):
    server.script = gated(gate := threading.Event(), parity)
    board.run(f"job = triage(3, 'submit', max_cost=3, {DOLLAR})")
    (folder / "out.parquet" / "taken").mkdir(parents=True)
    gate.set()
    board.find(description="Resume")
    (folder / "out.parquet" / "taken").rmdir()
    (folder / "out.parquet").rmdir()
    board.click("Resume")
    board.sees("were written to")
    assert len(pd.read_parquet("out.parquet")) == len(server.requests) == 3


def test_the_batches_of_its_parts_show(board, server):
    server.batches.hold = True
    board.run("job = triage(6, 'submit', model=nbagents.OpenAIModel('standin', batch=True))")
    board.sees("Batch 1 from row 5: in progress, 0 of 2 answered")
    board.sees("Batch 1 from row 1: in progress")
    assert "2 batches in progress (0/6" in board.run("job.show()").displays[0]["text/plain"]
    board.click("Cancel")
    board.find(description="Resume")


def test_flipped_rows_open_in_it(board, server):
    board.run("first = triage(6)")
    server.script = lambda seen: {"team": "odd", "score": -number(seen)}
    board.run("first.compare(triage(6, ask='Again {body}', into='two.parquet')).review()")
    board.sees("flipped between runs")
    assert items(board) == [1, 3, 5]
    audit = "nbagents.table('out.parquet').audit('team', n=3).review()"
    assert "has into=" in board.finish(board.start(audit), "error").reply["evalue"]


def test_another_process_shows_the_totals_and_reads_no_source(board, server, folder, capsys):
    server.script = refusing(1)
    pd.DataFrame({"body": [f"#{n}" for n in range(5)]}).to_parquet("in.parquet")
    with pytest.warns(nbagents.AgentsWarning):
        job_id = nbagents.table("in.parquet").map("{body}", into="out.parquet").id
    (folder / "in.parquet").unlink()
    board.run(f"nbagents.job({job_id!r}).show()")
    board.sees("has not read the rows")
    shown = board.text()
    assert re.search(r"4 completed 0 reused 1 failed .*out.parquet.* 1 row-2: ", shown)
    assert board.entries() == []
    nbagents.job(job_id).show()
    assert capsys.readouterr().out.endswith("out.parquet.\n")
