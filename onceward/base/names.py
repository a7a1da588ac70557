"""Rules for the names that end up in columns, events and provider requests."""

import re
from collections.abc import Collection, Sequence
from decimal import Decimal

from onceward.base.errors import ConfigurationError, InvalidInputError

UNDO = "undo"
"""Stands for the tool of a call that undoes a run's writes."""
DEFAULT_TENANT = "default"
MAX_KEY = 1000


def check_name(kind: str, name: object) -> str:
    """Validate a name by the strictest rule among the model providers."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise ConfigurationError(f"{name!r} cannot name {kind}. Use 1 to 64 letters, digits, '_' and '-'.")
    return name


def check_aliases(kind: str, aliases: Sequence[str]) -> tuple[str, ...]:
    return tuple(check_name(kind, each) for each in ([aliases] if isinstance(aliases, str) else aliases))


def check_scopes(scopes: Collection[str]) -> frozenset[str]:
    given = [scopes] if isinstance(scopes, str) else list(scopes)
    if not all(isinstance(each, str) and each for each in given):
        raise ConfigurationError(f"Scopes are names such as 'erp:write', not {scopes!r}.")
    return frozenset(given)


def check_tenant(tenant: object) -> str:
    if not isinstance(tenant, str) or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,99}", tenant):
        raise InvalidInputError(
            f"{tenant!r:.120} cannot name a tenant. Use 1 to 100 letters, digits, '_', '.', '@' and '-', "
            "starting with a letter or digit."
        )
    return tenant


def check_actor(actor: object) -> str:
    if not isinstance(actor, str) or not 0 < len(actor) <= 200 or not actor.isprintable() or actor != actor.strip():
        raise InvalidInputError(
            f"{actor!r:.220} cannot name an actor. Use 1 to 200 printable characters, with no space at either end."
        )
    return actor


def check_key(key: object) -> str:
    if not isinstance(key, str) or not 0 < len(key) <= MAX_KEY:
        raise InvalidInputError(f"A key must be text of 1 to {MAX_KEY:,} characters.")
    return key


def check_count(name: str, value: int | None, least: int = 1) -> None:
    if value is not None and (isinstance(value, bool) or not isinstance(value, int) or value < least):
        raise ConfigurationError(f"{name} is {value!r}. Give a whole number of at least {least}.")


def check_dollars(name: str, value: float | None) -> float | None:
    if value is not None and (
        isinstance(value, bool) or not isinstance(value, int | float | Decimal) or not 0 < value < 1e12
    ):
        raise ConfigurationError(f"{name} is {value!r}. Give an amount above zero.")
    return None if value is None else float(value)
