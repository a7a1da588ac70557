"""Turns filters into queries, and reads pages and counts."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import partial
from typing import Any, get_args

from sqlalchemy import ColumnElement, Connection, Row, Table, and_, func, or_, select, true, tuple_

from onceward.base.errors import ConfigurationError, InvalidInputError, NotFoundError
from onceward.base.units import seconds
from onceward.ledger import approvals, privacy, queries, schema
from onceward.ledger.index.filters import ApprovalFilter, EffectFilter, Moment, RunFilter, UsageFilter
from onceward.ledger.index.rows import FAILED, Outcome, name_of
from onceward.ledger.index.words import DAY, terms_of
from onceward.ledger.rows import RunRow
from onceward.state.decide import Status

Condition = ColumnElement[bool]

_NEVER = 1e12
_DEFAULT_DAYS = 30
_FEW = 2000
_ON_THE_RUN_ROW = {"agent", "status", "waiting_for", "needs_person", "parent", "children", "since", "until"}


@dataclass(frozen=True)
class Scope:
    """Whose rows a query reads, and what its filters' names stand for."""

    connection: Connection
    tenant: str | None
    viewer: str | None
    now: float
    agents: Sequence[str] = ()
    """The filter's agent, under each of its names."""
    run: RunRow | None = None

    def visible(self, root_id: ColumnElement[str]) -> Condition:
        return true() if self.viewer is None else privacy.visible_to(self.viewer, root_id)


@dataclass(frozen=True)
class Position:
    """A cursor: the row after or before which a page begins."""

    ids: tuple[Any, ...]
    backwards: bool = False
    key: float | None = None
    """What the row was sorted by, where that can change."""


@dataclass(frozen=True)
class Listing:
    """The rows that fit a filter, in its order."""

    connection: Connection
    columns: Sequence[ColumnElement[Any]]
    where: Sequence[Condition]
    key: ColumnElement[float]
    ids: Sequence[ColumnElement[Any]]
    descending: bool
    reachable: Sequence[Condition]
    """Which rows a position may name."""
    facets: Mapping[str, Condition]
    """The groups that are counted."""
    chosen: Sequence[Condition] = ()
    """The part of the filter that chooses among those groups."""

    def page(self, position: Position | None, limit: int | None, total: int | None) -> list[Row[Any]]:
        """One page, from the position outwards. Each row ends with its key. `total` is how many fit, if known."""
        # A few are found sooner by reading the table through than by following an index. The sum hides the index.
        is_few = total is not None and total < _FEW and self.key.name in ("dollars", "updated_at")
        order = (self.key + 0 if is_few else self.key, *self.ids)
        descending = self.descending != bool(position and position.backwards)
        query = select(*self.columns, self.key.label("sort_key")).where(*self.where, *self.chosen)
        if position:
            edge = (self._key_at(position), *position.ids)
            query = query.where(tuple_(*order) < edge if descending else tuple_(*order) > edge)
        query = query.order_by(*(each.desc() if descending else each for each in order))
        return list(self.connection.execute(query.limit(limit)))

    def counts(self) -> tuple[int, dict[str, int]]:
        """How many fit the whole filter; and how many of each group would, were that one chosen."""
        groups = (and_(true(), *self.chosen), *self.facets.values())
        query = select(*(func.count().filter(each) for each in groups)).select_from(self.ids[0].table)
        total, *counts = self.connection.execute(query.where(*self.where)).one()
        return total, dict(zip(self.facets, counts, strict=True))

    def _key_at(self, position: Position) -> float:
        if position.key is not None:
            return position.key
        named = (column == value for column, value in zip(self.ids, position.ids, strict=True))
        if (key := self.connection.scalar(select(self.key).where(*named, *self.reachable))) is None:
            raise NotFoundError("That page begins at something that is not in this list. Start from the first page.")
        return float(key)


def needs_index(filters: RunFilter) -> bool:
    """Whether the filter needs the index. If not, the run rows answer, and nothing is written in order to read."""
    return not (filters.keys() - {"sort"} <= _ON_THE_RUN_ROW and filters.get("sort") in (None, "newest", "oldest"))


def runs(scope: Scope, filters: RunFilter, *, indexed: bool) -> Listing:
    table = schema.run_index if indexed else schema.runs
    c, run_id = table.c, table.c.run_id if indexed else table.c.id
    reachable = [c.tenant == scope.tenant, scope.visible(c.root_id)]
    where = [c.tenant == scope.tenant, *_common(scope, filters, table, c.created_at)]
    if parent := filters.get("parent"):
        assert scope.run
        where.append(run_id.in_(select(schema.runs.c.id).filter_by(root_id=scope.run.root_id, parent_id=parent)))
    if reason := filters.get("waiting_for"):
        where.append(c.waiting_for.contains(reason, autoescape=True))
    if filters.get("needs_person"):
        where.append(c.needs_person == true())
    if actor := filters.get("started_by"):
        where.append(c.actor == name_of(actor))
    if search := filters.get("search"):
        where += _found(search, scope.now, c.created_at, run_id, partial(_has, c.words))
    facets: dict[str, Condition] = {"all": true(), "top": c.parent_id.is_(None)}
    facets |= {status: c.status == status for status in get_args(Status)}
    columns = [run_id.label("run_id")]
    if indexed:
        facets["trouble"] = c.status.in_(FAILED) | (c.unresolved + c.failed + c.failed_children > 0)
        columns += [c[name].label(name) for name in ("unresolved", "failed", "failed_children")]
    chosen = [filters.get("status"), filters.get("trouble") and "trouble", filters.get("children") is False and "top"]
    sort = filters.get("sort") or "newest"
    key = {"updated": c.updated_at, "cost": c.dollars}.get(sort, c.created_at)
    return Listing(
        scope.connection,
        columns,
        [*where, reachable[1]],
        key,
        [run_id],
        sort != "oldest",
        reachable,
        facets,
        [facets[each] for each in chosen if each],
    )


def others_in_need(scope: Scope) -> list[str]:
    """The runs that need a person and are hidden from the viewer, oldest first."""
    c = schema.runs.c
    query = select(c.id).where(c.tenant == scope.tenant, c.needs_person == true(), ~scope.visible(c.root_id))
    return list(scope.connection.scalars(query.where(c.waiting_for != "input").order_by(c.created_at)))


def effects(scope: Scope, filters: EffectFilter) -> Listing:
    c = schema.effects.c
    reachable = [c.tenant == scope.tenant, scope.visible(c.root_id)]
    where = [c.tenant == scope.tenant, *_common(scope, filters, schema.effects, c.at)]
    where += _equal(filters, schema.effects, "tool", "asked_by")
    if approver := filters.get("approved_by"):
        where.append(func.replace(c.approved_by, f"\n{name_of(approver)}\n", "") != c.approved_by)
    if scope.run:
        where.append(c.run_id.in_(_tree(scope.run)))
    if search := filters.get("search"):
        where += _found(search, scope.now, c.at, c.run_id, partial(_has, c.words), ("call_",))
    facets: dict[str, Condition] = {"all": true()} | {each: c.outcome == each for each in get_args(Outcome)}
    chosen = [facets[outcome]] if (outcome := filters.get("outcome")) else []
    descending = filters.get("sort") != "oldest"
    return Listing(
        scope.connection,
        list(c),
        [*where, reachable[1]],
        c.at,
        [c.run_id, c.call],
        descending,
        reachable,
        facets,
        chosen,
    )


def effect(scope: Scope, run_id: str, call: int) -> Row[Any] | None:
    c = schema.effects.c
    query = select(schema.effects).filter_by(tenant=scope.tenant, run_id=run_id, call=call)
    return scope.connection.execute(query.where(scope.visible(c.root_id))).first()


def undos_of(scope: Scope, writes: Sequence[str]) -> dict[str, Row[Any]]:
    """The latest call to undo each of these writes."""
    c = schema.effects.c
    query = select(schema.effects).where(c.undoes.in_(writes), c.undoes.is_not(None), scope.visible(c.root_id))
    return {row.undoes: row for row in sorted(scope.connection.execute(query), key=lambda row: (row.at, row.call))}


def open_requests(scope: Scope, filters: ApprovalFilter, may_see: Callable[[str, int], bool]) -> Listing:
    """The open approvals. `may_see` says whether the viewer's role shows them one of another's private run."""
    c = schema.approvals.c
    # Until a request is indexed, it has only the columns that its commit gave it.
    of_its_run = select(schema.runs.c.root_id).filter_by(id=c.run_id).correlate(schema.approvals)
    sees_run = scope.visible(func.coalesce(c.root_id, of_its_run.scalar_subquery()))
    is_open: list[Condition] = [c.expires_at.is_(None) | (c.expires_at > scope.now)]
    if scope.run:
        # Written so that no index fits, or the planner would walk the tenant's whole one.
        is_open += [c.run_id.in_(_tree(scope.run)), c.status.concat("") == "open"]
    else:
        is_open += [c.tenant == scope.tenant, c.status == "open"]
    where = [*is_open, *_common(scope, filters, schema.approvals, c.created_at)]
    where += _equal(filters, schema.approvals, "tool", "role")
    # Of a private run, a role shows the request alone. A search must not tell its key, its title or whose it is.
    if actor := filters.get("asked_by"):
        where += [c.asked_by == name_of(actor), sees_run]
    if search := filters.get("search"):

        def has(text: str) -> Condition:
            return _has(c.words, text) | (_has(c.run_words, text) & sees_run)

        where += _found(search, scope.now, c.created_at, c.run_id, has, ("call_", "apr_"))
    if scope.viewer is not None:
        # Requests with one gate are decided by the same people, so one is asked about for all.
        unindexed = c.run_id.concat(" ").concat(c.number.cast(c.run_id.type))
        escalated = func.coalesce(c.escalate_at, _NEVER) <= scope.now
        group = func.coalesce(c.gate, unindexed).concat(escalated.cast(c.run_id.type))
        hidden = select(group.label("gate"), unindexed.label("id")).where(*where, ~sees_run).subquery()
        samples = scope.connection.execute(select(hidden.c.gate, func.min(hidden.c.id)).group_by(hidden.c.gate)).all()
        shown = [gate for gate, one in samples if may_see(one.split()[0], int(one.split()[1]))]
        if len(shown) < len(samples):
            where.append(or_(sees_run, group.in_(shown)) if shown else sees_run)
    sort = filters.get("sort")
    key = func.coalesce(c.expires_at, _NEVER) if sort == "expiring" else c.created_at
    ids = [c.run_id, c.number]
    return Listing(
        scope.connection, approvals.COLUMNS, where, key, ids, sort == "newest", [c.tenant == scope.tenant], {}
    )


def usage(scope: Scope, filters: UsageFilter) -> tuple[range, list[Row[Any]]]:
    """The days, and the sums for each tenant, day and agent."""
    c, since, until = schema.usage.c, filters.get("since"), filters.get("until")
    last = math.ceil(_instant(until, "until", scope.now, end=True) / DAY) - 1 if until else int(scope.now // DAY)
    first = int(_instant(since, "since", scope.now) // DAY) if since else last - _DEFAULT_DAYS + 1
    if first > last:
        raise InvalidInputError("since is later than until, so there are no days to count.")
    sums = ("runs", "turns", "input_tokens", "output_tokens", "dollars", "unpriced", "decisions", "waited")
    group = (c.tenant, c.day, c.agent)
    query = select(*group, *(func.sum(c[x]).label(x) for x in sums), func.max(c.longest_wait).label("longest_wait"))
    query = query.where(c.day.between(first, last), scope.visible(c.root_id))
    query = query.where(*([c.tenant == scope.tenant] if scope.tenant else []))
    query = query.where(*([c.agent.in_(scope.agents)] if scope.agents else []))
    return range(first, last + 1), list(scope.connection.execute(query.group_by(*group)))


def _common(scope: Scope, filters: Mapping[str, Any], table: Table, at: ColumnElement[float]) -> Iterator[Condition]:
    if scope.agents:
        yield table.c.agent.in_(scope.agents)
    if since := filters.get("since"):
        yield at >= _instant(since, "since", scope.now)
    if until := filters.get("until"):
        yield at < _instant(until, "until", scope.now, end=True)


def _equal(filters: Mapping[str, Any], table: Table, *names: str) -> list[Condition]:
    return [table.c[name] == name_of(filters[name]) for name in names if name in filters]


def _tree(run: RunRow) -> Any:
    return select(schema.runs.c.id).where(queries.within(run))


def _has(words: ColumnElement[str], text: str) -> Condition:
    return words.contains(text, autoescape=True)


def _found(
    search: str,
    now: float,
    at: ColumnElement[float],
    run_id: ColumnElement[str],
    has: Callable[[str], Condition],
    own_ids: tuple[str, ...] = (),
) -> Iterator[Condition]:
    """A condition for each term. An id of a kind not in `own_ids` finds its run's rows, and those that mention it."""
    for term in terms_of(search, now):
        if term.run_id and term.text.startswith(own_ids):
            yield has(f"{term.text} ")
        elif term.run_id:
            yield has(term.text) | (run_id == term.run_id)
        elif term.day is not None:
            yield ((at >= term.day) & (at < term.day + DAY)) | has(term.text)
        else:
            yield has(term.text)


def _instant(given: Moment, name: str, now: float, *, end: bool = False) -> float:
    """A moment as seconds since the epoch. With `end`, a day stands for its end."""
    value: Any = given
    with suppress(ValueError, ConfigurationError):
        if isinstance(given, str) and re.match(r"\d{4}-", text := given.strip()):
            value = date.fromisoformat(text) if len(text) == 10 else datetime.fromisoformat(text.upper())
        elif isinstance(given, timedelta) or (isinstance(given, str) and given.strip()[-1:].isalpha()):
            return max(now - seconds(given), 0)
    if isinstance(value, date) and 1970 <= value.year < 2200:
        if not isinstance(value, datetime):
            return datetime(value.year, value.month, value.day, tzinfo=UTC).timestamp() + DAY * end
        if value.tzinfo:
            return value.timestamp()
    raise InvalidInputError(
        f"{name} is {given!r:.60}. Give a day such as 2030-01-31, a time with its zone such as 2030-01-31T17:00:00Z, "
        "or an age such as 7d."
    )
