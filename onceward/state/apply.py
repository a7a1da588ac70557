"""`apply`: the state after one more fact."""

import json

from onceward.base.serialization import clip
from onceward.state import facts as f
from onceward.state.calls import apply_to_calls, heard_from, with_calls
from onceward.state.run import Call, KeptSignal, State, filled, replace
from onceward.state.undo import STOPS

STEERED = "Not run: a person sent a message before it was dispatched. Read the message, then decide again."
WITHDRAWN = "Not run: the workflow no longer waited for it."
_WAITS = ("input", "sleep", "timer", "signal")
_UNDER_WAY = ("callback", "child", *_WAITS)


def apply(state: State, fact: f.Fact) -> State:
    seq = state.seq + 1
    state = replace(state, seq=seq, window=filled(state.window, fact, seq, state.reply_seq))
    if isinstance(fact, f.CallSettled | f.CallPending) and fact.files:
        state = replace(state, workspace=fact.files.manifest)
    if isinstance(fact, f.MessageReceived) and fact.attached:
        # Appended to the manifest as changes, since the sender cannot know which manifest will be current by then.
        changes = (json.dumps([each.path, each.size, each.digest]) for each in fact.attached)
        state = replace(state, workspace="\n".join([state.workspace or "", *changes]))
    if _ends_a_wait(state, fact):
        state = replace(state, resumed=True)
    if state.workflow == "waiting" and isinstance(fact, f.CallSettled | f.StopRequested):
        state = replace(state, workflow="due")
    match fact:
        case f.RunStarted():
            return replace(
                state,
                actor=fact.actor,
                forkers=fact.forkers,
                steerers=fact.steerers,
                workspace=fact.workspace,
                parent=fact.parent,
                limits=fact.limits,
                deadline_at=fact.deadline_at,
                max_children=fact.max_children,
                depth_left=fact.depth_left,
                priority=fact.priority,
                driver=fact.driver,
                undo_on=fact.undo_on,
                workflow="due" if fact.driver == "workflow" else None,
            )
        case f.RunForked():
            return _forked(state, fact)
        case f.BudgetReached():
            return replace(state, over_budget=fact)
        case f.BudgetRaised():
            limits = state.limits.model_copy(update=fact.limits.model_dump(exclude_none=True))
            return replace(state, limits=limits, over_budget=None)
        case f.RunStuck():
            return replace(state, stuck=fact.reason, failing={})
        case f.RunRetried():
            return _retried(state)
        case f.StopRequested():
            return state if state.ended else _stopped(state, fact)
        case f.RunEnded():
            return replace(
                state,
                ended=fact.status,
                workflow=None,
                stopping=None,
                stuck=None,
                model_retry_at=None,
                deadline_at=None,
                over_budget=None,
            )
        case f.RunErased():
            erased = "Its content has been erased."
            return State(seq=seq, ended=fact.status, usage=fact.usage, children_started=fact.children, reason=erased)
        case f.MessageReceived():
            return _steered(heard_from(_renewed(state, fact), fact.actor))
        case f.SignalReceived():
            return replace(state, signals=state.signals | {seq: KeptSignal(fact.name, fact.actor)})
        case f.WorkflowAdvanced():
            return _advanced(state, fact)
        case f.WindowOpened():
            return replace(state, usage=state.usage + fact.usage, model_failures=0)
        case f.FilesShown():
            return replace(state, workspace=fact.workspace or state.workspace)
        case f.FilesRefused():
            return state
        case f.ModelReplied():
            return _replied(state, fact)
        case f.ModelFailed():
            return replace(
                state,
                usage=state.usage + fact.usage,
                corrections=state.corrections + bool(fact.notice),
                model_failures=state.model_failures + 1,
                model_retry_at=fact.retry_at,
            )
        case f.TimerFired(call=None):
            return replace(state, model_retry_at=None)
    return apply_to_calls(state, fact)


def _ends_a_wait(state: State, fact: f.Fact) -> bool:
    if isinstance(fact, f.CallSettled):
        return state.calls[fact.call].hold is not None
    if isinstance(fact, f.OutcomeReported):
        return fact.source == "person"
    return isinstance(
        fact, f.ApprovalAnswered | f.MessageReceived | f.BudgetRaised | f.RunRetried | f.Reconnected | f.PauseLifted
    )


def _forked(state: State, fact: f.RunForked) -> State:
    """Open calls start afresh, with no approval and no attempt. The claims keep them from repeating the origin's."""
    calls = {
        call.number: replace(call, request=None)
        if call.hold in _WAITS
        else Call(
            call.number,
            call.tool,
            call.kind,
            call.reply_seq,
            call.reply_seq,
            call.digest,
            call.connectors,
            void=call.void,
        )
        for call in state.open_calls
    }
    inherited = (*state.forkers, state.actor, *state.steerers) if fact.actor else state.forkers
    return State(
        seq=state.seq,
        actor=fact.actor or state.actor,
        forkers=tuple(dict.fromkeys(filter(None, inherited))),
        steerers=() if fact.actor else state.steerers,
        workspace=state.workspace,
        limits=fact.limits,
        deadline_at=fact.deadline_at,
        max_children=state.max_children,
        depth_left=state.depth_left,
        calls=calls,
        calls_made=state.calls_made,
        requests_made=state.requests_made,
        signals=state.signals,
        driver=state.driver,
        undo_on=state.undo_on,
        workflow=state.workflow and "due",
        model=fact.model or state.model,
        window=state.window,
        reply_seq=state.reply_seq,
        replies=state.replies,
        messages=state.messages,
        messages_seen=state.messages_seen,
        answered=state.answered,
    )


def _retried(state: State) -> State:
    calls = {number: replace(call, crashes=0) for number, call in state.calls.items()}
    return replace(state, calls=calls, stuck=None, corrections=0, model_failures=0, model_retry_at=None)


def _stopped(state: State, fact: f.StopRequested) -> State:
    """Void the open calls, and let a workflow that has begun clean up. A second stop counts only if it is stuck."""
    if state.stopping and not state.stuck:
        return state
    why = STOPS[fact.status]
    calls = {
        number: call
        if call.is_undoing and not state.stopping
        else _voided(
            replace(call, stopped=True),
            f"{'Interrupted' if call.hold in _UNDER_WAY else 'Not run'}: the run {why} first.",
        )
        for number, call in state.calls.items()
    }
    return replace(
        state,
        calls=calls,
        workflow=state.workflow if state.reply_seq and not state.stopping else None,
        undo_at_stop="asked" if state.stopping else None,
        stopping=fact.status,
        stuck=None,
        deadline_at=None,
        reason=fact.reason and clip(fact.reason, 2000),
    )


def _renewed(state: State, message: f.MessageReceived) -> State:
    if message.turns is not None:
        state = replace(state, limits=state.limits.model_copy(update={"turns": message.turns}))
    return replace(state, deadline_at=message.deadline_at or state.deadline_at)


def _steered(state: State) -> State:
    calls = {
        number: _voided(call, STEERED)
        if not call.is_undoing
        and (call.kind != "read" or call.request)
        and (call.hold not in _UNDER_WAY or call.in_doubt)
        else call
        for number, call in state.calls.items()
    }
    if state.driver != "model":  # Only a model's run can be reopened after its end.
        return replace(state, calls=calls, messages=state.messages + 1, stuck=None)
    return replace(
        state,
        calls=calls,
        messages=state.messages + 1,
        answered=False,
        ended=None,
        stopping=None,
        reason=None,
        stuck=None,
        failing={},
        corrections=0,
        model_failures=0,
    )


def _voided(call: Call, why: str) -> Call:
    return call if call.void else replace(call, void=why)


def _advanced(state: State, fact: f.WorkflowAdvanced) -> State:
    state = with_calls(state, fact)
    return replace(
        state,
        calls={
            number: _voided(call, WITHDRAWN) if number in fact.withdrawn and not call.undo else call
            for number, call in state.calls.items()
        },
        driver="workflow",
        workflow=None if fact.finished else "waiting",
        reply_seq=state.seq,
        messages_seen=state.messages,
        answered=fact.output is not None,
    )


def _replied(state: State, fact: f.ModelReplied) -> State:
    return replace(
        with_calls(state, fact),
        usage=state.usage + fact.usage,
        reply_seq=state.seq,
        replies=state.replies + 1,
        messages_seen=state.messages,
        answered=fact.output is not None,
        corrections=state.corrections + 1 if fact.correction else 0,
        model_failures=0,
    )
