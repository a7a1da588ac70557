import pytest

from onceward import Agent, Approval, ConflictError, InvalidInputError, Read, ToolError, tool
from onceward.models import FunctionModel, Message, call, reply
from tests.support.bank import Gate, Script
from tests.support.loopback import eventually

SKIP = "Skip vendor 114"


def said(turn):
    return [each.text for each in turn.messages if isinstance(each, Message)]


@pytest.mark.parametrize("moment", ["model", "earlier write", "gate"])
def test_a_message_accepted_before_the_intent_always_prevents_the_payment(site, bank, moment):
    gate = Gate()

    def plan(turn):
        if turn.number:
            return reply(output=[[each.status for each in turn.results], said(turn)])
        if moment == "model":
            gate()
        return reply(call("pay", invoice="113"), call("pay", invoice="114"))

    bank.after = [gate] * (moment == "earlier write")
    rule = Approval("finance", when=lambda ctx, args: bool(moment == "gate" and args.invoice == "114" and gate()))
    run = site.start(Agent("payer", model=FunctionModel(plan), tools=[bank.tool(approval=rule)]))
    gate.wait()
    receipt = run.steer(SKIP, actor="ana")
    assert not receipt.seen
    gate.open()
    statuses, messages = run.wait(30).output
    assert (statuses[1], messages, receipt.seen) == ("not_run", ["Go", SKIP], True)
    assert "114" not in [invoice for invoice, _ in bank.payments] + [x.args["invoice"] for x in receipt.dispatched]


def test_a_message_accepted_after_the_intent_is_told_that_the_payment_was_dispatched(site, bank):
    bank.before = [gate := Gate()]
    run = site.start(Agent("payer", model=Script(call("pay", invoice="114")), tools=[bank.tool()]))
    gate.wait()
    receipt = run.steer(SKIP)
    gate.open()
    assert ([(x.args["invoice"], x.outcome) for x in receipt.dispatched], receipt.voided) == ([("114", "unknown")], [])
    assert [each.outcome for each in run.wait(30).writes()] == ["done"]


def test_a_message_voids_an_approval_even_after_it_was_given(laptop, bank):
    agent = Agent("payer", model=Script(call("pay", invoice="114")), tools=[bank.tool(approval=Approval("finance"))])
    run = laptop.start(agent).wait(30)
    laptop.app.close()
    request = run.approvals()[0].approve(actor="ana")
    assert run.steer(SKIP).voided == [request.call_id]
    assert (laptop.deploy(agent).run(run.id).wait(30).status, bank.keys) == ("completed", [])


def test_a_message_during_the_final_model_call_is_delivered_once(site):
    gate = Gate()
    run = site.start(Agent("chat", model=FunctionModel(lambda turn: gate() or reply(output=said(turn)))))
    gate.wait()
    run.steer("One more thing")
    gate.open()
    assert run.wait(30).output == ["Go", "One more thing"]
    assert [each.kind for each in run.facts()].count("run.ended") == 1


def test_a_message_on_the_last_allowed_turn_waits_for_the_budget_and_is_then_delivered(laptop):
    gate = Gate()
    run = laptop.start(Agent("chat", model=FunctionModel(lambda turn: gate() or reply(output=said(turn))), max_turns=1))
    gate.wait()
    receipt = run.steer("More")
    gate.open()
    assert (run.wait(30).waiting_for, receipt.seen) == (["budget"], False)
    run.raise_budget(turns=2)
    assert (run.wait(30).output, receipt.seen) == (["Go", "More"], True)


def test_a_completed_run_goes_on_as_a_conversation(site):
    run = site.start(Agent("chat", model=FunctionModel(lambda turn: reply(said(turn)[-1].upper()))), "one")
    assert run.wait(30).output == "ONE"
    for text in ("two", "three"):
        run.steer(text)
        assert run.wait(30).output == text.upper()


def test_after_a_cancel_every_call_has_one_truthful_result_and_the_conversation_goes_on(site, bank):
    bank.after = [None, gate := Gate()]
    script = Script([call("pay", invoice=name) for name in "ABC"])
    run = site.start(Agent("payer", model=script, tools=[bank.tool()]))
    gate.wait()
    run.cancel()
    run.steer("What happened?")
    assert run.wait(30).status == "completed"
    assert [each.status for each in script.results] == ["done", "unknown", "not_run"]
    gate.open()
    eventually(lambda: not run.unresolved)
    run.steer("And now?")
    run.wait(30)
    assert said(script.turns[2])[-2].startswith("[Update] The pay call whose outcome was unknown did happen.")


def test_a_failed_run_refuses_a_message_outright(laptop):
    def plan(turn):
        raise ToolError("No.")

    run = laptop.start(Agent("plan", model=FunctionModel(plan))).wait(30)
    with pytest.raises(ConflictError, match="takes no message"):
        run.steer("Hello")
    with pytest.raises(InvalidInputError, match="not empty"):
        run.steer(" ")


def test_a_deadline_ends_a_waiting_run_and_its_writes_are_listed(embedded, bank):
    tools = [bank.tool(approval=Approval("finance", when=lambda ctx, args: args.invoice == "B"))]
    script = Script([call("pay", invoice=name) for name in "AB"])
    run = embedded.start(Agent("payer", model=script, tools=tools, deadline="1d"), deadline="2h").wait(30)
    (request,) = run.approvals()
    embedded.advance(7201)
    with pytest.raises(ConflictError):
        request.approve(actor="ana")
    assert (run.wait(30).status, [each.args["invoice"] for each in run.writes()]) == ("timed_out", ["A"])


def test_nothing_is_sent_once_the_deadline_has_passed(laptop, bank):
    tools = [bank.tool(approval=Approval("finance", when=lambda ctx, args: bool(laptop.advance(3601))))]
    run = laptop.start(Agent("payer", model=Script(call("pay", invoice="A")), tools=tools, deadline="1h"))
    assert (run.wait(30).status, bank.keys) == ("timed_out", [])


def test_a_model_that_repeats_one_failing_call_is_stopped_until_it_is_steered(laptop):
    @tool(effect=Read())
    def find(name: str):
        raise ToolError("No such file.")

    def plan(turn):
        return reply("Giving up.") if "Stop" in said(turn) else reply(call(find, name="AB"[turn.number % 2]))

    run = laptop.start(Agent("loop", model=FunctionModel(plan), tools=[find])).wait(30)
    assert (run.status, run.usage.turns) == ("stuck", 9)
    assert "same failing call 5 times" in run.reason
    run.steer("Stop")
    assert run.wait(30).output == "Giving up."
