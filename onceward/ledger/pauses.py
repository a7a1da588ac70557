"""Pauses on writes. An intent reads them in its own transaction, so each comes wholly before it or wholly after."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from sqlalchemy import Connection, bindparam, case, delete, exists, select, text, update

from onceward.base.serialization import decode, encode, fingerprint
from onceward.ledger import outbox, schema
from onceward.ledger.database import Prepared, insert_new
from onceward.ledger.rows import RunRow
from onceward.state.decide import UNFINISHED
from onceward.state.facts import PauseLifted

ANY = "*"

_pauses, _waiters, _runs = schema.pauses.c, schema.pause_waiters.c, schema.runs.c
_select_for_intent = (
    select(schema.pauses)
    .where(_pauses.tenant.in_([ANY, bindparam("of_tenant")]), _pauses.run.in_(bindparam("of_runs", expanding=True)))
    .order_by(_pauses.at.desc())
)
# The locking clause gives the read a table lock that `lock` excludes. A plain one would be pg_dump's too.
_any = Prepared(select(exists(select(_pauses.id).with_for_update(read=True, key_share=True))))


@dataclass(frozen=True)
class Scope:
    """The writes that match every part."""

    tenant: str = ANY
    agent: str = ANY
    tool: str = ANY
    """A name, or a pattern such as `erp.*`."""
    run: str = ANY
    restored: bool = False
    """After a restore: the writes are not held, but treated as if they may have been sent already."""

    @property
    def id(self) -> str:
        return fingerprint(asdict(self))


@dataclass(frozen=True)
class PauseRow:
    scope: Scope
    actor: str | None
    reason: str | None
    since: float
    """When it was first set."""
    at: float
    """When it was last set."""


def lock(connection: Connection) -> None:
    """Wait for every intent that has read the table, and keep the next waiting. SQLite has one writer anyway."""
    if connection.dialect.name == "postgresql":
        connection.execute(text(f"LOCK TABLE {schema.pauses.name} IN EXCLUSIVE MODE"))


def put(connection: Connection, pause: PauseRow) -> None:
    said = {"actor": pause.actor, "reason": encode(pause.reason), "at": pause.at}
    if not insert_new(
        connection, schema.pauses, {"id": pause.scope.id, "since": pause.since, **asdict(pause.scope), **said}
    ):
        connection.execute(update(schema.pauses).where(_pauses.id == pause.scope.id).values(said))


def standing(connection: Connection, tenant: str | None = None) -> list[PauseRow]:
    """The pauses in force, oldest first. With `tenant`, only those that bear on it."""
    where = [] if tenant is None else [_pauses.tenant.in_([ANY, tenant])]
    return _read(connection.execute(select(schema.pauses).where(*where).order_by(_pauses.since, _pauses.id)).all())


def in_the_way(connection: Connection, run: RunRow, tools: Collection[str], agents: Sequence[str]) -> list[PauseRow]:
    """The pauses that match a write, latest first. With no pause anywhere this is one read of an empty table."""
    if not _any.run(connection, {}).fetchall()[0][0]:
        return []
    lineage = run.path.split("/")
    found = connection.execute(_select_for_intent, {"of_tenant": run.tenant, "of_runs": [ANY, run.family, *lineage]})
    pauses = [each for each in _read(found.all()) if any(fnmatchcase(name, each.scope.tool) for name in tools)]
    if run.parent_id and any(each.scope.agent not in (ANY, *agents) for each in pauses):
        agents = [*agents, *connection.scalars(select(_runs.agent).where(_runs.id.in_(lineage)))]
    return [each for each in pauses if each.scope.agent in (ANY, *agents)]


def wait_for(connection: Connection, pause: PauseRow, run: RunRow) -> None:
    insert_new(connection, schema.pause_waiters, {"pause_id": pause.scope.id, "run_id": run.id, "tenant": run.tenant})


def lift(connection: Connection, scope: Scope, actor: str | None, now: float, grace: float) -> list[outbox.Item]:
    """Delete a pause, and signal the runs that it held. The signals commit with it, so none can be lost."""
    connection.execute(delete(schema.pauses).where(_pauses.id == scope.id))
    waiters = connection.execute(
        delete(schema.pause_waiters).where(_waiters.pause_id == scope.id).returning(_waiters.tenant, _waiters.run_id)
    ).all()
    signal = PauseLifted(actor=actor)
    return [
        outbox.add(connection, tenant, run_id, outbox.SIGNAL, outbox.signal(run_id, signal), now, grace)
        for tenant, run_id in waiters
    ]


def narrow_to_open_runs(connection: Connection, pause: PauseRow) -> None:
    """Copy a restore's pause for each unfinished family, which may yet come to a write from before the restore."""
    # A scope has no end, so its calls count one by one.
    whole = case((_runs.family.startswith("run_", autoescape=True), _runs.family), else_=_runs.root_id)
    families = select(_runs.tenant, whole).where(_runs.status.in_(UNFINISHED)).distinct()
    for tenant, family in connection.execute(families).all():
        put(connection, replace(pause, scope=replace(pause.scope, tenant=tenant, run=family)))


def _read(rows: Sequence[Any]) -> list[PauseRow]:
    return [
        PauseRow(Scope(x.tenant, x.agent, x.tool, x.run, x.restored), x.actor, decode(x.reason), x.since, x.at)
        for x in rows
    ]
