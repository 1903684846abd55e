"""The recipe and the notebook that code a survey, with the steps that a person does between."""

import re

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient
from support import ROOT

WORDS = {"price": "cost", "delivery": "late", "quality": "broke"}
STEPS = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "survey.md").read_text(), re.DOTALL)


def topics(text):
    return [name for name, word in WORDS.items() if word in text]


@pytest.fixture(autouse=True)
def _coder(server):
    """A model that is right, but for seeing price everywhere under the short instruction."""

    def script(seen):
        if "The topics, one a line" in seen.prompt:
            return {"classes": [{"name": n, "description": f"About {n}"} for n in WORDS]}
        found = topics(seen.prompt.splitlines()[-1])
        if "one to four words" in seen.prompt:
            return {"topic": found or ["small talk"]}
        if "What is this answer about?" in seen.prompt:
            return {"class": found}
        return {"topics": found + ["price"] * seen.prompt.startswith("Topics?")}

    server.script = script


def label(path):
    table = pd.read_excel(path)
    table.assign(label=["; ".join(topics(text)) or "none" for text in table.text]).to_excel(
        path, index=False
    )


def test_the_recipe_does_the_whole_job_in_under_twenty_lines(server):
    assert len([line for step in STEPS for line in step.splitlines() if line]) < 20
    kinds = ["It cost a lot", "It was late and broke", "It was late", "Fine"]
    texts = [f"{kinds[n % 4]}, order {n % 60}" for n in range(240)]
    pd.DataFrame({"id": range(241), "text": [None, *texts]}).to_csv("survey.csv", index=False)
    draft, code, draw, measure, review, finish = STEPS
    names = {}
    exec(draft, names)
    label("gold.xlsx")
    exec(code + draw, names)
    label("audit.xlsx")
    exec(measure + review, names)
    edited = pd.read_excel("review.xlsx")
    edited.loc[5, "topics"] = "quality; price"
    edited[:1:-1].to_excel("review.xlsx", index=False)
    exec(finish, names)

    assert names["trial"].best.name == "strict"
    assert sum(prompt.startswith("List only") for prompt in server.prompts) == 60
    shares = names["shares"].estimate.to_dict()
    assert shares == pytest.approx({"price": 0.25, "delivery": 0.5, "quality": 0.25}, abs=0.03)
    coded = pd.read_excel("coded.xlsx")
    assert coded.dropna(subset="result_corrected").topics.to_dict() == {5: "price; quality"}


def test_the_notebook_ends_with_a_workbook(folder):
    notebook = nbformat.read(ROOT / "notebooks" / "survey.ipynb", 4)
    NotebookClient(notebook, resources={"metadata": {"path": folder}}).execute()
    _, *cells = (cell for cell in notebook.cells if cell.cell_type == "code")
    assert sum(len(cell.source.splitlines()) for cell in cells) < 20
    assert "Warning" not in "".join(out.get("text", "") for c in cells for out in c.outputs)
    coded = pd.read_excel("coded.xlsx").fillna("")
    assert coded.topics.tolist() == [t and ("; ".join(topics(t)) or "none") for t in coded.text]
