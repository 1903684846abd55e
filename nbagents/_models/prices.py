"""Prices: the user's, or those that ``genai-prices`` ships."""

from __future__ import annotations

import contextlib
import functools
import math
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from nbagents._core.errors import AgentsError
from nbagents._core.model import Price

_KEYS = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")
# Behind a proxy or on Azure, these names still cost what OpenAI lists. Open weights do not.
_OPENAI_NAME = re.compile(r"gpt-\d|o\d|codex-|text-embedding-")
_GENERAL = re.compile(r"gpt-[5-9](?!.*-(pro|cyber))")


def stated(price: Any) -> Price:
    """Read ``price=``: dollars for a million tokens, as (input, output[, cached]) or a dict."""
    with contextlib.suppress(TypeError):
        parsed = Price(**price) if isinstance(price, Mapping) else Price(*price)
        rates = (parsed.input, parsed.output, parsed.cached or 0, parsed.cache_written or 0)
        plain = not (parsed.tiers or parsed.added_input or parsed.now)
        if plain and all(0 <= rate < math.inf for rate in (*rates, parsed.fee)):
            return parsed
    raise AgentsError(
        f"price must be dollars for a million input and output tokens, such as (0.25, 2.0) or "
        f'{{"input": 0.25, "output": 2.0, "cached": 0.025}}, not {price!r}.'
    )


@functools.cache
def listed(model: str, base_url: str = "", tier: str | None = None) -> Price | None:
    """Return the list price of a model at a server, or None if it is unknown."""
    if (found := _look_up(model, base_url, tier)) is None:
        return None
    start = datetime.fromtimestamp(time.time(), UTC)
    first, *later = (_at(found, tier, moment) for moment in (start, *_changes(found.model, start)))
    if first is None or all(price in (first, None) for price in later):
        return first
    highest = dearest(filter(None, [first, *later]))
    return replace(highest, now=functools.partial(_now, model, base_url, tier, highest))


@functools.cache
def dearest_of_openai(tier: str | None = None) -> Price:
    """Return a price that covers each model that may take the place of a retired one."""
    from genai_prices.data_snapshot import get_snapshot

    models = next(one.models for one in get_snapshot().providers if one.id == "openai")
    names = [model.id for model in models if _GENERAL.match(model.id)]
    return dearest(filter(None, (listed(name, "", tier) for name in names)))


@functools.cache
def search_fee(model: str, provider: str, usual: float) -> float | None:
    """Return the dollars for one web search. None says that the list knows the model to lack it."""
    import genai_prices

    try:
        found = genai_prices.calc_price(genai_prices.Usage(), model, provider_id=provider)
    except LookupError:  # It is newer than the list.
        return usual
    rate: Any = found.model_price.web_searches_kcount
    return None if rate is None else float(rate) / 1000


def dearest(prices: Iterable[Price]) -> Price:
    """Return a price that is below none of these, for a request of any size."""
    every = list(prices)

    def above(start: int) -> Price:
        rates = [price.for_size(start + 1) for price in every]
        return Price(
            max(rate.input for rate in rates),
            max(rate.output for rate in rates),
            max(rate.input if rate.cached is None else rate.cached for rate in rates),
            max(rate.cache_written or rate.input for rate in rates),
        )

    starts = sorted({start for price in every for start, _ in price.tiers})
    tiers = tuple((start, above(start)) for start in starts)
    return replace(above(-1), tiers=tiers, fee=max(price.fee for price in every))


def _now(model: str, base_url: str, tier: str | None, highest: Price) -> Price:
    return _in_minute(model, base_url, tier, time.time() // 60) or highest


@functools.lru_cache(maxsize=64)
def _in_minute(model: str, base_url: str, tier: str | None, minute: float) -> Price | None:
    return _at(_look_up(model, base_url, tier), tier, datetime.fromtimestamp(60 * minute, UTC))


def _changes(model: Any, start: datetime) -> Iterator[datetime]:
    """Yield a moment for each price that a model will have, by the hour or from some date."""
    periods = model.prices if isinstance(model.prices, list) else []
    rules = [one.constraint for one in (*periods, *(model.price_variants or ()))]
    dates = {rule.start_date for rule in rules if hasattr(rule, "start_date")}
    hours = {datetime.min.time().replace(tzinfo=UTC)}
    for rule in rules:
        hours |= {rule.start_time, rule.end_time} if hasattr(rule, "start_time") else set()
    for day in {start.date(), start.date() + timedelta(1), *dates}:
        moments = (datetime.combine(day, hour, hour.tzinfo or UTC) for hour in hours)
        yield from (moment for moment in moments if moment > start)


def _look_up(model: str, base_url: str, tier: str | None) -> Any:
    """Return a calculation of the library's, for its model and provider."""
    sources: list[dict[str, Any]] = []
    if base_url.startswith("https:"):
        sources.append({"provider_api_url": base_url})
    if _OPENAI_NAME.match(model):
        # Azure's tiers cost what OpenAI's do, but the library lists them for OpenAI alone.
        first = tier not in (None, "auto", "default") and ".azure." in base_url
        sources.insert(0 if first else len(sources), {"provider_id": "openai"})
    for source in sources:
        import genai_prices

        with contextlib.suppress(LookupError):
            return genai_prices.calc_price(genai_prices.Usage(input_tokens=1), model, **source)
    return None


def _at(found: Any, tier: str | None, moment: datetime) -> Price | None:
    """Copy the rates out, since the library takes 0.3 ms to price one call."""
    import genai_prices

    listing = found.model.calc_price(
        genai_prices.Usage(input_tokens=1),
        found.provider,
        genai_request_timestamp=moment,
        price_context={"service_tier": tier} if tier else None,
    ).model_price
    rates = [getattr(listing, key) for key in _KEYS]
    rates[1] = rates[1] or 0 if "embed" in found.model.id else rates[1]  # It writes no tokens.
    if rates[0] is None or rates[1] is None:
        return None
    starts = sorted({tier.start for rate in rates for tier in getattr(rate, "tiers", ())})
    tiers = tuple((start, Price(*_rates_from(start, rates))) for start in starts)
    fresh, output, cached, written = _rates_from(-1, rates)
    fee = float(listing.requests_kcount or 0) / 1000
    return Price(fresh, output, cached, written, tiers, fee)


def _rates_from(start: int, rates: list[Any]) -> list[Any]:
    found = []
    for rate in rates:
        steps = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= start]
        value = steps[-1] if steps else getattr(rate, "base", rate)
        found.append(None if value is None else float(value))
    return found
