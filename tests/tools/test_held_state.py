"""Values that a tool reads in ways that hide a change."""

import pandas as pd
import pytest
from support import rows

import nbagents
from nbagents.testing import ScriptedModel, call

LEAST, TABLE = 1, pd.DataFrame({"v": [1, 2, 3]})


def answer_of(tool):
    model = ScriptedModel(lambda t: {"v": t.tool_results[0]} if t.number else call(tool.__name__))
    return rows(1).agents.map("{text}", tools=[tool], output_schema={"v": str}, model=model).v[0]


def test_a_global_that_only_a_pandas_query_names_counts(monkeypatch):
    def count() -> int:
        """Count."""
        return len(TABLE.query("v > @LEAST"))

    assert answer_of(count) == "2"
    monkeypatch.setitem(globals(), "LEAST", 2)
    assert answer_of(count) == "1"


@pytest.mark.parametrize("which", [0, 1])
def test_a_value_that_a_tool_reads_and_may_write_is_named_when_answers_are_reused(which):
    prices = {"tea": 1}

    def by_default() -> int:
        """Look up."""
        return prices.setdefault("tea", 0)

    def by_key() -> int:
        """Look up."""
        if "tea" not in prices:
            prices["tea"] = 0
        return prices["tea"]

    tool = [by_default, by_key][which]
    answer_of(tool)
    prices["tea"] = 2
    with pytest.warns(nbagents.AgentsWarning, match="prices .which it writes to"):
        answer_of(tool)
