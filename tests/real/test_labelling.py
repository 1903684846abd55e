"""The audit's widget, in a real browser."""

import pandas as pd
import pytest
from playwright.sync_api import expect

import nbagents

pytest_plugins = ["support.lab"]
pytestmark = pytest.mark.xdist_group("browser")

CLASSIFY = """
from nbagents.testing import ScriptedModel
df = pd.DataFrame({"text": [f"<b>ticket</b> {n} costs $1 or $2" for n in range(40)]})
model = ScriptedModel({"team": "billing", "why": "HIDDEN-REASON"})
schema = {"team": ["billing", "shipping"], "why": str}
out = df.agents.map("Route {text}", output_schema=schema, model=model)
"""


def test_a_person_labels_rows_without_seeing_the_answers_and_goes_on_after_a_restart(lab):
    lab.open(
        CLASSIFY,
        "audit = out.agents.audit('team', n=11)",
        "print(audit.labels.tolist()[:3], round(audit.accuracy().estimate * 11))",
    )
    widget = lab.output(1)

    def click(name, then):
        widget.get_by_role("button", name=name, exact=True).click()
        expect(widget).to_contain_text(then)

    lab.run(0)
    lab.run(1)
    expect(widget).to_contain_text("0 of 11 sampled rows labelled")
    expect(widget).to_contain_text("<b>ticket</b>")
    assert "HIDDEN-REASON" not in widget.inner_html()
    assert widget.inner_text().count("billing") == widget.inner_text().count("shipping") == 1
    expect(widget.locator("button.nba-primary")).to_have_count(0)
    click("billing", "1 of 11")
    click("Back", "Row 1, labelled billing")
    click("shipping", "Stored. Row 1: shipping")
    click("Skip", "Row 3")
    click("shipping", "2 of 11")

    lab.restart()
    lab.run(0)
    lab.run(1)
    expect(widget.get_by_text("Row 2", exact=True)).to_be_visible()
    for done in range(3, 12):
        click("billing", f"{done} of 11")
    expect(widget).to_contain_text("Every row is labelled")
    lab.run(2)
    expect(lab.output(2)).to_contain_text("['shipping', 'billing', 'shipping'] 9")


def test_many_classes_come_as_a_menu(lab):
    lab.open(
        "df = pd.DataFrame({'n': range(90), 'kind': [f'kind {n % 30}' for n in range(90)]})\n"
        "audit = df.agents.audit('kind')",
        "print(audit.labels.iloc[0])",
    )
    lab.run(0)
    lab.output(0).get_by_role("combobox").select_option(label="kind 17")
    lab.output(0).get_by_role("button", name="Label").click()
    expect(lab.output(0)).to_contain_text("1 of 90")
    lab.run(1)
    expect(lab.output(1)).to_contain_text("kind 17")


def test_a_coder_ticks_several_classes_or_none(lab):
    lab.open(
        "df = pd.DataFrame({'n': range(12), 'tags': [['fees', 'card'], ['app']] * 6})\n"
        "audit = df.agents.audit('tags', coder='ann')",
        "print(audit.labels.tolist()[:3])",
    )
    lab.run(0)
    widget = lab.output(0)
    for name in ("fees", "app"):
        widget.get_by_role("checkbox", name=name).check()
    for done, name in enumerate(("Label", "None"), 1):
        widget.get_by_role("button", name=name).click()
        expect(widget).to_contain_text(f"{done} of 12")
    lab.run(1)
    expect(lab.output(1)).to_contain_text("[['app', 'fees'], [], None]")


def test_a_script_is_told_how_to_label_without_the_widget():
    audit = pd.DataFrame({"flag": [True, False]}).agents.audit("flag")
    with pytest.raises(nbagents.AgentsError, match=r"audit\.record"):
        audit.show()
