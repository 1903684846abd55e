"""Time what a file adds to a job: reading it, and exporting it with a result on every row.

No model is asked. Run: python tests/benchmarks/csv_io.py [ROWS]
"""

import sys
import tempfile
import time
from pathlib import Path

import nbagents
from nbagents._api.workspace import environment_of
from nbagents._core.records import Answer
from nbagents._core.state import JobState
from nbagents._files import export
from nbagents._jobs import from_file
from nbagents._jobs.call import Call
from nbagents._jobs.prepared_call import PreparedCall
from nbagents._tables.corrections import Applied, Corrected

ROW = '{0:07},Zoë {0},"Order {0} came late, and the box was open.",-{0}.50,03/04/2026\n'


def main(folder, size):
    source, output = folder / "in.csv", folder / "out.csv"
    with source.open("w", encoding="utf-8") as file:
        file.write("id,customer,text,amount,date\n")
        file.writelines(map(ROW.format, range(size)))
    model = nbagents.OpenAIModel("unused", base_url="http://127.0.0.1:9/v1", api_key="unused")
    schema, workspace = {"team": str, "urgent": bool}, nbagents.Workspace(folder)
    call = Call("Route {text}", schema, model=model)

    start, cpu = time.perf_counter(), -time.process_time()
    frame, call = from_file.load(source, call)
    reading, cpu = time.perf_counter() - start, cpu + time.process_time()

    # A job on a DataFrame does this too.
    prepared = PreparedCall.of(frame, call, environment_of(workspace))
    answer = Answer('{"team":"shipping","urgent":true}', None)
    state = JobState(prepared.info(), prepared.items, dict.fromkeys(range(size), answer))

    start, cpu = time.perf_counter(), cpu - time.process_time()
    export.write(state, Corrected(Applied(), {}), output, escape_formulas=True)
    writing, cpu = time.perf_counter() - start, cpu + time.process_time()

    with output.open("rb") as file:
        assert sum(line.endswith(b",shipping,true\n") for line in file) == size
    read_mb, written_mb = (path.stat().st_size / 1e6 for path in (source, output))
    print(
        f"{size:,} rows: read {read_mb:.0f} MB in {reading:.1f} s, exported {written_mb:.0f} MB "
        f"in {writing:.1f} s, together {reading + writing:.1f} s ({cpu:.1f} s of CPU)"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
