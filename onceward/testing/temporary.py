"""The temporary app of a harness: a throwaway SQLite ledger, and settings that name nothing real."""

import copy
import functools
import math
import os
import sqlite3
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import Dialect, Engine, QueuePool
from sqlalchemy.util import LRUCache

from onceward.agents.runtime import AgentRuntime
from onceward.app.runtime import SERVER_VARIABLES
from onceward.app.settings import sqlite_url
from onceward.base.errors import ConfigurationError, LedgerError, choices
from onceward.definitions.agent import Agent
from onceward.definitions.messages import Model
from onceward.ledger import migrations
from onceward.ledger.database import Database
from onceward.models.base import HostedModel
from onceward.service import Onceward
from onceward.testing.driver import Clock

FILE = "ledger.db"

_compiled: LRUCache[Any, Any] = LRUCache(1000)

# Emptied and not removed, or a `.env` file would fill them again.
_EMPTIED = (
    "ONCEWARD_DATABASE_URL",
    "ONCEWARD_BLOBS",
    "ONCEWARD_MODEL",
    "ONCEWARD_PRODUCTION",
    "ONCEWARD_LEASE",
    "ONCEWARD_GRACE",
    "INNGEST_DEV",
    *SERVER_VARIABLES,
    "SENTRY_DSN",
    "OTEL_EXPORTER_OTLP_ENDPOINT",
    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
)


@contextmanager
def new_home() -> Iterator[Path]:
    """A folder with an empty ledger. Meanwhile the settings name it, and no real database, model or monitor."""
    with tempfile.TemporaryDirectory(prefix="onceward-", ignore_cleanup_errors=True) as folder:
        create_ledger(Path(folder))
        settings = dict.fromkeys(_EMPTIED, "") | {"ONCEWARD_HOME": folder}
        saved = {name: os.environ[name] for name in settings if name in os.environ}
        os.environ.update(settings)
        try:
            yield Path(folder)
        finally:
            for name in settings:
                os.environ.pop(name, None)
            os.environ.update(saved)


def copy_app(app: Onceward, home: Path, models: Mapping[str, Model]) -> Onceward:
    """Copy an app for the harness, without Slack and callbacks, which would notify real people."""
    for name, model in models.items():
        if name not in app.agents:
            raise ConfigurationError(f"models= names {name!r:.80}, which is no agent. {choices(name, app.agents)}")
        if not isinstance(model, Model):
            raise ConfigurationError(f"models= needs a Model for {name!r}. Wrap a function in FunctionModel.")
    places = {"home": home, "blobs": home / "blobs", "database_url": sqlite_url(home / FILE)}
    options: dict[str, Any] = places | app._declared
    copied = Onceward(list(app.agents.values()), name=app._services.name, **options)
    runtime = copied._services.runtime
    runtime.agents = {name: _with_endless_burst(agent) for name, agent in runtime.agents.items()}
    vars(runtime)["models_of"] = functools.partial(_models_of, runtime, models)
    return copied


def _with_endless_burst(agent: Agent) -> Agent:
    """Remove a burst's time limit, which follows the real clock and would make the steps depend on the machine."""
    copied = copy.copy(agent)
    copied.burst = agent.burst and math.inf
    return copied


def _models_of(
    runtime: AgentRuntime, given: Mapping[str, Model], agent: Agent, instead: str | None = None
) -> list[Model]:
    if agent.name in given:
        return [given[agent.name]]
    models = AgentRuntime.models_of(runtime, agent, instead) if agent.models or agent.without_model else []
    if not models or any(isinstance(each, HostedModel) for each in models):
        raise ConfigurationError(
            f"A test calls no hosted model unless it is told to. Give {agent.name!r} a model with "
            f"harness.deploy(app, models={{{agent.name!r}: FunctionModel(plan)}})."
        )
    return models


def create_ledger(home: Path) -> None:
    (home / FILE).write_bytes(_template()[0])


def connect(database: Database, clock: Clock) -> None:
    """Have the database follow `clock`, and sync nothing."""
    path = Path(str(database.url.database))

    def open_file() -> Any:
        if not path.exists():
            raise LedgerError("The harness has been closed, and its ledger is gone. Read its runs while it is open.")
        file = sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
        file.create_function("onceward_now", 0, clock.tick)
        file.execute("PRAGMA synchronous=OFF")  # No crash here loses what the system has buffered.
        return file

    pool, options = QueuePool(open_file, max_overflow=-1), {"compiled_cache": _compiled}
    database._engine = Engine(pool, _template()[1], database.url, execution_options=options, hide_parameters=True)
    database.stopwatch = clock.now
    database.first_version = migrations.HEAD


@functools.cache
def _template() -> tuple[bytes, Dialect]:
    """An empty ledger, and the dialect that compiled statements are keyed on. Both take long to make."""
    with tempfile.TemporaryDirectory(prefix="onceward-") as folder:
        database = Database(sqlite_url(Path(folder) / FILE))
        with database.read() as connection:
            dialect = connection.dialect
        database.close()
        return (Path(folder) / FILE).read_bytes(), dialect
