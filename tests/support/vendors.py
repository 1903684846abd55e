"""Servers on loopback that speak Anthropic's and Gemini's own APIs, and enforce their rules.

Each is a ``contract.Provider``. Its model thinks before every answer, and signs the thought.
"""

import asyncio
import base64
import io
import json
import re
import time
from collections import Counter
from dataclasses import dataclass

from aiohttp import web

import nbagents
from support import contract, server, standin
from support.server import Server

KEY = "made-up-key-0123456789"
THOUGHT = "Let me think."
FRESH, CACHED, WRITTEN, HIDDEN = 35, 100, 12, 62  # the tokens of each answer


@dataclass
class Turn:
    """A request, in no vendor's form. ``form`` is how it asks for a schema."""

    prompt: str
    tools: list
    results: list
    form: str


@dataclass
class Answer:
    """A reply: text, or a tool's arguments. ``ending`` is in the vendor's words."""

    said: object
    tool: str | None = None
    ending: str | None = None


class Refused(Exception):
    """A request that breaks one of the vendor's rules."""


def need(condition, message):
    if not condition:
        raise Refused(message)


def nodes(schema):
    yield schema
    named = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    for inner in (*named, *schema.get("anyOf", ()), schema.get("items")):
        if isinstance(inner, dict):
            yield from nodes(inner)


class Vendor(Server):
    """Set ``script`` to a function from ``Turn`` to an ``Answer``, an HTTP response or None."""

    states_wait = True
    most_bytes = 100_000_000  # of a request

    def __init__(self):
        self.bodies, self.turns, self.paths, self.tokens = [], [], [], 0
        self.refused_forms, self.signatures = (), []
        self._wait, self._credit = None, True
        super().__init__()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def model(self, name=None, **settings):
        return nbagents.ProviderModel(
            name or self.name, **{"base_url": self.url, "api_key": KEY} | settings
        )

    def limit_next(self, seconds):
        self._wait = seconds

    def set_credit(self, has_credit):
        self._credit = has_credit

    def sign(self):
        signature = base64.b64encode(f"signed {len(self.signatures):05}".encode()).decode()
        self.signatures.append(signature)
        return signature

    async def _generate(self, request):
        body = await request.json()
        self.bodies.append(body)
        self.paths.append(request.path)
        if len(await request.read()) > self.most_bytes:
            return self.error(413, "Request exceeds the maximum size", "request_too_large")
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        if (key := request.headers.get(self.key_header, bearer)) != KEY:
            return self.bad_key(key)
        if not self._credit:
            return self.no_credit()
        if self._wait:
            seconds, self._wait = self._wait, None
            return self.limited(seconds)
        try:
            self.turns.append(turn := self.read(request, body))
            need(turn.form not in self.refused_forms, self.refusals.get(turn.form))
        except Refused as refusal:
            return self.error(400, str(refusal))
        answer = self.script(turn) if self.script else None
        if isinstance(answer, web.StreamResponse):
            return answer
        if answer is None:
            tool, said = contract.play(turn.prompt, turn.tools, turn.results)
            answer = Answer(said, tool)
        if turn.form == "tool" and not answer.tool:
            answer = Answer(json.loads(answer.said), turn.tools[0], answer.ending)
        return web.json_response(await self.respond(body, answer))

    async def respond(self, body, answer):
        self.tokens += FRESH + CACHED + WRITTEN + HIDDEN
        return self.write(body, answer)


class Anthropic(Vendor):
    name, key_header = "anthropic:claude-haiku-4-5", "x-api-key"
    key_variable, url_variable = "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"
    cut, blocked, odd = "max_tokens", "refusal", "pause_turn"
    most_bytes = 32_000_000
    refusals = {  # noqa: RUF012
        "native": "output_config.format: Extra inputs are not permitted",
        "tool": "tool_choice: type 'any' is not supported for this model.",
    }

    def error(self, status, message, kind="invalid_request_error", headers=None):
        body = {"type": "error", "error": {"type": kind, "message": message}}
        return web.json_response(body, status=status, headers=headers)

    def bad_key(self, key):
        return self.error(401, f"invalid x-api-key {key}", "authentication_error")

    def no_credit(self):
        return self.error(400, "Your credit balance is too low to access the Anthropic API.")

    def spend_cap(self):
        error = {"type": "rate_limit_error", "message": "You have reached your API usage limits."}
        error["details"] = {"error_code": "enforced_spend_limit_reached"}
        return web.json_response({"type": "error", "error": error}, status=429)

    def limited(self, seconds):
        message = "This request would exceed your rate limit of 50 requests per minute."
        return self.error(429, message, "rate_limit_error", {"retry-after": str(seconds)})

    def overloaded(self):
        return self.error(529, "Overloaded", "overloaded_error")

    def too_long(self):
        return self.error(400, "prompt is too long: 200251 tokens > 200000 maximum")

    def read(self, request, body):
        need(request.path == "/v1/messages", "no such path")
        need("anthropic-version" in request.headers, "anthropic-version: header is required")
        need("max_tokens" in body, "max_tokens: Field required")
        budget = body.get("thinking", {}).get("budget_tokens", 0)
        need(budget < body["max_tokens"], "`max_tokens` must be greater than `budget_tokens`")
        need(body["messages"][0]["role"] == "user", "the first message must be the user's")
        open_calls, results = set(), []
        for message in body["messages"]:
            blocks = message["content"]
            need(blocks, "all messages must have non-empty content")
            need(all(b.get("text", "x").strip() for b in blocks), "text blocks must be non-empty")
            answers = [b for b in blocks if b["type"] == "tool_result"]
            need({b["tool_use_id"] for b in answers} == open_calls, "tool_use without tool_result")
            results += [text_of(b["content"]) for b in answers]
            open_calls = {b["id"] for b in blocks if b["type"] == "tool_use"}
            for block in blocks:
                if block["type"] == "thinking":
                    need(block["signature"] in self.signatures, "Invalid `signature` in `thinking`")
            if open_calls and message is body["messages"][-2]:
                need(blocks[0]["type"] == "thinking", "Expected `thinking`, but found `tool_use`")
        images = [b["source"] for b in body["messages"][0]["content"] if b["type"] == "image"]
        if len(images) > 20:
            sides = [side for source in images for side in image_of(source).size]
            need(
                max(sides) <= 2000,
                "image dimensions exceed max allowed size for many-image requests",
            )
        enforced = [t["input_schema"] for t in body.get("tools", ()) if t.get("strict")]
        if native := body.get("output_config", {}).get("format"):
            enforced.append(native["schema"])
        for node in (node for schema in enforced for node in nodes(schema)):
            bounds = node.keys() & {"minimum", "maximum", "maxItems", "minLength", "maxLength"}
            need(not bounds, f"output_config.format.schema: {bounds} are not supported")
            closed = node.get("type") != "object" or node.get("additionalProperties") is False
            need(closed, "output_config.format.schema: 'additionalProperties' must be false")
        forced = body.get("tool_choice", {}).get("type") in ("any", "tool")
        need(not (forced and budget), "Thinking may not be enabled when tool_choice forces a tool")
        tools = [tool["name"] for tool in body.get("tools", ())]
        form = "native" if native else "tool" if tools == ["answer"] else "prompt"
        return Turn(text_of(body["messages"][0]["content"]), tools, results, form)

    def write(self, body, answer):
        block = {"type": "text", "text": answer.said}
        if answer.tool:
            call_id = f"toolu_{len(self.bodies)}"
            block = {"type": "tool_use", "id": call_id, "name": answer.tool, "input": answer.said}
        thought = {"type": "thinking", "thinking": THOUGHT, "signature": self.sign()}
        return {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": [thought, block],
            "stop_reason": answer.ending or ("tool_use" if answer.tool else "end_turn"),
            "usage": {
                "input_tokens": FRESH,
                "cache_read_input_tokens": CACHED,
                "output_tokens": WRITTEN + HIDDEN,
            },
        }


class BillingAnthropic(Anthropic):
    """Counts a token for four characters, and bills by the rules of Anthropic's prompt cache.

    ``billed`` has the tokens of each kind, and ``dollars`` their cost. A reply begins after
    ``latency`` seconds. Add seconds to ``skipped`` to let entries grow old.
    """

    name = "anthropic:claude-sonnet-5"
    # For each model: the fewest tokens that it caches, and dollars for a million input tokens.
    terms = {  # noqa: RUF012
        "claude-opus-5": (512, 5),
        "claude-sonnet-5": (1024, 2),
        "claude-haiku-4-5": (4096, 1),
    }
    multiples = {"fresh": 1, "read": 0.1, "5m": 1.25, "1h": 2, "output": 5}  # noqa: RUF012
    lifetimes = {"5m": 300, "1h": 3600}  # noqa: RUF012

    def __init__(self):
        self.billed, self.dollars, self.latency, self.skipped = Counter(), 0, 0, 0
        self._entries = {}  # by prefix: when it was last used, and its lifetime
        super().__init__()

    def read(self, request, body):
        marks = [mark for _, mark in self._blocks(body) if mark]
        need(len(marks) <= 4, "A maximum of 4 blocks with cache_control may be provided")
        need(marks == sorted(marks), "a ttl='1h' block must not come after a ttl='5m' block")
        return super().read(request, body)

    def _blocks(self, body):
        """Return the text and the mark of each block, in the order in which they are cached."""
        system = body.get("system", [])
        blocks = [*body.get("tools", ())]
        blocks += [native] if (native := body.get("output_config", {}).get("format")) else []
        blocks += [{"text": system}] if isinstance(system, str) else system
        blocks += [block for message in body["messages"] for block in message["content"]]
        if "cache_control" in body:
            blocks[-1] = {"cache_control": body["cache_control"], **blocks[-1]}
        found = []
        for block in map(dict, blocks):
            mark = block.pop("cache_control", None)
            found.append((block.get("text") or json.dumps(block), mark and mark.get("ttl", "5m")))
        return found

    async def respond(self, body, answer):
        minimum, price = self.terms[body["model"]]
        prefix = body["model"], json.dumps([body.get("output_config"), body.get("thinking")])
        total, ends = 0, []
        for text, mark in self._blocks(body):
            prefix, total = (*prefix, text), total + len(text) // 4
            ends.append((prefix, total, mark if total >= minimum else None))
        marks = [at for at, (*_, mark) in enumerate(ends) if mark]
        # An entry is looked for at a mark and at the 19 blocks before it.
        near = [at for mark in marks for at in range(max(0, mark - 19), mark + 1)]
        hit = max((at for at in near if self._is_live(ends[at][0])), default=-1)
        used = Counter(read=ends[hit][1] if hit >= 0 else 0)
        kept = {ends[hit][0]: self._entries[ends[hit][0]][1]} if hit >= 0 else {}
        for prefix, tokens, mark in (ends[at] for at in marks if at > hit):
            used[mark] += tokens - used.total()
            kept[prefix] = self.lifetimes[mark]
        used["fresh"], used["output"] = total - used.total(), WRITTEN + HIDDEN
        await asyncio.sleep(self.latency)
        self._entries |= {prefix: (self._now(), lifetime) for prefix, lifetime in kept.items()}
        self.billed.update(used)
        self.tokens += used.total()
        self.dollars += price * sum(self.multiples[kind] * n for kind, n in used.items()) / 1e6
        usage = {
            "input_tokens": used["fresh"],
            "cache_read_input_tokens": used["read"],
            "cache_creation_input_tokens": used["5m"] + used["1h"],
            "cache_creation": {f"ephemeral_{ttl}_input_tokens": used[ttl] for ttl in ("5m", "1h")},
            "output_tokens": used["output"],
        }
        return self.write(body, answer) | {"usage": usage}

    def _now(self):
        return time.monotonic() + self.skipped

    def _is_live(self, prefix):
        since, lifetime = self._entries.get(prefix, (0, 0))
        return bool(lifetime) and self._now() - since < lifetime


def image_of(source):
    from PIL import Image

    return Image.open(io.BytesIO(base64.b64decode(source["data"])))


def text_of(content):
    return content if isinstance(content, str) else "".join(b.get("text", "") for b in content)


class Gemini(Vendor):
    name, key_header = "google:gemini-3.5-flash", "x-goog-api-key"
    key_variable, url_variable = "GOOGLE_API_KEY", "GOOGLE_GEMINI_BASE_URL"
    cut, blocked, odd = "MAX_TOKENS", "SAFETY", "OTHER"
    refusals = {  # noqa: RUF012
        "native": "The specified schema produces a constraint that has too many states.",
        "tool": "Function calling is not enabled for this model.",
    }

    def error(self, status, message, kind="INVALID_ARGUMENT", **details):
        listed = [{"@type": f"type.googleapis.com/google.rpc.{k}", **v} for k, v in details.items()]
        error = {"code": status, "message": message, "status": kind, "details": listed}
        return web.json_response({"error": error}, status=status)

    def bad_key(self, key):
        message = "API key not valid. Please pass a valid API key."
        return self.error(400, message, ErrorInfo={"reason": "API_KEY_INVALID"})

    def no_credit(self):
        message = "Your prepayment credits are depleted. Please manage your project and billing."
        return self.error(429, message, "RESOURCE_EXHAUSTED")

    def limited(self, seconds):
        quota = {"quotaId": "GenerateRequestsPerMinutePerProjectPerModel", "quotaValue": "10"}
        return self.error(
            429,
            "You exceeded your current quota, please check your plan and billing details.",
            "RESOURCE_EXHAUSTED",
            QuotaFailure={"violations": [quota]},
            RetryInfo={"retryDelay": f"{seconds}s"},
        )

    def overloaded(self):
        return self.error(503, "The model is overloaded. Please try again later.", "UNAVAILABLE")

    def too_long(self):
        return self.error(
            400, "The input token count (1200000) exceeds the maximum number of tokens allowed."
        )

    def read(self, request, body):
        need(re.fullmatch(r"/v1beta/models/[\w.-]+:generateContent", request.path), "no such path")
        need(body["contents"][0]["role"] == "user", "the first turn must be the user's")
        open_calls, results = [], []
        for content in body["contents"]:
            parts = content.get("parts")
            need(parts and all(p.get("text") != "" for p in parts), "parts must not be empty")
            answers = [p["functionResponse"] for p in parts if "functionResponse" in p]
            need([a["name"] for a in answers] == open_calls, "each call needs one response")
            results += [json.dumps(answer["response"]) for answer in answers]
            calls = [part for part in parts if "functionCall" in part]
            open_calls = [call["functionCall"]["name"] for call in calls]
            if calls and content is body["contents"][-2]:
                signed = calls[0].get("thoughtSignature") in self.signatures
                need(signed, "Function call is missing a thought_signature.")
        tools = [f["name"] for tool in body.get("tools", ()) for f in tool["functionDeclarations"]]
        native = body.get("generationConfig", {}).get("responseJsonSchema")
        form = "native" if native else "tool" if tools == ["answer"] else "prompt"
        return Turn(text_of(body["contents"][0]["parts"]), tools, results, form)

    def write(self, body, answer):
        part = {"text": answer.said}
        if answer.tool:
            part = {"functionCall": {"name": answer.tool, "args": answer.said}}
        parts = [{"text": THOUGHT, "thought": True}, {**part, "thoughtSignature": self.sign()}]
        content = {"role": "model", "parts": parts}
        return {
            "candidates": [{"content": content, "finishReason": answer.ending or "STOP"}],
            "modelVersion": self.name.partition(":")[2],
            "usageMetadata": {
                "promptTokenCount": FRESH + CACHED,
                "cachedContentTokenCount": CACHED,
                "candidatesTokenCount": WRITTEN,
                "thoughtsTokenCount": HIDDEN,
                "totalTokenCount": FRESH + CACHED + WRITTEN + HIDDEN,
            },
        }


@dataclass
class Found:
    """What a hosted search gives: ``pages`` as (url, title), of which the last is cited.

    ``error`` is in the vendor's words. A ``paused`` turn ends before its search has run.
    """

    pages: tuple = ()
    searches: int = 1
    error: str | None = None
    paused: bool = False
    ending: str | None = None

    @property
    def billed(self):
        return 0 if self.error or self.paused else self.searches


PROSE = "See https://made-up.example/by-the-model for more."
SEARCH_TOKENS = (9000, 100)


class Searching:
    """Set ``search`` to a function from a query to a ``Found`` or an HTTP response.

    ``searched`` has the bodies of those requests, and ``fees`` counts the searches billed.
    """

    def __init__(self):
        self.search, self.searched, self.fees = lambda query: Found(), [], 0
        super().__init__()

    async def _generate(self, request):
        body = json.loads(await request.read())
        if not any(self.is_search(tool) for tool in body.get("tools", ())):
            return await super()._generate(request)
        self.searched.append(body)
        self.search_headers = request.headers
        try:
            bearer = request.headers.get("authorization", "")
            need(KEY in request.headers.get(self.key_header, bearer), "invalid api key")
            need(len(body["tools"]) == 1, "a search takes no other tools")
            found = self.search(self.read_search(request, body))
        except Refused as refusal:
            return self.error(400, str(refusal))
        if isinstance(found, web.StreamResponse):
            return found
        await asyncio.sleep(0.01)
        self.fees += found.billed
        return web.json_response(self.write_search(body, found))


class SearchingOpenAI(Searching, Server):
    name, key_header, error = "gpt-5.4-mini", "authorization", staticmethod(server.error)

    def model(self, name=None, **settings):
        where = {"base_url": self.url, "api_key": KEY}
        return nbagents.OpenAIModel(name or self.name, **where | settings)

    def is_search(self, tool):
        return tool["type"] == "web_search"

    def read_search(self, request, body):
        from openai.types.responses.response_create_params import ResponseCreateParamsBase

        need(request.path == "/v1/responses", "Invalid value: 'web_search'.")
        unknown = body.keys() - ResponseCreateParamsBase.__annotations__.keys()
        need(not unknown, f"Unknown parameter: {unknown}.")
        effort = body.get("reasoning", {}).get("effort")
        need(effort != "minimal", "web_search cannot be used with reasoning.effort 'minimal'.")
        need(not (effort and "gpt-4" in body["model"]), "Unsupported parameter: 'reasoning'.")
        return body["input"][0]["content"]

    def write_search(self, body, found):
        reply = standin.responses_reply(1, body["model"], None, PROSE, SEARCH_TOKENS[0])
        reply["usage"] |= {"output_tokens": SEARCH_TOKENS[1], "total_tokens": sum(SEARCH_TOKENS)}
        action = {"type": "search", "query": "query"}
        call = {"id": "ws_1", "type": "web_search_call", "action": action}
        call["status"] = found.error or "completed"
        if "web_search_call.action.sources" in body["include"]:
            action["sources"] = [{"type": "url", "url": url} for url, _ in found.pages]
            action["sources"] += [{"type": "api", "name": "oai-weather"}]
        if "web_search_call.results" in body["include"]:
            call["results"] = [
                {"type": "text_result", "url": url, "title": title} for url, title in found.pages
            ]
        place = {"type": "url_citation", "start_index": 0, "end_index": 3}
        reply["output"][0]["content"][0]["annotations"] = [
            place | {"url": f"{url}?utm_source=openai", "title": title}
            for url, title in found.pages[-1:]
        ]
        reply["output"][:0] = [call] * bool(found.searches)
        if found.ending:
            reply |= {"status": "incomplete", "incomplete_details": {"reason": found.ending}}
        return reply | {"tool_usage": {"web_search": {"num_requests": found.billed}}}


class SearchingAnthropic(Searching, Anthropic):
    def is_search(self, tool):
        return tool.get("type", "").startswith("web_search_20")

    def read_search(self, request, body):
        forced = body.get("tool_choice", {}).get("type") in ("any", "tool")
        need(not (forced and "opus-5-5" in body["model"]), self.refusals["tool"])
        for message in body["messages"][1:]:
            need(message["role"] == "assistant", "a paused turn goes back as it came")
            need(message["content"][-1]["type"] == "server_tool_use", "no assistant prefill")
        return self.read(request, body).prompt

    def write_search(self, body, found):
        number = len(body["messages"]) if found.paused else len(body["messages"]) - 1
        call = {"type": "server_tool_use", "id": f"srvtoolu_{number}", "name": "web_search"}
        pages = [{"url": url, "title": title} for url, title in found.pages]
        content = [{"type": "web_search_result", "encrypted_content": "Eq0", **p} for p in pages]
        if found.error:
            content = {"type": "web_search_tool_result_error", "error_code": found.error}
        result = {"type": "web_search_tool_result", "tool_use_id": call["id"], "content": content}
        place = {"type": "web_search_result_location", "encrypted_index": "Eo8", "cited_text": "x"}
        text = {"type": "text", "text": PROSE, "citations": [place | p for p in pages[-1:]] or None}
        blocks = [call | {"input": {"query": "query"}}, result, text]
        blocks = blocks[:1] if found.paused else blocks[bool(number) :]
        usage = dict(zip(("input_tokens", "output_tokens"), SEARCH_TOKENS, strict=True))
        usage["server_tool_use"] = {"web_search_requests": found.billed, "web_fetch_requests": 0}
        ending = "pause_turn" if found.paused else found.ending
        reply = self.write(body, Answer("", ending=ending))
        return reply | {"content": blocks if found.searches else [text], "usage": usage}


class SearchingGemini(Searching, Gemini):
    def is_search(self, tool):
        return "googleSearch" in tool

    def read_search(self, request, body):
        need("responseJsonSchema" not in body["generationConfig"], "no schema with a search")
        return self.read(request, body | {"tools": ()}).prompt

    def write_search(self, body, found):
        reply = self.write(body, Answer(PROSE, ending=found.ending))
        read, written = SEARCH_TOKENS
        reply["usageMetadata"] = {
            "promptTokenCount": 50,
            "toolUsePromptTokenCount": read - 50,
            "candidatesTokenCount": written,
            "totalTokenCount": read + written,
        }
        if not found.searches:
            return reply
        [candidate] = reply["candidates"]
        grounding = {"webSearchQueries": [f"query {n}" for n in range(found.searches)]}
        if found.pages:
            segment = {"partIndex": 1, "endIndex": 3, "text": PROSE[:3]}
            grounding["groundingChunks"] = [{"web": {"uri": u, "title": t}} for u, t in found.pages]
            cited = {"segment": segment, "groundingChunkIndices": [len(found.pages) - 1]}
            grounding["groundingSupports"] = [cited]
        candidate["groundingMetadata"] = grounding
        if body.get("toolConfig", {}).get("includeServerSideToolInvocations"):
            tool = {"id": "search1", "toolType": "GOOGLE_SEARCH_WEB"}
            call = {"toolCall": tool | {"args": {"queries": grounding["webSearchQueries"]}}}
            result = {"toolResponse": tool | {"response": {"search_suggestions": "<div></div>"}}}
            candidate["content"]["parts"][:1] = [call, result]
            for support in grounding.get("groundingSupports", ()):
                support["segment"]["partIndex"] = 2
        return reply
