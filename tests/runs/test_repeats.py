"""The model can repeat itself, and so can two runs."""

from onceward import Agent, Approval, Keyed, ToolError, tool
from onceward.models import FunctionModel, call, reply
from tests.support.bank import Script
from tests.support.loopback import eventually


def by_invoice(ctx, args):
    return args.invoice


def pay_once(turn):
    if turn.number == 0:
        return reply(call("pay", **turn.input))
    return reply(output={"error": turn.results[0].error, "value": turn.results[0].value})


def test_an_identical_write_gets_the_first_result_and_is_not_sent(site, bank):
    script = Script(call("pay", invoice="A"), call("pay", cents="100", invoice="A"))
    site.start(Agent("payer", model=script, tools=[bank.tool(effect=Keyed())])).wait(30)
    assert [(each.value, each.repeated) for each in script.results] == [({"receipt": 1}, False), ({"receipt": 1}, True)]
    assert len(bank.keys) == 1


def test_a_repeatable_write_is_sent_each_time_under_its_own_key(laptop, bank):
    script = Script([call("pay", invoice="A")] * 2)
    laptop.start(Agent("payer", model=script, tools=[bank.tool(effect=Keyed(), repeatable=True)])).wait(30)
    assert len(bank.payments) == len(set(bank.keys)) == 2


def test_a_write_that_did_nothing_may_be_asked_for_again(embedded, bank):
    bank.before = [ToolError("Not yet.")]
    script = Script(call("pay", invoice="A"), call("pay", invoice="A"))
    embedded.start(Agent("payer", model=script, tools=[bank.tool(identity=by_invoice)])).wait(30)
    assert [each.status for each in script.results] == ["failed", "done"]


def test_nobody_is_asked_to_approve_a_repeat(laptop, bank):
    script = Script(call("pay", invoice="A"), call("pay", invoice="A"))
    run = laptop.start(Agent("payer", model=script, tools=[bank.tool(approval=Approval("finance"))])).wait(30)
    run.approvals()[0].approve(actor="ana")
    assert (run.wait(30).status, len(bank.keys)) == ("completed", 1)


def test_racing_runs_pay_one_identity_once(site, bank):
    app = site.deploy(Agent("payer", model=FunctionModel(pay_once), tools=[bank.tool(identity=by_invoice)]))
    runs = [app.start("payer", {"invoice": "A"}) for _ in range(8)]
    assert [run.wait(60).output["value"] for run in runs] == [{"receipt": 1}] * 8
    assert len(bank.keys) == 1


def test_an_identity_is_scoped_to_its_tenant(laptop, bank):
    app = laptop.deploy(Agent("payer", model=FunctionModel(pay_once), tools=[bank.tool(identity=by_invoice)]))
    for tenant in ("acme", "bolt"):
        app.start("payer", {"invoice": "A"}, tenant=tenant).wait(30)
    assert len(bank.payments) == 2


def test_the_same_identity_with_other_arguments_is_a_conflict_that_shows_both(laptop, bank):
    app = laptop.deploy(Agent("payer", model=FunctionModel(pay_once), tools=[bank.tool(identity=by_invoice)]))
    app.start("payer", {"invoice": "A", "cents": 111}).wait(30)
    error = app.start("payer", {"invoice": "A", "cents": 222}).wait(30).output["error"]
    assert all(part in error for part in ["Conflict", '"cents":111', '"cents":222'])
    assert bank.payments == [("A", 111)]


def test_a_second_run_waits_while_the_first_is_in_doubt_and_goes_on_when_that_is_resolved(embedded, bank):
    bank.before = [TimeoutError()]
    app = embedded.deploy(Agent("payer", model=FunctionModel(pay_once), tools=[bank.tool(identity=by_invoice)]))
    first = app.start("payer", {"invoice": "A"}).wait(30)
    second = app.start("payer", {"invoice": "A"}).wait(30)
    assert (second.waiting_for, len(bank.keys)) == (["unknown_outcome"], 1)
    first.resolve(first.unresolved[0].id, "failed")
    eventually(lambda: second.status == "completed")
    assert bank.payments == [("A", 100)]


def test_nothing_is_sent_when_the_identity_raises(laptop, bank):
    agent = Agent("payer", model=FunctionModel(pay_once), tools=[bank.tool(identity=lambda ctx, args: args.cents / 0)])
    assert "identity of 'pay' failed" in laptop.start(agent, {"invoice": "A"}).wait(30).output["error"]
    assert bank.keys == []


def test_a_write_is_still_a_repeat_after_its_tool_is_renamed_and_gains_a_parameter(laptop, bank):
    @tool(aliases=["pay"], identity=by_invoice)
    def settle(invoice: str, cents: int = 100, memo: str = ""):
        bank.payments.append("again")

    laptop.start(
        Agent("payer", model=FunctionModel(pay_once), tools=[bank.tool(identity=by_invoice)]), {"invoice": "A"}
    ).wait(30)
    script = Script(call(settle, invoice="A"))
    laptop.start(Agent("payer", model=script, tools=[settle])).wait(30)
    assert (script.results[0].repeated, bank.payments) == (True, [("A", 100)])
