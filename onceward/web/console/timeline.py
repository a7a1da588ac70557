"""Lays out timeline entries as rows of a run's page. An entry never changes, so a page only appends."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from onceward.app.snapshot import RunSnapshot
from onceward.app.timeline import in_order_of_time
from onceward.app.views import TimelineEntry
from onceward.base.names import UNDO
from onceward.base.units import count, label
from onceward.definitions.messages import Usage
from onceward.definitions.pending import wait_for_signal, wait_for_time
from onceward.web.console.render import FilePreview, dollars, file_previews, gist
from onceward.web.console.session import ConsoleSession

PAGE = 150
_FILES_SHOWN = 10
_RESULTS = {
    "done": ("Done", "good"),
    "failed": ("Failed", "bad"),
    "denied": ("Not run, denied", "plain"),
    "expired": ("Not run, expired", "plain"),
    "not_run": ("Not run", "plain"),
    "unknown": ("Outcome unknown", "warn"),
}
_ENDINGS = {
    "completed": "Completed",
    "failed": "Ended as failed",
    "cancelled": "Ended as cancelled",
    "timed_out": "Ended past its deadline",
}
_WAITS = {wait_for_signal.name: "Signal received", wait_for_time.name: "The wait is over"}
_ERRORS = ("run.stuck", "model.failed", "call.contradicted")
_DELAYS = (
    *("budget.reached", "approval.expired", "call.attempt_failed"),
    *("call.attempt_lost", "call.lookup_failed", "call.held"),
)


@dataclass
class TimelineRow:
    title: str
    tone: str = "plain"
    speech: str = ""
    """What a person or the model said."""
    note: str = ""
    details: dict[str, Any] = field(default_factory=dict)
    run: str | None = None
    """Another run to link to."""


def timeline_rows(
    session: ConsoleSession, snapshot: RunSnapshot, entries: list[TimelineEntry]
) -> list[tuple[TimelineEntry, TimelineRow, list[FilePreview]]]:
    return [
        (entry, row, file_previews(session, snapshot.files_of(entry)[:_FILES_SHOWN] if entry.hash else []))
        for entry in in_order_of_time(entries)
        if (row := _row(entry))
    ]


def _row(entry: TimelineEntry) -> TimelineRow | None:
    data, by = entry.data, f" by {entry.actor}" if entry.actor else ""
    about = entry.title or gist(entry.args)
    match entry.kind:
        case "run.started":
            return _said(f"{'Called' if data['driver'] == 'call' else 'Started'}{by}", data["input"])
        case "message.received":
            return _said(f"Message from {entry.actor}" if entry.actor else "Message", data["text"])
        case "run.forked":
            note = f"with {data['model']}" if data["model"] else ""
            return TimelineRow(f"Forked{by} after hop {data['hop']}", "person", note=note, run=data["origin"])
        case "run.stop_requested" if data["status"] != "failed":
            title = f"Cancelled{by}" if data["status"] == "cancelled" else "Timed out"
            return TimelineRow(title, "person" if entry.actor else "warn", note=data["reason"] or "")
        case "undo.requested":
            return TimelineRow(
                f"{entry.actor} asked for an undo" if entry.actor else "An undo begins",
                "person",
                entry.reason or "",
                data["write"] or "all its writes",
            )
        case "call.requested" if data["calls"] and (undoes := data["calls"][0]["undoes"]):
            details = {"Write": undoes["write"], "Tool": undoes["tool"], "Arguments": undoes["summary"]}
            return TimelineRow(f"Undoing {undoes['tool']}", note=f"with {data['calls'][0]['tool']}", details=details)
        case "call.undone":
            undone = data["undone"]
            details = {"Write": undone["write"], "Undone by": undone["by"]}
            number = undone["write"].rpartition("_")[2]
            note = f"{undone['tool'] or 'call'} #{number}" if undone["run"] == entry.run_id else undone["write"]
            return TimelineRow("Undone", "good", note=note, details=details)
        case "signal.received":
            return _said(f"Signal {data['name']}" + (f" from {entry.actor}" if entry.actor else ""), data["value"])
        case "model.replied":
            return _reply(data)
        case "workflow.advanced" if not (data["note"] or data["output"]) and _only_waits(data["calls"]):
            return None  # Each wait has a row of its own.
        case "workflow.advanced" if data["calls"] or data["output"]:
            return _step("Workflow", "ended", data["note"] or "", data)
        case "window.opened" if data["opening"] is not None:
            return TimelineRow(entry.text, details={"What the model now starts from": data["opening"]})
        case "approval.requested":
            note = entry.reason or entry.title or gist(entry.args if data["preview"] is None else data["preview"])
            details = _given(Preview=data["preview"], Arguments=entry.args)
            return TimelineRow("Held for approval", "warn", note=note, details=details)
        case "approval.answered":
            verb = "Edited and approved" if data["previewed"] else label(entry.decision or "")
            details = _given(Preview=data["preview"], Arguments=entry.args)
            return TimelineRow(f"{verb}{by}", "person", entry.reason or "", details=details)
        case "call.intent":
            details = {"Arguments": entry.args, "Idempotency key": entry.idempotency_key}
            title, tone = ("Not sent unchecked", "warn") if entry.decision == "doubted" else ("Sent", "plain")
            return TimelineRow(title, tone, note=about, details=details)
        case "call.settled":
            return _outcome(entry)
        case "child.started":
            return TimelineRow("Child run started", note=about, run=data["run"])
        case "run.ended":
            tone = {"completed": "good", "cancelled": "plain"}.get(data["status"], "bad")
            return TimelineRow(_ENDINGS[data["status"]], tone)
    if not entry.text:
        return None
    title, _, rest = entry.long_text.partition(": ")
    tone = "bad" if entry.kind in _ERRORS else "warn" if entry.kind in _DELAYS else "plain"
    return TimelineRow(title, "person" if entry.actor else tone, note=rest)


def _only_waits(calls: list[dict[str, Any]]) -> bool:
    return all(each["tool"] in _WAITS for each in calls)


def _outcome(entry: TimelineEntry) -> TimelineRow:
    data = entry.data
    title, tone = ("Already done", "good") if data["repeated"] else _RESULTS[data["status"]]
    note = gist((data["error"] or "").removeprefix("Not run: ").removeprefix("Not run. "))
    if data["status"] == "done" and entry.tool == UNDO:
        title, note = "Undo finished", data["note"] or ""
    elif entry.tool in _WAITS and data["status"] in ("done", "expired"):
        title = _WAITS[entry.tool] if data["status"] == "done" else "No signal came"
        note = entry.args.get("name", "") if isinstance(entry.args, dict) else ""
    elif entry.exit_code:
        title, tone = f"Exited with {entry.exit_code}", "bad"
    if entry.tool not in _WAITS:
        note = note or entry.title or gist(entry.args)
    result = {"Result": _content(data["result"])} if data["result"] else {}
    details = result | _given(Error=data["error"], Note=data["note"], Arguments=entry.args)
    return TimelineRow(title, tone, note=str(note), details=details)


def _reply(data: dict[str, Any]) -> TimelineRow:
    usage = Usage(**data["usage"])
    cost = [data["model"], count(usage.tokens, "token"), dollars(usage.dollars)] if usage.tokens else []
    return _step("Agent", "replied", data["text"], data, *cost)


def _step(who: str, ended: str, text: str, data: dict[str, Any], *notes: str) -> TimelineRow:
    calls = data["calls"]
    tools = Counter(each["tool"] for each in calls)
    called = ", ".join(tool if times == 1 else f"{tool} ({times:,})" for tool, times in tools.items())
    details = _given(Correction=data.get("correction"), Calls=[{each["tool"]: each["args"]} for each in calls] or None)
    if data["output"] and _content(data["output"]) != text:
        details["Output"] = _content(data["output"])
    title = f"{who} made {count(len(calls), 'call')}" if calls else f"{who} {ended}"
    return TimelineRow(title, "agent", text, " · ".join(filter(None, [called, *notes])), details)


def _said(title: str, content: dict[str, Any]) -> TimelineRow:
    value = _content(content)
    if value is None or isinstance(value, str):
        return TimelineRow(title, "person", value or "")
    return TimelineRow(title, "person", note=gist(value), details={"Input": value})


def _content(content: dict[str, Any]) -> Any:
    return f"{content['preview']} … ({content['size']:,} bytes in all)" if content["preview"] else content["value"]


def _given(**parts: Any) -> dict[str, Any]:
    return {name: part for name, part in parts.items() if part is not None}
