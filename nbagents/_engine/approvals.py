"""Requests that wait for a person, and the policies that answer in their place."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import inspect
from collections.abc import Callable
from typing import Any

from nbagents._core import loop
from nbagents._core.errors import AgentsError
from nbagents._core.state import AgentInfo
from nbagents._core.values import plain
from nbagents._core.work import Decision, Permission

NOBODY = "nobody can be asked in this blocking call"


class Approval:
    """An agent's request, from ``job.approvals`` or passed to an ``approval=`` function.

    Attributes
    ----------
    kind
        ``"command"``, ``"patch"``, ``"question"``, ``"elicitation"`` or ``"tool"``.
    title, detail
        One line, then the command, diff or arguments in full.
    schema
        For an elicitation, the JSON Schema of the answer.
    nickname, role, agent_id, item_id
        Who asks, and for which row.

    Examples
    --------
    >>> for request in job.approvals:
    ...     request.approve() if request.kind == "patch" else request.deny("Not today.")
    """

    def __init__(self, permission: Permission, agent: AgentInfo, item_id: str | None) -> None:
        self.kind, self.title, self.detail = permission.kind, permission.title, permission.detail
        self.schema = permission.schema
        self.nickname, self.role, self.agent_id = agent.nickname, agent.role, agent.id
        self.item_id = item_id
        self._scope = (permission.kind, permission.scope)
        self._for_job = False
        self._decision: concurrent.futures.Future[Decision] = concurrent.futures.Future()

    def approve(self, answer: Any = None, *, for_job: bool = False) -> None:
        """Allow it. A question takes text as ``answer``, and an elicitation a dict.

        ``for_job`` also allows the job's other requests for the same thing.

        Examples
        --------
        >>> job.approvals[0].approve(for_job=True)
        """
        if self.kind == "question" and not answer:
            raise AgentsError("This is a question: give approve() the answer, or deny it.")
        if self.schema:
            import jsonschema

            answer = {} if answer is None else plain(answer)
            for error in jsonschema.Draft202012Validator(self.schema).iter_errors(answer):
                raise AgentsError(f"The answer does not fit the request's schema: {error.message}.")
        self._for_job = for_job
        self._settle(Decision(True, answer=plain(answer)))

    def deny(self, reason: str = "") -> None:
        """Refuse it. The agent is told the reason.

        Examples
        --------
        >>> job.approvals[0].deny("Leave the tests alone.")
        """
        self._settle(Decision(False, str(reason)))

    def _settle(self, decision: Decision) -> None:
        with contextlib.suppress(concurrent.futures.InvalidStateError):  # The first one stands.
            self._decision.set_result(decision)

    def __repr__(self) -> str:
        return f"<Approval needed in {self.nickname} [{self.role}]: {self.title}>"


class Approvals:
    """A job's open requests. ``policy`` is read at each one, so a change applies at once."""

    def __init__(self, policy: Callable[[], Any]) -> None:
        self.attended = True  # Someone may answer: a dashboard, a terminal or the user's code.
        self._policy = policy
        self._open: list[Approval] = []
        self._granted: dict[tuple[str, str], Any] = {}

    @property
    def pending(self) -> list[Approval]:
        return [request for request in list(self._open) if not request._decision.done()]

    def concerns(self, permission: Permission) -> bool:
        return not permission.routine or self._policy() not in ("on-request", "never")

    async def decide(self, request: Approval) -> Decision:
        policy = self._policy()
        if policy == "never":
            return Decision(False, "the approval policy is 'never'", by="policy")
        if request._scope in self._granted:
            return Decision(True, "approved for the whole job", self._granted[request._scope])
        if callable(policy):
            await _consult(policy, request)
        self._open.append(request)
        try:
            if not self.attended:
                request._settle(Decision(False, NOBODY, by="policy"))
            decision = await asyncio.wrap_future(request._decision)
        finally:
            self._open.remove(request)
        if decision.approved and request._for_job:
            self._granted[request._scope] = decision.answer
            for other in self.pending:
                if other._scope == request._scope:
                    other._settle(Decision(True, "approved for the whole job", decision.answer))
        return decision


async def _consult(policy: Callable[[Approval], Any], request: Approval) -> None:
    """True or False decides, and None leaves it to a person. Text answers only a question."""
    try:
        verdict = await loop.in_thread(policy, request)
        if inspect.isawaitable(verdict):
            verdict = await verdict
        if verdict is None:
            return
        if request.kind in ("question", "elicitation") and isinstance(verdict, str | dict):
            request._settle(Decision(True, answer=plain(verdict), by="function"))
        else:
            reason = verdict if isinstance(verdict, str) else ""
            request._settle(Decision(plain(verdict) is True, reason, by="function"))
    except Exception as error:
        request._settle(Decision(False, f"the approval function raised {error!r}", by="function"))
