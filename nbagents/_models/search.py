"""What the providers' hosted web searches have in common: fees, links and faults."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import quote

from nbagents._core.faults import Fault, JobFault, Pause, Rejected, RowFault
from nbagents._core.model import Endpoint, Model, Price, Reply, Request
from nbagents._core.pages import Link
from nbagents._core.values import Json

OUTPUT_TOKENS = 4096
_RESULT_TOKENS = 50_000  # to reserve for the results, which are billed as input

# The settings that say how a request travels and whose it is. The others could break a search.
_INHERITED = re.compile(
    r"extra_headers|.*timeout|(.*_)?(metadata|labels|user|safety_identifier|inference_geo)"
)
_ABOUT_SEARCH = re.compile(r"search|grounding|tool|HTTP 405", re.IGNORECASE)
_OTHER_ADVICE = re.compile(r"(?<=\.) (Check th|Change the model|Use a model|Simplify ).*")
_WAY_OUT = "pass Web(search=False), or a search of your own"
_TRACKING = re.compile(r"[?&]utm_source=openai(?=#|$)")  # on a citation, but not on its source


class Searcher(Model):
    """A model that searches the web once for each query, over the connection of ``model``.

    ``fee`` is the dollars for one search, and ``most`` the searches that a cap reserves for.
    """

    def __init__(self, model: Model, fee: float, most: int = 1) -> None:
        self.name, self._fee, self._most = model.name, fee, most
        self._model = self._paced = model

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Searcher) and other._model is self._model

    def __hash__(self) -> int:
        return id(self._model)

    def paced_as(self, model: Model) -> Searcher:
        """Share the rate limits of a model that reaches the same account by another API."""
        self._paced = model
        return self

    @abstractmethod
    def _token_price(self) -> Price | None:
        """Return the price that bounds the tokens of a request."""

    @abstractmethod
    async def _search(self, request: Request) -> Reply: ...

    @property
    def endpoint(self) -> Endpoint:
        price = self._token_price()
        price = price and price.changed(partial(_with_searches, self._fee * self._most))
        return replace(self._paced.endpoint, price=price, output_limit=OUTPUT_TOKENS)

    def identity(self) -> Json:
        return {"searches": self.name, "server": self._model.identity()["server"]}

    def prepare(self) -> None:
        self._model.prepare()

    def connected(self) -> AbstractAsyncContextManager[object]:
        return self._model.connected()

    async def reply(self, request: Request) -> Reply:
        try:
            return await self._search(request)
        except Pause as pause:  # Searches may have a quota of their own.
            raise Pause(f"{pause} To go on without {self.name}'s search, {_WAY_OUT}.") from None
        except (JobFault, Rejected) as fault:
            if isinstance(fault, Rejected) and not _ABOUT_SEARCH.search(str(fault)):
                raise
            cause = _OTHER_ADVICE.sub("", str(fault).partition(": ")[2])
            raise JobFault(
                f"search refused: {cause} Turn on web search for {self.name} at its provider, or "
                f"{_WAY_OUT}.",
                billed=fault.billed,
            ) from None


def _with_searches(fees: float, price: Price) -> Price:
    return replace(price, fee=price.fee + fees, added_input=_RESULT_TOKENS)


def inherited(settings: Json) -> Json:
    return {name: value for name, value in settings.items() if _INHERITED.fullmatch(name)}


def links(sources: Iterable[tuple[Any, Any]]) -> list[Link]:
    """Return each web address once, in order, with the first title that it has."""
    titles: dict[str, str] = {}
    for url, title in sources:
        if isinstance(url, str) and re.match(r"https?://", url, re.IGNORECASE):
            address = re.sub(r"\s", lambda space: quote(space[0]), _TRACKING.sub("", url.strip()))
            titles[address] = titles.get(address) or " ".join(str(title or "").split())
    return [Link(*one) for one in titles.items()]


def outcome(
    reply: Reply, found: Sequence[Link], searched: bool, error: tuple[str, type[Fault]] | None
) -> Reply:
    """Judge a reply by its search alone: the pages count even if the prose after them broke off."""
    if found or searched:
        return replace(reply, found=found, fault=None, cause=RowFault)
    if error:
        return replace(reply, fault=f"search failed: the provider says {error[0]}.", cause=error[1])
    if reply.fault and not reply.truncated:
        return reply
    fault = f"no search: the model answered without searching. If that goes on, {_WAY_OUT}."
    return replace(
        reply, fault=fault, cause=RowFault
    )  # Other words may help, and waiting will not.
