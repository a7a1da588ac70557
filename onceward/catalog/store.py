"""What the catalog keeps in the ledger: listings and usage."""

from collections.abc import Collection
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, delete, func, select, update

from onceward.base.serialization import decode, encode, fingerprint
from onceward.ledger import schema
from onceward.ledger.database import Database, Prepared, insert_new

EVERY_TENANT = "*"

USES_KEPT = 2000
"""How many of the latest uses are kept for each tenant."""

_listings = schema.listings.c
_uses = schema.tool_uses.c


class ListingStatus(NamedTuple):
    tenant: str
    source: str
    version: str | None = None
    """None until the source has answered once."""
    due: bool = True
    error: str | None = None


def statuses(database: Database, sources: Collection[str], tenant: str) -> list[ListingStatus]:
    """Return the status of each of these listings that `tenant` sees."""
    if not sources:
        return []
    values = {f"source_{index}": each for index, each in enumerate(sources)} | {"own": tenant, "every": EVERY_TENANT}
    with database.read() as connection:
        rows = _statuses(database.clock, len(sources)).run(connection, values)
        return [
            ListingStatus(owner, source, version, due_at <= now + database.skew, error and decode(error))
            for owner, source, version, due_at, now, error in rows.fetchall()
        ]


@lru_cache(256)  # It runs several times for each call.
def _statuses(clock: ColumnElement[float], sources: int) -> Prepared:
    query = select(_listings.tenant, _listings.source, _listings.version, _listings.due_at, clock, _listings.error)
    named = _listings.source.in_([bindparam(f"source_{index}") for index in range(sources)])
    return Prepared(query.where(named, _listings.tenant.in_([bindparam("own"), bindparam("every")])))


def load_listing(database: Database, tenant: str, source: str) -> Any:
    with database.read() as connection:
        body = connection.scalar(select(_listings.body).where(_listing_of(tenant, source)))
    return body and decode(body)


def claim(database: Database, tenant: str, source: str, seconds: float) -> bool:
    """Claim a due listing for `seconds`. Only one of the processes that try gets True."""
    with database.write() as connection:
        now = _ensure(database, connection, tenant, source)
        taking = update(schema.listings).where(_listing_of(tenant, source), _listings.due_at <= now)
        return connection.execute(taking.values(due_at=now + seconds)).rowcount > 0


def release(database: Database, tenant: str, source: str) -> None:
    """Give up a claim, so that the listing is due again at once."""
    with database.write() as connection:
        connection.execute(update(schema.listings).where(_listing_of(tenant, source)).values(due_at=0))


def save(database: Database, tenant: str, source: str, body: Any, *, asked_at: float, due_in: float) -> None:
    """Store a listing, unless one that was requested later is already stored."""
    version, data = fingerprint(body), encode(body)
    with database.write() as connection:
        now = _ensure(database, connection, tenant, source)
        row = update(schema.listings).where(_listing_of(tenant, source), _listings.asked_at <= asked_at)
        connection.execute(row.values(asked_at=asked_at, due_at=now + due_in, error=None))
        connection.execute(row.where(_listings.version.is_distinct_from(version)).values(version=version, body=data))


def save_failure(database: Database, tenant: str, source: str, error: str, due_in: float) -> None:
    """Record a failed attempt to list, and keep the last listing."""
    with database.write() as connection:
        now = _ensure(database, connection, tenant, source)
        row = update(schema.listings).where(_listing_of(tenant, source))
        connection.execute(row.values(due_at=now + due_in, error=encode(error)))


def _ensure(database: Database, connection: Connection, tenant: str, source: str) -> float:
    insert_new(connection, schema.listings, {"tenant": tenant, "source": source, "asked_at": 0, "due_at": 0})
    return database.now(connection)


def _listing_of(tenant: str, source: str) -> Any:
    return (_listings.tenant == tenant) & (_listings.source == source)


def record_use(database: Database, tenant: str, run_id: str, query: str, tool: str, vector: bytes | None) -> None:
    """Record that `tool` was used after `query`. A pair counts once, even if its hop runs twice."""
    key, theirs = fingerprint(query, tool), _uses.tenant == tenant
    with database.write() as connection:
        row = {"run_id": run_id, "at": database.now(connection), "body": encode([query, tool]), "vector": vector}
        if not insert_new(connection, schema.tool_uses, {"tenant": tenant, "key": key, **row}):
            connection.execute(update(schema.tool_uses).where(theirs, _uses.key == key).values(row))
            return
        oldest = select(_uses.key).where(theirs).order_by(_uses.at.desc()).offset(USES_KEPT).limit(10)
        connection.execute(delete(schema.tool_uses).where(theirs, _uses.key.in_(oldest)))


def uses_version(database: Database, tenant: str) -> tuple[object, ...]:
    with database.read() as connection:
        return tuple(connection.execute(select(func.count(), func.max(_uses.at)).where(_uses.tenant == tenant)).one())


def load_uses(database: Database, tenant: str) -> list[tuple[str, str, bytes | None]]:
    """Query, tool and the query's vector, oldest first."""
    with database.read() as connection:
        rows = connection.execute(select(_uses.body, _uses.vector).where(_uses.tenant == tenant).order_by(_uses.at))
        return [(*decode(row.body), row.vector) for row in rows]
