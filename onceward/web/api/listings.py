"""Operations that list and count across runs."""

from typing import TYPE_CHECKING, Any

import flask

from onceward.app.effects import effects_as_csv
from onceward.app.filters import ApprovalFilter, EffectFilter, RunFilter, UsageFilter, model_of
from onceward.app.listings import Listings, Slice
from onceward.app.views import UsageReport
from onceward.web.api import responses
from onceward.web.api.routing import ApiOperations, Caller, named_by
from onceward.web.api.schemas import Paging, Query
from onceward.web.uploads import CSV, csv_download

if TYPE_CHECKING:
    RunQuery = Paging
    ApprovalQuery = Paging
    EffectQuery = Paging
    EffectsToSave = Query
    UsageQuery = Query
else:
    RunQuery, ApprovalQuery, EffectQuery = (model_of(x, Paging) for x in (RunFilter, ApprovalFilter, EffectFilter))
    EffectsToSave, UsageQuery = (model_of(each, Query) for each in (EffectFilter, UsageFilter))

operations = ApiOperations()


@operations.add("GET /v1/runs", "read")
def list_runs(caller: Caller, query: RunQuery) -> responses.RunPage:
    """List and search runs, newest first."""
    filters = _filters(caller, query)
    with named_by("cursor"):
        return responses.RunPage(**vars(_listings(caller).runs(filters, _slice(query))))


@operations.add("GET /v1/runs/{run_id}/children", "read")
def list_children(caller: Caller, run_id: str, query: Paging) -> responses.RunPage:
    """List a run's children, oldest first."""
    filters = {"parent": caller.run(run_id).id, "sort": "oldest"}
    with named_by("cursor"):
        return responses.RunPage(**vars(_listings(caller).runs(filters, _slice(query))))


@operations.add("GET /v1/approvals", "read")
def list_approvals(caller: Caller, query: ApprovalQuery) -> responses.ApprovalPage:
    """List and search the open requests, oldest first."""
    filters = _filters(caller, query)
    with named_by("cursor"):
        return responses.ApprovalPage(**vars(_listings(caller).approvals(filters, _slice(query))))


@operations.add("GET /v1/effects", "read")
def list_effects(caller: Caller, query: EffectQuery) -> responses.EffectPage:
    """List and search the writes of all runs, newest first."""
    filters = _filters(caller, query)
    with named_by("cursor"):
        return responses.EffectPage(**vars(_listings(caller).effects(filters, _slice(query))))


@operations.add("GET /v1/effects/csv", "read", answers={200: CSV})
def export_effects(caller: Caller, query: EffectsToSave) -> flask.Response:
    """Download every write that fits, as CSV that is safe to open in a spreadsheet."""
    return csv_download(effects_as_csv(_listings(caller).every_effect(_filters(caller, query))), "effects.csv")


@operations.add("GET /v1/usage", "read")
def get_usage(caller: Caller, query: UsageQuery) -> UsageReport:
    """Total the runs, tokens, dollars and waits for approval, by day and by agent."""
    return _listings(caller).usage(_filters(caller, query))


def _listings(caller: Caller) -> Listings:
    return caller.app._listings(caller.tenant, caller.actor, over_http=True)


def _slice(query: Paging) -> Slice:
    return Slice(query.limit, query.cursor, counted=True)


def _filters(caller: Caller, query: Query) -> dict[str, Any]:
    filters = {name: value for name, value in query if name not in Paging.model_fields}
    for name in ("parent", "run_id"):
        if filters.get(name) is not None:
            with named_by(name):
                caller.app.run(filters[name], tenant=caller.tenant)
    return filters
