"""The audit's widget, in a real browser."""

import contextlib

import pandas as pd
import pytest
from playwright.sync_api import expect
from support import documents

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
BUSY = "import time\nprint('busy')\nwhile not os.path.exists('go'): time.sleep(0.02)\nprint('idle')"
FITS = 640  # pixels of a notebook that a screen of 768 shows
LONG = "a transfer that was sent to another account and has not arrived after several days, case"


def press(widget, keys):
    """Type as a person does who has looked at the row."""
    widget.page.wait_for_timeout(400)
    widget.get_by_role("textbox").focus()
    widget.page.keyboard.type(keys)


@contextlib.contextmanager
def busy(lab, cell, folder):
    (folder / "go").unlink(missing_ok=True)
    lab.run(cell)
    expect(lab.output(cell)).to_contain_text("busy")
    yield
    (folder / "go").touch()
    expect(lab.output(cell)).to_contain_text("idle")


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

    with busy(lab, 3, folder):
        button("shipping").click()
        button("billing").click()
        press(widget, "111")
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


def test_many_classes_are_searched_and_a_row_takes_several_or_none(lab, folder):
    lab.open(
        f"kinds = [f'kind_{{n}}' for n in range(75)] + [{LONG!r} + ' A', {LONG!r} + ' B']\n"
        "df = pd.DataFrame({'n': range(154), 'kind': kinds * 2}).astype({'kind': 'category'})\n"
        "one = df.agents.audit('kind')",
        "df = pd.DataFrame({'n': range(12), 'tags': [['fees', 'card'], ['app']] * 6})\n"
        "several = df.agents.audit('tags', coder='ann')",
        "print([kind[-7:] for kind in one.labels.dropna()], several.labels.tolist()[:5])",
        BUSY,
        "several.show()",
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
    press(widget, "3\n")  # kind_3, and not kind_13
    expect(widget).to_contain_text("Stored. Row 3: kind_3")
    lab.page.set_viewport_size({"width": 1366, "height": 768})
    assert widget.bounding_box()["height"] < FITS

    lab.run(1)
    widget = lab.output(1).locator(".nba-live")
    expect(widget).to_contain_text("Coder: ann · 0 of 12")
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
        "['kind_17', ' case B', 'kind_3'] "
        "[['app', 'fees'], [], ['app', 'card'], ['card', 'fees'], None]"
    )

    def back_to(label):
        press(widget, "<")
        expect(widget).to_contain_text(f"Row 4, labelled {label}")

    box, keyboard = widget.get_by_role("textbox"), lab.page.keyboard
    back_to("card; fees")
    press(widget, "card, app\n")  # One of them is there already.
    expect(widget).to_contain_text("Stored. Row 4: app; card")
    back_to("app; card")
    press(widget, "ca")
    keyboard.press("Control+a")
    keyboard.type("fees", delay=30)
    expect(widget).to_contain_text("Chosen: fees")
    expect(box).to_have_value("fees")
    keyboard.press("ArrowLeft")
    keyboard.press("Enter")
    expect(widget).to_contain_text("Stored. Row 4: fees")
    back_to("fees")
    with busy(lab, 3, folder):
        press(widget, "fe")
        keyboard.press("Control+a")
        keyboard.type("card, app")
        widget.get_by_role("button", name="Label", exact=True).click()  # It overtakes the text.
    expect(widget).to_contain_text("Stored. Row 4: app; card")
    press(widget, "app, fe")
    widget.get_by_role("button", name="fees", exact=True).click()
    expect(box).to_have_value("")
    expect(widget).to_contain_text("Chosen: app; fees")
    cell = lab.page.locator(".jp-CodeCell .cm-content").nth(2)
    with busy(lab, 3, folder):
        press(widget, "\n")
        cell.click()
    expect(widget).to_contain_text("Stored. Row 5: app; fees")
    expect(cell).to_be_focused()

    lab.run(4)
    second = lab.output(4).locator(".nba-live")
    expect(second.get_by_text("Row 6", exact=True)).to_be_visible()
    for where, keys, then in [
        (widget, "app\n", "Stored. Row 6: app"),
        (second, "fees\n", "Stored. Row 6: fees"),
        (second, "-", "Undone. Row 6 is app again."),
        (second, "card\n", "Stored. Row 6: card"),
        (widget, "-", "Nothing was undone"),
    ]:
        press(where, keys)
        expect(where).to_contain_text(then)
    expect(widget).to_contain_text("Row 6, labelled card")


def test_only_disputed_documents_are_settled_and_each_page_can_be_read(lab):
    for n in range(12):
        documents.write(f"{n}.pdf", documents.text_pdf(*(f"Page {p} of file {n}" for p in "123")))
    lab.open(
        "from nbagents.testing import ScriptedModel\n"
        "df = pd.DataFrame({'path': [f'{n}.pdf' for n in range(12)]})\n"
        "out = df.agents.map('Signed?', attachments='path', output_schema={'signed': bool},\n"
        "    model=ScriptedModel({'signed': True}), workspace=nbagents.Workspace(progress=False))\n"
        "audit = out.agents.audit('signed', coder='settled')\n"
        "audit.record(pd.Series([True] * 12), coder='ann')\n"
        "audit.record(pd.Series(df.index > 1), coder='<i>ben')\n"
        "audit.show()",
        "print(audit.labels.dropna().sort_index().to_dict(), len(audit.agreement().disagreements))",
    )
    lab.page.set_viewport_size({"width": 1366, "height": 768})
    lab.run(0)
    widget = lab.output(0).locator(".nba-live")
    expect(widget).to_contain_text("Coder: settled · 0 of 2 disputed rows settled")
    expect(widget.locator(".nba-sample .nba-wrap span")).to_have_text(
        ["ann: True", "<i>ben: False"]
    )
    for page in (2, 3):
        widget.get_by_role("button", name="Page after").click()
        expect(picture := widget.get_by_alt_text(f"page {page}")).to_be_visible()
    assert picture.bounding_box()["width"] > 600
    assert widget.bounding_box()["height"] < FITS
    for done in (1, 2):
        with next_turn(widget):
            widget.get_by_role("button", name="False", exact=True).click()
        expect(widget).to_contain_text(f"{done} of 2")
    lab.run(1)
    expect(lab.output(1)).to_contain_text("{0: False, 1: False} 0")


def test_a_script_is_told_how_to_label_without_the_widget():
    audit = pd.DataFrame({"flag": [True, False]}).agents.audit("flag")
    with pytest.raises(nbagents.AgentsError, match=r"audit\.record"):
        audit.show()
