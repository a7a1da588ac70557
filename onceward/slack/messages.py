"""The messages and forms that people see in Slack."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from onceward.app.edits import AmbiguousError, EditForm, FormField
from onceward.app.run import Receipt
from onceward.app.views import ApprovalOutcome, ApprovalView, CallView, Edit, Need, RunSummary, SentWrite, TimelineEntry
from onceward.base.errors import InvalidInputError
from onceward.base.names import DEFAULT_TENANT
from onceward.base.serialization import as_json, as_text, parse
from onceward.definitions.preview import describe_problems
from onceward.slack import blocks as b
from onceward.slack.blocks import Path, fit, label, leaves

REASON = "reason"

_TYPED = ("whole", "number", "decimal", "date", "text")
_MAX_INPUT = 3000
_MAX_FIELDS = 60
_MAX_FORM_TEXT = 30_000

APPROVE, DENY, EDIT = "onceward.approve", "onceward.deny", "onceward.edit"

_MAX_MENTIONS = 20

WORKER_GONE = "onceward.worker_gone"

_HEADINGS = {
    "done": "Done",
    "exited": "Exited with an error",
    "undone": "Undone",
    "failed": "Failed",
    "unknown": "Outcome unknown",
    "asked_again": "Asked again",
    "not_run": "Not carried out",
}

_WRITES_LISTED = 10
_PRIVATE = "This run has used a person's own access, so its details are not shown here."


def approval_card(request: ApprovalView, outcome: ApprovalOutcome, public_url: str | None) -> b.SlackMessage:
    is_open = request.status == "open"
    word = "Edited" if request.unconfirmed_edit else request.status.capitalize()
    if request.status == "approved":
        word = "A later step failed" if outcome.later_failure else _HEADINGS.get(outcome.status, word)
    title = f"{word}: {request.tool if request.heading == request.tool else outcome.title}"
    if is_open:
        title = f"Needs values: {request.heading}" if request.problems else f"Approve {request.heading}?"
    edit = next((answer.args for answer in request.answers if answer.args is not None), None)
    blocks = [b.header(title)]
    if request.undoes:
        blocks.append(b.paragraph(f"This undoes an earlier write, {request.undoes}."))
    if request.why_again:
        blocks.append(b.paragraph(request.why_again if request.repeats else f"Asked again: {request.why_again}", 500))
    if request.preview is not None:
        blocks += [b.context("Preview before the edit" if edit else "Preview"), *b.sections_of(request.preview, 2)]
    if request.args or edit:
        blocks += [b.context("Arguments as edited" if edit else "Arguments"), *b.sections_of(edit or request.args)]
    blocks += [{"type": "divider"}, b.paragraph(_status_text(request, edited=edit is not None), 1000)]
    if is_open and request.problems:
        blocks.append(
            b.paragraph(f"It cannot be approved without an edit. {describe_problems(request.problems)}", 1000)
        )
    if request.status == "approved" and outcome.status != "working":
        # Not its result: a gated read's may be just what the channel is not meant to see.
        said = [outcome.text, outcome.cause, outcome.later_failure]
        blocks.append(b.paragraph(" ".join(filter(None, said)), 1500))
    facts: list[str | b.Block] = [f"{request.agent} · {request.tool} · {request.id}"]
    if is_open:
        buttons = [] if request.problems else [b.button("Approve", APPROVE, request.id, "primary")]
        buttons.append(b.button("Deny", DENY, request.id, "danger"))
        if editable(request.args) and not (request.open_to_anyone or request.undoes):
            buttons.append(b.button("Edit", EDIT, request.id))
        blocks.append({"type": "actions", "elements": buttons})
        facts += [b.markup(f"Expires {b.date(request.expires_at)}")] if request.expires_at else []
    commands = [f"show {request.run_id}", *([f"approve {request.id}"] if is_open else [])]
    link = b.details_link(public_url, f"/approvals/{request.id}", *commands)
    return b.SlackMessage(f"{title} ({request.agent})", [*blocks, b.context(*facts)], link)


def reminder(request: ApprovalView, users: Sequence[str], *, escalating: bool) -> b.SlackMessage:
    text = f"{request.heading} still waits for {request.role}."
    if escalating:
        text = f"Escalated: {text} Members of {request.escalate_to} may now decide too."
    mentions = [{"type": "section", "text": b.markup(" ".join(f"<@{user}>" for user in users[:_MAX_MENTIONS]))}]
    return b.SlackMessage(text, [b.paragraph(text), *(mentions if users else [])])


def _status_text(request: ApprovalView, *, edited: bool) -> str:
    voters = list(dict.fromkeys(request.approved_by))
    last = request.answers[-1] if request.answers else None
    because = f": {last.reason}" if last and last.reason else "."
    match request.status:
        case "open":
            return f"{request.requirement}." + (f" Approved so far by {', '.join(voters)}." if voters else "")
        case "approved" if request.unconfirmed_edit and last:
            return f"Edited by {last.actor}, who did not confirm its preview. If that changed, it is asked anew."
        case "approved" if edited and last:
            return f"Edited and approved by {last.actor}{because}"
        case "approved":
            return f"Approved by {', '.join(voters)}{because}"
        case "denied":
            return f"Denied by {request.denied_by}{because}"
        case "expired":
            return "Nobody approved it in time."
        case "void":
            return "No longer asked: the run was stopped or steered, or the call was settled."


def headline(run: RunSummary, alert: dict[str, Any]) -> str:
    """The title of a need's message. It is made from the `alert`, which is all that is left once the need is met."""
    return {
        "input": f"{run.agent} has a question",
        "unknown_outcome": f"Did {alert.get('tool')} happen?",
        "reconnect": f"{run.agent} needs {alert.get('connector')} to be connected",
        "stuck": f"{run.agent} is stuck",
        "budget": f"{run.agent} has reached its budget",
    }[alert["kind"]]


def withheld(run: RunSummary, title: str, public_url: str | None) -> b.SlackMessage:
    """The message to post in place of one that would show a private run's content."""
    return _run_message(run, title, [b.paragraph(_PRIVATE)], public_url, f"show {run.id}")


def need_alert(run: RunSummary, need: Need, title: str, public_url: str | None, *, private: bool) -> b.SlackMessage:
    if need.call and need.kind != "question":
        return _unknown_outcome(run, need.call, title, public_url, private=private)
    if private:
        return withheld(run, title, public_url)
    command = {
        "reconnect": f"connect {need.connector}" + ("" if run.tenant == DEFAULT_TENANT else f" --tenant {run.tenant}"),
        "stuck": f"retry {need.run_id}",
        "budget": f"budget {need.run_id} --{need.limit} NEW_TOTAL",
        "question": f'steer {need.run_id} "ANSWER"',
    }[need.kind]
    page = "/connections" if need.kind == "reconnect" else f"/runs/{need.run_id}"
    return _run_message(run, title, b.sections_of(need.text, 2), public_url, command, page=page)


def _unknown_outcome(
    run: RunSummary, call: CallView, title: str, public_url: str | None, *, private: bool
) -> b.SlackMessage:
    details = [b.paragraph(_PRIVATE)]
    if not private:
        details = b.sections_of(call.reason or "It was sent, and no answer came.", 2)
        details += b.sections_of({"arguments": call.args, "key": call.idempotency_key})
    if call.sender:
        details.append(b.paragraph(f'{call.sender} Until then, "not done" and "failed" are recorded, but wait.'))
    if call.needs_worker_gone:
        details.append({"type": "actions", "elements": [b.button("The worker is gone", WORKER_GONE, call.id)]})
    attempt = f" --attempt {call.attempts}" if call.attempts > 1 else ""
    others = "" if call.sender else "|--not-done|--failed" if call.can_resend else "|--failed"
    command = f"resolve {call.id}{attempt} --done{others}"
    return _run_message(run, title, details, public_url, command, page="/" if private else None)


def released(run: RunSummary, alert: dict[str, Any], public_url: str | None) -> b.SlackMessage:
    return _run_message(run, f"No longer waiting: {headline(run, alert)}", [], public_url, f"show {run.id}")


def contradicted(run: RunSummary, entry: TimelineEntry, public_url: str | None) -> b.SlackMessage:
    details = b.sections_of(f"{entry.call_id}: {entry.long_text}")
    return _run_message(run, f"A write of {run.agent} needs checking", details, public_url, f"show {run.id}")


def opening(run: RunSummary, task: Any, public_url: str | None) -> b.SlackMessage:
    """The first message of a run's thread. An input that has a title is shown by that alone."""
    shown = task.get("title") or task if isinstance(task, dict) else task
    details = b.sections_of(shown) if shown else []
    return _run_message(run, f"{run.agent} has started", details, public_url, f"show {run.id}")


def question(need: Need) -> b.SlackMessage:
    return b.SlackMessage(need.text or need.title, [*b.sections_of(need.text, 2), b.context("Reply to answer.")])


def answer(run: RunSummary, output: Any, public_url: str | None) -> b.SlackMessage:
    summary = output if isinstance(output, str) and output.strip() else f"{run.agent} has finished."
    blocks = b.sections_of(summary if output is None else output, 3)
    return b.SlackMessage(summary, blocks, b.details_link(public_url, f"/runs/{run.id}", f"show {run.id}"))


def receipt_text(receipt: Receipt) -> str:
    lines = ["Passed on." + (f" Calls that will now not run: {len(receipt.voided)}." if receipt.voided else "")]
    if not receipt.dispatched:
        return f"{lines[0]} Nothing had been sent yet."
    lines.append("Already sent:")
    for write in receipt.dispatched[-_WRITES_LISTED:]:
        outcome = "outcome unknown" if write.outcome == "unknown" else write.outcome
        lines.append(f"• {write.tool} {fit(as_json(write.args), 150)}: {outcome}")
    if len(receipt.dispatched) > _WRITES_LISTED:
        lines.append("and earlier ones.")
    return "\n".join(lines)


def sent_text(newest_first: Sequence[SentWrite]) -> str:
    lines = [f"• {write.title}: {write.outcome.lower()}" for write in newest_first[:_WRITES_LISTED]]
    more = ["and earlier ones."] if newest_first[_WRITES_LISTED:] else []
    return "\n".join(["What was sent, newest first:", *lines, *more])


def _run_message(
    run: RunSummary, title: str, details: list[b.Block], public_url: str | None, command: str, page: str | None = None
) -> b.SlackMessage:
    blocks = [b.header(title), *details, b.context(f"{run.agent} · {run.id}")]
    return b.SlackMessage(title, blocks, b.details_link(public_url, page or f"/runs/{run.id}", command))


@dataclass(frozen=True)
class EditField:
    path: Path
    value: Any
    part: FormField | None = None
    """What the tool's schema says of it, where that is a number, a date or a line of text."""

    @property
    def shown(self) -> str:
        return self.part.shown if self.part else as_text(self.value)


def editable(args: dict[str, Any], form: EditForm | None = None) -> dict[str, EditField]:
    """The editable fields, by block id. A value that a Slack input would alter is left out."""
    fields: dict[str, EditField] = {}
    room = _MAX_FORM_TEXT
    for number, (path, value) in enumerate(leaves(args)):
        shown, part = as_text(value), form.fields.get(".".join(path)) if form else None
        if part and part.fixed:
            continue
        if path and len(shown) <= room and shown == fit(shown, _MAX_INPUT).strip():
            fields[f"argument.{number}"] = EditField(path, value, part if part and part.kind in _TYPED else None)
            room -= len(shown)
        if len(fields) == _MAX_FIELDS:
            break
    return fields


def denial_form(request: ApprovalView, callback: str) -> b.Block:
    blocks = [b.paragraph(f"{request.tool} will not run."), _input(REASON, "Why? The agent is told.", multiline=True)]
    return _modal("Deny", blocks, callback, request.id, submit="Deny")


def edit_form(request: ApprovalView, form: EditForm | None, callback: str) -> b.Block:
    fields = editable(request.args, form)
    blocks = [
        b.paragraph(f"You will see what {request.tool} would do before you approve. An edit clears earlier votes.")
    ]
    for block, field in fields.items():
        is_required = ".".join(field.path) in request.required
        multiline = "\n" in field.shown or len(field.shown) > 100
        blocks.append(
            _input(block, label(field.path), field.shown, multiline=multiline) | {"optional": not is_required}
        )
    if left_out := sum(1 for _ in leaves(request.args)) - len(fields):
        blocks.append(b.context(f"{left_out:,} more cannot be edited in Slack, and will stay unchanged."))
    return _modal("Edit", blocks, callback, request.id, submit="Preview")


def confirmation_form(request: ApprovalView, edit: Edit, callback: str) -> b.Block:
    blocks = [b.paragraph(f"Nothing is approved yet. This is {request.tool} as you edited it.")]
    if edit.preview is not None:
        blocks += [b.context("Preview"), *b.sections_of(edit.preview, 5)]
    blocks += [b.context("Arguments"), *b.sections_of(edit.args, 5)]
    return _modal("Confirm the edit", blocks, callback, f"{request.id} {edit.digest}", submit="Approve")


def worker_gone_form(call: str, callback: str) -> b.Block:
    warning = "Make sure that the worker has ended. If it is only frozen or cut off, the write can be made twice."
    blocks = [b.paragraph(warning), _input(REASON, "How do you know?", multiline=True)]
    return _modal("The worker is gone", blocks, callback, call, submit="It is gone")


def refusal(text: str) -> b.Block:
    return notice("Nothing was changed", text)


def notice(title: str, text: str) -> b.Block:
    return {"type": "modal", "title": b.plain(title, 24), "close": b.plain("Close", 24), "blocks": [b.paragraph(text)]}


def read_changes(args: dict[str, Any], form: EditForm | None, typed: Mapping[str, str]) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    problems = {}
    for block, field in _changed(args, form, typed).items():
        parent = changes
        for key in field.path[:-1]:
            parent = parent.setdefault(key, {})
        try:
            parent[field.path[-1]] = _read(field, typed[block], form.units if form else set())
        except InvalidInputError as error:
            problems[".".join(field.path)] = error.as_advice if isinstance(error, AmbiguousError) else str(error)
    if problems:
        raise InvalidInputError(describe_problems(problems)).with_problems(problems)
    return changes


def errors_by_block(
    args: dict[str, Any], form: EditForm | None, typed: Mapping[str, str], error: InvalidInputError
) -> dict[str, str]:
    """Map the errors to their inputs' block ids. One that concerns no input goes under the first that was changed."""
    blocks = {".".join(field.path): block for block, field in editable(args, form).items() if block in typed}
    errors = {blocks[name]: text for name, text in error.problems.items() if name in blocks}
    rest = describe_problems({name: text for name, text in error.problems.items() if name not in blocks})
    if (rest or not errors) and (first := next(iter(_changed(args, form, typed)), None)):
        errors[first] = f"{errors.get(first, '')} {rest or error.without_hint}".strip()
    return {block: fit(text, 300) for block, text in errors.items()}


def _changed(args: dict[str, Any], form: EditForm | None, typed: Mapping[str, str]) -> dict[str, EditField]:
    return {block: x for block, x in editable(args, form).items() if typed.get(block, x.shown) != x.shown}


def _read(field: EditField, text: str, units: set[str]) -> Any:
    if field.part:
        return field.part.read(text, units)
    if isinstance(field.value, str):
        return text
    try:
        return parse(text) if text.strip() else None
    except InvalidInputError:
        if field.value is None:
            return text
        raise InvalidInputError(f"Write this as JSON, like its present value: {fit(field.shown, 60)}") from None


def _input(block: str, words: str, initial: str = "", *, multiline: bool) -> b.Block:
    element = {"type": "plain_text_input", "action_id": "value", "multiline": multiline, "max_length": _MAX_INPUT}
    element |= {"initial_value": initial} if initial else {}
    return {"type": "input", "block_id": block, "label": b.plain(words, 200), "element": element}


def _modal(title: str, blocks: list[b.Block], callback: str, about: str, *, submit: str) -> b.Block:
    words = {"title": b.plain(title, 24), "submit": b.plain(submit, 24), "close": b.plain("Cancel", 24)}
    return {"type": "modal", "callback_id": callback, "private_metadata": about, "blocks": blocks, **words}
