"""Which call owns a write. A claim is taken with the intent, so two calls can never both send the same thing."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import starmap
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, bindparam, case, literal_column, or_, select, update
from sqlalchemy.dialects import postgresql, sqlite

from onceward.base.serialization import fingerprint
from onceward.ledger import kv, queries, schema
from onceward.ledger.database import Prepared
from onceward.ledger.rows import RunRow, split_call_id

ClaimState = Literal["held", "done", "free", "undone"]

_UNDO = "undo "
_MARKER = "m"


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
_UNDONE: ColumnElement[str] = literal_column("'undone'")
_available = (_claims.state == _FREE) | (_claims.state == _UNDONE)
_settle = Prepared(
    update(schema.claims).where(_of_call, _claims.state != _UNDONE).returning(_claims.key, _claims.waiters)
)
_undo = update(schema.claims).where(_of_call, _claims.state == "done").values(state="undone")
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
    taken = {x.name: case((_available, new[x.name]), else_=x) for x in _claims if not x.primary_key}
    upsert = statement.on_conflict_do_update(index_elements=["tenant", "key"], set_=taken, where=_available | ours)
    return Prepared(upsert.returning(_claims.key))


class Taken(Exception):
    """Another call has claimed one of the keys. Raised to roll the transaction back."""


def conflicting(connection: Connection, run: RunRow, call: int, keys: Sequence[str]) -> list[Claim]:
    """The claims of other calls on these keys, in their order. One that is undone can be taken."""
    found = _find(len(keys)).run(connection, {"tenant": run.tenant} | _numbered(keys)).fetchall()
    others = (claim for claim in starmap(Claim, found) if (claim.run_id, claim.call) != (run.id, call))
    return sorted(others, key=lambda claim: keys.index(claim.key))


def take(connection: Connection, run: RunRow, call: int, keys: Sequence[str], args_digest: str, now: float) -> None:
    """Claim the keys for the intent that is about to be appended. They are sorted, so that no two calls deadlock."""
    claim = {"tenant": run.tenant, "run_id": run.id, "call": call, "state": "held"}
    claim |= {"at": now, "intent_seq": run.seq + 1, "result_seq": None, "waiters": "", "args_digest": args_digest}
    wanted = sorted(set(keys))
    values = {f"new_{name}": value for name, value in claim.items()} | _numbered(wanted)
    if len(_take(connection.dialect.name, len(wanted)).run(connection, values).fetchall()) < len(wanted):
        raise Taken
    if run.is_in_scope:
        kv.remember(connection, run.tenant, _LAST_WRITE, run.family, [run.id, run.created_at, now], run_id=None)


def last_write(connection: Connection, run: RunRow) -> LastWrite | None:
    """The latest write that was sent in the run's scope. It is one read, however long the scope's history."""
    found = kv.recall(connection, run.tenant, _LAST_WRITE, run.family)
    return LastWrite(*found) if found else None


def holds_any(connection: Connection, run_id: str, call: int) -> bool:
    """Whether the call has made its write, or may have, and it is not undone."""
    query = select(_claims.key).where(_of_call, ~_available).limit(1)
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
    for key in (key for key, _ in found if result_seq is not None and key.startswith(_UNDO)):
        writer, write = split_call_id(key.removeprefix(_UNDO))
        connection.execute(_undo, {"of_run": writer, "of_call": write})
    waiters = "".join(each for _, each in found).split()
    return {(run, int(number)) for run, _, number in (each.partition(":") for each in waiters)}


def undo_key(write: str) -> str:
    """The key of the call that undoes `write`, a call id. Once that is done, the write's claims become undone."""
    return f"{_UNDO}{write}"


def marker(group: str, run_id: str, call: int) -> str:
    """A key that no other call wants, by which `marked` finds the call. `group` is a fingerprint."""
    return f"{_MARKER}{group}0{fingerprint(run_id, call)}"


def is_marker(key: str) -> bool:
    return key.startswith(_MARKER)


def marked(connection: Connection, tenant: str, groups: Sequence[str]) -> list[Claim]:
    """The writes of these groups that have happened or may have, and are not undone, newest first."""
    # Of letters and digits only, so that every collation keeps a group together.
    ranges = (_claims.key.between(f"{_MARKER}{group}0", f"{_MARKER}{group}1") for group in groups)
    query = select(schema.claims).where(_claims.tenant == tenant, or_(*ranges), ~_available)
    return list(starmap(Claim, connection.execute(query.order_by(_claims.at.desc(), _claims.intent_seq.desc()))))


def standing(connection: Connection, run: RunRow, only: tuple[str, int] | None, until: float | None) -> list[Claim]:
    """One claim for each write of a run and its descendants that is done or in doubt, newest first."""
    query = select(schema.claims).where(_claims.run_id.in_(_tree(run)), ~_available)
    if only:
        query = query.where(_claims.run_id == only[0], _claims.call == only[1])
    if until is not None:
        query = query.where(_claims.at <= until)
    found = starmap(Claim, connection.execute(query.order_by(_claims.at.desc(), _claims.intent_seq.desc())))
    return list({(claim.run_id, claim.call): claim for claim in found}.values())


def states_of(connection: Connection, run_id: str, call: int) -> set[ClaimState]:
    return set(connection.scalars(select(_claims.state).where(_of_call), {"of_run": run_id, "of_call": call}))


def result_of(connection: Connection, run_id: str, call: int) -> tuple[ClaimState, int] | None:
    """The claim's state and the result's sequence number, for a write that was made."""
    query = select(_claims.state, _claims.result_seq).where(_of_call, _claims.result_seq.is_not(None))
    found = connection.execute(query.order_by(_claims.state.desc()), {"of_run": run_id, "of_call": call}).first()
    return (found.state, found.result_seq) if found else None


def is_undone(connection: Connection, run_id: str, call: int) -> bool:
    return "undone" in states_of(connection, run_id, call)


def _tree(run: RunRow) -> Select[str]:
    return select(schema.runs.c.id).where(queries.within(run), schema.runs.c.erased_at.is_(None))


def any_taken_after(connection: Connection, run_ids: Sequence[str], first: Claim) -> bool:
    """Whether these runs have made another write since that one, or may have."""
    other = (_claims.run_id != first.run_id) | (_claims.intent_seq > first.intent_seq)
    query = select(_claims.key).where(
        _claims.run_id.in_(run_ids), _claims.at >= first.at, _claims.state != "free", other
    )
    return connection.scalar(query.limit(1)) is not None


def dispatched(connection: Connection, run: RunRow, until: float, limit: int) -> list[tuple[str, int, ClaimState]]:
    """The latest writes of a run and its descendants that happened or may have, oldest first: run, intent, state."""
    query = (
        select(_claims.run_id, _claims.intent_seq, _claims.state, _claims.at)
        .where(_claims.run_id.in_(_tree(run)), _claims.state != "free", _claims.at <= until)
        .distinct()
        .order_by(_claims.at.desc())
        .limit(limit)
    )
    return [(row.run_id, row.intent_seq, row.state) for row in connection.execute(query)][::-1]
