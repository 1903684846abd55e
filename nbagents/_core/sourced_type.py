"""``Sourced``, as users write it in a schema. It is apart because Pydantic is slow to import."""

from __future__ import annotations

from typing import Any, Generic, TypeVar

import pydantic

from nbagents._core.fields import SOURCED
from nbagents._core.schema import type_of
from nbagents._core.values import Json

T = TypeVar("T")

_HOW = (
    "A value that you have read, with its source (the URL of a page that you opened, a file's "
    'path, a tool\'s name, "attachment 1" or "row") and an exact quote from there that states it. '
    "If you have not found it, make all three null."
)


def _for_the_model(schema: Json) -> None:
    schema.update({SOURCED: True, "description": _HOW})


class Sourced(pydantic.BaseModel, Generic[T]):
    """The type of a field whose value comes with its source and the words that state it.

    The result has the columns ``<field>``, ``<field>_source`` and ``<field>_quote``. Code checks
    that the row's agent read the source, that the quote is in it, and that a number or date is the
    one in the quote. If the value was not found, all three are empty.

    Examples
    --------
    >>> schema = {"staff": nbagents.Sourced[int]}
    >>> df.agents.map("How many people does it employ? {text}", output_schema=schema)
    """

    model_config = pydantic.ConfigDict(extra="forbid", json_schema_extra=_for_the_model)

    # In this order, a model has written the words before it writes the value.
    source: str | None
    quote: str | None
    value: T | None

    def __class_getitem__(cls, kind: Any) -> Any:
        """Take what a field of ``output_schema`` takes: choices, records and codebooks too."""
        return super().__class_getitem__(type_of("Sourced[...]", kind))
