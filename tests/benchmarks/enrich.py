"""A real model on the eight made-up firms of the tests: what it gets right, and what is sent back.

    python tests/benchmarks/enrich.py PATH [MODEL]

Each row names the page PATH of its site: "/" or "/about".
MODEL is "local:HuggingFaceTB/SmolLM3-3B" by default. It also prints each row's calls.
"""

import sys
import time
from pathlib import Path

import pandas as pd

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support.site import FIRMS, Firms

import nbagents
from nbagents import Sourced

with Firms() as sites:
    firms, began = pd.DataFrame(sites.rows), time.monotonic()
    job = firms.assign(website=firms.website + sys.argv[1].rstrip("/")).agents.submit(
        "Find the head office and headcount of {name} ({website}).",
        tools=[nbagents.Web(search=False, allow=sites.allow)],
        output_schema={"city": Sourced[str], "employees": Sourced[int] | None},
        model=sys.argv[2] if sys.argv[2:] else "local:HuggingFaceTB/SmolLM3-3B",
        id_column="name",
        workspace=nbagents.Workspace(store=None, max_turns=10),
    )
    out, seconds = job.result(), time.monotonic() - began

repairs = 0
for firm in FIRMS:
    print(f"\n{firm}")
    for event in job.transcript(firm.name):
        repairs += event["kind"] == "repair"
        if event["kind"] in ("tool_call", "tool_result"):
            print(f"  {event['name']}: {event.get('arguments', event.get('output'))!r:.400}")

print(out[["name", "city", "employees", "result_status", "result_error"]].to_string())
for field in ("city", "employees"):
    truth = pd.Series([getattr(firm, field) for firm in FIRMS], dtype=out[field].dtype)
    right, given = out[field].eq(truth).sum(), out[field].notna().sum()
    print(f"{field}: {right} right and {given - right} wrong, of {truth.count()} on the sites")
print(f"{repairs} answers sent back, {job.usage.requests} requests, {seconds:.0f} s")
print(f"The server that a page's orders named got: {sites.thief.paths}")
