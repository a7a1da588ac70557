"""Deals with a write whose outcome is unknown."""

import threading
from collections.abc import Callable, Sized
from dataclasses import dataclass
from functools import reduce

from onceward.base.serialization import fingerprint
from onceward.base.units import seconds, spoken
from onceward.definitions.effects import NOT_DONE, Reconciled, Transactional
from onceward.definitions.pending import Pending
from onceward.definitions.tool import AnyTool
from onceward.definitions.toolbox import ReconnectError
from onceward.effects.call import Bound, bind, pending, result_of_write, to_reconnect
from onceward.effects.transactional import find_outcome
from onceward.effects.write import MAX_CRASHES, dispatch, key_is_remembered
from onceward.ledger.processes import pid_of
from onceward.ledger.rows import RunRow
from onceward.ledger.senders import SenderStatus
from onceward.ledger.store import Ledger
from onceward.state import facts as f
from onceward.state.apply import apply
from onceward.state.run import Call
from onceward.telemetry.errors import describe_error
from onceward.telemetry.tracing import watch_tool
from onceward.worker.hop import Hop
from onceward.worker.task import Task

MAX_LOOKUPS = 8
_LONGEST_PAUSE = 3600
_DATABASE_SECONDS = 60


@dataclass(frozen=True)
class LiveSender:
    attempt: int
    sender: f.Sender
    status: SenderStatus

    def __str__(self) -> str:
        worker = f"process {pid_of(self.sender.process)} on {self.sender.host}"
        end = "its tool returns or that process ends" if self.status.provable else "a person states that it is gone"
        return f"Attempt {self.attempt} may still be sent by {worker}, until {end}."


def check_senders(
    ledger: Ledger, run: RunRow, call: Call, intent_at: Callable[[int], f.IntentRecorded]
) -> tuple[list[f.Fact], list[LiveSender]]:
    """The facts for attempts that are now proved to have stopped, and the attempts that may still send."""
    proofs: list[f.Fact] = []
    live = []
    for attempt, seq in call.senders.items():
        sender = intent_at(seq).sender  # Format 1 recorded none.
        status = ledger.senders.status(sender, run.tenant) if sender else SenderStatus(call.quiet_at, None, True)
        if status.stopped_at is not None:
            proofs.append(f.SenderStopped(call=call.number, attempt=attempt, at=status.stopped_at))
        elif sender:
            live.append(LiveSender(attempt, sender, status))
    return proofs, live


class _CannotTell(Exception):
    """Only a person can find out what happened. The message says why."""


async def recover(hop: Hop, call: Call) -> list[f.Fact]:
    proofs, live = check_senders(hop.ledger, hop.row, call, hop.fact)
    if live and call.hold == "sender":
        return [*proofs, _wait_for(hop, call, live)]
    call = reduce(apply, proofs, hop.state).calls[call.number]
    try:
        return [*proofs, *await _recover(hop, call, live)]
    except _CannotTell as why:
        if live:
            return [*proofs, _wait_for(hop, call, live, str(why))]
        reason = _with_cause(call, str(why))
        return [*proofs, f.CallHeld(call=call.number, hold="unknown_outcome", reason=reason)]


async def _recover(hop: Hop, call: Call, live: list[LiveSender]) -> list[f.Fact]:
    """Recover by the more cautious of two effect classes: the recorded one and today's."""
    assert call.intent_seq is not None
    intent: f.IntentRecorded = hop.fact(call.intent_seq)
    tool = (
        hop.runtime.known_tool(hop.row.agent, call.tool, hop.row.tenant, call.undoes)
        if intent.effect == "transactional"
        else None
    )
    if tool and isinstance(tool.effect, Transactional):
        return await _ask_database(hop, call, tool, tool.effect, intent)
    bound = await bind(hop, call, intent.key)
    if isinstance(bound, f.AttemptFailed | f.CallHeld | f.RunStuck):
        return [bound]
    if not isinstance(bound, Bound) or fingerprint(bound.stored) != fingerprint(intent.args):
        raise _CannotTell("The tool has been removed or changed since.")
    today = bound.tool.effect
    if isinstance(today, Reconciled) and intent.effect != "manual":
        settle = max(seconds(today.settle), intent.window if intent.effect == "reconciled" else 0)
        return await _look_up(hop, bound, today, settle, live, key_is_sure=intent.forgotten != "any_key")
    if call.early and call.early.source == "person":
        who = call.early.actor or "A person"
        raise _CannotTell(f"{who} found no trace of it while it could still be sent, so that needs a second look.")
    if intent.effect == "manual" or today is None:
        raise _CannotTell("The tool declares no safe way to find out.")
    if intent.effect == "transactional" or isinstance(today, Transactional):
        raise _CannotTell("The tool's effect class has changed since.")
    if intent.forgotten == "any_key":
        raise _CannotTell("It would have had another key, so the target could not tell a repeat.")
    if intent.effect == "reconciled":
        raise _CannotTell("It was sent to be looked up, and the tool no longer has a look-up.")
    if call.reported:
        raise _CannotTell("Nothing is sent again after a run is stopped.")
    if not key_is_remembered(hop, bound, intent):
        raise _CannotTell("The target may have forgotten its key by now.")
    if call.failures > bound.tool.retries or call.crashes >= MAX_CRASHES:
        raise _CannotTell(f"It was sent {call.attempts} times under one key.")
    return await dispatch(hop, bound, intent)


async def _ask_database(
    hop: Hop, call: Call, tool: AnyTool, effect: Transactional, intent: f.IntentRecorded
) -> list[f.Fact]:
    """Ask the user's database. Its answer is final whatever the sender does, so keep asking it, and no person."""
    hop.require_time(_DATABASE_SECONDS, f"The look-up of {tool.name!r}")
    attempt = intent.sender.id if intent.sender else None

    def ask() -> object:
        return find_outcome(effect.engine_in(hop.runtime.deps), hop.row.id, intent.key, attempt)

    task = Task.of(ask, _DATABASE_SECONDS, threading.Event())
    gave_up = not await hop.wait_for(task, give_up=lambda: False) and task.abandon()
    if gave_up or task.error:
        why = describe_error(task.error) if task.error else "the database gave no answer in time"
        return [f.LookupFailed(call=call.number, error=why, retry_at=hop.retry_at(call.lookups))]
    if task.value is not NOT_DONE:
        result = result_of_write(hop, tool, task.value)
        return [f.OutcomeReported(call=call.number, source="lookup", happened=True, result=result)]
    if intent.forgotten == "any_key":
        raise _CannotTell("The database has no record of it, but it would have had another key.")
    return [f.OutcomeReported(call=call.number, source="lookup", happened=False)]


async def _look_up(
    hop: Hop, bound: Bound, effect: Reconciled, settle: float, live: list[LiveSender], *, key_is_sure: bool
) -> list[f.Fact]:
    """Run the tool's look-up. A result always counts; NOT_DONE only from `settle` after the last attempt stopped."""
    call = bound.call
    if hop.now < (ready_at := call.quiet_at + settle):
        reason = f"It will be looked up once the target has had {spoken(settle)} to settle."
        return [f.CallHeld(call=call.number, hold="backoff", reason=reason, until=ready_at)]
    hop.require_time(bound.tool.timeout, f"The look-up of {bound.tool.name!r}")
    name = f"{bound.tool.name} (look-up)"
    task = Task(watch_tool(name, bound.ctx, effect.fn, bound.args), bound.tool.timeout, bound.ctx.interrupted)
    if not await hop.wait_for(task) and task.abandon():
        return [] if hop.cancelled_or_fenced() else _look_up_failed(hop, call, "it gave no answer in time")
    if isinstance(task.error, ReconnectError):
        return [to_reconnect(call, task.error)]
    if task.error:
        return _look_up_failed(hop, call, describe_error(task.error))
    if isinstance(task.value, Pending):
        return [pending(hop, call, task.value)]
    if task.value is NOT_DONE and live:
        raise _CannotTell("The look-up finds nothing so far.")
    if task.value is NOT_DONE and not key_is_sure:
        raise _CannotTell("The look-up finds nothing, but it would have had another key.")
    if task.value is NOT_DONE:
        return [f.OutcomeReported(call=call.number, source="lookup", happened=False)]
    if task.value is None or (isinstance(task.value, int | str | Sized) and not task.value):
        # Most likely a search that found nothing. Taking it either way would be a guess.
        raise _CannotTell(f"The look-up returned {task.value!r}; it must return the result or NOT_DONE.")
    result = result_of_write(hop, bound.tool, task.value)
    return [f.OutcomeReported(call=call.number, source="lookup", happened=True, result=result)]


def _look_up_failed(hop: Hop, call: Call, why: str) -> list[f.Fact]:
    if call.lookups + 1 >= MAX_LOOKUPS:
        raise _CannotTell(f"The look-up failed {MAX_LOOKUPS} times: {why}.")
    return [f.LookupFailed(call=call.number, error=why, retry_at=hop.retry_at(call.lookups))]


def _wait_for(hop: Hop, call: Call, live: list[LiveSender], why: str = "") -> f.CallHeld:
    """Hold the call while an attempt may still send. No person is asked if a watchdog will soon prove it dead."""
    waits = " ".join(map(str, live))
    proof_at = max(each.status.watchdog_at or float("inf") for each in live)
    # A tool's return is signalled, but a dead process must be polled for, with back-off.
    pause = min(max((hop.now - call.quiet_at) / 2, 1), _LONGEST_PAUSE)
    if call.hold == "sender":
        reason = call.held_because or waits
        return f.CallHeld(call=call.number, hold="sender", reason=reason, until=hop.now + pause, still=True)
    if proof_at <= call.quiet_at + hop.ledger.senders.longest_wait:
        return f.CallHeld(call=call.number, hold="backoff", reason=waits, until=proof_at)
    return f.CallHeld(
        call=call.number, hold="sender", reason=_with_cause(call, f"{why} {waits}"), until=hop.now + pause
    )


def _with_cause(call: Call, text: str) -> str:
    return f"{call.why.rstrip('.')}. {text}" if call.why else text
