"""Any server that speaks OpenAI's Chat Completions or Responses API."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import urlsplit

from nbagents._core import limits, secrets
from nbagents._core.errors import AgentsError
from nbagents._core.faults import PassingFault
from nbagents._core.model import Endpoint, Model, Reply, Request
from nbagents._core.values import Json, plain
from nbagents._models import prices
from nbagents._models.openai import chat_api, responses_api

if TYPE_CHECKING:
    from nbagents._models.openai.connection import Connection

OPENAI_URL = "https://api.openai.com/v1"
_AZURE = re.compile(r".*\.(openai|cognitiveservices|services\.ai)\.azure\.(com|us|cn)")
_OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_TRANSPORT = {"extra_headers": "headers", "extra_query": "params", "timeout": "timeout"}
_RESERVED = {"model", "messages", "input", "tools", "response_format", "stream", "n", "max_retries"}
_NO_EFFECT = ("service_tier", "metadata", "user", "safety_identifier", "prompt_cache_key", "store")
_REASONS = re.compile(r"gpt-([5-9]|\d\d)(?!.*chat)|o\d|codex")


class OpenAIModel(Model):
    """A model at OpenAI, Azure, vLLM, Ollama, llama.cpp or any compatible server.

    Parameters
    ----------
    name
        The model, or on Azure the deployment.
    base_url, api_key
        By default ``OPENAI_BASE_URL`` and ``OPENAI_API_KEY`` (on Azure, ``AZURE_OPENAI_API_KEY``).
    client
        Your own client from the openai package, sync or async, in place of those two.
    api
        ``"responses"`` (the default for OpenAI and Azure) or ``"chat"`` (for other servers).
    price
        Dollars for a million tokens: ``(input, output)`` or ``(input, output, cached)``.
    rpm, tpm
        Requests and tokens a minute to stay under, besides the limits that the server announces.
    **request_params
        Sent with each request, such as ``temperature``, ``max_tokens`` or ``reasoning_effort``.

    Examples
    --------
    >>> model = nbagents.OpenAIModel("qwen3", base_url="http://localhost:11434/v1", temperature=0)
    >>> nbagents.configure(model=model)  # or pass model= to one call
    """

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        client: Any = None,
        api: Literal["chat", "responses"] | None = None,
        price: Sequence[float] | Mapping[str, float] | None = None,
        rpm: float | None = None,
        tpm: float | None = None,
        **request_params: Any,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise AgentsError(f"A model needs a name, such as 'gpt-5-mini', not {name!r}.")
        if api not in (None, "chat", "responses"):
            raise AgentsError(f"api must be 'chat' or 'responses', not {api!r}.")
        if client is not None and (base_url or api_key or not hasattr(client, "with_options")):
            raise AgentsError(
                "client= takes a client of the openai package, with its own URL and key."
            )
        if reserved := sorted(_RESERVED & request_params.keys()):
            raise AgentsError(f"nbagents sets {reserved[0]!r} itself. Leave it out of OpenAIModel.")
        self.name, self._client = name, client
        self._key, self._own_key = api_key, api_key is not None
        self._locate(str(client.base_url) if client else base_url)
        self._api = api or ("responses" if self._hosted else "chat")
        self._price = None if price is None else prices.stated(price)
        self._rpm = None if rpm is None else limits.positive_number("rpm", rpm)
        self._tpm = None if tpm is None else limits.positive_number("tpm", tpm)
        self._given = {"api": api, "price": price, "rpm": rpm, "tpm": tpm, **request_params}
        self._sort(request_params)

    def _locate(self, base_url: str | None) -> None:
        self._url = (base_url or os.environ.get("OPENAI_BASE_URL") or OPENAI_URL).rstrip("/")
        parts = urlsplit(self._url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise AgentsError("base_url must be a URL such as 'http://localhost:8000/v1'.")
        self._azure = (
            bool(_AZURE.fullmatch(parts.hostname)) or "Azure" in type(self._client).__name__
        )
        if self._azure and not parts.path:
            self._url += "/openai/v1"
        self._hosted = self._azure or parts.hostname.endswith("api.openai.com")
        self._server = (
            f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{urlsplit(self._url).path}"
        )
        for secret in (parts.password, self._key, getattr(self._client, "api_key", None)):
            secrets.remember(secret)

    def _sort(self, given: Json) -> None:
        """Split the parameters into transport options, the output limit and the rest."""
        self._options = {ours: given[key] for key, ours in _TRANSPORT.items() if key in given}
        for header, value in self._options.get("headers", {}).items():
            if re.search("key|auth|token", header, re.IGNORECASE):
                secrets.remember(str(value).removeprefix("Bearer "))
        params = {**given, **(given.get("extra_body") or {})}
        left_out = {"extra_body", *_TRANSPORT, *_OUTPUT_LIMITS}
        self._params = {
            k: plain(v) for k, v in params.items() if k not in left_out and v is not None
        }
        self._limit: dict[str, int] = {}
        for key in _OUTPUT_LIMITS:
            if params.get(key) is not None:
                self._limit = {self._limit_key(key): limits.whole_number(key, params[key])}

    def _limit_key(self, given: str) -> str:
        if self._api == "responses":
            return "max_output_tokens"
        newer = self._hosted or given == "max_completion_tokens"
        return "max_completion_tokens" if newer else "max_tokens"

    def __repr__(self) -> str:
        return f"OpenAIModel({self.name!r}, base_url={self._server!r})"

    def __getstate__(self) -> Json:
        if self._client is not None or self._options.get("headers") or self._url != self._server:
            raise TypeError("a model with its own client, headers or password may hold a key")
        return {**{k: v for k, v in vars(self).items() if k != "_connection"}, "_key": None}

    def sibling(self, name: str) -> OpenAIModel:
        """Return another model of the same server, with the same parameters but its own price."""
        where = {"client": self._client} if self._client else {"base_url": self._url}
        return OpenAIModel(name, api_key=self._key, **where, **{**self._given, "price": None})

    @cached_property
    def endpoint(self) -> Endpoint:
        price = self._price or prices.listed(
            self.name, self._server, self._params.get("service_tier")
        )
        limit = next(iter(self._limit.values()), None)
        return Endpoint(
            f"{self._server} {self.name}", self.name, price, limit, self._rpm, self._tpm
        )

    def identity(self) -> Json:
        shaping = {k: v for k, v in sorted(self._params.items()) if k not in _NO_EFFECT}
        return {"model": self.name, "server": self._server, "parameters": shaping}

    def recipe(self) -> Json | None:
        # Rebuilt without its own key, the model would send the environment's to this server.
        private = self._own_key and self._key != self._environment_key()
        secret = self._options.keys() - {"timeout"} or self._url != self._server
        if self._client is not None or private or secret:
            return None
        options = {"name": self.name, "base_url": self._url, **plain(self._given)}
        return {"kind": "openai", "options": options}

    def _environment_key(self) -> str | None:
        return os.environ.get("AZURE_OPENAI_API_KEY" if self._azure else "OPENAI_API_KEY")

    def prepare(self) -> None:
        if self._client is None and self._hosted and not (self._key or self._environment_key()):
            variable = "AZURE_OPENAI_API_KEY" if self._azure else "OPENAI_API_KEY"
            raise AgentsError(
                f"{self.name} needs a key. Set {variable} or pass OpenAIModel(api_key=...). For a "
                'server of your own, set OPENAI_BASE_URL; for no server, use model="local".'
            )
        self._connection  # noqa: B018 - imports the openai package here, not on the shared loop

    @cached_property
    def _connection(self) -> Connection:
        from nbagents._models.openai.clients import new_client
        from nbagents._models.openai.connection import Connection

        def make() -> Any:
            if self._client is not None:
                return self._client.with_options(max_retries=0)
            key = (self._key or self._environment_key() or "none").strip()
            secrets.remember(key)
            return new_client(self._url, key)

        return Connection(self._server, make, ours=self._client is None)

    def connected(self) -> AbstractAsyncContextManager[object]:
        return self._connection.held()

    async def reply(self, request: Request) -> Reply:
        api = responses_api if self._api == "responses" else chat_api
        received, headers = await self._connection.post(
            api.PATH, self._body(request), self._options
        )
        try:
            reply: Reply = api.reply(received, headers)
        except (LookupError, TypeError, ValueError, AttributeError):
            raise PassingFault(f"malformed reply: {str(received)[:300]}", billed=True) from None
        return reply

    def _body(self, request: Request) -> Json:
        body = {"model": self.name, **self._params, **self._limit}
        if self._api == "chat":
            return body | chat_api.body(request, self._hosted)
        if effort := body.pop("reasoning_effort", None):
            body["reasoning"] = {**body.get("reasoning", {}), "effort": effort}
        for key, value in responses_api.body(request, self._hosted).items():
            nested = key in ("text", "reasoning")
            body[key] = body.get(key, {}) | value if nested else body.get(key, value)
        if request.tools and ("reasoning" in body or _REASONS.match(self.name)):
            body.setdefault("include", ["reasoning.encrypted_content"])
        return body
