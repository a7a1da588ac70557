"""What the views say of a run's writes, its children, and the times of people's acts."""

import json

import pytest

from onceward import Agent, Keyed, ToolError, tool
from onceward.models import FunctionModel, call, reply
from tests.support.bank import Gate, Script


def account(run):
    return [(each["args"]["invoice"], each["status"]) for each in run.describe()["sent"]]


def test_a_write_stays_in_the_account_however_it_ends(embedded, bank):
    @tool(effect=Keyed())
    def refund(invoice: str) -> None:
        pass

    bank.before = [None, ToolError("No such invoice"), None, OSError("reset")]
    model = Script(*(call("pay", invoice=each) for each in "ABCD"))
    run = embedded.start(Agent("payer", model=model, tools=[bank.tool(undo=refund)])).wait(30)
    assert account(run) == [("D", "unknown"), ("C", "done"), ("B", "failed"), ("A", "done")]
    sent = run.describe()["sent"]
    assert ("No such invoice" in sent[2]["detail"], sent[3]["detail"]) == (True, '{"receipt":1}')
    run.cancel()
    run.resolve(sent[0]["id"], "failed")
    run.undo(sent[3]["id"])
    assert account(run.wait(30)) == [("A", "done"), ("D", "failed"), ("C", "done"), ("B", "failed"), ("A", "undone")]
    assert run.describe()["sent"][0]["undoes"] == sent[3]["id"]


@pytest.mark.parametrize("said", ["No", "No " * 50_000], ids=["small", "large"])
def test_a_command_that_failed_is_not_called_done(laptop, said):
    @tool
    def restart() -> dict:
        return {"said": said, "exit_code": 3}

    run = laptop.start(Agent("fixer", model=Script(call(restart)), tools=[restart])).wait(30)
    assert [each.outcome for each in run.snapshot().view().sent] == ["Exited with 3"]
    assert [each.text[:13] for each in run.facts() if each.kind == "call.settled"] == ["Exited with 3"]


def test_an_act_has_the_time_at_which_it_was_acknowledged(embedded, bank):
    bank.before = [gate := Gate()]
    run = embedded.start(Agent("payer", model=Script(call("pay", invoice="A")), tools=[bank.tool()]))
    gate.wait()
    run.send("note", actor="bo")
    run.steer("Wait", actor="bo")
    run.cancel(actor="ana")
    acts = ["signal.received", "message.received", "run.stop_requested"]
    accepted = run.snapshot().accepted()
    assert ([each.kind for each in accepted], account(run)) == (acts, [("A", "sending")])
    embedded.advance(10)
    gate.open()
    facts = {each.kind: each.at for each in run.wait(30).facts()}
    assert [facts[kind] for kind in acts] == [each.at for each in accepted]
    assert (facts["call.settled"] - facts["run.stop_requested"]).total_seconds() >= 10
    lines = [json.loads(line) for line in embedded.app.export(run.id)]
    assert [each["kind"] for each in lines][-6:] == ["call.intent", *acts, "call.settled", "run.ended"]
    assert [each["at"] for each in lines] == sorted(each["at"] for each in lines)


def test_a_parent_counts_its_children_and_accounts_for_their_writes(embedded, bank):
    def plan(turn):
        return reply(call("pay", invoice=turn.input)) if turn.number == 0 else reply({"A": "Paid"}[turn.input])

    child = Agent("clerk", model=FunctionModel(plan), tools=[bank.tool()])
    model = Script([call(child, input=each) for each in "BA"])
    run = embedded.start(Agent("boss", model=model, tools=[child])).wait(30)
    assert run.describe()["children"] == {"stuck": 1, "completed": 1}
    assert [each.status for each in run.snapshot().children(1)] == ["stuck"]
    assert sorted(account(run)) == [("A", "done"), ("B", "done")]
