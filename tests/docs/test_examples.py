"""The README's code, the example jobs and the notebooks, as a new user gets them."""

import json
import re
import runpy
import sys

import pandas as pd
import pytest
from support import ROOT
from support.server import calls, reports

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture
def example(server, monkeypatch):
    def run(name, size):
        monkeypatch.setattr(sys, "argv", [name, str(size)])
        return runpy.run_path(str(ROOT / "examples" / name))

    return run


def test_the_readmes_python_runs(server):
    names = {}
    for code in re.findall(r"```python\n(.*?)```", PAGES[0].read_text(), re.DOTALL):
        exec(code, names)
    assert names["out"].team.notna().tolist() == [True, True]


def test_tickets_are_labelled_once_and_exported(example, server):
    example("label_tickets.py", 50)
    assert pd.read_csv("tickets.labelled.csv").status.tolist() == ["completed"] * 50
    assert len(server.requests) == 50  # The pilot's are among them.


def test_orders_are_enriched_through_the_tool(example, server):
    def script(seen):
        if seen.tool_results:
            return reports(json.loads(seen.tool_results[0]))
        return calls("look_up", supplier=re.search(r"supplier (.*?)\.", seen.prompt)[1])

    server.script = script
    out = example("enrich_with_tool.py", 6)["out"]
    assert out.country.tolist() == ["Norway", "Canada", "Spain"] * 2


def test_the_repository_is_audited_and_summarised(example, server, capsys):
    def script(seen):
        if not seen.tools:
            first = re.search(r'"id": ?"(.*?)"', seen.prompt)[1]
            return {"summary": f"Nothing serious [{first}].", "citations": [first]}
        if not seen.tool_results:
            return calls("read_file", path=re.search(r"Read (\S+)\.", seen.prompt)[1])
        quote = re.search(r'"""(.{10})', seen.tool_results[0])[1]
        return reports({"evidence": quote, "finding": "None found.", "risk": "none"})

    server.script = script
    assert example("audit_repository.py", 3)["findings"].risk.tolist() == ["none"] * 3
    assert "3 of 3 rows" in capsys.readouterr().out


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda p: p.name)
def test_a_notebook_is_saved_with_the_plain_outputs_of_one_run(path):
    """If this fails, run ``python .ci/notebooks.py``."""
    text = path.read_text("utf-8")
    notebook = json.loads(text)
    cells = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    assert cells[-1]["outputs"]
    assert "widgets" not in notebook["metadata"]
    for output in (output for cell in cells for output in cell["outputs"]):
        kinds = set(output.get("data") or [output.get("name", "error")])
        assert kinds <= {"text/html", "text/plain", "stdout"}
    assert not re.findall(r"/(?:home|root|tmp|var|Users|work)/|\b[A-Z]:\\\\|\bsk-\w", text)
    assert len(text) < 150_000


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_in_the_docs_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    listed = re.findall(r"\]\(docs/(.*?)\)", PAGES[0].read_text().partition("## Docs")[2])
    assert sorted(listed) == sorted(page.name for page in PAGES[1:])
