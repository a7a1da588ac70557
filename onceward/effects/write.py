"""Makes one write: deduplication, approval, the pause check, the intent, and then the call."""

import logging
import uuid
from dataclasses import replace
from functools import partial
from typing import Any

from onceward.base.errors import LedgerError
from onceward.base.redaction import scrub_message
from onceward.base.serialization import fingerprint, plain
from onceward.base.units import seconds, spoken
from onceward.definitions.context import TRANSACT
from onceward.definitions.effects import Effect, Keyed, Reconciled, ToolError, Transactional
from onceward.definitions.pending import Pending
from onceward.definitions.toolbox import CHANGES, RETURNED
from onceward.effects.approval import Cleared, gate, numbered
from onceward.effects.call import Bound, bind, failed, keep_files, pending, refused, result_of_write
from onceward.effects.deduplication import deduplicate
from onceward.effects.transactional import transact
from onceward.ledger import claims, pauses
from onceward.ledger.commit import RunTransaction
from onceward.state import facts as f
from onceward.state.derive import edit_note
from onceward.state.run import Call
from onceward.telemetry.errors import describe_error
from onceward.worker.hop import Hop
from onceward.worker.task import Task, retry_commit, run_blocking

MAX_CRASHES = 5
_FORGOTTEN = "The ledger was restored from a backup, and may have forgotten sending this."

logger = logging.getLogger("onceward")


async def run_write(hop: Hop, call: Call) -> list[f.Fact]:
    bound = await bind(hop, call)
    if not isinstance(bound, Bound):
        return [bound]
    if not bound.tool.writes:
        return [f.CallReclassified(call=call.number, to=bound.tool.kind)]
    if call.failures > bound.tool.retries:
        return [failed(call, f"It did not happen, in {call.failures} tries. The last one: {call.why}")]
    if call.crashes >= MAX_CRASHES:
        reason = (
            f"The worker stopped {call.crashes} times while sending {call.tool!r}. Find out why, then retry the run."
        )
        return [f.RunStuck(reason=reason)]
    return await dispatch(hop, bound)


async def dispatch(hop: Hop, bound: Bound, earlier: f.IntentRecorded | None = None) -> list[f.Fact]:
    """Check, record and send a write. With `earlier`, an attempt whose outcome is unknown is repeated under its key."""
    hop.require_time(bound.tool.timeout, f"The tool {bound.tool.name!r}")
    try:
        intent = await _run_checks(hop, bound, earlier)
    except LedgerError:
        raise
    except ToolError as error:
        return [] if hop.cancelled_or_fenced() else [refused(hop, bound, error)]
    except (Exception, SystemExit) as error:
        return [refused(hop, bound, ToolError(f"Nothing was sent: a check raised {describe_error(error)}", retry=True))]
    if not isinstance(intent, f.IntentRecorded):
        return numbered(hop, intent)
    hop.require_time(bound.tool.timeout, f"After its checks, the tool {bound.tool.name!r}")
    bound = replace(bound, ctx=replace(bound.ctx, idempotency_key=intent.key))
    senders = hop.ledger.senders
    hop.attempt = attempt = senders.begin(hop.row, keyless=intent.effect in ("reconciled", "manual"))
    try:
        if (instead := record_intent(hop, bound, intent, attempt)) is not None:
            senders.end(attempt)
            return instead
        task = Task(_send(hop, bound, attempt), bound.tool.timeout, bound.ctx.interrupted)
    except BaseException as error:
        senders.end(attempt)
        if isinstance(error, Exception):  # The intent may have been committed all the same.
            senders.record_end(hop.row, attempt)
        raise
    return await _await_answer(hop, bound, task, attempt)


async def _run_checks(hop: Hop, bound: Bound, earlier: f.IntentRecorded | None) -> f.IntentRecorded | list[f.Fact]:
    if not bound.has_checks:
        return _check(hop, bound, earlier)
    task = Task.of(partial(_check, hop, bound, earlier), bound.tool.timeout, bound.ctx.interrupted)
    if not await hop.wait_for(task) and task.abandon():
        raise ToolError(f"Nothing was sent: the checks took over {spoken(bound.tool.timeout)}.", retry=True)
    if task.error:
        raise task.error if isinstance(task.error, Exception | SystemExit) else RuntimeError(type(task.error).__name__)
    checked: f.IntentRecorded | list[f.Fact] = task.value
    return checked


def _check(hop: Hop, bound: Bound, earlier: f.IntentRecorded | None) -> f.IntentRecorded | list[f.Fact]:
    """The intent, or what to record instead."""
    if isinstance(write := deduplicate(hop, bound, earlier), list):
        return write
    hop.runtime.ensure_credentials(bound.tool.connectors, bound.ctx)
    if not isinstance(verdict := gate(hop, bound, write.repeats, write.undoes), Cleared):
        return [verdict]
    effect, window = (earlier.effect, earlier.window) if earlier else _recorded(bound.tool.effect)
    if earlier and not key_is_remembered(hop, bound, earlier):
        return []  # The checks took what time was left. The next hop hands the call to a person.
    key = bound.ctx.idempotency_key
    if write.remakes:  # The target would take the inherited key for a repeat of the write that was undone.
        key = str(uuid.UUID(fingerprint(key, write.remakes), version=4))
    return f.IntentRecorded(
        call=bound.call.number,
        tool=bound.tool.name,
        args=bound.stored,
        title=bound.tool.title_of(bound.stored),
        key=key,
        effect=effect,
        window=window,
        first_sent_at=earlier.first_sent_at if earlier else hop.now,
        claims=write.claims,
        undoes=write.undoes,
        rules=verdict.rules,
        approvers=verdict.approvers,
    )


def key_is_remembered(hop: Hop, bound: Bound, intent: f.IntentRecorded) -> bool:
    """Whether the key is within the shorter of its recorded ttl and today's, with time for the request to arrive."""
    today = bound.tool.effect
    ttl = min(intent.window, seconds(today.ttl)) if isinstance(today, Keyed) else intent.window
    return hop.now < intent.first_sent_at + ttl - min(bound.tool.timeout, ttl / 10)


def _recorded(effect: Effect | None) -> tuple[f.EffectClass, float]:
    match effect:
        case Keyed():
            return "keyed", seconds(effect.ttl)
        case Reconciled():
            return "reconciled", seconds(effect.settle)
        case Transactional():
            return "transactional", 0
    return "manual", 0


def record_intent(hop: Hop, bound: Bound, intent: f.IntentRecorded, attempt: str) -> list[f.Fact] | None:
    """The last check before a send, in the intent's own transaction. None if the write may now be sent."""
    try:
        with hop.ledger.lock(hop.row.id) as run:
            if not hop.may_act(run):
                return []
            pause = _active_pause(hop, bound, run)
            if pause and not pause.scope.restored:
                pauses.wait_for(run.connection, pause, run.row)
                by, why = f" by {pause.actor}" if pause.actor else "", f": {pause.reason}" if pause.reason else "."
                return [f.CallHeld(call=intent.call, hold="resume", reason=f"Writes were paused{by}{why}")]
            if not pause:
                _append_intent(run, intent.model_copy(update={"sender": hop.ledger.senders.describe(attempt, run.now)}))
        if pause:
            return _assume_sent(hop, bound, intent, pause)
    except claims.Taken:
        return []
    hop.continue_from(run)
    return None


def _append_intent(run: RunTransaction, intent: f.IntentRecorded) -> None:
    claims.take(run.connection, run.row, intent.call, intent.claims, fingerprint(intent.args), run.now)
    run.commit([intent])
    run.renew_lease()


def _active_pause(hop: Hop, bound: Bound, run: RunTransaction) -> pauses.PauseRow | None:
    """Check for a restore first, so that look-ups can run while writes are paused."""
    call, callers = bound.call, (*hop.tools.names, *hop.tools_for(bound.call).names)
    found = pauses.in_the_way(run.connection, run.row, bound.tool.names, callers)
    # A call in doubt is being repeated under its key, and one that was lost since the restore has been looked up since.
    restores = (each for each in found if each.scope.restored and not call.in_doubt and call.quiet_at < each.at)
    return next(restores, None) or next((each for each in found if not each.scope.restored), None)


def _assume_sent(hop: Hop, bound: Bound, intent: f.IntentRecorded, restore: pauses.PauseRow) -> list[f.Fact]:
    """After a restore, leave the call as a crash just after its intent would. Recovery goes by its effect class."""
    call = bound.call
    asked_at = next(hop.ledger.journal.entries(hop.row, call.reply_seq, call.reply_seq)).at
    # The key is made from the request's nonce and the arguments, which a reviewer or a random default could change.
    same_key = (
        asked_at < restore.since
        and not (intent.rules or call.request)
        and fingerprint(bound.tool.store(plain(hop.args_of(call)))) == fingerprint(bound.stored)
    )
    forgotten = {"forgotten": "same_key" if same_key else "any_key", "first_sent_at": asked_at}
    with hop.ledger.lock(hop.row.id) as run:
        if not hop.may_act(run):
            return []
        _append_intent(run, intent.model_copy(update=forgotten))
    hop.continue_from(run)
    return [f.AttemptLost(call=call.number, error=_FORGOTTEN, quiet_at=restore.at, crashed=True)]


async def _send(hop: Hop, bound: Bound, attempt: str) -> Any:
    """Run the tool. It is never cancelled, even if it is async: work that it gave to a thread would go on unseen."""
    bound.ctx._scratch[CHANGES] = []
    if isinstance(effect := bound.tool.effect, Transactional):
        bound.ctx._scratch[TRANSACT] = partial(transact, effect, bound.tool, bound.ctx, attempt)
    try:
        return await bound.invoke()
    finally:
        bound.ctx._scratch[RETURNED] = True
        hop.ledger.senders.end(attempt)


async def _await_answer(hop: Hop, bound: Bound, task: Task, attempt: str) -> list[f.Fact]:
    call, tool = bound.call, bound.tool
    # A cancel does not end the wait: the request is out, and its true outcome is worth having.
    answered = await hop.wait_for(task, give_up=hop.reopened)
    record_late = partial(_record_late, hop, bound, task, attempt)
    if not answered and hop.runtime.abandoned_tasks.leave(task, bound.ctx.call_id, record_late):
        hop.attempt = None  # It has not ended, and reports for itself when it does.
        why = "The run went on without the answer." if task.remaining else f"No answer within {spoken(tool.timeout)}."
        return [_lost(hop, bound, why, running=True)]
    hop.outcome = report = _report(hop, bound, task)
    if isinstance(task.value, Pending):
        return keep_files(hop, [(bound, pending(hop, call, Pending(task.value.note, task.value.timeout)))])
    if isinstance(report, f.SenderStopped):
        return [_lost(hop, bound, describe_error(task.error) if task.error else "")]
    if isinstance(task.error, ToolError):
        sequel = refused(hop, bound, task.error)
        return [report, sequel] if call.doubts or isinstance(sequel, f.RunStuck) else [sequel]
    done = f.CallSettled(call=call.number, status="done", result=report.result, note=edit_note(call))
    return keep_files(hop, [(bound, done)])


def _lost(hop: Hop, bound: Bound, why: str, *, running: bool = False) -> f.AttemptLost:
    call, tool = bound.call, bound.tool
    will_resend = isinstance(tool.effect, Keyed) and call.failures < tool.retries
    retry_at = hop.retry_at(call.failures) if will_resend else None
    return f.AttemptLost(call=call.number, error=why, quiet_at=hop.now, retry_at=retry_at, running=running)


def _report(hop: Hop, bound: Bound, task: Task) -> f.OutcomeReported | f.SenderStopped:
    """The attempt's own report. After an unexpected exception, that is only that it has stopped."""
    number, attempt = bound.call.number, bound.call.attempts + 1
    if task.error is None and not isinstance(task.value, Pending):
        result = result_of_write(hop, bound.tool, task.value)
        return f.OutcomeReported(call=number, source="tool", attempt=attempt, happened=True, result=result)
    if isinstance(task.error, ToolError):
        note = scrub_message(str(task.error))
        return f.OutcomeReported(call=number, source="tool", attempt=attempt, happened=False, note=note)
    return f.SenderStopped(call=number, attempt=attempt, at=hop.now)


def _record_late(hop: Hop, bound: Bound, task: Task, attempt: str) -> None:
    try:
        report = _report(hop, bound, task)
        run_blocking(retry_commit(partial(hop.runtime.dispatcher.send_signal, hop.row.id, report), hop.row.id, report))
    except LedgerError as error:
        logger.error("The late result of %s could not be recorded: %s", bound.ctx.call_id, error)
        hop.ledger.senders.record_end(hop.row, attempt)
