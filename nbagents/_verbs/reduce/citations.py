"""The answer to one request of a reduction, checked against what that request held."""

from __future__ import annotations

import json
import re
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationInfo, model_validator

from nbagents._verbs.reduce.batches import size, summary_line

_BRACKETS = re.compile(r"\[([^\[\]\n]+)\](?!\()")  # A Markdown link cites nothing.
ROW_ID = re.compile(r"\brow-\d+\b")


def _undescribed(schema: dict[str, Any]) -> None:
    schema.pop("description", None)


class Cited(BaseModel):
    """A summary with the ids that it cites."""

    # The docstring is for readers. In the schema it would change the identity of stored answers.
    model_config = ConfigDict(extra="forbid", json_schema_extra=_undescribed)

    summary: str
    citations: list[str]

    @model_validator(mode="after")
    def _cites_its_sources(self, info: ValidationInfo) -> Self:
        assert info.context is not None
        sources, limit = info.context["entries"], info.context["limit"]
        if not self.summary.strip():
            raise ValueError("the summary is empty")
        entries = map(json.loads, sources.split("\n"))
        known = {cited for e in entries for cited in ([e["id"]] if "id" in e else e["citations"])}
        listed = [name if name in known else name.strip("[] ") for name in self.citations]
        inline = _inline(self.summary, known, sources)
        cited = list(dict.fromkeys([*inline, *listed]))
        if invented := [name for name in cited if name not in known]:
            raise ValueError(
                f"it cites {invented[:5]}, but no such id was given; cite only the ids in the "
                "input, and put nothing else in square brackets"
            )
        if (over := size(summary_line(self.summary, cited)) / limit) > 1:
            raise ValueError(f"it is {over:.1f} times too long; write less and cite fewer ids")
        self.citations = cited
        return self


def _inline(summary: str, known: set[str], sources: str) -> list[str]:
    """Return what the text cites. Brackets that it copies from a row, as in "[URGENT]", do not."""
    found: list[str] = []
    for inside in _BRACKETS.findall(summary):
        names = [inside] if inside in known else [n.strip(" \"'") for n in re.split("[,;]", inside)]
        if known.intersection(names) or f"[{inside}]" not in sources:
            found += filter(None, names)
    if any(map(ROW_ID.fullmatch, known)):
        found += ROW_ID.findall(_BRACKETS.sub("", summary))
    return found
