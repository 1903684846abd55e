"""Label 30 support tickets and export them. The tickets are made up.

    python examples/label_tickets.py [ROWS]

It uses the default model (see docs/models.md). Stop it at any time: run again, it goes on.
"""

import itertools
import sys

import pandas as pd

import nbagents  # noqa: F401 - registers df.agents

PROBLEMS = [
    "I was charged twice for order {}.",
    "Order {} has not arrived, and the party is tonight.",
    "How do I change the email address on account {}?",
    "The box for order {} came crushed.",
    "Please send an invoice for order {}.",
]

count = int(sys.argv[1]) if len(sys.argv) > 1 else 30
bodies = [text.format(1000 + n) for n, text in zip(range(count), itertools.cycle(PROBLEMS))]
tickets = pd.DataFrame({"ticket": [f"T{n}" for n in range(count)], "body": bodies})

task = {
    "instruction": "Which team should handle this ticket, and is it urgent? {body}",
    "output_schema": {"team": ["billing", "shipping", "other"], "urgent": bool},
    "id_column": "ticket",
}
print(tickets.agents.pilot(**task, n=5))  # 5 rows: the answers, and what the rest will cost

out = tickets.agents.map(**task, output_csv_path="tickets.labelled.csv")
print(out.team.value_counts())
print(out.agents.job.summary())
