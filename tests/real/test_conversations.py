"""The agent list and conversations, in JupyterLab and Chromium."""

import asyncio
import re

import pytest
from playwright.sync_api import expect
from support import rows
from support.server import calls, error, reports

pytest_plugins = ["support.lab"]
pytestmark = [pytest.mark.timeout(600), pytest.mark.xdist_group("browser")]

BUSY = """
import time
print("busy", flush=True)
while not os.path.exists("free"): time.sleep(0.02)
"""


def button(view, name):
    return view.get_by_role("button", name=name, exact=True)


def send(view, text):
    view.get_by_placeholder("Send a follow-up").fill(text)
    button(view, "Send").dblclick()


def said(seen):
    return next(m["content"] for m in reversed(seen.messages) if m["role"] == "user")


def test_live_agents_are_listed_none_slips_under_the_pointer_and_follow_ups_act_once(
    lab, server, folder
):
    limit = 0

    async def script(seen):
        if not said(seen).startswith("ROW-"):
            return f"About {said(seen)}"
        while int(seen.prompt.removeprefix("ROW-")) >= limit:
            await asyncio.sleep(0.01)
        return "fine"

    server.script = script
    frame = "pd.DataFrame({'text': [f'ROW-{n}' for n in range(30)]})"
    # With this name, the figures fit beside the counts only until the pace joins them.
    options = "max_concurrency=8, model='a-model-with-a-rather-long-name'"
    page = lab.open(f"job = {frame}.agents.submit('{{text}}', {options})", BUSY)
    lab.run(0)
    view = lab.output(0)
    entries, heading = lab.agents(0), view.locator(".nba-reader .nba-row b").first
    transcript = view.locator(".nba-transcript")
    expect(entries).to_have_count(8)
    names = [text.split()[1] for text in entries.all_inner_texts()]

    def list_top():
        return view.evaluate(
            "view => view.querySelector('.nba-list').getBoundingClientRect().top"
            " - view.getBoundingClientRect().top"
        )

    top = list_top()
    entries.first.focus()
    limit = 1
    expect(entries).to_have_count(9)
    assert list_top() == top
    for key, name in (("Enter", names[1]), ("Space", names[2])):
        page.keyboard.press("Tab")
        page.keyboard.press(key)
        expect(heading).to_contain_text(name)
    entries.nth(4).click()
    expect(heading).to_contain_text(names[4])

    entries.nth(6).hover()
    for limit in (8, 10):
        expect(view).to_contain_text(f"{limit + 8} agents, 8 live")
        expect(view.locator(".nba-working:last-child")).to_have_count(8)
    assert (
        names[6] not in view.locator(".nba-place").nth(6).locator(".nba-entry").last.text_content()
    )
    expect(entries.nth(6)).to_contain_text(names[6])

    lab.run(1)
    expect(lab.output(1)).to_contain_text("busy")
    entries.nth(6).click(delay=300)
    button(view, "Fork").dblclick()
    limit = 12
    expect(view).to_contain_text("12 completed")
    (folder / "free").touch()
    expect(transcript).to_contain_text(
        re.compile(f"forked from {names[6]}.*was asked.*ROW-6.*fine")
    )
    expect(entries.filter(has_text=f"fork of {names[6]}")).to_have_count(1)
    expect(view).to_contain_text("21 agents, 8 live")
    expect(live := entries.filter(has_text="running")).to_have_count(8)
    assert max(live.evaluate_all("all => all.map(one => one.parentNode.offsetTop)")) < 9 * 35 + (
        entries.first.evaluate("one => one.parentNode.offsetTop")
    )

    entries.filter(has_text="row-20").click()
    send(view, "Why?")
    expect(view).to_contain_text(re.compile(r"Queued until \w+ is done: Why\?"))
    expect(view).not_to_contain_text("must be text")
    draft = view.get_by_placeholder("Send a follow-up")
    draft.press_sequentially("And the")
    limit = 30
    expect(transcript).to_contain_text("About Why?")
    expect(view).to_contain_text("31 agents, 0 live")
    expect(button(view, "Cancel")).to_have_count(0)
    expect(view).not_to_contain_text("Queued")
    page.keyboard.type("n?")
    button(view, "Send").click()
    expect(transcript).to_contain_text("About And then?")
    assert [said(seen) for seen in server.requests].count("Why?") == 1


def test_children_that_come_later_go_under_their_own_leads(lab, server):
    begun = False

    async def script(seen):
        while not begun or "spawn_agent" not in seen.tools:
            await asyncio.sleep(0.01)
        spawn = calls("spawn_agent", message="Look.")
        return [spawn, spawn, calls("wait_agent")][len(seen.tool_results)]

    server.script = script
    lab.open(
        "nbagents.configure(max_threads=9)\n"
        "lead = nbagents.Role('lead', 'Leads.', 'Lead.', delegate=True)\n"
        "job = pd.DataFrame({'n': [1, 2, 3]}).agents.submit('{n}', role=lead)"
    )
    lab.run(0)
    expect(entries := lab.agents(0)).to_have_count(3)
    leads = [text.split()[1] for text in entries.all_inner_texts()]
    begun = True
    family = ("• {} ", "child of {} ", "child of {} ")
    expect(entries).to_contain_text([line.format(lead) for lead in leads for line in family])
    left = [entry.bounding_box()["x"] for entry in entries.all()]
    assert [x > left[0] for x in left] == [False, True, True] * 3


def test_a_chat_shows_its_jobs_and_requests_and_goes_on_after_a_restart(lab, server, folder):
    rows(1).to_csv(folder / "in.csv", index=False)

    def script(seen):
        answered = seen.messages[-1]["role"] == "tool"
        if "spawn_agents_on_csv" not in seen.tools:
            return reports({"ok": True}) if answered else calls("shell", command="echo hello")
        if answered or said(seen) == "Hello":
            return f"Done with {said(seen)}"
        if said(seen) == "Fail":
            return error(400)
        if said(seen) == "Refund":
            return calls("refund", order="7")
        return calls("spawn_agents_on_csv", csv_path="in.csv", instruction=said(seen) + " {text}")

    server.script = script
    setup = """
@nbagents.tool(approval=True)
def refund(order: str):
    "Refund an order."
nbagents.configure(approval="untrusted")
lead = nbagents.chat(tools=[refund])
"""
    lab.page.set_viewport_size({"width": 1366, "height": 768})
    lab.open(
        setup,
        "lead.job.show(); open('id', 'w').write(lead.job.id);",
        "print(lead.send('Second'))",
        "lead.send('Refund')",
        "print(nbagents.job(open('id').read()).send('Main', 'Hello'))",
        "nbagents.job(open('id').read()).show()",
    )
    lab.run(0)
    lab.run(1)
    chat = lab.output(1)
    status = chat.locator(".nba-reader .nba-pill")

    def card(view, name):
        return view.locator(".nba-request", has_text=f"Approval needed in {name}")

    # While a new page takes no clicks, Playwright tries again with Send at the window's very top.
    button(chat, "Send").click(trial=True)
    button(chat, "Send").evaluate("send => send.scrollIntoView({block: 'end'})")
    send(chat, "First")
    approve = button(card(chat, "Main"), "Approve")
    expect(approve).to_be_in_viewport()
    assert 0 < button(chat, "Send").bounding_box()["y"] - approve.bounding_box()["y"] < 100
    approve.click()
    expect(chat.locator(".nba-notes")).to_contain_text("0/1 done")
    expect(chat).to_contain_text(re.compile("Jobs started in this conversation.*1 running"))
    button(card(chat, "Ash"), "Approve").click()
    expect(chat).to_contain_text("Done with First")
    expect(chat).to_contain_text(re.compile("Jobs started in this conversation.*1 completed"))

    lab.run(2)
    cell = lab.output(2)
    button(card(cell, "Main"), "Approve").click()
    expect(card(cell, "Ash")).to_have_count(2)
    button(card(cell, "Ash").last, "Approve").click()  # on the job's own dashboard
    expect(cell).to_contain_text("Done with Second")
    expect(lab.page.locator(".nba-request")).to_have_count(0)
    decisions = chat.locator(".nba-transcript").get_by_text("was approved by the user")
    expect(decisions).to_have_count(2)  # only the lead's own

    lab.run(3)
    expect(card(lab.output(3), "Main")).to_contain_text("covers every call of refund")
    button(lab.output(3), "Cancel").click()
    expect(lab.output(3)).to_contain_text("AgentsError: The message to Main was cancelled")
    expect(status).to_have_text("cancelled")
    send(chat, "Fail")
    expect(status).to_have_text("failed")
    assert "this turn was cancelled" in server.requests[-1].messages[-2]["content"]

    lab.restart()
    lab.run(4)
    expect(lab.output(4)).to_contain_text("Run the call that started it again")
    lab.run(0)
    lab.run(4)
    expect(lab.output(4)).to_contain_text("Done with Hello")
    lab.run(5)
    lab.turn_to("Results", 5)
    expect(lab.output(5).locator(".nba-results")).to_contain_text(re.compile("Second.*First"))
