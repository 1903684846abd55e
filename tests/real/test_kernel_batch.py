"""Notebooks that nobody watches: nbclient, papermill and nbconvert."""

import nbformat
import papermill
import pytest
from nbclient import NotebookClient
from support import ROOT
from support.frontend import words
from support.server import calls, reports


def summaries(notebook):
    bundles = [out.get("data", {}) for cell in notebook.cells for out in cell.get("outputs", ())]
    assert all(set(bundle) <= {"text/html", "text/plain"} for bundle in bundles)
    return [words(b["text/html"]) for b in bundles if 'class="nba' in b.get("text/html", "")]


def test_the_tour_runs_and_saves_static_summaries(server):
    notebook = nbformat.read(ROOT / "notebooks" / "tour.ipynb", 4)
    NotebookClient(notebook).execute()
    first, second, *others = summaries(notebook)
    assert "12 completed 0 reused 0 failed" in first
    assert "0 completed 12 reused" in second
    assert others
    assert all(summary.startswith("completed") for summary in others)


@pytest.mark.parametrize("call", ["map(TASK, **options)", "submit(TASK, **options).result()"])
def test_under_papermill_nothing_waits_for_a_click(server, call):
    server.script = lambda seen: (
        reports({"told": seen.tool_results[0]}) if seen.tool_results else calls("refund")
    )
    code = f"""
import pandas as pd, nbagents
@nbagents.tool(approval=True)
def refund():
    "Refund the order."
TASK, options = "{{text}}", {{"tools": [refund]}}
out = pd.DataFrame({{"text": ["a"]}}).agents.{call}
"""
    cells = [nbformat.v4.new_code_cell(source) for source in (code, "out.agents.job.show()")]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), "in.ipynb")
    options = {"kernel_name": "python3", "language": "python", "progress_bar": False}
    done = papermill.execute_notebook("in.ipynb", "out.ipynb", **options)
    assert ["nobody can be asked" in summary for summary in summaries(done)] == [True, True]
