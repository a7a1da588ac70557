"""The facts that follow from others, in a run and for its parent and children. They commit with their cause."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from onceward.state import facts as f
from onceward.state import undo
from onceward.state.apply import apply
from onceward.state.calls import is_early
from onceward.state.decide import NEEDS_A_PERSON, Wait, decide
from onceward.state.run import Call, State

MAX_REPEATED_FAILURES = 5

_REPEATED_FAILURE = (
    f"The model made the same failing call {MAX_REPEATED_FAILURES} times. "
    "Steer it, or mend the cause and retry the run."
)
_UNKNOWN = (
    "The outcome is unknown: the call was sent, and the run was stopped before an answer came. "
    "It may have taken effect. Do not assume that it failed, and do not send it again."
)


@dataclass
class Transition:
    """A state and the facts that led to it since the last commit."""

    state: State
    facts: list[f.Fact] = field(default_factory=list)
    first_signal: int | None = None
    """Where in `facts` the inbox begins."""

    def record(self, facts: Iterable[f.Fact]) -> None:
        for fact in facts:
            before, self.state = self.state, apply(self.state, fact)
            self.facts.append(fact)
            if isinstance(fact, f.CallSettled | f.DoubtCleared):
                self.record(list(undo.after_result(before, fact)))
            match fact:
                case f.OutcomeReported():
                    self.record(list(_after_report(before, self.state, fact)))
                case f.CallPending() if (early := before.calls[fact.call].early) and early.source == "callback":
                    self.record([early.model_copy(update={"accepted_at": None})])
                case f.MessageReceived():
                    self.record(list(_after_message(self.state, fact)))
                case f.UndoRequested():
                    self.record(list(undo.after_request(self.state, fact)))
                case f.SignalReceived():
                    self.record(list(_after_signal(self.state, fact)))
                case f.CallSettled(call=1) if self.state.driver == "call" and not self.state.stopping:
                    self.record([_end_of_call(fact)])
                case f.ChildEnded() if fact.call in self.state.calls:
                    self.record([_result_of_child(self.state.calls[fact.call], fact)])

    def follow_through(self) -> None:
        while following := list(_following(self.state)):
            self.record(following)


def advance(state: State, own: Iterable[f.Fact], inbox: Iterable[f.Fact], now: float | None) -> Transition:
    """A worker's facts, then the inbox, then the timers, then all that follows.

    The order settles every race: an answer beats its expiry, and a message or a cancel beats completion.
    With no `now`, time stands still.
    """
    transition = Transition(state)
    transition.record(own)
    transition.follow_through()
    for signal in inbox:
        if transition.first_signal is None:
            transition.first_signal = len(transition.facts)
        transition.record([signal])
        transition.follow_through()
    if now is not None:
        transition.record(list(elapsed(transition.state, now)))
        transition.follow_through()
    is_over = transition.state.ended or transition.state.stopping
    if transition.state.answered and not is_over:
        transition.record([f.RunEnded(status="completed")])
    elif max(transition.state.failing.values(), default=0) >= MAX_REPEATED_FAILURES and not is_over:
        transition.record([f.RunStuck(reason=_REPEATED_FAILURE)])
    return transition


def elapsed(state: State, now: float) -> Iterator[f.Fact]:
    """The facts for the deadlines and timers that have passed."""
    if state.deadline_at is not None and state.deadline_at <= now:
        yield f.StopRequested(status="timed_out", reason="The run passed its deadline.")
        return
    if state.model_retry_at is not None and state.model_retry_at <= now:
        yield f.TimerFired()
    for call in state.calls.values():
        if call.until is not None and call.until <= now:
            if request := call.open_request:
                yield f.ApprovalExpired(call=call.number, request=request.number)
                if request.rule.on_expiry == "cancel":
                    yield f.StopRequested(status="cancelled", reason=f"Nobody approved {call.tool} in time.")
            elif call.hold in ("sleep", "timer"):
                yield f.CallSettled(call=call.number, status="done", note="The time has passed.")
            elif call.hold == "signal":
                yield f.CallSettled(
                    call=call.number, status="expired", error=f"No signal {call.awaits!r} came in time."
                )
            elif call.hold == "callback" and call.in_doubt:
                yield f.AttemptLost(call=call.number, error="No result was handed in before its timeout.", quiet_at=now)
            elif call.hold == "callback":
                yield f.CallSettled(call=call.number, status="failed", error="No result came before its timeout.")
            else:
                yield f.TimerFired(call=call.number)


def orphaned(state: State, now: float) -> list[f.Fact]:
    """For a run whose lease nobody holds: a write still being sent has lost its worker."""
    error = "The worker stopped after recording the intent."
    return [
        f.AttemptLost(call=call.number, error=error, quiet_at=now, crashed=True, running=True)
        for call in state.calls.values()
        if call.sending
    ]


def _following(state: State) -> Iterator[f.Fact]:
    for call in state.calls.values():
        if call.in_doubt:
            yield from _following_doubt(state, call)
        elif call.request and call.request.answer == "denied":
            yield f.CallSettled(call=call.number, status="denied", error=f"Not run. {call.request.denial}")
        elif call.request and call.request.answer == "expired":
            yield f.CallSettled(call=call.number, status="expired", error="Not run: nobody approved it in time.")
        elif call.void and call.child:
            error = f"The child run {call.child} was stopped with this run. Whatever it had done by then stands."
            yield f.CallSettled(call=call.number, status="unknown", error=error)
        elif call.void:
            yield f.CallSettled(call=call.number, status="not_run", error=call.void)
    if state.stopping and not (state.open_calls or state.workflow):
        yield undo.at_stop(state)


def _following_doubt(state: State, call: Call) -> Iterator[f.Fact]:
    """A call that may have happened is never reported as "not run", whatever stops it from being sent again."""
    will_be_known = call.transactional and call.hold not in ("unknown_outcome", "sender")
    if call.stopped and not (call.reported or will_be_known):
        yield f.CallSettled(call=call.number, status="unknown", error=_UNKNOWN)
    refused = call.request and call.request.answer in ("denied", "expired")
    if (refused and call.hold is None and not call.sending) or (call.reported and call.hold == "approval"):
        reason = "An earlier attempt may have happened, and sending it again was not approved."
        yield f.CallHeld(call=call.number, hold="unknown_outcome", reason=reason)
    elif call.reported and call.hold == "resume":
        reason = "An earlier attempt may have happened, and nothing is sent again after a run is stopped."
        yield f.CallHeld(call=call.number, hold="unknown_outcome", reason=reason)


def _after_message(state: State, message: f.MessageReceived) -> Iterator[f.Fact]:
    for call in state.calls.values():
        if call.hold == "input":
            yield f.CallSettled(call=call.number, status="done", result=message.text)
        elif call.hold == "sleep":
            yield f.CallSettled(call=call.number, status="done", note="Woken early by a message.")
        elif call.hold == "signal" and state.driver == "model":
            error = f"A message came before the signal {call.awaits!r}. Read it, then wait again if need be."
            yield f.CallSettled(call=call.number, status="not_run", error=error)


def _after_signal(state: State, signal: f.SignalReceived) -> Iterator[f.Fact]:
    waiting = [call for call in state.calls.values() if (call.hold, call.awaits) == ("signal", signal.name)]
    for call in waiting[:1]:
        yield f.CallSettled(call=call.number, status="done", result=signal.value, signal=state.seq)


def _end_of_call(settled: f.CallSettled) -> f.Fact:
    """End an outside caller's run, which consists of that one call."""
    if settled.status == "done":
        return f.RunEnded(status="completed")
    return f.StopRequested(status="failed" if settled.status == "failed" else "cancelled", reason=settled.error)


def _result_of_child(call: Call, ended: f.ChildEnded) -> f.Fact:
    doubt = (
        f"A write of the child run {call.child}, or below it, may have an unknown outcome." if ended.in_doubt else None
    )
    if ended.status == "completed":
        return f.CallSettled(call=call.number, status="done", result=ended.output, note=doubt)
    error = f"The child run {call.child} ended as {ended.status.replace('_', ' ')}. {ended.reason or ''}".strip() + (
        " Its writes that have an undo were undone." if ended.undone else " Whatever it had done by then stands."
    )
    return f.CallSettled(call=call.number, status="unknown" if doubt else "failed", error=error, note=doubt)


def _after_report(before: State, after: State, report: f.OutcomeReported) -> Iterator[f.Fact]:
    if report.call in before.calls and is_early(before.calls[report.call], report):
        return
    yield from _contradiction(before, report)
    call = after.calls.get(report.call)
    if call is None or (not report.happened and call.in_doubt):
        return
    early = before.calls[call.number].early
    if early and early.source == "person" and report.source != "person" and not (report.happened or call.reported):
        # The person's early report has proved right, and says whether to send the write again.
        yield early.model_copy(update={"early": False, "accepted_at": None})
    elif call.reported:
        yield f.DoubtCleared(call=call.number, tool=call.tool, happened=report.happened, result=report.result)
    elif report.happened:
        who = f"{report.actor or 'A person'} confirmed that it was done." if report.source == "person" else None
        note = " ".join(filter(None, [edit_note(call), who, report.note])) or None
        yield f.CallSettled(call=call.number, status="done", result=report.result, note=note)
    elif report.give_up:
        error = report.note or "It did not happen."
        if report.source == "person":
            error = f"{report.actor or 'A person'} confirmed that it did not happen. {report.note or ''}".strip()
        yield f.CallSettled(call=call.number, status="failed", error=error, note=edit_note(call))


def _contradiction(state: State, report: f.OutcomeReported) -> Iterator[f.Fact]:
    verdicts = [each for each in state.verdicts if each.call == report.call]
    if report.source == "tool":
        verdicts = [each for each in verdicts if (report.attempt or 0) <= each.attempts]
    elif report.call in state.calls:
        return
    for verdict in verdicts[:1]:
        # That one attempt did nothing does not rule out that another took effect.
        if verdict.happened != report.happened and (report.happened or verdict.attempts == 1):
            said = {"lookup": "a look-up"}.get(verdict.source, f"a {verdict.source}")
            text = f"A late answer says that {verdict.tool} " + (
                f"did happen, after {said} said it had not. Check the target: it may have happened twice."
                if report.happened
                else f"did not happen, after {said} said it had. Check the target."
            )
            yield f.OutcomeContradicted(call=report.call, text=text, happened=report.happened, result=report.result)


def edit_note(call: Call) -> str | None:
    if call.editor is None:
        return None
    return f"The reviewer {call.editor} changed the arguments before approving. Do not repeat the original call."


def signals(before: State, transition: Transition) -> Iterator[tuple[str, f.Fact]]:
    """The signals that a transition sends to other runs, each with its receiver's id."""
    after = transition.state
    if any(isinstance(fact, f.RunForked) for fact in transition.facts):
        return  # The children in `before` are the origin's.
    undone = {call.undoes for call in before.calls.values() if call.undoes and not call.undoes.own}
    for fact in transition.facts if undone else ():
        if isinstance(fact, f.WriteUndone) and fact.undone in undone:
            yield fact.undone.run, fact
    for call in before.calls.values():
        if call.child is None:
            continue
        if call.number in after.calls:
            if any(isinstance(fact, f.BudgetRaised) for fact in transition.facts):
                yield call.child, f.BudgetRaised()
        elif not any(isinstance(fact, f.ChildEnded) and fact.call == call.number for fact in transition.facts):
            yield call.child, PARENT_STOPPED
    if after.parent is None or before.ended:
        return
    if after.ended:
        replies = [fact for fact in transition.facts if isinstance(fact, f.ModelReplied | f.WorkflowAdvanced)]
        yield (
            after.parent.run,
            f.ChildEnded(
                call=after.parent.call,
                status=after.ended,
                output=replies[-1].output if replies and after.ended == "completed" else None,
                reason=after.reason,
                in_doubt=any(call.reported for call in after.calls.values()) or after.doubt_below,
                undone=after.undo_at_stop == "done",
                steerers=after.steerers,
            ),
        )
    elif _is_paused(after) and not _is_paused(before):
        yield after.parent.run, f.ChildPaused(call=after.parent.call)


PARENT_STOPPED = f.StopRequested(status="cancelled", reason="Its parent run was stopped.")


def _is_paused(state: State) -> bool:
    """Whether the run waits for a person. A budget does not count: the next child would only meet the same one."""
    if state.stuck:
        return True
    decision = decide(state)
    if not isinstance(decision, Wait) or any(call.child and not call.paused for call in state.calls.values()):
        return False
    return bool(set(decision.reasons) & (NEEDS_A_PERSON - {"budget"} | {"children"}))
