"""The base of toolsets whose tools are their own methods."""

from __future__ import annotations

import functools
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, ClassVar

from nbagents._core.faults import ToolError
from nbagents._core.values import Json
from nbagents._core.work import Context, Tool
from nbagents._tools.signatures import Signature


class BuiltIn:
    """A toolset that nbagents provides.

    Each of ``names`` is an async method that takes a context, then the model's arguments.

    The model reads its docstring, and every row pays for that.
    """

    names: ClassVar[tuple[str, ...]]
    only_reads: ClassVar[bool] = False  # A worker on files runs each row, as in Codex.

    def identity(self) -> Json:
        return {"built-in": list(self.names)}

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Sequence[Tool]]:
        yield [tool_of(getattr(self, name)) for name in self.names]


def tool_of(method: Any, **fixed: Any) -> Tool:
    """The model neither sees nor sets the ``fixed`` arguments."""
    signature = Signature(functools.partial(method, None, **fixed))

    async def run(arguments: Json, context: Context) -> str:
        _, keywords = signature.bind(arguments)
        try:
            return str(await method(context, **keywords, **fixed))
        except (OSError, ValueError) as error:  # A model can write any path, with a null byte too.
            raise ToolError(str(error)) from error

    return Tool(signature.spec, run)
