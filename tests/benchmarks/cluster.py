"""Measure how a job scales on a Dask cluster, and what its one driver spends on a row.

    python tests/benchmarks/cluster.py [--tool-rows 100] [--driver-rows 5000]

It starts a LocalCluster on 127.0.0.1. The model is a script that answers at once, so no server
competes for the cores. The exit code is 1 if two workers are less than 1.6 times as fast as one.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time

import pandas as pd
from distributed import Client, LocalCluster

import nbagents
from nbagents.testing import ScriptedModel, call

TARGET = 1.6


def crunch(seed: int) -> int:
    """Keep a core and the interpreter's lock busy for about a tenth of a second."""
    for step in range(1_200_000):
        seed = (seed * 31 + step) % 1_000_003
    return seed


async def echo(seed: int) -> int:
    return seed


def model(tool_calls):
    async def script(turn):
        if len(turn.tool_results) < tool_calls:
            return call(turn.tools[0], seed=int(turn.prompt))
        return {"seed": int(turn.prompt)}

    return ScriptedModel(script)


def run(client, rows, tool_calls=0, tools=(), concurrency=8):
    """Return a job's seconds, and the CPU seconds of its driver, the scheduler and the workers."""
    frame = pd.DataFrame({"n": range(rows)})
    with tempfile.TemporaryDirectory() as folder:
        before = clocks(client)
        out = frame.agents.map(
            "{n}",
            output_schema={"seed": int},
            tools=list(tools),
            model=model(tool_calls),
            max_concurrency=concurrency,
            workspace=nbagents.Workspace(folder, executor=client, progress=False),
        )
        spent = [after - start for after, start in zip(clocks(client), before, strict=True)]
    assert out["seed"].tolist() == list(range(rows))
    return spent


def clocks(client):
    # A LocalCluster's scheduler is a thread of this process. On a real cluster it is elsewhere.
    scheduler = client.run_on_scheduler(lambda: time.thread_time())
    workers = sum(client.run(lambda: time.process_time()).values())
    return time.perf_counter(), time.process_time() - scheduler, scheduler, workers


def crunching(client, workers, rows):
    client.cluster.scale(workers)
    client.wait_for_workers(workers)
    run(client, 2 * workers, 1, [crunch])  # for the imports
    runs = [run(client, rows, 1, [crunch]) for _ in range(3)]
    seconds, driver, scheduler, used = map(statistics.median, zip(*runs, strict=True))
    print(
        f"{workers} worker(s): {rows} rows in {seconds:.2f} s (median of 3). CPU: workers "
        f"{used:.2f} s, driver and scheduler {driver + scheduler:.2f} s"
    )
    return seconds


def driving(client, rows):
    """With one row at a time on each worker, as in a large cluster, messages are not batched."""
    print("\nCPU milliseconds a row, less what a job of two rows takes")
    print("rows at once | requests a row | driver | scheduler | worker | driver's ceiling, rows/s")
    fixed = run(client, 2)
    for concurrency, requests in [(512, 1), (512, 3), (2, 1), (2, 3)]:
        count = rows // requests // (1 if concurrency > 2 else 8)
        tools = [echo] if requests > 1 else []
        spent = run(client, count + 2, requests - 1, tools, concurrency)
        _, driver, scheduler, worker = (
            1000 * (whole - start) / count for whole, start in zip(spent, fixed, strict=True)
        )
        print(
            f"{concurrency:12} | {requests:14} | {driver:6.2f} | {scheduler:9.2f} | "
            f"{worker:6.2f} | {1000 / driver:,.0f}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tool-rows", type=int, default=100)
    parser.add_argument("--driver-rows", type=int, default=5000)
    options = parser.parse_args()
    print(f"{os.cpu_count()} cores")
    with (
        LocalCluster(
            n_workers=1,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):
        one, two = (crunching(client, workers, options.tool_rows) for workers in (1, 2))
        print(f"speed-up: {one / two:.2f}x (target {TARGET}x)")
        driving(client, options.driver_rows)
    return one / two < TARGET


if __name__ == "__main__":
    sys.exit(main())
