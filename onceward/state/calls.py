"""The transitions of calls and their approvals. They are the same whoever asked for the call."""

from onceward.base.serialization import clip, fingerprint
from onceward.state import facts as f
from onceward.state.run import ApprovalState, Call, ReportedOutcome, State, UndoState, replace

_VERDICTS_KEPT = 50
_FAILING_KEPT = 8


def apply_to_calls(state: State, fact: f.Fact) -> State:
    match fact:
        case f.CallRequested():
            return with_calls(state, fact)
        case f.TimerFired() if fact.call is not None:
            hold = state.calls[fact.call].hold if fact.call in state.calls else None
            if hold and state.calls[fact.call].undo:
                return state.with_call(fact.call, hold=None, until=None)
            if hold == "sender":
                return state.with_call(fact.call, until=None)
            return state.with_call(fact.call, hold=None, until=None) if hold in ("backoff", "blocked") else state
        case f.ApprovalRequested():
            request = ApprovalState(fact.request, state.seq, state.seq, fact.rule, fact.votes, fact.other_votes)
            return replace(state, requests_made=fact.request).with_call(
                fact.call, request=request, args_seq=state.seq, hold="approval", until=fact.expires_at
            )
        case f.ApprovalAnswered() | f.ApprovalExpired():
            return _answered(state, fact)
        case f.CallReclassified():
            return state.with_call(fact.call, kind=fact.to)
        case f.IntentRecorded():
            attempts = state.calls[fact.call].attempts + 1
            if fact.undoes or state.calls[fact.call].transactional != (fact.effect == "transactional"):
                state = state.with_call(fact.call, undoes=fact.undoes, transactional=fact.effect == "transactional")
            return state.with_call(fact.call, sending=True, attempts=attempts, intent_seq=state.seq, args_seq=state.seq)
        case f.AttemptFailed() | f.AttemptLost():
            return _attempt_ended(state, fact)
        case f.SenderStopped():
            return _sender_stopped(state, fact)
        case f.LookupFailed():
            lookups = state.calls[fact.call].lookups + 1
            return state.with_call(fact.call, lookups=lookups, hold="backoff", until=fact.retry_at)
        case f.CallHeld():
            state = state.with_call(fact.call, sending=False, awaits=fact.connector, behind=fact.behind)
            return state.with_call(fact.call, hold=fact.hold, until=fact.until, held_because=clip(fact.reason, 1000))
        case f.ConnectorsRefreshed():
            return replace(state, resumed=False)
        case f.Reconnected():
            for call in state.calls.values():
                if call.hold == "reconnect" and call.awaits == fact.connector:
                    state = state.with_call(call.number, hold=None, held_because=None, awaits=None)
            return state
        case f.PauseLifted():
            for call in state.calls.values():
                if call.hold == "resume":
                    state = state.with_call(call.number, hold=None, held_because=None)
            return state
        case f.OutcomeReported():
            return _reported(state, fact)
        case f.CallPending():
            call = state.calls[fact.call]
            doubts = (*call.doubts, call.attempts) if call.sending else call.doubts
            note = clip(fact.note, 4000) or None
            awaits = fact.note if fact.hold == "signal" else None
            state = state.with_call(fact.call, handed_off=True, early=None, awaits=awaits)
            return state.with_call(
                fact.call, hold=fact.hold, until=fact.until, held_because=note, sending=False, doubts=doubts
            )
        case f.ChildStarted():
            state = replace(state, children_started=state.children_started + 1)
            return state.with_call(fact.call, hold="child", child=fact.run)
        case f.ChildPaused():
            return state.with_call(fact.call, paused=True) if fact.call in state.calls else state
        case f.ChildEnded():
            for call in state.calls.values():
                if call.undo and call.hold in ("child", "backoff"):
                    state = state.with_call(call.number, hold=None, until=None)
            return replace(heard_from(state, *fact.steerers), doubt_below=state.doubt_below or fact.in_doubt)
        case f.CallSettled():
            return _settled(state, fact)
        case f.DoubtCleared():
            return state.without_call(fact.call)
        case f.UndoRequested():
            return _undo_requested(state, fact)
        case f.WriteUndone():
            return state
        case f.OutcomeContradicted():
            return replace(state, contradictions=state.contradictions + 1)
    raise TypeError(f"No transition for {fact.kind}")


def with_calls(state: State, fact: f.CallsAsked) -> State:
    calls = {
        asked.call: Call(
            asked.call,
            clip(asked.tool, 300),
            asked.kind,
            state.seq,
            state.seq,
            fingerprint(asked.tool, asked.args)[:10],
            asked.connectors,
            undo=_undo_state(asked) if asked.kind == "undo" else None,
            undoes=asked.undoes,
        )
        for asked in fact.calls
    }
    for undoes in (asked.undoes for asked in fact.calls if asked.undoes):
        if undo := state.calls[undoes.request].undo:
            state = state.with_call(undoes.request, undo=replace(undo, until=undoes.at), held_because=None)
    return replace(state, calls=state.calls | calls, calls_made=state.calls_made + len(calls))


def _undo_state(asked: f.Asked) -> UndoState:
    return UndoState(asked.args.get("write"), (asked.actor,) if asked.actor else ())


def _undo_requested(state: State, fact: f.UndoRequested) -> State:
    """If the same request is open already, it starts again from the newest write."""
    for call in state.calls.values():
        if call.undo and call.undo.only == fact.write:
            askers = tuple(dict.fromkeys(filter(None, (*call.undo.askers, fact.actor))))
            state = state.with_call(call.number, undo=replace(call.undo, askers=askers, until=None))
    return replace(state, undo_at_stop="asked") if fact.declared else state


def _undo_settled(state: State, call: Call, fact: f.CallSettled) -> State:
    request = state.calls.get(call.undoes.request) if call.undoes else None
    if request and request.undo and fact.status == "done":
        return state.with_call(request.number, undo=replace(request.undo, count=request.undo.count + 1))
    if not (call.undo and call.undo.only is None and state.stopping and state.undo_at_stop == "asked"):
        return state
    if fact.status == "done":
        return replace(state, undo_at_stop="done")
    return replace(state, reason=clip(f"{state.reason or ''} {fact.error}".strip(), 3000))


def _answered(state: State, fact: f.ApprovalAnswered | f.ApprovalExpired) -> State:
    call = state.calls.get(fact.call)
    request = call and call.open_request
    # An answer belongs to one request, so an old one can never satisfy a new question.
    if not call or not request or request.number != fact.request:
        return state
    if isinstance(fact, f.ApprovalExpired):
        request = replace(request, answer="expired")
    elif not fact.approved:
        denial = f"Denied by {fact.actor}" + (f": {fact.reason}" if fact.reason else ".")
        request = replace(request, answer="denied", denial=denial)
    elif fact.args is not None:
        # Votes for the old arguments are gone. The gate decides what the new ones need.
        request = replace(request, answer="approved", args_seq=state.seq, votes=(fact.actor,), other_votes=())
        state = state.with_call(call.number, args_seq=state.seq, editor=fact.actor)
    else:
        votes = tuple(dict.fromkeys((*request.votes, fact.actor)))
        if len(votes) < request.rule.quorum:
            return state.with_call(call.number, request=replace(request, votes=votes))
        request = replace(request, answer="approved", votes=votes)
    return state.with_call(call.number, request=request, hold=None, until=None)


def _attempt_ended(state: State, fact: f.AttemptFailed | f.AttemptLost) -> State:
    call = state.calls[fact.call]
    crashed = isinstance(fact, f.AttemptLost) and fact.crashed
    if isinstance(fact, f.AttemptLost):
        senders = call.senders | {call.attempts: call.intent_seq} if fact.running and call.intent_seq else call.senders
        doubts = tuple(sorted({*call.doubts, call.attempts}))
        state = state.with_call(call.number, doubts=doubts, senders=senders, quiet_at=fact.quiet_at)
    return state.with_call(
        call.number,
        sending=False,
        lookups=0,
        held_because=None,
        failures=call.failures + (not crashed),
        crashes=call.crashes + crashed,
        why=clip(fact.error, 500),
        hold=None if fact.retry_at is None else "backoff",
        until=fact.retry_at,
    )


def _sender_stopped(state: State, fact: f.SenderStopped) -> State:
    call = state.calls.get(fact.call)
    if call is None:
        return state
    if call.sending and call.attempts == fact.attempt:  # It reported before its lease was seen to expire.
        doubts = (*call.doubts, call.attempts)
        return state.with_call(call.number, sending=False, doubts=doubts, quiet_at=fact.at, failures=call.failures + 1)
    if fact.attempt not in call.senders:
        return state
    return _without_sender(state.with_call(call.number, quiet_at=max(call.quiet_at, fact.at)), call, fact.attempt)


def _without_sender(state: State, call: Call, attempt: int | None) -> State:
    senders = {number: intent for number, intent in call.senders.items() if number != attempt}
    if call.senders and not senders and call.hold in ("sender", "backoff"):
        state = state.with_call(call.number, hold=None, until=None, held_because=None)
    return state.with_call(call.number, senders=senders)


def _reported(state: State, fact: f.OutcomeReported) -> State:
    call = state.calls.get(fact.call)
    if call is None:
        return state
    if is_early(call, fact):
        state = state.with_call(call.number, early=fact)
        return state.with_call(call.number, hold=None, until=None) if call.hold == "unknown_outcome" else state
    if call.hold == "input":
        state = heard_from(state, fact.actor)
    elif fact.source == "callback" and fact.actor:
        state = replace(state, forkers=tuple(dict.fromkeys((*state.forkers, fact.actor))))
    if fact.source != "tool":
        verdict = ReportedOutcome(call.number, call.tool, call.attempts, fact.happened, fact.source)
        state = replace(state, verdicts=(*state.verdicts, verdict)[-_VERDICTS_KEPT:])
    if fact.happened:
        return state
    doubts = tuple(each for each in call.doubts if fact.source == "tool" and fact.attempt != each)
    sending = call.sending and fact.source == "tool" and fact.attempt != call.attempts
    state = state.with_call(call.number, doubts=doubts, sending=sending, early=call.early if doubts else None)
    if fact.source == "tool":
        state = _without_sender(state, call, fact.attempt)
    else:
        state = state.with_call(call.number, senders={}, handed_off=False)
    if fact.source == "person":
        state = state.with_call(call.number, failures=0, crashes=0)
    if not doubts and call.doubts and call.hold != "approval":
        state = state.with_call(call.number, hold=None, until=None)
    return state


def _settled(state: State, fact: f.CallSettled) -> State:
    call = state.calls[fact.call]
    if fact.status == "unknown" and call.in_doubt:
        return state.with_call(call.number, reported=True)
    if fact.status == "unknown":
        state = replace(state, doubt_below=True)
    if fact.signal in state.signals:
        kept = {seq: each for seq, each in state.signals.items() if seq != fact.signal}
        state = replace(heard_from(state, state.signals[fact.signal].actor), signals=kept)
    if state.driver == "call" and call.number == 1:
        state = replace(state, reply_seq=state.seq)
    if call.is_undoing:
        return _undo_settled(state, call, fact).without_call(call.number)
    if state.driver != "model":  # Repeated failures are counted only for a model: code retries on purpose.
        return state.without_call(call.number)
    failing = {digest: count for digest, count in state.failing.items() if digest != call.digest}
    if fact.status in ("failed", "denied"):
        failing = dict([*failing.items(), (call.digest, state.failing.get(call.digest, 0) + 1)][-_FAILING_KEPT:])
    elif fact.status == "done" and (call.attempts or call.hold or fact.files) and not fact.repeated:
        failing = {}  # The world has changed, or time has passed, so an old failure may now succeed.
    return replace(state.without_call(call.number), failing=failing)


def heard_from(state: State, *actors: str | None) -> State:
    return replace(state, steerers=tuple(dict.fromkeys(filter(None, (*state.steerers, *actors)))))


def is_early(call: Call, report: f.OutcomeReported) -> bool:
    """Whether the report settles nothing yet. An early callback counts once its tool has returned `Pending`."""
    return report.early and not (report.source == "callback" and call.handed_off)
