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


def test_the_list_holds_still_and_follow_ups_act_once(lab, server, folder):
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
    entries, heading = view.locator(".nba-entry"), view.locator(".nba-reader .nba-row b").first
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
    limit = 2
    expect(entries).to_have_count(10)
    assert list_top() == top
    for key, name in (("Enter", names[1]), ("Space", names[2])):
        page.keyboard.press("Tab")
        page.keyboard.press(key)
        expect(heading).to_contain_text(name)
    for at in (5, 0, 7, 3):
        limit += 1
        entries.nth(at).click(delay=300)
        expect(heading).to_contain_text(names[at])

    lab.run(1)
    expect(lab.output(1)).to_contain_text("busy")
    entries.nth(6).click()
    button(view, "Fork").dblclick()
    limit = 12
    expect(view).to_contain_text("12 completed")
    (folder / "free").touch()
    expect(transcript).to_contain_text(
        re.compile(f"forked from {names[6]}.*was asked.*ROW-6.*fine")
    )
    expect(entries.filter(has_text=f"fork of {names[6]}")).to_have_count(1)
    expect(view).to_contain_text("21 agents, 8 live")
    assert [text.split()[1] for text in entries.all_inner_texts()[:8]] == names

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
    lab.open(
        setup,
        "lead.job.show(); open('id', 'w').write(lead.job.id);",
        "print(lead.send('Second'))",
        "lead.send('Refund')",
        "print(nbagents.job(open('id').read()).send('Main', 'Hello'))",
    )
    lab.run(0)
    lab.run(1)
    chat = lab.output(1)
    status = chat.locator(".nba-reader .nba-pill")

    def card(view, name):
        return view.locator(".nba-request", has_text=f"Approval needed in {name}")

    send(chat, "First")
    button(card(chat, "Main"), "Approve").click()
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
    expect(card(lab.output(3), "Main")).to_be_visible()
    button(lab.output(3), "Cancel").click()
    expect(lab.output(3)).to_contain_text("AgentsError: The message to Main was cancelled")
    expect(status).to_have_text("cancelled")
    send(chat, "Fail")
    expect(status).to_have_text("failed")

    lab.restart()
    lab.run(4)
    expect(lab.output(4)).to_contain_text("Run the call that started it again")
    lab.run(0)
    lab.run(4)
    expect(lab.output(4)).to_contain_text("Done with Hello")
