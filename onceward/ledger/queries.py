"""Questions about a run together with its descendants."""

from typing import Any

from sqlalchemy import ColumnElement, Connection, case, exists, func, or_, select

from onceward.definitions.messages import Usage
from onceward.ledger import outbox, schema
from onceward.ledger.rows import RunRow, read_row
from onceward.state.decide import UNFINISHED
from onceward.state.facts import Limits

_runs = schema.runs.c
_COUNTS = ("turns", "input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


def within(run: RunRow) -> ColumnElement[bool]:
    """The run and its descendants."""
    same_root = _runs.root_id == run.root_id
    return same_root if run.parent_id is None else same_root & _runs.path.startswith(run.path)


def usage(connection: Connection, run: RunRow) -> Usage:
    sums = [func.sum(_runs[name]) for name in _COUNTS]
    unpriced = func.count() - func.count(_runs.dollars)
    *counts, dollars, unknown = connection.execute(
        select(*sums, func.sum(_runs.dollars), unpriced).where(within(run))
    ).one()
    return Usage(**dict(zip(_COUNTS, map(int, counts), strict=True)), dollars=None if unknown else round(dollars, 12))


def budgets(connection: Connection, run: RunRow) -> list[tuple[RunRow, Limits]]:
    """The limits of the run and of each ancestor, from the root down."""
    rows = map(read_row, connection.execute(select(schema.runs).where(_runs.id.in_(run.path.split("/")))))
    return [(row, Limits.model_validate_json(row.limits)) for row in sorted(rows, key=lambda row: len(row.path))]


def descendants(connection: Connection, run: RunRow, *where: Any) -> list[RunRow]:
    query = select(schema.runs).where(within(run), _runs.id != run.id, *where).order_by(_runs.created_at, _runs.id)
    return [read_row(each) for each in connection.execute(query)]


def offshoots(connection: Connection, root_id: str) -> list[RunRow]:
    """A run, its descendants, and whatever was forked from any of them: each after the run that it came from."""
    found: list[RunRow] = []
    roots = [root_id]
    for root in roots:
        tree = select(schema.runs).where(_runs.root_id == root).order_by(_runs.path)
        found += map(read_row, connection.execute(tree))
        members = select(_runs.id).where(_runs.root_id == root)
        roots += connection.scalars(select(_runs.id).where(_runs.origin_id.in_(members)))
    return [row for row in found if row.erased_at is None]


def children(connection: Connection, run: RunRow) -> list[RunRow]:
    return descendants(connection, run, _runs.parent_id == run.id)


def children_by_status(connection: Connection, run: RunRow) -> dict[str, int]:
    query = select(_runs.status, func.count()).where(within(run), _runs.parent_id == run.id).group_by(_runs.status)
    return {row[0]: row[1] for row in connection.execute(query)}


def children_in_trouble_first(connection: Connection, run: RunRow, limit: int) -> list[str]:
    """The children's ids, with those in trouble first. Among equals, the latest comes first."""
    rank = case(
        (_runs.status == "stuck", 0),
        (_runs.needs_person, 1),
        (_runs.status.in_(("failed", "timed_out")), 2),
        (_runs.status == "waiting", 3),
        (_runs.status == "running", 4),
        (_runs.status == "cancelled", 5),
        else_=6,
    )
    query = select(_runs.id).where(within(run), _runs.parent_id == run.id)
    return list(connection.scalars(query.order_by(rank, _runs.created_at.desc(), _runs.id).limit(limit)))


def latest_facts(
    connection: Connection, run: RunRow, kind: str, limit: int, *, descendants: bool = False
) -> list[tuple[str, int, float]]:
    """The run, sequence number and time of each fact of a kind, newest first. A fork's inherited ones are left out."""
    facts = schema.facts.c
    among = facts.run_id.in_(select(_runs.id).where(within(run))) if descendants else facts.run_id == run.id
    order = (facts.at.desc(), facts.seq.desc()) if descendants else (facts.seq.desc(),)
    query = select(facts.run_id, facts.seq, facts.at).where(among, facts.kind == kind).order_by(*order).limit(limit)
    return [(run_id, seq, at) for run_id, seq, at in connection.execute(query)]


def changed_since(connection: Connection, run: RunRow, since: float) -> list[RunRow]:
    return descendants(connection, run, _runs.updated_at >= since)


def unfinished(connection: Connection, run: RunRow) -> list[RunRow]:
    return descendants(connection, run, _runs.status.in_(UNFINISHED) | (_runs.unread > 0))


def with_doubts(connection: Connection, run: RunRow) -> list[RunRow]:
    claims = schema.claims.c
    return descendants(connection, run, exists().where(claims.run_id == _runs.id, claims.state == "held"))


def reasons(connection: Connection, run: RunRow) -> set[str]:
    query = select(_runs.waiting_for).where(within(run), _runs.id != run.id).distinct()
    return {reason for each in connection.scalars(query) for reason in each.split()}


def activity(connection: Connection, run: RunRow, now: float) -> tuple[bool, float | None]:
    """Whether any run of the tree has work, or a signal on its way, and about when a descendant's next timer ends.

    One statement, so that a child's end cannot fall between two looks.
    """
    signals = schema.outbox.c
    undelivered = exists().where(signals.run_id == _runs.id, signals.kind == outbox.SIGNAL)
    working = or_(_runs.status == "running", _runs.unread > 0, _runs.due_at <= now, undelivered)
    sleeping = (_runs.id != run.id) & _runs.waiting_for.contains("timer")
    query = select(func.count(case((working, 1))), func.min(case((sleeping, _runs.due_at)))).where(within(run))
    busy, timer = connection.execute(query).one()
    return bool(busy), timer
