"""Moves the bills of an `erp.sqlite3`, where the first release kept them, into the shared database.

The server does so before it answers. `python -m connectors.erp.upgrade [FILE ...]` does it at once.
"""

import hashlib
import logging
import sqlite3
import sys
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from dotenv import load_dotenv
from sqlalchemy import URL, Connection, Table, select

from connectors.database import home, shared_url, transaction
from connectors.erp.database import (
    bill_id,
    bill_row,
    bills,
    create_tables,
    database_errors,
    exports,
    moved_files,
    tenant_lock,
)
from connectors.erp.errors import ErpError
from connectors.erp.records import PostedBill
from connectors.history import tenant_by_claim, tenants_by_key
from connectors.tenants import DEFAULT_TENANT

FILE = "erp.sqlite3"

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _LegacyBill:
    serial: int
    posted: PostedBill
    export_key: str | None


def move_bills(file: Path, url: URL) -> None:
    """Copy the file's bills to the database. Repeating it, even concurrently, adds only what is new."""
    if file.exists():
        state = file.stat()
        _move(file, url, (state.st_mtime_ns, state.st_size))


@lru_cache(maxsize=8)
def _move(file: Path, url: URL, state: object) -> None:
    """`state` is for the cache: during a rolling deploy the old code may still post to the file."""
    old_bills, old_exports = _read(file)
    keys = [each.posted.key for each in old_bills] + list(old_exports)
    digest = hashlib.sha256(repr(keys).encode()).hexdigest()
    with database_errors(url):
        create_tables(url)
        with transaction(url) as connection:
            if connection.scalar(select(moved_files).filter_by(digest=digest)):
                return
            owners = tenants_by_key(connection)
            for posted in (each.posted for each in old_bills if each.posted.key not in owners):
                owners[posted.key] = tenant_by_claim(connection, posted.bill) or DEFAULT_TENANT
        for tenant in sorted({owners[key] for key in keys if key in owners}):
            own = [each for each in old_bills if owners[each.posted.key] == tenant]
            # A bill that went out in another tenant's export never reached its owner's accounts, so it is still due.
            own_exports = {key: serial for key, serial in old_exports.items() if owners.get(key, tenant) == tenant}
            with transaction(url, lock=tenant_lock(tenant)) as connection:
                _add(connection, tenant, own, own_exports)
                connection.commit()
        with transaction(url, lock="erp") as connection:
            connection.execute(moved_files.delete().filter_by(digest=digest))
            connection.execute(moved_files.insert().values(digest=digest))
            connection.commit()


def _read(file: Path) -> tuple[list[_LegacyBill], dict[str, int]]:
    """The file's bills, and each export's serial by its key. Drafts are not moved: each posting is drafted anew."""
    try:
        # Not read-only, so that SQLite can roll back the journal of a worker that was killed.
        with closing(sqlite3.connect(f"{file.absolute().as_uri()}?mode=rw", uri=True, timeout=20)) as old:
            old.execute("BEGIN")
            if not old.execute("SELECT 1 FROM sqlite_master WHERE name = 'bills'").fetchone():
                return [], {}
            rows = old.execute(
                "SELECT b.id, b.record, x.key FROM bills b LEFT JOIN exports x ON b.id BETWEEN x.first AND x.last "
                "ORDER BY b.id"
            ).fetchall()
            serials = {key: int(name[2:]) for name, key in old.execute("SELECT id, key FROM exports ORDER BY id")}
        return [
            _LegacyBill(serial, PostedBill.model_validate_json(record), key) for serial, record, key in rows
        ], serials
    except (sqlite3.Error, ValueError) as error:
        raise ErpError(f"The bills in {file} cannot be read: {error}. Restore it from a backup.") from None


def _add(connection: Connection, tenant: str, old_bills: list[_LegacyBill], old_exports: Mapping[str, int]) -> None:
    export_serials, new = _serials(connection, exports, tenant, old_exports)
    for key in new:
        connection.execute(exports.insert().values(tenant=tenant, serial=export_serials[key], key=key))
    serials, new = _serials(connection, bills, tenant, {each.posted.key: each.serial for each in old_bills})
    for each in old_bills:
        key, document = each.posted.key, each.posted.bill.document
        if key in new:
            posted = each.posted.model_copy(update={"id": bill_id(serials[key])})
            row = bill_row(tenant, serials[key], posted)
            if posted.id != each.posted.id:
                _log.warning("%s of tenant %s is now %s, as its id was taken.", each.posted.id, tenant, posted.id)
            if first := connection.scalar(select(bills.c.serial).filter_by(tenant=tenant, document=document)):
                _log.warning("%s of tenant %s repeats %s. Check the accounts.", posted.id, tenant, bill_id(first))
                row["document"] = None
            connection.execute(bills.insert().values(row))
        if export := export_serials.get(each.export_key or ""):
            # By document: once either posting of it has gone to the accounts, no export may take it again.
            due = bills.update().filter_by(tenant=tenant, document=document, export=None)
            connection.execute(due.values(export=export))


def _serials(
    connection: Connection, table: Table, tenant: str, wanted: Mapping[str, int]
) -> tuple[dict[str, int], set[str]]:
    """The serial of each key, and which keys are new. Each worker's file counted from 1, so some serials are taken."""
    known = dict(connection.execute(select(table.c.key, table.c.serial).filter_by(tenant=tenant)).all())
    taken, new = set(known.values()), {key: serial for key, serial in wanted.items() if key not in known}
    last = max([0, *taken, *new.values()])
    clashing = [key for key, serial in new.items() if serial in taken]
    serials = known | new | {key: serial for serial, key in enumerate(clashing, last + 1)}
    return {key: serials[key] for key in wanted}, set(new)


def main(names: list[str]) -> None:
    load_dotenv(".env", encoding="utf-8-sig")
    for file in map(Path, names or [str(home() / FILE)]):
        if not file.is_file():
            sys.exit(f"There is no file {file}. Name the {FILE} to move.")
        try:
            move_bills(file, shared_url())
        except ErpError as error:
            sys.exit(str(error))
        print(f"The bills of {file} are in the shared database.")


if __name__ == "__main__":
    main(sys.argv[1:])
