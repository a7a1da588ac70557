"""Commands that list and decide approval requests."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Annotated, Any

import typer

from onceward import ApprovalRequest, ConflictError, InvalidInputError, NotAllowedError, OncewardError
from onceward.base.units import seconds
from onceward.cli.command import (
    As,
    ExitCode,
    Json,
    OnlyTenant,
    Reason,
    actor_of,
    describe_error,
    open_app,
    parse_object,
)
from onceward.cli.output import Screen, warn
from onceward.cli.prompts import confirms, show_edit, show_outcome
from onceward.cli.status import show_how_to_continue

Ids = Annotated[list[str], typer.Argument(metavar="ID...", help="As `onceward approvals` lists them.")]


def approve(
    ids: Ids,
    edit: Annotated[
        str | None, typer.Option("--edit", metavar="JSON", help="Arguments to change before approving.")
    ] = None,
    preview: Annotated[bool, typer.Option("--preview", help="With --edit: only print its preview and digest.")] = False,
    confirm: Annotated[
        str | None, typer.Option("--confirm", metavar="DIGEST", help="With --edit: what --preview printed.")
    ] = None,
    reason: Reason = None,
    actor: As = None,
    tenant: OnlyTenant = None,
    json: Json = False,
) -> int:
    """Approve requests."""
    screen, name = Screen(json), actor_of(actor)
    changes = None if edit is None else parse_object(edit, "--edit")
    if changes is not None and len(set(ids)) > 1:
        raise InvalidInputError("--edit changes one call. Give one id with it.")
    if (preview and confirm is not None) or (changes is None and (preview or confirm is not None)):
        raise InvalidInputError("Give --edit with --preview first, and then the same --edit with --confirm DIGEST.")
    if preview and changes is not None:
        return _preview(screen, ids[0], changes, name, tenant)

    def act(request: ApprovalRequest) -> None:
        args, digest = changes, confirm
        if changes is not None and confirm is None and screen.interactive:
            shown = request.preview_edit(changes, actor=name)
            with suppress(EOFError):
                if confirms(screen, request, shown):
                    args, digest = shown.args, shown.digest
            if digest is None:
                raise ConflictError("The edit was not confirmed, so nothing was changed or approved.")
        request.approve(actor=name, args=args, confirm=digest, reason=reason)

    return _answer(screen, ids, name, tenant, act)


def _preview(screen: Screen, request_id: str, changes: dict[str, Any], actor: str, tenant: str | None) -> int:
    with open_app() as app:
        request = app.approval(request_id, tenant=tenant)
        edit = request.preview_edit(changes, actor=actor)
    screen.json(edit.model_dump())
    show_edit(screen, request, edit)
    screen.heading("To approve exactly this, replace --preview with:", "")
    screen.commands(f"--confirm {edit.digest}")
    return ExitCode.OK


def deny(ids: Ids, reason: Reason = None, actor: As = None, tenant: OnlyTenant = None, json: Json = False) -> int:
    """Deny requests. The model is told the reason."""
    name = actor_of(actor)
    return _answer(Screen(json), ids, name, tenant, lambda each: each.deny(actor=name, reason=reason))


def outcome(
    ids: Ids,
    wait: Annotated[
        str, typer.Option("--wait", metavar="DURATION", help="For a call that is being carried out.")
    ] = "0s",
    tenant: OnlyTenant = None,
    json: Json = False,
) -> int:
    """Say what became of decided requests' calls."""
    screen, until = Screen(json), time.monotonic() + seconds(wait, "--wait")
    with open_app() as app:
        requests = [app.approval(each, tenant=tenant) for each in dict.fromkeys(ids)]
        outcomes = [request.outcome(wait=max(until - time.monotonic(), 0)) for request in requests]
    screen.json([each.model_dump() for each in outcomes])
    for each in outcomes:
        show_outcome(screen, each)
    statuses = {"failed" if each.later_failure else each.status for each in outcomes}
    if statuses & {"failed", "exited", "denied", "expired", "not_run", "undone"}:
        return ExitCode.FAILED
    return ExitCode.OK if statuses == {"done"} else ExitCode.WAITING


def _answer(
    screen: Screen, ids: Sequence[str], actor: str, tenant: str | None, act: Callable[[ApprovalRequest], object]
) -> int:
    """Answer each request. A mistyped id stops everything before the first answer; a refusal holds up no other."""
    answered: list[dict[str, Any]] = []
    refused: list[tuple[str, OncewardError]] = []
    with open_app() as app:
        for request in [app.approval(each, tenant=tenant) for each in dict.fromkeys(ids)]:
            before = request.approved_by, request.denied_by
            try:
                act(request)
            except (ConflictError, NotAllowedError, InvalidInputError) as error:
                if isinstance(error, InvalidInputError) and (len(ids) == 1 or not error.problems):
                    raise
                refused.append((request.id, error))
                warn(f"Error: {error}" if request.id in str(error) else f"Error: {request.id}: {error}", "red")
                continue
            repeated = before == (request.approved_by, request.denied_by)
            answered.append(request.describe() | {"repeated": repeated})
            screen.say(_outcome(request, actor, repeated))
        if approved := [each["id"] for each in answered if each["status"] == "approved"]:
            screen.heading("To see what becomes of it:", "")
            screen.commands(f"onceward outcome {' '.join(approved)}")
        show_how_to_continue(screen, app, [each["run_id"] for each in answered if each["status"] != "open"], actor)
    report = {"answered": answered, "refused": [{"id": name} | describe_error(error) for name, error in refused]}
    screen.json(report | (describe_error(refused[0][1]) if refused else {}))
    return ExitCode.FAILED if refused else ExitCode.OK


def _outcome(request: ApprovalRequest, actor: str, repeated: bool) -> str:
    if repeated:
        return f"{request.id}: this answer by {actor} was already recorded."
    if request.unconfirmed_edit:
        return (
            f"{request.id}: {actor} edited {request.tool} without confirming its preview. "
            "If the edit changes that, the call is asked anew."
        )
    text = f"{request.id}: {actor} {'denied' if request.denied_by else 'approved'} {request.tool}."
    if request.status == "open":
        text += f" It stays open. {request.requirement}."
    return text
