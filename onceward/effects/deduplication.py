"""Stops a write that was already made, by this call's family of runs or, with an identity, by any run of the tenant.

An identical write with nothing in between is a repeat, and gets the first result. After a message, a wait or another
write it may be meant, so it is neither sent nor reported as done: a person is asked. The calls of one scope are a
family too. It has no messages and no end, so there the passing of time counts as a wait. A write that has been undone
stops nothing.
"""

from dataclasses import dataclass, replace
from typing import Any

from onceward.base.errors import InvalidInputError
from onceward.base.serialization import as_json, clip, fingerprint
from onceward.definitions.arguments import without
from onceward.definitions.effects import ToolError
from onceward.definitions.tool import AnyTool
from onceward.effects.call import Bound, failed
from onceward.effects.undo import marker, undone_by, wait_to_settle
from onceward.ledger import claims, privacy, queries
from onceward.ledger.rows import RunRow, call_id, split_call_id
from onceward.state import facts as f
from onceward.telemetry.errors import describe_error
from onceward.telemetry.tracing import run_callback
from onceward.worker.hop import Hop

REPEAT_SECONDS = 600
"""For how long the same write in a scope is taken for a retry."""


@dataclass(frozen=True)
class NewWrite:
    claims: tuple[str, ...]
    """The keys that it will claim."""
    repeats: str | None = None
    """The id of an earlier call that made the same write. A person must approve the repeat."""
    undoes: f.Undone | None = None
    remakes: int = 0
    """How often this very call has been made in another fork, and undone."""


def deduplicate(hop: Hop, bound: Bound, earlier: f.IntentRecorded | None) -> NewWrite | list[f.Fact]:
    """The write, or what to record instead of sending it. Runs user code."""
    if earlier:
        others = _conflicts(hop, bound, earlier.claims)
        return _instead(hop, bound, others[0]) if others else NewWrite(earlier.claims, undoes=earlier.undoes)
    # A fork inherits its origin's open calls, and a reviewer may have edited one on either side.
    origin, remakes = fingerprint("call", hop.origin_of(bound.call)), 0
    identities, alike = tuple(_identities(bound)), () if bound.tool.repeatable else _look_alikes(hop, bound)
    if repeats := _said_to_repeat(hop, bound):  # Then the earlier repeats need not be walked, however many they are.
        alike = (fingerprint("again", *split_call_id(repeats)),)
    found = _claims_on(hop, bound, (*identities, origin, *alike))
    while any(each.key == origin and each.state == "undone" for each in found):
        origin, remakes = fingerprint("remade", origin), remakes + 1
        found = _claims_on(hop, bound, (*identities, origin, *alike))
    exact = (*identities, origin)
    if not any(each.key == origin for each in found):
        undo = _as_undo(hop, bound, found, (*exact, *alike))
        if undo is not None:
            return undo if isinstance(undo, list) else replace(undo, remakes=remakes)
    if same := [each for each in found if each.key in exact and each.state != "undone"]:
        return _instead(hop, bound, same[0])
    others, latest = [each for each in found if each.key in alike], None
    while others:  # Approved repeats form a chain: each claims a key that is made from the call before it.
        last = next((each for each in others if each.state != "undone"), others[0])
        latest = latest if last.state == "undone" else last
        others = _claims_on(hop, bound, alike := (fingerprint("again", last.run_id, last.call),))
    write = NewWrite((*exact, *alike, *marker(hop, bound)), repeats, remakes=remakes)
    if latest is None:
        return write
    if latest.result_seq is None or not _anything_since(hop, latest):
        return _instead(hop, bound, latest, known_alike=True)
    return replace(write, repeats=call_id(latest.run_id, latest.call))


def _as_undo(
    hop: Hop, bound: Bound, found: list[claims.Claim], keys: tuple[str, ...]
) -> NewWrite | list[f.Fact] | None:
    """Deduplicate an undo by the write that it undoes, and not by its arguments. None if the call is no undo."""
    call, undoes = bound.call, bound.call.undoes
    if undoes is None and call.request:  # Keep the write that its approver was shown, which may be undone by now.
        undoes = hop.fact(call.request.seq).undoes
    if undoes is None:
        if (match := undone_by(hop, bound)) is None:
            return None
        undoes, write = match
        if write.state == "held":
            return wait_to_settle(hop, call, write, f"It would undo {undoes.write}, whose outcome is not known yet.")
    key = claims.undo_key(undoes.write)
    for other in (*_claims_on(hop, bound, (key,)), *found):
        by = call_id(other.run_id, other.call)
        if other.state == "held":
            return wait_to_settle(hop, call, other, f"{by} has sent the same undo, and its outcome is not known yet.")
        if other.key == key:
            note = f"Already undone by {by}, so it was not sent again."
            return [f.CallSettled(call=call.number, status="done", note=note, repeated=True)]
    taken = {each.key for each in found}
    return NewWrite((key, *(each for each in keys if each not in taken)), undoes=undoes)


def _identities(bound: Bound) -> list[str]:
    if (tool := bound.tool).identity is None:
        return []
    try:
        identity = run_callback(f"identity of {tool.name}", bound.ctx, tool.identity, bound.args)
        return [fingerprint("identity", name, identity) for name in tool.names]
    except ToolError:
        raise
    except Exception as error:
        raise ToolError(
            f"Nothing was sent: the identity of {tool.name!r} failed with {describe_error(error)}"
        ) from None


def _said_to_repeat(hop: Hop, bound: Bound) -> str | None:
    if not hop.row.is_in_scope or bound.tool.repeatable or bound.call.editor:
        return None
    repeats: str | None = hop.fact(bound.call.reply_seq).asked(bound.call.number).repeats
    with hop.ledger.database.read() as connection:
        return repeats if repeats and not claims.is_undone(connection, *split_call_id(repeats)) else None


def _look_alikes(hop: Hop, bound: Bound) -> tuple[str, ...]:
    """The keys of identical writes in the family: by all the arguments, and by those that were not generated."""
    given = bound.tool.significant(bound.args)
    places = bound.tool.generated(hop.asked(bound.call))
    digests = dict.fromkeys(map(fingerprint, [given, without(given, places)] if places else [given]))
    return tuple(fingerprint("write", hop.row.family, name, each) for name in bound.tool.names for each in digests)


def _conflicts(hop: Hop, bound: Bound, keys: tuple[str, ...]) -> list[claims.Claim]:
    return [each for each in _claims_on(hop, bound, keys) if each.state != "undone"]


def _claims_on(hop: Hop, bound: Bound, keys: tuple[str, ...]) -> list[claims.Claim]:
    with hop.ledger.database.read() as connection:
        return claims.conflicting(connection, hop.row, bound.call.number, keys)


def _anything_since(hop: Hop, first: claims.Claim) -> bool:
    """Whether the family has had a message, an answer, a wait or another write since that write."""
    if hop.row.is_in_scope:
        with hop.ledger.database.read() as connection:
            last = claims.last_write(connection, hop.row)
        return last is None or last.run_id != first.run_id or hop.now > last.sent_at + REPEAT_SECONDS
    journal = hop.ledger.journal
    with hop.ledger.database.read() as connection:
        family = {row.id: row for row in queries.offshoots(connection, hop.row.family)}
    if first.run_id not in family:
        return True  # It has been erased.
    root = family[hop.row.root_id]
    is_shared = first.run_id == root.origin_id and first.intent_seq <= root.origin_seq
    if root.origin_id and not is_shared and _forked_at(hop, root) <= round(first.at, 3):
        # The origin made this write after the fork's starting point. The origin's other facts do not count.
        family = {run: row for run, row in family.items() if row.root_id == root.id}
    with hop.ledger.database.read() as connection:
        if claims.any_taken_after(connection, list(family), first):
            return True
    source = (first.run_id, first.call)
    for row in (each for each in family.values() if each.updated_at >= first.at):
        questions = set()
        for entry in journal.entries(row, row.origin_seq + 1):
            is_later = entry.seq > first.intent_seq if row.id == first.run_id else entry.at >= round(first.at, 3)
            match entry.fact:
                case f.CallPending(hold="input", call=call):
                    questions.add(call)
                case f.CallPending() if is_later and (row.id, entry.fact.call) != source:
                    return True
                case f.MessageReceived() if is_later:
                    return True
                case f.OutcomeReported(call=call) if is_later and call in questions:
                    return True
    return False


def _forked_at(hop: Hop, fork: RunRow) -> float:
    """The time of the last fact that it shares with its origin."""
    return next(hop.ledger.journal.entries(fork, fork.origin_seq, fork.origin_seq)).at


def _instead(hop: Hop, bound: Bound, claim: claims.Claim, *, known_alike: bool = False) -> list[f.Fact]:
    first_run, first_call = hop.ledger.row(claim.run_id), call_id(claim.run_id, claim.call)
    if claim.result_seq is None:
        reason = f"{first_call} has sent the same write, and its outcome is not known yet."
        return wait_to_settle(hop, bound.call, claim, reason)
    for undo in _claims_on(hop, bound, (claims.undo_key(first_call),)):
        reason = f"{first_call} made the same write, and the outcome of its undo is not known yet."
        return wait_to_settle(hop, bound.call, undo, reason)
    if _is_another_tool(hop, bound.tool, first_run):
        clash = f"{first_call} did the same with another tool that shares a name with {bound.tool.name!r}"
        return [failed(bound.call, f"Conflict, so nothing was sent: {clash}. Give them separate names.")]
    withheld = hop.ledger.owner_of(first_run) not in (None, hop.state.actor)
    hidden = "been erased" if first_run.erased_at else "to stay with the person it was for" if withheld else None
    first = None if first_run.erased_at else hop.ledger.journal.fact(first_run, claim.intent_seq).args
    if not (known_alike or claim.args_digest == fingerprint(bound.stored) or _same(hop, bound, first)):
        conflict = f"Conflict, so nothing was sent: {first_call} already did {bound.tool.name!r} for the same thing, "
        if hidden:
            return [failed(bound.call, f"{conflict}with other arguments, which have {hidden}.")]
        then, now = (clip(as_json(each), 2000) for each in (first, bound.stored))
        return [failed(bound.call, f"{conflict}with other arguments. Then: {then}. Now: {now}.")]
    result = f.Content() if hidden else _first_result(hop, first_run, claim.result_seq)
    note = f"Already done by {first_call}, so it was not sent again. "
    note += f"The first result has {hidden}." if hidden else "This is the first result."
    return [
        f.CallSettled(
            call=bound.call.number, status="done", result=result, note=note, repeated=True, done_by=first_call
        )
    ]


def _is_another_tool(hop: Hop, tool: AnyTool, first_run: RunRow) -> bool:
    tools = hop.runtime.tools_of(first_run.agent)
    theirs = filter(None, map(tools.declared, tool.names)) if tools else ()
    return not all(each.has_code_of(tool) for each in theirs)


def _first_result(hop: Hop, first_run: RunRow, seq: int) -> f.Content | None:
    if owner := hop.ledger.owner_of(first_run):
        with hop.ledger.database.write() as connection:
            privacy.mark_private(connection, hop.row, owner)
    result: f.Content | None = hop.ledger.journal.fact(first_run, seq).result
    if result and result.blob:  # Put anew, or erasing the first run before this commits would take it away.
        hop.ledger.blobs.put(hop.row.tenant, hop.ledger.blobs.get(hop.row.tenant, result.blob))
    return result


def _same(hop: Hop, bound: Bound, first: dict[str, Any] | None) -> bool:
    try:
        both = [bound.tool.significant(args) for args in (bound.tool.validate(first), bound.args)]
    except InvalidInputError:
        return False
    places = bound.tool.generated(hop.asked(bound.call))
    return bool(without(both[0], places) == without(both[1], places))
