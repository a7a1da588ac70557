"""An edit is previewed, then confirmed. Slack waits three seconds for either, and a preview can take longer."""

import secrets
from typing import Any

from onceward.app.approvals import ApprovalRequest, PreviewTimeoutError
from onceward.app.notifications import Notification
from onceward.app.views import Edit
from onceward.base.errors import ConflictError, InvalidInputError, NotAllowedError, NotFoundError, TryLater
from onceward.slack import messages
from onceward.slack.blocks import Block
from onceward.slack.client import RefusedError
from onceward.slack.workspace import Workspace

CONFIRM = "onceward.confirm"

_TOPIC = "slack.edit"
_PREVIEW_TIMEOUT = 1.5
_UPDATE_ATTEMPTS = 4


def preview(workspace: Workspace, request: ApprovalRequest, actor: str, changes: dict[str, Any]) -> Block:
    """The modal that follows the edit form. A slow preview replaces it later, through the outbox."""
    try:
        return _confirmation(workspace, request, actor, request._preview_edit(changes, actor, _PREVIEW_TIMEOUT))
    except PreviewTimeoutError:
        view = f"onceward_{secrets.token_hex(12)}"
        body = {"about": "edit", "request": request.id, "actor": actor, "changes": changes, "view": view}
        workspace.notifier.enqueue(view, body)
        return messages.notice("One moment", "The preview will appear here. Nothing is approved yet.") | {
            "external_id": view
        }


def deliver(workspace: Workspace, item: Notification) -> None:
    actor = item.body["actor"]
    try:
        request = workspace.app.approval(item.body["request"], tenant=workspace.tenant, viewer=actor)
        view = _confirmation(workspace, request, actor, request.preview_edit(item.body["changes"], actor=actor))
    except (ConflictError, InvalidInputError, NotAllowedError, NotFoundError) as error:
        view = messages.refusal(error.without_hint)
    try:
        workspace.client.call("views.update", external_id=item.body["view"], view=view)
    except RefusedError as error:
        if error.code == "not_found" and item.attempts < _UPDATE_ATTEMPTS:
            raise TryLater("the modal is not open yet", 1) from None
        raise


def recall(workspace: Workspace, request: ApprovalRequest, actor: str, digest: str) -> Edit:
    """The edit that was shown to `actor` under this digest."""
    kept = workspace.store.get(_TOPIC, [request.id, actor])
    if kept is None or kept["digest"] != digest:
        raise ConflictError("This is not the edit that you previewed last. Press Edit again.")
    return Edit(**kept)


def _confirmation(workspace: Workspace, request: ApprovalRequest, actor: str, edit: Edit) -> Block:
    """Store the edit, and return the form that confirms it. A modal can carry only 3,000 characters."""
    workspace.store.put(_TOPIC, [request.id, actor], edit.model_dump(), run_id=request.run_id)
    return messages.confirmation_form(request, edit, CONFIRM)
