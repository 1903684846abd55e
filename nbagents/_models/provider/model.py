"""``ProviderModel``: its settings, its keys, and the steps of one request."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import os
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from nbagents._core import limits, loop, secrets, servers
from nbagents._core.errors import AgentsError
from nbagents._core.faults import Fault, FormatRefused, JobFault, Rejected
from nbagents._core.model import Endpoint, Model, Part, Price, Reply, Request
from nbagents._core.values import Json, dumps, plain
from nbagents._models import attachment_refusals, content, prices, redirects, timeouts, vision
from nbagents._models.http_faults import keyless
from nbagents._models.openai.address import NO_KEY, Address, header_names, locate
from nbagents._models.openai.model import OpenAIModel
from nbagents._models.provider import caching, clients, errors, replies, requests, search
from nbagents._models.provider.output_room import OutputRoom
from nbagents._models.search import Searcher
from nbagents._models.strict import for_server

if TYPE_CHECKING:
    from pydantic_ai import messages, models

_INSTALL = '`pip install ".[providers]"` in your clone (the nbagents on PyPI is another project)'
_SELF_HOSTED = ("ollama", "vllm", "litellm")
_VENDORS = {
    "anthropic": "https://api.anthropic.com",
    "google": "https://generativelanguage.googleapis.com",
}
_OPENAI_KEY = "OPENAI_API_KEY"
_NO_EFFECT = re.compile(
    r"max_tokens|extra_headers|.*timeout|.*service_tier|.*_(metadata|labels|user|store)"
    r"|cache|anthropic_cache.*|.*prompt_cache.*"
)
# The row's own clock bounds a slow reply. A shorter limit here would pay for it twice.
_A_DAY = 86_400

_FORMATS = {"native": "a schema", "tool": "a tool for the answer", "prompt": "the prompt alone"}
_ABOUT_FORMAT = re.compile(
    r"schema|grammar|output_config\.format|output_format|structured output|json mode|mime.?type"
    r"|tool.?choice|function.?calling|tool output|output tools",
    re.IGNORECASE,
)
# These show the model a schema that they enforce. Servers that copy their APIs may not.
_SHOW_SCHEMAS = re.compile(
    r"https://([\w-]+\.)*(anthropic|openai|googleapis|openai\.azure)\.com(/|$)"
)
_accepted: dict[tuple[str, str], str] = {}  # by endpoint and schema, where a format was refused


class ProviderModel(Model):
    """A model at Anthropic, Google or another provider, asked through that provider's own API.

    It needs the ``providers`` extra.

    Parameters
    ----------
    model
        ``"<provider>:<model>"`` as pydantic-ai spells it, or a pydantic-ai model.
    price
        Dollars for a million tokens: ``(input, output)`` or ``(input, output, cached)``.
    rpm, tpm
        Requests and tokens a minute to stay under.
    **settings
        pydantic-ai's model settings, such as ``temperature``, ``max_tokens`` or ``thinking``. Also
        ``api_key`` and ``base_url``, in place of the provider's environment variables. The
        environment's key goes to no other server, so pass one with your own ``base_url``.

    Examples
    --------
    >>> model = nbagents.ProviderModel("anthropic:claude-haiku-5-5", thinking="low", rpm=50)
    >>> nbagents.configure(model=model)  # or pass model= to one call
    """

    def __init__(
        self,
        model: str | models.Model,
        *,
        price: Sequence[float] | Mapping[str, float] | None = None,
        rpm: float | None = None,
        tpm: float | None = None,
        **settings: Any,
    ) -> None:
        if not clients.installed():
            raise AgentsError(f"ProviderModel needs the providers extra: {_INSTALL}.")
        from pydantic_ai import models

        self._price = None if price is None else prices.stated(price)
        self._rpm = None if rpm is None else limits.positive_number("rpm", rpm)
        self._tpm = None if tpm is None else limits.positive_number("tpm", tpm)
        settings = {key: value for key, value in settings.items() if value is not None}
        self._access: Json = {k: settings.pop(k) for k in ("api_key", "base_url") if k in settings}
        self._given = {"price": price, "rpm": rpm, "tpm": tpm, **settings}
        secrets.remember(self._access.get("api_key"))
        if not re.match(r"https?://[^/]", str(self._access.get("base_url", "https://default"))):
            raise AgentsError("base_url must be a URL such as 'http://localhost:8080'.")
        self._theirs = model if isinstance(model, models.Model) else None
        self._ready = self._theirs
        self._elsewhere = False  # when it was last prepared
        self._address: Address | None = None  # if our client is one of the openai package
        if self._theirs is not None and not self._access:
            self.name = f"{self._theirs.system}:{self._theirs.model_name}"
            self._describe(self._theirs, settings)
        elif isinstance(model, str) and all(model.partition(":")):
            self.name = model
            self._describe(self._without_key(), settings)
        else:
            raise AgentsError(
                "ProviderModel takes a name such as 'anthropic:claude-haiku-5-5', or a pydantic-ai "
                f"model that has its own key and URL, not {secrets.redact(repr(model)):.80}."
            )

    def _describe(self, model: models.Model, settings: Json) -> None:
        """Note what reuse, pacing and prices need, none of which takes a key."""
        clients.check_names(settings, model)
        self._system, self._model_name = model.system, model.model_name
        self.image_pixels = vision.of(model.model_name).pixels
        self._url = (model.base_url or "").rstrip("/")
        parts = urlsplit(self._url)
        host = parts.netloc.rpartition("@")[2]
        self._server = f"{parts.scheme}://{host}{parts.path}" if host else ""
        if self._theirs is None and clients.is_of_openai(model):
            self._address = locate(self._url, None, None, {})
        self.may_cut = self._system in _SELF_HOSTED or "base_url" in self._access
        self._key_names = tuple(getattr(model.provider, "credential_env_vars", ()))
        self._settings: Json = {**(model.settings or {}), **settings}
        if "max_tokens" in self._settings:
            limit = limits.whole_number("max_tokens", self._settings["max_tokens"])
            self._settings["max_tokens"] = limit
        needs_limit = self._system == "anthropic" and "max_tokens" not in self._settings
        self._room = OutputRoom.of(model) if needs_limit else None
        self._cache = caching.of(model, self._settings)
        self._offer = search.Offer.of(model)
        secrets.remember(parts.password)
        clients.remember_keys(model)
        for header, value in self._settings.get("extra_headers", {}).items():
            if re.search("key|auth|token", header, re.IGNORECASE):
                secrets.remember(str(value).removeprefix("Bearer "))

    def _is_elsewhere(self) -> bool:
        """Say if ``base_url`` is another server than the one that the environment's key is for."""
        if "base_url" not in self._access or _OPENAI_KEY in self._key_names:
            return False
        try:
            usual = self._built({"api_key": NO_KEY})
        except AgentsError:  # The provider has no server of its own, and no variable names one.
            return True
        own = {(usual.base_url or "").rstrip("/"), _VENDORS.get(self._system)}
        return own.isdisjoint(servers.spellings(self._url))

    def _without_key(self) -> models.Model:
        """Build the model to describe it. This one sends nothing, so any key will do."""
        with contextlib.suppress(AgentsError):
            return self._built(self._access)
        with contextlib.suppress(AgentsError):
            return self._built({**self._access, "api_key": NO_KEY})
        return self._built(self._access)  # Its error names what is missing.

    def _built(self, access: Json) -> models.Model:
        from pydantic_ai import exceptions, models

        prefix = self.name.partition(":")[0]
        try:
            make = clients.provider_class(prefix)
            if unknown := sorted(access.keys() - inspect.signature(make).parameters.keys()):
                raise AgentsError(
                    f"The provider {prefix!r} takes no {unknown[0]}. Set its environment "
                    "variables, or pass ProviderModel a pydantic-ai model."
                )
            return models.infer_model(self.name, lambda _: make(**access))
        except ImportError as error:
            raise AgentsError(f"{self.name} needs another package. {error}") from None
        except (exceptions.UserError, ValueError) as error:
            said = secrets.redact(str(error))
            if variable := re.match(r"Set the `(\w+_(?:KEY|TOKEN))`", said):
                raise AgentsError(
                    f"{self.name} needs a key. Set {variable[1]} or pass "
                    "ProviderModel(api_key=...)."
                ) from None
            raise AgentsError(
                f"{self.name} cannot be used: {said.rstrip('.')}. See ProviderModel in "
                "docs/models.md."
            ) from None

    def __repr__(self) -> str:
        return f"ProviderModel({self.name!r})"

    def __getstate__(self) -> Json:
        if self._holds_secrets():
            raise TypeError("a model with its own client, headers or password may hold a key")
        access = {key: value for key, value in self._access.items() if key != "api_key"}
        kept = {name: value for name, value in vars(self).items() if name != "_as_openai"}
        return {**kept, "_ready": None, "_access": access}

    def _holds_secrets(self) -> bool:
        headers = "extra_headers" in self._settings
        return self._theirs is not None or headers or self._url != self._server

    def serves(self, name: str) -> bool:
        """Say if a name means a model of this provider. A server of one's own takes any name."""
        prefix = self.name.partition(":")[0]
        return (
            prefix in _SELF_HOSTED or name.startswith(f"{prefix}:") or not clients.has_prefix(name)
        )

    def sibling(self, name: str) -> ProviderModel:
        """Return another model of the same provider, with the same settings but its own price."""
        prefix = self.name.partition(":")[0]
        name, given = name.removeprefix(f"{prefix}:"), {**self._given, "price": None}
        if f"{prefix}:{name}" == self.name:
            return self
        if (theirs := self._theirs) is None:
            return ProviderModel(f"{prefix}:{name}", **self._pinned(), **given)
        make: Any = type(theirs)
        try:
            other = make(name, provider=theirs.provider, settings=theirs.settings)
        except TypeError:
            raise AgentsError(
                f"{name!r} cannot be reached through a {make.__name__}. Pass a model, not a name."
            ) from None
        return ProviderModel(other, **given)

    def _pinned(self) -> Json:
        """Return the provider's arguments, with the server that the environment named at first."""
        make = clients.provider_class(self.name.partition(":")[0])
        movable = "base_url" in inspect.signature(make).parameters
        return {"base_url": self._url, **self._access} if movable and self._url else self._access

    @functools.cached_property
    def _rates(self) -> Price | None:
        return self._rates_at(self._settings.get("service_tier"))

    def _rates_at(self, tier: str | None) -> Price | None:
        server = _VENDORS.get(self._system, self._server)
        return self._price or prices.listed(self._model_name, server, tier)

    def for_search(self, *, asked: bool = False) -> Searcher | None:
        if self._system == "openai":
            searcher = self._as_openai.for_search(asked=asked)
            return searcher and searcher.paced_as(self)
        if not (self._offer and (asked or self._offer.is_known_at(self._server))):
            return None
        send = functools.partial(self._respond, alone=True)
        return search.ProviderSearcher(
            self, send, self._offer, self._rates_at(None), self._settings
        )

    @functools.cached_property
    def _as_openai(self) -> OpenAIModel:
        """pydantic-ai cannot limit OpenAI's searches, and its model may talk Chat Completions."""
        given: Json = {k: v for k, v in self._settings.items() if k in ("extra_headers", "timeout")}
        where = (
            self._pinned() if self._theirs is None else {"client": clients.client_of(self._theirs)}
        )
        return OpenAIModel(self._model_name, price=self._given["price"], **where, **given)

    @functools.cached_property
    def endpoint(self) -> Endpoint:
        key, price = f"{self._server} {self._model_name}", self._rates
        if price and self._cache:
            price = self._cache.priced(price)
        flex = any(k.endswith("service_tier") and v == "flex" for k, v in self._settings.items())
        patience = timeouts.seconds(self._settings.get("timeout")) or timeouts.FLEX_SECONDS * flex
        limits = self._limit(self._settings), self._rpm, self._tpm, patience
        return Endpoint(key, self.name, price, *limits)

    def output_limit(self, request: Request) -> int | None:
        """Return the limit that a request has whatever the cap, which its effort can raise."""
        return self._limit(self._settings_for(request))

    def _limit(self, settings: Json) -> int | None:
        return settings.get("max_tokens") or (self._room.fixed(settings) if self._room else None)

    def identity(self) -> Json:
        shaping = {
            key: plain(value)
            for key, value in sorted(self._settings.items())
            if not _NO_EFFECT.fullmatch(key) and key != "max_retries"
        }
        model = f"{self._system}:{self._model_name}"
        return {"model": model, "server": self._server, "parameters": shaping}

    def recipe(self) -> Json | None:
        # Rebuilt without its own key, the model would send the environment's to this server.
        key = self._access.get("api_key")
        found = next(filter(None, map(os.environ.get, self._key_names)), None)
        own_key = key is not None and (key != found or self._is_stray(key) or self._is_elsewhere())
        if self._holds_secrets() or own_key:
            return None
        where = {name: value for name, value in self._pinned().items() if name != "api_key"}
        return {"kind": "provider", "options": {"model": self.name, **where, **plain(self._given)}}

    def prepare(self) -> None:
        if self._theirs is not None:
            return
        self._elsewhere = self._is_elsewhere()
        model = self._built(({"api_key": NO_KEY} if self._elsewhere else {}) | self._access)
        if (model.base_url or "").rstrip("/") != self._url:
            model = self._built(self._pinned())
        if not self._access.get("api_key") and self._is_stray(clients.key_of(model)):
            model = self._built(self._pinned() | {"api_key": NO_KEY})
        clients.remember_keys(model)
        self._ready = model

    def _is_stray(self, key: object) -> bool:
        """Say if this is OPENAI_API_KEY, which the client takes whatever its server is."""
        if self._address is None or self._address.may_have(_OPENAI_KEY):
            return False
        own = [os.environ.get(name) for name in self._key_names if name != _OPENAI_KEY]
        return key == os.environ.get(_OPENAI_KEY) and key not in own

    def _withheld_headers(self) -> Json:
        """Undo the headers that a client takes from the environment, whatever its server is."""
        key = clients.key_of(self._ready)
        if self._address:
            from nbagents._models.openai.clients import withheld_headers

            return withheld_headers(self._address, key)
        if not (self._elsewhere and self._system == "anthropic"):
            return {}
        import anthropic

        names = header_names("ANTHROPIC_CUSTOM_HEADERS")
        return {name: key if name.lower() == "x-api-key" else anthropic.omit for name in names}

    @contextlib.asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        if self._ready is None:  # A sub-agent's model is first met on the loop.
            await loop.in_thread(self.prepare)
        assert self._ready is not None
        async with self._ready:
            redirects.guard(clients.client_of(self._ready))
            yield

    def tokens_of(self, part: Part) -> int:
        usual = (
            self._system.startswith("google") and "google_video_resolution" not in self._settings
        )
        return vision.of(self._model_name).tokens_of(part, flat_pages=usual)

    def caches(self, request: Request) -> bool:
        return self._cache is not None and self._cache.keeps(request)

    async def reply(self, request: Request) -> Reply:
        if "url" in content.kinds(request) and not clients.passes_urls_on(self._ready):
            content.refuse_urls(request, self.name)
        if request.schema is None:
            return await self._ask(request, "prompt")
        key = self.endpoint.key, dumps(request.schema)
        formats = self._formats(request.schema)
        if _accepted.get(key) in formats:
            formats = formats[formats.index(_accepted[key]) :]
        refusal = None
        for form in formats:
            try:
                reply = await self._ask(request, form)
            except (JobFault, Rejected) as fault:
                about_format = isinstance(fault, FormatRefused) or _ABOUT_FORMAT.search(str(fault))
                if form == "prompt" or not about_format:
                    raise
                refusal = refusal or fault
            else:
                break
        if refusal is None or _accepted.get(key) == form:
            return reply
        _accepted[key] = form
        notice = (
            f"{self.name} refused {_FORMATS[formats[0]]}, so it now gets {_FORMATS[form]}. "
            "Each answer is still checked against output_schema."
        )
        return dataclasses.replace(reply, notices=[notice])

    def _formats(self, schema: Json) -> list[str]:
        """Return the ways to ask for a schema, the strictest first."""
        assert self._ready is not None
        profile = self._ready.profile
        # Enforcing a schema with a free-form dict would allow only {}.
        native = profile.get("supports_json_schema_output") and for_server(schema)[1]
        tool = profile.get("supports_tools", True) and schema.get("type") == "object"
        return [*["native"] * bool(native), *["tool"] * bool(tool), "prompt"]

    async def _ask(self, request: Request, form: str) -> Reply:
        send = functools.partial(self._send, form=form)
        return await attachment_refusals.ask(self, "provider", request, send)

    def _settings_for(self, request: Request) -> Json:
        settings = dict(self._settings)
        if request.max_tokens:
            settings["max_tokens"] = request.max_tokens
        if request.effort:
            settings["thinking"] = request.effort != "none" and request.effort
        return settings

    async def _send(self, request: Request, form: str) -> Reply:
        settings = self._settings_for(request)
        if self._room:
            settings.setdefault("max_tokens", self._room.usual(settings))
        if self._cache and self._cache.ours:
            settings |= caching.SHARED_ONLY
        system = request.system
        if request.schema and not self._shows_schema(form):
            system += "\n\nAnswer with one JSON object that fits this schema:\n"
            system += dumps(requests.for_model(request.schema))
        opening = self._cache.opening(request) if self._cache else 0
        history = requests.history(request, system, self.endpoint.key, opening)
        response = await self._respond(history, settings, requests.parameters(request, form))
        reply = replies.read(response, self.endpoint.key, answer_tool=form == "tool")
        # Anthropic says how long each write lasts. Elsewhere all count as the longest.
        wrote = self._system == "anthropic" and response.usage.cache_write_tokens
        if wrote and reply.cost is None and reply.tokens and self._rates:
            cost = caching.cost(self._rates, reply.tokens, response.usage.cache_write_1h_tokens)
            return dataclasses.replace(reply, cost=cost)
        return reply

    async def _respond(
        self,
        history: Sequence[messages.ModelMessage],
        given: Json,
        parameters: models.ModelRequestParameters,
        *,
        alone: bool = False,
    ) -> messages.ModelResponse:
        """Send one request. If ``alone``, a pydantic-ai model adds no settings of its own."""
        from pydantic_ai import direct

        assert self._ready is not None
        model = clients.without_settings(self._ready) if alone else self._ready
        settings: Any = {"timeout": _A_DAY, **given, "max_retries": 0}
        if self._system == "google":  # It would be told to give up after 20 minutes.
            deadline = {"X-Server-Timeout": str(_A_DAY)}
            settings["extra_headers"] = deadline | settings.get("extra_headers", {})
        if withheld := self._withheld_headers():
            settings["extra_headers"] = withheld | settings.get("extra_headers", {})
        try:
            return await direct.model_request(
                model, history, model_settings=settings, model_request_parameters=parameters
            )
        except Exception as error:
            raise self._fault(error) from None

    def _shows_schema(self, form: str) -> bool:
        """Say if the model reads the schema without a copy of ours in the system text."""
        if form != "native":
            return form == "tool"
        assert self._ready is not None
        added = self._ready.profile.get("native_output_requires_schema_in_instructions")
        return bool(added or _SHOW_SCHEMAS.match(self._server))

    def _fault(self, error: Exception) -> Fault:
        fault = errors.fault_of(error, self._server)
        withheld = self._elsewhere and "api_key" not in self._access
        if withheld or (
            self._address and clients.key_of(self._ready) in (NO_KEY, "api-key-not-set")
        ):
            return keyless(fault)
        key_name = next(iter(self._key_names), "the provider's key")
        fault.args = (str(fault).replace(_OPENAI_KEY, key_name),)
        return fault
