"""Choosing a workbook's sheet on the command line."""

import pandas as pd
from support import command


def test_the_refusal_names_the_option_that_settles_it(server):
    with pd.ExcelWriter("in.xlsx") as book:
        for month in "May", "June":
            pd.DataFrame({"text": [month]}).to_excel(book, sheet_name=month, index=False)
    words = ["run", "in.xlsx", "-i", "{text}"]
    assert "--sheet='May'" in command(*words, exits=2).stderr
    command(*words, "--sheet=June")
    assert server.prompts == ["June"]
