"""A Postgres database, read in a read-only transaction that is never committed."""

import re
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import psycopg
from psycopg.types.string import TextLoader

from connectors.warehouse.database import Rows, capped
from connectors.warehouse.errors import RefusedQueryError, TimeLimitError, WarehouseError
from connectors.warehouse.settings import QueryLimits
from connectors.warehouse.tables import Column, ForeignKey, Table, full_name

# Python's dates cannot hold all of Postgres's, so everything else stays as the server spells it.
_NOT_TEXT = {"bool", "int2", "int4", "int8", "float4", "float8", "numeric"}
_LISTING_SECONDS = 60

# Read-only does not stop a function that reads or writes the server's files, runs a program or makes a slot.
_PRIVILEGED_ROLES = """
    SELECT rolname FROM pg_roles WHERE pg_has_role(session_user, oid, 'MEMBER') AND (
        rolsuper OR rolreplication OR rolname IN
        ('pg_read_server_files', 'pg_write_server_files', 'pg_execute_server_program', 'pg_signal_backend'))
"""
_COLUMNS = """
    SELECT c.oid, n.nspname, c.relname, obj_description(c.oid, 'pg_class'),
        a.attnum, a.attname, format_type(a.atttypid, a.atttypmod), col_description(c.oid, a.attnum)
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_attribute a ON a.attrelid = c.oid
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition AND a.attnum > 0 AND NOT a.attisdropped
        AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
        AND has_schema_privilege(n.oid, 'USAGE') AND has_column_privilege(c.oid, a.attnum, 'SELECT')
    ORDER BY c.oid, a.attnum
"""
_KEYS = """
    SELECT indrelid, (indkey::int2[])[0:indnkeyatts - 1] FROM pg_index
    WHERE indisunique AND indpred IS NULL ORDER BY NOT indisprimary
"""
_LINKS = "SELECT conrelid, conkey, confrelid, confkey FROM pg_constraint WHERE contype = 'f'"


class Postgres:
    dialect = "postgres"
    explain = "EXPLAIN"

    def __init__(self, url: str) -> None:
        self._url = re.sub(r"^postgres(ql)?(\+\w+)?:", "postgresql:", url, flags=re.IGNORECASE)

    def tables(self) -> list[Table]:
        with self._transaction(_LISTING_SECONDS) as db:
            listed, unique, foreign = (db.execute(each).fetchall() for each in (_COLUMNS, _KEYS, _LINKS))
        heads: dict[int, tuple[str, str, str]] = {}
        columns: defaultdict[int, dict[int, Column]] = defaultdict(dict)
        for id, schema, name, description, number, column, type, meaning in listed:
            heads[id] = schema, name, description or ""
            columns[id][number] = Column(column, type, meaning or "")

        def names(id: int, numbers: list[int]) -> tuple[str, ...]:
            return tuple(columns[id][each].name for each in numbers) if set(numbers) <= columns[id].keys() else ()

        keys, links = defaultdict(list), defaultdict(list)
        for id, numbers in unique:
            if key := names(id, numbers):
                keys[id].append(key)
        for id, numbers, target, its_numbers in foreign:
            if (own := names(id, numbers)) and (other := names(target, its_numbers)):
                links[id].append(ForeignKey(own, full_name(*heads[target][:2]), other))
        return [
            Table(schema, name, tuple(columns[id].values()), description, tuple(keys[id]), tuple(links[id]))
            for id, (schema, name, description) in heads.items()
        ]

    def read(self, sql: str, limits: QueryLimits) -> Rows:
        with self._transaction(limits.seconds) as db:
            for type in db.adapters.types:
                db.adapters.register_loader(type.array_oid, TextLoader)
                if type.name not in _NOT_TEXT:
                    db.adapters.register_loader(type.oid, TextLoader)
            # Either way the text is parsed as one statement, so that it cannot hold a COMMIT and go on.
            if sql.startswith(f"{self.explain} "):
                return capped(["plan"], db.execute(sql, prepare=True), limits)
            with db.cursor("result") as cursor:
                cursor.execute(sql)
                return capped([each.name for each in cursor.description or ()], cursor, limits)

    @contextmanager
    def _transaction(self, seconds: float) -> Iterator[psycopg.Connection[Any]]:
        with closing(self._connect()) as db, _cancelled_after(seconds, db):
            db.read_only = True
            try:
                db.execute(f"SET LOCAL statement_timeout = {max(round(seconds * 1000), 1)}")
                db.execute("SET LOCAL cursor_tuple_fraction = 1; SET LOCAL standard_conforming_strings = on")
                if db.execute(_PRIVILEGED_ROLES).fetchone():
                    raise WarehouseError(
                        f"The login {db.info.user!r} can act on the server itself, which a read-only transaction does "
                        "not prevent. Use a plain one: "
                        "CREATE ROLE analyst LOGIN PASSWORD '...' IN ROLE pg_read_all_data."
                    )
                yield db
            except psycopg.errors.QueryCanceled:
                raise TimeLimitError(seconds) from None
            except psycopg.Error as error:
                said = f"{error.diag.message_primary or error}. {error.diag.message_hint or ''}"
                raise RefusedQueryError(f"Postgres refused the query: {said}".strip()) from None

    def _connect(self) -> psycopg.Connection[Any]:
        try:
            # A password with a bare @ or / is misread as part of the host, which an error would then quote.
            if not re.fullmatch(r"postgresql://([^@/]*@)?[^@?]*(\?.*)?", self._url):
                raise psycopg.ProgrammingError
            return psycopg.connect(self._url, connect_timeout=10, client_encoding="utf8", application_name="analytics")
        except psycopg.ProgrammingError:
            raise WarehouseError(
                "The warehouse's URL cannot be read. Write postgresql://USER:PASSWORD@HOST/DATABASE, "
                "with any @, / or % in the password percent-encoded."
            ) from None
        except psycopg.Error as error:
            raise WarehouseError(f"The warehouse cannot be reached: {' '.join(str(error).split())}") from None


@contextmanager
def _cancelled_after(seconds: float, db: psycopg.Connection[Any]) -> Iterator[None]:
    """Cancel from the client: statement_timeout restarts at each fetch, and a query can lift it with set_config."""
    done = threading.Event()

    def watch() -> None:
        wait = seconds
        while not done.wait(wait):  # Repeated, since a cancel between two fetches does nothing.
            with suppress(psycopg.Error):
                db.cancel_safe(timeout=5)
            wait = 0.05

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
