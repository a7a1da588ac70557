"""What a tool does to the world, and so what is safe when nobody knows whether a call happened."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Any, Final

from onceward.base.errors import ConfigurationError, OncewardError
from onceward.base.units import Duration, positive_seconds, seconds
from onceward.definitions.context import CallHook

if TYPE_CHECKING:
    from sqlalchemy import Engine


@dataclass(frozen=True)
class Read:
    """The tool changes nothing, so it is simply run again."""


@dataclass(frozen=True)
class Keyed:
    """The target ignores a repeat of `ctx.idempotency_key` for `ttl`, so the call is sent again within that time."""

    ttl: Duration = "24h"

    def __post_init__(self) -> None:
        positive_seconds(self.ttl, "Keyed's ttl")


@dataclass(frozen=True)
class Reconciled:
    """Once `settle` has passed, `fn(ctx, args)` asks the target: it returns the result, or `NOT_DONE`."""

    fn: CallHook
    settle: Duration = "2m"

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise ConfigurationError("Reconciled takes the look-up first: Reconciled(lambda ctx, args: ...).")
        seconds(self.settle, "Reconciled's settle")


@dataclass(frozen=True)
class Transactional:
    """The tool's SQL on `ctx.transaction` commits together with the record that it ran, so no outcome is unknown.

    `engine` is a SQLAlchemy engine of your own database, SQLite or Postgres, or `fn(deps)` returning one.
    """

    engine: "Engine | Callable[[Any], Engine]"

    def __post_init__(self) -> None:
        if not self.needs_deps:
            _checked(self.engine)

    @property
    def needs_deps(self) -> bool:
        return inspect.isroutine(self.engine)

    def engine_in(self, deps: object) -> "Engine":
        if self.needs_deps and deps is None:
            raise ConfigurationError("A Transactional tool finds its engine in deps. Give Onceward(deps=...).")
        return _checked(self.engine(deps) if callable(self.engine) else self.engine)


def _checked(engine: object) -> "Engine":
    from sqlalchemy import Engine

    if hasattr(engine, "sync_engine"):
        raise ConfigurationError(
            "Transactional cannot use an AsyncEngine, whose connections belong to your event loop. "
            "Give it create_engine(...) of the same database, and write the tool with a plain `def`."
        )
    if not isinstance(engine, Engine):
        raise ConfigurationError(
            f"Transactional takes a SQLAlchemy engine, not {type(engine).__name__}. Use create_engine(url)."
        )
    url, dialect = engine.url, engine.dialect
    if dialect.name not in ("sqlite", "postgresql") or dialect.is_async:
        raise ConfigurationError(
            f"Transactional works with the synchronous drivers of SQLite and Postgres, not {url.drivername}. "
            "Use one of those, or declare Keyed() or Reconciled(fn)."
        )
    in_memory = ":memory:" in (url.database or ":memory:") or url.query.get("mode") == "memory"
    if dialect.name == "sqlite" and in_memory:
        raise ConfigurationError("Transactional needs a database that outlasts a crash. Give SQLite a file.")
    return engine


Effect = Read | Keyed | Reconciled | Transactional


class _NotDone(Enum):
    NOT_DONE = "NOT_DONE"


NOT_DONE: Final = _NotDone.NOT_DONE
"""A look-up's answer when the target has no trace of the call."""


class ToolError(OncewardError):
    """Raised by a tool to say "this attempt did nothing; tell the model why".

    With `retry=True` or a `retry_after`, the call is first tried again, as often as the tool's `retries` allows.
    """

    def __init__(self, message: str, *, retry: bool = False, retry_after: Duration | None = None) -> None:
        super().__init__(message)
        self.retry = retry or retry_after is not None
        self.retry_after = None if retry_after is None else seconds(retry_after, "retry_after")
