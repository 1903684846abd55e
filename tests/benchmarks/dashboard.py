"""What the dashboard costs: widget messages a second, search time and throughput.

    python tests/benchmarks/dashboard.py --rows 100000

The same blocking ``map`` runs in a real kernel against the stand-in, without the dashboard and then
with it. No browser draws. A search is timed from the keystroke's message until the kernel has sent
the new list and gone idle. So is an action in the results table: a class, a page, a search or a
sort. The two take turns, one every two seconds of the run, and count in its throughput.
"""

import argparse
import bisect
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(TESTS))

from support.frontend import Frontend  # noqa: E402

QUERIES = ("row-77", "walnut 3", "running", "no such agent", "a", "completed", "4f2", "")
SETUP = """
import json, time, pandas as pd, nbagents
model = nbagents.OpenAIModel("standin", base_url={url!r}, api_key="none", price=(1, 1))
df = pd.DataFrame({{"text": [f"ROW-{{n}}" for n in range({rows})]}})

def label(frame, progress):
    return frame.agents.map(
        "Label {{text}}", output_schema={{"team": ["billing", "other"], "urgent": bool}},
        model=model, max_concurrency=256, reuse=False,
        workspace=nbagents.Workspace({folder!r}, progress=progress),
    )

label(df[:300], False)  # Imports and connections are no part of the measure.
"""
TIMED = """
began, cpu = time.perf_counter(), time.process_time()
out = label(df, {progress})
assert out.result_status.eq("completed").all()
print(json.dumps([time.perf_counter() - began, time.process_time() - cpu]))
"""


def timed_search(page, query):
    began = time.perf_counter()
    page.search(query)
    return (time.perf_counter() - began) * 1000


def table_actions(page):
    """Yield, without end, the milliseconds that each of a round of actions in the table takes."""

    def choose(start):
        [(widget, at), *_] = (
            (widget, at)
            for widget, state in page.widgets()
            for at, name in enumerate(state.get("_options_labels", ()))
            if name.startswith(start)
        )
        page.set(widget, index=at)

    actions = (
        lambda: choose("billing"),
        lambda: page.click("Next page"),
        lambda: page.type("Search the rows", "row-7"),
        lambda: page.click("Next page"),
        lambda: choose("Sort by Input"),
        lambda: page.type("Search the rows", "no such row"),
        lambda: page.click("All rows"),
        lambda: choose("Sort by Item"),
    )
    for action in itertools.cycle(actions):
        began = time.perf_counter()
        action()
        yield (time.perf_counter() - began) * 1000


def search_while_running(page, cell):
    times, table, actions = [], [], table_actions(page)
    page.until(lambda: page.root or cell.reply)
    for query in itertools.cycle([*QUERIES, "row-1"]):
        due = time.monotonic() + 2
        page.until(lambda due=due: cell.reply or time.monotonic() > due)
        if cell.reply or "Cancel" not in page.buttons():
            return times, table
        if len(times) > len(table):
            table.append(next(actions))
        else:
            times.append(timed_search(page, query))


def measure(url, rows, *, progress):
    with tempfile.TemporaryDirectory() as folder, closing(Frontend()) as page:
        page.run(SETUP.format(url=url, rows=rows, folder=folder))
        cell = page.start(TIMED.format(progress=progress))
        during, table = search_while_running(page, cell) if progress else ([], [])
        seconds, cpu = json.loads(page.finish(cell, seconds=3600).printed)
        found = {"rate": rows / seconds, "cpu": cpu / rows * 1e6}
        if progress:
            sent = sorted(page.traffic)
            peak = max(bisect.bisect_left(sent, at + 1) - n for n, at in enumerate(sent))
            page.run("out.agents.job.show()")
            after = [timed_search(page, query) for query in QUERIES]
            found |= {"peak": peak, "mean": len(sent) / seconds, "during": during, "after": after}
            found |= {"table": table, "table after": [*itertools.islice(table_actions(page), 24)]}
        return found


def spread(times):
    if not times:
        return "the run was too short"
    return f"median {statistics.median(times):.0f} ms, slowest {max(times):.0f} ms of {len(times)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=100_000)
    rows = parser.parse_args().rows
    standin = TESTS / "support" / "standin.py"
    command = [sys.executable, standin, "--port", "0", "--latency-ms", "50"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1]
            bare, shown = (measure(url, rows, progress=progress) for progress in (False, True))
        finally:
            server.terminate()
    rates = f"{bare['rate']:,.0f} to {shown['rate']:,.0f} rows/s"
    print(f"""| {rows:,} rows | Measured | Target |
|---|---|---|
| Widget messages a second | peak {shown["peak"]}, mean {shown["mean"]:.1f} | at most 50 |
| Search while the job runs | {spread(shown["during"])} | within 100 ms |
| Search of the finished job | {spread(shown["after"])} | within 100 ms |
| Filter or page while the job runs | {spread(shown["table"])} | median within 100 ms |
| Filter or page of the finished job | {spread(shown["table after"])} | median within 100 ms |
| Throughput lost | {1 - shown["rate"] / bare["rate"]:.1%} ({rates}) | under 10% |
| Kernel CPU for a row | {bare["cpu"]:,.0f} µs without, {shown["cpu"]:,.0f} µs with | |""")


if __name__ == "__main__":
    main()
