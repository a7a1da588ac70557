"""Parses and formats durations, sizes and counts."""

import math
import re
import unicodedata
from datetime import timedelta

from onceward.base.errors import ConfigurationError

_UNUSUAL = re.compile(r"[^\n\t -~]")
_HIDDEN = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})
_JOINERS = "\u200c\u200d"  # Emoji and several scripts are spelled with these.

Duration = str | float | timedelta
"""`"90s"`, `"2m"`, `"1h30m"`, `"3d"`, a number of seconds, or a timedelta."""

_DURATION_UNITS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_PART = r"(\d+(?:\.\d+)?)\s*(ms|[wdhms])\s*"
_LONGEST = 100 * 365 * 86400


def seconds(duration: Duration, name: str = "The duration") -> float:
    """`seconds("1h30m") == 5400`"""
    value = math.nan
    if isinstance(duration, timedelta):
        value = duration.total_seconds()
    elif isinstance(duration, int | float) and not isinstance(duration, bool):
        value = duration
    elif isinstance(duration, str) and len(text := duration.strip().lower()) < 50:
        if re.fullmatch(r"\d+(\.\d+)?", text):
            value = float(text)
        elif re.fullmatch(f"(?:{_PART})+", text):
            value = sum(float(amount) * _DURATION_UNITS[unit] for amount, unit in re.findall(_PART, text))
    if not 0 <= value <= _LONGEST:
        raise ConfigurationError(
            f"{name} is {duration!r}, which is not a duration of up to 100 years. "
            'Write it like "30s", "2m", "1h30m" or "3d", or give seconds.'
        )
    return float(value)


def positive_seconds(duration: Duration, name: str) -> float:
    if (value := seconds(duration, name)) == 0:
        raise ConfigurationError(f"{name} must be longer than zero.")
    return value


def spoken(span: float) -> str:
    """A rough length for messages: `spoken(5400) == "1.5h"`."""
    unit = next((unit for unit in "dhm" if span >= _DURATION_UNITS[unit]), "s")
    return f"{round(span / _DURATION_UNITS[unit], 1):g}{unit}"


Size = str | int
"""`"512MiB"`, `"1.5GB"` or a number of bytes. Either spelling is a power of 1,024."""

_SIZE_UNITS = {"GiB": 2**30, "MiB": 2**20, "KiB": 2**10}


def size_in_bytes(size: Size, name: str, least: int = 1) -> int:
    value = size if type(size) is int else 0
    if isinstance(size, str) and (match := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([KMG])I?B", size.strip().upper())):
        value = int(float(match[1]) * _SIZE_UNITS[f"{match[2]}iB"])
    if not least <= value <= 2**50:
        raise ConfigurationError(f'{name} is {size!r}. Write it like "512MiB", and give at least {spoken_size(least)}.')
    return value


def spoken_size(size: int) -> str:
    for unit, scale in _SIZE_UNITS.items():
        if size >= scale:
            return f"{size / scale:,.1f}".removesuffix(".0") + f" {unit}"
    return f"{size:,} byte{'' if size == 1 else 's'}"


def visible(text: str) -> str:
    """Escape characters that could control a terminal, reorder or hide text, or fail to encode, as in `\\x1b`."""
    return _UNUSUAL.sub(_spell, text.replace("\r\n", "\n"))


def label(name: str) -> str:
    """`issue_date` as "Issue date". A key that is not such a name is data, and stays as it is."""
    return name.replace("_", " ").capitalize() if re.fullmatch(r"[a-z]+([_ ][a-z]+)*", name) else name


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _spell(found: re.Match[str]) -> str:
    character = found[0]
    if unicodedata.category(character) in _HIDDEN and character not in _JOINERS:
        return character.encode("unicode_escape").decode()
    return character
