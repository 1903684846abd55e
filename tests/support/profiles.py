"""Providers of the OpenAI APIs, as profiles of the stand-in server.

A profile follows its provider's docs and the replies that other clients have recorded: what it
refuses, what it wants back, and how it words a rate limit and an empty account. None was recorded
from the provider itself. Where nothing is known, a profile does what OpenAI's spec says.
"""

import json
import re
import uuid
from collections.abc import Callable
from dataclasses import dataclass

from aiohttp import web

import nbagents
from support import contract, standin
from support.server import error

QUOTA = "You exceeded your current quota, please check your plan and billing details."
THOUGHT = "The user wants ROW-999, perhaps."
BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minItems", "maxItems"}
MESSAGE_KEYS = {"role", "content", "name", "tool_calls", "tool_call_id"}
ITEM_KEYS = {"type", "role", "content", "call_id", "name", "arguments", "output"}


def unused_name():
    """Return a model name that nothing was learnt about, should a port be given out twice."""
    return f"m-{uuid.uuid4().hex[:8]}"


def answer_format(body):
    """Return a request's format as Responses spells it, or an empty dict."""
    form = body.get("response_format") or body.get("text", {}).get("format") or {}
    return form | form.get("json_schema", {})


def schemas(body):
    """Return each schema in a request, with its ``strict``."""
    holders = [answer_format(body), *(t.get("function", t) for t in body.get("tools", ()))]
    return [(h.get("schema", h.get("parameters")), h.get("strict")) for h in holders if len(h) > 1]


def nodes(schema):
    yield schema
    inner = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    inner += [part for key in ("anyOf", "oneOf", "allOf") for part in schema.get(key, ())]
    for part in [*inner, *schema.get("prefixItems", ()), schema.get("items")]:
        if isinstance(part, dict):
            yield from nodes(part)


def _keyword(body, refused, only_strict=False):
    """Return the first of these keywords that a request's schemas use."""
    checked = [schema for schema, strict in schemas(body) if strict or not only_strict]
    return next((k for s in checked for node in nodes(s) for k in node if k in refused), None)


def _levels(node):
    inner = [*node.get("properties", {}).values(), *node.get("anyOf", ())]
    inner += [node["items"]] if node.get("items") else []
    return ("properties" in node) + max(map(_levels, inner), default=0)


def openai_objects_to(schema, strict):
    """Return why OpenAI would refuse a schema, if it would."""
    every = list(nodes(schema))
    if any(node.get("type") == "array" and "items" not in node for node in every):
        return "array schema missing items"
    if not strict:
        return None
    enums = [node["enum"] for node in every if "enum" in node]
    names = [name for node in every for name in node.get("properties", ())]
    words = [word for word in [*names, *(c for e in enums for c in e)] if isinstance(word, str)]
    objects = [node for node in every if node.get("type") == "object"]
    broken = {
        "the root must be an object": schema.get("type") != "object",
        "too many properties": len(names) > 5000,
        "too many enum values": sum(map(len, enums)) > 1000,
        "too many characters": sum(map(len, words)) > 120_000,
        "enum too long": any(len(e) > 250 and len("".join(map(str, e))) > 15_000 for e in enums),
        "too many levels": _levels(schema) > 10,
        "not allowed in string literals": any('"' in word or "\n" in word for word in words),
        "regex lookaround": any(re.search(r"\(\?<?[=!]", n.get("pattern", "")) for n in every),
        "$ref cannot have keywords": any("$ref" in node and len(node) > 1 for node in every),
        "not permitted": any(n.keys() & {"oneOf", "allOf", "not", "prefixItems"} for n in every),
        "additionalProperties must be false": any(
            node.get("additionalProperties") is not False for node in objects
        ),
        "required must hold every key": any(
            set(node.get("required", ())) != set(node.get("properties", ())) for node in objects
        ),
    }
    return next((reason for reason, holds in broken.items() if holds), None)


# What each provider refuses: a function from a request to an error, or None.


def openai_refuses(seen):
    body, chat = seen.body, "messages" in seen.body
    for schema, strict in schemas(body):
        if reason := openai_objects_to(schema, strict):
            return error(400, f"Invalid schema: {reason}.", code="invalid_json_schema")
    refused = set() if chat else {"seed", "max_tokens", "response_format"}
    if body.get("reasoning_effort", body.get("reasoning", {}).get("effort")) not in (None, "none"):
        refused |= {"temperature", "top_p", "logprobs", *(["tools"] if chat else [])}
    if found := sorted(refused & body.keys()):
        return error(400, f"Unsupported parameter: '{found[0]}'.", code="unsupported_parameter")
    if body.get("max_output_tokens", 16) < 16:
        return error(400, "Invalid 'max_output_tokens': integer below minimum value.")
    return None


def azure_refuses(seen):
    if "input" in seen.body and not seen.path.startswith("/openai/v1/"):
        return error(404, "Resource not found", code="404")  # The dated profile's version lacks it.
    if word := _keyword(seen.body, {*BOUNDS, "pattern", "format"}, only_strict=True):
        return error(400, f"Invalid schema for response_format: '{word}' is not permitted.")
    return openai_refuses(seen)


def anthropic_refuses(seen):
    if "temperature" in seen.body:
        return error(400, "`temperature` is deprecated for this model.")
    if answer_format(seen.body).get("type") == "json_object":
        return error(400, "response_format.type: Input should be 'json_schema'")
    if any(strict is False for _, strict in schemas(seen.body)):
        where = "tools.0.custom" if seen.tools else "response_format.json_schema"
        return error(400, f"{where}.strict: Input should be True")
    if word := _keyword(seen.body, BOUNDS, only_strict=True):
        return error(400, f"output_format.schema: property '{word}' is not supported")
    return None


def databricks_refuses(seen):
    if word := _keyword(seen.body, {"anyOf", "oneOf", "allOf", "$ref", "pattern", "prefixItems"}):
        return _databricks_error(400, "BAD_REQUEST", f"Invalid JSON schema - {word} is unsupported")
    for schema, _ in schemas(seen.body):
        if sum(len(n.get("properties", ())) for n in nodes(schema)) > (16 if seen.tools else 64):
            return _databricks_error(400, "BAD_REQUEST", "Invalid JSON schema - too many keys")
    return None


def refuses_format(kind, message, shape=error):
    return lambda s: shape(400, message) if answer_format(s.body).get("type") == kind else None


# The shapes of errors.


def _databricks_error(status, code, message):
    return web.json_response({"error_code": code, "message": message}, status=status)


def gemini_error(status, message, **more):
    return web.json_response(
        [{"error": {"code": status, "message": message, **more}}], status=status
    )


def gemini_limit(seconds):
    details = [
        {"violations": [{"quotaId": "GenerateRequestsPerMinutePerProjectPerModel"}]},
        {"retryDelay": f"{seconds}s"},
    ]
    return gemini_error(429, f"{QUOTA} Please retry in {seconds}.0s.", details=details)


def openrouter_limit(seconds):
    raw = json.dumps({"error": {"message": f"Rate limit reached. Try again in {seconds}s."}})
    inner = {"code": 429, "message": "Provider returned error", "metadata": {"raw": raw}}
    return web.json_response({"error": inner})


def mistral_error(status, message):
    body = {"object": "error", "message": message, "type": "invalid_request_error"}
    return web.json_response(body, status=status)


def text_error(status, message):
    return web.json_response({"error": message}, status=status)


def retry_after(message, **fields):
    return lambda s: error(429, message, headers={"retry-after": str(s)}, **fields)


openai_limit = retry_after("Rate limit reached for requests.", code="rate_limit_exceeded")


def azure_limit(seconds):
    headers = {"retry-after-ms": str(seconds * 1000), "x-ratelimit-reset-requests": str(seconds)}
    return error(429, "Rate limit is exceeded.", code="429", headers=headers)


# What each provider adds to a reply. A function returns the parts that it must get back.


def with_commentary(reply, message):
    sealed = {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": reply["id"]}
    part = {"type": "output_text", "text": THOUGHT}
    remark = {"type": "message", "role": "assistant", "phase": "commentary", "content": [part]}
    if message["type"] == "message":
        message["phase"] = "final_answer"
    reply["output"][:0] = [sealed, remark]
    return [("encrypted_content", reply["id"]), ("phase", "commentary")]


def with_signature(reply, message):
    reply["usage"]["total_tokens"] += 62  # Thinking counts nowhere else.
    signature = {"google": {"thought_signature": reply["id"]}}
    for call in message.get("tool_calls", ()):
        call.update(id="", extra_content=signature)
    return [("extra_content", signature)]


def with_details(reply, message):
    details = [{"type": "reasoning.encrypted", "data": reply["id"]}]
    message.update(reasoning=THOUGHT, reasoning_details=details)
    reply["usage"]["cost"] = 0.001
    return [("reasoning_details", details)]


def with_think_block(reply, message):
    message["content"] = f"<think>\n{THOUGHT}\n</think>\n\n{message['content'] or ''}"


def with_reasoning_content(reply, message):
    message["reasoning_content"] = f"{THOUGHT} {reply['id']}"
    return [("reasoning_content", message["reasoning_content"])]


def with_reasoning(reply, message):
    message["reasoning"] = THOUGHT


def with_parts(kind, key):
    def dress(reply, message):
        thought = {"type": kind, key: [{"type": "text", "text": THOUGHT}]}
        message["content"] = [thought, {"type": "text", "text": message["content"] or ""}]

    return dress


@dataclass(frozen=True)
class Profile:
    """How one provider differs from the stand-in."""

    api: str | None = None
    azure: str | None = None  # "v1", or a dated version
    refuses: Callable = lambda seen: None
    dress: Callable = lambda reply, message: None
    takes: tuple = ()  # the keys that a message may have beyond the usual ones
    bad_message: Callable = lambda text: error(400, text)
    limit: Callable = openai_limit
    states_wait: bool = True
    no_credit: Callable = lambda: error(429, QUOTA, code="insufficient_quota")
    headers: tuple = ()


_RESPONSES = {"dress": with_commentary, "takes": ("phase", "id", "summary", "encrypted_content")}
_PAYMENT = {"no_credit": lambda: error(402, "Payment required")}
PROFILES = {
    "openai-responses": Profile(api="responses", refuses=openai_refuses, **_RESPONSES),
    "openai-chat": Profile(
        refuses=openai_refuses,
        no_credit=lambda: error(429, "No credits remain.", code="credit_balance_exhausted"),
    ),
    "azure-v1": Profile(azure="v1", refuses=azure_refuses, limit=azure_limit, **_RESPONSES),
    "azure-dated": Profile(azure="2024-10-21", refuses=azure_refuses, limit=azure_limit),
    "anthropic": Profile(
        refuses=anthropic_refuses,
        limit=retry_after("This request would exceed your rate limit.", type="rate_limit_error"),
        no_credit=lambda: error(400, "Your credit balance is too low to access the Anthropic API."),
    ),
    "gemini": Profile(
        dress=with_signature,
        bad_message=lambda text: gemini_error(400, text),
        limit=gemini_limit,
        no_credit=lambda: gemini_error(429, "Your prepayment credits are depleted."),
    ),
    "openrouter": Profile(
        dress=with_details,
        takes=("reasoning", "reasoning_details"),
        limit=openrouter_limit,
        no_credit=lambda: error(402, "Insufficient credits.", code=402),
    ),
    "groq": Profile(
        refuses=refuses_format(
            "json_schema", "This model does not support response format `json_schema`."
        ),
        dress=with_think_block,
        limit=retry_after("Rate limit reached on tokens per minute (TPM).", type="tokens"),
        headers=(
            ("x-groq-region", "test"),
            ("x-ratelimit-limit-requests", "14400"),
            ("x-ratelimit-remaining-requests", "14370"),
            ("x-ratelimit-reset-requests", "2m59.56s"),
        ),
    ),
    "deepseek": Profile(
        refuses=refuses_format("json_schema", "This response_format type is unavailable now"),
        dress=with_reasoning_content,
        takes=("reasoning_content",),
        limit=lambda seconds: error(429, "Rate Limit Reached"),
        states_wait=False,
        no_credit=lambda: error(402, "Insufficient Balance"),
    ),
    "mistral": Profile(
        dress=with_parts("thinking", "thinking"),
        bad_message=lambda text: mistral_error(422, text),
        limit=lambda seconds: mistral_error(429, "Requests rate limit exceeded"),
        states_wait=False,
        **_PAYMENT,
    ),
    "together": Profile(
        headers=(
            ("x-ratelimit-limit", "100"),
            ("x-ratelimit-limit-tokens", "30000"),
            ("x-ratelimit-remaining-tokens", "29000"),
        ),
        no_credit=lambda: error(402, "Credit limit exceeded.", type="credit_limit"),
    ),
    "databricks": Profile(
        refuses=databricks_refuses,
        dress=with_parts("reasoning", "summary"),
        limit=lambda seconds: _databricks_error(429, "REQUEST_LIMIT_EXCEEDED", "Exceeded QPS"),
        states_wait=False,
    ),
    "litellm": Profile(
        no_credit=lambda: error(400, "Current cost: 11, Max budget: 10", type="budget_exceeded")
    ),
    "vllm": Profile(dress=with_reasoning, takes=("reasoning",), **_PAYMENT),
    "ollama": Profile(dress=with_reasoning, takes=("reasoning",), **_PAYMENT),
    "lm-studio": Profile(
        refuses=refuses_format(
            "json_object", "'response_format.type' must be 'json_schema' or 'text'", text_error
        ),
        limit=lambda seconds: text_error(429, "Too many requests"),
        states_wait=False,
        no_credit=lambda: text_error(402, "Payment required"),
    ),
}


def _pairs(value):
    """Yield every key in a JSON value, with what it holds."""
    if isinstance(value, dict):
        yield from value.items()
        value = list(value.values())
    for inner in value if isinstance(value, list) else ():
        yield from _pairs(inner)


class Provider:
    """A server that plays a profile: the ``Provider`` of ``contract``."""

    def __init__(self, server, name):
        self._server, self._profile = server, PROFILES[name]
        self.states_wait, self.tokens = self._profile.states_wait, 0
        self.refusals = []  # of requests that broke the provider's rules
        self._name, self._wait, self._has_credit = unused_name(), None, True
        self._owed = {}  # by the arguments of the call that it came with
        server.script = self._answer

    @property
    def bodies(self):
        return [seen.body for seen in self._server.requests]

    def model(self, **options):
        profile, url = self._profile, self._server.url
        if profile.azure:
            path = "/openai/v1" if profile.azure == "v1" else f"?api-version={profile.azure}"
            url = url.removesuffix("/v1") + path
        api = "responses" if profile.azure == "v1" else profile.api
        return nbagents.OpenAIModel(self._name, base_url=url, api_key="made-up", api=api, **options)

    def limit_next(self, seconds):
        self._wait = seconds

    def set_credit(self, has_credit):
        self._has_credit = has_credit

    def _answer(self, seen):
        profile, wait, self._wait = self._profile, self._wait, None
        if not self._has_credit:
            return profile.no_credit()
        if wait:
            return profile.limit(wait)
        objection = next(self._objections(seen), None)
        refusal = profile.bad_message(objection) if objection else profile.refuses(seen)
        if refusal is not None:
            self.refusals.append(refusal.text)
            return refusal
        tool, said = contract.play(seen.prompt, seen.tools, seen.tool_results)
        text, chat = json.dumps(said) if tool else said, "messages" in seen.body
        build = standin.chat_reply if chat else standin.responses_reply
        reply = build(len(self.bodies), self._name, tool, text, len(json.dumps(seen.body)) // 4)
        owed = profile.dress(reply, reply["choices"][0]["message"] if chat else reply["output"][0])
        self._owed[text] = owed or []
        self.tokens += reply["usage"]["total_tokens"]
        return web.json_response(reply, headers=dict(profile.headers))

    def _objections(self, seen):
        """Yield what is wrong with a conversation."""
        usual = MESSAGE_KEYS if "messages" in seen.body else ITEM_KEYS
        for message in seen.messages:
            for key in message.keys() - usual - set(self._profile.takes):
                yield f"property '{key}' is unsupported"
            said = message.get("content") or message.get("tool_calls")
            if message.get("role") == "assistant" and not said:
                yield "Assistant message must have either content or tool_calls."
        pairs = list(_pairs(seen.messages))
        for arguments in (value for key, value in pairs if key == "arguments"):
            for key, _ in (pair for pair in self._owed[arguments] if pair not in pairs):
                yield f"The {key} of an earlier turn must be passed back."
        made = [c["id"] for message in seen.messages for c in message.get("tool_calls", ())]
        answered = [m["tool_call_id"] for m in seen.messages if m.get("role") == "tool"]
        if made != answered or not all(made):
            yield "Each tool call needs an id, and a result with that id."
