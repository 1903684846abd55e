"""Who is blamed for an error, in each shape and wording that servers use."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import rows
from support.server import error as refused

import nbagents
from nbagents._core import faults
from nbagents._core.rate_headers import allowance, retry_after
from nbagents._models.http_faults import classify

QUOTA = "You exceeded your current quota, please check your plan and billing details."
KINDS = {
    "bad generation": faults.PassingFault,
    "server error": faults.PassingFault,
    "rate limit": faults.RateLimited,
    "quota exhausted": faults.Pause,
    "daily limit reached": faults.Pause,
    "no quota": faults.Pause,
    "content_filter": faults.RowFault,
    "context overflow": faults.Overflow,
    "request rejected": faults.Rejected,
    "key refused": faults.JobFault,
    "model not found": faults.JobFault,
    "setting refused": faults.JobFault,
    "tools refused": faults.JobFault,
    "schema refused": faults.FormatRefused,
}
WORDINGS = {
    "bad generation": [
        (400, "Failed to call a function.", "tool_use_failed"),
        (400, "Generated JSON does not match the expected schema.", "json_validate_failed"),
    ],
    "server error": [(503, "The moderation service is down"), (529, "Overloaded")],
    "rate limit": [
        (429, f"{QUOTA} Limit: 15 per minute."),
        (429, f"{QUOTA} Please retry in 3.5s."),
        (429, "Resource has been exhausted (e.g. check quota)."),
    ],
    "quota exhausted": [
        (429, QUOTA),
        (429, "No", "insufficient_quota"),
        (429, "No", "credit_balance_exhausted"),
        (429, "No", "project_spend_limit_exceeded"),
        (400, "Your credit balance is too low to access the Anthropic API."),
        (400, "Over", "budget_exceeded"),
        (429, "Budget has been exceeded! Current cost: 11, Max budget: 10"),
        (429, "No", "enforced_spend_limit_reached"),
        (429, "You have reached your API usage limits: you crossed the monthly threshold."),
        (400, "You have reached your specified workspace API usage limits."),
        (402, "Insufficient Balance"),
        (403, "Key limit exceeded"),
    ],
    "daily limit reached": [
        (429, "Rate limit reached on tokens per day (TPD). Please try again in 7m12s."),
        (429, "Rate limit exceeded: free-models-per-day. Add 10 credits to unlock more"),
    ],
    "no quota": [(429, f"{QUOTA} Quota exceeded for metric: x, limit: 0. Please retry in 4s.")],
    "content_filter": [
        (403, "Your input was flagged by moderation"),
        (403, "Blocked by a guardrail", "permission_error"),
        (400, "Content Exists Risk"),
    ],
    "context overflow": [
        (400, "The input token count (9) exceeds the maximum number of tokens allowed (8)."),
        (400, "input length and `max_tokens` exceed context limit"),
        (400, "max_tokens must be at least 1, got -160. (parameter=max_tokens, value=-160)"),
        (400, "max_tokens must be at least 1, got 0."),
        (400, "Input prompt (2664 tokens) is too long and exceeds limit of 2048"),
        (400, "Input length (9000 tokens) exceeds the maximum allowed length (8186 tokens)."),
        (400, "This model's maximum prompt length is 131072 but the request has 150000 tokens."),
        (400, "Range of input length should be [1, 30720]"),
        (400, "Your request exceeded model token limit: 8192"),
        (422, "Input validation error: `inputs` must have less than 1024 tokens. Given: 1500"),
    ],
    "request rejected": [
        (403, "Forbidden"),
        (403, "Request blocked"),
        (400, "Cannot read 'my credit balance is too low, isn't it?' as input"),
        (400, "'messages.2' : property 'reasoning_content' is unsupported"),
    ],
    "key refused": [
        (400, "API key not valid. Please pass a valid API key."),
        (400, "User location is not supported for the API use."),
        (403, "Country, region, or territory not supported"),
        (403, "Project p does not have access to model m"),
        (403, "Invalid access token."),
        (403, "Your account has been flagged"),
    ],
    "model not found": [(400, "Model Not Exist"), (400, "x/y is not a valid model ID")],
    "tools refused": [
        (400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser'),
        (404, "No endpoints found that support tool use."),
    ],
    "setting refused": [
        (400, "`temperature` is deprecated for this model."),
        (400, "max_tokens is too large: 200000. This model supports at most 16384."),
        (400, "temperature is not supported together with response_format"),
        (400, 'Invalid JSON payload received. Unknown name "store": Cannot find field.'),
    ],
    "schema refused": [
        (400, "This response_format type is unavailable now"),
        (400, "This model does not support response format `json_schema`."),
        (400, "'response_format.type' must be 'json_schema' or 'text'"),
        (400, "tools.0.custom.strict: Input should be True"),
        (400, "output_format.schema: For 'integer' type, property 'minimum' is not supported"),
        (400, "Invalid schema: In context=('properties', 'content_filter', 'temperature')"),
        (400, "Unsupported parameter: 'text.format'", "unsupported_parameter"),
        (400, "Unknown name \"$ref\" at 'tools[0].function_declarations[0].parameters'"),
        (500, "JSON schema conversion failed"),
    ],
}
SHAPES = {
    "inner": lambda e: e,
    "whole": lambda e: {"error": e},
    "list": lambda e: [{"error": e}],
    "unparsed": lambda e: json.dumps({"error": e}).encode(),
    "detail": lambda e: {"detail": e},
    "raw": lambda e: {"message": "Provider returned error", "metadata": {"raw": json.dumps(e)}},
    "proxied": lambda e: {"message": f"litellm.APIError: Upstream - {json.dumps({'error': e})}"},
    "python": lambda e: {"error": f"Error code: 1 - { ({'error': e})!r}"},
}
CASES = [(cause, *(*case, None)[:3]) for cause, cases in WORDINGS.items() for case in cases]


def assert_blames(fault, cause):
    assert (str(fault).partition(":")[0], type(fault)) == (cause, KINDS[cause])


@pytest.mark.parametrize(("cause", "status", "message", "code"), CASES)
def test_an_error_means_the_same_in_every_shape(cause, status, message, code):
    error = {"message": message, "type": code}
    found = [classify(status, shape(error)) for shape in SHAPES.values()]
    found.append(classify(200, {"error": {**error, "code": status}}))
    found.append(classify(200, {"choices": [{"error": {**error, "code": status}}]}))
    if not code:
        found += [classify(status, body) for body in (message, {"error": message})]
    for fault in found:
        assert_blames(fault, cause)
        assert message.rstrip(".") in str(fault)


@pytest.mark.parametrize("text", [f"{message} {code}" for _, _, message, code in CASES])
def test_a_rows_own_text_never_decides(text):
    groq = {"message": "Failed.", "code": "tool_use_failed", "failed_generation": text}
    flagged = {"message": "No.", "metadata": {"reasons": ["x"], "flagged_input": text}}
    invalid = [{"loc": ["body", "messages", 1], "msg": "Not a string", "input": {"message": text}}]
    for shape in SHAPES.values():
        assert_blames(fault := classify(400, shape(groq)), "bad generation")
        assert fault.billed
        assert_blames(classify(403, shape(flagged)), "content_filter")
        assert_blames(classify(422, shape({"detail": invalid})), "request rejected")
    assert_blames(classify(400, f"Not a string [input_value={text}]"), "request rejected")


@pytest.mark.parametrize(
    ("period", "cause"), [("Minute", "rate limit"), ("Day", "daily limit reached")]
)
def test_geminis_quota_id_gives_the_period(period, cause):
    details = [{"violations": [{"quotaId": f"RequestsPer{period}PerModel"}]}, {"retryDelay": "9s"}]
    fault = classify(429, [{"error": {"message": QUOTA, "details": details}}])
    assert_blames(fault, cause)
    assert "Add credit" not in str(fault)
    assert retry_after(fault.headers) == (9 if period == "Minute" else None)


@pytest.mark.parametrize(
    ("words", "headers", "seconds"),
    [
        ("Please retry in 45.5s.", {}, 45.5),
        ("Please try again in 1m2s. Visit us.", {}, 62),
        ("Try again in 250ms", {}, 0.25),
        ("Please retry after 6 seconds.", {}, 6),
        ("", {"Retry-After": "3"}, 3),
        ("Please retry in 9s.", {"retry-after": "3"}, 3),
    ],
)
def test_a_stated_wait_is_kept(words, headers, seconds):
    assert retry_after(classify(429, f"{QUOTA} {words}", headers).headers) == seconds


def test_a_gateways_page_is_read_as_text_and_does_not_blame_the_key():
    page = "<html><style>p {}</style><h1>Denied</h1><p>You don&#39;t have permission</p></html>"
    assert str(classify(403, page)) == (
        "request rejected: HTTP 403, Denied You don't have permission."
    )


@pytest.mark.parametrize(
    ("place", "cause"), [("seed", "setting refused"), ("response_format", "schema refused")]
)
def test_a_422_names_the_key_that_it_refuses(place, cause):
    detail = [{"loc": ["body", place], "msg": "Extra inputs are not permitted", "input": 1}]
    assert_blames(classify(422, {"object": "error", "message": {"detail": detail}}), cause)


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("server_error", "server error"),
        ("rate_limit_exceeded", "rate limit"),
        ("invalid_prompt", "content_filter"),
        ("invalid_image", "request rejected"),
        (None, "server error"),
    ],
)
def test_a_failed_response_is_judged_by_its_code(code, cause):
    assert_blames(classify(200, {"status": "failed", "error": {"code": code}}), cause)


KEYS = st.sampled_from(["error", "message", "code", "detail", "loc", "retryDelay", "choices"])
LEAVES = st.none() | st.integers() | st.text("{}[]'\":\\<> 19.serror")
BODIES = st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner))


@given(st.sampled_from([200, 400, 403, 429, 500]), BODIES)
def test_any_body_gives_a_short_fault(status, body):
    for form in (body, json.dumps(body), repr(body)):
        assert len(str(classify(status, form))) < 900


def stated(unit, limit, remaining, **more):
    parts = {"limit": limit, "remaining": remaining, **more}
    return {f"x-ratelimit-{part}-{unit}": str(value) for part, value in parts.items()}


@pytest.mark.parametrize(
    ("headers", "unit", "rate"),
    [
        (stated("requests", 600, 599, reset="100ms"), "requests", 10),
        (stated("requests", 8640, 8639, reset="10s") | {"x-groq-region": "x"}, "requests", 0.1),
        (stated("requests", 8640, 8540, reset="16m40s"), "requests", 0.1),
        (stated("tokens", 6000, 5900, reset="1s") | {"x-groq-region": "x"}, "tokens", 100),
        (stated("tokens", 3000, 2000) | {"x-ratelimit-limit": "10"}, "tokens", 3000),
        (stated("tokens", 6000, 0, reset=60), "tokens", 100),
        (stated("requests", 50, 49, reset=1, renewalperiod=10), "requests", 5),
        *(
            ({f"anthropic-ratelimit-{name}-{p}": "120" for p in ("limit", "remaining")}, unit, 2)
            for name, unit in [("requests",) * 2, ("tokens",) * 2, ("input-tokens", "tokens")]
        ),
    ],
)
def test_each_providers_headers_give_its_rate(headers, unit, rate):
    assert allowance(headers, unit).rate == pytest.approx(rate)


def test_a_row_that_leaves_vllm_no_tokens_fails_alone(server):
    refusal = "max_tokens must be at least 1, got -160."
    server.script = lambda seen: refused(400, refusal) if seen.prompt == "ROW-1" else None
    with pytest.warns(nbagents.AgentsWarning, match="1 of 4 rows failed: context overflow"):
        out = rows(4).agents.map("{text}", max_concurrency=1)
    assert list(out.result.dropna()) == ["ROW-0", "ROW-2", "ROW-3"]


def test_a_monthly_spend_cap_pauses_the_job_at_once(server):
    server.script = lambda seen: refused(429, "No", code="enforced_spend_limit_reached")
    with pytest.warns(nbagents.AgentsWarning, match="paused.*quota exhausted"):
        rows(1).agents.map("{text}")
    assert len(server.requests) == 1
