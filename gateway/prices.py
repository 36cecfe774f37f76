"""What calls cost and how much a model can read, from genai-prices' offline data."""

from functools import lru_cache
from typing import TYPE_CHECKING

from ..formats.usage import Usage

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation


def context_window(provider: str, model: str) -> int | None:
    listing = _listing(provider, model)
    return listing.model.context_window if listing else None


def cost(provider: str, model: str, usage: Usage | None) -> float | None:
    """In US dollars. None means unknown."""
    listing = _listing(provider, model)
    if listing is None or usage is None:
        return None
    import genai_prices

    counted = genai_prices.Usage(
        input_tokens=usage.input,
        output_tokens=usage.output,
        cache_read_tokens=usage.cache_read or None,
        cache_write_tokens=usage.cache_write or None,
        cache_write_1h_tokens=usage.cache_write_1h or None,
    )
    try:
        return float(listing.model.calc_price(counted, listing.provider).total_price)
    except ValueError:  # Counts that contradict each other, such as more cached tokens than input.
        return None


@lru_cache(maxsize=1024)
def _listing(provider: str, model: str) -> "PriceCalculation | None":
    import genai_prices  # A third of a second, which a run with nothing to judge never needs.

    try:
        return genai_prices.calc_price(genai_prices.Usage(input_tokens=1), model, provider_id=provider)
    except LookupError:
        return None
