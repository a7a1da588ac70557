import pytest

from onceward import Agent, Approval, ConflictError, Keyed, Reconciled
from onceward.models import FunctionModel, call, reply
from tests.support.bank import Gate, Script
from tests.support.loopback import eventually


def test_a_cancel_voids_what_waits_for_approval(site, bank):
    tools = [bank.tool(approval=Approval("finance"))]
    run = site.start(Agent("payer", model=Script(call("pay", invoice="A")), tools=tools)).wait(30)
    (request,) = run.approvals()
    receipt = run.cancel(actor="bo", reason="Wrong month.")
    assert (run.status, receipt.voided, receipt.dispatched) == ("cancelled", [request.call_id], [])
    with pytest.raises(ConflictError, match="is void"):
        request.approve(actor="ana")
    assert (run.wait(30).reason, receipt.seen, bank.keys) == ("Wrong month.", True, [])


def test_a_cancel_during_a_write_stops_the_rest_and_keeps_its_result(site, bank):
    bank.after = [None, gate := Gate()]
    run = site.start(Agent("payer", model=Script([call("pay", invoice=name) for name in "ABC"]), tools=[bank.tool()]))
    gate.wait()
    receipt = run.cancel()
    assert [(each.args["invoice"], each.outcome) for each in receipt.dispatched] == [("A", "done"), ("B", "unknown")]
    assert [each.args["invoice"] for each in run.unresolved] == ["B"]
    gate.open()
    settled = [each.data["status"] for each in run.wait(30).facts() if each.kind == "call.settled"]
    assert (run.status, run.unresolved, settled) == ("cancelled", [], ["done", "done", "not_run"])


def test_a_cancel_between_the_gate_and_the_intent_prevents_the_send(embedded, bank):
    gate = Gate()
    tools = [bank.tool(approval=Approval("finance", when=lambda ctx, args: gate()))]
    run = embedded.start(Agent("payer", model=Script(call("pay", invoice="A")), tools=tools))
    gate.wait()
    run.cancel()
    gate.open()
    assert (run.wait(30).status, bank.keys) == ("cancelled", [])


def test_a_cancel_does_not_wait_for_the_model(laptop):
    gate = Gate()
    run = laptop.start(Agent("slow", model=FunctionModel(lambda turn: gate() or reply("Late"))))
    gate.wait()
    run.cancel()
    assert run.wait(30).facts()[-1].data == {"status": "cancelled"}
    gate.open()


def test_after_a_cancel_nothing_is_sent_again(laptop, bank):
    bank.before = [lambda: (laptop.app.runs()[0].cancel(), 1 / 0)]
    run = laptop.start(Agent("payer", model=Script(call("pay", invoice="A")), tools=[bank.tool(effect=Keyed())]))
    (doubt,) = eventually(lambda: [each for each in run.unresolved if each.waiting_for == "unknown_outcome"])
    assert not doubt.can_resend
    run.resolve(doubt.id, "not_done")
    assert (run.wait(30).status, run.unresolved, len(bank.keys)) == ("cancelled", [], 1)


@pytest.mark.parametrize(("moment", "happened"), [("before", False), ("after", True)])
def test_after_a_cancel_look_ups_go_on(embedded, bank, moment, happened):
    setattr(bank, moment, [TimeoutError()])
    tools = [bank.tool(effect=Reconciled(bank.look_up))]
    run = embedded.start(Agent("payer", model=Script(call("pay", invoice="A")), tools=tools))
    eventually(lambda: run.waiting_for == ["timer"])
    run.cancel()
    assert len(run.wait(30).unresolved) == 1
    embedded.advance(121)
    eventually(lambda: not run.unresolved)
    assert (run.status, run.facts()[-1].data["happened"], len(bank.keys)) == ("cancelled", happened, 1)


def test_a_finished_run_cannot_be_cancelled(laptop):
    with pytest.raises(ConflictError, match="already ended as completed"):
        laptop.start(Agent("quick", model=Script())).wait(30).cancel()
