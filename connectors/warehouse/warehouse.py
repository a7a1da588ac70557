"""One user's warehouse: the tables that they may read, the team's agreed queries, and the database."""

import re
import sqlite3
import threading
import time
import uuid
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from pathlib import Path

from connectors.warehouse import settings
from connectors.warehouse.database import WarehouseDatabase
from connectors.warehouse.dbt import read_dbt
from connectors.warehouse.errors import WarehouseError
from connectors.warehouse.search import TableSearch
from connectors.warehouse.settings import Sources
from connectors.warehouse.sqlite import Sqlite
from connectors.warehouse.tables import documented
from onceward import ConfigurationError
from onceward.catalog import EmbeddingError, Entry, Hit, index_of

MAX_DEFINITION_BYTES = 100_000
_HEAD = re.compile(r"(?:\s*--[^\n]*|\s*/\*.*?\*/)*", re.DOTALL)

FRESH_SECONDS = 300


@dataclass(frozen=True)
class Definition:
    name: str
    meaning: str
    sql: str


def read_definitions(paths: Iterable[Path]) -> list[Definition]:
    """Read the agreed queries. Each path is a file, or a folder of `.sql` files."""
    return [
        _read_definition(file, file.name if file == path else file.relative_to(path).as_posix())
        for path in paths
        for file in ([path] if path.is_file() else sorted(path.rglob("*.[sS][qQ][lL]")))
        if not file.name.startswith(".")
    ]


def _read_definition(file: Path, name: str) -> Definition:
    try:
        if file.stat().st_size > MAX_DEFINITION_BYTES:
            raise WarehouseError(f"{file} is over {MAX_DEFINITION_BYTES:,} bytes. Move it out of the definitions.")
        text = file.read_text("utf-8-sig")
    except OSError as error:
        raise WarehouseError(f"{file} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise WarehouseError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    sql = _HEAD.sub("", text, count=1)
    meaning = re.sub(r"(?m)^\s*--+|/\*|\*/", " ", text.removesuffix(sql))
    return Definition(name.rpartition(".")[0] or name, " ".join(meaning.split()), sql.strip())


class Warehouse:
    def __init__(self, sources: Sources) -> None:
        self.opened_at = time.monotonic()
        self.notes: list[str] = []
        if sources.is_example:
            self.notes.append(f"This is the example, an invented coffee roaster. Name yours in {settings.DATABASE}.")
            agreed = sources.definitions or (settings.EXAMPLE / "definitions",)
            sources = replace(sources, database=str(example_database(sources.home)), definitions=agreed)
        self._sources = sources
        self._database = _database_at(sources.database) if sources.database else None
        models = [table for path in sources.dbt for table in read_dbt(path)]
        self.tables = documented(self._database.tables(), models) if self._database else models
        self._definitions = {each.name: each for each in read_definitions(sources.definitions)}
        self._agreed = index_of(Entry(each.name, each.meaning) for each in self._definitions.values())
        self.dialect = self._database.dialect if self._database else None
        if not self._database:
            self.notes.append(f"These come from dbt alone. To query them, set {settings.DATABASE}.")

    @property
    def database(self) -> WarehouseDatabase:
        if self._database is None:
            raise WarehouseError(f"There are dbt models but no database to query. Set {settings.DATABASE}.")
        return self._database

    def search(self, question: str, limit: int) -> list[Hit]:
        return self._search.search(question, limit)

    def definitions(self, question: str) -> list[Definition]:
        hits = self._agreed.search(question, 3)
        return [self._definitions[hit.name] for hit in hits if hit.score >= hits[0].score / 2]

    @cached_property
    def _search(self) -> TableSearch:
        if embedder := self._sources.embedder:
            # Keyed by the tables' names: each login sees different tables, and its URL holds a password.
            whose = sha256(ascii(sorted({each.full_name for each in self.tables})).encode()).hexdigest()[:16]
            try:
                return TableSearch(self.tables, embedder, self._sources.home / "table-vectors" / f"{whose}.json")
            except (EmbeddingError, ConfigurationError) as error:
                self.notes.append(f"Search went by words alone, because of {settings.EMBEDDER}: {error}")
        return TableSearch(self.tables)


_open: dict[Sources, Warehouse] = {}
_lock = threading.Lock()


def open_warehouse(sources: Sources) -> Warehouse:
    """Open a warehouse, cached for five minutes. The database enforces rights, so a change to them applies at once."""
    with _lock:
        for stale in [key for key, each in _open.items() if each.opened_at < time.monotonic() - FRESH_SECONDS]:
            del _open[stale]
        found = _open.get(sources)
    if found is None:
        found = Warehouse(sources)  # Outside the lock, so that one slow database holds up no other.
        with _lock:
            _open[sources] = found
    return found


def _database_at(address: str) -> WarehouseDatabase:
    scheme, is_url, rest = address.partition("://")
    if is_url and scheme.lower().partition("+")[0] in ("postgres", "postgresql"):
        from connectors.warehouse.postgres import Postgres

        return Postgres(address)
    if is_url and scheme.lower() == "sqlite":
        return Sqlite(Path(rest.removeprefix("/")))
    if is_url or re.search(r"password\s*=|..:.*@", address):  # As a path, an error would quote its password.
        raise WarehouseError(f"{settings.DATABASE} must be a SQLite file's path, or postgresql://USER@HOST/DATABASE.")
    return Sqlite(Path(address))


def example_database(home: Path) -> Path:
    try:
        script = (settings.EXAMPLE / "roastery.sql").read_text(encoding="utf-8")
        path = home / f"roastery-{sha256(script.encode()).hexdigest()[:8]}.sqlite3"
        if not path.exists():
            home.mkdir(parents=True, exist_ok=True)
            draft = path.with_name(f".{uuid.uuid4().hex}")
            with closing(sqlite3.connect(draft)) as db:
                db.executescript(f"BEGIN; {script} COMMIT;")
            draft.replace(path)
    except (OSError, sqlite3.Error) as error:
        raise WarehouseError(
            f"The example cannot be built ({error}). Name a database in {settings.DATABASE}."
        ) from None
    return path
