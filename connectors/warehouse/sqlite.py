"""A SQLite file, opened so that a statement can read it and do nothing else."""

import re
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from connectors.warehouse.database import Rows, capped
from connectors.warehouse.errors import RefusedQueryError, TimeLimitError, WarehouseError
from connectors.warehouse.settings import QueryLimits
from connectors.warehouse.tables import Column, ForeignKey, Table

# A read-only file still allows ATTACH and VACUUM INTO, which reach other files. The authorizer does not.
_ALLOWED = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
_COMMENT = re.compile(r"""^\s*["`\[]?(\w+)(?:[^'\n]|'[^'\n]*')*?--\s*(.*?)\s*$""", re.MULTILINE)
_LEAST_LENGTH = 1_000_000


class Sqlite:
    dialect = "sqlite"
    explain = "EXPLAIN QUERY PLAN"

    def __init__(self, path: Path) -> None:
        self._path = path.expanduser().absolute()

    def tables(self) -> list[Table]:
        listing = "SELECT name, sql FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
        tables = {}
        with self._opened(timeout=5) as db:
            for name, sql in db.execute(listing).fetchall():
                with suppress(sqlite3.OperationalError):  # A view of what is gone, or a table of a missing extension.
                    tables[name.casefold()] = _table(db, name, sql or "")
        return [replace(each, links=tuple(_resolved(each.links, tables))) for each in tables.values()]

    def read(self, sql: str, limits: QueryLimits) -> Rows:
        deadline = time.monotonic() + limits.seconds
        with self._opened(timeout=limits.seconds) as db:
            # Their first use declares a table, which the authorizer would take for a write.
            db.execute("SELECT 1 FROM json_each('[]'), json_tree('[]')")
            db.set_authorizer(_authorize)
            db.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
            db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, max(limits.bytes, _LEAST_LENGTH))
            try:
                cursor = db.execute(sql)
                return capped([each[0] for each in cursor.description or ()], cursor, limits)
            except sqlite3.Error as error:
                if time.monotonic() > deadline:
                    raise TimeLimitError(limits.seconds) from None
                raise RefusedQueryError(f"SQLite refused the query: {str(error).rstrip('.')}.") from None

    @contextmanager
    def _opened(self, timeout: float) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(f"{self._path.as_uri()}?mode=ro", uri=True, timeout=timeout)) as db:
                db.text_factory = lambda data: data.decode(errors="replace")
                yield db
        except sqlite3.Error as error:
            raise WarehouseError(f"{self._path} cannot be read as a SQLite database: {error}.") from None


def _authorize(action: int, first: str | None, second: str | None, *place: str | None) -> int:
    return sqlite3.SQLITE_OK if action in _ALLOWED and second != "load_extension" else sqlite3.SQLITE_DENY


def _table(db: sqlite3.Connection, name: str, sql: str) -> Table:
    """Describe a table. A comment on the first line of its CREATE is the table's, and later ones are columns'."""
    head, _, body = sql.partition("\n")
    comments = {column.casefold(): text for column, text in _COMMENT.findall(body)}
    columns = db.execute("SELECT name, type, pk FROM pragma_table_xinfo(?) WHERE hidden != 1", [name]).fetchall()
    keys = [tuple(column for column, _, place in columns if place)]
    for (index,) in db.execute('SELECT name FROM pragma_index_list(?) WHERE "unique" AND NOT partial', [name]):
        keys.append(tuple(column for (column,) in db.execute("SELECT name FROM pragma_index_info(?)", [index])))
    references = db.execute('SELECT id, "table", "from", "to" FROM pragma_foreign_key_list(?) ORDER BY id, seq', [name])
    links = []
    for (_, target), parts in groupby(references, lambda row: row[:2]):
        *_, own, other = zip(*parts, strict=True)
        links.append(ForeignKey(own, target, other))
    return Table(
        "",
        name,
        tuple(Column(column, type, comments.get(column.casefold(), "")) for column, type, _ in columns),
        head.partition("--")[2].strip(),
        tuple(dict.fromkeys(key for key in keys if key and all(key))),
        tuple(links),
    )


def _resolved(links: tuple[ForeignKey, ...], tables: dict[str, Table]) -> Iterator[ForeignKey]:
    """Resolve foreign keys, which may spell their table in another case and omit the primary key's columns."""
    for link in links:
        if (target := tables.get(link.table.casefold())) and (all(link.to) or target.keys):
            yield ForeignKey(link.columns, target.name, link.to if all(link.to) else target.keys[0])
