"""What the labelling widget is given of a sample. It has none of the model's answers."""

from __future__ import annotations

from nbagents._core.errors import AgentsError
from nbagents._ui.reports import labelling
from nbagents._verbs.audit import coders
from nbagents._verbs.audit.sample import Sample


def show(sample: Sample) -> None:
    column, classes, coder = sample.column, sample.classes, sample.coder
    if not (rows := sample.to_label()):
        raise AgentsError("The coders differ on no sampled row, so there is nothing to settle.")
    cells, given = sample.cells(), sample.given()
    disputes = [
        {coders.shown(who): label for who, label in coders.independent(given[row]).items()}
        for row in rows
        if coder == coders.SETTLED
    ]
    shown = labelling.Sample(
        column=column.header,
        coder=coders.shown(coder),
        instruction=column.instruction,
        rows=[cells[row] for row in rows],
        files=lambda at: column.attached(rows[at]),
        classes=list(map(str, classes.values)),
        descriptions=[column.descriptions.get(value, "") for value in classes.values],
        multiple=classes.multiple,
        given=lambda: list(map(sample.own().get, rows)),
        own=lambda at: sample.given().get(rows[at], {}).get(coder),
        store=lambda at, label: sample.store({rows[at]: label}, coder),
        disputes=disputes,
    )
    labelling.show(shown)
