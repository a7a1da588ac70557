"""A new run that shares another's history up to a hop, without copying it."""

from collections.abc import Iterator

from sqlalchemy.exc import IntegrityError

from onceward.app.runtime import Services
from onceward.app.snapshot import RunSnapshot
from onceward.base.errors import ConfigurationError, ConflictError, InvalidInputError
from onceward.base.serialization import fingerprint
from onceward.ledger import claims, privacy, queries
from onceward.ledger.rows import RunRow, call_id, dump_state, new_run_id, split_call_id
from onceward.ledger.store import Ledger, NewRun
from onceward.state import facts as f
from onceward.state.apply import apply
from onceward.state.conversation import write_line
from onceward.state.run import State


def fork(
    services: Services,
    run_id: str,
    hop: int | None,
    message: f.MessageReceived | None,
    model: str | None,
    actor: str | None,
    key: str | None,
) -> RunRow:
    ledger = services.ledger
    snapshot = RunSnapshot(ledger, run_id)
    origin = snapshot.row
    _check_not_erased(origin)
    if hop is not None and (isinstance(hop, bool) or not isinstance(hop, int) or not 0 <= hop <= origin.hops):
        raise InvalidInputError(f"{run_id} has hops 0 to {origin.hops}, and no hop {hop!r:.40}.")
    agent = services.runtime.agents.get(origin.agent)
    if model is not None:
        _check_model(services, origin, model)
    state, head = State(), b""
    later: list[f.Fact] = []
    undone: list[f.WriteUndone] = []
    for entry in ledger.journal.entries(origin):
        if hop is None or entry.hop <= hop:
            state, head = apply(state, entry.fact), entry.hash
        elif getattr(entry.fact, "call", None) in state.calls:
            later.append(entry.fact)
        elif isinstance(entry.fact, f.WriteUndone) and _shows_as_done(state, origin, entry.fact.undone.write):
            undone.append(entry.fact)
    if state.driver == "call":
        raise ConflictError(f"{run_id} is one call, which cannot be forked. Make it again under a new key.")
    if state.driver == "workflow" and (state.stopping or not state.workflow):
        raise ConflictError(f"The workflow of {run_id} had ended or been stopped by then. Fork an earlier hop.")
    forked = f.RunForked(
        origin=run_id,
        hop=origin.hops if hop is None else hop,
        actor=actor,
        model=model,
        limits=_tightest_limits(ledger, origin),
        deadline_at=ledger.now() + agent.deadline if agent and agent.deadline else None,
        writes=tuple(_unseen_writes(ledger, snapshot, state)),
    )
    # A fork of the present has what the origin has accepted and not yet read.
    unread = snapshot.unread if hop is None else []
    messages = [each for each in (*unread, message) if isinstance(each, f.MessageReceived)]
    settled = _inherited_results(
        snapshot, state, [*later, *snapshot.unread], copy_refusals=hop is None, voiding=bool(messages)
    )
    asked = fingerprint(hop, message and message.text.model_dump(), model)
    row = RunRow.first(new_run_id(), origin.tenant, origin.agent, input_digest=asked)
    # One family, so that what the original wrote is never sent again.
    row.family, row.origin_id, row.origin_seq = origin.family, run_id, state.seq
    row.seq, row.head, row.checkpoint, row.hops = state.seq, head, dump_state(state), forked.hop + 1
    row.key_digest = None if key is None else fingerprint("fork", run_id, key)
    try:
        facts = [forked, *settled, *undone, *messages]
        with ledger.lock(run_id) as locked:  # So that the origin cannot be erased from under it.
            _check_not_erased(locked.row)
            ledger.insert(locked.connection, NewRun(row, facts), locked.now)
            if owner := privacy.owner_of(locked.connection, origin):
                privacy.mark_private(locked.connection, row, owner)
    except IntegrityError:
        if not (row.key_digest and (first := ledger.find_by_key(row.tenant, [row.agent], row.key_digest))):
            raise
        if first.input_digest != asked:
            raise ConflictError(
                f"The key {key!r:.200} already made the fork {first.id}, with another hop, message or model. "
                "Use a new key for a new fork."
            ) from None
        return first
    services.dispatcher.enqueue([row])
    return row


def _check_not_erased(origin: RunRow) -> None:
    if origin.erased_at:
        raise ConflictError(f"{origin.id} has been erased, so there is no history to fork. Start a new run.")


def _inherited_results(
    origin: RunSnapshot, state: State, later: list[f.Fact], *, copy_refusals: bool, voiding: bool
) -> Iterator[f.CallSettled]:
    """Yield results for the open calls that the fork must not make, or must not be told were never made."""
    results = {fact.call: fact for fact in later if isinstance(fact, f.CallSettled)}
    for call in state.open_calls:
        result, now = results.get(call.number), origin.state.calls.get(call.number)
        if call.is_undoing:
            yield f.CallSettled(call=call.number, status="not_run", error="The undo stays with the original run.")
        elif call.kind == "write" and _is_undone(origin, call.number):
            continue
        elif call.kind == "child":
            # A second child would be a second set of calls, which no claim could tell for repeats.
            error = f"This task stays with the original run {origin.row.id}, which has not finished it."
            yield result or f.CallSettled(call=call.number, status="unknown", error=error)
        elif result and result.status == "done" and call.kind == "write":
            if result.repeated and not (voiding or call.void or copy_refusals):
                continue  # The write was another call's, and may have been undone since. The claims will tell.
            note = f"Already done by {call_id(origin.row.id, call.number)}, so it was not sent again."
            yield result.model_copy(
                update={"repeated": True, "files": None, "note": f"{note} {result.note or ''}".strip()}
            )
        elif now and now.in_doubt and (voiding or call.void or now.reported):
            error = "The original run sent it, and its outcome is unknown. Do not send it again."
            yield f.CallSettled(call=call.number, status="unknown", error=error)
        elif result and copy_refusals:
            yield result


def _shows_as_done(state: State, origin: RunRow, write: str) -> bool:
    run_id, number = split_call_id(write)
    return run_id == origin.id and number <= state.calls_made and number not in state.calls


def _is_undone(origin: RunSnapshot, call: int) -> bool:
    with origin._ledger.database.read() as connection:
        return claims.is_undone(connection, origin.row.id, call)


def _unseen_writes(ledger: Ledger, snapshot: RunSnapshot, state: State) -> Iterator[str]:
    """What the origin, and the runs that it was itself forked from, sent that the shared history does not show."""
    known, owner = state.calls_made, ledger.owner_of(snapshot.row)
    while True:
        withheld = ledger.owner_of(snapshot.row) not in (None, owner)
        shown = {call_id(snapshot.row.id, number) for number in range(1, known + 1) if number not in state.calls}
        for each in (each for each in snapshot.writes() if each.id not in shown):
            if each.outcome == "undone":
                continue
            yield write_line(each.tool, "(private)" if withheld else each.args, each.outcome)
        if snapshot.row.origin_id is None or state.seq > snapshot.row.origin_seq:
            return
        snapshot = RunSnapshot(ledger, snapshot.row.origin_id)


def _tightest_limits(ledger: Ledger, origin: RunRow) -> f.Limits:
    """The lowest limits of the origin and its ancestors. A fork has no parent, so it takes these for its own."""
    with ledger.database.read() as connection:
        budgets = [dict(limits) for _, limits in queries.budgets(connection, origin)]
    return f.Limits(**{name: min(filter(None, (x[name] for x in budgets)), default=None) for name in budgets[0]})


def _check_model(services: Services, origin: RunRow, model: str) -> None:
    if not isinstance(model, str):
        raise InvalidInputError("A fork's model is stored, so give its name, such as 'anthropic:claude-sonnet-5-5'.")
    try:
        if agent := services.runtime.agents.get(origin.agent):
            services.runtime.models_of(agent, model)
    except ConfigurationError as error:
        raise InvalidInputError(str(error)) from None
