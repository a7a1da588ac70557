"""Checks a signal against a run's state and commits it. Each check runs under the run's lock, and counts the inbox."""

from dataclasses import dataclass

from onceward.app.runtime import Services
from onceward.base.errors import ConflictError, NotFoundError
from onceward.ledger import queries
from onceward.ledger.commit import RunTransaction
from onceward.ledger.kv import first_time
from onceward.ledger.rows import call_id
from onceward.state import facts as f
from onceward.state.decide import why_no_message
from onceward.state.run import Call, State

MAX_KEPT_SIGNALS = 1000


@dataclass(frozen=True)
class SentSignal:
    run_id: str
    before: State
    after: State
    at: float
    repeated: bool


def send_signal(services: Services, run_id: str, signal: f.Fact, key: str | None = None) -> SentSignal:
    """Commit a signal to a run's inbox, and wake the run. One whose `key` the run has had before is dropped."""
    with services.ledger.lock(run_id) as run:
        before = run.projected_state().state
        new = key is None or first_time(run.connection, run.row.tenant, run_id, key)
        after = before
        if new and _accepts(run, before, signal):
            if isinstance(signal, f.MessageReceived) and before.ended:
                signal = _reopening(services, run, before, signal)
            after = run.send_signal(_marked_early(before, signal)).state
    if run.row.unread:
        services.dispatcher.notify(run.row)
    return SentSignal(run_id, before, after, run.now, repeated=not new)


def _reopening(services: Services, run: RunTransaction, state: State, message: f.MessageReceived) -> f.Fact:
    """Give a message to an ended run new turns and a new deadline. Tokens and dollars limit the whole conversation."""
    if (agent := services.runtime.agents.get(run.row.agent)) is None:
        return message
    turns = None
    if agent.max_turns and state.limits.turns:
        turns = max(state.limits.turns, queries.usage(run.connection, run.row).turns + agent.max_turns)
    return message.model_copy(update={"turns": turns, "deadline_at": agent.deadline and run.now + agent.deadline})


def _marked_early(state: State, signal: f.Fact) -> f.Fact:
    """Marks an answer that has come before the call's tool has returned."""
    if not isinstance(signal, f.OutcomeReported):
        return signal
    call = state.calls[signal.call]
    early = not call.handed_off if signal.source == "callback" else bool(call.senders) and not signal.happened
    return signal.model_copy(update={"early": early})


def _accepts(run: RunTransaction, state: State, signal: f.Fact) -> bool:
    """Whether to record the signal: False if it is harmless and changes nothing. Raises if it is refused."""
    run_id = run.row.id
    if run.row.erased_at:
        raise ConflictError(f"{run_id} has ended and been erased. Start a new run.")
    match signal:
        case f.MessageReceived(forwarded=True):
            return not (state.ended or state.stopping)
        case f.SignalReceived() if state.ended or state.stopping or state.driver == "call":
            raise ConflictError(f"{run_id} {'has ended' if state.ended else 'waits for none'}, and takes no signal.")
        case f.SignalReceived() if len(state.signals) >= MAX_KEPT_SIGNALS and not _is_awaited(state, signal):
            raise ConflictError(f"{run_id} has {MAX_KEPT_SIGNALS:,} signals that it has not received. Try again later.")
        case f.MessageReceived() if why := why_no_message(state):
            raise ConflictError(f"{run_id} {why}")
        case f.StopRequested():
            if state.ended not in (None, "cancelled"):
                raise ConflictError(f"{run_id} has already ended as {state.ended}, so there is nothing to cancel.")
            return not state.ended
        case f.RunRetried() if not state.stuck and state.model_retry_at is None:
            now = f"has ended as {state.ended}" if state.ended else "is not stuck"
            raise ConflictError(f"{run_id} {now}, so there is nothing to retry.", hint=f"See `onceward show {run_id}`.")
        case f.UndoRequested() if state.stuck:
            raise ConflictError(f"{run_id} is stuck, and so would send no undo. Retry or cancel it first.")
        case f.BudgetRaised():
            _check_raise(run_id, state.limits, signal.limits)
        case f.OutcomeReported(source="person"):
            _check_resolve(run_id, state, signal)
        case f.OutcomeReported(source="callback"):
            return _accepts_result(run, state, signal)
    return True


def _is_awaited(state: State, signal: f.SignalReceived) -> bool:
    return any((call.hold, call.awaits) == ("signal", signal.name) for call in state.calls.values())


def _check_raise(run_id: str, present: f.Limits, wanted: f.Limits) -> None:
    for name, limit in wanted:
        if limit is None:
            continue
        if (old := getattr(present, name)) is None:
            raise ConflictError(f"{run_id} has no limit on {name}. If it waits on an ancestor's, raise that run's.")
        if limit < old:
            raise ConflictError(f"{run_id} may already use {old:,} {name}. Give the new total, not the amount to add.")


def _check_resolve(run_id: str, state: State, signal: f.OutcomeReported) -> None:
    call, name = _open_call(run_id, state, signal.call), call_id(run_id, signal.call)
    if call.sending:
        raise ConflictError(f"{name} is being sent, or its worker has only just stopped. Let the run go on first.")
    if not call.doubts:
        raise ConflictError(f"{name} is not in doubt, so there is nothing to resolve.")
    answered = any(each.call == call.number and each.source == "person" for each in state.verdicts)
    if signal.attempt != call.attempts and (answered or signal.attempt is not None):
        raise ConflictError(
            f"{name} has now been sent {call.attempts} times, and an older answer must not settle the latest. "
            f"Look at the target again, then answer for attempt {call.attempts}."
        )


def _accepts_result(run: RunTransaction, state: State, signal: f.OutcomeReported) -> bool:
    same = (signal.call, "callback", signal.happened)
    if signal.call not in state.calls and any((x.call, x.source, x.happened) == same for x in state.verdicts):
        return False
    call = _open_call(run.row.id, state, signal.call)
    if call.hold in ("callback", "input") or (call.handed_off and call.in_doubt):
        return True
    # A quick job can answer before its tool has returned, or before a look-up has found it. That counts if either
    # then returns `Pending`.
    being_read = call.kind == "read" and call.hold is None and run.row.lease is not None
    if being_read or (call.in_doubt and call.hold in (None, "backoff") and not call.reported):
        return True
    remedy = " Its outcome is unknown, which `resolve` settles." if call.in_doubt else ""
    raise ConflictError(f"{call_id(run.row.id, signal.call)} is not waiting for a result.{remedy}")


def _open_call(run_id: str, state: State, number: int) -> Call:
    name = call_id(run_id, number)
    if not 0 < number <= state.calls_made:
        raise NotFoundError(f"There is no call {name}.", hint=f"`onceward show {run_id}` lists the run's calls.")
    if number not in state.calls:
        raise ConflictError(f"{name} is already settled.", hint=f"`onceward show {run_id}` tells how.")
    return state.calls[number]
