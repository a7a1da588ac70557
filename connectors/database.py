"""The database that all workers share: the one that ONCEWARD_DATABASE_URL names, or the app's SQLite file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, NullPool, create_engine, func, make_url, select

_SQLITE = {"timeout": 20, "isolation_level": None}


def home() -> Path:
    return Path(os.environ.get("ONCEWARD_HOME", "").strip() or ".onceward").expanduser().absolute()


def shared_url() -> URL:
    named = os.environ.get("ONCEWARD_DATABASE_URL", "").strip()
    return make_url(named) if named else URL.create("sqlite", database=str(home() / "ledger.db"))


class Connections:
    """Keeps SQLite's connections open until `close`, since each new one parses the ledger's whole schema."""

    def __init__(self) -> None:
        self._engines: dict[URL, Engine] = {}
        self.with_tables: set[URL] = set()
        """The databases in which the caller has found its tables."""

    def engine(self, url: URL) -> Engine:
        if url.get_backend_name() != "sqlite":
            return _engine(url)
        if url not in self._engines:
            self._engines[url] = create_engine(url, max_overflow=-1, hide_parameters=True, connect_args=_SQLITE)
        return self._engines[url]

    def close(self) -> None:
        for engine in list(self._engines.values()):
            engine.dispose()


@contextmanager
def transaction(url: URL, *, lock: str | None = None, kept: Connections | None = None) -> Iterator[Connection]:
    """Open a transaction that rolls back unless committed. Those with the same `lock` run in turn, on any host."""
    sqlite = url.get_backend_name() == "sqlite"
    if sqlite:
        Path(str(url.database)).parent.mkdir(parents=True, exist_ok=True)
    with (kept.engine(url) if kept else _engine(url)).connect() as connection:
        if sqlite:
            if not connection.info.get("is_synced"):
                connection.exec_driver_sql("PRAGMA synchronous = EXTRA")
                connection.exec_driver_sql("PRAGMA fullfsync = ON")
                connection.info["is_synced"] = True
            connection.exec_driver_sql("BEGIN IMMEDIATE" if lock else "BEGIN")
        elif lock:
            # The timeouts keep a frozen worker from holding the lock for as long as its connection lasts.
            limits = {"synchronous_commit": "on", "lock_timeout": "20s", "idle_in_transaction_session_timeout": "60s"}
            connection.execute(select(*(func.set_config(name, value, True) for name, value in limits.items())))
            connection.execute(select(func.pg_advisory_xact_lock(func.hashtextextended(lock, 0))))
        yield connection


@lru_cache(maxsize=8)
def _engine(url: URL) -> Engine:
    """An engine with no pool, since a connection to Postgres does not outlast a frozen Lambda."""
    if url.get_backend_name() == "sqlite":
        return create_engine(url, poolclass=NullPool, hide_parameters=True, connect_args=_SQLITE)
    return create_engine(
        url.set(drivername="postgresql+psycopg"),
        poolclass=NullPool,
        hide_parameters=True,
        isolation_level="READ COMMITTED",  # What is read after the lock must include what its last holder wrote.
        connect_args={"prepare_threshold": None, "connect_timeout": 10},
    )
