"""Which call owns a write. A claim is taken with the intent, so two calls can never both send the same thing."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import starmap
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, case, literal_column, select, update
from sqlalchemy.dialects import postgresql, sqlite

from onceward.ledger import kv, queries, schema
from onceward.ledger.database import Prepared
from onceward.ledger.rows import RunRow

ClaimState = Literal["held", "done", "free"]


@dataclass(frozen=True)
class Claim:
    tenant: str
    key: str
    run_id: str
    call: int
    state: ClaimState
    at: float
    intent_seq: int
    result_seq: int | None
    waiters: str
    args_digest: str
    """Tells a repeat from a conflict once the intent has been erased."""


class LastWrite(NamedTuple):
    run_id: str
    asked_at: float
    sent_at: float


_LAST_WRITE = "last write"

_claims = schema.claims.c
_of_call = (_claims.run_id == bindparam("of_run")) & (_claims.call == bindparam("of_call"))
_by_key = (_claims.tenant == bindparam("of_tenant")) & (_claims.key == bindparam("of_key"))
_FREE: ColumnElement[str] = literal_column("'free'")
_settle = Prepared(update(schema.claims).where(_of_call).returning(_claims.waiters))
_wait = (
    update(schema.claims)
    .where(_by_key, _claims.state == "held")
    .values(waiters=_claims.waiters.concat(bindparam("waiter")))
)


@lru_cache(64)
def _find(keys: int) -> Prepared:
    among = _claims.key.in_([bindparam(f"key_{number}") for number in range(keys)])
    return Prepared(select(schema.claims).where(_claims.tenant == bindparam("tenant"), among, _claims.state != _FREE))


@lru_cache(64)
def _take(dialect: str, keys: int) -> Prepared:
    """Returns the keys that were free, or were this call's already."""
    shared: dict[str, Any] = {column.name: bindparam(f"new_{column.name}", type_=column.type) for column in _claims}
    rows: list[dict[str, Any]] = [shared | {"key": bindparam(f"key_{number}")} for number in range(keys)]
    statement = (sqlite.insert if dialect == "sqlite" else postgresql.insert)(schema.claims).values(rows)
    new = statement.excluded
    ours = (_claims.run_id == new.run_id) & (_claims.call == new.call)
    taken = {x.name: case((_claims.state == _FREE, new[x.name]), else_=x) for x in _claims if not x.primary_key}
    upsert = statement.on_conflict_do_update(
        index_elements=["tenant", "key"], set_=taken, where=(_claims.state == _FREE) | ours
    )
    return Prepared(upsert.returning(_claims.key))


class Taken(Exception):
    """Another call got there first. Raised to roll the transaction back."""


def conflicting(connection: Connection, run: RunRow, call: int, keys: Sequence[str]) -> list[Claim]:
    """The claims of other calls on these keys, in their order."""
    found = _find(len(keys)).run(connection, {"tenant": run.tenant} | _numbered(keys)).fetchall()
    others = (claim for claim in starmap(Claim, found) if (claim.run_id, claim.call) != (run.id, call))
    return sorted(others, key=lambda claim: keys.index(claim.key))


def take(connection: Connection, run: RunRow, call: int, keys: Sequence[str], args_digest: str, now: float) -> None:
    """For the intent that is about to be appended. In order, so that two calls cannot deadlock."""
    claim = {"tenant": run.tenant, "run_id": run.id, "call": call, "state": "held"}
    claim |= {"at": now, "intent_seq": run.seq + 1, "result_seq": None, "waiters": "", "args_digest": args_digest}
    wanted = sorted(set(keys))
    values = {f"new_{name}": value for name, value in claim.items()} | _numbered(wanted)
    if len(_take(connection.dialect.name, len(wanted)).run(connection, values).fetchall()) < len(wanted):
        raise Taken
    if run.is_in_scope:
        kv.remember(connection, run.tenant, _LAST_WRITE, run.family, [run.id, run.created_at, now], run_id=None)


def last_write(connection: Connection, run: RunRow) -> LastWrite | None:
    """The latest to be sent in the run's scope. One read, however long the scope's history."""
    found = kv.recall(connection, run.tenant, _LAST_WRITE, run.family)
    return LastWrite(*found) if found else None


def holds_any(connection: Connection, run_id: str, call: int) -> bool:
    """Whether the call has made its write, or may have."""
    query = select(_claims.key).where(_of_call, _claims.state != _FREE).limit(1)
    return connection.scalar(query, {"of_run": run_id, "of_call": call}) is not None


def _numbered(keys: Sequence[str]) -> dict[str, str]:
    return {f"key_{number}": key for number, key in enumerate(keys)}


def wait_for(connection: Connection, claim: Claim, run_id: str, call: int) -> bool:
    """Ask to be told when the claim settles. False if it already has."""
    where = {"of_tenant": claim.tenant, "of_key": claim.key}
    return connection.execute(_wait, where | {"waiter": f"{run_id}:{call} "}).rowcount > 0


def settle(connection: Connection, run_id: str, call: int, result_seq: int | None) -> set[tuple[str, int]]:
    """Keep a call's claims for good, or with no result free them. Returns the calls that were waiting."""
    settled = {"state": "free" if result_seq is None else "done", "result_seq": result_seq}
    found = _settle.run(connection, settled | {"of_run": run_id, "of_call": call}).fetchall()
    waiters = "".join(each for (each,) in found).split()
    return {(run, int(number)) for run, _, number in (each.partition(":") for each in waiters)}


def any_taken_after(connection: Connection, run_ids: Sequence[str], first: Claim) -> bool:
    """Whether these runs have made another write since that one, or may have."""
    other = (_claims.run_id != first.run_id) | (_claims.intent_seq > first.intent_seq)
    query = select(_claims.key).where(
        _claims.run_id.in_(run_ids), _claims.at >= first.at, _claims.state != "free", other
    )
    return connection.scalar(query.limit(1)) is not None


def dispatched(connection: Connection, run: RunRow, until: float, limit: int) -> list[tuple[str, int, ClaimState]]:
    """The latest writes of a run and its descendants that happened or may have, oldest first: run, intent, state."""
    tree = select(schema.runs.c.id).where(queries.within(run), schema.runs.c.erased_at.is_(None))
    query = (
        select(_claims.run_id, _claims.intent_seq, _claims.state, _claims.at)
        .where(_claims.run_id.in_(tree), _claims.state != "free", _claims.at <= until)
        .distinct()
        .order_by(_claims.at.desc())
        .limit(limit)
    )
    return [(row.run_id, row.intent_seq, row.state) for row in connection.execute(query)][::-1]
