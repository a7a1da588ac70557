"""The errors Onceward raises. A message says what is wrong and what to do about it."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Self

from pydantic import ValidationError

# Matched by name, because httpx, httpx2 and requests each have their own classes for these errors.
_TRANSIENT = {"ConnectionError", "TimeoutError", "Timeout", "TransportError"}


class OncewardError(Exception):
    """The base of every error that Onceward raises.

    `hint` ends the message with a command to type. It is kept apart for fronts whose reader has no terminal.
    """

    hint = ""  # For a subclass that has an initializer of its own.

    def __init__(self, *args: object, hint: str = "") -> None:
        super().__init__(*args)
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.without_hint} {self.hint}" if self.hint else self.without_hint

    @property
    def without_hint(self) -> str:
        return super().__str__()


class ConfigurationError(OncewardError):
    """An agent, a tool or a setting cannot work as declared."""


class InvalidInputError(OncewardError):
    """A value fails its schema, is not JSON, or is past a limit."""

    problems: Mapping[str, str] = {}
    """What is wrong, in a sentence for each field, named as in "bill.lines.0.net". The name "" is for the whole."""

    def with_problems(self, problems: Mapping[str, str]) -> Self:
        self.problems = problems
        return self


class NotFoundError(OncewardError):
    """No such agent, run, call or approval exists in this tenant."""


class NotAllowedError(OncewardError):
    """The actor may not do this."""


class ConflictError(OncewardError):
    """The request contradicts what is already recorded."""


class LedgerError(OncewardError):
    """The database or the blob store cannot be reached, or holds something damaged."""


class TryLater(Exception):
    """An outbox item could not be delivered just now. `seconds` is when to try again."""

    def __init__(self, why: str, seconds: float | None = None) -> None:
        super().__init__(why)
        self.seconds = seconds


def is_transient(error: BaseException) -> bool:
    return any(each.__name__ in _TRANSIENT for each in type(error).__mro__)


def choices(wanted: str, known: Iterable[str], limit: int = 20) -> str:
    """The sentence that follows "there is no X": the nearest name, and what there is."""
    names = sorted(known)
    if not names:
        return "There are none."
    near = "".join(f"Did you mean {name!r}? " for name in get_close_matches(wanted[:100], names, n=1))
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return f"{near}Available: {', '.join(names[:limit])}{more}."


def problems(error: ValidationError, limit: int = 10) -> str:
    """Each field that failed and why, without echoing the values."""
    found = error.errors(include_url=False, include_input=False)
    lines = [": ".join(filter(None, [".".join(map(str, each["loc"]))[:200], each["msg"]])) for each in found[:limit]]
    return "; ".join(lines) + (f"; and {len(found) - limit} more" if len(found) > limit else "")
