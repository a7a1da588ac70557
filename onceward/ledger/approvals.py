"""An index of approval requests, so that the open ones are listed without reading any run.

It counts the inbox in: a request is settled here the moment its answer is accepted.
"""

from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import Connection, select, update

from onceward.base.serialization import decode, encode
from onceward.ledger import schema
from onceward.ledger.rows import RunRow
from onceward.state import facts as f
from onceward.state.apply import apply
from onceward.state.run import State

RequestStatus = Literal["open", "approved", "denied", "expired", "void"]

_requests = schema.approvals.c


@dataclass(frozen=True)
class RequestRow:
    run_id: str
    number: int
    tenant: str
    seq: int
    status: RequestStatus
    answers: list[f.ApprovalAnswered]
    created_at: float
    expires_at: float | None


COLUMNS = [_requests[name] for name in RequestRow.__dataclass_fields__]


def find(connection: Connection, run_id: str, number: int) -> RequestRow | None:
    row = connection.execute(select(*COLUMNS).where(_is(run_id, number))).first()
    return read_request(row) if row else None


def add_answer(connection: Connection, row: RequestRow, answer: f.ApprovalAnswered) -> None:
    answers = encode([each.model_dump(exclude_defaults=True) for each in (*row.answers, answer)])
    connection.execute(update(schema.approvals).where(_is(row.run_id, row.number)).values(answers=answers))


def are_changed(before: State, after: State) -> bool:
    return after.requests_made != before.requests_made or _open_in(before) != _open_in(after)


def project(connection: Connection, run: RunRow, before: State, facts: list[f.Fact], after: State, now: float) -> None:
    """Bring the index from `before` to `after`. Repeating it changes nothing."""
    if any(isinstance(fact, f.RunForked) for fact in facts):
        return  # What was open before is the origin's.
    was_open = _open_in(before)
    for seq, fact in enumerate(facts, before.seq + 1):
        if isinstance(fact, f.ApprovalRequested):
            was_open.add(fact.request)
            row = {"run_id": run.id, "number": fact.request, "tenant": run.tenant, "seq": seq, "status": "open"}
            row |= {"answers": b"[]", "created_at": now, "expires_at": fact.expires_at}
            connection.execute(schema.approvals.insert(), row)
    answers = _answers(before, facts)
    for number in was_open - _open_in(after):
        closed = update(schema.approvals).where(_is(run.id, number), _requests.status == "open")
        connection.execute(closed.values(status=answers.get(number, "void")))


def _answers(state: State, facts: list[f.Fact]) -> dict[int, RequestStatus]:
    """What the state machine makes of each request that the facts settle. The final state may have dropped its call."""
    last = max((i for i, x in enumerate(facts) if isinstance(x, f.ApprovalAnswered | f.ApprovalExpired)), default=-1)
    answers: dict[int, RequestStatus] = {}
    for fact in facts[: last + 1]:
        state = apply(state, fact)
        call = state.calls.get(fact.call) if isinstance(fact, f.ApprovalAnswered | f.ApprovalExpired) else None
        if call and call.request and call.request.answer != "open":
            answers[call.request.number] = call.request.answer
    return answers


def _open_in(state: State) -> set[int]:
    return {call.open_request.number for call in state.calls.values() if call.open_request}


def _is(run_id: str, number: int) -> Any:
    return (_requests.run_id == run_id) & (_requests.number == number)


def read_request(row: Any) -> RequestRow:
    answers = [f.ApprovalAnswered.model_validate(each) for each in decode(row.answers)]
    return RequestRow(**{**{each.name: getattr(row, each.name) for each in COLUMNS}, "answers": answers})
