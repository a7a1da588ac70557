"""A person's request to undo."""

from onceward.app.runtime import Services
from onceward.app.signals import send_signal
from onceward.app.snapshot import RunSnapshot
from onceward.app.views import Write
from onceward.base.errors import ConflictError, NotFoundError
from onceward.effects.undo import undoable
from onceward.ledger import claims, queries
from onceward.ledger.rows import split_call_id
from onceward.state import facts as f


def request_undo(services: Services, run_id: str, request: f.UndoRequested) -> list[Write]:
    """Request an undo, and return the writes to be undone, newest first. With nothing to undo, nothing is recorded."""
    snapshot = RunSnapshot(services.ledger, run_id)
    if snapshot.row.erased_at:
        raise ConflictError(f"{run_id} has been erased, and with it the arguments that an undo would need.")
    writes = [
        Write(each.id, each.intent.tool, each.intent.args, "done" if each.claim.state == "done" else "unknown")
        for each in undoable(services.runtime, snapshot.row, request.write)
    ]
    if request.write and not writes:
        _check_undone(services, request.write)
    elif writes or snapshot.descendants(queries.unfinished):
        send_signal(services, run_id, request)
    return writes


def _check_undone(services: Services, write: str) -> None:
    """Raise the reason why a write cannot be undone, unless it has been undone already."""
    run_id, number = split_call_id(write)
    snapshot = RunSnapshot(services.ledger, run_id)
    if not 0 < number <= snapshot.state.calls_made:
        raise NotFoundError(f"There is no call {write}.", hint=f"`onceward show {run_id}` lists the run's calls.")
    with services.ledger.database.read() as connection:
        states = claims.states_of(connection, run_id, number)
    if "undone" in states:
        return
    if states - {"free"}:
        raise ConflictError(f"{write} is itself an undo, or its tool declares none. See @tool(undo=...).")
    raise ConflictError(
        f"{write} has made no write, so there is nothing to undo. If another call had already made it, undo that one."
    )
