"""The page of ``frame.agents.report`` in a real browser."""

import pandas as pd
from playwright.sync_api import expect, sync_playwright
from support import require
from support.lab import CHROMIUM_FLAGS

from nbagents.testing import ScriptedModel


def test_it_fits_follows_the_theme_fetches_nothing_and_leads_to_cited_rows():
    frame = pd.DataFrame({"text": [f"note {n} " + "unbroken" * 60 for n in range(5)]})
    classes = ["wide" * 30, "b"]
    model = ScriptedModel({"kind": classes[0]})
    out = frame.agents.map("{text}", output_schema={"kind": classes}, model=model)
    model = ScriptedModel({"summary": "All alike [row-4].", "citations": ["row-4"]})
    url = out.agents.report("r.html", summaries=out.agents.reduce("{text}", model=model)).as_uri()
    with sync_playwright() as playwright:
        program, fetched = require("chromium-headless-shell"), []
        browser = playwright.chromium.launch(executable_path=program, args=CHROMIUM_FLAGS)
        page = browser.new_page(viewport={"width": 700, "height": 768}, color_scheme="dark")
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(url)
        assert page.evaluate("document.documentElement.scrollWidth") <= 700
        page.get_by_role("link", name="row-4").click()
        expect(page.locator(":target")).to_contain_text("note 3")
        expect(page.locator("h1")).to_have_css("color", "rgb(228, 230, 234)")
        page.emulate_media(media="print")
        expect(page.locator("h1")).to_have_css("color", "rgb(33, 33, 33)")
        browser.close()
    assert fetched == [url]
