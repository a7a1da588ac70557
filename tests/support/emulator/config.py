"""Reads a function's configuration, and refuses by name what the engine would otherwise ignore."""

import re
from dataclasses import dataclass
from typing import Any

from tests.support.emulator.encoding import seconds
from tests.support.emulator.errors import UnsupportedError
from tests.support.emulator.events import CANCELLED, FAILED
from tests.support.emulator.expressions import Condition, Path, parse_condition, parse_key

DEFAULT_RETRIES = 4

# An allow-list, so that an option added by a later SDK is refused too.
_SUPPORTED = {"concurrency", "id", "name", "priority", "steps", "throttle", "triggers"}


@dataclass(frozen=True, slots=True)
class Trigger:
    event: str
    condition: Condition


@dataclass(frozen=True, slots=True)
class Limit:
    """At most `steps` at once for each value of `key`."""

    steps: int
    key: Path | None
    pool: str
    """The function's id, or the constant key under which functions share it."""


@dataclass(frozen=True, slots=True)
class Rate:
    """For each value of `key`, `at_once` runs may start together, and then one each `spacing` seconds."""

    spacing: float
    at_once: int
    key: Path | None


@dataclass(frozen=True, slots=True)
class Config:
    id: str
    attempts: int
    triggers: tuple[Trigger, ...]
    limits: tuple[Limit, ...]
    rate: Rate | None
    priority: Path | None = None


def read_config(declared: dict[str, Any]) -> Config:
    """From a function as the SDK registers it."""
    function_id, limits = declared["id"], declared.get("concurrency", [])
    if unknown := [option for option, value in declared.items() if option not in _SUPPORTED and value != []]:
        raise UnsupportedError(function_id, " and ".join(unknown))
    if len(limits) > 2:
        raise UnsupportedError(function_id, "more than two concurrency limits")
    return Config(
        id=function_id,
        attempts=1 + declared["steps"]["step"].get("retries", {}).get("attempts", DEFAULT_RETRIES),
        triggers=tuple(_trigger(function_id, each) for each in declared["triggers"] if "event" in each),
        limits=tuple(_limit(function_id, each) for each in limits),
        rate=_rate(function_id, declared["throttle"]) if "throttle" in declared else None,
        priority=_key(function_id, "priority", {"key": declared["priority"]["run"]})
        if "priority" in declared
        else None,
    )


def _trigger(function_id: str, declared: dict[str, Any]) -> Trigger:
    event, expression = declared["event"], declared.get("expression")
    if "*" in event:
        raise UnsupportedError(function_id, f"the wildcard trigger {event!r}")
    if event.startswith("inngest/") and event not in (CANCELLED, FAILED):
        raise UnsupportedError(function_id, f"the system event {event!r}")
    condition = parse_condition(expression, root="event", event=event)
    if condition is None:
        raise UnsupportedError(function_id, f"the trigger expression {expression!r}")
    return Trigger(event, condition)


def _limit(function_id: str, declared: dict[str, Any]) -> Limit:
    if declared.get("scope") == "env" and re.fullmatch(r'"[^"]*"', declared.get("key", "")):
        return Limit(declared["limit"], None, declared["key"])
    if declared.get("scope", "fn") != "fn":
        raise UnsupportedError(function_id, f"the concurrency scope {declared['scope']!r}")
    return Limit(declared["limit"], _key(function_id, "concurrency", declared), function_id)


def _rate(function_id: str, declared: dict[str, Any]) -> Rate:
    return Rate(
        spacing=seconds(declared["period"]) / declared["limit"],
        # The server grants the burst on top of the limit.
        at_once=declared["limit"] + max(declared.get("burst", 0), 0),
        key=_key(function_id, "throttle", declared),
    )


def _key(function_id: str, option: str, declared: dict[str, Any]) -> Path | None:
    if "key" not in declared:
        return None
    path = parse_key(declared["key"])
    if path is None:
        raise UnsupportedError(function_id, f"the {option} key {declared['key']!r}")
    return path
