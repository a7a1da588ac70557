"""Brings the index up to the facts, and checks it against them."""

import logging
import math
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import Connection, Table, bindparam, delete, func, select, tuple_, update

from onceward.base.errors import LedgerError
from onceward.base.serialization import decode, encode
from onceward.ledger import schema
from onceward.ledger.facts import StoredFact
from onceward.ledger.index.rows import FAILED, EffectRow, Progress, RunRows, UsageRow, writes_named
from onceward.ledger.rows import RunRow, read_row
from onceward.ledger.store import Ledger

WRONG_INDEX = "The index of lists and searches is not what the facts add up to. `onceward verify --repair` rebuilds it."

_IN_PART = "%s is indexed only in part, after a %s. Unless the ledger was out of reach, run `onceward verify`."
_BATCH = 100
_SHORT_RUN = 200
"""Up to so many facts, a run is read again from its start, and its progress is not stored."""
_PASSES = 5
_ADVISORY_LOCK = 0x6F6E6366
_TICK = 5
_RECONCILE_EVERY = 3600

_runs, _index, _effects, _approvals = schema.runs.c, schema.run_index.c, schema.effects.c, schema.approvals.c
_progress = TypeAdapter(Progress)
_joined = schema.runs.outerjoin(schema.run_index, _index.run_id == _runs.id)
_is_current = (_index.head == _runs.head) & (_index.updated_at == _runs.updated_at) & (_index.status == _runs.status)
_set_request = update(schema.approvals).where(
    _approvals.run_id == bindparam("of_run"), _approvals.number == bindparam("of_number")
)

logger = logging.getLogger("onceward")


class Indexer:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._database = ledger.database
        self._next_tick = time.monotonic() + _TICK * ledger.timeouts.one_machine
        self._reconciled_at = -math.inf
        self._working = threading.Lock()
        self._warned: set[str] = set()

    def catch_up(self, tenant: str | None = None, seconds: float = math.inf) -> bool:
        """Index every run that was marked when this began. False if the time ran out first."""
        give_up_at, last, busy = time.monotonic() + seconds, ("", ""), list[str]()
        marked = select(_runs.tenant, _runs.id).select_from(_joined)
        # A run at work stays marked, so that its worker's row is never changed under it.
        marked = marked.where(schema.NEEDS_INDEXING, _runs.lease.is_(None) | _is_current.is_not(True))
        marked = marked.where(_runs.format <= schema.FORMAT).order_by(_runs.tenant, _runs.id).limit(_BATCH)
        while True:
            rest = (_runs.tenant == tenant, _runs.id > last[1]) if tenant else (tuple_(_runs.tenant, _runs.id) > last,)
            with self._database.read() as connection:
                found = connection.execute(marked.where(*rest)).all()
            if found:
                busy += self._index([each.id for each in found])
                last = found[-1].tenant, found[-1].id
            if len(found) < _BATCH:
                break
            if time.monotonic() > give_up_at:
                return False
        for attempt in range(_PASSES):
            if busy:
                time.sleep(0.005 * 2**attempt)
                busy = self._index(busy)
        return True

    def reconcile(self) -> None:
        """Mark the runs that an older version has changed since they were indexed. It knows nothing of marks."""
        missed = select(_runs.id).select_from(_joined).where(_runs.format < schema.FORMAT, ~_runs.needs_indexing)
        with self._database.read() as connection:
            run_ids = connection.scalars(missed.where(_is_current.is_not(True))).all()
        for run_id in run_ids:
            with self._ledger.lock(run_id) as run:
                run.row.needs_indexing = True
        self._reconciled_at = time.monotonic()

    def tick(self) -> None:
        """Index for a moment, so that readers find little to do. Rate-limited, as the local engine sweeps often."""
        if (now := time.monotonic()) < self._next_tick:
            return
        self._next_tick = now + _TICK
        if now > self._reconciled_at + _RECONCILE_EVERY:
            self.reconcile()
        self.catch_up(None, _TICK / 10 if self._ledger.timeouts.one_machine else _TICK)

    def rebuild(self, run: RunRow) -> None:
        with self._ledger.lock(run.id) as locked:
            locked.connection.execute(delete(schema.run_index).where(_index.run_id == run.id))
            locked.row.needs_indexing = True
        self._index([run.id])

    def audit(self, run: RunRow) -> Iterator[str]:
        """Compare a run's index rows with its facts, which must be sound. A run that is yet to be indexed passes."""
        stored = self._stored(run)
        if stored is None:
            return
        rows = RunRows(run)
        for entry in self._ledger.journal.entries(run):
            rows.add(entry)
        expected = [[rows.listed()], *(map(vars, each.values()) for each in (rows.effects, rows.usage))]
        expected.append([each | {"number": number} for number, each in rows.requests.items()])
        if not all(map(_same, expected, stored)) and self._stored(run) == stored:
            yield WRONG_INDEX

    def _stored(self, run: RunRow) -> list[list[dict[str, Any]]] | None:
        """The run's rows in each table, unless they are not meant to be those of `run` as it was read."""
        query = select(_runs.head, _runs.updated_at, _runs.needs_indexing, _is_current).select_from(_joined)
        with self._database.read() as connection:
            head, updated_at, is_marked, is_current = connection.execute(query.where(_runs.id == run.id)).one()
            is_behind = not is_current and (is_marked or run.format < schema.FORMAT)
            if is_behind or (head, updated_at) != (run.head, run.updated_at):
                return None
            tables = (schema.run_index, schema.effects, schema.usage, schema.approvals)
            return [[dict(row) for row in connection.execute(_of(each, run)).mappings()] for each in tables]

    def _index(self, run_ids: Sequence[str]) -> list[str]:
        """Index these runs. Returns those that were locked, or that another process indexed meanwhile."""
        query = select(schema.runs, _index.head, _index.progress).select_from(_joined).where(_runs.id.in_(run_ids))
        with self._working:
            with self._database.read() as connection:
                found = connection.execute(query).all()
            # Outside the transaction, since a large fact is read from the blob store.
            read = [(*self._read(read_row(each), each[-1]), each[-2]) for each in found]
            with self._database.write(synced=False) as connection:
                ready = self._lock(connection, {rows.run.id: (rows.run, head) for rows, *_, head in read})
                done = [(rows, resumed, whole) for rows, resumed, whole, _ in read if rows.run.id in ready]
                _store(connection, done)
                _total_trees(connection, [rows for rows, *_ in done])
                at_rest = [rows.run.id for rows, _, whole in done if whole and ready[rows.run.id]]
                connection.execute(update(schema.runs).where(_runs.id.in_(at_rest)).values(needs_indexing=False))
                # Another process may have indexed it and cleared its mark, before an outage cut this reading short.
                if partial := [rows.run.id for rows, _, whole in done if not whole]:
                    connection.execute(update(schema.runs).where(_runs.id.in_(partial)).values(needs_indexing=True))
        return [each for each in run_ids if each not in ready]

    def _read(self, run: RunRow, stored: bytes | None) -> tuple[RunRows, bool, bool]:
        """Its rows; whether they go on from those that are stored; and whether all its facts could be read."""
        progress = _load(stored, run)
        rows = RunRows(run, progress or Progress())
        try:
            entries: Iterable[StoredFact] = self._ledger.journal.entries(run, rows.progress.state.seq + 1)
            if progress:
                self._resume(rows, entries := list(entries))
            for entry in entries:
                rows.add(entry)
        except (LedgerError, LookupError, ValueError, TypeError) as error:  # One damaged run must not stop every list.
            if run.id not in self._warned:
                self._warned.add(run.id)
                logger.warning(_IN_PART, run.id, type(error).__name__)
            return rows, bool(progress), False
        return rows, bool(progress), True

    def _resume(self, rows: RunRows, entries: Sequence[StoredFact]) -> None:
        """Load the stored rows that these facts may change."""
        calls = {*rows.progress.state.calls, *(x for entry in entries for x in writes_named(rows.run, entry.fact))}
        with self._database.read() as connection:
            effects = connection.execute(_of(schema.effects, rows.run).where(_effects.call.in_(calls))).mappings()
            rows.effects = {each["call"]: EffectRow(**each) for each in effects}
            usage = connection.execute(_of(schema.usage, rows.run)).mappings()
            rows.usage = {each["day"]: UsageRow(**each) for each in usage}

    def _lock(self, connection: Connection, seen: dict[str, tuple[RunRow, bytes | None]]) -> dict[str, bool]:
        """The runs whose rows may be stored, each with whether it is at rest as it was read.

        The lock on a run keeps its erasure from coming between this look and the commit.
        """
        if not self._database.sqlite:
            connection.execute(select(func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
        columns = (_runs.id, _runs.erased_at, _runs.lease, _runs.head, _runs.updated_at, _index.head)
        query = select(*columns).select_from(_joined).where(_runs.id.in_(seen))
        ready = {}
        for run_id, erased_at, lease, head, updated_at, indexed in connection.execute(
            query.with_for_update(of=schema.runs, skip_locked=True)
        ):
            run, indexed_before = seen[run_id]
            if (erased_at, indexed) == (run.erased_at, indexed_before):
                ready[run_id] = lease is None and (head, updated_at) == (run.head, run.updated_at)
        return ready


def _of(table: Table, run: RunRow) -> Any:
    return select(table).where(table.c.run_id == run.id)


def _load(stored: bytes | None, run: RunRow) -> Progress | None:
    if stored is None or run.erased_at:
        return None
    written_by, progress = decode(stored)
    return _progress.validate_python(progress) if written_by == schema.FORMAT else None


def _store(connection: Connection, runs: Sequence[tuple[RunRows, bool, bool]]) -> None:
    for rows, resumed, _ in runs:
        if resumed and rows.effects:
            connection.execute(
                delete(schema.effects).where(_effects.run_id == rows.run.id, _effects.call.in_(rows.effects))
            )
    anew = [rows.run.id for rows, resumed, _ in runs if not resumed]
    connection.execute(delete(schema.effects).where(_effects.run_id.in_(anew)))
    for table in (schema.run_index, schema.usage):
        connection.execute(delete(table).where(table.c.run_id.in_([rows.run.id for rows, *_ in runs])))
    inserted = {
        schema.run_index: [_listed(rows, whole) for rows, _, whole in runs],
        schema.effects: [vars(each) for rows, *_ in runs for each in rows.effects.values()],
        schema.usage: [vars(each) for rows, *_ in runs for each in rows.usage.values()],
    }
    for table, values in inserted.items():
        if values:
            connection.execute(table.insert(), values)
    requests = [
        columns | {"of_run": rows.run.id, "of_number": number}
        for rows, *_ in runs
        for number, columns in rows.requests.items()
    ]
    if requests:
        connection.execute(_set_request, requests)


def _listed(rows: RunRows, whole: bool) -> dict[str, Any]:
    own, kept = rows.listed(), None
    if whole and rows.run.seq > _SHORT_RUN:
        kept = encode([schema.FORMAT, _progress.dump_python(rows.progress, exclude_defaults=True)])
    totals = {"unresolved": own["own_unresolved"], "failed": own["own_failed"], "failed_children": 0}
    return own | totals | {"dollars": rows.run.dollars or 0, "progress": kept} | ({} if whole else {"head": b""})


def _total_trees(connection: Connection, indexed: Sequence[RunRows]) -> None:
    """A run's row counts what its descendants cost, and what went wrong in them."""
    roots = {each.run.root_id for each in indexed if each.run.parent_id or each.progress.state.children_started}
    if not roots:
        return
    names = ("unresolved", "failed", "failed_children", "dollars")
    own = (_runs.id, _runs.path, _index.status, _index.own_unresolved, _index.own_failed, _runs.dollars)
    query = select(*own, *(_index[name] for name in names)).where(_index.run_id == _runs.id, _runs.root_id.in_(roots))
    members = connection.execute(query.order_by(_runs.id)).all()
    totals: dict[str, list[float]] = defaultdict(lambda: [0, 0, 0, 0])
    for run_id, path, status, unresolved, failed, dollars, *_ in members:
        for each in path.split("/"):
            added = (unresolved, failed, status in FAILED and each != run_id, dollars or 0)
            totals[each] = [total + more for total, more in zip(totals[each], added, strict=True)]
    changed = [
        dict(zip(names, totals[each.id], strict=True)) | {"of_run": each.id}
        for each in members
        if totals[each.id] != list(each[len(own) :])
    ]
    if changed:
        connection.execute(update(schema.run_index).where(_index.run_id == bindparam("of_run")), changed)


def _same(expected: Iterable[dict[str, Any]], stored: list[dict[str, Any]]) -> bool:
    def key(row: dict[str, Any]) -> Any:
        return row.get("call") or row.get("day") or row.get("number")

    wanted, found = ({key(row): row for row in rows} for rows in (expected, stored))
    return wanted.keys() == found.keys() and all(row.items() <= found[at].items() for at, row in wanted.items())
