"""Enrich 30 orders through a lookup tool. The orders and suppliers are made up.

    python examples/enrich_with_tool.py [ROWS]

It uses the default model (see docs/models.md).
"""

import itertools
import sys

import pandas as pd

import nbagents

REGISTER = {
    "Fjordlys AS": {"country": "Norway", "employees": 40},
    "Tamarack Tools": {"country": "Canada", "employees": 1200},
    "Casa Olivar": {"country": "Spain", "employees": 8},
}


@nbagents.tool(cache=True, rpm=600)  # Rows that ask for the same supplier share one call.
def look_up(supplier: str) -> dict:
    """Find a supplier in the company register.

    Args:
        supplier: The supplier's exact name.
    """
    if supplier not in REGISTER:
        raise LookupError(f"No such supplier. The register has {', '.join(REGISTER)}.")
    return REGISTER[supplier]


count = int(sys.argv[1]) if len(sys.argv) > 1 else 30
suppliers = list(itertools.islice(itertools.cycle(REGISTER), count))
orders = pd.DataFrame({"order": range(count), "supplier": suppliers})

out = orders.agents.map(
    "Look up the supplier {supplier}. Report its country and its number of employees.",
    output_schema={"country": str, "employees": int},
    tools=[look_up],
    id_column="order",
)
print(out[["order", "supplier", "country", "employees"]].head())
for event in out.agents.job.transcript("0"):
    if event["kind"] == "tool_result":
        print(f"{event['agent']} called {event['name']}: {event['output']}")
