"""Grants to connectors, the runs that wait for them, their audit trail, and OAuth states. Secrets arrive encrypted."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection, Table, delete, select, update

from onceward.base.serialization import decode, encode, fingerprint
from onceward.ledger import outbox, schema
from onceward.ledger.database import Database, insert_new
from onceward.state.facts import Reconnected

GrantStatus = Literal["connected", "dead", "missing"]
EventKind = Literal["connected", "disconnected", "used", "refreshed", "refresh_failed", "died", "reencrypted"]

KEEP_ALIVE = "keep-alive"
LIFETIME = 600
"""How long an OAuth state is valid, in seconds."""

_LONGEST_LOCK = 30
_grants, _events, _oauth_states = schema.grants.c, schema.grant_events.c, schema.handshakes.c


@dataclass(frozen=True)
class GrantEvent:
    """An entry in the audit trail of a grant."""

    id: int
    at: datetime
    connector: str
    actor: str | None
    """Whose grant; None for the tenant's."""
    kind: EventKind
    by: str | None
    """A call's id, or a person."""
    detail: str


def add_event(
    connection: Connection, slot: tuple[str, str, str], now: float, kind: EventKind, by: str | None, detail: str
) -> None:
    row = dict(zip(("tenant", "connector", "actor"), slot, strict=True))
    connection.execute(
        schema.grant_events.insert(), {**row, "at": now, "kind": kind, "source": by, "detail": encode(detail)}
    )


def event_page(
    connection: Connection, tenant: str, connector: str, actor: str | None, before: int | None, limit: int
) -> list[GrantEvent]:
    """A page of a connector's audit trail, newest first."""
    query = select(schema.grant_events).where(_events.tenant == tenant, _events.connector == connector)
    if actor is not None:
        query = query.where(_events.actor == actor)
    if before is not None:
        query = query.where(_events.id < before)
    return [
        GrantEvent(
            row.id,
            datetime.fromtimestamp(round(row.at, 3), UTC),
            row.connector,
            row.actor or None,
            row.kind,
            row.source,
            decode(row.detail),
        )
        for row in connection.execute(query.order_by(_events.id.desc()).limit(limit))
    ]


class Slot(NamedTuple):
    """The key of a grant."""

    tenant: str
    connector: str
    actor: str
    """Empty for the grant that a whole tenant shares."""


@dataclass
class Grant:
    tenant: str
    connector: str
    actor: str
    status: GrantStatus = "missing"
    version: int = 0
    """Counts the changes of its secrets. What was learned of one version is never applied to another."""
    sealed: bytes | None = None
    account: str | None = None
    reason: str | None = None
    connected_by: str | None = None
    renewed_at: float | None = None
    stale_at: float | None = None
    expires_at: float | None = None
    keep_alive_at: float | None = None
    lease: str | None = None
    lease_holder: str | None = None
    lease_until: float | None = None

    @property
    def slot(self) -> Slot:
        return Slot(self.tenant, self.connector, self.actor)

    def release_lease(self) -> None:
        self.lease = self.lease_holder = self.lease_until = None


@dataclass
class LockedGrant:
    """Changes to `row` are written when the transaction ends."""

    connection: Connection
    row: Grant
    now: float

    def record(self, kind: EventKind, source: str | None, detail: str = "") -> None:
        add_event(self.connection, self.row.slot, self.now, kind, source, detail)

    def add_waiter(self, run_id: str) -> None:
        insert_new(self.connection, schema.grant_waiters, self.row.slot._asdict() | {"run_id": run_id})

    def wake_waiters(self, actor: str | None) -> list[outbox.Item]:
        """Signal the runs that wait. The signals commit with the grant, so the sweep delivers them after a crash."""
        waiters, fact = schema.grant_waiters, Reconnected(connector=self.row.connector, actor=actor)
        taken = delete(waiters).where(_is(waiters, self.row.slot)).returning(waiters.c.run_id)
        return [
            outbox.add(self.connection, self.row.tenant, run, outbox.SIGNAL, outbox.signal(run, fact), self.now, 0)
            for run in sorted(self.connection.scalars(taken))
        ]


class Grants:
    def __init__(self, database: Database) -> None:
        self.database = database

    def read(self, slot: Slot) -> tuple[Grant, float]:
        """The grant, and the time."""
        with self.database.read() as connection:
            row = connection.execute(select(schema.grants).where(_is(schema.grants, slot))).first()
            return _read(row) if row else Grant(*slot), self.database.now(connection)

    @contextmanager
    def lock(self, slot: Slot) -> Iterator[LockedGrant]:
        """One transaction on one grant. Nothing slow belongs inside, least of all a request to the issuer."""
        with self.database.write() as connection:
            insert_new(connection, schema.grants, vars(Grant(*slot)))  # A missing grant needs a row to lock.
            query = select(schema.grants, *self.database.idle_limit(_LONGEST_LOCK)).where(_is(schema.grants, slot))
            row = _read(connection.execute(query.with_for_update()).one())
            before = vars(row).copy()
            yield LockedGrant(connection, row, self.database.now(connection))
            if changed := {name: value for name, value in vars(row).items() if value != before[name]}:
                connection.execute(update(schema.grants).where(_is(schema.grants, slot)).values(changed))

    def listed(self, tenant: str | None) -> list[Grant]:
        query = select(schema.grants).order_by(_grants.tenant, _grants.connector, _grants.actor)
        with self.database.read() as connection:
            return list(map(_read, connection.execute(query.where(_grants.tenant == tenant) if tenant else query)))

    def awaited(self) -> list[Slot]:
        """The grants that some run waits for."""
        waiters = schema.grant_waiters.c
        with self.database.read() as connection:
            query = select(waiters.tenant, waiters.connector, waiters.actor).distinct()
            return [Slot(*row) for row in connection.execute(query)]

    def waiters(self, slot: Slot, limit: int) -> list[str]:
        """The ids of runs that have asked to be woken when it is connected. Some may have been stopped since."""
        query = select(schema.grant_waiters.c.run_id).where(_is(schema.grant_waiters, slot)).limit(limit)
        with self.database.read() as connection:
            return list(connection.scalars(query))

    def record_use(self, slot: Slot, source: str | None, detail: str) -> None:
        with self.database.write() as connection:
            add_event(connection, slot, self.database.now(connection), "used", source, detail)

    def queue_idle(self, connectors: list[str], again_after: float, limit: int = 100) -> None:
        """Put each grant that is due to be kept alive in the outbox, in a queue of its own."""
        with self.database.read() as connection:
            due = _grants.keep_alive_at <= self.database.now(connection)
            query = select(schema.grants).where(due, _grants.connector.in_(connectors)).limit(limit)
            idle = list(map(_read, connection.execute(query)))
        for seen in idle:
            with self.lock(seen.slot) as grant:
                if grant.row.keep_alive_at == seen.keep_alive_at:
                    grant.row.keep_alive_at = grant.now + again_after
                    queue = f"grant_{fingerprint(*seen.slot)}"
                    notice = outbox.Notice({"slot": list(seen.slot), "version": seen.version})
                    outbox.add(grant.connection, seen.tenant, queue, KEEP_ALIVE, notice, grant.now, 0)


def _is(table: Table, slot: Slot) -> Any:
    return (table.c.tenant == slot.tenant) & (table.c.connector == slot.connector) & (table.c.actor == slot.actor)


def _read(row: Any) -> Grant:
    return Grant(**{name: getattr(row, name) for name in _grants.keys()})  # noqa: SIM118


# Authorizations that a person has begun and not finished. Each is found by its `state`, once.


def save_oauth_state(database: Database, state: str, tenant: str, actor: str, connector: str, sealed: bytes) -> None:
    with database.write() as connection:
        now = database.now(connection)
        connection.execute(delete(schema.handshakes).where(_oauth_states.expires_at <= now))
        row = {"digest": fingerprint(state), "tenant": tenant, "actor": actor, "connector": connector}
        connection.execute(schema.handshakes.insert(), {**row, "sealed": sealed, "expires_at": now + LIFETIME})


def connector_of_oauth_state(database: Database, state: str, tenant: str, actor: str) -> str | None:
    with database.read() as connection:
        name: str | None = connection.scalar(select(_oauth_states.connector).where(_begun_by(state, tenant, actor)))
    return name


def take_oauth_state(database: Database, state: str, tenant: str, actor: str) -> tuple[str, bytes] | None:
    """Use up a state, and return its connector and sealed data. Only the person who began it can."""
    with database.write() as connection:
        taken = delete(schema.handshakes).where(
            _begun_by(state, tenant, actor), _oauth_states.expires_at > database.now(connection)
        )
        row = connection.execute(taken.returning(_oauth_states.connector, _oauth_states.sealed)).first()
    return (row.connector, row.sealed) if row else None


def _begun_by(state: str, tenant: str, actor: str) -> Any:
    c = _oauth_states
    return (c.digest == fingerprint(state)) & (c.tenant == tenant) & (c.actor == actor)
