"""What tokens cost: the model's own `price`, or else what genai-prices lists."""

import warnings
from math import inf
from time import monotonic
from typing import Any

from msgspec import Struct

from luma.core.settings import ModelSettings, Price
from luma.providers.messages import Usage

_PROVIDER_IDS = {"openai": "openai", "azure": "azure", "anthropic": "anthropic", "gemini": "google"}
_LISTED_SECONDS = 60.0
"""Some prices depend on the time of day."""


class _Rates(Struct, frozen=True):
    """Dollars per million tokens, for an input of more than `above` tokens."""

    above: int
    input: float
    output: float
    cached: float
    cache_write: float
    request: float = 0.0


class Prices:
    """The list is slow to import, so it is read only when a cost is first wanted."""

    def __init__(self, settings: ModelSettings) -> None:
        self._settings = settings
        self._tiers: list[_Rates] = []
        self._expiry = -inf
        if price := settings.price or (Price(0, 0) if settings.provider == "local" else None):
            cached = price.input if price.cached_input is None else price.cached_input
            self._tiers = [_Rates(-1, price.input, price.output, cached, price.input)]
            self._expiry = inf

    def cost(self, usage: Usage) -> float | None:
        """Dollars, or None if the price is unknown."""
        if self._expiry != inf and self._expiry < monotonic():
            self._tiers = _listed(self._settings)
            self._expiry = monotonic() + _LISTED_SECONDS if self._tiers else inf
        for rates in self._tiers:
            if usage.input_tokens > rates.above:
                fresh = usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens
                return (
                    max(fresh, 0) * rates.input
                    + usage.cached_tokens * rates.cached
                    + usage.cache_write_tokens * rates.cache_write
                    + usage.output_tokens * rates.output
                    + rates.request
                ) / 1e6
        return None

    def ceiling(self, input_tokens: int, output_tokens: int) -> float | None:
        """The most that a request of this size can cost, were all its input written to a cache."""
        plain = self.cost(Usage(input_tokens, output_tokens))
        if plain is None or self._expiry == inf:
            return plain
        return max(plain, self.cost(Usage(input_tokens, output_tokens, 0, input_tokens)) or 0)


def _listed(settings: ModelSettings) -> list[_Rates]:
    """The model's tiers, the highest first."""
    url = settings.base_url or ""
    if provider_id := _PROVIDER_IDS.get(settings.provider):
        where: dict[str, Any] = {"provider_id": provider_id}
    elif url.startswith("https://"):
        where = {"provider_api_url": url}
    else:
        return []
    import genai_prices

    try:
        with warnings.catch_warnings(action="ignore"):
            nothing = genai_prices.Usage(input_tokens=0, output_tokens=0)
            price = genai_prices.calc_price(nothing, settings.model or "", **where).model_price
    except LookupError:
        return []
    listed = [price.input_mtok, price.output_mtok, price.cache_read_mtok, price.cache_write_mtok]
    if None in listed[:2] and any(vars(price).values()):
        return []  # It is priced by something other than tokens.
    listed = [listed[0] if rate is None else rate for rate in listed]
    starts = {tier.start for rate in listed for tier in getattr(rate, "tiers", ())}
    request = 1000 * _at(price.requests_kcount, 0)
    return [
        _Rates(start, *(_at(rate, start) for rate in listed), request=request)  # type: ignore[misc]
        for start in sorted({-1, *starts}, reverse=True)
    ]


def _at(rate: Any, start: int) -> float:
    passed = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= start]
    return float(passed[-1] if passed else getattr(rate, "base", rate or 0))
