"""Read each file of the public csv-spectrum suite, and compare it with its published records.

No model is asked. Run: python tests/benchmarks/csv_spectrum.py FOLDER, which holds csvs/ and json/
"""

import json
import sys
import tempfile
from pathlib import Path

import nbagents
from nbagents.testing import ScriptedModel


def reads_right(file, scratch):
    job = nbagents.spawn_agents_on_csv(
        file,
        "Describe",
        output_csv_path=Path(scratch, file.name),
        role="default",
        model=ScriptedModel({"result": "ok"}),
        workspace=nbagents.Workspace(scratch, progress=False),
    )
    expected = json.loads((file.parents[1] / "json" / f"{file.stem}.json").read_bytes())
    return job.to_frame().iloc[:, :-4].to_dict("records") == expected


if __name__ == "__main__":
    files = sorted(Path(sys.argv[1]).resolve().glob("csvs/*.csv"))
    with tempfile.TemporaryDirectory() as name:
        wrong = [file.name for file in files if not reads_right(file, name)]
    print(f"{len(files) - len(wrong)} of {len(files)} files read to their records.", *wrong)
    sys.exit(bool(wrong) or not files)
