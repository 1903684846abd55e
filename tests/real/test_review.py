"""The results table in JupyterLab and Chromium."""

import json

import pytest
from playwright.sync_api import expect
from support.documents import text_pdf

pytest_plugins = ["support.lab"]
pytestmark = [pytest.mark.timeout(600), pytest.mark.xdist_group("browser")]

LONG = "Complaints about the delivery of a parcel that arrived "
SETUP = f"""
import asyncio, os, time, warnings
from nbagents.testing import ScriptedModel
warnings.simplefilter("ignore")
teams = ["billing", "other", "{LONG}late", "{LONG}broken"]
schema = {{"team": teams, "tags": nbagents.Codebook(list("abcdefghij"), multiple=True),
          "score": int | None}}
df = pd.DataFrame({{"text": [f"Ticket <b>{{n}}</b> #{{n}}" for n in range(40)]}})

async def script(turn):
    n = int(turn.prompt.rpartition("#")[2])
    while n == 1 and not os.path.exists("late"):
        await asyncio.sleep(0.02)
    while n >= 24 and not os.path.exists("go" if n < 39 else "end"):
        await asyncio.sleep(0.02)
    if n == 5:
        return ValueError("unreadable")
    team = "other" if n in (4, 8) and "Again" in turn.prompt else teams[n % 4]
    return {{"team": team, "tags": ["a", "j"][: n % 3], "score": n * 5 if n else None}}

def run(frame, prompt="{{text}}"):
    model = ScriptedModel(script)
    return frame.agents.submit(prompt, output_schema=schema, model=model, max_concurrency=2)
"""
CELLS = (
    SETUP,
    "job = run(df)",
    "job.result(); job.show()",
    "print('busy')\nwhile not os.path.exists('free'): time.sleep(0.02)",
    "out = job.to_frame(); print(out.team[out.result_corrected.notna()].to_dict())",
    "job.correct('row-4', team='other')",
    "audit = out.agents.audit('team', labels={0: 'billing', 3: 'billing', 6: 'other'})\n"
    "audit.review()",
    "second = run(df, 'Again {text}'); second.result()",
    "job.compare(second).review()",
    "third = run(df[:3]); third.result()",
    "third.show()",
)


def button(view, name):
    return view.get_by_role("button", name=name, exact=True)


def items(view):
    return view.locator(".nba-rows tbody td:first-child")


def rows(*numbers):
    return [f"row-{number}" for number in numbers]


def bar(view, name):
    return view.locator(".nba-class").filter(has_text=name)


def says_more_is_below(scroller):
    return scroller.evaluate(
        """box => box.scrollHeight > box.clientHeight + 20
            && getComputedStyle(box, "::before").content.includes("Scroll for more")"""
    )


def sort(view, title, way):
    button(view, f"Sort by {title}").click()
    marked = view.locator("th[aria-sort]")
    expect(marked).to_have_text([f"{way} {title}"] if way else [])


def test_from_a_bar_to_its_rows_to_a_correction(lab, folder):
    lab.open(*CELLS)
    lab.run(0)
    lab.run(1)
    view = lab.output(1)
    count = view.locator(".nba-count")
    expect(count).to_have_text("1–10 of 23")
    (folder / "late").touch()
    expect(count).to_have_text("1–10 of 24")
    expect(items(view)).to_have_text(rows(*range(1, 11)))
    expect(view.locator(".nba-rows tbody tr").nth(5)).to_contain_text("ValueError: unreadable")
    sort(view, "score", "▲")
    sort(view, "score", "▼")
    expect(items(view)).to_have_text(rows(*range(24, 14, -1)))
    (folder / "go").touch()
    expect(count).to_contain_text("15 new at the end")
    expect(items(view)).to_have_text(rows(*range(24, 14, -1)))
    (folder / "end").touch()
    sort(view, "score", None)

    lab.run(2)
    view = lab.output(2)
    count = view.locator(".nba-count")
    expect(count).to_have_text("1–10 of 40")
    assert view.locator(".nba-review").bounding_box()["height"] <= 400
    assert says_more_is_below(view.locator(".nba-side .nba-more"))
    for title in ("Item", "Input", "team", "score"):  # Each button lies over its own header.
        header = view.locator(".nba-rows th").filter(has_text=title).bounding_box()
        assert button(view, f"Sort by {title}").bounding_box() == pytest.approx(header, abs=2)
    sort(view, "score", "▲")
    expect(items(view)).to_have_text(rows(2, 3, 4, 5, 7, 8, 9, 10, 11, 12))
    sort(view, "Item", "▲")
    sort(view, "Item", "▼")
    expect(items(view)).to_have_text(rows(*range(40, 30, -1)))
    sort(view, "Item", None)
    for page, shown in ("3", "21–30"), ("99", "31–40"):
        view.get_by_label("Page", exact=True).fill(page)
        view.get_by_label("Page", exact=True).press("Enter")
        expect(count).to_have_text(f"{shown} of 40")
    button(view, "ValueError").click()
    expect(items(view)).to_have_text(rows(6))
    button(view, "(none)").hover()  # the last bar
    expect(bar(view, "(none)")).to_be_in_viewport(ratio=0.9)
    button(view, "j").click()
    expect(count).to_have_text("1–10 of 12 · tags: j")
    button(view, "Next page").click()
    expect(items(view)).to_have_text(rows(36, 39))
    view.locator(".nba-bars button[title$=broken]").dblclick()
    expect(items(view).first).to_have_text("row-4")
    expect(view.locator(".nba-rows tbody tr").first).to_contain_text("broken")
    button(view, "All rows").click()
    expect(count).to_have_text("1–10 of 40")
    view.get_by_placeholder("Search the rows").fill("TICKET <b>1")
    expect(items(view)).to_have_text(rows(2, *range(11, 20)))

    button(view, "Open line 1").press("Enter")
    whole = view.locator(".nba-whole")
    expect(whole).to_contain_text("Ticket <b>1</b> #1")
    expect(whole).to_contain_text("was asked")
    assert view.locator(".nba-review").bounding_box()["height"] <= 400
    expect(view.locator(".nba-rows")).to_be_hidden()
    score = view.locator(".nba-inputs").get_by_label("score")
    score.fill("many")
    button(view, "Save correction").click()
    expect(view).to_contain_text("row-2 was not corrected. score: enter a whole number, not “many”")
    button(view, "Next row").click()
    expect(view).to_contain_text("Your change to row-2 is not saved")
    expect(whole).to_contain_text("#10")

    # Behind a busy kernel the page still shows row-11, so that is the row to correct.
    lab.run(3)
    expect(lab.output(3)).to_contain_text("busy")
    button(view, "Next row").click()
    view.locator(".nba-inputs").get_by_label("team").select_option(label="billing")
    button(view, "Save correction").dblclick()
    (folder / "free").touch()
    expect(view).to_contain_text("Corrected row-11: team to billing.")
    expect(view).to_contain_text(".to_frame() gives the corrected one")
    expect(bar(view, "billing")).to_have_text("billing 11")
    lab.run(4)
    expect(lab.output(4)).to_contain_text("{10: 'billing'}")
    assert (folder / ".nbagents/corrections.jsonl").read_text().count("billing") == 1
    button(view, "Back to the table").click()
    button(view, "Open it").click()
    expect(score).to_have_value("many")
    button(view, "Back to the table").click()
    button(view, "Open line 2").click()
    expect(view).to_contain_text("team is corrected")
    button(view, "Take back").dblclick()
    expect(bar(view, "billing")).to_have_text("billing 10")
    lab.run(5)
    expect(bar(view, "other")).to_have_text("other 10")

    lab.run(6)
    view = lab.output(6)
    expect(items(view)).to_have_text(rows(4, 7))
    button(view, "Next row").click()
    expect(view.locator(".nba-inputs")).to_contain_text("Labelother")
    lab.run(7)
    lab.run(8)
    expect(items(lab.output(8))).to_have_text(rows(5, 9))
    expect(lab.output(8).locator(".nba-inputs")).to_contain_text("team in bother")

    lab.run(9)
    lab.run(10)
    button(lab.output(10), "Open line 3").click()
    expect(lab.output(10).locator(".nba-whole")).to_contain_text("Reused from job")
    expect(lab.output(10).locator(".nba-whole")).to_contain_text("was asked")


INVOICE = """
import time
from nbagents.testing import ScriptedModel
schema = {"total": float, "note": str, "seller": {"name": str, "city": str | None},
          "lines": [{"what": str, "count": int, "price": float}]}
lines = [{"what": "Tea", "count": 1, "price": 2.5}, {"what": "Jam", "count": 2, "price": 3}]
answer = {"total": 1, "note": "", "seller": {"name": "Acme", "city": None}, "lines": lines}
job = nbagents.files("*.pdf").agents.submit(
    "Read it.", attachments="path", output_schema=schema, model=ScriptedModel(lambda _: answer))
job.result(); job.show()
"""
STORED = "print(job.to_frame().result_corrected[0])"


def test_a_document_is_read_and_its_records_are_corrected(lab, folder):
    (folder / "a.pdf").write_bytes(
        text_pdf("Invoice 7\nTea 2.50\nJam 3.00", "Terms", "Total 40.86")
    )
    lab.open(INVOICE, CELLS[3], STORED)
    lab.run(0)
    view = lab.output(0).locator(".nba-review").last
    button(view, "Open line 1").click()
    save, status = button(view, "Save correction"), view.get_by_role("status")

    page = view.locator(".nba-page img")
    first = page.get_attribute("src")
    button(view, "Page after").click()
    expect(page).to_have_attribute("alt", "a.pdf, page 2")
    view.locator(".nba-pages select").select_option(index=2)
    expect(page).to_have_attribute("alt", "a.pdf, page 3")
    assert page.get_attribute("src") != first
    page.click(position={"x": 20, "y": 120})
    assert page.bounding_box()["width"] > 1000

    view.get_by_label("city").fill("Oslo")
    save.click()
    expect(status).to_contain_text("Corrected row-1: seller.")
    button(view, "Remove").first.click()
    expect(view.get_by_label("what")).to_have_count(1)
    button(view, "Add to lines").click()
    view.get_by_label("what").nth(1).fill("Milk")
    view.get_by_label("price").nth(1).fill("1,20")
    save.click()
    expect(status).to_contain_text("lines, entry 2, count: enter a whole number.")
    expect(status).to_contain_text("lines, entry 2, price: enter a number, not “1,20”.")
    view.get_by_label("count").nth(1).fill("3")
    view.get_by_label("price").nth(1).fill("1.20")
    save.click()
    expect(status).to_contain_text("Corrected row-1: lines.")

    # The page holds back the second total until the kernel has answered the first.
    lab.run(1)
    expect(lab.output(1)).to_contain_text("busy")
    for total in ("4.68", "40.86"):
        view.get_by_label("total").fill(total)
        save.click()
    view.get_by_label("note").fill("typed after Save")
    button(view, "Back to the table").click()
    (folder / "free").touch()
    expect(status).to_contain_text("Corrected row-1: total to 40.86.")
    expect(view).to_contain_text("Your change to row-1 is not saved")
    lab.run(2)
    expect(lab.output(2)).to_contain_text("total")
    assert json.loads(lab.output(2).locator("pre").inner_text()) == {
        "total": 40.86,
        "seller": {"name": "Acme", "city": "Oslo"},
        "lines": [
            {"what": "Jam", "count": 2, "price": 3},
            {"what": "Milk", "count": 3, "price": 1.2},
        ],
    }
    button(view, "Open it").click()
    expect(view.get_by_label("note")).to_have_value("typed after Save")
