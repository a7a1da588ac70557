"""Connections to SQLite: a write-ahead log, synced at every commit unless a transaction says otherwise."""

import time
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Engine, PoolProxiedConnection, create_engine, event

from onceward.base.errors import LedgerError


def open_sqlite(url: URL) -> Engine:
    folder = Path(str(url.database)).parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise LedgerError(f"The folder {folder} cannot be made: {error.strerror}. Check ONCEWARD_HOME.") from None
    engine = create_engine(
        url,
        pool_size=10,
        pool_use_lifo=True,
        max_overflow=-1,
        hide_parameters=True,
        connect_args={"timeout": 30, "isolation_level": None},
    )

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.create_function("onceward_now", 0, time.time)
        _enter_wal(connection)
        connection.execute("PRAGMA synchronous=FULL")
        connection.execute("PRAGMA fullfsync=ON")

    return engine


def begin(connection: PoolProxiedConnection, synced: bool) -> None:
    """Begin a write. Each sets the sync mode that it needs, so none depends on another's having put it back."""
    cursor = connection.cursor()
    if connection.info.get("synced", True) != synced:
        connection.info["synced"] = None
        cursor.execute("PRAGMA synchronous=FULL" if synced else "PRAGMA synchronous=NORMAL")
        connection.info["synced"] = synced
    cursor.execute("BEGIN IMMEDIATE")


def _enter_wal(connection: Any) -> None:
    # Changing the journal mode ignores the busy timeout, and two processes may open a new file at once.
    for remaining in reversed(range(100)):
        try:
            connection.execute("PRAGMA journal_mode=WAL")
            return
        except connection.OperationalError as error:
            if not remaining or "locked" not in str(error):
                raise
            time.sleep(0.05)
