"""The hop that runs a turn's reads together."""

from collections.abc import Iterator, Sequence
from typing import Any

from onceward.base.errors import InvalidInputError, LedgerError, is_transient
from onceward.base.redaction import scrub
from onceward.base.serialization import plain
from onceward.base.units import spoken
from onceward.definitions.effects import ToolError
from onceward.definitions.pending import Pending
from onceward.effects.approval import Cleared, gate, numbered
from onceward.effects.call import Bound, bind, failed, keep_files, not_json, pending, refused
from onceward.state import facts as f
from onceward.state.derive import edit_note
from onceward.state.run import Call
from onceward.telemetry.errors import describe_error
from onceward.worker.hop import Hop
from onceward.worker.task import Task

_TIME_TO_STOP = 10


async def run_reads(hop: Hop, calls: Sequence[Call]) -> list[f.Fact]:
    facts: list[f.Fact] = []
    ready: list[Bound] = []
    for call in calls:
        bound = await bind(hop, call)
        if not isinstance(bound, Bound):
            facts.append(bound)
        elif bound.tool.kind != call.kind:
            facts.append(f.CallReclassified(call=call.number, to=bound.tool.kind))
        else:
            ready.append(bound)
    for bound in ready:
        hop.require_time(bound.tool.timeout, f"The tool {bound.tool.name!r}")
    running = [(each, Task(_read(hop, each), each.tool.timeout, each.ctx.interrupted)) for each in ready]
    outcomes: list[tuple[Bound, f.Fact]] = []
    for bound, task in sorted(running, key=lambda each: each[1].deadline):
        if (not hop.cancelled_or_fenced() and await hop.wait_for(task)) or not task.abandon():
            outcomes.append(
                (bound, _failure(hop, bound, task.error) if task.error else _outcome(hop, bound, task.value))
            )
            continue
        if not hop.cancelled_or_fenced():
            late = TimeoutError(f"no answer within {spoken(bound.tool.timeout)}")
            outcomes.append((bound, _failure(hop, bound, late)))
        if bound.tool.ordered:
            await task.wait(_TIME_TO_STOP)  # So that a sandbox is gone before the step returns and Lambda freezes.
    facts += keep_files(hop, sorted(outcomes, key=lambda each: each[0].call.number))
    return numbered(hop, list(_with_kept_signals(hop, facts)))


def _with_kept_signals(hop: Hop, facts: list[f.Fact]) -> Iterator[f.Fact]:
    """Settle the calls that wait for a signal which has come already. Each goes to one call, oldest first."""
    kept = dict(hop.state.signals)
    for fact in facts:
        waits_for = fact.note if isinstance(fact, f.CallPending) and fact.hold == "signal" else None
        if isinstance(fact, f.CallPending) and (seq := next((n for n in kept if kept[n].name == waits_for), None)):
            del kept[seq]
            yield f.CallSettled(call=fact.call, status="done", result=hop.fact(seq).value, signal=seq)
        else:
            yield fact


async def _read(hop: Hop, bound: Bound) -> Any:
    """The tool's answer, or the request for its approval."""
    hop.runtime.ensure_credentials(bound.tool.connectors, bound.ctx)
    return await bound.invoke() if isinstance(verdict := gate(hop, bound), Cleared) else verdict


def _outcome(hop: Hop, bound: Bound, value: Any) -> f.Fact:
    if isinstance(value, f.ApprovalRequested):
        return value
    if isinstance(value, Pending):
        return pending(hop, bound.call, value)
    try:
        result = hop.ledger.store(hop.row.tenant, scrub(plain(value), hop.row.tenant))
    except InvalidInputError as error:
        return failed(bound.call, not_json(bound.tool, error))
    except Exception as error:  # From a serializer of the user's, or the blob store.
        return _failure(hop, bound, error)
    return f.CallSettled(call=bound.call.number, status="done", result=result, note=edit_note(bound.call))


def _failure(hop: Hop, bound: Bound, error: BaseException) -> f.Fact:
    if isinstance(error, LedgerError):
        raise error
    if not isinstance(error, ToolError):
        error = ToolError(describe_error(error), retry=is_transient(error))
    return refused(hop, bound, error)
