"""A verb of several jobs has one view, in a real kernel and under nbclient."""

import asyncio
import re

import nbformat
import pytest
from nbclient import NotebookClient
from support.frontend import WIDGET, words
from support.server import Say

pytest_plugins = ["support.kernel"]

SETUP = """
import pandas as pd, nbagents
df = pd.DataFrame({"text": [f"ROW-{n}" for n in range(5)], "ok": True})
lamps = pd.DataFrame({"text": [f"ROW-{n} lamp" for n in range(9)]})
dear = {"model": nbagents.OpenAIModel("standin", price=(10, 0)), "max_cost": 50}
"""
EVALUATE = """df.agents.evaluate(
    {name: name + " {text}" for name in "ABC"}, truth="ok", output_schema={"ok": bool}, **dear
)"""
CALLS = {
    "evaluate": EVALUATE,
    "match": "df.agents.match(lamps, 'Same?', on='text', candidates=2, **dear)",
    "dedupe": "df.agents.dedupe('Same?', on='text', embedder='text-embedding-3-small', **dear)",
    "reduce": "df.agents.reduce('Sum up {text}', output_schema={'ok': bool}, **dear)",
    "discover": "df.agents.discover('Topic? {text}', classes=1, **dear)",
}


def answer(seen):
    """Answer any verb's request, for a cent."""
    known = {
        "ok": True,
        "pick": [] if "numbers" in seen.prompt else "none",
        "summary": "Rows [row-1]",
        "citations": ["row-1"],
        "topic": "rows",
        "classes": [{"name": "rows", "description": "Rows"}],
        "class": "rows",
    }
    form = seen.body.get("response_format", {}).get("json_schema") or seen.body["text"]["format"]
    return Say({name: known[name] for name in form["schema"]["properties"]}, tokens=(1000, 0))


@pytest.fixture
def held(server):
    """The starts of the prompts that are kept waiting."""
    starts = set()

    async def script(seen):
        while seen.prompt.startswith(tuple(starts)):
            await asyncio.sleep(0.01)
        return answer(seen)

    server.script = script
    return starts


@pytest.fixture
def page(page, held):
    page.run(SETUP)
    return page


def click(page, button):
    page._send(button, wait=False, method="custom", content={"event": "click"})


def test_one_dashboard_moves_from_step_to_step_and_adds_up_the_cost(page, held):
    held |= {"A ROW-4", "B ROW-4"}
    cell = page.start(f"out = {EVALUATE}")
    page.sees("Step 1 All steps so far: 4,000 tokens · $0.04 of $50.00")
    root = page.root
    held.remove("A ROW-4")
    page.sees("4,000 tokens · $0.04 · standin Step 2 All steps so far: 9,000 tokens · $0.09 of")
    page.pick("running")
    page.sees("B ROW-4")
    page.until(lambda: "Step 2 All steps so far" in cell.summary)
    held.clear()
    page.finish(cell)
    assert (page.root, [WIDGET in bundle for bundle in cell.displays]) == (root, [False, True])
    for shown in (page.text(), cell.summary):
        assert re.search(r"^completed .* Step 3 All 3 steps: 15,000 tokens · \$0.15", shown)
    assert "B ROW-4" in cell.summary  # What was being read is kept.
    assert "Cancel" not in page.buttons()


def test_a_cancel_pressed_as_a_step_ends_stops_the_call_once_and_the_next_call_is_apart(
    page, held, server
):
    held |= {"A", "B"}
    first = page.start(EVALUATE)
    page.sees("Step 1")
    cancel = page.find(description="Cancel")
    held.remove("A")
    page.sees("Step 2")
    click(page, cancel)
    assert page.finish(first, "error").reply["ename"] == "JobError"
    assert re.search("^cancelled .* 5 pending .* Step 2 All 2 steps", saved := first.summary)
    assert page.buttons()[:2] == ["Resume", "Close"]
    assert not any(prompt.startswith("C") for prompt in server.prompts)

    page.recover()
    second = page.start(f"out = {EVALUATE}")
    page.sees("Step 2 All steps so far")
    click(page, cancel)
    page.search("ash")
    held.clear()
    total = r"All 3 steps: .* \$0.10 (\+ \S+ reserved )?\(and \$0.05 in earlier calls\) of \$50"
    assert re.search(f"^completed .* {total}", page.finish(second).summary)
    assert [WIDGET in bundle for bundle in second.displays] == [False, True]
    assert first.summary.strip() == saved.strip()


def test_a_cancel_between_two_steps_stops_the_next(page, held, folder):
    held.add("B")
    cell = page.start(f"""
import importlib, os, time
from unittest import mock
verb = importlib.import_module("nbagents._verbs.evaluate.evaluate")
def slowly(*given, score=verb.Answers.of):
    while not os.path.exists("go"):
        time.sleep(0.01)
    return score(*given)
with mock.patch.object(verb.Answers, "of", slowly):
    {EVALUATE}
""")
    page.sees("between two steps")
    assert "Close" not in page.buttons()
    page.click("Cancel", wait=False)
    (folder / "go").touch()
    assert page.finish(cell, "error").reply["ename"] == "JobError"
    assert re.search("^cancelled .* Step 2", cell.summary)


def test_an_interrupt_leaves_the_step_paused_with_its_buttons(page, held):
    held.add("B")
    cell = page.start(EVALUATE)
    page.until(lambda: re.search("5 running .* Step 2", page.text()))
    page.manager.interrupt_kernel()
    assert page.finish(cell, "error").reply["ename"] == "KeyboardInterrupt"
    assert cell.summary.startswith("paused")
    held.clear()
    page.click("Resume")
    page.until(lambda: re.search(r"^completed .* All 2 steps: .* \$0.10", page.text()))


def test_match_ends_on_the_job_whose_rows_can_be_corrected(page):
    cell = page.run(f"print({CALLS['match']}.agents.job.id[:8])")
    assert re.search(f"job {cell.printed.strip()} .* Step 1 All 2 steps", page.text())


def test_each_verb_shows_one_dashboard_and_folds_it_if_its_result_is_elsewhere(page, server):
    def side(call):
        cell = page.run(f"out = {call}")
        assert sum(WIDGET in bundle for bundle in cell.displays) == 1, call
        assert len(re.findall(r"job \w{8} ", cell.summary)) == 1, cell.summary
        return page.models[page.find(_options_labels=["Results", "Agents", "Fold"])]["index"]

    assert [name for name, call in CALLS.items() if side(call) != 2] == ["match", "dedupe"]
    server.script = None
    page.run("from nbagents.testing import ScriptedModel as Judge")
    assert side("lamps.agents.rank('Best?', model=Judge(lambda turn: sorted(turn.rows)))") == 2
    assert side("df.agents.filter('Lit? {text}')") == side("df.agents.pilot('{text}', n=2)") == 0


def test_under_nbclient_each_call_saves_one_summary(server, held):
    cells = [SETUP, *(f"out = {call}" for call in [*CALLS.values(), EVALUATE])]
    cells.append("print(sorted(nbagents.jobs().cost.round(2).tolist()))")
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)])
    NotebookClient(notebook).execute()
    totals = []
    for cell in notebook.cells[1:-1]:
        [bundle] = [output.data for output in cell.outputs if "data" in output]
        found = re.search(r"^completed .* All (\d) steps: .*? \$(\S+)", words(bundle["text/html"]))
        totals.append((int(found[1]), round(float(found[2]), 2)))
    assert totals == [(3, 0.15), (2, 0.1), (2, 0.05), (2, 0.02), (3, 0.11), (3, 0)]
    assert notebook.cells[-1].outputs[0].text == f"{sorted(cost for _, cost in totals[:5])}\n"
