"""Small keyed records: those that a front keeps, and schedule cursors."""

from typing import Any

from sqlalchemy import Connection, delete, select, update

from onceward.base.serialization import decode, encode, fingerprint
from onceward.ledger import schema
from onceward.ledger.database import Database, insert_new

_DELIVERY = "delivery"

_memos, _ticks = schema.memos.c, schema.ticks.c


def recall(connection: Connection, tenant: str, topic: str, key: Any, *, lock: bool = False) -> Any:
    """A memo's value, or None if there is none. `key` is any JSON value."""
    query = select(_memos.body).where(_is(tenant, topic, key))
    body = connection.scalar(query.with_for_update() if lock else query)
    return None if body is None else decode(body)


def remember(
    connection: Connection, tenant: str, topic: str, key: Any, value: Any, *, run_id: str | None, replace: bool = True
) -> bool:
    """Store a memo, and return whether it is new."""
    row = {"tenant": tenant, "topic": topic, "key": fingerprint(key), "run_id": run_id, "body": encode(value)}
    if not (new := insert_new(connection, schema.memos, row)) and replace:
        connection.execute(update(schema.memos).where(_is(tenant, topic, key)).values(run_id=run_id, body=row["body"]))
    return new


def first_time(connection: Connection, tenant: str, run_id: str, key: str) -> bool:
    """Record a delivery, and return whether it is new. It commits with the signal or start that carries `key`."""
    return remember(connection, tenant, _DELIVERY, [run_id, key], True, run_id=run_id, replace=False)


def was_delivered(connection: Connection, tenant: str, run_id: str, key: str) -> bool:
    return bool(recall(connection, tenant, _DELIVERY, [run_id, key]))


def forget_run(connection: Connection, run_id: str) -> None:
    """Delete a run's memos, except those that deduplicate its deliveries."""
    connection.execute(delete(schema.memos).where(_memos.run_id == run_id, _memos.topic != _DELIVERY))


def _is(tenant: str, topic: str, key: Any) -> Any:
    return (_memos.tenant == tenant) & (_memos.topic == topic) & (_memos.key == fingerprint(key))


def last_tick(database: Database, tenant: str, names: list[str], now: float) -> float:
    """The schedule's last tick, under its present name or a former one. A new schedule starts from now.

    The runs' keys stop repeats. This only says where to go on.
    """
    with database.read() as connection:
        query = select(_ticks.schedule, _ticks.at).where(_ticks.tenant == tenant, _ticks.schedule.in_(names))
        found: dict[str, float] = {row.schedule: row.at for row in connection.execute(query)}
    at = max(found.values(), default=now)
    if names[0] not in found:
        with database.write() as connection:
            is_new = insert_new(connection, schema.ticks, {"tenant": tenant, "schedule": names[0], "at": at})
        if not is_new:
            return last_tick(database, tenant, names, now)
    return at


def record_tick(database: Database, tenant: str, name: str, at: float) -> None:
    with database.write() as connection:
        earlier = (_ticks.tenant == tenant) & (_ticks.schedule == name) & (_ticks.at < at)
        connection.execute(update(schema.ticks).where(earlier).values(at=at))
