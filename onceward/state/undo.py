"""The facts that follow from a request to undo, and from each undo that it asks for."""

from collections.abc import Iterator

from onceward.base.names import UNDO
from onceward.state import facts as f
from onceward.state.run import State


def after_request(state: State, request: f.UndoRequested) -> Iterator[f.Fact]:
    """Turn a request to undo into a call, unless the same request is open."""
    if not any(call.undo and call.undo.only == request.write for call in state.calls.values()):
        args = {"write": request.write} if request.write else {}
        asked = f.Asked(call=state.calls_made + 1, id="", tool=UNDO, args=args, kind="undo", actor=request.actor)
        yield f.CallRequested(calls=(asked,), nonce="")


def after_result(before: State, result: f.CallSettled | f.DoubtCleared) -> Iterator[f.Fact]:
    if (undoes := before.calls[result.call].undoes) is None:
        return
    settled = result if isinstance(result, f.CallSettled) else None
    if result.happened if isinstance(result, f.DoubtCleared) else result.status == "done" and not result.repeated:
        yield f.WriteUndone(undone=undoes)
    elif settled and settled.status != "done" and undoes.request in before.calls:
        error = f"{undoes.write} was not undone, nor was any write before it. {settled.error or ''}".strip()
        yield f.CallSettled(call=undoes.request, status=settled.status, error=error)


def at_stop(state: State) -> f.Fact:
    """For a stopped run with nothing left open: its end, or first the undo that it declared."""
    assert state.stopping
    if state.stopping in state.undo_on and state.undo_at_stop is None:
        return f.UndoRequested(reason=f"The run {STOPS[state.stopping]}.", declared=True)
    return f.RunEnded(status=state.stopping)


STOPS = {"cancelled": "was cancelled", "timed_out": "passed its deadline", "failed": "failed"}
