"""Commands that show, export and verify runs."""

import sys
from dataclasses import asdict
from typing import Annotated, Any

import typer

from onceward import InvalidInputError
from onceward.app.timeline import in_order_of_time
from onceward.app.views import CallView, RunView, SentWrite, TimelineEntry
from onceward.base.units import count
from onceward.cli.command import As, ExitCode, Json, OnlyTenant, RunId, login_name, open_app
from onceward.cli.files import describe_files, show_file_summary
from onceward.cli.output import Screen, indented, lay_out, local_time
from onceward.cli.status import TimelinePrinter, show_contradictions, show_status, status_words
from onceward.definitions.messages import Usage

_LATEST = 100


def show(
    run_id: RunId,
    everything: Annotated[bool, typer.Option("--all", help=f"The whole timeline, not its last {_LATEST}.")] = False,
    actor: As = None,
    tenant: OnlyTenant = None,
    json: Json = False,
) -> None:
    """Show what a run did, and what it waits for."""
    screen = Screen(json)
    with open_app() as app:
        run = app.run(run_id, tenant=tenant)
        snapshot = run.snapshot()
        view, entries = snapshot.view(), snapshot.entries()
        if json:
            facts = [each.model_dump() for each in entries]
            approvals = [each.model_dump() for each in run.approvals()]
            screen.json(
                view.model_dump() | {"files": describe_files(run.files()), "approvals": approvals, "facts": facts}
            )
            return
        screen.value(_summary_rows(view))
        _show_timeline(screen, TimelinePrinter(screen, app, run.agent), list(in_order_of_time(entries)), everything)
        sections = {
            "Accepted, and not yet read by a worker": view.unread or None,
            "Latest writes": [_write_row(each) for each in reversed(view.sent)] or None,
            "Open calls": [_call_row(each) for each in view.open_calls] or None,
        }
        for heading, value in sections.items():
            if value:
                screen.heading(heading)
                screen.lines(indented(lay_out(value, screen.width - 2)))
        if view.output is not None:
            screen.heading("Output")
            screen.value(view.output)
        show_file_summary(screen, run)
        show_status(screen, app, run, view, actor or login_name())


def _summary_rows(view: RunView) -> dict[str, Any]:
    by = f" by {view.started_by}" if view.started_by else ""
    rows = {
        "run": view.id,
        "agent": view.agent,
        "status": status_words(view),
        "tenant": view.tenant,
        "key": view.key,
        "child of": view.parent,
        "fork of": view.forked_from,
        "children": ", ".join(f"{number:,} {status.replace('_', ' ')}" for status, number in view.children.items()),
        "used": _used(view.usage),
        "started": local_time(view.created_at) + by,
        "updated": local_time(view.updated_at),
    }
    return {name: value for name, value in rows.items() if value}


def _used(usage: Usage) -> str:
    tokens = usage.input_tokens + usage.output_tokens
    cost = "price unknown" if usage.dollars is None else f"${usage.dollars:,.4f}"
    return count(usage.turns, "turn") + (f", {count(tokens, 'token')}, {cost}" if tokens else "")


def _show_timeline(screen: Screen, timeline: TimelinePrinter, entries: list[TimelineEntry], everything: bool) -> None:
    shown = [entry for entry in entries if entry.text]
    screen.heading("Timeline")
    if not everything and len(shown) > _LATEST:
        screen.say(f"--all shows {count(len(shown) - _LATEST, 'earlier line')}.", "dim")
        shown = shown[-_LATEST:]
    timeline.show(shown, clock=True)


def _write_row(write: SentWrite) -> dict[str, str]:
    return {"id": write.id, "write": write.title, "outcome": write.outcome}


def _call_row(call: CallView) -> dict[str, str]:
    return {
        "id": call.id,
        "tool": call.tool + (f" ({call.child})" if call.child else ""),
        "waits for": (call.waiting_for or "a worker").replace("_", " "),
        "until": local_time(call.until) if call.until else "",
    }


def export(
    run_id: RunId,
    csv: Annotated[bool, typer.Option("--csv", help="CSV that is safe to open in a spreadsheet.")] = False,
    tenant: OnlyTenant = None,
    json: Json = False,
) -> None:
    """Print the audit trail of a run and its children, as JSON Lines.

    It tells who approved what, when, and under which policy.
    """
    if csv and json:
        raise InvalidInputError("Give --csv or --json, not both.")
    out = sys.stdout.buffer  # UTF-8 whatever the locale, and taken before the app points `sys.stdout` elsewhere.
    with open_app() as app:
        lines = app.export(run_id, format="csv" if csv else "jsonl", tenant=tenant)
        if json:
            lines = iter([f"[{', '.join(line.rstrip() for line in lines)}]\n"])
        out.writelines(line.encode() for line in lines)
    out.flush()


def verify(
    run_id: Annotated[str | None, typer.Argument(metavar="RUN", help="Default: every run.")] = None,
    repair: Annotated[bool, typer.Option("--repair", help="Rebuild a wrong checkpoint or index.")] = False,
    tenant: OnlyTenant = None,
    json: Json = False,
) -> int:
    """Check the ledger, and exit 1 on a fault.

    It checks hash chains, checkpoints, blobs, the pairing of calls with results, and the index.
    """
    screen = Screen(json)
    with open_app() as app:
        found = app.verify(run_id, tenant=tenant, repair=repair)
    screen.json({"ok": not found.faults} | asdict(found))
    verdict, style = (count(len(found.faults), "fault"), "bold red") if found.faults else ("no faults", "green")
    screen.say(f"Checked {count(found.runs, 'run')} and {count(found.facts, 'fact')}: {verdict}.", style)
    for fault in found.faults:
        screen.say(f"{fault.run_id}: {fault.text}", "red")
    show_contradictions(screen, [warning.text for warning in found.warnings])
    return ExitCode.FAILED if found.faults else ExitCode.OK
