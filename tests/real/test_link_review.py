"""Reviewing the links of a match and a dedupe in JupyterLab and Chromium."""

import pytest
from playwright.sync_api import expect
from support.linking import by_code

pytest_plugins = ["support.lab"]
pytestmark = [pytest.mark.timeout(600), pytest.mark.xdist_group("browser")]

SETUP = """
import warnings; warnings.simplefilter("ignore")
woods = "oak ash elm yew fir teak pine beech birch cedar larch maple".split()
products = pd.DataFrame({"name": [f"{wood} lamp {100 + n}" for n, wood in enumerate(woods)]})
orders = pd.DataFrame({"name": [*products.name.str.upper(), "Lamp 999"]})
products.loc[50] = "<b>Desk</b> light"
def match():
    return orders.agents.match(products, "Is it the same product?", candidates=3)
"""
CELLS = (
    SETUP + "linked = match()",
    "print(match().match_index.tolist()[::12])",
    "audit = linked.agents.audit('match_index', labels={n: n != 4 for n in range(12)})\n"
    "audit.review()",
    "people = pd.DataFrame({'name': ['Ann 100', 'Ann Lee 100', 'Bo 200', 'Bob 300']})\n"
    "marked = people.agents.dedupe('The same person?')",
    "print(people.agents.dedupe('The same person?').duplicate_group.tolist())",
)


def button(view, name):
    return view.get_by_role("button", name=name, exact=True)


def test_a_row_stands_beside_its_link_and_is_corrected_by_choosing_a_record(lab, server):
    server.script = by_code
    lab.open(*CELLS)
    lab.run(0)
    view = lab.output(0)
    expect(view.locator(".nba-class")).to_have_text(["matched 12", "unmatched 1"])
    line = view.locator(".nba-rows tbody tr")
    expect(line.nth(1).locator("td")).to_have_text(["row 1", "ASH LAMP 101", "[1] ash lamp 101"])
    expect(line.nth(9).locator("td")).to_have_text(
        ["row 9", "CEDAR LAMP 109", "[9] cedar lamp 109"]
    )

    button(view, "Open line 1").click()
    expect(view.get_by_role("radio", name="[0] oak lamp 100")).to_be_checked()
    view.get_by_role("radio", name="No match").check()
    button(view, "Save correction").click()
    expect(view.get_by_role("status")).to_contain_text("Corrected row 0: no match.")
    button(view, "Back to the table").click()
    expect(view.locator(".nba-class")).to_have_text(["matched 11", "unmatched 2"])

    view.get_by_placeholder("Search the rows").fill("999")
    expect(line).to_have_count(1)
    button(view, "Open line 1").click()
    view.get_by_placeholder("Find any other row").fill("light desk")
    view.get_by_placeholder("Find any other row").press("Enter")
    view.get_by_role("radio", name="[50] <b>Desk</b> light").check()
    button(view, "Save correction").click()
    expect(view.get_by_role("status")).to_contain_text("linked to [50] <b>Desk</b> light")
    lab.run(1)
    expect(lab.output(1)).to_contain_text("[<NA>, 50]")

    lab.run(2)
    expect(lab.output(2).locator(".nba-row-reader")).to_contain_text("FIR LAMP 104")
    expect(lab.output(2).locator(".nba-row-reader")).to_contain_text("1 of 1")

    lab.run(3)
    view = lab.output(3)
    button(view, "Open line 3").click()
    view.get_by_role("checkbox", name="[3] Bob 300").check()
    button(view, "Save correction").click()
    expect(view.get_by_role("status")).to_contain_text("linked to [3] Bob 300")
    button(view, "Back to the table").click()
    expect(view.locator(".nba-rows tbody tr").nth(3)).to_contain_text("[2] Bo 200")
    lab.run(4)
    expect(lab.output(4)).to_contain_text("[0, 0, 1, 1]")
