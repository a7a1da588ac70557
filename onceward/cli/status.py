"""Shows a run's status, its timeline and the results of actions."""

import shlex
from collections.abc import Iterable, Iterator, Sequence

from rich.text import Text

from onceward import ApprovalRequest, Onceward, Receipt, Run
from onceward.app.snapshot import WRITES_LISTED
from onceward.app.views import CallView, Need, Pause, RunSummary, RunView, TimelineEntry, Write
from onceward.base.names import DEFAULT_TENANT
from onceward.base.serialization import clip
from onceward.base.units import count
from onceward.cli.command import login_name
from onceward.cli.output import Screen, hanging_indent, indented, lay_out, local_time, one_line, summary_line, wrap
from onceward.cli.prompts import show_sender, why_cannot_approve

_MAX_TOOL_WIDTH = 24
_FACT_STYLES = {
    "approval.requested": "yellow",
    "approval.expired": "yellow",
    "call.attempt_failed": "yellow",
    "call.attempt_lost": "yellow",
    "call.held": "yellow",
    "call.lookup_failed": "yellow",
    "call.contradicted": "bold red",
    "model.failed": "red",
    "run.stuck": "red",
    "run.stop_requested": "red",
}

_REQUESTS_LISTED = 10
_PAUSES_LISTED = 20
_STATUS_STYLES = {"completed": "bold green", "running": "bold", "waiting": "bold yellow"}


def show_receipt(screen: Screen, run: Run, receipt: Receipt) -> None:
    screen.json(run.describe() | {"dispatched": [vars(each) for each in receipt.dispatched], "voided": receipt.voided})
    if receipt.voided:
        screen.say(f"{count(len(receipt.voided), 'call')} will never run: {', '.join(receipt.voided)}")
    show_writes(screen, receipt.dispatched)


def show_writes(screen: Screen, sent: list[Write]) -> None:
    if not sent:
        screen.say("No write had taken effect.")
        return
    latest = f" (the latest {WRITES_LISTED})" if len(sent) == WRITES_LISTED else ""
    screen.heading(f"Already dispatched{latest}:", "bold yellow")
    screen.lines(summary_line(f"  {each.id}  {each.tool}  {each.outcome}  ", each.args, screen.width) for each in sent)


class TimelinePrinter:
    """Prints entries as lines: the hop's number, the tool and its call's number, and what happened."""

    def __init__(self, screen: Screen, app: Onceward, agent: str, prefix: str = "") -> None:
        self._prefix = prefix
        self._screen = screen
        found = app._services.runtime.agents.get(agent)
        self._column = min(
            max(map(len, ["model", *((*found.tools, *found.children) if found else ())])), _MAX_TOOL_WIDTH
        ) + len(" #99")

    def show(self, entries: Iterable[TimelineEntry], *, clock: bool = False) -> None:
        self._screen.lines([line for entry in entries for line in self._lines(entry, clock)])

    def _lines(self, entry: TimelineEntry, clock: bool) -> Iterator[Text]:
        if not entry.text:
            return
        who = Text("model" if entry.kind.startswith("model.") else "", "magenta")
        if entry.call is not None:
            tool = clip(one_line(entry.tool or "call"), _MAX_TOOL_WIDTH)
            who = Text.assemble((tool, "cyan"), (f" #{entry.call}", "dim"))
        head = Text.assemble(
            (f"{entry.at.astimezone():%H:%M:%S}" if clock else "", "dim"),
            (self._prefix, "blue"),
            (f"{entry.hop:>4}  ", "dim"),
            who,
            " " * (max(self._column - who.cell_len, 0) + 2),
        )
        failed = entry.kind == "call.settled" and not entry.text.startswith(("Done", "Already done"))
        style = "red" if failed else _FACT_STYLES.get(entry.kind, "")
        text, room = one_line(entry.text), max(self._screen.width - head.cell_len, 20)
        if entry.kind == "call.intent":
            text = text.replace(f" {entry.tool}:", ":", 1)  # The column beside it names the tool.
        # Failures and warnings are wrapped. Other entries keep to one line; `show --json` has all of them.
        whole = style and entry.kind != "approval.requested"
        yield from hanging_indent(
            head, [Text(line, style) for line in (wrap(text, room) if whole else [clip(text, room)])]
        )


def status_words(run: RunSummary) -> str:
    return (f"waiting for {', '.join(run.waiting_for)}" if run.waiting_for else run.status).replace("_", " ")


def tenant_option(tenant: str) -> str:
    return "" if tenant == DEFAULT_TENANT else f" --tenant {tenant}"


def actor_option(actor: str | None) -> str:
    return "" if actor is None or actor == login_name() else f" --as {shlex.quote(actor)}"


def show_status(screen: Screen, app: Onceward, run: Run, view: RunView, actor: str | None) -> None:
    """The status and what the run waits for, with the commands that `actor` can give next."""
    who = actor_option(actor)
    screen.heading(f"{view.id}: {status_words(view)}", _STATUS_STYLES.get(view.status, "bold red"))
    if view.reason:
        screen.say(view.reason)
    show_contradictions(screen, view.contradictions)
    if requests := run.approvals():
        _show_requests(screen, run, requests, actor)
    if view.status == "timed_out":
        show_writes(screen, run.writes())
    for need in view.needs:
        _show_need(screen, app, view, need, who)
    for name in dict.fromkeys(call.reason or "" for call in view.open_calls if call.waiting_for == "signal"):
        screen.heading(f"It waits for the signal {name}:", "")
        screen.commands(f"onceward send {view.id} {name} --value JSON{who}")
    if "resume" in view.waiting_for:
        show_pauses(screen, [each for each in app.pauses(tenant=view.tenant) if not each.restored])
    if view.wakes_at:
        screen.heading(f"Its timer ends at {local_time(view.wakes_at)}.", "")
    if view.status in ("running", "waiting", "stuck") or view.unread or view.unresolved:
        screen.heading("To go on:" if app._services.is_local else "To watch it go on:", "")
        screen.commands(f"onceward follow {view.id}{who}")


def show_contradictions(screen: Screen, contradictions: Sequence[str]) -> None:
    for text in contradictions:
        screen.heading(f"CONTRADICTION {text}", "bold white on red")


def show_pauses(screen: Screen, active: Sequence[Pause]) -> None:
    for each in active[:_PAUSES_LISTED]:
        state = "Possibly sent before a restore" if each.restored else "Paused"
        by, why = f" by {each.actor}" if each.actor else "", f" ({each.reason})" if each.reason else ""
        screen.heading(f"{state}: {each.covers}, since {local_time(each.since)}{by}{why}. To lift it:", "yellow")
        parts = {"tool": each.tool, "agent": each.agent, "tenant": None if each.run else each.tenant, "run": each.run}
        options = "".join(f" --{name} {shlex.quote(value)}" for name, value in parts.items() if value)
        screen.commands(f"onceward resume{options}{' --restored' if each.restored else ''}")
    if len(active) > _PAUSES_LISTED:
        screen.heading(f"`onceward pauses --json` lists {len(active) - _PAUSES_LISTED:,} more.", "dim")


def show_how_to_answer(screen: Screen, requests: Sequence[ApprovalRequest], actor: str | None) -> None:
    """Print the commands for the first request that `actor` can answer, or else for somebody who can."""
    refusals = {
        each: None if actor is None else why_cannot_approve(each, actor) for each in requests[:_REQUESTS_LISTED]
    }
    for text in dict.fromkeys(filter(None, refusals.values())):
        screen.heading(f"Left open: {text}", "yellow")
    request = next((each for each, text in refusals.items() if not text), requests[0])
    who = " --as NAME" if refusals[request] else actor_option(actor)
    screen.heading("To answer:", "")
    screen.commands(f"onceward approve {request.id}{who}", f'onceward deny {request.id}{who} --reason "..."')


def show_how_to_continue(screen: Screen, app: Onceward, run_ids: Sequence[str], actor: str) -> None:
    """Say how to go on after an action. Inngest has been notified, but the local engine runs only inside a command."""
    if app._services.is_local and run_ids:
        screen.heading("Unless a process is already serving this app, go on with:", "")
        # Following a run covers its children.
        roots = dict.fromkeys(app.run(each).snapshot().summary().root for each in run_ids)
        screen.commands(*(f"onceward follow {each}{actor_option(actor)}" for each in roots))


def _show_requests(screen: Screen, run: Run, requests: Sequence[ApprovalRequest], actor: str | None) -> None:
    screen.heading(f"{count(len(requests), 'request')} for approval")
    for request in requests[:_REQUESTS_LISTED]:
        marks = " (needs values)" if request.problems else ""
        marks += " (done before)" if request.repeats else ""
        marks += f" (undoes {request.undoes})" if request.undoes else ""
        marks += f" (escalated to {request.escalate_to})" if request.escalated else ""
        screen.lines(
            [summary_line(f"  {request.id}  {request.heading}{marks}  ", request.preview or request.args, screen.width)]
        )
    if len(requests) > _REQUESTS_LISTED:
        screen.say(f"  and {len(requests) - _REQUESTS_LISTED:,} more")
    screen.heading("To read in full:", "")
    screen.commands(f"onceward approvals{tenant_option(run.tenant)}")
    show_how_to_answer(screen, requests, actor)


def _show_need(screen: Screen, app: Onceward, run: RunView, need: Need, who: str) -> None:
    match need.kind:
        case "question":
            screen.heading(f"{need.agent} asks: {need.text}", "bold yellow")
            screen.commands(f'onceward steer {need.run_id}{who} "ANSWER"')
        case "pending" if need.call:
            screen.heading(f"{need.call.id}: {need.call.tool} is pending. {need.text}", "")
            screen.commands(f"onceward complete {need.call.id} --result JSON{who}")
        case "held" if need.call and need.call.waiting_for == "resume":
            pass  # The pauses are listed, each once, however many calls they hold.
        case "unknown" | "held" if need.call:
            _show_unresolved(screen, need.call, who)
        case "reconnect":
            screen.heading(need.text or need.title, "bold yellow")
            connections = app.connections.all(tenant=run.tenant)
            personal = any(each.per_actor and each.connector == need.connector for each in connections)
            whose = actor_option(need.actor) if personal else who
            screen.commands(f"onceward connect {need.connector}{tenant_option(run.tenant)}{whose}")
        case "budget":
            if need.text != run.reason:
                screen.heading(f"Its child {need.agent} is held up: {need.text}", "bold yellow")
            screen.commands(f"onceward budget {need.run_id} --{need.limit} NEW_TOTAL{who}")
        case "stuck":
            if need.run_id != run.id:
                screen.heading(f"Its child {need.run_id} is held up: {need.text}", "bold yellow")
            screen.heading("Once the cause is fixed:", "")
            screen.commands(f"onceward retry {need.run_id}{who}")


def _show_unresolved(screen: Screen, call: CallView, who: str) -> None:
    what = "was sent, and its outcome is unknown" if call.in_doubt else "is held"
    screen.heading(f"{call.id}: {call.tool} {what}", "bold yellow")
    details = {"why": call.reason, "key": call.idempotency_key, "arguments": call.args}
    if known := {name: value for name, value in details.items() if value}:
        screen.lines(indented(lay_out(known, screen.width - 2)))
    if not (call.in_doubt and call.waiting_for):
        return
    options = f" --attempt {call.attempts}{who}" if call.attempts > 1 else who
    if call.sender:
        show_wait_for_sender(screen, call, who)
        screen.heading("If the target shows that it happened:", "")
        screen.commands(f"onceward resolve {call.id} --done{options}")
    elif not call.can_resend:
        screen.heading("Check the target, then say whether it happened. It will not be sent again:", "")
        screen.commands(*(f"onceward resolve {call.id} --{each}{options}" for each in ("done", "failed")))
    else:
        screen.heading("Check the target, then say what happened (--not-done sends it again, --failed does not):", "")
        screen.commands(*(f"onceward resolve {call.id} --{each}{options}" for each in ("done", "not-done", "failed")))


def show_wait_for_sender(screen: Screen, call: CallView, who: str) -> None:
    show_sender(screen, call)
    if call.needs_worker_gone:
        screen.commands(f"onceward resolve {call.id} --worker-gone{who}")
