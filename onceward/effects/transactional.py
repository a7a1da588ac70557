"""Runs a tool in a transaction of the user's database, together with the row that says that it ran.

An attempt inserts its row last, just before it commits. To find out what became of an attempt, recovery inserts an
empty row under the same primary key. The database lets only one of the two in, so either the attempt has committed or
it never can. Nothing needs to be known about its worker, which may be frozen.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from sqlite3 import SQLITE_DENY, SQLITE_OK, SQLITE_TRANSACTION
from typing import Any

from sqlalchemy import Column, Connection, Engine, LargeBinary, MetaData, Table, Text, delete, event, select
from sqlalchemy import inspect as inspect_schema
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import DBAPIError, OperationalError, ProgrammingError, SQLAlchemyError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from sqlalchemy.schema import CreateIndex, CreateTable

from onceward.base.errors import InvalidInputError, LedgerError, OncewardError, is_transient
from onceward.base.redaction import scrub
from onceward.base.serialization import decode, encode, plain
from onceward.definitions.context import TRANSACTION, Context
from onceward.definitions.effects import NOT_DONE, ToolError, Transactional
from onceward.definitions.pending import Pending
from onceward.definitions.tool import AnyTool
from onceward.definitions.toolbox import SetupError
from onceward.effects.call import not_json
from onceward.ledger.rows import RunRow
from onceward.state.facts import IntentRecorded
from onceward.telemetry.errors import describe_error, report
from onceward.worker.runtime import Runtime

_LOCK_TIMEOUT = 5
_LONGEST_SETTING = 2**31 - 1

_attempts = Table(
    "onceward_attempts",
    MetaData(),
    Column("id", Text, primary_key=True),
    Column("run_id", Text, nullable=False, index=True),
    Column("idempotency_key", Text, unique=True),  # With the result, null for an attempt that must not commit.
    Column("result", LargeBinary),
)


class _Superseded(OncewardError):
    """This attempt was rolled back, but another may have committed. Recovery finds out."""


def transact(effect: Transactional, tool: AnyTool, ctx: Context, attempt: str, body: Callable[[], Any]) -> Any:
    """Run `body` and commit it with the attempt's row. Raises ToolError if it is certain that nothing was committed."""
    committing = False
    refused: list[ToolError] = []

    def refuse_commit(_: Connection) -> None:
        if not committing:
            refused.append(
                ToolError(f"{tool.name!r} called commit() on ctx.transaction. Remove that: returning commits.")
            )
            raise refused[-1]

    try:
        with _connect(effect.engine_in(ctx.deps)) as connection, _begin(connection):
            # So that the locks of a worker that is frozen, or cut off, do not outlast its time.
            _set_timeout(connection, "idle_in_transaction_session_timeout", tool.timeout)
            event.listen(connection, "commit", refuse_commit)
            ctx._scratch[TRANSACTION] = connection
            try:
                with _kept_open(connection):
                    result = _as_result(tool, ctx, body())
                    if refused:  # The tool caught it.
                        raise refused[0]
            except BaseException:
                # After a refused commit, SQLAlchemy no longer rolls back, and the pool's next user would commit it all.
                if not connection.invalidated:
                    connection.connection.rollback()
                raise
            finally:
                del ctx._scratch[TRANSACTION]
            if ctx.interrupted.is_set():
                raise ToolError("It was interrupted, and rolled back.", retry=True)
            if not _insert(connection, attempt, ctx.run_id, idempotency_key=ctx.idempotency_key, result=encode(result)):
                raise _Superseded("It was rolled back, because another attempt has taken its place.")
            committing = True
    except (ToolError, _Superseded):
        raise
    except (Exception, SystemExit) as error:
        if committing:
            raise
        # Among the operational errors are a busy file, a deadlock, a serialization failure and a lost connection.
        retry = is_transient(error) or isinstance(error, OperationalError | PoolTimeoutError)
        if not retry:
            report("The tool %s raised an exception.", tool.name, error=error, tool=tool.name, call=ctx.call_id)
        raise ToolError(f"It was rolled back: {describe_error(_cause(error))}", retry=retry) from None
    return result


def find_outcome(engine: Engine, run_id: str, key: str, attempt: str | None) -> Any:
    """The result that was committed under `key`, or NOT_DONE. Either way, `attempt` cannot commit afterwards."""
    query = select(_attempts.c.result).where(_attempts.c.idempotency_key == key)
    with _connect(engine) as connection:
        if attempt:
            with _begin(connection):
                _set_timeout(connection, "lock_timeout", _LOCK_TIMEOUT)
                _insert(connection, attempt, run_id)
        stored = connection.scalar(query)  # In a new transaction, whose snapshot has what the insert waited for.
    return NOT_DONE if stored is None else decode(stored)


def engines_of(runtime: Runtime, run: RunRow) -> set[Engine]:
    """The user's databases in which the run may have left a result."""
    sent = set()
    with suppress(LedgerError):  # A run that has lost a blob can still be erased.
        for entry in runtime.ledger.journal.entries(run, run.origin_seq + 1):
            if isinstance(entry.fact, IntentRecorded) and entry.fact.effect == "transactional":
                sent.add((entry.fact.tool, entry.fact.undoes))
    tools = (runtime.known_tool(run.agent, name, run.tenant, undoes) for name, undoes in sent)
    return {x.effect.engine_in(runtime.deps) for x in tools if x and isinstance(x.effect, Transactional)}


def erase_results(engine: Engine, run_id: str) -> None:
    """Delete a run's results. The empty rows stay, since they fence out a frozen worker that outlasts its run."""
    try:
        with _connect(engine) as connection, _begin(connection):
            connection.execute(delete(_attempts).where(_attempts.c.run_id == run_id, _attempts.c.result.is_not(None)))
    except (SQLAlchemyError, SetupError) as error:
        raise OncewardError(
            f"{run_id} was not erased, because its results could not be deleted from {_attempts.name} in "
            f"{engine.url}: {describe_error(_cause(error))}"
        ) from None


@contextmanager
def _connect(engine: Engine) -> Iterator[Connection]:
    with engine.connect() as connection:
        if getattr(connection.connection.dbapi_connection, "autocommit", None) is True:
            if engine.dialect.name == "sqlite":
                raise SetupError("Transactional cannot use SQLite with autocommit=True. Remove it from connect_args.")
            connection.execution_options(isolation_level="READ COMMITTED")  # Until it is back in the pool.
        _create_table(connection)
        yield connection


def _create_table(connection: Connection) -> None:
    """Create the table if it is missing. Look first, since even IF NOT EXISTS needs the right to create tables."""
    exists = inspect_schema(connection).has_table(_attempts.name, connection.schema_for_object(_attempts))
    connection.rollback()
    if exists:
        return
    try:
        with _begin(connection):
            if connection.dialect.name == "postgresql":  # Its IF NOT EXISTS does not hold against a concurrent one.
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock(hashtext('{_attempts.name}'))")
            connection.execute(CreateTable(_attempts, if_not_exists=True))
            for index in _attempts.indexes:
                connection.execute(CreateIndex(index, if_not_exists=True))
    except ProgrammingError as error:
        raise SetupError(
            f"The table {_attempts.name} could not be created: {describe_error(_cause(error))}. "
            "Create it as the docs of Transactional show."
        ) from None


@contextmanager
def _begin(connection: Connection) -> Iterator[None]:
    with connection.begin():
        driver: Any = connection.connection.dbapi_connection
        # Python's sqlite3 begins only at the first INSERT, UPDATE or DELETE. What came before would be outside.
        if connection.dialect.name == "sqlite" and not driver.in_transaction:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        yield


@contextmanager
def _kept_open(connection: Connection) -> Iterator[None]:
    """Make a COMMIT in the tool's own SQL fail, and raise afterwards if that SQL has rolled back."""
    driver: Any = connection.connection.dbapi_connection
    if connection.dialect.name == "postgresql":
        # A commit computes the rows of such a cursor, which fails and rolls back. A rollback drops it.
        connection.exec_driver_sql("DECLARE onceward_no_commit CURSOR WITH HOLD FOR SELECT 1 / (random() * 0)")
        yield
        connection.exec_driver_sql("CLOSE onceward_no_commit")
        return
    driver.set_authorizer(lambda action, *_: SQLITE_DENY if action == SQLITE_TRANSACTION else SQLITE_OK)
    try:
        yield
    finally:
        with suppress(driver.ProgrammingError):  # It has been closed.
            driver.set_authorizer(None)
    if not driver.in_transaction:
        raise ToolError("It was rolled back by a statement of the tool's own.")


def _set_timeout(connection: Connection, setting: str, seconds: float) -> None:
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql(f"SET LOCAL {setting} = {int(min(seconds * 1000 + 1, _LONGEST_SETTING))}")


def _insert(connection: Connection, attempt: str, run_id: str, **outcome: Any) -> bool:
    """False if the attempt has a row already, or another has committed under its key."""
    insert = (sqlite.insert if connection.dialect.name == "sqlite" else postgresql.insert)(_attempts)
    statement = insert.values(id=attempt, run_id=run_id, **outcome).on_conflict_do_nothing()
    return connection.scalar(statement.returning(_attempts.c.id)) is not None


def _as_result(tool: AnyTool, ctx: Context, value: Any) -> Any:
    if inspect.iscoroutine(value):
        value.close()
    if isinstance(value, Pending) or inspect.isawaitable(value):
        raise ToolError(f"It was rolled back: {tool.name!r} is Transactional, so it must return its result at once.")
    try:
        return scrub(plain(value), ctx.tenant)
    except InvalidInputError as error:
        raise ToolError(f"It was rolled back. {not_json(tool, error)}") from None


def _cause(error: BaseException) -> BaseException:
    """The driver's own error, without the statement and its parameters."""
    return error.orig if isinstance(error, DBAPIError) and error.orig else error
