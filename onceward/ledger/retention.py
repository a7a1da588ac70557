"""Erases runs, and deletes the blobs that nothing names."""

import logging
import re
import time
from collections import Counter
from collections.abc import Collection, Iterator

from sqlalchemy import Connection, delete, func, select, update

from onceward.base.errors import ConflictError, LedgerError
from onceward.base.serialization import encode
from onceward.ledger import kv, schema
from onceward.ledger.blobs import manifest_of, read_manifest
from onceward.ledger.commit import insert_facts
from onceward.ledger.facts import load_fact
from onceward.ledger.kv import recall, remember
from onceward.ledger.rows import RunRow, dump_state, load_state, read_row
from onceward.ledger.store import Ledger
from onceward.state.apply import apply
from onceward.state.decide import ENDED
from onceward.state.facts import RunErased
from onceward.state.run import State

BY_RUN = (
    *(schema.facts, schema.inbox, schema.outbox, schema.approvals, schema.drafts),
    *(schema.tool_uses, schema.grant_waiters, schema.pause_waiters),
    *(schema.run_index, schema.effects, schema.usage),
)
"""The tables that lose every row of the run. Its claims and its deliveries stay: they are digests, and stop repeats."""

_runs = schema.runs.c
_PAGE = 200


def ended_before(ledger: Ledger, tenant: str, cutoff: float) -> Iterator[RunRow]:
    """Runs without a parent that are not erased yet."""
    where = [_runs.tenant == tenant, _runs.status.in_(sorted(ENDED)), _runs.updated_at < cutoff]
    query = select(schema.runs).where(*where, _runs.parent_id.is_(None), _runs.erased_at.is_(None))
    last = ""
    while True:
        with ledger.database.read() as connection:
            page = [
                read_row(x) for x in connection.execute(query.where(_runs.id > last).order_by(_runs.id).limit(_PAGE))
            ]
        if not page:
            return
        yield from page
        last = page[-1].id


def check_finished(run: RunRow) -> None:
    if run.status not in ENDED:
        raise ConflictError(f"{run.id} has not ended, so it cannot be erased. Let it end, or cancel it.")
    if run.unread or run.lease:
        raise ConflictError(f"A worker has yet to record the end of {run.id}. Try again after `onceward sweep`.")
    if load_state(run.checkpoint).calls:
        raise ConflictError(
            f"{run.id} has a write whose outcome is unknown, and nobody could look into it once it is erased. "
            f"Resolve it first; see `onceward show {run.id}`."
        )


def erase(ledger: Ledger, seen: RunRow, actor: str | None, reason: str | None) -> None:
    """Erase a run. Its forks read its facts, so they must go first; a new fork needs this same lock."""
    with ledger.lock(seen.id) as run:
        row, connection = run.row, run.connection
        if row.erased_at is not None:
            return
        check_finished(row)
        forked = connection.scalar(select(_runs.id).where(_runs.origin_id == row.id, _runs.erased_at.is_(None)))
        if forked or row.seq != seen.seq:
            raise ConflictError(f"{row.id} was forked or written to while it was being erased. Try again.")
        assert run.state.ended
        fact = RunErased(
            status=run.state.ended,
            usage=run.state.usage,
            children=run.state.children_started,
            facts=row.seq,
            head=row.head.hex(),
            actor=actor,
            reason=reason,
        )
        for table in BY_RUN:
            connection.execute(delete(table).where(table.c.run_id == row.id, table.c.tenant == row.tenant))
        connection.execute(delete(schema.pauses).where(schema.pauses.c.run == row.id))
        kv.forget_run(connection, row.id)
        row.seq, row.origin_seq, row.head, row.due_at, row.erased_at = 0, 0, b"", None, run.now
        insert_facts(connection, ledger.journal.chain(row, [(0, fact)], run.now))
        row.checkpoint, row.needs_indexing = dump_state(apply(State(), fact)), True


def erase_mentions(connection: Connection, runs: list[RunRow]) -> None:
    """Erase what quotes these runs elsewhere: private replies in the outbox, and the addresses that they called."""
    outbox, events, stems = schema.outbox.c, schema.grant_events.c, {run.id[4:] for run in runs}
    theirs = (outbox.tenant == runs[0].tenant) & ~outbox.run_id.startswith("run_", autoescape=True)
    for number, body in connection.execute(select(outbox.id, outbox.body).where(theirs)).all():
        if any(stem.encode() in body for stem in stems):
            connection.execute(delete(schema.outbox).where(outbox.id == number))
    by_its_calls = (events.tenant == runs[0].tenant) & func.substr(events.source, len("call_") + 1, 16).in_(stems)
    connection.execute(update(schema.grant_events).where(by_its_calls).values(detail=encode("")))


ORPHAN_AGE = 86400
"""A blob is put before the fact that names it, but never this long before."""
_CLOCK_SLACK = 2
_FACTS_READ_AT_START = 10_000
# Anything that looks like a digest counts, so a new way of naming a blob cannot lose one.
_DIGEST = re.compile(rb"[0-9a-f]{64}")

logger = logging.getLogger("onceward")


def named_by(ledger: Ledger, run: RunRow, manifests: set[str]) -> Iterator[str]:
    """The digests that the run's own facts name. `manifests` collects those that have been read already."""
    for row, body in ledger.journal.rows(run, run.origin_seq + 1):
        if row["blob"]:
            yield row["blob"]
        if digests := _DIGEST.findall(body):
            yield from (each.decode() for each in digests)
            manifest = manifest_of(load_fact(row["kind"], row["version"], body))
            if manifest and manifest not in manifests:
                manifests.add(manifest)
                yield from (file.digest for file in read_manifest(ledger.blobs, run.tenant, manifest).values())


def register_ledger(ledger: Ledger) -> None:
    """Mark a ledger's blobs when it opens. One that is a copy, has moved or is older than marks has unmarked blobs.

    A large one only says so, and its next `collect` marks them.
    """
    try:
        facts = _register_with_store(ledger)
        for tenant in facts if sum(facts.values()) <= _FACTS_READ_AT_START else ():
            stored = {blob.digest for blob in ledger.blobs.list(tenant)}
            ledger.holdings.count(tenant, stored, set(_named(ledger, tenant)) if stored else ())
    except LedgerError as error:  # Runs that need no blob can go on.
        logger.warning("This ledger's blobs are not marked as its own yet. `onceward prune` does it. %s", error)


def collect(ledger: Ledger, tenant: str, freed: Collection[str], *, orphans: bool, sole: bool) -> tuple[int, int]:
    """Delete those of `freed` that nothing else names, and perhaps old orphans. `sole`: the store has no other ledger.

    Returns how many went, and how many must stay for now because somebody may be about to name them.
    """
    if not freed and not orphans:
        return 0, 0
    _register_with_store(ledger)
    holdings, horizon, long_ago = ledger.holdings, _horizon(ledger, tenant), time.time() - ORPHAN_AGE
    written = {blob.digest: blob.written_at for blob in ledger.blobs.list(tenant)}
    if sole:
        holdings.take_over(tenant, set(written))
    unnamed = {each for each, at in written.items() if each in freed or (orphans and at < long_ago)}
    if not unnamed and holdings.is_counted(tenant):
        return 0, 0
    named = set(_named(ledger, tenant))
    unnamed = (unnamed - named) & holdings.count(tenant, set(written), named.union(freed))
    others = holdings.others()
    done = Counter(holdings.release(tenant, x, horizon if x in freed else long_ago, others) for x in unnamed)
    if done["shared"]:
        logger.warning(
            "Blobs were kept for another ledger that may use the same store: %d. "
            "If there is none, run `onceward prune` once with ONCEWARD_SOLE_LEDGER=true.",
            done["shared"],
        )
    return done["deleted"], done["in use"]


def _register_with_store(ledger: Ledger) -> dict[str, int]:
    """Register with the store, once. Returns each tenant's number of facts whose blobs are yet to be marked."""
    holdings = ledger.holdings
    key = [holdings.name, None if holdings.at_home else ledger.blobs.place]
    with ledger.database.read() as connection:
        if recall(connection, "", "store", key):
            return {}
        by_tenant = select(_runs.tenant, func.sum(_runs.seq)).group_by(_runs.tenant)
        facts = {tenant: int(number) for tenant, number in connection.execute(by_tenant)}
    for tenant in facts:
        holdings.await_count(tenant)
    with ledger.database.write() as connection:
        remember(connection, "", "store", key, True, run_id=None)
    return facts


def _horizon(ledger: Ledger, tenant: str) -> float:
    """The time from which a blob may not be deleted: it is no erased run's, or its hop may not have committed."""
    now = time.time()
    time.sleep(ledger.blobs.tick)  # So that a hop which begins after the look at the leases dates its puts after now.
    with ledger.database.read() as connection:
        erased = select(func.max(_runs.updated_at)).where(_runs.tenant == tenant, _runs.erased_at.is_not(None))
        latest = connection.scalar(erased) or 0
    # By each run's last fact, since a signal moves `updated_at` in the middle of a hop.
    working = (row for row in ledger.leased() if row.tenant == tenant)
    hops_began = (last["at"] - _CLOCK_SLACK for row in working for last, _ in ledger.journal.rows(row, row.seq))
    return min(now, latest + _CLOCK_SLACK, *hops_began)


def _named(ledger: Ledger, tenant: str) -> Iterator[str]:
    """Every digest that the tenant names. Tables are read in the order that a signal travels, so none is missed."""
    for table in (schema.outbox, schema.inbox):
        with ledger.database.read() as connection:
            bodies = connection.scalars(select(table.c.body).where(table.c.tenant == tenant)).all()
        yield from (each.decode() for body in bodies for each in _DIGEST.findall(body))
    manifests: set[str] = set()
    for run in ledger.every_run(tenant):
        if run.erased_at is None:
            yield from named_by(ledger, run, manifests)
