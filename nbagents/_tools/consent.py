"""Tools ask; the job's approval policy answers."""

from __future__ import annotations

import dataclasses

from nbagents._core.faults import ToolError
from nbagents._core.secrets import redact
from nbagents._core.work import Context, Decision, Permission


async def require(context: Context, permission: Permission) -> Decision:
    """Return an approval, or raise ``ToolError`` with the reason for a denial."""
    # A request is stored, and the lines around a patch may hold a key.
    title, detail = redact(permission.title), redact(permission.detail)
    decision = await context.approve(dataclasses.replace(permission, title=title, detail=detail))
    if not decision.approved:
        raise ToolError(f"Denied: {decision.reason or 'no reason was given'}")
    return decision
