"""The cards of requests for approval, in a real browser."""

import sys

import pytest
from playwright.sync_api import expect
from support import MCP_SERVER
from support.server import calls, reports

pytest_plugins = ["support.lab"]
pytestmark = [pytest.mark.timeout(600), pytest.mark.xdist_group("browser")]


def button(view, name):
    return view.get_by_role("button", name=name, exact=True)


def using(call):
    return lambda seen: reports({"told": seen.tool_results[0]}) if seen.tool_results else call(seen)


def test_a_double_click_approves_one_request_and_the_other_cards_stay_in_place(lab, server, folder):
    names = [f"ROW-{n}" for n in range(4)]
    for name in names:
        (folder / name).write_text("keep\n")
    server.script = using(lambda seen: calls("apply_patch", path=seen.prompt, delete=True))
    lab.open(
        "nbagents.configure(sandbox='workspace-write', approval='untrusted')\n"
        f"job = pd.DataFrame({{'text': {names}}}).agents.submit('{{text}}', role='worker')",
        "print(len(job.approvals), 'wait'); job.approvals[0].deny()",
    )
    lab.run(0)
    view = lab.output(0)
    cards = view.locator(".nba-request")
    expect(view).to_contain_text("1 more request waiting")

    def place(card):
        return card.bounding_box()["y"] - cards.first.bounding_box()["y"]

    last = cards.last.inner_text()
    button(cards.first, "Approve").dblclick(delay=120)
    expect(view).not_to_contain_text("more request")
    expect(view).to_contain_text("1 completed")
    expect(cards).to_have_count(3)
    assert cards.last.inner_text() == last
    before = place(cards.last)

    lab.run(1)  # It decides the oldest, which is now the middle card.
    expect(lab.output(1)).to_contain_text("3 wait")
    expect(cards).to_have_count(2)
    assert (cards.last.inner_text(), place(cards.last)) == (last, before)
    button(cards.first, "Approve").dblclick(delay=120)
    expect(view).to_contain_text("2 completed")
    expect(view).to_contain_text("1 failed")  # The denied worker never got at its file.
    expect(cards).to_have_count(1)
    assert sum((folder / name).exists() for name in names) == 2


def test_a_form_shows_all_that_is_agreed_to_and_a_denial_keeps_its_reason(lab, server):
    pytest.importorskip("mcp")
    server.script = using(lambda _: calls("mcp__s__migrate"))
    arguments = [MCP_SERVER, "stdio"]
    mcp = {"s": {"command": sys.executable, "args": arguments, "startup_timeout_sec": 120}}
    lab.open(
        f"role = nbagents.Role('mover', 'Moves.', '', mcp_servers={mcp})\n"
        "out = pd.DataFrame({'n': [1, 2]}).agents.map('{n}', role=role)",
        "print(*out.told)",
    )
    lab.run_all()
    first, second = (lab.output(0).locator(".nba-request", has_text=f"row-{n}") for n in (1, 2))
    day, region, tables, wipe, copies = (first.locator(".nba-entry").nth(n) for n in range(5))
    expect(second).to_be_visible()
    expect(wipe).to_contain_text("It cannot be brought back.")
    expect(wipe.get_by_role("combobox")).to_have_value("yes")
    expect(tables.get_by_role("checkbox", name="Orders")).to_be_checked()
    expect(copies.get_by_role("textbox")).to_have_value("3")

    day.get_by_role("textbox").fill("2030-02-31")
    copies.get_by_role("textbox").fill("")
    button(first, "Answer").click()
    expect(day).to_contain_text("Day: enter a date such as 2030-01-31, not '2030-02-31'.")
    expect(region).to_contain_text("Region: choose one.")
    expect(copies).to_contain_text("Copies: enter a whole number.")
    expect(first).to_contain_text("Nothing was sent. Check Day, Region, Copies.")

    day.get_by_role("textbox").fill("2030-02-28")
    copies.get_by_role("textbox").fill("0")
    region.get_by_role("combobox").select_option(label="United States")
    wipe.get_by_role("combobox").select_option(label="no")
    tables.get_by_role("checkbox", name="Invoices").check()
    button(first, "Answer").click()
    expect(first).to_contain_text("Copies: 0 is less than the minimum of 1.")
    copies.get_by_role("textbox").fill("2")
    button(first, "Answer").click()
    expect(first).to_have_count(0)

    second.get_by_placeholder("Reason").fill("Not before the audit")
    button(second, "Deny").click()
    expect(lab.output(1)).to_contain_text("2030-02-28 us-1 ord+inv wipe=False 2")
    expect(lab.output(1)).to_contain_text("was denied: Not before the audit")
