"""The pages that list things: the inbox and the runs."""

from typing import Any, get_args

import flask

from onceward.app.application import MAX_PAGE
from onceward.app.views import Need, Status
from onceward.web.console.render import page
from onceward.web.console.session import ConsoleSession

PAGE = 20
RUNS_PER_PAGE = 25


def runs(session: ConsoleSession) -> flask.Response:
    query = flask.request.args
    filters: dict[str, Any] = {name: query.get(name) or None for name in ("agent", "status", "children")}
    found = session.app.runs(
        tenant=session.principal.tenant,
        agent=filters["agent"],
        status=filters["status"],
        children=bool(filters["children"]),
        before=query.get("before") or None,
        limit=RUNS_PER_PAGE + 1,
        viewer=session.principal.actor,
    )
    return page(
        session,
        "runs.html",
        runs=[run.snapshot().summary() for run in found[:RUNS_PER_PAGE]],
        filters=filters,
        statuses=get_args(Status),
        before=query.get("before"),
        next_before=found[RUNS_PER_PAGE - 1].id if len(found) > RUNS_PER_PAGE else None,
    )


def inbox(session: ConsoleSession) -> flask.Response:
    app, tenant, viewer = session.app, session.principal.tenant, session.principal.actor
    after, before = (flask.request.args.get(name) or None for name in ("after", "before"))
    requests = app.approvals(tenant=tenant, after=after, limit=PAGE + 1, viewer=viewer)
    runs = app.runs(tenant=tenant, needs_person=True, before=before, limit=PAGE + 1, viewer=viewer)
    snapshots = [run.snapshot() for run in runs[:PAGE]]
    needs = [(each.summary(), [need for need in each.own_needs() if need.kind != "pending"]) for each in snapshots]
    return page(
        session,
        "inbox.html",
        requests=requests[:PAGE],
        held=[(run, found) for run, found in needs if found],
        private=[] if after or before else _in_private_runs(session),
        after=after,
        before=before,
        next_after=requests[PAGE - 1].id if len(requests) > PAGE else None,
        next_before=runs[PAGE - 1].id if len(runs) > PAGE else None,
    )


def _in_private_runs(session: ConsoleSession) -> list[Need]:
    """Calls in doubt that the person's role decides, in runs whose pages they cannot open."""
    everyones, visible = (
        session.app.runs(tenant=session.principal.tenant, needs_person=True, limit=MAX_PAGE, viewer=viewer)
        for viewer in (None, session.principal.actor)
    )
    hidden = sorted({run.id for run in everyones} - {run.id for run in visible})
    needs = (need for run_id in hidden for need in session.app.run(run_id).snapshot().own_needs())
    return [need for need in needs if need.kind == "unknown" and need.call and session.may_resolve(need.call.id)][:PAGE]
