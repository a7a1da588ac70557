"""What became of the call that a request for approval was about."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

from onceward.app.snapshot import RunSnapshot, outcome_is_unknown
from onceward.app.views import ApprovalOutcome, ApprovalView, OutcomeStatus
from onceward.ledger import claims
from onceward.ledger.rows import approval_id, split_call_id
from onceward.ledger.store import Ledger
from onceward.state import facts as f
from onceward.state.describe import exit_code
from onceward.state.run import Call

_LOOK_AHEAD = 100
"""How many facts after the call's result are searched for a write that failed."""

_TEXTS: dict[OutcomeStatus, str] = {
    "open": "It waits for a decision.",
    "working": "It is being carried out.",
    "held": "It has not been carried out yet.",
    "asked_again": "It has not been carried out, and is asked again.",
    "unknown": "It was sent, and nobody knows yet whether it took effect.",
    "done": "It was carried out.",
    "exited": "Its command ended with an error, and may have done part of its work.",
    "undone": "It was carried out, and has been undone since.",
    "failed": "It failed.",
    "denied": "It was denied, and is not carried out.",
    "expired": "Nobody approved it in time, so it is not carried out.",
    "not_run": "It was not carried out.",
}


@dataclass
class _Found:
    status: OutcomeStatus
    cause: str | None = None
    text: str | None = None
    result: f.Content | None = None
    later_failure: str | None = None
    asks_again: int | None = None


def read_outcome(ledger: Ledger, request: ApprovalView, seq: int, viewer: str | None) -> ApprovalOutcome:
    """Read what became of the call of the request at fact `seq`. Of another's private run, `viewer` gets no details."""
    reader = _Reader(ledger, request, seq)
    found, snapshot = reader.find(), reader.snapshot
    shown = viewer is None or snapshot.private_to() in (None, viewer)
    following = found.asks_again or (reader.next_request() if shown and request.status != "open" else None)
    return ApprovalOutcome(
        id=request.id,
        title=reader.title,
        status=found.status,
        text=found.text or _TEXTS[found.status],
        cause=found.cause if shown else None,
        value=ledger.load(request.tenant, found.result) if found.result and shown else None,
        later_failure=found.later_failure if shown else None,
        next_request=approval_id(request.run_id, following) if following else None,
        run_status=snapshot.status,
    )


class _Reader:
    def __init__(self, ledger: Ledger, request: ApprovalView, seq: int) -> None:
        self._ledger, self._request, self._seq = ledger, request, seq
        self._call = split_call_id(request.call_id)[1]
        self.snapshot = RunSnapshot(ledger, request.run_id)
        self.title = request.title

    def find(self) -> _Found:
        status = self._request.status
        if status == "open":
            return _Found("open")
        if recorded := self._recorded():
            return recorded
        if (call := self.snapshot.state.calls.get(self._call)) is None:
            return _Found("unknown")
        if status == "approved" or call.in_doubt:  # To refuse a call in doubt only stops its repeat.
            return self._unsettled(call)
        return _Found("not_run" if status == "void" else status)

    def next_request(self) -> int | None:
        """The number of an open request for a call that was made after this request."""
        later = (call for call in self.snapshot.state.calls.values() if call.reply_seq > self._seq)
        return next((call.open_request.number for call in later if call.open_request), None)

    def _recorded(self) -> _Found | None:
        row = self.snapshot.row
        facts = chain((each.fact for each in self._ledger.journal.entries(row, self._seq + 1)), self.snapshot.unread)
        for fact in (each for each in facts if getattr(each, "call", None) == self._call):
            match fact:
                case f.IntentRecorded():
                    self.title = fact.shown_title
                case f.ApprovalRequested():
                    text = "It may have been carried out, and is asked again." if self._is_in_doubt else None
                    return _Found("asked_again", fact.why_again, text, asks_again=fact.request)
                case f.CallSettled(status="done", repeated=True):
                    return _Found("done", text="It had been carried out before.", result=fact.result)
                case f.CallSettled(status="done") | f.DoubtCleared(happened=True):
                    with self._ledger.database.read() as connection:
                        undone = claims.is_undone(connection, row.id, self._call)
                    if not undone and (code := exit_code(fact.result)):
                        return _Found("exited", f"It exited with {code}.", result=fact.result)
                    return _Found("undone" if undone else "done", result=fact.result, later_failure=_failure(facts))
                case f.DoubtCleared():
                    return _Found("failed", "It did not happen.")
                case f.CallSettled() if fact.status != "unknown":
                    return _Found(fact.status, fact.error)
        return None

    @property
    def _is_in_doubt(self) -> bool:
        return (call := self.snapshot.state.calls.get(self._call)) is not None and call.in_doubt

    def _unsettled(self, call: Call) -> _Found:
        stuck = self.snapshot.state.stuck
        cause = stuck or call.held_because or call.why
        if outcome_is_unknown(call):
            return _Found("unknown", cause)
        if call.handed_off:
            return _Found("held", cause, "It was sent, and its result is still to come.")
        if stuck or call.hold not in (None, "backoff"):
            return _Found("unknown" if call.in_doubt else "held", cause)
        return _Found("working", cause)


def _failure(later: Iterator[f.Fact]) -> str | None:
    """Describe a later write that failed. The search ends at the next request or message, which is a new decision."""
    writes: dict[int, str] = {}
    failure = None
    for fact in islice(later, _LOOK_AHEAD):
        match fact:
            case f.ApprovalRequested() | f.MessageReceived():
                break
            case f.ModelReplied() | f.CallRequested():
                writes |= {each.call: each.shown_title for each in fact.calls if each.kind == "write"}
            case f.CallSettled() if fact.call in writes:
                code = exit_code(fact.result)
                cause = fact.error if fact.status == "failed" else code and f"It exited with {code}."
                failure = f"A later step failed ({writes[fact.call]}): {cause}" if cause else None
    return failure
