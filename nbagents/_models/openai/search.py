"""OpenAI's hosted web search: the tool ``web_search`` of the Responses API."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable
from dataclasses import replace

from nbagents._core.faults import MalformedReply, PassingFault
from nbagents._core.model import Model, Price, Reply, Request
from nbagents._core.values import Json
from nbagents._models import prices, search
from nbagents._models.openai import responses_api, wire
from nbagents._models.openai.address import Address
from nbagents._models.openai.billing import Billing

Send = Callable[[Json], Awaitable[tuple[Reply, Json]]]

_FEE, _AZURE_FEE = 0.01, 0.014
_OF_OPENAI = re.compile(r"(\w+/)?(gpt-(\d|chat)|o\d|codex-)")
_TAKES_LOW_EFFORT = re.compile(r"(\w+/)?(gpt-([5-9]|\d\d)|o\d)(?!.*(chat|pro|research))")


def is_offered(name: str, address: Address, *, asked: bool) -> bool:
    if address.azure:  # Its search is Bing's, under other terms, so it is no default.
        return asked and address.default_api == "responses"
    if not _OF_OPENAI.match(name):
        return False
    return asked or (address.hosted and prices.search_fee(name, "openai", _FEE) is not None)


class ResponsesSearcher(search.Searcher):
    """It has a ``billing`` of its own, since a search is never batched and has no service tier."""

    def __init__(
        self, model: Model, send: Send, billing: Billing, params: Json, *, azure: bool
    ) -> None:
        fee = _AZURE_FEE if azure else prices.search_fee(model.name, "openai", _FEE) or _FEE
        super().__init__(model, fee)
        self._send, self._billing, self._params = send, billing, search.inherited(params)

    def _token_price(self) -> Price | None:
        return self._billing.reserved()[0]

    async def _search(self, request: Request) -> Reply:
        reply, received = await self._send(self._body(request))
        try:
            return self._read(reply, received)
        except (LookupError, TypeError, AttributeError):
            raise MalformedReply(f"malformed reply: {str(received)[:300]}", billed=True) from None

    def _body(self, request: Request) -> Json:
        body = {
            **self._params,
            "model": self.name,
            "instructions": request.system,
            "input": [{"role": "user", "content": request.messages[0].text}],
            "tools": [{"type": "web_search", "search_context_size": "low"}],
            "tool_choice": "required",
            "max_tool_calls": 1,
            "max_output_tokens": search.OUTPUT_TOKENS,
            "include": ["web_search_call.action.sources"],
            "store": False,
        }
        if _TAKES_LOW_EFFORT.match(self.name):  # Search is refused at "minimal".
            body["reasoning"] = {"effort": "low"}
            body["include"].append("web_search_call.results")  # They have the titles.
        return body

    def _read(self, reply: Reply, received: Json) -> Reply:
        output = received.get("output") or []
        calls = [item for item in output if item["type"] == "web_search_call"]
        sources = responses_api.citations(output)
        for call in calls:
            action = call.get("action") or {}
            sources += [*(call.get("results") or ()), *(action.get("sources") or ()), action]
        found = search.links((source.get("url"), source.get("title")) for source in sources)
        done = [call for call in calls if call.get("status") == "completed"]
        billed = ((received.get("tool_usage") or {}).get("web_search") or {}).get("num_requests")
        if billed is None:  # To open a page is free. A gateway may show only the citations.
            kinds = [(call.get("action") or {}).get("type", "search") for call in done]
            billed = kinds.count("search") if calls else int(bool(found))
        if reply.cost is not None and wire.stated_cost(received.get("usage")) is None:
            reply = replace(reply, cost=reply.cost + billed * self._fee)
        error = (repr(calls[0].get("status")), PassingFault) if calls else None
        return search.outcome(reply, found, bool(done), error)
