"""The inbox, and the pages that decide approvals."""

import flask

from onceward.app.approvals import ApprovalRequest
from onceward.app.authorization import Act
from onceward.base.errors import ConflictError, InvalidInputError, NotAllowedError
from onceward.base.serialization import as_json
from onceward.web.console import forms
from onceward.web.console.forms import FormField, differences, form_for, read_edit
from onceward.web.console.render import file_previews, page, see
from onceward.web.console.session import ConsoleSession


def approval(session: ConsoleSession, approval_id: str) -> flask.Response:
    request = _find(session, approval_id)
    snapshot = session.app.run(request.run_id).snapshot()
    call = snapshot.open_call(request.call_id)
    others = session.app.approvals(tenant=request.tenant, limit=2, viewer=session.principal.actor)
    sees_run = session.may_read(request.run_id)
    answers = request.answers
    return page(
        session,
        "approval.html",
        request=request,
        started_by=snapshot.summary().actor if sees_run else None,
        files=file_previews(session, request.files() if sees_run else []),
        sees_run=sees_run,
        answers=[(each, list(differences(request.args, each.args)) if each.args else []) for each in answers],
        may_approve=_may(session, request, "approve"),
        may_deny=_may(session, request, "deny"),
        editor=None if (call and call.attempts) or not _may(session, request, "edit") else _editor(request),
        successor=call and call.approval_id,
        following=next((each for each in others if each.id != request.id), None),
    )


def approve(session: ConsoleSession, approval_id: str) -> flask.Response:
    _find(session, approval_id).approve(actor=session.principal.actor, reason=forms.optional("reason"))
    return see(".approval", approval_id=approval_id)


def deny(session: ConsoleSession, approval_id: str) -> flask.Response:
    _find(session, approval_id).deny(actor=session.principal.actor, reason=forms.optional("reason"))
    return see(".approval", approval_id=approval_id)


def edit(session: ConsoleSession, approval_id: str) -> flask.Response:
    """First shows the edit's preview. That page sends the same fields again, with the digest of what it showed."""
    request = _find(session, approval_id)
    if (form := _editor(request)) is None:
        raise ConflictError(f"The arguments of {request.tool!r} cannot be edited.")
    edited = read_edit(form, flask.request.form)
    if as_json(edited) == as_json(request.args):
        raise InvalidInputError("Nothing was changed. Change a field, or approve the request as it is.")
    if (confirm := forms.optional("confirm")) is None:
        shown = request.preview_edit(edited, actor=session.principal.actor)
        sent = {name: forms.text(name) for name in (*form.names(), "reason") if name in flask.request.form}
        changes = list(differences(request.args, shown.args))
        return page(session, "edit.html", request=request, edit=shown, changes=changes, sent=sent)
    request.approve(actor=session.principal.actor, args=edited, confirm=confirm, reason=forms.optional("reason"))
    return see(".approval", approval_id=approval_id)


def decide(session: ConsoleSession) -> flask.Response:
    """A refusal holds up no other answer."""
    chosen, verdict = dict.fromkeys(flask.request.form.getlist("request")), forms.text("verdict")
    if not chosen or verdict not in ("approve", "deny"):
        raise InvalidInputError("Nothing was decided. Tick the requests, then approve or deny them.")
    refusals = []
    for request in [_find(session, each) for each in chosen]:
        answer = request.approve if verdict == "approve" else request.deny
        try:
            answer(actor=session.principal.actor, reason=forms.optional("reason"))
        except (ConflictError, NotAllowedError) as error:
            refusals.append(str(error))
    if refusals:
        decided = f"Decided {len(chosen) - len(refusals)} of {len(chosen)}."
        raise ConflictError(" ".join([decided, *dict.fromkeys(refusals)]))
    return see(".inbox")


def _find(session: ConsoleSession, approval_id: str) -> ApprovalRequest:
    return session.app.approval(approval_id, tenant=session.principal.tenant, viewer=session.principal.actor)


def _editor(request: ApprovalRequest) -> FormField | None:
    tool = request._todays_tool()
    return form_for(request.args, tool.schema) if tool and request.args else None


def _may(session: ConsoleSession, request: ApprovalRequest, act: Act) -> bool:
    if not session.may("approve") or request.status != "open":
        return False
    try:
        request._authorize(session.principal.actor, act)
    except NotAllowedError:
        return False
    return True
