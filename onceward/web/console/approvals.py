"""The pages that decide approvals, one or several at a time, and then follow each call to its end."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from decimal import MAX_PREC, Decimal, localcontext
from typing import Literal

import flask

from onceward.app.approvals import ApprovalRequest
from onceward.app.edits import EditForm, differences
from onceward.app.views import Edit
from onceward.base.errors import ConflictError, InvalidInputError, NotAllowedError
from onceward.base.serialization import as_json
from onceward.base.units import count
from onceward.web.console import forms
from onceward.web.console.documents import documents_of
from onceward.web.console.render import page, see
from onceward.web.console.session import ConsoleSession, FormError

MOST_AT_ONCE = 100

_WAIT = 1
"""Seconds for a call to end before its page is drawn, so that it is of use without JavaScript."""


def approval(session: ConsoleSession, approval_id: str, form: EditForm | None = None) -> flask.Response:
    """Show a request. `form` is the edit form as it was read, with its errors."""
    request, actor = session.approval(approval_id), session.principal.actor
    outcome = request.outcome(viewer=actor)
    sees_run = session.may_read(request.run_id)
    run = session.app.run(request.run_id).snapshot()
    call = run.open_call(request.call_id)
    sent = session.form_error.values if session.form_error and session.form_error.form == "edit" else {}
    form = form or request.edit_form(sent)
    may = session.may("approve")
    cannot_edit = not may or request.obstacle(actor, "edit") or (call and call.attempts)
    others = [] if request.status == "open" else session.app.approvals(tenant=request.tenant, limit=1, viewer=actor)
    typed = [x for x in form.fields.values() if not x.parts and form.typed(x) != x.shown] if form and sent else []
    return page(
        session,
        "approval.html",
        request=request,
        outcome=outcome,
        run=run.summary() if sees_run else None,
        output=content.preview or content.value if sees_run and (content := run.output_content()) else None,
        documents=[] if "live" in flask.request.args else documents_of(session, request),
        answers=[(each, list(differences(request.args, each.args)) if each.args else []) for each in request.answers],
        may_deny=may and not request.obstacle(actor, "deny"),
        cannot_approve=request.obstacle(actor, "approve"),
        editor=None if cannot_edit else form,
        unsent=[(each.full_label, form.typed(each)) for each in typed] if form and cannot_edit else [],
        following=next(iter(others), None),
    )


def approve(session: ConsoleSession, approval_id: str) -> flask.Response:
    request = session.approval(approval_id)
    return _follow(request.approve(actor=session.principal.actor, reason=forms.optional("reason")))


def deny(session: ConsoleSession, approval_id: str) -> flask.Response:
    request = session.approval(approval_id)
    return _follow(request.deny(actor=session.principal.actor, reason=forms.optional("reason")))


def _follow(request: ApprovalRequest) -> flask.Response:
    request.outcome(wait=_WAIT)
    return see(".approval", approval_id=request.id)


def edit(session: ConsoleSession, approval_id: str) -> flask.Response:
    """Preview an edit, then approve it. The preview page sends the fields again, with the digest that it showed."""
    request, actor, sent = session.approval(approval_id), session.principal.actor, flask.request.form.to_dict()
    if (form := request.edit_form(sent)) is None:
        raise ConflictError("This request cannot be edited. Approve or deny it.")
    if "add" in sent or "again" in sent:
        session.form_error = FormError("edit", "", sent)
        return approval(session, approval_id, form)
    edited = form.read()
    if (confirm := forms.optional("confirm")) is not None and not form.errors:
        return _follow(request.approve(actor=actor, args=edited, confirm=confirm, reason=forms.optional("reason")))
    if shown := _preview(request, form, edited, actor):
        return page(
            session,
            "edit.html",
            request=request,
            edit=shown,
            documents=documents_of(session, request),
            changes=list(differences(request.args, shown.args)),
            sent={name: forms.text(name) for name in sent if name in form.names or name == "reason"},
        )
    session.form_error = FormError("edit", "", sent)
    response = approval(session, approval_id, form)
    response.status_code = 422
    return response


def _preview(request: ApprovalRequest, form: EditForm, edited: dict[str, object], actor: str) -> Edit | None:
    """Preview the edit. If there are errors, put them all in the form and return None."""
    try:
        if form.errors:  # The preview would judge values that were not meant, so only the schema is asked.
            request._edited(edited)
            return None
        if as_json(edited) == as_json(request.args) and not request.problems:
            raise InvalidInputError("Nothing was changed. Change a field, or approve the request as it is.")
        return request.preview_edit(edited, actor=actor)
    except InvalidInputError as error:
        form.place(error.problems or {"": error.without_hint})
    return None


def review(session: ConsoleSession) -> flask.Response:
    """What the ticked requests are, before anything is decided. Each tick is named by its request's id."""
    given = session.form_error.values if session.form_error else flask.request.args
    verdict, requests = _verdict(given), _chosen(session, given)
    obstacles = {each.id: each.obstacle(session.principal.actor, verdict) for each in requests}
    ready = [each for each in requests if not obstacles[each.id]]
    return page(
        session,
        "selection.html",
        verdict=verdict,
        ready=ready,
        left=[(each, obstacles[each.id]) for each in requests if obstacles[each.id]],
        sums=_sums(ready),
    )


def decide(session: ConsoleSession) -> flask.Response:
    """Answer the ticked requests. A refusal holds up no other answer, and the next page says what became of each."""
    given = flask.request.form
    verdict, requests, reason = _verdict(given), _chosen(session, given), forms.optional("reason")
    if not requests:
        raise InvalidInputError("Nothing was ticked, so nothing was decided.")
    for request in requests:
        if verdict == "approve" and request.problems:
            continue
        with suppress(ConflictError, NotAllowedError):
            (request.approve if verdict == "approve" else request.deny)(actor=session.principal.actor, reason=reason)
    requests[-1].outcome(wait=_WAIT)
    return see(".decided", verdict=verdict, **{each.id: "" for each in requests})


def decided(session: ConsoleSession) -> flask.Response:
    given, actor = flask.request.args, session.principal.actor
    verdict, rows = _verdict(given), []
    for request in _chosen(session, given):
        outcome = request.outcome(viewer=actor)
        counts = actor in request.approved_by if verdict == "approve" else actor == request.denied_by
        refusal = None if counts else request.obstacle(actor, verdict) or "Your answer is not recorded."
        rows.append((request, outcome, refusal))
    done = _sums(request for request, outcome, refusal in rows if outcome.status == "done" and not refusal)
    return page(session, "decided.html", verdict=verdict, rows=rows, sums=done)


def _verdict(given: Mapping[str, str]) -> Literal["approve", "deny"]:
    if given.get("verdict") == "deny":
        return "deny"
    if given.get("verdict") != "approve" and any(name.startswith("apr_") for name in given):
        raise InvalidInputError("Nothing was decided. Tick the requests, then approve or deny them.")
    return "approve"


def _chosen(session: ConsoleSession, given: Mapping[str, str]) -> list[ApprovalRequest]:
    if len(ids := [name for name in given if name.startswith("apr_")]) > MOST_AT_ONCE:
        raise InvalidInputError(f"At most {count(MOST_AT_ONCE, 'request')} can be decided together.")
    return [session.approval(each) for each in ids]


def _sums(requests: Iterable[ApprovalRequest]) -> dict[str, str]:
    """Total the requests' amounts by currency."""
    sums: dict[str, Decimal] = defaultdict(Decimal)
    with localcontext(prec=MAX_PREC):
        for request in requests:
            if request.amount is not None:
                sums[request.currency] += Decimal(request.amount)
    return {currency: f"{amount:f}" for currency, amount in sums.items()}
