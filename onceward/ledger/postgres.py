"""Connections to Postgres, which outlast a freeze, a restart or a pooler."""

import selectors
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import (
    URL,
    ColumnElement,
    Connection,
    Engine,
    create_engine,
    event,
    exc,
    literal_column,
)

CLOCK: ColumnElement[float] = literal_column("date_part('epoch', clock_timestamp())")
PLACE: ColumnElement[str] = literal_column(
    "(SELECT system_identifier || ' ' || CAST(CAST('onceward_memos' AS regclass) AS oid) || ' ' || oid"
    " FROM pg_control_system(), pg_database WHERE datname = current_database())"
)
"""Identifies the database through any address and after a failover. A restored dump or a copy differs."""
SYNCED: ColumnElement[str] = literal_column(
    "set_config('synchronous_commit', coalesce(nullif(current_setting('synchronous_commit'), 'off'), 'on'), true)"
)
"""Selecting it makes this transaction's commit wait for the disk. Every setting but `off` does, and is kept.

It is set for each transaction, since a pooler does not keep a session's settings.
"""
# A worker that freezes in a transaction would otherwise keep its locks for as long as its connection lasts.
_IDLE_LIMIT = "set_config('idle_in_transaction_session_timeout', '30s', true)"
_BEGIN = {True: f"BEGIN; SELECT {_IDLE_LIMIT}, {SYNCED}", False: f"BEGIN; SELECT {_IDLE_LIMIT}"}

# A NAT forgets the connections of a frozen process without a word, and a ping on one would hang for many minutes.
_OLDEST_CONNECTION = 300
_TIMEOUTS = {"connect_timeout": 10, "tcp_user_timeout": 10_000, "keepalives_idle": 60}
# With autocommit, a read has no BEGIN, and no ROLLBACK at which the driver would drop its prepared statements.
_DRIVER = {"prepare_threshold": None, "autocommit": True}
_JUST_USED = 1
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


def open_postgres(url: URL) -> Engine:
    engine = create_engine(
        url,
        pool_size=10,
        pool_use_lifo=True,
        max_overflow=20,
        pool_recycle=_OLDEST_CONNECTION,
        hide_parameters=True,
        connect_args=_DRIVER | {name: x for name, x in _TIMEOUTS.items() if name not in url.query},
    )

    @event.listens_for(engine, "connect")
    def allow_preparing(connection: Any, _: object) -> None:
        """Allow prepared statements unless a pooler, known by its made-up pid, may change the session."""
        if connection.execute("SELECT pg_backend_pid()").fetchone()[0] == connection.info.backend_pid:
            connection.prepare_threshold = sys.maxsize  # Only what asks for it: the rest gains from a fresh plan.

    @event.listens_for(engine, "checkin")
    def note_the_time(_: object, record: Any) -> None:
        record.info["used_at"] = time.time()

    @event.listens_for(engine, "checkout")
    def ping(connection: Any, record: Any, _: object) -> None:
        """Ping, unless it was used a moment ago and nothing has arrived since. That spares each hop a round trip."""
        now = time.time()
        try:
            if now - record.info.get("used_at", now) > _JUST_USED or _is_readable(connection.fileno()):
                engine.dialect.do_ping(connection)
        except engine.dialect.loaded_dbapi.Error as error:
            if "used_at" not in record.info:
                raise  # Even a new one failed. The pool would give up with an error that is not the database's.
            raise exc.InvalidatePoolError from error

    return engine


@contextmanager
def transaction(engine: Engine, synced: bool) -> Iterator[Connection]:
    """Sends BEGIN in the driver's place, so that the setting shares its round trip."""
    with engine.connect() as connection, connection.begin():
        driver: Any = connection.connection.driver_connection
        driver.execute(_BEGIN[synced], prepare=False)
        yield connection


def _is_readable(socket: int) -> bool:
    """Whether the socket is readable, as it is once the server has closed an idle connection."""
    with _Selector() as selector:
        selector.register(socket, selectors.EVENT_READ)
        return bool(selector.select(0))
