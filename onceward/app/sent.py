"""The account of a run's writes: what was sent, and how it ended. Unlike the claims, it keeps those that failed."""

from itertools import chain

from onceward.app.views import SentStatus, SentWrite, moment
from onceward.base.serialization import clip
from onceward.ledger import claims, queries
from onceward.ledger.rows import RunRow, call_id
from onceward.ledger.store import Ledger
from onceward.state import facts as f
from onceward.state.conversation import preview
from onceward.state.derive import Transition
from onceward.state.describe import exit_code
from onceward.state.run import Call

SENT_LISTED = 20

_ATTEMPTS_READ = 50 * SENT_LISTED
_NEAR = 4
_LONGEST_DETAIL = 2000

_Ending = f.CallSettled | f.DoubtCleared | f.OutcomeContradicted


def latest_writes(ledger: Ledger, run: RunRow, projected: Transition) -> list[SentWrite]:
    """The latest writes of the run and its descendants, newest first."""
    below = bool(projected.state.children_started)
    with ledger.database.read() as connection:
        places = queries.latest_facts(connection, run, f.IntentRecorded.kind, _ATTEMPTS_READ, descendants=below)
    runs = {run.id: (run, projected)}
    found: dict[str, SentWrite] = {}
    for run_id, seq, at in places:
        if run_id not in runs:
            runs[run_id] = ledger.projected_state(run_id)
        row, now = runs[run_id]
        if seq > row.seq:  # Recorded, or erased, since the run was read.
            continue
        intent: f.IntentRecorded = ledger.journal.fact(row, seq)
        if (name := call_id(run_id, intent.call)) in found:
            continue
        call, ending = now.state.calls.get(intent.call), None
        if call:
            status, detail = _of_open(row, call)
        else:
            status, ending = _of_ended(ledger, row, now, intent.call, seq)
            detail = preview(ending.result) if ending and ending.result else getattr(ending, "error", None)
        found[name] = SentWrite(
            id=name,
            title=intent.shown_title,
            tool=intent.tool,
            args=intent.args,
            sent_at=moment(at),
            approvers=list(intent.approvers),
            undoes=intent.undoes.write if intent.undoes else None,
            status=status,
            exit_code=exit_code(ending.result) if ending else None,
            detail=None if detail in (None, "null") else clip(detail or "", _LONGEST_DETAIL),
            result=ending.result.value if ending and ending.result and not ending.result.preview else None,
            run_id=run_id,
        )
        if len(found) == SENT_LISTED:
            break
    return list(found.values())


def _of_open(run: RunRow, call: Call) -> tuple[SentStatus, str | None]:
    if call.sending and run.lease:
        return "sending", None
    if call.hold == "callback":
        return "pending", call.held_because
    return "unknown" if call.in_doubt else "retrying", call.why


def _of_ended(
    ledger: Ledger, run: RunRow, now: Transition, call: int, intent_seq: int
) -> tuple[SentStatus, _Ending | None]:
    with ledger.database.read() as connection:
        standing = claims.result_of(connection, run.id, call)
    if standing and standing[1] <= run.seq:
        return "undone" if standing[0] == "undone" else "done", ledger.journal.fact(run, standing[1])
    near = min(intent_seq + _NEAR, run.seq)  # A result mostly follows its intent at once.
    stored = chain(ledger.journal.entries(run, intent_seq + 1, near), ledger.journal.entries(run, near + 1))
    for fact in chain((each.fact for each in stored), now.facts):
        if isinstance(fact, f.DoubtCleared) and fact.call == call:
            return "done" if fact.happened else "failed", fact
        if isinstance(fact, f.CallSettled) and fact.call == call and fact.status != "unknown":
            return "done" if fact.status == "done" else "failed", fact
    return "unknown", None
