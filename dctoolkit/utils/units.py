"""Durations, image sizes and byte counts, as people write them."""

import math
import re
from collections.abc import Collection, Mapping
from decimal import Decimal

from dctoolkit.errors import OptionError

Shape = tuple[int, int, int]
"""Channels, height and width."""

_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}
_AMOUNT = r"(\d+(?:\.\d+)?)\s*(min|[smh]|$)\s*"


def parse_duration(value: str | float) -> float:
    """Seconds from a number, or from text such as `90s`, `5m` or `1h30m`."""
    seconds = math.nan
    if isinstance(value, int | float):
        seconds = float(value)
    elif re.fullmatch(f"(?:{_AMOUNT})+", text := str(value).strip().lower()):
        seconds = sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(_AMOUNT, text))
    if not 0 < seconds < math.inf:
        raise OptionError(f"time must be a duration above 0, such as 90s, 5m or 1h, not {value!r}")
    return seconds


def parse_size(value: str | int | tuple[int, int]) -> tuple[int, int]:
    """Height and width from `N`, `HxW` or a pair."""
    text = "x".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
    match = re.fullmatch(r"\s*(\d{1,9})\s*(?:[x×]\s*(\d{1,9})\s*)?", text.lower())
    if not match:
        raise OptionError(f"size must be N or HxW, such as 64 or 48x64, not {value!r}")
    return int(match[1]), int(match[2] or match[1])


def parse_bytes(value: str | int) -> int:
    """Bytes from a number, or from text such as `300kB` (300,000) or `300KiB` (307,200)."""
    text = re.sub(r"(?<=\d)[,_](?=\d{3}(?!\d))", "", str(value).strip().lower())
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?)\s*(?:([kmg])(i?))?b?", text)
    count = 0
    if match:
        power = " kmg".index(match[2] or " ")
        count = int(Decimal(match[1]) * (1024 if match[3] else 1000) ** power)
    if count < 1:
        raise OptionError(f"bytes must be a size such as 300kB, 1.5MB or 307200, not {value!r}")
    return count


def parse_share(value: str | float) -> float:
    """A fraction from `0.95` or `95%`."""
    match = re.fullmatch(r"(\d*\.?\d+)\s*(%?)", str(value).strip())
    share = float(Decimal(match[1]) / (100 if match[2] else 1)) if match else 0
    if not 0 < share <= 1:
        raise OptionError(f"keep must be a share up to 100%, such as 95% or 0.95, not {value!r}")
    return share


def format_duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    if minutes:
        return f"{minutes} min {rest} s" if rest else f"{minutes} min"
    return f"{rest} s"


def format_bytes(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def format_sizes(nbytes: Mapping[str, int]) -> str:
    """Each kind of bytes that there is, and their total."""
    kinds = ", ".join(f"{kind} {format_bytes(count)}" for kind, count in nbytes.items() if count)
    return f"{format_bytes(sum(nbytes.values()))} ({kinds})"


def format_range(counts: Collection[int]) -> str:
    fewest, most = min(counts), max(counts)
    return f"{fewest:,}" if fewest == most else f"{fewest:,} to {most:,}"


def format_shape(shape: Shape) -> str:
    channels, height, width = shape
    kind = {1: "grey", 3: "colour"}.get(channels, f"with {channels} channels")
    return f"{height}×{width} {kind}"
