"""Handles what Slack sends: clicks, forms and messages.

A decision is committed before Slack is acknowledged. The updated message follows through the outbox.
"""

import json
import logging
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import parse_qs

import flask
from pydantic import BaseModel, Field, ValidationError
from slack_sdk.signature import SignatureVerifier
from werkzeug.exceptions import BadRequest, ServiceUnavailable, Unauthorized

from onceward.app.approvals import ApprovalRequest
from onceward.app.settings import setting
from onceward.base.errors import (
    ConfigurationError,
    ConflictError,
    InvalidInputError,
    NotAllowedError,
    NotFoundError,
    TryLater,
    problems,
)
from onceward.base.serialization import parse
from onceward.http import problem, read_body
from onceward.slack import edits, messages
from onceward.slack.blocks import Block, as_typed, fit
from onceward.slack.client import LARGEST_FILE, Destination, RefusedError
from onceward.slack.config import CHANNEL_ID, USER_ID, actor_of
from onceward.slack.messages import APPROVE, DENY, EDIT, WORKER_GONE, receipt_text
from onceward.slack.workspace import Workspace, unknown_user_message

UserId = Annotated[str, Field(pattern=f"^{USER_ID}$")]
ChannelId = Annotated[str, Field(pattern=f"^{CHANNEL_ID}$")]
Timestamp = Annotated[str, Field(pattern=r"^[0-9]{1,20}\.[0-9]{1,20}$")]

_REFUSALS = (ConflictError, NotAllowedError, NotFoundError)
_MODAL_TIMEOUT = 2  # Slack waits three seconds for the acknowledgement, and a trigger lasts no longer.

logger = logging.getLogger("onceward")

_MESSAGE_SUBTYPES = (None, "thread_broadcast", "file_share")

MAX_BODY = 2**20

Payload = TypeVar("Payload", bound=BaseModel)


class SlackUser(BaseModel):
    id: UserId


class SlackChannel(BaseModel):
    id: ChannelId


class BlockAction(BaseModel):
    action_id: str
    value: str = ""


class ButtonClick(BaseModel):
    user: SlackUser
    channel: SlackChannel | None = None
    trigger_id: str
    actions: list[BlockAction] = Field(min_length=1)


class InputValue(BaseModel):
    value: str | None = None


class ViewState(BaseModel):
    values: dict[str, dict[str, InputValue]]


class ModalView(BaseModel):
    callback_id: str
    private_metadata: str
    state: ViewState

    @property
    def typed(self) -> dict[str, str]:
        """By block id."""
        return {block: each["value"].value or "" for block, each in self.state.values.items() if "value" in each}


class ViewSubmission(BaseModel):
    user: SlackUser
    view: ModalView


class SharedFile(BaseModel):
    name: str | None = None
    size: int = 0
    url_private_download: str = ""


class MessageEvent(BaseModel):
    """An `app_mention` or a `message` event."""

    type: str
    user: UserId
    channel: ChannelId
    ts: Timestamp
    thread_ts: Timestamp | None = None
    text: str = ""
    files: list[SharedFile] = []


class BotAuthorization(BaseModel):
    user_id: UserId


class EventCallback(BaseModel):
    event: MessageEvent
    authorizations: list[BotAuthorization] = []


def build_blueprint(workspace: Workspace) -> flask.Blueprint:
    if (secret := setting("SLACK_SIGNING_SECRET")) is None or workspace.client.token is None:
        raise ConfigurationError(
            "Slack needs SLACK_SIGNING_SECRET and SLACK_BOT_TOKEN. They are on the Slack app's pages "
            "'Basic Information' and 'OAuth & Permissions'."
        )
    verifier = SignatureVerifier(secret)
    blueprint = flask.Blueprint("slack", __name__, url_prefix="/slack")
    blueprint.register_error_handler(Exception, problem)

    @blueprint.post("/interactions")
    def interactions() -> flask.Response:
        payload = _object(parse_qs(_signed_body(verifier)).get("payload", [""])[0])
        if payload.get("type") == "block_actions":
            on_click(workspace, _read(ButtonClick, payload))
        elif payload.get("type") == "view_submission":
            return _response(on_submission(workspace, _read(ViewSubmission, payload)))
        return _response(None)

    @blueprint.post("/events")
    def events() -> flask.Response:
        payload = _object(_signed_body(verifier))
        if payload.get("type") == "url_verification":
            return _response({"challenge": payload.get("challenge")})
        if payload.get("type") == "event_callback" and is_from_a_person(payload.get("event")):
            on_message(workspace, _read(EventCallback, payload))
        return _response(None)

    return blueprint


def on_click(workspace: Workspace, click: ButtonClick) -> None:
    action = click.actions[0]
    if action.action_id not in (APPROVE, DENY, EDIT, WORKER_GONE) or click.channel is None:
        return
    try:
        if action.action_id == WORKER_GONE:
            _actor(workspace, click.user.id)
            _open(workspace, messages.worker_gone_form(action.value, WORKER_GONE), click.trigger_id)
            return
        actor, request = _identify(workspace, click.user.id, action.value)
        if action.action_id == APPROVE:
            _decide(request, lambda: request.approve(actor=actor))
        else:
            _open_form(workspace, request, actor, action.action_id, click.trigger_id)
    except (*_REFUSALS, InvalidInputError) as error:
        workspace.send_ephemeral(click.user.id, Destination(click.channel.id), error.without_hint)


def on_submission(workspace: Workspace, submission: ViewSubmission) -> dict[str, Any] | None:
    """Handle a submitted form, and return what becomes of the modal. With None it closes."""
    view, typed = submission.view, submission.view.typed
    if view.callback_id not in (DENY, EDIT, edits.CONFIRM, WORKER_GONE):
        return None
    try:
        about, _, digest = view.private_metadata.partition(" ")
        reason = typed.get(messages.REASON, "").strip() or None
        if view.callback_id == WORKER_GONE:
            actor = _actor(workspace, submission.user.id)
            run = workspace.app.run_of(about, tenant=workspace.tenant)
            run.declare_worker_gone(about, actor=actor, note=reason)
            return None
        actor, request = _identify(workspace, submission.user.id, about)
        try:
            if view.callback_id == DENY:
                _decide(request, lambda: request.deny(actor=actor, reason=reason))
                return None
            _check_may_answer(request, actor, "edit")
            if view.callback_id == EDIT:
                shown = edits.preview(
                    workspace, request, actor, messages.read_changes(request.args, request.edit_form({}), typed)
                )
                return {"response_action": "update", "view": shown}
            edit = edits.recall(workspace, request, actor, digest)
            _decide(request, lambda: request._approve_previewed(edit, actor))
        except InvalidInputError as error:
            errors = {messages.REASON: fit(str(error), 300)}
            if view.callback_id != DENY:
                errors = messages.errors_by_block(request.args, request.edit_form({}), typed, error)
            if not errors:
                raise
            return {"response_action": "errors", "errors": errors}
    except (*_REFUSALS, InvalidInputError) as error:
        return {"response_action": "update", "view": messages.refusal(error.without_hint)}
    return None


def _actor(workspace: Workspace, user: str) -> str:
    if (actor := actor_of(workspace.slack, user)) is None:
        raise NotAllowedError(unknown_user_message(user))
    return actor


def _identify(workspace: Workspace, user: str, request_id: str) -> tuple[str, ApprovalRequest]:
    actor = _actor(workspace, user)
    return actor, workspace.app.approval(request_id, tenant=workspace.tenant, viewer=actor)


def _decide(request: ApprovalRequest, answer: Callable[[], ApprovalRequest]) -> None:
    before = (request.status, request.approved_by)
    if (answer().status, request.approved_by) == before:
        raise ConflictError("Your answer is already recorded, and counts once.")


def _check_may_answer(request: ApprovalRequest, actor: str, act: Literal["edit", "deny"]) -> None:
    """Refuse early, so that nobody fills in a form in vain. The answer is checked again, under the run's lock."""
    if why := request.obstacle(actor, act):
        raise ConflictError(why)


def _open_form(workspace: Workspace, request: ApprovalRequest, actor: str, action: str, trigger: str) -> None:
    _check_may_answer(request, actor, "edit" if action == EDIT else "deny")
    form = (
        messages.edit_form(request, request.edit_form({}), action)
        if action == EDIT
        else messages.denial_form(request, action)
    )
    _open(workspace, form, trigger)


def _open(workspace: Workspace, view: Block, trigger: str) -> None:
    try:
        workspace.client.call("views.open", timeout=_MODAL_TIMEOUT, trigger_id=trigger, view=view)
    except (RefusedError, TryLater) as error:
        logger.warning("The form for %s did not open. %s", view["private_metadata"], error)
        raise ConflictError("Slack did not open the form, and nothing was changed. Press the button again.") from None


def is_from_a_person(event: Any) -> bool:
    """Whether the event is a person's new message, rather than an edit, a bot's post or another kind of event."""
    return (
        isinstance(event, dict)
        and event.get("type") in ("app_mention", "message")
        and event.get("subtype") in _MESSAGE_SUBTYPES
        and not (event.get("bot_id") or event.get("edited"))
    )


def on_message(workspace: Workspace, callback: EventCallback) -> None:
    """A mention starts a run, and replies in its thread steer it. One thread has one run.

    A message may arrive as two events, each of them several times, so deduplication is by message and not by event.
    """
    event, agent = callback.event, workspace.agent
    name, thread = f"{event.channel}:{event.ts}", Destination(event.channel, event.thread_ts or event.ts)
    run = workspace.app.find(agent, _key(thread), tenant=workspace.tenant) if agent and event.thread_ts else None
    if event.thread_ts and (owner := workspace.owner_of(thread)):
        run = workspace.app.run(owner, tenant=workspace.tenant)
        agent = workspace.app.agents.get(run.agent, agent)
    if event.type == "message" and not (run and workspace.thread_of(run.snapshot().summary())):
        return
    text = as_typed(event.text, callback.authorizations[0].user_id if callback.authorizations else None)
    try:
        if agent is None:
            raise NotAllowedError("No agent answers mentions here. Whoever runs Onceward can name one.")
        if (actor := actor_of(workspace.slack, event.user)) is None:
            raise NotAllowedError(unknown_user_message(event.user))
        files, notes = _shared_files(workspace, event)
        text = "\n".join(filter(None, [text, *notes]))
        if not text and not files:
            raise InvalidInputError(f"Say in words what {agent.name} should do.")
        if run is None or workspace.tried_to_start(name):
            with suppress(ConflictError):  # Another mention in the thread got there first.
                workspace.record_mention(name, _key(thread), thread)
                workspace.app.start(agent, text, key=_key(thread), tenant=workspace.tenant, actor=actor, files=files)
                return
            run = workspace.app.find(agent, _key(thread), tenant=workspace.tenant)
        if run is None or workspace.thread_of(run.snapshot().summary()) is None:
            raise ConflictError("This thread cannot have a run. Mention me in a new message.")
        receipt = run.steer(text, actor=actor, key=f"slack:{name}", files=files)
        workspace.notifier.enqueue(run.id, {"about": "reply", "to": name, "text": receipt_text(receipt)}, once=name)
    except (NotAllowedError, InvalidInputError, ConflictError) as error:
        # Slack shows a private message in a thread only if the thread has replies.
        workspace.send_ephemeral(event.user, Destination(event.channel, event.thread_ts), str(error), once=name)


def _shared_files(workspace: Workspace, event: MessageEvent) -> tuple[dict[str, bytes], list[str]]:
    """Download a message's files. Returns them by path, and a note for the model on each that cannot be fetched."""
    files: dict[str, bytes] = {}
    notes = []
    for number, file in enumerate(event.files, 1):
        name = re.sub(r"[^\w .-]", "_", file.name or "").strip(". ")[-60:] or "file"
        # Pasted pictures all have one name, and must not replace one another.
        path = f"slack/{event.ts}-{number}/{name}"
        try:
            content = workspace.client.download(file.url_private_download) if file.size <= LARGEST_FILE else None
        except TryLater as error:
            raise ServiceUnavailable(f"{error}.") from None  # Slack sends the event again.
        if content is None:
            notes.append(f"[{name} was attached in Slack, and could not be fetched.]")
        else:
            files[path] = content
    return files, notes


def _key(thread: Destination) -> str:
    return f"slack:{thread.channel}:{thread.thread}"


def _signed_body(verifier: SignatureVerifier) -> str:
    request = flask.request
    body = read_body(MAX_BODY)
    timestamp = request.headers.get("X-Slack-Request-Timestamp", "")
    # The SDK's arithmetic overflows on a timestamp of hundreds of digits.
    if len(timestamp) > 20 or not verifier.is_valid(body, timestamp, request.headers.get("X-Slack-Signature")):
        raise Unauthorized("The signature is wrong, or more than five minutes old.")
    return body.decode()


def _object(text: str) -> dict[str, Any]:
    try:
        payload = parse(text)
    except InvalidInputError as error:
        raise BadRequest(f"The payload is not JSON that can be accepted: {error}.") from None
    if not isinstance(payload, dict):
        raise BadRequest("The payload is not a JSON object.")
    return payload


def _read(shape: type[Payload], payload: dict[str, Any]) -> Payload:
    try:
        return shape.model_validate(payload)
    except ValidationError as error:
        raise BadRequest(f"The payload is not as Slack sends it: {problems(error)}.") from None


def _response(body: dict[str, Any] | None) -> flask.Response:
    headers = {"X-Content-Type-Options": "nosniff"}
    if body is None:
        return flask.Response(b"", 200, headers, "text/plain")
    return flask.Response(json.dumps(body), 200, headers, "application/json")
