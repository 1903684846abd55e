"""The recipe that goes from a folder of invoices to a workbook of lines."""

import re

import pandas as pd
import pytest
from support import ROOT
from support.documents import picture, saved, scanned_pdf, text_pdf, write

from nbagents import AgentsWarning


def test_a_folder_of_invoices_becomes_a_workbook_of_lines(server):
    def script(seen):
        lines = [{"what": "Nails", "amount": 3.5}, {"what": "Glue", "amount": 2}]
        return {"vendor": "Acme", "items": lines if "application/pdf" in str(seen.body) else []}

    server.script = script
    write("invoices/a.pdf", text_pdf("Acme\nNails 3.50\nGlue 2.00"))
    write("invoices/b.pdf", scanned_pdf("Acme\nNails 3.50\nGlue 2.00"))
    write("invoices/c.jpg", saved(picture("Acme"), "JPEG"))
    write("invoices/d.pdf", b"%PDF-1.4 cut off")
    recipe = re.search(r"```python\n(.*?)```", (ROOT / "docs/documents.md").read_text(), re.S)[1]
    with pytest.warns(AgentsWarning, match="damaged"):
        exec(recipe, {})
    lines = pd.read_excel("lines.xlsx")
    assert lines.amount.fillna(0).tolist() == [3.5, 2, 3.5, 2, 0, 0]
    assert lines.result_error.notna().tolist() == [False] * 5 + [True]
