"""Facts as rows: append-only, numbered without gaps, and hash-chained."""

import hashlib
import os
import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

from sqlalchemy import bindparam, select

from onceward.base.errors import LedgerError
from onceward.base.serialization import decode, encode
from onceward.ledger import schema
from onceward.ledger.blobs import Blobs
from onceward.ledger.database import Database, Prepared
from onceward.ledger.rows import RunRow, load_state, read_row
from onceward.state.apply import apply
from onceward.state.facts import KINDS, Fact
from onceward.state.run import State

_CACHED_FACTS = 4096
_LARGEST_CACHED = 8 * 1024
_LONGEST_CACHE_WALK = 64

_INLINE_BYTES = 64 * 1024
_PAGE = 200

_facts = schema.facts.c
_COLUMNS = _facts.keys()
_select = Prepared(
    select(schema.facts)
    .where(_facts.run_id == bindparam("run_id"), _facts.seq.between(bindparam("first"), bindparam("last")))
    .order_by(_facts.seq)
)


class StoredFact(NamedTuple):
    seq: int
    hop: int
    at: float
    fact: Fact
    hash: bytes


def dump_fact(fact: Fact) -> bytes:
    return encode(fact.model_dump(exclude_defaults=True))


def load_fact(kind: str, version: int, body: bytes) -> Fact:
    if kind not in KINDS or version > KINDS[kind].version:
        raise LedgerError(f"A newer Onceward wrote the fact {kind!r} (version {version}). Upgrade to read this run.")
    return KINDS[kind].model_validate(decode(body))


def link(previous: bytes, row: Any, body: bytes) -> bytes:
    """The chain runs over a salted digest of the body, so a body can be erased and the rest still be checked."""
    digest = hashlib.sha256(row["salt"] + body).digest()
    heading = (
        f"{row['tenant']} {row['run_id']} {row['seq']} {row['hop']} {row['at']:.3f} {row['kind']} {row['version']}"
    )
    return hashlib.sha256(previous + digest + heading.encode()).digest()


class FactCache:
    """What this process wrote last, so that a hop need not read back what the one before it appended.

    Facts are found by following the hash chain down from a run row's head. So what was rolled back, or lost in a
    restore, is never found, and nothing has to be invalidated.
    """

    def __init__(self) -> None:
        self._by_hash: OrderedDict[bytes, tuple[StoredFact, bytes]] = OrderedDict()
        self._lock = threading.Lock()

    def add(self, stored: StoredFact, previous: bytes) -> None:
        with self._lock:
            self._by_hash[stored.hash] = stored, previous
            if len(self._by_hash) > _CACHED_FACTS:
                self._by_hash.popitem(last=False)

    def find(self, run: RunRow, first: int, last: int | None) -> list[StoredFact] | None:
        """The facts from `first` to `last`, or None unless all of them are cached."""
        if run.seq - first > _LONGEST_CACHE_WALK:
            return None
        found, head = [], run.head
        for seq in range(run.seq, first - 1, -1):
            if (kept := self._by_hash.get(head)) is None:
                return None
            stored, head = kept
            if last is None or seq <= last:
                found.append(stored)
        return found[::-1]


class Journal:
    def __init__(self, database: Database, blobs: Blobs) -> None:
        self._database = database
        self._blobs = blobs
        self.cache = FactCache()

    def chain(self, run: RunRow, facts: Sequence[tuple[int, Fact]], now: float) -> list[dict[str, Any]]:
        """The rows that put each hop's fact after `run.seq`. It moves `run` on, and the caller stores them."""
        rows = []
        for hop, fact in facts:
            body = dump_fact(fact)
            blob = None
            if len(body) > _INLINE_BYTES:
                with suppress(LedgerError):  # The row can hold it too, and it may be a write's only result.
                    blob = self._blobs.put(run.tenant, body)
            run.seq += 1
            row = {
                "run_id": run.id,
                "seq": run.seq,
                "tenant": run.tenant,
                "hop": hop,
                "at": round(now, 3),
                "kind": fact.kind,
                "version": fact.version,
                "salt": os.urandom(16),
                "blob": blob,
                "body": None if blob else body,
            }
            previous = run.head
            row["hash"] = run.head = link(previous, row, body)
            if len(body) <= _LARGEST_CACHED:
                self.cache.add(StoredFact(run.seq, hop, round(now, 3), fact, run.head), previous)
            rows.append(row)
        return rows

    def rows(self, run: RunRow, first: int = 1, last: int | None = None) -> Iterator[tuple[Any, bytes]]:
        """Stored rows with their bodies, a page at a time. A fork's early ones are read from its origin."""
        last = run.seq if last is None else last
        if run.origin_id and first <= run.origin_seq:
            with self._database.read() as connection:
                origin = read_row(connection.execute(select(schema.runs).filter_by(id=run.origin_id)).one())
            yield from self.rows(origin, first, min(last, run.origin_seq))
            first = run.origin_seq + 1
        for start in range(first, last + 1, _PAGE):
            with self._database.read() as connection:
                bounds = {"run_id": run.id, "first": start, "last": min(last, start + _PAGE - 1)}
                page = [dict(zip(_COLUMNS, row, strict=True)) for row in _select.run(connection, bounds)]
            for row in page:
                yield row, self._blobs.get(run.tenant, row["blob"]) if row["blob"] else row["body"]

    def entries(
        self, run: RunRow, first: int = 1, last: int | None = None, *, warm: bool = False
    ) -> Iterator[StoredFact]:
        """The run's facts. `warm`, for hops, allows cached ones, which show no later damage or erasure."""
        if warm and (kept := self.cache.find(run, first, last)):
            yield from kept
            return
        for row, body in self.rows(run, first, last):
            try:
                fact = load_fact(row["kind"], row["version"], body)
            except (ValueError, TypeError, AttributeError):
                raise _damaged(run, row["seq"]) from None
            yield StoredFact(row["seq"], row["hop"], row["at"], fact, row["hash"])

    def state(self, run: RunRow) -> State:
        """The run's state. An older format's checkpoint lacks some of it, so such a run's facts are replayed."""
        return load_state(run.checkpoint) if run.format == schema.FORMAT else self.replay(run)

    def replay(self, run: RunRow) -> State:
        return reduce(apply, (entry.fact for entry in self.entries(run)), State())

    def fact(self, run: RunRow, seq: int, *, warm: bool = False) -> Any:
        for entry in self.entries(run, seq, seq, warm=warm):
            return entry.fact
        raise _damaged(run, seq)


def _damaged(run: RunRow, seq: int) -> LedgerError:
    return LedgerError(f"Fact {seq} of {run.id} is missing or damaged. Run `onceward verify`.")
