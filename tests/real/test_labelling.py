"""The audit's widget, in a real browser."""

import contextlib

import pandas as pd
import pytest
from playwright.sync_api import expect

import nbagents

pytest_plugins = ["support.lab"]
pytestmark = [pytest.mark.timeout(600), pytest.mark.xdist_group("browser")]

CLASSIFY = """
from nbagents.testing import ScriptedModel
df = pd.DataFrame({"text": [f"<b>ticket</b> {n} costs $1 or $2" for n in range(40)]})
model = ScriptedModel({"team": "billing", "why": "HIDDEN-REASON"})
book = nbagents.Codebook({"billing": "Charges and <i>refunds</i>", "shipping": "Late parcels"})
schema = {"team": book, "why": str}
out = df.agents.map("Route {text}", output_schema=schema, model=model)
"""
BUSY = "import time\nprint('busy')\nwhile not os.path.exists('go'): time.sleep(0.02)"
LONG = "a transfer that was sent to another account and has not arrived after several days, case"


def press(widget, keys):
    """Type as a person does who has looked at the row."""
    widget.page.wait_for_timeout(400)
    widget.get_by_role("textbox").focus()
    widget.page.keyboard.type(keys)


@contextlib.contextmanager
def next_turn(widget):
    """Wait for the next row's buttons, which replace the last row's after its text has changed."""
    following = 0 if widget.locator(".nba-turn-1").count() else 1
    yield
    expect(widget.locator(f".nba-turn-{following}")).to_be_visible()


def test_a_person_labels_rows_without_seeing_the_answers_and_goes_on_after_a_restart(lab, folder):
    lab.open(
        CLASSIFY,
        "audit = out.agents.audit('team', n=11)",
        "print(audit.labels.tolist()[:3], round(audit.accuracy().estimate * 11))",
        BUSY,
    )
    widget = lab.output(1).locator(".nba-live")

    def button(name):
        return widget.get_by_role("button", name=name, exact=True)

    def click(name, then):
        with next_turn(widget):
            button(name).click()
        expect(widget).to_contain_text(then)

    lab.run(0)
    lab.run(1)
    expect(widget).to_contain_text("0 of 11 sampled rows labelled")
    expect(widget).to_contain_text("<b>ticket</b>")
    assert "HIDDEN-REASON" not in widget.inner_html()
    assert widget.inner_text().count("billing") == widget.inner_text().count("shipping") == 2
    expect(widget).to_contain_text("billing Charges and <i>refunds</i>")
    expect(widget.locator("button.nba-primary")).to_have_count(0)
    with next_turn(widget):
        button("billing").dblclick(delay=80)
    expect(widget).to_contain_text("Stored. Row 1: billing")
    click("Back", "Row 1, labelled billing")
    click("shipping", "Stored. Row 1: shipping")
    click("Skip", "Row 3")

    lab.run(3)
    expect(lab.output(3)).to_contain_text("busy")
    button("shipping").click()
    button("billing").click()
    press(widget, "111")
    (folder / "go").touch()
    expect(widget).to_contain_text("Stored. Row 3: shipping · A click or key came before")
    press(widget, "1")
    expect(widget).to_contain_text("Stored. Row 4: billing")
    press(widget, "-")
    expect(widget).to_contain_text("Undone. Row 4 has no label.")
    expect(widget).to_contain_text("2 of 11")

    lab.save()
    lab.restart()
    expect(widget).to_be_hidden()
    lab.reload()
    expect(lab.output(1).get_by_text("2 of 11 sampled rows labelled").first).to_be_visible()
    assert "model not found" not in lab.output(1).inner_text()
    lab.run(0)
    lab.run(1)
    expect(widget.get_by_text("Row 2", exact=True)).to_be_visible()
    for done in range(3, 12):
        click("billing", f"{done} of 11")
    expect(widget).to_contain_text("Every row is labelled")
    lab.run(2)
    expect(lab.output(2)).to_contain_text("['shipping', 'billing', 'shipping'] 9")


def test_many_classes_are_searched_and_a_row_takes_several_or_none(lab):
    lab.open(
        f"kinds = [f'kind_{{n}}' for n in range(75)] + [{LONG!r} + ' A', {LONG!r} + ' B']\n"
        "df = pd.DataFrame({'n': range(154), 'kind': kinds * 2}).astype({'kind': 'category'})\n"
        "one = df.agents.audit('kind')",
        "df = pd.DataFrame({'n': range(12), 'tags': [['fees', 'card'], ['app']] * 6})\n"
        "several = df.agents.audit('tags', coder='ann')",
        "print([kind[-7:] for kind in one.labels.dropna()], several.labels.tolist()[:5])",
    )
    lab.run(0)
    widget = lab.output(0).locator(".nba-live")
    classes = widget.locator(".nba-classes button:visible")
    expect(classes).to_have_count(77)
    press(widget, "kind 17\n")
    expect(widget).to_contain_text("Stored. Row 1: kind_17")
    press(widget, "transfer")
    expect(classes).to_have_text([f"{LONG} A", f"{LONG} B"])
    classes.last.click()
    expect(widget).to_contain_text("2 of 154")
    expect(widget.get_by_role("textbox")).to_be_focused()
    press(widget, "parcel\n")
    expect(widget).to_contain_text("No class matches 'parcel'")

    lab.run(1)
    widget = lab.output(1).locator(".nba-live")
    expect(widget).to_contain_text("0 of 12")
    with next_turn(widget):
        for name in ("fees", "app", "Label"):
            widget.get_by_role("button", name=name, exact=True).click()
    expect(widget).to_contain_text("1 of 12")
    widget.get_by_role("button", name="None", exact=True).click()
    for done, keys in enumerate(("12\n", "fe, card\n"), 2):
        expect(widget).to_contain_text(f"{done} of 12")
        press(widget, keys)
    expect(widget).to_contain_text("4 of 12")
    lab.run(2)
    expect(lab.output(2)).to_contain_text(
        "['kind_17', ' case B'] [['app', 'fees'], [], ['app', 'card'], ['card', 'fees'], None]"
    )


def test_a_script_is_told_how_to_label_without_the_widget():
    audit = pd.DataFrame({"flag": [True, False]}).agents.audit("flag")
    with pytest.raises(nbagents.AgentsError, match=r"audit\.record"):
        audit.show()
