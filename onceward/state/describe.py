"""A fact in one line, for a person. The text includes what models and tools wrote: escape it where it is shown."""

import re
from collections import Counter

from onceward.base.serialization import as_json, clip
from onceward.state import facts as f
from onceward.state.conversation import preview

_EXIT_CODE = re.compile(r'"exit_code": ?(-?\d{1,10})[,}]')


def exit_code(result: f.Content | None) -> int | None:
    """The exit code of a command that failed. Its call is done all the same, since it may have done half its work."""
    if result and result.preview.startswith("{") and (found := _EXIT_CODE.search(result.preview)):
        return int(found[1]) or None
    code = result.value.get("exit_code") if result and isinstance(result.value, dict) else None
    return code if type(code) is int and code else None


def describe_fact(fact: f.Fact, width: int = 200) -> str:
    """The fact in one line. It is empty for bookkeeping that tells a reader nothing."""
    return clip(" ".join(_line(fact)[: 4 * width].split()), width)


def _line(fact: f.Fact) -> str:
    match fact:
        case f.RunStarted():
            return f"Started{_by(fact.actor)}: {preview(fact.input)}"
        case f.RunForked():
            return f"Forked{_by(fact.actor)} from hop {fact.hop} of {fact.origin}{_by(fact.model, 'with')}"
        case f.BudgetReached():
            return fact.reason
        case f.BudgetRaised():
            totals = ", ".join(f"{limit:,} {name}" for name, limit in fact.limits if limit is not None)
            return _with(f"Budget raised{_by(fact.actor)}", totals)
        case f.WindowOpened() if fact.opening is not None:
            return "The conversation was condensed"
        case f.CallPending(hold="signal"):
            return f"Waiting for the signal {fact.note}"
        case f.CallPending():
            return _with({"input": "Asked", "callback": "Pending"}.get(fact.hold, "Asleep"), fact.note)
        case f.SignalReceived():
            return _with(f"Signal {fact.name}{_by(fact.actor, 'from')}", preview(fact.value))
        case f.ConnectorsRefreshed():
            return f"Credentials are fresh: {', '.join(fact.connectors)}" if fact.connectors else ""
        case f.Reconnected():
            return f"{fact.connector} was connected{_by(fact.actor)}"
        case f.PauseLifted():
            return f"Writes were resumed{_by(fact.actor)}"
        case f.ChildStarted():
            return f"Started {fact.run}"
        case f.RunStuck():
            return f"Stuck: {fact.reason}"
        case f.RunRetried():
            return f"Retried{_by(fact.actor)}"
        case f.StopRequested():
            return _with(f"Cancelled{_by(fact.actor)}" if fact.status == "cancelled" else "Stopped", fact.reason)
        case f.RunEnded():
            return f"Ended: {fact.status.replace('_', ' ')}"
        case f.RunErased():
            return _with(f"Erased{_by(fact.actor)}", fact.reason)
        case f.MessageReceived():
            files = _by(clip(", ".join(each.path for each in fact.attached), 200), "with")
            return f"Message{_by(fact.actor, 'from')}{files}: {preview(fact.text)}"
        case f.FilesShown():
            return _with("Files for the model", " ".join(each.note for each in fact.shown))
        case f.FilesRefused():
            return f"The model was given notes in place of pictures: {fact.error}"
        case f.ModelReplied():
            text = fact.correction or fact.text or (preview(fact.output) if fact.output else "")
            return f"{clip(text, 300)} → {_tools(fact)}" if fact.calls else text
        case f.WorkflowAdvanced(finished=True):
            return " ".join(filter(None, [fact.note, preview(fact.output) if fact.output else None]))
        case f.WorkflowAdvanced(note=str(note)):
            return f"{clip(note, 300)} → {_tools(fact)}"
        case f.UndoRequested():
            return _with(f"Asked{_by(fact.actor)} to undo {fact.write or 'its writes'}", fact.reason)
        case f.WriteUndone():
            return f"{fact.undone.write} was undone by {fact.undone.by}"
        case f.CallRequested(calls=(f.Asked(undoes=f.Undone() as undoes) as asked,)):
            return f"Asked for {asked.tool}, to undo {undoes.write}: {undoes.tool} {undoes.summary}"
        case f.CallRequested(nonce=""):
            return ""
        case f.CallRequested() if fact.calls:
            return f"Asked for {_tools(fact)}"
        case f.ModelFailed():
            then = ", and another answered" if fact.fell_back else ", and will be asked again" if fact.retry_at else ""
            return f"The model failed{then}: {fact.error}"
        case f.ApprovalRequested():
            return _with(f"Asked {fact.rule.role} to approve {fact.tool}", fact.why_again or as_json(fact.args))
        case f.ApprovalAnswered():
            verb = "Denied" if not fact.approved else "Approved" if fact.args is None else "Edited"
            verb += " and approved" * fact.previewed
            return _with(f"{verb}{_by(fact.actor)}", fact.reason or (fact.args and as_json(fact.args)) or None)
        case f.ApprovalExpired():
            return "The request for approval expired"
        case f.IntentRecorded() if fact.forgotten:
            return f"Not sending {fact.tool} unchecked: {as_json(fact.args)}"
        case f.IntentRecorded():
            return f"Sending {fact.tool}: {as_json(fact.args)}"
        case f.AttemptFailed():
            return f"Will be tried again: {fact.error}"
        case f.AttemptLost():
            return f"Outcome unknown: {fact.error}"
        case f.SenderStopped() if fact.stated:
            return _with(
                f"{fact.actor or 'A person'} states that the worker of attempt {fact.attempt} is gone", fact.note
            )
        case f.SenderStopped():
            return f"Attempt {fact.attempt} can no longer send"
        case f.LookupFailed():
            return f"The look-up failed: {fact.error}"
        case f.CallHeld():
            return "" if fact.still else f"Held: {fact.reason}"
        case f.OutcomeReported():
            who = {"tool": "The tool", "lookup": "The look-up", "callback": "A callback"}.get(fact.source)
            who = fact.actor or who or "A person"
            said = f"{who} says that it {'happened' if fact.happened else 'did not happen'}"
            return _with(f"{said}, before its tool has returned" if fact.early else said, fact.note)
        case f.CallSettled():
            if fact.status == "done":
                done = f"Exited with {code}" if (code := exit_code(fact.result)) else "Done"
                return _with("Already done" if fact.repeated else done, preview(fact.result or f.Content()))
            return f"Failed: {fact.error}" if fact.status == "failed" else fact.error or ""
        case f.DoubtCleared():
            return f"Outcome now known: it {'happened' if fact.happened else 'did not happen'}"
        case f.OutcomeContradicted():
            return fact.text
    return ""


def _tools(fact: f.CallsAsked) -> str:
    counts = Counter(each.tool for each in fact.calls)
    return ", ".join(tool if count == 1 else f"{count} of {tool}" for tool, count in counts.items())


def _by(actor: str | None, word: str = "by") -> str:
    return f" {word} {actor}" if actor else ""


def _with(head: str, detail: str | None) -> str:
    return f"{head}: {detail}" if detail and detail != "null" else head
