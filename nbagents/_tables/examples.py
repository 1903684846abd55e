"""A frame of worked examples, as text for the model."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

import pandas as pd

from nbagents._core.errors import AgentsError
from nbagents._core.schema import Schema
from nbagents._core.sourced import as_answered
from nbagents._core.template import Template, find_column
from nbagents._core.values import as_text, blank, dumps
from nbagents._tables import cells, given_values, sourced_values

_MOST = 500


def as_text_for_model(
    examples: Any, template: Template, schema: Schema | None, placed: Mapping[str, str]
) -> str:
    """``placed`` has each field's column, which may stand for the field in the examples."""
    if not isinstance(examples, pd.DataFrame):
        raise AgentsError(f"examples must be a DataFrame, not a {type(examples).__name__}.")
    if len(examples) > _MOST:
        raise AgentsError(
            f"examples has {len(examples):,} rows, and every request would carry them. "
            f"Give at most {_MOST}."
        )
    columns = {
        n: cells.values(examples.iloc[:, at]) for at, n in enumerate(cells.headers(examples))
    }
    written = schema.result_json if schema else None
    beside = sourced_values.owners(written)
    names = {name: placed[name] for name in placed if name not in beside} or {"result": "result"}
    wanted = dict.fromkeys([*template.seen, *names.values(), *names])
    for name in wanted:  # A header's case and spacing may differ, as in a file of rows.
        with contextlib.suppress(AgentsError):
            spare = [column for column in columns if column not in wanted]
            if name not in columns:
                columns[name] = columns.pop(find_column(name, spare, "", loose=True))
    if lacking := [name for name in template.seen if name not in columns]:
        raise AgentsError(f"examples needs the column {lacking[0]!r}, which the model reads.")
    answers = {
        field: columns[found]
        for field, column in names.items()
        if (found := column if column in columns else field) in columns.keys() - set(template.seen)
    }
    if not answers:
        named = " or ".join(map(repr, names))
        raise AgentsError(f"examples needs a column of right answers, named {named}.")
    fields = {field.name: field for field in schema.fields} if schema else {}
    for name, values in answers.items():
        column = pd.Series(values, dtype=object, name=name)
        given_values.class_names(fields.get(name)).check_not_lost(column, None in values)
    parts, sourced = [], sourced_values.at_any_depth(written)
    for row in range(len(examples)):
        answer = {}
        for name, values in answers.items():
            field = fields.get(name)
            if not blank(values[row]):
                answer[name] = given_values.read(field, values[row])
            elif field and (field.members or field.nullable):
                answer[name] = [] if field.members else None
        if not answer:
            raise AgentsError(f"Row {row + 1} of examples has no answer. Fill it in, or drop it.")
        if schema:
            given_values.check(schema.result_json or schema.json, answer, f"Example {row + 1}")
        if schema and sourced:
            answer = sourced_values.without_sources(answer, sourced)
            answer = as_answered(answer, [schema.json], schema.json)
        shown = dumps({name: columns[name][row] for name in template.seen})
        said = dumps(answer) if schema else as_text(answer["result"])
        parts.append(f"Row: {shown}\nAnswer: {said}")
    return "\n\n".join(["Examples of rows with their right answers:", *parts]) if parts else ""
