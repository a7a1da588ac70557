"""The ledger as the layers above see it."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice
from typing import Any, TypeVar

from sqlalchemy import Connection, bindparam, func, select

from onceward.base.errors import LedgerError, NotFoundError
from onceward.base.serialization import encode
from onceward.ledger import blobs, privacy, schema
from onceward.ledger.blobs import Holdings
from onceward.ledger.commit import Committer, RunTransaction, VersionConflict, backed_off, insert_facts
from onceward.ledger.database import Database, Prepared
from onceward.ledger.facts import Journal
from onceward.ledger.kv import first_time
from onceward.ledger.outbox import Item, OutboxHandler
from onceward.ledger.rows import RunRow, Timeouts, is_run_id, load_state, read_row
from onceward.ledger.senders import Senders
from onceward.state.decide import ENDED
from onceward.state.derive import Transition, advance
from onceward.state.facts import Content, Fact
from onceward.state.run import replace

_POLL = 0.05

_runs = schema.runs.c

T = TypeVar("T")


class Waiters:
    """Those who wait for runs. A commit in this process wakes them; for others they poll, 20 times a second in all."""

    def __init__(self) -> None:
        self._waiting: list[tuple[str, Callable[[], object]]] = []

    def wake(self, run_id: str) -> None:
        for awaited, wake in self._waiting.copy():
            if awaited == run_id:
                with suppress(RuntimeError):  # Its event loop has been closed.
                    wake()

    @contextmanager
    def on(self, run_id: str) -> Iterator[Callable[[float], None]]:
        """Yields a function that pauses until it is worth looking again, for at most so many seconds."""
        event = threading.Event()

        def pause(longest: float) -> None:
            event.wait(min(next(intervals), longest))
            event.clear()

        with self._listening(run_id, event.set) as intervals:
            yield pause

    @contextmanager
    def on_loop(self, run_id: str) -> Iterator[Callable[[float], Awaitable[None]]]:
        """As `on`, for the running event loop."""
        event, loop = asyncio.Event(), asyncio.get_running_loop()

        async def pause(longest: float) -> None:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(next(intervals), longest)):
                    await event.wait()
            event.clear()

        with self._listening(run_id, partial(loop.call_soon_threadsafe, event.set)) as intervals:
            yield pause

    @contextmanager
    def _listening(self, run_id: str, wake: Callable[[], object]) -> Iterator[Iterator[float]]:
        self._waiting.append((run_id, wake))
        try:
            yield (min(min(0.01 + 0.005 * n, _POLL) * len(self._waiting), 1) for n in count())
        finally:
            self._waiting.remove((run_id, wake))


@dataclass(frozen=True)
class NewRun:
    row: RunRow
    facts: Sequence[Fact]
    delay: float = 0
    """How long it may be queued before the sweep should worry."""
    delivery: str | None = None
    """The key of the delivery that starts it, so that a repeat of that is not taken for a message."""
    outbox_items: list[Item] = field(default_factory=list)
    """What its first commit put in the outbox."""


class Ledger:
    def __init__(self, database: Database, blob_store: blobs.Blobs, timeouts: Timeouts) -> None:
        self.database = database
        self.blobs = blob_store
        self.holdings = Holdings(database, blob_store)
        self.timeouts = timeouts
        self.outbox_handlers: list[OutboxHandler] = []
        self.journal = Journal(database, blob_store)
        self.waiters = Waiters()
        self.senders = Senders(database, timeouts.watchdog)
        self._select = Prepared(select(schema.runs, database.clock).where(_runs.id == bindparam("of_run")))
        locking = select(schema.runs, *database.idle_limit(timeouts.lease)).where(_runs.id == bindparam("of_run"))
        # The clock is read outside, so after any wait for the lock.
        self._select_locked = Prepared(select(locking.with_for_update().subquery(), database.clock))
        soonest = (select(func.min(each.c.due_at)).scalar_subquery() for each in (schema.runs, schema.outbox))
        self._select_soonest = Prepared(select(database.clock, *soonest))
        self._committer = Committer(database)

    def create(self, run: NewRun) -> RunRow:
        """Store a new run. Raises IntegrityError if its key is taken."""
        with self.database.write() as connection:
            return self.insert(connection, run, self.database.now(connection))

    def insert(self, connection: Connection, run: NewRun, now: float) -> RunRow:
        """Store a new run in the caller's transaction, which may be its parent's, since a new row locks nothing."""
        row = run.row
        row.created_at = now
        row.hops -= 1  # The first facts are the hop before the first step's.
        locked = RunTransaction(connection, row, now, self.journal, self.timeouts, self.outbox_handlers)
        locked.commit(run.facts, ends_hop=True)
        run.outbox_items.extend(locked.outbox_items)
        row.due_at = now + self.timeouts.grace + run.delay
        connection.execute(schema.runs.insert(), vars(row))
        insert_facts(connection, locked.unstored)
        if run.delivery:
            first_time(connection, row.tenant, row.id, run.delivery)
        return row

    @contextmanager
    def lock(self, run_id: str, tenant: str | None = None) -> Iterator[RunTransaction]:
        """One synced transaction on one run. Nothing slow belongs inside, nor any other use of the ledger."""
        with self.database.write() as connection:
            row, now = self._read(connection, self._select_locked, run_id, tenant)
            before = vars(row).copy()
            yield (run := RunTransaction(connection, row, now, self.journal, self.timeouts, self.outbox_handlers))
            self._write(run, before, connection)
        self._tell_waiters(run, before)

    def commit(self, run_id: str, change: Callable[[RunTransaction], T], last: RunTransaction | None = None) -> T:
        """A worker's `change`, first without the lock: on the row as `last` wrote it, or else as it is read.

        It may be called twice, and counts once. Without the lock, one that adds no fact does not wait for the disk.
        Should a crash of the database lose a lease, its worker fails the fence; and an intent syncs all before it.
        """
        row, now = (replace(last.row), self.time_since(last)) if last else self.row_and_time(run_id)
        before = vars(row).copy()
        with suppress(VersionConflict):
            state = last.state if last else None
            result = change(
                run := RunTransaction(None, row, now, self.journal, self.timeouts, self.outbox_handlers, state)
            )
            self._write(run, before, None)
            self._tell_waiters(run, before)
            return result
        with self.lock(run_id) as run:
            return change(run)

    def time_since(self, last: RunTransaction) -> float:
        """The database's time now, carried forward from that commit. It is never ahead."""
        return last.clock_offset + self.database.stopwatch() + self.database.skew

    def row(self, run_id: str, tenant: str | None = None) -> RunRow:
        return self.row_and_time(run_id, tenant)[0]

    def row_and_time(self, run_id: str, tenant: str | None = None) -> tuple[RunRow, float]:
        with self.database.read() as connection:
            return self._read(connection, self._select, run_id, tenant)

    def projected_state(self, run_id: str, tenant: str | None = None) -> tuple[RunRow, Transition]:
        """The run as it will stand once a worker has read its inbox and its timers."""
        row, now = self.row_and_time(run_id, tenant)
        if not row.unread:
            state = load_state(row.checkpoint) if row.status in ENDED else self.journal.state(row)
            return row, advance(state, (), (), now)
        with self.lock(run_id) as run:
            return run.row, run.projected_state()

    def now(self) -> float:
        with self.database.read() as connection:
            return self.database.now(connection)

    def owner_of(self, run: RunRow) -> str | None:
        """The person to whom it is private, if it is."""
        with self.database.read() as connection:
            return privacy.owner_of(connection, run)

    def find_by_key(self, tenant: str, agents: Sequence[str], key_digest: str) -> RunRow | None:
        found = self._rows(_runs.tenant == tenant, _runs.agent.in_(agents), _runs.key_digest == key_digest)
        return min(found, key=lambda row: row.created_at, default=None)

    def rows(self, run_ids: Sequence[str]) -> dict[str, RunRow]:
        return {row.id: row for row in self._rows(_runs.id.in_(run_ids))}

    def count_unclaimed(self, agent: str, tenant: str | None) -> int:
        where = [
            _runs.due_at > 0,
            _runs.agent == agent,
            _runs.segment == 0,
            *([_runs.tenant == tenant] if tenant else []),
        ]
        with self.database.read() as connection:
            return connection.scalar(select(func.count()).where(*where)) or 0

    def every_run(self, tenant: str | None = None) -> Iterator[RunRow]:
        last, where = "", [] if tenant is None else [_runs.tenant == tenant]
        while page := self._rows(_runs.id > last, *where, order=(_runs.id,), limit=200):
            yield from page
            last = page[-1].id

    def leased(self) -> list[RunRow]:
        """The runs that are in the middle of a hop, or whose worker died in one."""
        return self._rows(_runs.due_at > 0, _runs.lease.is_not(None))

    def has_overdue(self) -> bool:
        """Whether a run or an outbox item is overdue. One cheap statement, as an idle engine asks 4 times a second."""
        with self.database.read() as connection:
            ((now, *soonest),) = self._select_soonest.run(connection, {}).fetchall()
        return any(each is not None and each <= now + self.database.skew for each in soonest)

    def take_overdue(self, limit: int, is_queued: Callable[[str], bool]) -> list[RunRow]:
        """Runs past their due time that nobody is advancing. Each is put off for longer than the last time."""
        now = self.now()
        due = select(_runs.id).where(_runs.due_at <= now, _runs.format <= schema.FORMAT).order_by(_runs.due_at)
        if not self.timeouts.one_machine:
            due = due.where(_runs.lease_until.is_(None) | (_runs.lease_until <= now)).limit(limit)
        with self.database.read() as connection:
            run_ids = connection.scalars(due).all()

        def put_off(run: RunTransaction) -> RunRow | None:
            if run.row.due_at is None or run.row.due_at > run.now or run.leased:
                return None
            run.row.offers += 1
            run.row.due_at = run.now + backed_off(self.timeouts.grace, run.row.offers)
            return run.row

        taken = (self.commit(run_id, put_off) for run_id in run_ids if not is_queued(run_id))
        return list(islice(filter(None, taken), limit))

    def store(self, tenant: str, value: Any) -> Content:
        return blobs.store(self.blobs, tenant, value)

    def store_result(self, tenant: str, value: Any) -> Content:
        """As `store`, for a write's result. While the blob store is unreachable, the fact holds all of it."""
        try:
            return self.store(tenant, value)
        except LedgerError:
            return Content(value=value, size=len(encode(value)), preview=blobs.preview_of(value))

    def load(self, tenant: str, content: Content) -> Any:
        return blobs.load(self.blobs, tenant, content)

    def _write(self, run: RunTransaction, before: dict[str, Any], locked: Connection | None) -> None:
        written_at = self._committer.write(before, vars(run.row), run.unstored, run.now, locked)
        run.clock_offset = (written_at or run.now) - self.database.stopwatch() - self.database.skew

    def _tell_waiters(self, run: RunTransaction, before: dict[str, Any]) -> None:
        if run.row.status != "running" and vars(run.row) != before:
            self.waiters.wake(run.row.id)

    def _rows(self, *where: Any, order: Sequence[Any] = (), limit: int | None = None) -> list[RunRow]:
        with self.database.read() as connection:
            query = select(schema.runs).where(*where).order_by(*order).limit(limit)
            return [read_row(each) for each in connection.execute(query)]

    def _read(self, connection: Connection, query: Prepared, run_id: str, tenant: str | None) -> tuple[RunRow, float]:
        found = query.run(connection, {"of_run": run_id}).fetchall() if is_run_id(run_id) else None
        if not found or tenant not in (None, (row := read_row(found[0])).tenant):
            raise NotFoundError(f"There is no run {run_id!r:.80}.", hint="`onceward runs` lists them.")
        if row.format > schema.FORMAT:
            raise LedgerError(f"{run_id} is in format {row.format}, which needs a newer Onceward. Upgrade this one.")
        return row, found[0][-1] + self.database.skew
