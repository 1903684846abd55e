"""How the store ages: many jobs, loops of calls, SQL, reruns and large cells.

    python tests/benchmarks/store.py [aged] [small] [groups] [reruns] [large] [reused]

Each runs in a new process and a new folder, on a scripted model. Run it on a quiet Linux machine.
To measure another checkout, put that on PYTHONPATH.
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

import nbagents
from nbagents.testing import ScriptedModel

MODEL = ScriptedModel("ok")


def rows(count, start=0):
    return pd.DataFrame({"text": [f"ROW-{n}" for n in range(start, start + count)]})


def timed(action, clock=time.process_time):
    began = clock()
    action()
    return clock() - began


def megabytes():
    return sum(path.stat().st_size for path in Path(".nbagents").rglob("*")) / 1e6


def aged():
    made = 0

    def call():
        nonlocal made
        made += 1
        return rows(5, 5 * made).agents.map("{text}", model=MODEL)

    call()
    new = statistics.median(timed(call) for _ in range(15))
    print(f"A 5-row map in a new store: {1000 * new:.0f} ms of CPU")
    for jobs in (300, 3000):
        while made < jobs:
            call()
        old = statistics.median(timed(call) for _ in range(15))
        print(f"After {jobs:,} jobs: {1000 * old:.0f} ms, {old / new:.2f} times as much")
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    one = ["FROM agent_job_items WHERE job_id = ?", [call().agents.job.id]]
    for name, query in ("one job", one), ("every job", ["SELECT count(*) FROM agent_job_items"]):
        seconds = timed(lambda query=query: nbagents.sql(*query), time.perf_counter)
        print(f"sql() on {name}, with 256 file handles: {seconds:.2f} s")
    for path in Path(".nbagents").glob("*.sqlite"):
        path.unlink()
    print(f"Building the ledger anew: {timed(nbagents.jobs, time.perf_counter):.0f} s")


def small():
    for start in range(1000):
        rows(1, start).agents.map("{text}", model=MODEL)
    print(f"1,000 jobs of one row: {megabytes():.0f} MB")


def groups():
    frame, times = rows(200), []
    for _, group in frame.groupby(frame.index // 5):
        times.append(timed(lambda group=group: group.agents.map("{text}", model=MODEL)))
    ends = f"the second {1000 * times[1]:.0f} ms, the last {1000 * times[-1]:.0f} ms"
    print(f"40 groups: {sum(times):.1f} s of CPU, {ends}")


def reruns():
    sizes = []
    for _ in range(31):
        rows(50_000).agents.map("{text}", model=MODEL)
        sizes.append(megabytes())
    print(f"50,000 rows: {sizes[0]:.0f} MB, and {sizes[-1]:.0f} MB after 30 reruns")


def large():
    cells = [os.urandom(50_000).hex() for _ in range(5000)]
    frame = pd.DataFrame({"text": pd.Series(cells, dtype=object)})  # which copies none of them
    frame.agents.map("{text}", model=Forgetful("ok"))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"5,000 cells of 100 KB: peak memory {peak:,.0f} MB, store {megabytes():,.0f} MB")


class Forgetful(ScriptedModel):
    """A scripted model that does not keep every prompt, which would be measured too."""

    async def reply(self, request):
        self.turns.clear()
        return await super().reply(request)


def reused():
    again()
    for extra in range(3):  # Each is a new job, since its frame has another column.
        subprocess.run([sys.executable, __file__, "--here", "again", str(extra)], check=True)


def again(extra=None):
    frame, model = rows(100_000), ScriptedModel({"echo": "a", "urgent": True})
    frame = frame if extra is None else frame.assign(run=int(extra))
    call = {"output_schema": {"echo": str, "urgent": bool}, "model": model}
    seconds = timed(lambda: frame.agents.map("Which team? {text}", **call), time.perf_counter)
    print(f"100,000 rows, {len(model.turns):,} asked: {seconds:.2f} s", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--here"]:
        nbagents.configure(progress=False)
        globals()[sys.argv[2]](*sys.argv[3:])
    else:
        for name in sys.argv[1:] or ("aged", "small", "groups", "reruns", "large", "reused"):
            with tempfile.TemporaryDirectory() as folder:
                command = [sys.executable, Path(__file__).resolve(), "--here", name]
                subprocess.run(command, cwd=folder, check=True)
