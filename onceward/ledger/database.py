"""Connections, transactions and prepared statements, on SQLite and Postgres."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import (
    URL,
    ClauseElement,
    ColumnElement,
    Connection,
    Dialect,
    Engine,
    PoolProxiedConnection,
    Table,
    exc,
    literal_column,
    make_url,
    select,
)
from sqlalchemy.dialects import postgresql, sqlite

from onceward.base.errors import ConfigurationError, LedgerError
from onceward.base.extras import require_extra
from onceward.base.redaction import redact
from onceward.ledger import migrations, schema
from onceward.ledger.postgres import CLOCK, PLACE, open_postgres, transaction
from onceward.ledger.sqlite import begin, open_sqlite

T = TypeVar("T")

_migrating = threading.Lock()  # Alembic keeps its context in module globals.
_NO_LOCK = nullcontext()
_in_a_step: ContextVar[bool] = ContextVar("in_a_step", default=False)


class Prepared:
    """A statement that every hop runs. SQLAlchemy writes it once, and it then goes straight to the driver.

    SQLAlchemy's own way to execute costs several times what the database does. No column is converted.
    """

    def __init__(self, statement: ClauseElement) -> None:
        self._statement = statement
        self._compiled: dict[tuple[str, ...], tuple[str, Sequence[str] | None]] = {}

    def run(self, connection: "Connection | DriverConnection", values: Mapping[str, Any]) -> Any:
        """The driver's cursor. An insert or an update sets the columns that `values` names."""
        form = (connection.dialect.name, *values)
        if form not in self._compiled:
            compiled: Any = self._statement.compile(dialect=connection.dialect, column_keys=list(values))
            self._compiled[form] = str(compiled), compiled.positiontup
        text, order = self._compiled[form]
        driver: Any = connection.connection.dbapi_connection
        if order is None:
            return driver.execute(text, values, prepare=True)
        return driver.execute(text, [values[name] for name in order])


class DriverConnection(NamedTuple):
    """A raw connection from the pool, for prepared statements alone."""

    connection: PoolProxiedConnection
    dialect: Dialect


@contextmanager
def low_priority() -> Iterator[None]:
    """Writes made inside let others go first, so that a person's request does not queue behind every busy run."""
    token = _in_a_step.set(True)
    try:
        yield
    finally:
        _in_a_step.reset(token)


class Database:
    """Connects, and migrates if need be, on first use."""

    def __init__(self, url: str) -> None:
        self.url = _parse(url)
        self.sqlite = self.url.get_backend_name() == "sqlite"
        self.skew = 0.0
        """Added to the database's clock, so that a test can let three days pass."""
        self.stopwatch: Callable[[], float] = time.monotonic
        """Carries that clock forward between transactions."""
        self.first_version = ""
        """The schema's version as this process found it."""
        self.clock: ColumnElement[float] = literal_column("onceward_now()") if self.sqlite else CLOCK
        self._select_now = select(self.clock)
        self.opened: Callable[[], None] = lambda: None
        """Called once, on first use, and outside any transaction."""
        self._identity = ""
        self._engine: Engine | None = None
        self._opening = threading.Lock()
        # SQLite has one writer, and makes the others poll. Queueing them here is quicker and fair.
        self._writer, self._steps = threading.Lock(), threading.Lock()
        self._writing: Connection | None = None

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """A connection with no transaction: each statement sees what is committed when it runs."""
        with self._translated(), self._open().connect() as connection:
            yield connection

    @contextmanager
    def write(self, *, synced: bool = True) -> Iterator[Connection]:
        """A transaction. Its commit waits for the disk, whatever the server's settings, unless `synced` is false."""
        with self._translated(), self._transaction(self._open(), synced) as connection:
            yield connection

    def write_directly(self, statements: Callable[[Connection | DriverConnection], T], *, synced: bool) -> T:
        """A cheaper `write`. On Postgres there is no transaction, so it must be a single statement."""
        try:
            engine = self._open()
            if not self.sqlite:
                with closing(engine.raw_connection()) as pooled:
                    return statements(DriverConnection(pooled, engine.dialect))
            with self._steps if _in_a_step.get() else _NO_LOCK, self._writer:
                connection = self._writers_connection(engine)
                driver: Any = connection.connection.dbapi_connection
                with driver:
                    begin(connection.connection, synced)
                    return statements(connection)
        except Exception:
            with self._translated():
                raise

    @property
    def identity(self) -> str:
        """An id that differs between any two ledgers, except that a copy of a SQLite file has its original's."""
        self._open()
        return self._identity

    def now(self, connection: Connection) -> float:
        return float(connection.execute(self._select_now).scalar_one()) + self.skew

    def idle_limit(self, seconds: float) -> list[ColumnElement[Any]]:
        """Columns whose selection sets how soon Postgres ends this transaction, if its worker freezes or is cut off."""
        milliseconds = min(max(round(seconds * 1000), 1000), 2**31 - 1)
        limit = f"set_config('idle_in_transaction_session_timeout', '{milliseconds}', true)"
        return [] if self.sqlite else [literal_column(limit).label("idle_limit")]

    def unsynced(self) -> list[ColumnElement[str]]:
        """Columns whose selection has Postgres commit this transaction without waiting for its disk."""
        return [] if self.sqlite else [literal_column("set_config('synchronous_commit', 'off', true)")]

    def compact(self) -> None:
        """Rewrite a SQLite file, so that nothing deleted lingers in a free page or the log. Postgres has its vacuum."""
        if self.sqlite:
            with self._writer, self.read() as connection:
                connection.exec_driver_sql("VACUUM")
                if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]:
                    raise LedgerError("The rows are gone, but a long read keeps them in SQLite's log. Run it again.")

    def close(self) -> None:
        with self._writer:
            if self._writing is not None:
                self._writing.close()
                self._writing = None
        if self._engine is not None:
            self._engine.dispose()

    def _writers_connection(self, engine: Engine) -> Connection:
        """SQLite's one connection for writes. A write through any other would empty its page cache."""
        if self._writing is None:
            self._writing = engine.connect()
        return self._writing

    @contextmanager
    def _transaction(self, engine: Engine, synced: bool = True) -> Iterator[Connection]:
        if not self.sqlite:
            with transaction(engine, synced) as connection:
                yield connection
            return
        with (
            self._steps if _in_a_step.get() else _NO_LOCK,
            self._writer,
            self._writers_connection(engine).begin() as begun,
        ):
            begin(begun.connection.connection, synced)
            yield begun.connection

    @property
    def _driver_error(self) -> Any:
        """What a prepared statement raises."""
        return self.url.get_dialect().import_dbapi().Error

    def _open(self) -> Engine:
        if self._engine is None:
            first = False
            with self._opening:
                if self._engine is None:
                    engine = open_sqlite(self.url) if self.sqlite else open_postgres(self.url)
                    with engine.connect() as connection:
                        self.first_version = migrations.version(connection)
                    # A newer schema will do: in a rolling deploy, old code runs on it.
                    if self.first_version < migrations.HEAD:
                        with _migrating, self._transaction(engine) as connection:
                            migrations.upgrade(connection)
                    self._identity = self._identify(engine)
                    self._engine, first = engine, True
            if first:
                self.opened()
        return self._engine

    def _identify(self, engine: Engine) -> str:
        memo = {"tenant": "", "topic": "ledger", "key": "id"}
        query = select(schema.memos.c.body, literal_column("''") if self.sqlite else PLACE).filter_by(**memo)
        with engine.connect() as connection:
            found = connection.execute(query).first()
        if found is None:
            with self._transaction(engine) as connection:
                insert_new(connection, schema.memos, memo | {"body": f'"{secrets.token_hex(16)}"'.encode()})
                found = connection.execute(query).one()
        return f"{found[0].decode()} {found[1]}"

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except exc.IntegrityError:
            raise
        except Exception as error:
            if not isinstance(error, exc.DBAPIError | exc.TimeoutError | self._driver_error):
                raise
            cause = redact(" ".join(str(getattr(error, "orig", error)).split()), 500)
            where = self.url.set(query={}).render_as_string(hide_password=True)
            raise LedgerError(f"The ledger at {where} failed: {cause}. Check ONCEWARD_DATABASE_URL.") from error


def insert_new(connection: Connection, table: Table, row: dict[str, Any]) -> bool:
    """Insert a row. Returns False, and raises nothing, if the key is taken."""
    insert = sqlite.insert if connection.dialect.name == "sqlite" else postgresql.insert
    statement = insert(table).on_conflict_do_nothing().returning(table.c.tenant)
    return connection.execute(statement, row).first() is not None


def _parse(text: str) -> URL:
    remedy = "Use sqlite:///PATH or postgresql://USER@HOST/DATABASE."
    try:
        url = make_url(text)
    except (exc.ArgumentError, ValueError):
        raise ConfigurationError(f"The database URL cannot be read. {remedy}") from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        require_extra("psycopg", "postgres", "A ledger on Postgres")
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() != "sqlite":
        raise ConfigurationError(f"The ledger does not run on {url.get_backend_name()!r}. {remedy}")
    if url.database in (None, "", ":memory:"):
        raise ConfigurationError(f"A ledger in memory would forget what was paid. {remedy}")
    return url.set(drivername="sqlite", database=str(Path(str(url.database)).absolute()))
