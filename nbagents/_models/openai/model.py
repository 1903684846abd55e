"""Any server that speaks OpenAI's Chat Completions or Responses API."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

from nbagents._core import limits, secrets
from nbagents._core.errors import AgentsError
from nbagents._core.faults import (
    Fault,
    InternalError,
    JobFault,
    MalformedReply,
    Overflow,
    PassingFault,
    Rejected,
    RowFault,
    Truncated,
)
from nbagents._core.model import Endpoint, Message, Model, Part, Reply, Request, Tokens
from nbagents._core.values import Json, is_json, plain
from nbagents._models import attachment_refusals, content, prices, timeouts, vision
from nbagents._models.openai import (
    caching,
    chat_api,
    formats,
    logprobs,
    responses_api,
    search,
    step_down,
    wire,
)
from nbagents._models.openai.address import OPENAI_URL as OPENAI_URL
from nbagents._models.openai.address import locate
from nbagents._models.openai.billing import Billing
from nbagents._models.openai.formats import Format
from nbagents._models.search import Searcher

if TYPE_CHECKING:
    from nbagents._models.openai.batch_api import BatchApi
    from nbagents._models.openai.connection import Connection

_KEPT_AS_REPLY = (PassingFault, InternalError, RowFault, Overflow, Truncated)
_OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_TRANSPORT = {"extra_headers": "headers", "extra_query": "params", "timeout": "timeout"}
_RESERVED = {"model", "messages", "input", "tools", "response_format", "stream", "n", "max_retries"}
_NO_EFFECT = ("service_tier", "metadata", "user", "safety_identifier", "prompt_cache_key", "store")
_REASONS = re.compile(r"gpt-([5-9]|\d\d)(?!.*chat)|o\d|codex")
_NEWER_NAME = re.compile(r"use \W?max_completion_tokens", re.IGNORECASE)
IGNORES_PDFS = "https://api.anthropic.com"  # Its copy of this API drops them without an error.
_ANSWER_FORMATS = ("auto", "json_schema", "json_object", "prompt")
_ONLY_ON = {
    "chat": {
        *("seed", "stop", "frequency_penalty", "presence_penalty", "logit_bias", "logprobs"),
        *("prediction", "audio", "modalities", "web_search_options"),
    },
    "responses": {"reasoning", "text", "include", "truncation", "max_tool_calls", "background"},
}
# Chat Completions lacks these too, or gives them another form.
_TIED_TO_RESPONSES = _ONLY_ON["responses"] | {
    *("instructions", "prompt", "conversation", "previous_response_id", "context_management"),
    *("tools", "tool_choice", "prompt_cache_options"),
}


class OpenAIModel(Model):
    """A model at OpenAI, Azure, vLLM, Ollama, llama.cpp or any compatible server.

    Parameters
    ----------
    name
        The model, or on Azure the deployment.
    base_url, api_key
        By default ``OPENAI_BASE_URL`` and ``OPENAI_API_KEY``; on Azure, ``AZURE_OPENAI_ENDPOINT``
        and ``AZURE_OPENAI_API_KEY``. The key may be a sync or async function that returns a token.
        The environment's key goes to no other server, so pass one with your own ``base_url``.
    client
        Your own client from the openai package, sync or async, in place of those two.
    api
        ``"responses"`` (the default for OpenAI and Azure) or ``"chat"`` (for other servers).
    answer_format
        How the schema is sent: ``"json_schema"``, ``"json_object"`` or ``"prompt"``. With
        ``"auto"``, a format that the server refuses gives way to a plainer one.
    price
        Dollars for a million tokens: ``(input, output)`` or ``(input, output, cached)``.
    rpm, tpm
        Requests and tokens a minute to stay under, besides the limits that the server announces.
    batch
        Send a job's rows through the Batch API, at half of ``price``. Answers can take 24 hours.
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
        api_key: str | Callable[[], Any] | None = None,
        client: Any = None,
        api: Literal["chat", "responses"] | None = None,
        answer_format: Literal["auto", "json_schema", "json_object", "prompt"] = "auto",
        price: Sequence[float] | Mapping[str, float] | None = None,
        rpm: float | None = None,
        tpm: float | None = None,
        batch: bool = False,
        **request_params: Any,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise AgentsError(f"A model needs a name, such as 'gpt-5.4-mini', not {name!r}.")
        if api not in (None, "chat", "responses"):
            raise AgentsError(f"api must be 'chat' or 'responses', not {api!r}.")
        if answer_format not in _ANSWER_FORMATS:
            raise AgentsError(
                f"answer_format must be one of {_ANSWER_FORMATS}, not {answer_format!r}."
            )
        if not (api_key is None or isinstance(api_key, str) or callable(api_key)):
            raise AgentsError("api_key must be a string, or a function that returns a token.")
        if client is not None and (base_url or api_key or not hasattr(client, "with_options")):
            raise AgentsError(
                "client= takes a client of the openai package, with its own URL and key."
            )
        if reserved := sorted(_RESERVED & request_params.keys()):
            raise AgentsError(f"nbagents sets {reserved[0]!r} itself. Leave it out of OpenAIModel.")
        if not isinstance(batch, bool):
            raise AgentsError(f"batch must be True or False, not {batch!r:.80}.")
        self.name, self._client, self.batch = name, client, batch
        self.image_pixels = vision.of(name).pixels
        self._key, self._own_key = api_key, api_key is not None
        self._address = locate(base_url, api_key, client, request_params.get("extra_query") or {})
        for secret in (api_key, getattr(client, "api_key", None)):
            secrets.remember(secret)
        self.may_cut = not self._address.hosted
        self._api = api or self._address.default_api
        self._check_api(request_params)
        self._form = None if answer_format == "auto" else Format[answer_format.upper()]
        self._stated = None if price is None else prices.stated(price)
        self._rpm = None if rpm is None else limits.positive_number("rpm", rpm)
        self._tpm = None if tpm is None else limits.positive_number("tpm", tpm)
        self._given: Json = {"api": api, "price": price, "rpm": rpm, "tpm": tpm, **request_params}
        if self._form is not None:
            self._given["answer_format"] = answer_format
        self._given |= {"batch": True} if batch else {}
        self._sort(request_params)
        self._set_patience()
        self._billing = Billing(name, self._address, self._stated, self._params, batch=batch)
        self._endpoints: dict[str | None, Endpoint] = {}
        self._logprobs, self._marks = logprobs.Allowance(), caching.Marks(self._params)
        self._shown = self._address.hosted or formats.is_shown(name)
        # With a schema, Responses has given empty logprobs where Chat Completions has them.
        free = api is None and not _TIED_TO_RESPONSES & self._params.keys()
        self._logprobs_api = "chat" if free else self._api

    def _check_api(self, given: Json) -> None:
        if self._api == "responses" and self._address.azure and self._address.lacks_responses:
            raise AgentsError(
                f'Azure\'s version {self._address.version} has no Responses API. Pass api="chat", '
                "or use 2025-03-01-preview or later."
            )
        other = "chat" if self._api == "responses" else "responses"
        lacking = sorted(key for key in _ONLY_ON[other] if given.get(key) is not None)
        # Other servers extend Chat Completions with keys of the Responses API.
        if lacking and (other == "chat" or self._address.hosted):
            raise AgentsError(
                f'The {self._api} API has no parameter {lacking[0]!r}. Pass api="{other}", or '
                "leave it out. If your server does take it, put it in extra_body."
            )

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
        if self.batch:  # A batch is a tier of its own.
            self._params.pop("service_tier", None)
        self._limit: int | None = None
        newer = self._address.hosted
        for key in _OUTPUT_LIMITS:
            if params.get(key) is not None:
                self._limit = limits.whole_number(key, params[key])
                newer = self._address.hosted or key == "max_completion_tokens"
        newer = newer and not self._address.before("2024-09-01")
        self._chat_limit_name = "max_completion_tokens" if newer else "max_tokens"

    def _set_patience(self) -> None:
        """Allow a reply the user's timeout, or else as long as the flex tier may take."""
        self._patience = timeouts.seconds(self._options.get("timeout"))
        if self._params.get("service_tier") == "flex" and not self._patience:
            self._patience = timeouts.FLEX_SECONDS
            if 0 < timeouts.seconds(getattr(self._client, "timeout", None)) < timeouts.FLEX_SECONDS:
                self._options.setdefault("timeout", timeouts.FLEX_SECONDS)

    def __repr__(self) -> str:
        batch = ", batch=True" * self.batch
        return f"OpenAIModel({self.name!r}, base_url={self._address.server!r}{batch})"

    def __getstate__(self) -> Json:
        own = self._client is not None or callable(self._key)
        if own or self._options.get("headers") or self._address.private:
            raise TypeError(
                "a model with its own client, token function, headers or password may hold a key"
            )
        return {**{k: v for k, v in vars(self).items() if k != "_connection"}, "_key": None}

    async def post(self, path: str, body: Json) -> tuple[Any, Mapping[str, str]]:
        """Send a request with the model's parameters to another route, while ``connected``."""
        body = {"model": self.name, **self._params, **body}
        return await self._connection.post(path, body)

    async def _respond(self, billing: Billing, body: Json) -> tuple[Reply, Json]:
        """Send just this to the Responses API, and return the reply also as it came."""
        received, headers = await self._connection.post(responses_api.PATH, body)
        return self._read(responses_api, received, headers, billing), received

    def for_search(self, *, asked: bool = False) -> Searcher | None:
        if not search.is_offered(self.name, self._address, asked=asked):
            return None
        billing = Billing(self.name, self._address, self._stated, {}, batch=False)
        send = partial(self._respond, billing)
        return search.ResponsesSearcher(
            self, send, billing, self._params, azure=self._address.azure
        )

    def cost_of(self, received: Json, headers: Mapping[str, str], tokens: Tokens) -> float | None:
        return self._billing.cost(received, headers, tokens)

    def sibling(self, name: str) -> OpenAIModel:
        """Return another model of the same server, with the same parameters but its own price."""
        return self._changed(name, price=None)

    def with_batch(self, batch: bool) -> OpenAIModel:
        return self._changed(self.name, batch=batch)

    def _changed(self, name: str, **changes: Any) -> OpenAIModel:
        where = {"client": self._client} if self._client else {"base_url": self._address.url}
        return OpenAIModel(name, api_key=self._key, **where, **self._given | changes)

    @property
    def endpoint(self) -> Endpoint:
        if (deployed := self._billing.deployed) not in self._endpoints:
            key, (price, unpriced) = f"{self._address.server} {self.name}", self._billing.reserved()
            self._endpoints[deployed] = Endpoint(
                key, self.name, price, self._limit, self._rpm, self._tpm, self._patience, unpriced
            )
        return self._endpoints[deployed]

    @property
    def _model(self) -> str:
        return self._billing.deployed or self.name

    def caches(self, request: Request) -> bool:
        return self._marks.caches(self._model, request)

    def withdraws_marks(self, fault: Fault) -> bool:
        """Take the fault of a batch's line, and say if it can go again without cache marks."""
        return self._marks.withdrawn(fault)

    def identity(self) -> Json:
        shaping = {k: v for k, v in sorted(self._params.items()) if k not in _NO_EFFECT}
        return {"model": self.name, "server": self._address.server, "parameters": shaping}

    def recipe(self) -> Json | None:
        # Rebuilt without its own key, the model would send the environment's to this server.
        private = self._own_key and self._key != self._address.environment_key()
        secret = self._options.keys() - {"timeout"} or self._address.private
        if self._client is not None or private or secret:
            return None
        options = {"name": self.name, "base_url": self._address.url, **plain(self._given)}
        return {"kind": "openai", "options": options}

    def prepare(self) -> None:
        key = self._key or self._address.environment_key()
        if self._client is None and self._address.hosted and not key:
            variable = self._address.key_variables[0]
            if not self._address.may_have(variable):
                raise AgentsError(
                    f"{self.name} needs a key, and {variable} is not meant for "
                    f"{self._address.server}. Pass OpenAIModel(api_key=...)."
                )
            raise AgentsError(
                f"{self.name} needs a key. Set {variable} or pass OpenAIModel(api_key=...). For a "
                'server of your own, set OPENAI_BASE_URL; for no server, use model="local".'
            )
        self._connection.prepare()

    @cached_property
    def _connection(self) -> Connection:
        from nbagents._models.openai.connection import Connection

        return Connection(self._address, self._key, self._client, self._options)

    def connected(self) -> AbstractAsyncContextManager[object]:
        return self._connection.held()

    def batch_api(self, *, logprobs: bool = False) -> BatchApi:
        """Call it inside ``connected``. Say if the lines will ask for ``logprobs``."""
        from nbagents._models.openai.batch_api import BatchApi

        api = self._logprobs_api if logprobs else self._api

        def line(request: Request, form: Format) -> Json:
            return self._body(api, request, form, self._marks.wanted(self._model, request))

        where = self._connection.client, self._address, self._options
        return BatchApi(*where, api, self._form, line, self._read)

    def tokens_of(self, part: Part) -> int:
        return vision.of(self.name).tokens_of(part)

    async def reply(self, request: Request) -> Reply:
        if self._address.server.startswith(IGNORES_PDFS):
            request = await content.without_pdfs(request, self.image_pixels)
        if self._form is not None or not (schemas := formats.schemas(request)):
            return await self._ask(request, self._form or Format.JSON_SCHEMA)
        server = (self.endpoint.key, self._api, self._address.version)
        round_trip = 1.0 if self._address.server.startswith("https:") else 0.1
        return await step_down.remembered((server, schemas), round_trip).ask(request, self._ask)

    def _ask(self, request: Request, form: Format) -> Awaitable[Reply]:
        if not (request.logprobs or content.kinds(request)):
            return self._send(request, form)
        send = partial(self._logprobs.ask, send=partial(self._send, form=form))
        return attachment_refusals.ask(self, self._api, request, send)

    async def _send(self, request: Request, form: Format) -> Reply:
        send = partial(self._exchange, request, form)
        marked = self._marks.wanted(self._model, request)
        reply = await (self._marks.ask(send) if marked else send(False))
        return _unhidden(reply) if request.schema and form is not Format.PROMPT else reply

    async def _exchange(self, request: Request, form: Format, marked: bool) -> Reply:
        name = self._logprobs_api if request.logprobs else self._api
        api = responses_api if name == "responses" else chat_api
        body = self._body(name, request, form, marked)
        try:
            received, headers = await self._connection.post(api.PATH, body)
        except (JobFault, Rejected) as refusal:
            ours = "max_tokens" in body and not self._limit
            if not (ours and _NEWER_NAME.search(str(refusal))):
                raise
            self._chat_limit_name = "max_completion_tokens"  # A gateway leads to a reasoning model.
            return await self._exchange(request, form, marked)
        return self._read(api, received, headers)

    def _read(
        self, api: Any, received: Any, headers: Mapping[str, str], billing: Billing | None = None
    ) -> Reply:
        try:
            if isinstance(received, list):  # as Gemini wraps an error
                received = received[0]
            tokens, price = api.tokens(received), self.endpoint.price
            if tokens and not tokens.input and (price is None or price.input):
                tokens = None  # No prompt is empty, so the server did not count what is billed.
            cost = (billing or self._billing).cost(received, headers, tokens)
            if error := api.error(received):
                fault = wire.inner_fault(error, headers)
                fault.billed = bool(tokens or received.get("choices") or received.get("output"))
                if not tokens or type(fault) not in _KEPT_AS_REPLY:
                    raise fault
                # As a reply, its tokens are counted.
                reply = Reply(Message("assistant", ""), fault=str(fault), cause=type(fault))
            else:
                reply = api.reply(received)
        except (LookupError, TypeError, ValueError, AttributeError):
            raise MalformedReply(f"malformed reply: {str(received)[:300]}", billed=True) from None
        return dataclasses.replace(reply, tokens=tokens, headers=headers, cost=cost)

    def _body(self, api: str, request: Request, form: Format, marked: bool) -> Json:
        if request.messages[-1].nudge and not self._address.hosted:
            self._shown = False  # An answer did not fit, so a gateway may drop the schema.
        body = {"model": self.name, **self._params}
        if limit := request.max_tokens or self._limit:
            body[self._chat_limit_name if api == "chat" else "max_output_tokens"] = limit
        if api == "chat":
            body |= chat_api.body(request, form, self._shown)
        else:
            self._fill_for_responses(body, request, form)
        if marked:
            self._marks.put(body, request)
        return body

    def _fill_for_responses(self, body: Json, request: Request, form: Format) -> None:
        if effort := body.pop("reasoning_effort", None):
            body["reasoning"] = {**body.get("reasoning", {}), "effort": effort}
        if verbosity := body.pop("verbosity", None):
            body["text"] = {**body.get("text", {}), "verbosity": verbosity}
        for key, value in responses_api.body(request, form, self._shown).items():
            nested = key in ("text", "reasoning")
            body[key] = body.get(key, {}) | value if nested else body.get(key, value)
        if request.logprobs and logprobs.INCLUDE not in body["include"]:
            body["include"] = [*body["include"], logprobs.INCLUDE]
        if request.tools and ("reasoning" in body or _REASONS.match(self.name)):
            body.setdefault("include", ["reasoning.encrypted_content"])
        if caching.is_recent(self._model):
            caching.lead_with_instructions(body)


def _unhidden(reply: Reply) -> Reply:
    """A server that holds a thinking model to a schema may give the answer as its only thought."""
    said = reply.message
    alone = said.thinking.startswith("{") and not (reply.fault or said.text.strip())
    if alone and is_json(said.thinking):
        return dataclasses.replace(reply, message=Message("assistant", said.thinking))
    return reply
