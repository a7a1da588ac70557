"""What every front is told of a request's values, and of what became of its call."""

import pytest

from onceward import Approval, Flow, InvalidInputError, Keyed, Onceward, Preview, Read, ToolError, tool, workflow
from tests.console.person import host_of, token


def preview(ctx, args):
    problems = {"cents": "It is odd."} if args.cents and args.cents % 2 else {}
    return Preview("A payment", amount=args.cents, currency="EUR", required=["cents"], problems=problems)


@tool(effect=Keyed(), approval=Approval("finance", preview=preview))
def pay(ctx, cents: int | None = None, private: bool = False) -> str:
    if private:
        ctx.as_actor()
    if cents == 0:
        raise ToolError("Nothing to pay.")
    return f"Paid {cents}"


@tool(approval=Approval("finance"))
def fire() -> None:
    raise RuntimeError("No answer")


@tool(approval=Approval("finance"))
def restart() -> dict:
    return {"exit_code": 1}


@tool(effect=Read(), approval=Approval("finance"))
def confirm() -> None: ...


@tool(effect=Keyed())
def book() -> None:
    raise ToolError("The period is closed.")


@workflow(tools=[confirm, book])
async def close(flow: Flow) -> None:
    await flow.call(confirm)
    await flow.attempt(book)


@pytest.fixture
def app(harness):
    return harness.deploy(Onceward([close], tools=[pay, fire, restart], roles={"finance": ["ana"]}))


def ask(app, name="pay", **args):
    run = app.call(name, args, key="1", actor="bo").run
    return run, run.approvals()[0]


def test_a_request_that_needs_values_is_refused_without_them(app):
    run, request = ask(app)
    assert (request.required, request.problems) == (["cents"], {"cents": "This is required."})
    for edit in (None, {"private": True}):
        with pytest.raises(InvalidInputError, match="Fill in: cents"):
            request.approve(actor="ana", args=edit)
    with pytest.raises(InvalidInputError, match="Cents: It is odd"):
        request.preview_edit({"cents": 3}, actor="ana")
    assert (request.outcome().status, run.writes()) == ("open", [])


def test_an_unconfirmed_edit_with_a_problem_is_asked_again_and_never_sent(app):
    run, request = ask(app)
    request.approve(actor="ana", args={"cents": 3})
    (again,) = run.wait().approvals()
    outcome = request.outcome()
    assert (outcome.status, outcome.next_request, run.writes()) == ("asked_again", again.id, [])
    assert (again.problems, again.amount, again.currency) == ({"cents": "It is odd."}, "3", "EUR")


@pytest.mark.parametrize(("cents", "ending"), [(2, ("done", "Paid 2", None)), (0, ("failed", None, "Nothing to pay."))])
def test_the_api_follows_an_approved_call_to_its_end(app, cents, ending):
    run, request = ask(app, cents=cents)
    client, headers = host_of(app).test_client(), {"Authorization": f"Bearer {token(app, 'api')[1]}"}
    request.approve(actor="ana")
    assert request.outcome().status == "working"
    run.wait()
    said = client.get(f"/ops/v1/approvals/{request.id}/outcome", headers=headers).json
    assert (said["status"], said["value"], said["cause"]) == ending


def test_an_outcome_is_unknown_until_a_person_settles_it(app):
    run, request = ask(app, "fire")
    request.approve(actor="ana")
    assert (run.wait().status, request.outcome().status) == ("waiting", "unknown")
    run.resolve(request.call_id, "done", actor="ana")
    assert (run.wait().status, request.outcome().status) == ("completed", "done")


def test_a_command_that_exits_with_an_error_is_not_shown_as_done(app):
    run, request = ask(app, "restart")
    request.approve(actor="ana")
    assert (run.wait().status, request.outcome().status) == ("completed", "exited")


def test_an_approved_call_that_a_cancel_overtakes_is_not_shown_as_done(app):
    run, request = ask(app, cents=2)
    request.approve(actor="ana")
    run.cancel()
    assert (run.wait().status, request.outcome().status) == ("cancelled", "not_run")


def test_a_write_that_fails_after_a_confirmed_step_is_told(app):
    (request,) = (run := app.start("close").wait()).approvals()
    request.approve(actor="ana")
    run.wait()
    assert request.outcome().later_failure == "A later step failed (Book): The period is closed."


def test_an_approver_is_not_shown_the_result_of_anothers_private_run(app):
    run, request = ask(app, cents=2, private=True)
    request.approve(actor="ana")
    run.wait()
    assert [request.outcome(viewer=each).value for each in ("bo", "ana")] == ["Paid 2", None]
