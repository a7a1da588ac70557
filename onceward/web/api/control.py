"""Operations that control runs, calls and approvals, and list agents and metrics."""

import flask

from onceward.app.run import Receipt, Run
from onceward.app.views import ApprovalOutcome, ApprovalView, Edit, RunSummary
from onceward.base.serialization import fingerprint
from onceward.telemetry.metrics import PROMETHEUS, for_prometheus
from onceward.web.api import responses, schemas
from onceward.web.api.routing import ApiOperations, Caller, idempotency_key
from onceward.web.api.runs import summary
from onceward.web.uploads import digests_of, uploaded_files

operations = ApiOperations()


@operations.add(
    "POST /v1/runs/{run_id}/steer",
    "control",
    headers={
        "Idempotency-Key": "The same key, text and files are one message.",
        "X-Requested-With": "Any value. A multipart request needs it unless it has a token.",
    },
    uploads=True,
)
def steer_run(caller: Caller, run_id: str, body: schemas.SteerBody) -> responses.ReceiptResponse:
    """Send the model a message, perhaps with files. Writes that are not yet dispatched are void."""
    run, key = caller.run(run_id), idempotency_key()
    files = uploaded_files(caller.app, caller.tenant, [(each.path, each.digest) for each in body.uploads])
    # A key that somebody else used, or that is reused for other words, must not swallow a message.
    key = key and fingerprint("api", caller.actor, key, body.text, *digests_of(files))
    return _receipt(run, run.steer(body.text, actor=caller.actor, key=key, files=files))


@operations.add(
    "POST /v1/runs/{run_id}/signals", "control", headers={"Idempotency-Key": "The same key and body are one signal."}
)
def send_signal(caller: Caller, run_id: str, body: schemas.SignalBody) -> RunSummary:
    """Send a signal. It is kept until the run waits for it, and voids nothing."""
    run, key = caller.run(run_id), idempotency_key()
    key = key and fingerprint("api signal", caller.actor, key, body.name, body.value)
    run.send(body.name, body.value, actor=caller.actor, key=key)
    return summary(run)


@operations.add("POST /v1/runs/{run_id}/cancel", "control")
def cancel_run(caller: Caller, run_id: str, body: schemas.CancelBody) -> responses.ReceiptResponse:
    """Stop a run and its descendants."""
    run = caller.run(run_id)
    return _receipt(run, run.cancel(actor=caller.actor, reason=body.reason))


@operations.add("POST /v1/runs/{run_id}/undo", "control")
def undo_run(caller: Caller, run_id: str, body: schemas.UndoBody) -> responses.UndoReceipt:
    """Undo the writes of a run and its descendants, newest first, or one of them. Asking twice undoes once."""
    run = caller.run(run_id)
    undoing = run.undo(body.call_id, actor=caller.actor, reason=body.reason)
    return responses.UndoReceipt(run=summary(run), undoing=undoing)


@operations.add("POST /v1/runs/{run_id}/retry", "control")
def retry_run(caller: Caller, run_id: str, body: schemas.RetryBody) -> RunSummary:
    """Continue a stuck run."""
    run = caller.run(run_id)
    run.retry(actor=caller.actor)
    return summary(run)


@operations.add("POST /v1/runs/{run_id}/budget", "control")
def raise_budget(caller: Caller, run_id: str, body: schemas.BudgetBody) -> RunSummary:
    """Raise a run's budget."""
    run = caller.run(run_id)
    run.raise_budget(turns=body.turns, tokens=body.tokens, dollars=body.dollars, actor=caller.actor)
    return summary(run)


def _receipt(run: Run, receipt: Receipt) -> responses.ReceiptResponse:
    return responses.ReceiptResponse(run=summary(run), voided=receipt.voided, dispatched=receipt.dispatched)


@operations.add("POST /v1/calls/{call_id}/complete", "complete")
def complete_call(caller: Caller, call_id: str, body: schemas.CompleteBody) -> responses.CallReceipt:
    """Hand in a pending call's result, or answer a question."""
    run = _run_of(caller, call_id)
    run.complete(call_id, body.result, error=body.error, actor=caller.actor)
    return responses.CallReceipt(call_id=call_id, run_id=run.id)


@operations.add("POST /v1/calls/{call_id}/resolve", "approve")
def resolve_call(caller: Caller, call_id: str, body: schemas.ResolveBody) -> responses.Resolution:
    """Say what became of a write whose outcome is unknown."""
    run = _run_of(caller, call_id)
    run.resolve(call_id, body.outcome, attempt=body.attempt, result=body.result, note=body.note, actor=caller.actor)
    return _resolution(run, call_id)


@operations.add("POST /v1/calls/{call_id}/worker-gone", "approve")
def declare_worker_gone(caller: Caller, call_id: str, body: schemas.WorkerGoneBody) -> responses.Resolution:
    """State that the worker which was sending a write has ended. If it has not, the write can be made twice."""
    run = _run_of(caller, call_id)
    run.declare_worker_gone(call_id, actor=caller.actor, note=body.note)
    return _resolution(run, call_id)


def _run_of(caller: Caller, call_id: str) -> Run:
    """A call's run, even a private one: each method authorizes its act. Answer with ids: a token may lack `read`."""
    return caller.app.run_of(call_id, tenant=caller.tenant)


def _resolution(run: Run, call_id: str) -> responses.Resolution:
    call = run.snapshot().open_call(call_id)
    return responses.Resolution(
        call_id=call_id,
        run_id=run.id,
        sender=call.sender if call else None,
        needs_worker_gone=bool(call and call.needs_worker_gone),
    )


@operations.add("GET /v1/approvals/{approval_id}", "read")
def get_approval(caller: Caller, approval_id: str) -> ApprovalView:
    """Read a request, open or settled."""
    return caller.approval(approval_id)


@operations.add("GET /v1/approvals/{approval_id}/outcome", "read")
def get_outcome(caller: Caller, approval_id: str) -> ApprovalOutcome:
    """Read what has become of a request's call: done with its result, asked again, or failed with the cause."""
    return caller.approval(approval_id).outcome(viewer=caller.actor)


@operations.add("POST /v1/approvals/{approval_id}/preview", "approve")
def preview_edit(caller: Caller, approval_id: str, body: schemas.PreviewBody) -> Edit:
    """See what the call would do with changed arguments. Nothing is recorded."""
    return caller.approval(approval_id).preview_edit(body.args, actor=caller.actor)


@operations.add("POST /v1/approvals/{approval_id}/approve", "approve")
def approve(caller: Caller, approval_id: str, body: schemas.ApproveBody) -> ApprovalView:
    """Approve, perhaps with an edit. The same answer twice is harmless."""
    request = caller.approval(approval_id)
    return request.approve(actor=caller.actor, args=body.args, confirm=body.confirm, reason=body.reason)


@operations.add("POST /v1/approvals/{approval_id}/deny", "approve")
def deny(caller: Caller, approval_id: str, body: schemas.DenyBody) -> ApprovalView:
    """Deny. The model is told the reason."""
    request = caller.approval(approval_id)
    return request.deny(actor=caller.actor, reason=body.reason)


@operations.add("GET /v1/agents", "read")
def list_agents(caller: Caller) -> responses.AgentList:
    """List the agents, with the schemas of their input and output."""
    return responses.AgentList(
        items=[
            responses.AgentResponse(
                name=each.name,
                description=each.description,
                input_schema=each.input.schema,
                output_schema=each.output.schema,
            )
            for each in caller.app.agents.values()
        ]
    )


@operations.add("GET /v1/metrics", "monitor", answers={200: "text/plain"})
def get_metrics(caller: Caller) -> flask.Response:
    """Read the totals of all tenants, in Prometheus's text format."""
    return flask.Response(for_prometheus(caller.app.metrics()), 200, {"Cache-Control": "no-store"}, None, PROMETHEUS)
