"""Audit 20 source files of this repository, and summarise the findings.

    python examples/audit_repository.py [FILES]

It uses the default model (see docs/models.md), which must be good with tools. Run again, it audits
only the files that have changed.
"""

import sys
from pathlib import Path

import pandas as pd

import nbagents

root = Path(__file__).resolve().parents[1]
count = int(sys.argv[1]) if len(sys.argv) > 1 else 20
paths = sorted(path for path in root.glob("nbagents/**/*.py") if path.name != "__init__.py")
files = pd.DataFrame({"path": [path.relative_to(root).as_posix() for path in paths[:count]]})

# The agents read the repository and cannot change it. The jobs are stored where you run this.
nbagents.configure(path=root, store=Path.cwd() / ".nbagents")

findings = files.agents.map(
    "Read {path}. What is its most likely bug? Quote the line that shows it.",
    output_schema={"evidence": nbagents.Quote, "finding": str, "risk": ["none", "low", "high"]},
    role="explorer",
    id_column="path",
)
print(findings[["path", "risk", "finding"]])
print(findings.agents.reduce("Summarise the risks, the worst first. {risk}: {finding}"))
