"""Delivers the outbox's notifications to Slack."""

import logging
from typing import Any

from onceward.app.approvals import ApprovalRequest
from onceward.app.notifications import Notification
from onceward.app.views import RunSummary
from onceward.base.errors import LedgerError, TryLater
from onceward.base.redaction import explain
from onceward.definitions.approval import members
from onceward.slack import edits, messages
from onceward.slack.blocks import SlackMessage, note
from onceward.slack.client import Destination, MessageTracker
from onceward.slack.config import channel_for, users_among
from onceward.slack.workspace import Workspace

_MIN_RETRY_DELAY, _MAX_RETRY_DELAY = 60, 3600
_GIVE_UP_AFTER = 7 * 86_400

logger = logging.getLogger("onceward")


def deliver(workspace: Workspace, item: Notification) -> None:
    """Deliver one notification. It shows the current state, so a repeated or late delivery is harmless."""
    try:
        _HANDLERS[item.about](workspace, item)
    except (TryLater, LedgerError):
        raise
    except Exception as error:
        _retry_later(workspace, item, explain(error))


def _retry_later(workspace: Workspace, item: Notification, why: str) -> None:
    """Requeue a refused message with back-off, as the bot may yet be invited. The run's other messages go ahead."""
    now = workspace.notifier.now()
    since = item.body.get("refused_at", now)
    if item.about in ("whisper", "edit") or now - since > _GIVE_UP_AFTER:
        logger.error("A Slack message about %s is dropped. %s", item.run_id, why)
        return
    delay = min(max(now - since, _MIN_RETRY_DELAY), _MAX_RETRY_DELAY)
    logger.error("A Slack message about %s is set aside for %.0f s. %s", item.run_id, delay, why)
    workspace.notifier.enqueue(item.run_id, item.body | {"refused_at": since}, not_before=now + delay)


def _approval(workspace: Workspace, item: Notification) -> None:
    request = workspace.app.approval(item.approval_id, tenant=item.tenant)
    run, tracker = workspace.snapshot(item.run_id).summary(), workspace.tracker(item.run_id)
    card = _card(workspace, request)
    roles = [] if request.open_to_anyone else [request.role]
    if not roles and workspace.is_private(run):  # Only its owner may see it, or answer.
        title = f"{request.agent} asks its owner whether to repeat a write ({request.status})"
        card = messages.withheld(run, title, workspace.public_url)
    if not tracker.update(request.id, card):
        tracker.post(request.id, _channel(workspace, *roles, request.agent), card)
    tracker.update(f"{request.id} escalated", card)
    if request.status == "open":
        waits = f"Waiting for {request.role if roles else 'a person'} to approve {request.tool}."
        _post_in_thread(workspace, run, f"{request.id} waits", note(waits))


def _card(workspace: Workspace, request: ApprovalRequest) -> SlackMessage:
    # A channel is no one person, so it is shown nothing that a private run keeps to its owner.
    return messages.approval_card(request, request.outcome(viewer=""), workspace.public_url)


def _reminder(workspace: Workspace, item: Notification) -> None:
    request, escalating = workspace.app.approval(item.approval_id, tenant=item.tenant), item.about == "escalation"
    if request.status != "open":
        return
    role = (request.escalate_to if escalating else None) or request.role
    card, tracker = _card(workspace, request), workspace.tracker(item.run_id)
    tracker.update(request.id, card, check=True)  # If somebody deleted it, it is posted anew.
    channel = _channel(workspace, role, request.role, request.agent)
    same_channel = channel == _channel(workspace, request.role, request.agent)
    thread = tracker.post(request.id if same_channel else f"{request.id} escalated", channel, card)
    not_voted = set(members(workspace.app._services.runtime.roles, request.tenant, role)) - set(request.approved_by)
    message = messages.reminder(request, users_among(workspace.slack, not_voted), escalating=escalating)
    tracker.post(f"{request.id} {item.about}", thread, message, broadcast=same_channel)


def _need(workspace: Workspace, item: Notification) -> None:
    snapshot, alert = workspace.snapshot(item.run_id), item.body["holdup"]
    if (need := next((each for each in snapshot.own_needs() if each.alert == alert), None)) is None:
        return
    run, (tracker, name) = snapshot.summary(), _need_message(workspace, item)
    title, in_thread = messages.headline(run, alert), f"{name} at {item.body['seq']}"
    if need.kind == "question" and _post_in_thread(workspace, run, in_thread, messages.question(need), title):
        return
    message = messages.need_alert(run, need, title, workspace.public_url, private=workspace.is_private(run))
    tracker.post(name, _channel(workspace, run.agent), message)
    _post_in_thread(workspace, run, in_thread, note(f"Waiting for an operator: {title}"))


def _need_met(workspace: Workspace, item: Notification) -> None:
    run, (tracker, name) = workspace.snapshot(item.run_id).summary(), _need_message(workspace, item)
    if tracker.update(name, messages.released(run, item.body["holdup"], workspace.public_url)):
        tracker.forget(name)


def _contradiction(workspace: Workspace, item: Notification) -> None:
    snapshot, seq = workspace.snapshot(item.run_id), item.body["seq"]
    run = snapshot.summary()
    message = messages.contradicted(run, snapshot.entry(seq), workspace.public_url)
    if workspace.is_private(run):
        message = messages.withheld(run, message.summary, workspace.public_url)
    workspace.tracker(run.id).post(f"fact {seq}", _channel(workspace, run.agent), message)


def _start(workspace: Workspace, item: Notification) -> None:
    snapshot = workspace.snapshot(item.run_id)
    run = snapshot.summary()
    if run.agent in workspace.threaded and not run.erased_at and not workspace.thread_of(run):
        opening = messages.opening(run, snapshot.values(1)["input"], workspace.public_url)
        if workspace.is_private(run):
            opening = messages.withheld(run, opening.summary, workspace.public_url)
        thread = workspace.tracker(run.id).post("opening", _channel(workspace, run.agent), opening)
        workspace.record_run_thread(run.id, thread)
    _post_in_thread(workspace, run, "start", note(f"Started {run.id}. Reply in this thread to steer it."))


def _ending(workspace: Workspace, item: Notification) -> None:
    snapshot, status = workspace.snapshot(item.run_id), item.body["status"]
    run = snapshot.summary()
    output: Any = f"The run ended as {status.replace('_', ' ')}. {run.reason or ''}".strip()
    if status == "completed":
        output = next(iter(snapshot.values(item.body["reply"]).values()), None)
    elif sent := snapshot.sent():
        output += f"\n{messages.sent_text(sent)}"
    answer = messages.answer(run, output, workspace.public_url)
    _post_in_thread(workspace, run, f"fact {item.body['seq']}", answer, f"{run.agent} has ended")


def _reply(workspace: Workspace, item: Notification) -> None:
    run = workspace.snapshot(item.run_id).summary()
    _post_in_thread(workspace, run, f"reply to {item.body['to']}", note(item.body["text"]), "Passed on")


def _ephemeral(workspace: Workspace, item: Notification) -> None:
    where = {"channel": item.body["channel"], "user": item.body["user"], "thread_ts": item.body["thread"]}
    workspace.client.call("chat.postEphemeral", **where, **note(item.body["text"]).arguments())


def _post_in_thread(
    workspace: Workspace, run: RunSummary, name: str, message: SlackMessage, title: str | None = None
) -> bool:
    """Post in the run's thread; False if it has none. `title` replaces the content if the run is private."""
    if thread := workspace.thread_of(run):
        if title and not workspace.may_show_in_thread(run):
            message = messages.withheld(run, title, workspace.public_url)
        workspace.tracker(run.id).post(name, thread, message)
    return thread is not None


def _need_message(workspace: Workspace, item: Notification) -> tuple[MessageTracker, str]:
    """The tracker and the name of a need's message. All the children that wait on one budget share one."""
    alert = item.body["holdup"]
    name = " ".join(str(alert[key]) for key in ("kind", "call", "attempts", "of", "connector") if key in alert)
    return workspace.tracker(alert.get("run", item.run_id)), name


def _channel(workspace: Workspace, *names: str) -> Destination:
    return Destination(channel_for(workspace.slack, *names))


# The keys are stored in outbox items.
_HANDLERS = {
    "approval": _approval,
    "reminder": _reminder,
    "escalation": _reminder,
    "holdup": _need,
    "release": _need_met,
    "contradiction": _contradiction,
    "start": _start,
    "ending": _ending,
    "reply": _reply,
    "whisper": _ephemeral,
    "edit": edits.deliver,
}
