"""Choosing a workbook's sheet on the command line."""

import subprocess
import sys

import pandas as pd


def test_the_refusal_names_the_option_that_settles_it(server):
    with pd.ExcelWriter("in.xlsx") as book:
        for month in "May", "June":
            pd.DataFrame({"text": [month]}).to_excel(book, sheet_name=month, index=False)
    words = [sys.executable, "-m", "nbagents", "run", "in.xlsx", "-i", "{text}"]
    assert "--sheet='May'" in subprocess.run(words, capture_output=True, text=True).stderr
    subprocess.run([*words, "--sheet=June"], capture_output=True, check=True)
    assert server.prompts == ["June"]
