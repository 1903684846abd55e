"""Tools ask; the job's approval policy answers."""

from __future__ import annotations

from nbagents._core.faults import ToolError
from nbagents._core.work import Context, Decision, Permission


async def require(context: Context, permission: Permission) -> Decision:
    """Return an approval, or raise ``ToolError`` with the reason for a denial."""
    decision = await context.approve(permission)
    if not decision.approved:
        raise ToolError(f"Denied: {decision.reason or 'no reason was given'}")
    return decision
