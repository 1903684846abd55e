"""Parquet to Parquet: peak memory, the next night, and a table whose rows are all reused.

    python tests/benchmarks/streaming.py FOLDER [first ROWS] [night ROWS] [reused ROWS]

Each run is a new process, and the stand-in answers at once from another. ``first`` asks every row
in a new store. ``night`` runs on that store with 1,000 more rows. ``reused`` first puts an answer
for each row into a store's ledger, since asking ten million rows takes hours. Linux only.
"""

import os
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import nbagents

INSTRUCTION, SCHEMA = "Which team? {body}", {"team": ["billing", "shipping", "other"]}
BODY, GROUP = "Ticket {}: my order has not arrived, and I was billed twice.", 100_000
PORT = "18099"  # Answers belong to a server, so every run has the same.


def write_table(rows):
    schema = pa.schema({"id": pa.int64(), "body": pa.string()})
    with pq.ParquetWriter("tickets.parquet", schema) as file:
        for start in range(0, rows, GROUP):
            ids = range(start, min(rows, start + GROUP))
            file.write_table(pa.table([ids, [*map(BODY.format, ids)]], schema=schema))


def triage(**options):
    model = nbagents.OpenAIModel("standin", price=(0.1, 0.4))
    return nbagents.table("tickets.parquet").map(
        INSTRUCTION,
        output_schema=SCHEMA,
        id_column="id",
        into="triaged.parquet",
        model=model,
        **options,
    )


def fill_ledger(rows):
    from nbagents._core.values import digests
    from nbagents._store import entering, ledger

    write_table(1)
    job = triage()
    [part] = job._state.inner_job_ids
    keys = digests(INSTRUCTION.format(body=BODY.format(n)) for n in range(1, rows))
    answers = [(key, time.time(), 0, None, None, None, '{"team":"other"}') for key in sorted(keys)]
    with ledger.opened(Path(".nbagents"), write=True) as db:
        entering.insert_answers(db, ledger.number(db, part), answers, [])


def megabytes():
    return sum(path.stat().st_size for path in Path(".nbagents").rglob("*")) / 1e6


def measure(label):
    before, began = megabytes(), time.perf_counter()
    job = triage()
    seconds, used = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF)
    progress = job.progress
    assert progress.completed == progress.total == pq.read_metadata("triaged.parquet").num_rows
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2]
    print(
        f"{label}: {progress.total:,} rows, {job.usage.requests:,} requests, {seconds:,.0f} s, "
        f"{used.ru_utime + used.ru_stime:,.1f} s of CPU, peak memory "
        f"{int(peak.split()[0]) * 1024 / 1e6:,.0f} MB, store +{megabytes() - before:,.1f} MB",
        flush=True,
    )


def in_new_process(*arguments):
    subprocess.run([sys.executable, __file__, "--here", *map(str, arguments)], check=True)


def main(folder, *runs):
    standin = Path(__file__).parents[1] / "support" / "standin.py"
    server = subprocess.Popen([sys.executable, standin, "--port", PORT], stdout=subprocess.PIPE)
    os.environ.update(OPENAI_BASE_URL=f"http://127.0.0.1:{PORT}/v1", OPENAI_API_KEY="made-up")
    try:
        assert server.stdout.readline(), f"Port {PORT} is taken."
        for run, rows in zip(runs[::2], map(int, runs[1::2]), strict=True):
            place = Path(folder, f"{'reused' if run == 'reused' else 'asked'}-{rows}")
            if run != "night":
                shutil.rmtree(place, ignore_errors=True)
                place.mkdir(parents=True)
            os.chdir(place)
            if run == "reused":
                in_new_process("fill", rows)
            write_table(rows + 1000 * (run == "night"))
            in_new_process("measure", run)
    finally:
        server.terminate()


if __name__ == "__main__":
    nbagents.configure(progress=False)
    match sys.argv[1:]:
        case ["--here", "fill", rows]:
            fill_ledger(int(rows))
        case ["--here", "measure", label]:
            measure(label)
        case [folder, *runs]:
            main(Path(folder).absolute(), *runs)
