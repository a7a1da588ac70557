"""Pages of runs, of open requests and of writes, for every front."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from sqlalchemy import Row

from onceward.app.approvals import ApprovalRequest, find_request
from onceward.app.effects import read_effects
from onceward.app.filters import check_filters
from onceward.app.runtime import Services
from onceward.app.snapshot import RunSnapshot
from onceward.app.usage import report
from onceward.app.views import EffectView, ListedRun, Need, UsageReport
from onceward.base.errors import InvalidInputError, LedgerError, NotFoundError
from onceward.base.names import check_tenant
from onceward.ledger import approvals
from onceward.ledger.index import queries
from onceward.ledger.index.filters import ApprovalFilter, EffectFilter, RunFilter, UsageFilter
from onceward.ledger.index.queries import Listing, Position, Scope
from onceward.ledger.index.rows import name_of
from onceward.ledger.rows import RunRow, approval_id, call_id, is_run_id, split_approval_id, split_call_id

HTTP_INDEX_TIMEOUT = 10
"""How many seconds a request over HTTP may spend on indexing runs, before it is told to come again."""

_CURSOR = re.compile(r"(-?)(\w{1,40})(?:~([0-9][0-9.e+-]{0,30}))?", re.ASCII)

T = TypeVar("T")


class StillIndexingError(LedgerError):
    """The index has not caught up, so a list would be incomplete."""


@dataclass(frozen=True)
class Page(Generic[T]):
    items: list[T]
    next_cursor: str | None = None
    previous_cursor: str | None = None
    total: int = 0
    """How many fit the filter, on all pages."""
    counts: dict[str, int] = field(default_factory=dict)
    """How many there are of each status or outcome, whichever of them the filter asks for."""


@dataclass(frozen=True)
class Slice:
    """Which part of a list to read: from a page's cursor, or beside an item."""

    limit: int | None
    cursor: str | None = None
    before: str | None = None
    """The id of an item. What comes just below it in time, or in cost, is read."""
    after: str | None = None
    counted: bool = False


class Listings:
    """What one person, or with no `viewer` the app's own code, finds in a tenant."""

    def __init__(
        self, services: Services, tenant: str | None, viewer: str | None, index_timeout: float = math.inf
    ) -> None:
        """With no `tenant`, only `usage` finds anything, and it totals all tenants."""
        self._services = services
        self._ledger = services.ledger
        self._tenant = None if tenant is None else check_tenant(tenant)
        self._viewer = viewer
        self._index_timeout = index_timeout

    def run_rows(self, given: Mapping[str, Any], part: Slice) -> Page[RunRow]:
        filters = check_filters(RunFilter, given)
        page = self._runs(filters, part, queries.needs_index(filters))
        rows = self._ledger.rows([row.run_id for row in page.items])
        return _with_items(page, [rows[row.run_id] for row in page.items])

    def runs(self, given: Mapping[str, Any], part: Slice) -> Page[ListedRun]:
        page = self._runs(check_filters(RunFilter, given), part, True)
        listed = [
            ListedRun(
                **vars(RunSnapshot(self._ledger, row.run_id).summary()),
                unresolved_writes=row.unresolved,
                failed_writes=row.failed,
                failed_children=row.failed_children,
            )
            for row in page.items
        ]
        return _with_items(page, listed)

    def approvals(self, given: Mapping[str, Any], part: Slice) -> Page[ApprovalRequest]:
        filters = check_filters(ApprovalFilter, given)
        # Only these read what the index adds, so approving never waits for it.
        indexed = not filters.keys() <= {"run_id", "since", "until", "sort"}
        with self._scope(filters, filters.get("run_id"), indexed) as scope:
            listing = queries.open_requests(scope, filters, self._may_see)
            page = _read(listing, part, split_approval_id, lambda row: approval_id(row.run_id, row.number))
        return _with_items(page, [ApprovalRequest._read(self._services, approvals.read_request(x)) for x in page.items])

    def effects(self, given: Mapping[str, Any], part: Slice) -> Page[EffectView]:
        filters = check_filters(EffectFilter, given)
        with self._scope(filters, filters.get("run_id")) as scope:
            page = _read(queries.effects(scope, filters), part, split_call_id, _effect_id)
            undos = queries.undos_of(scope, [_effect_id(row) for row in page.items])
        return _with_items(page, read_effects(self._services.runtime, page.items, undos))

    def every_effect(self, given: Mapping[str, Any]) -> Iterator[EffectView]:
        """Iterate over all matching writes. A bad filter raises at once, before the iteration begins."""

        def pages(page: Page[EffectView]) -> Iterator[EffectView]:
            yield from page.items
            while page.next_cursor:
                page = self.effects(given, Slice(500, page.next_cursor))
                yield from page.items

        return pages(self.effects(given, Slice(500)))

    def effect(self, call: str) -> EffectView:
        with self._scope({}, None) as scope:
            row, undos = queries.effect(scope, *split_call_id(call)), queries.undos_of(scope, [call])
        for found in read_effects(self._services.runtime, [row] if row else [], undos):
            return found
        raise NotFoundError(f"There is no write {call}.", hint="`onceward effects` lists them.")

    def usage(self, given: Mapping[str, Any]) -> UsageReport:
        filters = check_filters(UsageFilter, given)
        with self._scope(filters, None) as scope:
            return report(self._services.runtime, *queries.usage(scope, filters))

    def hidden_needs(self) -> Iterator[Need]:
        """The needs of other people's private runs. The caller must show only what the viewer's role decides."""
        with self._scope({}, None, indexed=False) as scope:
            run_ids = queries.others_in_need(scope) if scope.viewer else []
        return (need for run_id in run_ids for need in RunSnapshot(self._ledger, run_id).own_needs())

    def _runs(self, filters: RunFilter, part: Slice, indexed: bool) -> Page[Row[Any]]:
        with self._scope(filters, filters.get("parent"), indexed) as scope:
            return _read(queries.runs(scope, filters, indexed=indexed), part, _split_run_id, lambda row: row.run_id)

    def _may_see(self, run_id: str, number: int) -> bool:
        with suppress(NotFoundError):
            return bool(find_request(self._services, approval_id(run_id, number), self._tenant, self._viewer))
        return False

    @contextmanager
    def _scope(self, filters: Mapping[str, Any], run_id: str | None, indexed: bool = True) -> Iterator[Scope]:
        run = self._ledger.row(run_id, self._tenant) if run_id else None
        if indexed and not self._services.indexer.catch_up(self._tenant, self._index_timeout):
            raise StillIndexingError(
                "Many runs are still being indexed, as after an upgrade. Try again, or run `onceward migrate`."
            )
        # An agent that was removed still has runs to list.
        known = self._services.runtime.agents.get(name := filters.get("agent", ""))
        agents = known.names if known else [name_of(name)] if name else []
        database, viewer = self._ledger.database, self._viewer
        with database.read() as connection:
            yield Scope(connection, self._tenant, viewer, database.now(connection), agents, run)


def _read(
    listing: Listing, part: Slice, split: Callable[[str], tuple[Any, ...]], id_of: Callable[[Row[Any]], str]
) -> Page[Row[Any]]:
    position = _position(listing, part, split)
    total, counts = listing.counts() if part.counted else (0, {})
    is_empty = part.counted and not total and position is None
    rows = [] if is_empty else listing.page(position, part.limit and part.limit + 1, total if part.counted else None)
    more, rows = part.limit is not None and len(rows) > part.limit, rows[: part.limit]
    backwards = bool(position and position.backwards)
    if backwards:
        rows.reverse()
    if not rows:
        return Page([], total=total, counts=counts)

    def cursor(row: Row[Any]) -> str:
        return id_of(row) if listing.key.name == "created_at" else f"{id_of(row)}~{float(row.sort_key)!r}"

    has_next, has_previous = (True, more) if backwards else (more, position is not None)
    return Page(
        rows, cursor(rows[-1]) if has_next else None, f"-{cursor(rows[0])}" if has_previous else None, total, counts
    )


def _position(listing: Listing, part: Slice, split: Callable[[str], tuple[Any, ...]]) -> Position | None:
    if part.before and part.after:
        raise InvalidInputError("Give `before` or `after`, not both.")
    if item := part.before or part.after:
        return Position(split(item), backwards=bool(part.before) != listing.descending)
    if part.cursor is None:
        return None
    with suppress(ValueError):
        if found := _CURSOR.fullmatch(part.cursor):
            return Position(split(found[2]), bool(found[1]), float(found[3]) if found[3] else None)
    raise NotFoundError("That is not the cursor of a page. Start from the first page.")


def _split_run_id(text: str) -> tuple[str]:
    if not is_run_id(text):
        raise NotFoundError(f"There is no run {text!r:.80}.", hint="`onceward runs` lists them.")
    return (text,)


def _effect_id(row: Row[Any]) -> str:
    return call_id(row.run_id, row.call)


def _with_items(page: Page[Any], items: list[T]) -> Page[T]:
    return Page(items, page.next_cursor, page.previous_cursor, page.total, page.counts)
