"""Let an agent ask its user."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass

from nbagents._core.values import as_text, plain
from nbagents._core.work import Context, Permission
from nbagents._tools.built_in import BuiltIn
from nbagents._tools.consent import require


@dataclass(frozen=True)
class Questions(BuiltIn):
    """The tool with which an agent asks its user."""

    names = ("ask_user",)

    async def ask_user(self, context: Context, question: str) -> str:
        """Ask the user, only if the task cannot be done otherwise."""
        title = textwrap.shorten(question, 200, placeholder="…")
        asked = Permission("question", title, "" if title == question else question)
        decision = await require(context, asked)
        return as_text(plain(decision.answer)) or "The user agreed, and added nothing."
