"""Prices: the user's, or those that ``genai-prices`` ships."""

from __future__ import annotations

import contextlib
import functools
import math
import re
from collections.abc import Mapping
from typing import Any

from nbagents._core.errors import AgentsError
from nbagents._core.model import Price

_KEYS = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")
# Behind a proxy or on Azure, these names still cost what OpenAI lists. Open weights do not.
_OPENAI_NAME = re.compile(r"gpt-\d|o\d|codex-|text-embedding-")


def stated(price: Any) -> Price:
    """Read ``price=``: dollars for a million tokens, as (input, output[, cached]) or a dict."""
    with contextlib.suppress(TypeError):
        parsed = Price(**price) if isinstance(price, Mapping) else Price(*price)
        rates = (parsed.input, parsed.output, parsed.cached or 0, parsed.cache_written or 0)
        if all(0 <= rate < math.inf for rate in rates):
            return parsed
    raise AgentsError(
        f"price must be dollars for a million input and output tokens, such as (0.25, 2.0) or "
        f'{{"input": 0.25, "output": 2.0, "cached": 0.025}}, not {price!r}.'
    )


@functools.cache
def listed(model: str, base_url: str = "", tier: str | None = None) -> Price | None:
    """Return the list price of a model at a server, or None if it is unknown."""
    sources: list[dict[str, Any]] = []
    if base_url.startswith("https:"):
        sources.append({"provider_api_url": base_url})
    if _OPENAI_NAME.match(model):
        # Azure's tiers cost what OpenAI's do, but the library lists them for OpenAI alone.
        first = tier in ("flex", "priority", "fast") and ".azure." in base_url
        sources.insert(0 if first else len(sources), {"provider_id": "openai"})
    for source in sources:
        import genai_prices

        context = {"service_tier": tier} if tier else None
        with contextlib.suppress(LookupError):
            usage = genai_prices.Usage(input_tokens=1)
            found = genai_prices.calc_price(usage, model, price_context=context, **source)
            rates = [getattr(found.model_price, key) for key in _KEYS]
            rates[1] = rates[1] or 0 if "embed" in model else rates[1]  # It writes no tokens.
            return _price(rates)
    return None


def _price(rates: list[Any]) -> Price | None:
    """Copy the rates out, since the library takes 0.3 ms to price one call."""
    if rates[0] is None or rates[1] is None:
        return None
    starts = sorted({tier.start for rate in rates for tier in getattr(rate, "tiers", ())})
    tiers = tuple((start, Price(*_rates_from(start, rates))) for start in starts)
    fresh, output, cached, written = _rates_from(-1, rates)
    return Price(fresh, output, cached, written, tiers)


def _rates_from(start: int, rates: list[Any]) -> list[Any]:
    found = []
    for rate in rates:
        steps = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= start]
        value = steps[-1] if steps else getattr(rate, "base", rate)
        found.append(None if value is None else float(value))
    return found
