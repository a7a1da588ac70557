"""The pages that list things: the inbox, the runs, the effects and the usage."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import wraps
from itertools import islice
from typing import Any

import flask

from onceward.app.effects import effects_as_csv
from onceward.app.filters import (
    ApprovalFilter,
    EffectFilter,
    Parameter,
    RunFilter,
    UsageFilter,
    check_filters,
    parameters_of,
)
from onceward.app.listings import Listings, Page, Slice
from onceward.app.snapshot import RunSnapshot
from onceward.app.views import Need
from onceward.http import query_parameters
from onceward.web.console import forms
from onceward.web.console.charts import charts_of
from onceward.web.console.render import page, redirect, see
from onceward.web.console.session import ConsoleSession
from onceward.web.uploads import csv_download

PAGE = 20
RUNS_PER_PAGE = 25

_CURSORS = ("cursor", "runs_cursor")
_RUN_FILTER_OF = {"search": "search", "agent": "agent", "asked_by": "started_by", "since": "since", "until": "until"}


@dataclass(frozen=True)
class Address:
    """A list's page with its filters, from which every link to another view of the list is made."""

    endpoint: str
    parameters: Mapping[str, Parameter]
    filters: dict[str, Any]
    cursors: dict[str, str]

    @property
    def narrowed(self) -> bool:
        return bool(self.filters.keys() - {"sort"})

    def link(self, endpoint: str | None = None, **changes: Any) -> str:
        """The list's URL with some filters changed. It is the first page, unless a cursor is among the changes."""
        values = {name: value for name, value in (self.filters | changes).items() if value is not None}
        query: dict[str, Any] = {name: str(x).lower() if isinstance(x, bool) else x for name, x in values.items()}
        return flask.url_for(endpoint or self.endpoint, **query)


def _listing(
    definition: type[Mapping[str, Any]], *cursors: str
) -> Callable[[Callable[[ConsoleSession, Address], flask.Response]], Callable[[ConsoleSession], flask.Response]]:
    """Reads the page's filters from its address."""

    def declare(
        view: Callable[[ConsoleSession, Address], flask.Response],
    ) -> Callable[[ConsoleSession], flask.Response]:
        @wraps(view)
        def serve(session: ConsoleSession) -> flask.Response:
            is_own = flask.request.method != "POST"  # A form that was refused shows the list as well.
            given = {name: value.strip() for name, value in query_parameters().items()} if is_own else {}
            at = {name: value for name in cursors if (value := given.pop(name, ""))}
            filters = check_filters(definition, {name: value or None for name, value in given.items()})
            address = Address(f".{view.__name__}", parameters_of(definition), dict(filters), at)
            # A form sends its empty fields too, which nobody wants in a link.
            return view(session, address) if all(given.values()) else redirect(address.link(**at))

        return serve

    return declare


@_listing(ApprovalFilter, *_CURSORS)
def inbox(session: ConsoleSession, address: Address) -> flask.Response:
    listings, filters = _listings(session), address.filters
    requests = listings.approvals(filters, Slice(PAGE, address.cursors.get("cursor"), counted=True))
    runs: Page[Any] = Page([])
    if filters.keys() <= {*_RUN_FILTER_OF, "sort"}:  # The others are about approvals alone.
        same = {theirs: filters.get(ours) for ours, theirs in _RUN_FILTER_OF.items()}
        same |= {"needs_person": True, "sort": "newest" if filters.get("sort") == "newest" else "oldest"}
        runs = listings.run_rows(same, Slice(PAGE, address.cursors.get("runs_cursor"), counted=True))
    snapshots = [RunSnapshot(session.app._ledger, row.id) for row in runs.items]
    needs = [(each.summary(), [need for need in each.own_needs() if need.kind != "pending"]) for each in snapshots]
    return page(
        session,
        "inbox.html",
        address=address,
        found=requests,
        requests=requests.items,
        runs=runs,
        held=[(run, found) for run, found in needs if found],
        private=[] if address.cursors or address.narrowed else _in_private_runs(session),
        tools=_tool_names(session, lambda tool: tool.approvals),
    )


def _in_private_runs(session: ConsoleSession) -> list[Need]:
    """Calls in doubt that the person's role decides, in runs whose pages they cannot open."""
    needs = _listings(session).hidden_needs()
    return list(islice((x for x in needs if x.kind == "unknown" and x.call and session.may_resolve(x.call.id)), PAGE))


@_listing(RunFilter, "cursor")
def runs(session: ConsoleSession, address: Address) -> flask.Response:
    # Children would bury the rest of the plain list, but whatever is looked for may be one of them.
    filters = address.filters if address.narrowed else address.filters | {"children": False}
    found = _listings(session).runs(filters, Slice(RUNS_PER_PAGE, address.cursors.get("cursor"), counted=True))
    return page(session, "runs.html", address=address, found=found, top_only=filters.get("children") is False)


@_listing(EffectFilter, "cursor")
def effects(session: ConsoleSession, address: Address) -> flask.Response:
    part = Slice(RUNS_PER_PAGE, address.cursors.get("cursor"), counted=True)
    found = _listings(session).effects(address.filters, part)
    return page(session, "effects.html", address=address, found=found, tools=_tool_names(session, lambda x: x.writes))


@_listing(EffectFilter)
def export_effects(session: ConsoleSession, address: Address) -> flask.Response:
    return csv_download(effects_as_csv(_listings(session).every_effect(address.filters)), "effects.csv")


def effect(session: ConsoleSession, call_id: str) -> flask.Response:
    found = _listings(session).effect(call_id)
    snapshot = session.run(found.run_id).snapshot()
    # A request to undo is accepted before a worker makes a call of it.
    pending = any(x.undo and x.undo.only in (None, call_id) for x in snapshot.state.calls.values()) and found.can_undo
    return page(session, "effect.html", effect=found, run=snapshot.summary(), undo_pending=pending)


def undo_effect(session: ConsoleSession, call_id: str) -> flask.Response:
    run = session.run(_listings(session).effect(call_id).run_id)
    run.undo(call_id, actor=session.principal.actor, reason=forms.optional("reason"))
    return see(".effect", call_id=call_id)


@_listing(UsageFilter)
def usage(session: ConsoleSession, address: Address) -> flask.Response:
    listings = _listings(session)
    report = listings.usage(address.filters)
    waiting = listings.approvals({"agent": address.filters.get("agent")}, Slice(1, counted=True))
    return page(session, "usage.html", address=address, report=report, charts=charts_of(report), waiting=waiting)


def _listings(session: ConsoleSession) -> Listings:
    return session.app._listings(session.principal.tenant, session.principal.actor, over_http=True)


def _tool_names(session: ConsoleSession, wanted: Callable[[Any], object]) -> list[str]:
    """The tool names to suggest in a filter. A catalog's are too many, and can be typed."""
    agents = session.app._services.runtime.agents.values()
    return sorted({tool.name for agent in agents for tool in agent.tools.values() if wanted(tool)})
