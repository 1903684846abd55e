"""Anthropic's and Gemini's hosted web search, through pydantic-ai."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from nbagents._core.faults import Fault, PassingFault, RateLimited, RowFault
from nbagents._core.model import Model, Price, Reply, Request
from nbagents._core.values import Json
from nbagents._models import prices, search
from nbagents._models.provider import replies, requests

if TYPE_CHECKING:
    from pydantic_ai import messages, models

Send = Callable[..., Awaitable["messages.ModelResponse"]]  # history, settings, parameters

_HOSTS = {
    "anthropic": re.compile(r"https://api\.anthropic\.com(/|$)"),
    "google": re.compile(r"https://[\w.-]+\.googleapis\.com(/|$)"),
}
_FAMILIES = {"anthropic": "claude", "google": "gemini"}
_CLAUDE_FEE, _QUERY_FEE, _PROMPT_FEE = 0.01, 0.014, 0.035
_GEMINI_QUERIES = 10  # to reserve for. Its API has no limit on them.
_MOST_PAUSES = 3
_ERRORS: dict[str, type[Fault]] = {
    "too_many_requests": RateLimited,
    "query_too_long": RowFault,
    "request_too_large": RowFault,
}


@dataclass(frozen=True)
class Offer:
    """How one model searches: if it can be made to, and if it is billed for each query."""

    vendor: str
    name: str
    forced: bool
    by_query: bool

    @classmethod
    def of(cls, model: models.Model) -> Offer | None:
        from pydantic_ai.native_tools import WebSearchTool

        vendor = model.system.partition("-")[0]
        if vendor not in _FAMILIES or _FAMILIES[vendor] not in model.model_name:
            return None
        if WebSearchTool not in (profile := model.profile).get("supported_native_tools", ()):
            return None
        forced = vendor == "anthropic" and profile.get("supports_forced_tool_choice", True)
        by_query = vendor == "google" and not profile.get("google_web_search_billed_per_prompt")
        return cls(vendor, model.model_name, forced, by_query)

    @property
    def fee(self) -> float:
        return prices.search_fee(self.name, self.vendor, self._usual_fee) or self._usual_fee

    @property
    def _usual_fee(self) -> float:
        if self.vendor == "anthropic":
            return _CLAUDE_FEE
        return _QUERY_FEE if self.by_query else _PROMPT_FEE

    def is_known_at(self, server: str) -> bool:
        listed = prices.search_fee(self.name, self.vendor, self._usual_fee) is not None
        return listed and bool(_HOSTS[self.vendor].match(server))


class ProviderSearcher(search.Searcher):
    """It keeps the transport settings of ``model``, and none that shapes an answer."""

    def __init__(
        self, model: Model, send: Send, offer: Offer, price: Price | None, settings: Json
    ) -> None:
        super().__init__(model, offer.fee, _GEMINI_QUERIES if offer.by_query else 1)
        self._send, self._offer, self._price = send, offer, price
        self._settings: Json = search.inherited(settings) | {"max_tokens": search.OUTPUT_TOKENS}
        if extra := search.inherited(settings.get("extra_body") or {}):
            self._settings["extra_body"] = extra
        self._settings |= {"thinking": "low"} if offer.vendor == "google" else {}

    def _token_price(self) -> Price | None:
        return self._price

    async def _search(self, request: Request) -> Reply:
        from pydantic_ai import messages
        from pydantic_ai.models import ModelRequestParameters
        from pydantic_ai.native_tools import WebSearchTool

        query, *paused = request.messages
        key, settings, tool = self.endpoint.key, dict(self._settings), WebSearchTool()
        if self._offer.vendor == "anthropic":
            tool = WebSearchTool(max_uses=1)
            # Results that code has filtered come without citations.
            settings["anthropic_web_tools_allowed_callers"] = ["direct"]
        if self._offer.forced and not paused:  # pydantic-ai forces only tools that the user runs.
            choice = {"tool_choice": {"type": "tool", "name": "web_search"}}
            settings["extra_body"] = settings.get("extra_body", {}) | choice
        history = [
            messages.ModelRequest.user_text_prompt(query.text, instructions=request.system),
            *(requests.response_of(said, key) for said in paused),
        ]
        parameters = ModelRequestParameters(native_tools=[tool])
        response = await self._send(history, settings, parameters)
        return self._read(response, may_pause=len(paused) < _MOST_PAUSES)

    def _read(self, response: messages.ModelResponse, *, may_pause: bool) -> Reply:
        from pydantic_ai import messages

        reply = replies.read(response, self.endpoint.key, answer_tool=False)
        if reply.cost is None and reply.tokens and self._price:
            fees = self._fee * getattr(response.usage, "web_searches", 0)
            reply = replace(reply, cost=self._price.of(reply.tokens) + fees)
        results: list[Any] = [
            p.content for p in response.parts if isinstance(p, messages.NativeToolReturnPart)
        ]
        codes = [
            one["error_code"] for one in results if isinstance(one, dict) and "error_code" in one
        ]
        # A turn that paused after its search has given all that is needed.
        if response.state == "suspended" and not results:
            if may_pause:
                return replace(reply, fault=None, cause=RowFault, paused=True)
            return replace(reply, fault="search failed: the provider kept pausing.", cause=RowFault)
        found = search.links([*_citations(response), *(s for r in results for s in _sources(r))])
        error = (repr(codes[0]), _ERRORS.get(codes[0], PassingFault)) if codes else None
        return search.outcome(reply, found, len(results) > len(codes), error)


def _citations(response: messages.ModelResponse) -> Iterator[tuple[str, str | None]]:
    from pydantic_ai import messages

    for part in response.parts:
        for citation in (part.citations or ()) if isinstance(part, messages.TextPart) else ():
            for source in citation.sources:
                if isinstance(source, messages.WebCitationSource):
                    yield source.url, source.title


def _sources(result: Any) -> Iterator[tuple[Any, Any]]:
    for source in (result.get("sources") if isinstance(result, dict) else result) or ():
        yield source.get("url") or source.get("uri"), source.get("title")
