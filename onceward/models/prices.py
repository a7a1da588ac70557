"""What tokens cost, and what else the offline data of genai-prices knows about a model."""

import math
import re
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec

from onceward.base.errors import ConfigurationError
from onceward.definitions.messages import Usage


@dataclass(frozen=True)
class Price:
    """Dollars per million tokens. Cached tokens with no price of their own cost the same as other input."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None

    def __post_init__(self) -> None:
        cached = [rate for rate in (self.cache_read, self.cache_write) if rate is not None]
        if not all(
            isinstance(rate, int | float) and 0 <= rate < math.inf for rate in (self.input, self.output, *cached)
        ):
            raise ConfigurationError(f"{self} is not a price. Give dollars per million tokens, as numbers from 0 up.")

    def cost(self, usage: Usage) -> float:
        fresh = max(0, usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens)
        return (
            fresh * self.input
            + usage.cache_read_tokens * (self.input if self.cache_read is None else self.cache_read)
            + usage.cache_write_tokens * (self.input if self.cache_write is None else self.cache_write)
            + usage.output_tokens * self.output
        ) / 1e6


def listed_cost(vendor: str, model: str, usage: Usage) -> float | None:
    """The list price of one call, in dollars, or None if the model is not listed."""
    if not find_spec("genai_prices"):  # The model's call then names the extra to install.
        return None
    import genai_prices

    counts = genai_prices.Usage(
        input_tokens=max(usage.input_tokens, usage.cache_read_tokens + usage.cache_write_tokens),
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    try:
        dollars = float(genai_prices.calc_price(counts, model, provider_id=vendor).total_price)
    except LookupError:
        return None
    # Some models are listed with no price at all, which must not read as free.
    return None if usage.tokens and not dollars else dollars


def highest_cost(vendor: str, model: str, usage: Usage) -> float | None:
    """Estimate an unlisted model's cost as that of the most expensive listed model of its family."""
    costs = [listed_cost(vendor, each, usage) for each in _listed_family(vendor, _family(model))]
    return max((each for each in costs if each is not None), default=None)


def _family(model: str) -> tuple[str, ...]:
    """The words of a name, without its versions and Bedrock's prefixes: ("claude", "opus")."""
    return tuple(re.findall(r"[a-z]{2,}", model.rpartition("anthropic.")[2]))


@cache
def _listed_family(vendor: str, family: tuple[str, ...]) -> list[str]:
    if not family or not find_spec("genai_prices"):
        return []
    from genai_prices.data_snapshot import get_snapshot

    listed = [model.id for provider in get_snapshot().providers if provider.id == vendor for model in provider.models]
    return [each for each in listed if _family(each) == family]


def listed_window(vendor: str, model: str) -> int | None:
    if not find_spec("genai_prices"):  # The model's call then names the extra to install.
        return None
    import genai_prices

    try:
        return genai_prices.calc_price(
            genai_prices.Usage(input_tokens=0), model, provider_id=vendor
        ).model.context_window
    except LookupError:
        return None
