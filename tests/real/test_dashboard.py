"""The dashboard in JupyterLab and Chromium, while ``map`` blocks its cell."""

import asyncio
import os
import re
import signal

import nbformat
import pytest
from playwright.sync_api import expect
from support.server import Say, calls, error, reports

pytest_plugins = ["support.lab"]
pytestmark = [pytest.mark.timeout(600), pytest.mark.xdist_group("browser")]

FRAME = "df = pd.DataFrame({'text': [f'ROW-{n}' for n in range(60)]})"
MAP = "out = df.agents.map('{text}', output_schema={'ok': bool}, max_concurrency=4)"
GREEN, GREY = "rgb(45, 161, 96)", "rgb(145, 152, 161)"
MARKUP = "<img src=x onerror='window.hit=1'><script>window.hit=1</script> $1 and $2"


class Gate:
    """Answers the rows below ``limit``, and keeps the others waiting."""

    def __init__(self, limit):
        self.limit = limit

    async def __call__(self, seen):
        while int(seen.prompt.removeprefix("ROW-")) >= self.limit:
            await asyncio.sleep(0.01)


def button(view, name):
    return view.get_by_role("button", name=name, exact=True)


def shows(view, text):
    """Wait for text that a person can see."""
    pattern = re.compile(r"\s+".join(map(re.escape, text.split())))
    expect(view).to_contain_text(pattern, use_inner_text=True)


def height(part):
    return part.bounding_box()["height"]


def dot(entry):
    return entry.evaluate("label => getComputedStyle(label, '::before').backgroundColor")


def test_search_pick_cancel_save_reopen_and_resume(lab, server):
    gate = server.script = Gate(0)
    lab.page.set_viewport_size({"width": 1366, "height": 768})
    lab.open(FRAME, MAP, "print('then', out.result_status.eq('completed').sum())")
    lab.run_all()
    view = lab.output(1)
    board, search = view.locator(".nba-live"), view.get_by_placeholder("Find")
    transcript = view.locator(".nba-live .nba-transcript")
    shows(view, "s elapsed · no row has ended yet")
    gate.limit = 30
    expect(view).to_contain_text("30 completed 0 reused 0 failed 4 running 26 pending")
    expect(search).to_be_hidden()
    assert height(board) - height(view.locator(".nba-results")) <= 140
    lab.turn_to("Fold", 1)
    shows(view, "30/60")
    assert height(board) < 50
    shows(view, "4 live")

    entries = lab.agents(1)
    expect(view.locator(".nba-results")).to_be_hidden()
    assert height(board) <= 540
    search.fill("running")
    expect(entries).to_have_count(4)
    entries.filter(has_text="row-31").click()
    expect(transcript).to_contain_text("ROW-30")
    expect(transcript).not_to_contain_text("completed")
    assert dot(entries.first) == GREEN
    gate.limit = 31
    expect(transcript).to_contain_text("completed")

    search.fill("birch")
    expect(entries).to_have_text([re.compile(r"• Birch \[default\] \(\w{8}…\)\s+completed")])
    assert dot(entries.first) == GREY
    entries.first.click()
    expect(transcript).to_contain_text("Birch spawned")

    search.fill("")
    expect(entries).to_have_count(35)
    scroller = view.locator(".nba-picker .nba-scroll")
    scroller.evaluate("box => box.scrollTop = 300")
    gate.limit = 35
    expect(entries).to_have_count(39)
    assert scroller.evaluate("box => box.scrollTop") == 300
    expect(view.locator(".nba-chosen")).to_contain_text("Birch")

    expect(lab.output(2)).to_be_empty()
    button(view, "Cancel").click()
    expect(lab.output(2)).to_contain_text("then 35")
    expect(transcript).to_contain_text("Birch spawned")  # What was being read stays on view.
    expect(button(view, "Resume")).to_be_visible()
    assert "25</b> pending" in lab.save().cells[1].outputs[0].data["text/html"]

    lab.restart()
    lab.reload()
    expect(view.get_by_text("model not found")).to_have_count(1)
    expect(view.get_by_text("model not found")).to_be_hidden()
    shows(view, "35 completed 0 reused 0 failed 25 pending")
    button(view, "Open dashboard").click()
    expect(lab.agents(2).first).to_be_visible()
    shows(lab.output(2), "39 agents, 0 live")
    gate.limit = 60
    button(lab.output(2), "Resume").click()
    shows(lab.output(2), "60 completed")
    shows(lab.output(2), ".to_frame()")


def test_interrupt_run_again_reload_and_go_on(lab, server):
    gate = server.script = Gate(2)
    batch = "df[:1].agents.map('A {text}', model=nbagents.OpenAIModel('standin', batch=True))"
    lab.open(FRAME, MAP, batch)
    lab.run_all()
    view = lab.output(1)
    expect(view).to_contain_text("2 completed 0 reused 0 failed 4 running")
    lab.interrupt()
    expect(view).to_contain_text("KeyboardInterrupt")
    expect(view.locator(".nba-live .nba-pill").first).to_have_text("paused")

    gate.limit = 5
    lab.run(1)
    expect(view).to_contain_text("3 completed 2 reused 0 failed 4 running")
    saved = lab.save()
    saved.cells[0].source += " "  # Its signature no longer holds, so it is not trusted.
    nbformat.write(saved, lab.path)
    lab.reload()
    shows(view, "may still be at work and spending")
    expect(view.locator(".nba-live")).to_have_count(0)
    assert not re.search("lost|disconnected", view.inner_text())
    saved.cells[0].source = FRAME
    nbformat.write(saved, lab.path)
    lab.reload()
    entries = lab.agents(1)
    view.get_by_placeholder("Find").fill("row-2")
    entries.filter(has_text="Birch").click()
    expect(view.locator(".nba-live .nba-transcript")).to_contain_text("Birch completed")
    gate.limit = 60
    expect(view).to_contain_text("58 completed 2 reused 0 failed")
    expect(button(view, "Cancel")).to_have_count(0)

    server.batches.hold, view = True, lab.output(2)
    lab.run(2)
    shows(view, "Batch 1: in progress")
    lab.interrupt()
    shows(view, "The batch goes on at the provider, and is billed")
    expect(view.locator(".nba-live .nba-pill").first).to_have_text("batch sent")
    expect(button(view, "Resume")).to_be_visible()
    button(view, "Cancel").click()
    expect(view.locator(".nba-live .nba-pill").first).to_have_text("cancelled")
    assert [batch["status"] for batch in server.batches.batches.values()] == ["cancelled"]


def test_approve_one_deny_another_and_markup_stays_text(lab, server):
    def script(seen):
        if seen.tool_results:
            return reports({MARKUP: seen.tool_results[0]})
        return calls("refund", order=MARKUP)

    server.script = script
    setup = f"""
@nbagents.tool(approval=True)
def refund(order: str):
    "Refund an order."
    return "refunded " + order + "!" * 5000
df = pd.DataFrame({{{MARKUP!r}: [{MARKUP!r} + "a", {MARKUP!r} + "b"]}})
role = nbagents.Role("reviewer", "Reviews refunds.", "Be fair.")
"""
    call = "out = df.agents.map('<i>Go</i>', role=role, tools=[refund], id_column=df.columns[0])"
    page = lab.open(setup, call, "print([told[-20:] for told in out.iloc[:, 1]])")
    lab.run_all()
    view = lab.output(1)
    ash, birch = (
        view.locator(".nba-request", has_text=f"! Approval needed in {name} [reviewer]")
        for name in ("Ash", "Birch")
    )
    expect(birch).to_contain_text(MARKUP)
    lab.turn_to("Fold", 1)
    button(ash, "Open agent").click()
    button(ash, "Approve").click()
    transcript = view.locator(".nba-live .nba-transcript")
    shows(transcript, "Ash completed")
    expect(transcript).to_contain_text(f"refunded {MARKUP}")
    expect(transcript.get_by_text("!" * 2000).first).to_be_hidden()
    transcript.get_by_text("more characters").first.click()
    expect(transcript.get_by_text("!" * 2000).first).to_be_visible()
    expect(view.locator("img, script, i:text('Go'), mjx-container")).to_have_count(0)

    birch.get_by_placeholder("Reason").press_sequentially("Over the limit")
    button(birch, "Deny").click()
    expect(lab.output(2)).to_contain_text(re.compile("!!!.*Over the limit"))
    button(view, "Close").click()
    expect(button(view, "Open dashboard")).to_be_visible()
    expect(view.locator("table")).to_contain_text(MARKUP)
    expect(view.locator("img, script, i:text('Go'), mjx-container")).to_have_count(0)
    assert page.evaluate("window.hit") is None


def test_a_stall_has_a_reason_and_a_dead_kernel_looks_dead(lab, server):
    gate, trouble = Gate(2), []

    async def script(seen):
        await gate(seen)
        return trouble[0]() if trouble else None

    server.script = script
    lab.open(f"{FRAME}; nbagents.configure(max_attempts=99); print(os.getpid())", MAP)
    lab.run_all()
    view = lab.output(1)
    shows(view, "no row has ended for")
    tall = height(view.locator(".nba-live"))
    trouble.append(lambda: error(500, "the disk is on fire"))
    gate.limit = 60
    shows(view, "the disk is on fire")
    trouble[0] = lambda: error(429, headers={"retry-after": "300"})
    shows(view, "Waiting for a rate limit: the next request goes in")
    assert height(view.locator(".nba-live")) == tall
    lab.restart()
    shows(view, "If the kernel has stopped, run the cell again")
    assert not re.search("running|ETA|Cancel", view.inner_text())

    trouble.clear()
    gate.limit = 4
    lab.run(0)
    lab.run(1)
    expect(button(view, "Cancel")).to_be_visible()
    os.kill(int(lab.output(0).inner_text()), signal.SIGKILL)
    expect(view).to_contain_text(re.compile("is silent|saved picture"), use_inner_text=True)
    expect(view.get_by_text("ETA").filter(visible=True)).to_have_count(0)


def test_reused_agents_an_unsaved_edit_and_a_verb_of_several_jobs(lab, server):
    lab.page.set_viewport_size({"width": 1366, "height": 768})
    lab.open(
        f"{FRAME}[:3].assign(ok=True); nbagents.configure(progress=False)\n{MAP}\n"
        f"first = out.agents.job; {MAP.replace('df', 'df[:2]')}; nbagents.configure()",
        "job = df[1:].agents.submit('{text}', output_schema={'ok': bool})",
        "first.delete(); print('deleted')",
        "nbagents._ui.notebook._IDLE_SCREENS = 1; df[:1].agents.map('B {text}'); print('done')",
        "df.agents.evaluate({n: n + ' {text}' for n in 'ABCD'}, truth='ok', "
        "output_schema={'ok': bool})",
    )
    lab.run(0)
    lab.run(1)
    view = lab.output(1)
    transcript = view.locator(".nba-live .nba-transcript")
    button(view, "Open line 1").click()
    button(view, "Its agent").click()
    shows(transcript, "text: ROW-1")
    shows(view.locator(".nba-reader"), "in job")
    entries = lab.agents(1)
    view.get_by_placeholder("Find").fill("row-2")
    entries.click()
    shows(transcript, "text: ROW-2")
    server.script = lambda seen: "Because."
    view.get_by_placeholder("Send a follow-up").fill("Why?")
    button(view, "Send").click()
    shows(transcript, "Because.")
    expect(button(view, "Close")).to_be_visible()
    server.script = None
    lab.run(2)
    shows(lab.output(2), "deleted")
    entries.click()
    shows(view, "the job that paid for it was pruned or deleted")

    lab.turn_to("Results", 1)
    answer = view.locator(".nba-inputs").get_by_label("ok")
    answer.select_option(index=1 - answer.evaluate("box => box.selectedIndex"))
    button(view, "Close").click()
    shows(view, "An edit under Results is not saved")
    lab.run(3)  # It opens one dashboard more than is kept.
    shows(lab.output(3), "done")
    button(view, "Discard and close").click()
    expect(button(view, "Open dashboard")).to_be_visible()

    lab.run(4)
    view = lab.output(4)
    expect(chart := view.locator(".jp-OutputArea-executeResult")).to_be_visible()
    expect(view.locator(".nba-live")).to_have_count(1)
    shows(view, "3/3 · step 4")
    assert chart.bounding_box()["y"] - view.bounding_box()["y"] < 100


def test_double_clicks_a_new_cap_and_a_busy_kernel(lab, server):
    gate, refused = Gate(3), {"ROW-0"}

    async def script(seen):
        await gate(seen)
        finish = "content_filter" if seen.prompt in refused else None
        return Say({"ok": True}, tokens=(1000, 0), finish=finish)

    server.script = script
    call = """model = nbagents.OpenAIModel("standin", price=(1000, 0))
job = df.agents.submit("{text}", output_schema={"ok": bool}, model=model, max_cost=5,
                       max_concurrency=1)"""
    eta = "now = job.progress; print('The ETA is for', round(now.eta * now.rate), 'row')"
    lab.open(FRAME, call, "import time; time.sleep(600)", eta)
    lab.run_all()
    view = lab.output(1)
    shows(view, "Another cell is running")
    shows(view, "2 completed 0 reused 1 failed")
    button(view, "Cancel").dblclick()
    shows(view, "cancelled by the user")

    refused.clear()
    view.get_by_label("Cap, $").fill("9")
    button(view, "Retry failed").dblclick()
    button(view, "Resume").click()  # It waits behind the cell, and belongs to the run that ended.
    lab.interrupt()
    shows(view, "3 completed 0 reused 0 failed 57 pending")
    shows(view, "of $9.00")
    shows(view, ".to_frame()")
    assert [seen.prompt for seen in server.requests].count("ROW-0") == 2

    refused |= {"ROW-3", "ROW-4"}
    gate.limit = 5
    view.get_by_label("Cap, $").fill("99")
    button(view, "Resume").click()
    shows(view, "2 failed 1 running")
    button(view, "Cancel").click()
    gate.limit = 4
    button(view, "Retry failed").click()
    shows(view, "1 failed 1 running 55 pending")
    lab.run(3)  # The page gives up its ETA after a few still seconds, so this asks for it.
    shows(lab.output(3), "The ETA is for 1 row")
