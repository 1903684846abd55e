"""Clients of the openai package, which know each server's URLs, headers and keys."""

from __future__ import annotations

import httpx2
import openai

# The row's own clock bounds a slow reply. A shorter limit here would pay for it twice.
_TIMEOUT = httpx2.Timeout(None, connect=15)


def new_client(base_url: str, api_key: str) -> openai.AsyncOpenAI:
    pool = httpx2.Limits(max_connections=0, keepalive_expiry=30)  # The scheduler does the limiting.
    transport = openai.DefaultAioHttpClient(limits=pool)
    return openai.AsyncOpenAI(
        base_url=base_url, api_key=api_key, http_client=transport, timeout=_TIMEOUT, max_retries=0
    )


def model_names(base_url: str, api_key: str) -> list[str]:
    with openai.OpenAI(base_url=base_url, api_key=api_key, timeout=15, max_retries=1) as client:
        return [model.id for model in client.models.list().data]
