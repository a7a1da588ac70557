"""What a commit has to tell others. An item is written with its cause, and stays until it is delivered."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from sqlalchemy import Connection, delete, select, tuple_, update

from onceward.base.serialization import decode, encode
from onceward.ledger import schema
from onceward.ledger.processes import is_dead, this_process
from onceward.ledger.rows import RunRow, Timeouts
from onceward.state.facts import Fact
from onceward.state.run import State

SIGNAL = "letter"

_outbox = schema.outbox.c


@dataclass(frozen=True)
class Item:
    id: int
    tenant: str
    run_id: str
    kind: str
    body: Any
    created_at: float
    attempts: int = 0


@dataclass(frozen=True)
class Change:
    """One commit. Its facts are numbered from `before.seq + 1`."""

    run: RunRow
    before: State
    facts: Sequence[Fact]
    after: State
    now: float


@dataclass(frozen=True)
class Notice:
    body: Any
    """JSON. Ids rather than content, where the outbox handler can read the rest from the ledger."""
    not_before: float = 0


class OutboxHandler(Protocol):
    """Delivers a run's notices to one receiver: at least once, and in order for each run."""

    kind: str

    def notices(self, change: Change) -> Iterable[Notice]:
        """Called inside the commit: it must be quick, do no I/O and not raise."""

    def deliver(self, item: Item) -> None:
        """Any exception has the item tried again, with back-off. `TryLater` says when."""


def add(connection: Connection, tenant: str, queue: str, kind: str, notice: Notice, now: float, grace: float) -> Item:
    """Add an item to a queue, which is a run's id or another name under which items keep their order."""
    row: dict[str, Any] = {"tenant": tenant, "run_id": queue, "kind": kind, "body": encode(notice.body)}
    row |= {"created_at": now, "not_before": notice.not_before, "held_until": 0, "attempts": 0}
    row["due_at"] = max(now + grace, notice.not_before)
    number = connection.execute(schema.outbox.insert().returning(_outbox.id), row).scalar_one()
    return Item(number, tenant, queue, kind, notice.body, now)


def signal(to: str, fact: Fact) -> Notice:
    """Puts a fact in another run's inbox."""
    return Notice({"to": to, "kind": fact.kind, "fact": fact.model_dump(exclude_defaults=True)})


def overdue(connection: Connection, now: float, limit: int) -> list[Item]:
    query = select(schema.outbox).where(_outbox.due_at <= now).order_by(_outbox.due_at).limit(limit)
    return sorted(map(_read, connection.execute(query)), key=lambda item: item.id)


def coming(
    connection: Connection, before: float, queues: Sequence[tuple[str, str]] | None
) -> dict[tuple[str, str], float]:
    """When each queue of notices, of these or of all, can next be delivered from, if that is soon enough."""
    query = select(_outbox.run_id, _outbox.kind, _outbox.held_until, _outbox.due_at)
    query = query.where(_outbox.kind != SIGNAL, _outbox.due_at <= before).order_by(_outbox.due_at.desc())
    if queues is not None:
        query = query.where(tuple_(_outbox.run_id, _outbox.kind).in_(queues))
    rows = connection.execute(query).all()
    held: dict[tuple[str, str], float] = {}
    for row in rows:  # An item that is held, as after a failure, holds up its whole queue.
        held[row.run_id, row.kind] = max(row.held_until, held.get((row.run_id, row.kind), 0))
    return {(row.run_id, row.kind): max(row.due_at, held[row.run_id, row.kind]) for row in rows}


def postpone(connection: Connection, items: Sequence[Item], until: float) -> None:
    for item in items:  # One by one and in order, so that two sweeps cannot deadlock.
        connection.execute(update(schema.outbox).where(_outbox.id == item.id).values(due_at=until))


def take_next(
    connection: Connection, run_id: str, kind: str, now: float, until: float, timeouts: Timeouts
) -> Item | None:
    """The oldest item of a run for one outbox handler, held until `until`. None if someone else holds it."""
    queue = (_outbox.run_id == run_id) & (_outbox.kind == kind) & (_outbox.not_before <= now)
    row = connection.execute(select(schema.outbox).where(queue).order_by(_outbox.id).limit(1)).first()
    if row is None or (row.held_until > now and not (timeouts.one_machine and row.holder and is_dead(row.holder))):
        return None
    unchanged = (_outbox.id == row.id) & (_outbox.attempts == row.attempts)
    held = {
        "held_until": until,
        "holder": this_process(),
        "due_at": now + timeouts.patience,
        "attempts": row.attempts + 1,
    }
    taken = update(schema.outbox).where(unchanged).values(held)
    return _read(row) if connection.execute(taken).rowcount else None


def put_back(connection: Connection, item: Item, until: float) -> None:
    connection.execute(
        update(schema.outbox).where(_outbox.id == item.id).values(held_until=until, holder=None, due_at=until)
    )


def remove(connection: Connection, item: Item) -> bool:
    """Delete an item. False if someone else has delivered it."""
    return connection.execute(delete(schema.outbox).where(_outbox.id == item.id)).rowcount > 0


def _read(row: Any) -> Item:
    return Item(row.id, row.tenant, row.run_id, row.kind, decode(row.body), row.created_at, row.attempts)
