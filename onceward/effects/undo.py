"""Undoes a run's writes and its descendants', newest first.

A request to undo is a call that stays open while it asks for one undo after another. Each of those is an ordinary write
of the same run, and the first that is not done ends the request.
"""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from onceward.base.errors import ConfigurationError, ConflictError, InvalidInputError
from onceward.base.serialization import as_json, clip, fingerprint, plain
from onceward.definitions.effects import ToolError
from onceward.definitions.tool import RESULT, AnyTool
from onceward.effects.call import Bound, failed
from onceward.ledger import claims, queries
from onceward.ledger.rows import RunRow, call_id, split_call_id
from onceward.state import facts as f
from onceward.state.run import Call
from onceward.worker.hop import Hop
from onceward.worker.runtime import Runtime

_LONGEST_POLL = 3600
_SHORTEST_POLL = 0.2


@dataclass(frozen=True)
class Undoable:
    """A write that has an undo, has happened or may have, and is not undone."""

    run: RunRow
    claim: claims.Claim
    intent: f.IntentRecorded
    undo: AnyTool

    @property
    def id(self) -> str:
        return call_id(self.run.id, self.claim.call)


def undoable(runtime: Runtime, run: RunRow, only: str | None, until: float | None = None) -> Iterator[Undoable]:
    """The writes to undo in a run and its descendants, newest first. Raises ConflictError at one whose undo is gone."""
    ledger, rows = runtime.ledger, {run.id: run}
    with ledger.database.read() as connection:
        found = claims.standing(connection, run, split_call_id(only) if only else None, until)
    for claim in found:
        writer = rows[claim.run_id] = rows.get(claim.run_id) or ledger.row(claim.run_id)
        writer = writer if claim.intent_seq <= writer.seq else ledger.row(claim.run_id)
        intent: f.IntentRecorded = ledger.journal.fact(writer, claim.intent_seq)
        if intent.undoes:
            continue
        cannot = f"{call_id(writer.id, claim.call)} cannot be undone"
        try:
            undo = runtime.undo_of(writer.agent, intent.tool, writer.tenant)
        except (ToolError, ConfigurationError) as error:
            raise ConflictError(f"{cannot}: {error}") from None
        if undo:
            yield Undoable(writer, claim, intent, undo)
        elif any(map(claims.is_marker, intent.claims)):
            raise ConflictError(
                f"{cannot}: {intent.tool!r} had an undo when it was sent, and has none now. Restore it."
            )


def plan_undo(hop: Hop, request: Call) -> list[f.Fact]:
    """Ask for the next undo, or wait for what must come first, or end the request."""
    assert request.undo
    if (hop.state.stopping or hop.state.ended) and (held := _wait_for_descendants(hop, request)):
        return [held]
    try:
        write = next(undoable(hop.runtime, hop.row, request.undo.only, request.undo.until), None)
    except ConflictError as error:
        return [failed(request, str(error))]
    if write is None:
        return [f.CallSettled(call=request.number, status="done", note=f"Writes undone: {request.undo.count}.")]
    if write.claim.result_seq is None:
        return wait_to_settle(hop, request, write.claim, f"{write.id} is undone once it is known to have happened.")
    undoes = f.Undone(
        run=write.run.id,
        write=write.id,
        by=call_id(hop.row.id, number := hop.state.calls_made + 1),
        own=write.run.id == hop.row.id,
        agent=write.run.agent,
        tool=write.intent.tool,
        request=request.number,
        at=write.claim.at,
        summary=clip(as_json(write.intent.args), 400),
    )
    args, connectors = _arguments(hop, write), write.undo.connectors
    asked = f.Asked(
        call=number,
        id="",
        tool=write.undo.name,
        args=args,
        kind="write",
        connectors=connectors,
        undoes=undoes,
        title=write.undo.title_of(args),
    )
    return [f.CallRequested(calls=(asked,), nonce=secrets.token_urlsafe(12))]


def wait_to_settle(hop: Hop, call: Call, claim: claims.Claim, reason: str) -> list[f.Fact]:
    """Hold the call until the claim settles. Another run signals that, so the timer is only a fallback."""
    if claim.run_id == hop.row.id:
        return [f.CallHeld(call=call.number, hold="blocked", reason=reason, behind=claim.call)]
    with hop.ledger.database.write() as connection:
        if not claims.wait_for(connection, claim, hop.row.id, call.number):
            return []
    sender = hop.ledger.row(claim.run_id)
    if sender.status == "running" or sender.reasons == ("timer",):
        until = hop.now + min(max(hop.now - claim.at, 1), 60)
        return [f.CallHeld(call=call.number, hold="backoff", reason=reason, until=until)]
    return [f.CallHeld(call=call.number, hold="blocked", reason=reason, until=hop.now + _LONGEST_POLL)]


def _wait_for_descendants(hop: Hop, request: Call) -> f.CallHeld | None:
    """Hold the undo until the descendants have ended: they may have a write under way, or be cleaning up."""
    with hop.ledger.database.read() as connection:
        if not (left := queries.unfinished(connection, hop.row)):
            return None
    # A child signals its end. A run further down does not, and is polled with back-off.
    pause = min(max((hop.now - max(each.updated_at for each in left)) / 2, _SHORTEST_POLL), _LONGEST_POLL)
    hold: f.Hold = "backoff" if any(each.status == "running" or each.unread for each in left) else "child"
    reason = f"The undo begins once {left[0].id} has ended."
    return f.CallHeld(
        call=request.number, hold=hold, reason=reason, until=hop.now + pause, still=bool(request.held_because)
    )


def _arguments(hop: Hop, write: Undoable) -> dict[str, Any]:
    named = write.undo.schema.get("properties", {})
    args = {name: value for name, value in write.intent.args.items() if name in named}
    if RESULT in named and write.claim.result_seq:
        result = hop.ledger.journal.fact(hop.ledger.row(write.run.id), write.claim.result_seq).result
        args[RESULT] = result and hop.ledger.load(write.run.tenant, result)
    return args


# An undo tool can also be called like any other. It then undoes the latest write for which it would have been called
# with just those arguments: one of its own family of runs, or one with an identity. A marker among the claims finds it.


def marker(hop: Hop, bound: Bound) -> tuple[str, ...]:
    """The claim by which a direct call of the undo tool finds this write. Empty if the write has no undo."""
    if bound.tool.undo is None:
        return ()
    try:
        undo = hop.runtime.undo_of(hop.row.agent, bound.tool.name, hop.row.tenant)
    except ConfigurationError as error:
        raise ToolError(f"Nothing was sent, since it could not be undone. {error}") from None
    if undo is None:
        return ()
    group = _group(undo, undo.name, None if bound.tool.identity else hop.row.family, bound.stored)
    return (claims.marker(group, hop.row.id, bound.call.number),)


def undone_by(hop: Hop, bound: Bound) -> tuple[f.Undone, claims.Claim] | None:
    """The write that a direct call of an undo tool would undo."""
    tool = bound.tool
    if hop.runtime.undo_names.isdisjoint(tool.names):
        return None
    groups = [_group(tool, name, scope, bound.stored) for name in tool.names for scope in (hop.row.family, None)]
    with hop.ledger.database.read() as connection:
        found = claims.marked(connection, hop.row.tenant, groups)
    for claim in found:
        writer = hop.ledger.row(claim.run_id)
        if hop.ledger.owner_of(writer) not in (None, hop.state.actor):
            continue
        if _would_undo(hop, bound, writer, claim):
            write, by = call_id(writer.id, claim.call), bound.ctx.call_id
            return f.Undone(run=writer.id, write=write, by=by, own=writer.id == hop.row.id), claim
    return None


def _group(undo: AnyTool, name: str, family: str | None, args: dict[str, Any]) -> str:
    required = {each: args.get(each) for each in sorted(undo.schema.get("required", ())) if each != RESULT}
    return fingerprint("undo", name, family, required)


def _would_undo(hop: Hop, bound: Bound, writer: RunRow, claim: claims.Claim) -> bool:
    if writer.erased_at:  # Only its marker is left, which covers just the required arguments.
        return bound.stored.keys() == set(bound.tool.schema.get("required", ())) - {RESULT}
    intent: f.IntentRecorded = hop.ledger.journal.fact(writer, claim.intent_seq)
    undo = hop.runtime.undo_of(writer.agent, intent.tool, writer.tenant)
    if undo is None or not undo.has_code_of(bound.tool):
        return False
    try:
        expected = undo.store(plain(_arguments(hop, Undoable(writer, claim, intent, undo))))
    except InvalidInputError:
        return False
    made_up = {place[0] for place in undo.generated(hop.asked(bound.call))}
    return all(expected.get(name) == value for name, value in bound.stored.items() if name not in made_up)
