"""List prices: the user's own, or else those of the genai-prices package.

That package is slow to import, so what it says of each model is kept in the cache folder.
"""

import contextlib
import fnmatch
import importlib.util
import os
import re
import threading
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from mcpwatch.config import Config
from mcpwatch.errors import UserError
from mcpwatch.files import write_atomically
from mcpwatch.folders import make_private_folder
from mcpwatch.model import PricePeriod, Prices, Rates

if TYPE_CHECKING:
    from genai_prices.types import ConditionalPrice, ModelPrice

_Known = dict[str, Prices | None]


@cache
def package_stamp() -> str:
    """Changes when genai-prices is upgraded."""
    spec = importlib.util.find_spec("genai_prices")
    assert spec and spec.origin
    status = os.stat(Path(spec.origin).with_name("data.py"))
    return f"{status.st_size:x}-{int(status.st_mtime):x}"


class PriceList:
    """Looks models up, each only once."""

    def __init__(self, config: Config, cache_folder: Path) -> None:
        self._config = config
        self._cache_folder = cache_folder

    def of(self, models: Iterable[str]) -> dict[str, Prices]:
        """The prices of those that have any."""
        found = {model: self._own(model) or self._listed(model) for model in models}
        return {model: prices for model, prices in found.items() if prices}

    def is_ready(self, models: Iterable[str]) -> bool:
        """Whether `of` would answer at once. If not, the missing prices are looked up in the background."""
        missing = [model for model in models if model not in self._known and not self._own(model)]
        return not any(_looking_up(model).is_alive() for model in missing)

    @property
    def _path(self) -> Path:
        return self._cache_folder / f"prices-{package_stamp()}.json"

    @cached_property
    def _known(self) -> _Known:
        with contextlib.suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(self._path.read_bytes(), type=_Known)
        return {}

    def _own(self, model: str) -> Prices | None:
        matching = (
            rates for name, rates in self._config.prices.items() if fnmatch.fnmatch(model.lower(), name)
        )
        rates = next(matching, None)
        return Prices([PricePeriod([(0, Rates(*rates))])]) if rates else None

    def _listed(self, model: str) -> Prices | None:
        if model not in self._known:
            self._known[model] = _look_up(model)
            with contextlib.suppress(OSError, UserError):  # the cache is only a speed-up
                make_private_folder(self._cache_folder)
                write_atomically(self._path, msgspec.json.encode(self._known), new_mode=0o600)
        return self._known[model]


@cache
def _looking_up(model: str) -> threading.Thread:
    thread = threading.Thread(target=_look_up, args=(model,), daemon=True)
    thread.start()
    return thread


@cache
def _look_up(model: str) -> Prices | None:
    import genai_prices
    from genai_prices.types import ConditionalPrice, ModelPrice

    name = re.sub(r"\[.*\]$", "", model)  # Claude Code marks a long context as in "[1m]"
    provider, _, bare = name.partition("/")
    attempts = [(name, None), (bare, provider), (bare, None), (name, "aws" if "anthropic." in name else None)]
    for reference, provider_id in dict.fromkeys(attempt for attempt in attempts if attempt[0]):
        with contextlib.suppress(LookupError):
            prices = genai_prices.calc_price(
                genai_prices.Usage(), reference, provider_id=provider_id
            ).model.prices
            periods = [ConditionalPrice(None, prices=prices)] if isinstance(prices, ModelPrice) else prices
            return Prices([*map(_period, periods)])
    return None


def _period(price: "ConditionalPrice") -> PricePeriod:
    from genai_prices.types import StartDateConstraint, TieredPrices

    tiered = (each for each in vars(price.prices).values() if isinstance(each, TieredPrices))
    starts = sorted({0, *(tier.start for each in tiered for tier in each.tiers)})
    period, when = (
        PricePeriod([(start, _rates(price.prices, start + 1)) for start in starts]),
        price.constraint,
    )
    if isinstance(when, StartDateConstraint):
        period.since = datetime.combine(when.start_date, datetime.min.time(), UTC).timestamp()
    elif when:
        start, end = (
            datetime.combine(datetime(1970, 1, 1), each, each.tzinfo or UTC).timestamp()
            for each in (when.start_time, when.end_time)
        )
        period.daily = (start, end)
    return period


def _rates(price: "ModelPrice", context: int) -> Rates:
    """Asked of the package, which knows what a kind of token costs when it has no price of its own."""
    from genai_prices import Usage

    def rate(**kinds: int) -> float:
        return float(price.calc_price(Usage(input_tokens=context, **kinds))["input_price"] / context)

    return Rates(
        input=rate(),
        cache_read=rate(cache_read_tokens=context),
        cache_write=rate(cache_write_tokens=context),
        cache_write_1h=rate(cache_write_tokens=context, cache_write_1h_tokens=context),
        output=float(price.calc_price(Usage(input_tokens=context, output_tokens=1))["output_price"]),
    )
