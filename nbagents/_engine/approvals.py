"""Requests that wait for a person, and the policies that answer in their place."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from nbagents._core import loop
from nbagents._core.errors import AgentsError
from nbagents._core.state import AgentInfo
from nbagents._core.values import dumps, plain
from nbagents._core.work import Decision, Permission
from nbagents._engine.policy_state import state_of

NOBODY = "nobody can be asked in this blocking call"
_NEVER = "the approval policy is 'never'"


Policy = str | Callable[["Approval"], Any]


class OpenRequest:
    """The engine's side of a request for approval. Any thread may settle it."""

    def __init__(self, permission: Permission) -> None:
        self.permission = permission
        # A command's title has the model's reason for it, which may differ from row to row.
        title = "" if permission.kind == "command" else permission.title
        same = dumps([title, permission.detail, permission.schema])
        self.scope = permission.kind, permission.scope or same
        self.for_job = False
        self.decision: concurrent.futures.Future[Decision] = concurrent.futures.Future()

    def settle(self, decision: Decision, *, for_job: bool = False) -> None:
        """Decide it, unless that has happened: the first decision stands."""
        if not self.decision.done():
            self.for_job = for_job
            with contextlib.suppress(concurrent.futures.InvalidStateError):
                self.decision.set_result(decision)


class Approval:
    """An agent's request, from ``job.approvals`` or passed to an ``approval=`` function.

    Attributes
    ----------
    kind
        ``"command"``, ``"patch"``, ``"question"``, ``"elicitation"`` or ``"tool"``.
    title, detail
        One line, then the command, diff or arguments in full.
    covers
        What ``approve(for_job=True)`` would allow from now on.
    schema
        For an elicitation, the JSON Schema of the answer.
    nickname, role, agent_id, item_id
        Who asks, and for which row.

    Examples
    --------
    >>> for request in job.approvals:
    ...     request.approve() if request.kind == "patch" else request.deny("Not today.")
    """

    def __init__(self, request: OpenRequest, agent: AgentInfo, item_id: str | None) -> None:
        self._request, permission = request, request.permission
        self.kind, self.title, self.detail = permission.kind, permission.title, permission.detail
        self.schema, self.covers = permission.schema, permission.scope or "this same request"
        self.nickname, self.role, self.agent_id = agent.nickname, agent.role, agent.id
        self.item_id = item_id

    def approve(self, answer: Any = None, *, for_job: bool = False) -> None:
        """Allow it. A question takes text as ``answer``, and an elicitation a dict.

        ``for_job`` also allows the job's other requests, as far as ``covers`` says.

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
        self._request.settle(Decision(True, answer=plain(answer)), for_job=for_job)

    def deny(self, reason: str = "") -> None:
        """Refuse it. The agent is told the reason.

        Examples
        --------
        >>> job.approvals[0].deny("Leave the tests alone.")
        """
        self._request.settle(Decision(False, str(reason)))

    def __repr__(self) -> str:
        return f"<Approval needed in {self.nickname} [{self.role}]: {self.title}>"


class Approvals:
    """A job's open requests. ``policy`` is read at each one, so a change applies at once."""

    def __init__(self, policy: Callable[[], Policy]) -> None:
        self.attended = True  # Someone may answer: a dashboard, a terminal or the user's code.
        self._policy = policy
        self._open: dict[OpenRequest, Approval] = {}
        self._granted: dict[tuple[str, str], Any] = {}
        self._included: list[Approvals] = []

    @property
    def unanswered(self) -> dict[OpenRequest, Approval]:
        """Each request that waits, with the handle on it that users get."""
        found = self._open.copy()
        for other in self._included[:]:
            found |= other.unanswered
        return {k: v for k, v in found.items() if not k.decision.done()}

    @contextlib.contextmanager
    def including(self, other: Approvals) -> Iterator[None]:
        """List another job's requests too. They stay its own, so each has one decision."""
        self._included.append(other)
        try:
            yield
        finally:
            self._included.remove(other)

    def concerns(self, permission: Permission) -> bool:
        return not permission.routine or self._policy() not in ("on-request", "never")

    def follow(self, policy: Callable[[], Policy]) -> None:
        """Go by another workspace's policy. What was approved for the whole job lapses."""
        self._policy, self._granted = policy, {}
        if policy() == "never":
            self.deny_all(_NEVER)

    def deny_all(self, reason: str) -> None:
        for request in self.unanswered:
            request.settle(Decision(False, reason, by="policy"))

    async def decide(
        self, permission: Permission, agent: AgentInfo, item_id: str | None
    ) -> Decision:
        policy, request = self._policy(), OpenRequest(permission)
        if policy == "never":
            return Decision(False, _NEVER, by="policy")
        if request.scope in self._granted:
            return Decision(True, "approved for the whole job", self._granted[request.scope])
        shown = Approval(request, agent, item_id)
        state = None
        if callable(policy):
            before = state_of(policy)
            await _consult(policy, request, shown)
            # What the function changes itself, such as a log of requests, is no part of its rule.
            state = dict(sorted(before.items() & state_of(policy).items()))
        self._open[request] = shown
        try:
            if not self.attended:
                request.settle(Decision(False, NOBODY, by="policy"))
            decision = await asyncio.wrap_future(request.decision)
        finally:
            del self._open[request]
        if decision.approved and request.for_job:
            self._granted[request.scope] = decision.answer
            for other in self._open.copy():
                if other.scope == request.scope:
                    other.settle(Decision(True, "approved for the whole job", decision.answer))
        return decision if decision.approved else dataclasses.replace(decision, policy=state)


async def _consult(
    policy: Callable[[Approval], Any], request: OpenRequest, shown: Approval
) -> None:
    """True or False decides, and None leaves it to a person. Text answers only a question."""
    try:
        verdict = await loop.in_thread(policy, shown)
        if inspect.isawaitable(verdict):
            verdict = await verdict
        if verdict is None:
            return
        if shown.kind in ("question", "elicitation") and isinstance(verdict, str | dict):
            request.settle(Decision(True, answer=plain(verdict), by="function"))
        else:
            reason = verdict if isinstance(verdict, str) else ""
            request.settle(Decision(plain(verdict) is True, reason, by="function"))
    except Exception as error:
        request.settle(Decision(False, f"the approval function raised {error!r}", by="function"))
