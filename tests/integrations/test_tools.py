"""What holds for Onceward's tools in every framework."""

import pytest

from onceward import Approval, Context, Read, ToolError, tool
from onceward.catalog import Catalog
from tests.support.frameworks import AsyncLangGraph, LangGraph, OpenAIAgents, PydanticAI

pytestmark = pytest.mark.slow

PAY = ("pay", {"invoice": "A"})
REVERSE = ("reverse", {"invoice": "A"})


@pytest.fixture(params=[PydanticAI, LangGraph, AsyncLangGraph, OpenAIAgents])
def agent(request, laptop, model):
    return request.param(laptop, model)


@tool
def reverse(invoice: str) -> str:
    return "Reversed."


def decide(app, pause, approve=True):
    run = app.run(pause["run_id"])
    (request,) = run.approvals()
    request.approve(actor="ana") if approve else request.deny(actor="ana", reason="Too much.")
    run.wait()


def test_the_model_is_offered_the_tool_and_gets_its_result(agent, laptop, model, bank):
    pay = bank.tool()
    laptop.deploy(tools=[pay])
    model.turns = [PAY]
    assert agent.start() == []
    (offered,) = (each["function"] for each in model.requests[0]["tools"])
    assert (offered["name"], offered["description"]) == ("pay", "Pay an invoice.")
    assert offered["parameters"]["properties"] == pay.schema["properties"]
    assert bank.payments == [("A", 100)]
    assert model.told[0].startswith('{"receipt":1}')


def test_a_job_retried_from_scratch_repeats_no_write_and_asks_nobody(agent, laptop, model, bank):
    laptop.deploy(tools=[bank.tool(), reverse])
    model.turns = [PAY, ("reverse", {"invoice": "B"})]
    agent.start()
    laptop.deploy(tools=[bank.tool(), reverse])
    model.turns = [("reverse", {"invoice": "B"}), ("pay", {"cents": 100, "invoice": "A"})]
    assert agent.start() == []
    assert bank.payments == [("A", 100)]
    assert '"receipt":1' in model.told[1]
    assert "not sent again" in model.told[1]


def test_another_job_or_tenant_makes_its_own_write_as_its_own_actor(agent, laptop, model):
    seen = []

    @tool
    def pay(ctx: Context, invoice: str) -> None:
        seen.append((ctx.tenant, ctx.actor))

    laptop.deploy(tools=[pay])
    model.turns = [PAY]
    agent.start("T-1", tenant="acme")
    agent.start("T-2", tenant="acme", actor="bo")
    agent.start("T-1", tenant=lambda ctx: "globex", actor=lambda ctx: "cy")
    assert seen == [("acme", None), ("acme", "bo"), ("globex", "cy")]


def test_a_read_is_made_again_each_time_and_in_each_retry(agent, laptop, model):
    readings = iter(range(1, 9))

    @tool(effect=Read())
    def balance() -> int:
        return next(readings)

    laptop.deploy(tools=[balance])
    model.turns = [("balance", {})] * 2
    agent.start()
    assert model.told == ["1", "2"]
    agent.start()
    assert model.told == ["3", "4"]


def test_a_read_that_needs_approval_asks_once_for_each_reading(agent, laptop, model):
    readings = iter(range(71, 79))

    @tool(effect=Read(), approval=Approval("finance"))
    def salary() -> str:
        return f"{next(readings)} euros"

    app = laptop.deploy(tools=[salary])
    model.turns = [("salary", {})] * 2
    (first,) = agent.start()
    assert agent.start() == [first]
    decide(app, first)
    (second,) = agent.resume()
    decide(app, second)
    assert agent.resume() == []
    assert "71 euros" in model.told[0]
    assert "72 euros" in model.told[1]


def test_a_failed_write_is_tried_again_by_the_model_and_by_a_retry(agent, laptop, model, bank):
    laptop.deploy(tools=[bank.tool()])
    bank.before = [ToolError("The bank is closed.")] * 2
    model.turns = [PAY, PAY]
    agent.start()
    assert ["The bank is closed." in each for each in model.told] == [True, True]
    model.turns = [PAY]
    for _ in range(2):
        assert agent.start() == []
        assert '"receipt":1' in model.told[0]
    assert len(bank.keys) == 3


def test_a_wait_for_approval_is_a_pause_that_resumes_with_the_result(agent, laptop, model, bank):
    laptop.deploy(tools=[bank.tool(approval=Approval("finance"))])
    model.turns = [PAY]
    (pause,) = agent.start()
    assert (pause["status"], pause["tool"], pause["args"]) == ("waiting", *PAY)
    decide(laptop.deploy(tools=[bank.tool(approval=Approval("finance"))]), pause)
    assert agent.resume() == []
    assert '"receipt":1' in model.told[0]
    assert (len(bank.payments), len(model.requests)) == (1, 2)


def test_the_model_is_told_the_arguments_as_an_approver_edited_them(agent, laptop, model, bank):
    app = laptop.deploy(tools=[bank.tool(approval=Approval("finance"))])
    model.turns = [PAY]
    agent.start()
    app.approvals()[0].approve(actor="ana", args={"cents": 4321})
    assert (agent.resume(), bank.payments) == ([], [("A", 4321)])
    assert "4321" in model.told[0]


def test_the_frameworks_own_approval_approves_nothing(agent, laptop, model, bank):
    app = laptop.deploy(tools=[bank.tool(approval=Approval("finance"))])
    model.turns = [PAY]
    (pause,) = agent.start()
    assert agent.resume() == agent.resume() == [pause]
    assert (bank.payments, len(model.requests)) == ([], 1)
    decide(app, pause)
    assert agent.resume() == []
    assert len(bank.payments) == 1


def test_a_retry_finds_the_open_request_and_then_its_answer(agent, laptop, model, bank):
    app = laptop.deploy(tools=[bank.tool(approval=Approval("finance"))])
    model.turns = [PAY]
    (pause,) = agent.start()
    assert agent.start() == [pause]
    decide(app, pause, approve=False)
    assert agent.start() == []
    assert "Too much." in model.told[0]
    assert (bank.payments, len(app.runs())) == ([], 1)


def test_a_write_that_fails_after_its_approval_is_told_and_can_be_asked_for_again(agent, laptop, model, bank):
    app = laptop.deploy(tools=[bank.tool(approval=Approval("finance"))])
    bank.before = [ToolError("The bank is closed.")]
    model.turns = [PAY, PAY]
    decide(app, *agent.start())
    (second,) = agent.resume()
    assert "The bank is closed." in model.told[0]
    decide(app, second)
    assert agent.resume() == []
    assert '"receipt":1' in model.told[1]


def test_pay_reverse_pay_asks_a_person_and_pays_again_once(agent, laptop, model, bank):
    app = laptop.deploy(tools=[bank.tool(), reverse])
    model.turns = [PAY, REVERSE, PAY]
    (pause,) = agent.start()
    assert agent.resume() == agent.start() == [pause]
    assert len(bank.payments) == 1
    decide(app, pause)
    for go_on in (agent.resume, agent.start):
        assert go_on() == []
        assert '"receipt":1' in model.told[0]
        assert '"receipt":2' in model.told[2]
    assert len(bank.payments) == 2


def test_pay_reverse_pay_over_three_messages_asks_a_person_too(agent, laptop, model, bank):
    laptop.deploy(tools=[bank.tool(), reverse])
    model.turns = [PAY]
    agent.start()
    model.turns = [REVERSE]
    agent.say()
    model.turns = [PAY]
    assert [each["status"] for each in agent.say()] == ["waiting"]


def test_a_write_asked_for_twice_in_a_row_is_sent_once_and_the_model_is_told(agent, laptop, model, bank):
    laptop.deploy(tools=[bank.tool()])
    model.turns = [PAY, PAY]
    assert agent.start() == []
    assert len(bank.payments) == 1
    assert "not sent again" in model.told[1]


def test_a_repeatable_write_is_sent_as_often_as_asked_however_a_retry_groups_it(agent, laptop, model, bank):
    laptop.deploy(tools=[bank.tool(repeatable=True)])
    for model.turns in ([[PAY, PAY], PAY], [PAY, [PAY, PAY]]):
        assert agent.start() == []
        assert len(bank.payments) == 3


def test_two_calls_of_one_turn_wait_apart(agent, laptop, model, bank):
    app = laptop.deploy(tools=[bank.tool(approval=Approval("finance"))])
    model.turns = [[PAY, ("pay", {"invoice": "B"})]]
    first, second = sorted(agent.start(), key=lambda each: each["args"]["invoice"])
    decide(app, second)
    assert agent.resume() == [first]
    decide(app, first)
    assert agent.resume() == []
    assert bank.payments == [("B", 100), ("A", 100)]


def test_an_unknown_outcome_pauses_as_unknown_until_a_person_says_what_happened(agent, laptop, model, bank):
    app = laptop.deploy(tools=[bank.tool()])
    bank.after = [ConnectionError()]
    model.turns = [PAY]
    (pause,) = agent.start()
    assert pause["status"] == "unknown"
    assert agent.resume() == agent.start() == [pause]
    run = app.run(pause["run_id"])
    run.resolve(pause["call_id"], "done", result="Booked by hand.")
    assert agent.resume() == []
    assert "Booked by hand." in model.told[0]
    assert len(bank.keys) == 1


def test_an_outcome_that_stays_unknown_is_told_as_unknown_and_not_sent_again(agent, laptop, model, bank):
    app = laptop.deploy(tools=[bank.tool()])
    bank.after = [ConnectionError()]
    model.turns = [PAY, PAY]
    (pause,) = agent.start()
    app.run(pause["run_id"]).cancel()
    assert agent.resume() == []
    assert ["may have happened" in each for each in model.told] == [True, True]
    assert len(bank.keys) == 1


def test_wrong_arguments_are_explained_to_the_model(agent, laptop, model, bank):
    laptop.deploy(tools=[bank.tool()])
    model.turns = [("pay", {"invoice": "A", "cents": "many"}), PAY]
    assert agent.start() == []
    assert "cents" in model.told[0]
    assert bank.payments == [("A", 100)]


def test_parameters_may_have_the_names_that_a_framework_uses(agent, laptop, model):
    @tool(effect=Read())
    def echo(config: str, runtime: str, input: str) -> str:
        return config + runtime + input

    laptop.deploy(tools=[echo])
    model.turns = [("echo", {"config": "a", "runtime": "b", "input": "c"})]
    agent.start()
    assert model.told == ["abc"]


def test_a_catalog_is_searched_and_its_writes_happen_once(agent, laptop, model, bank):
    laptop.deploy(tools=[Catalog([bank.tool()])])
    model.turns = [("search_tools", {"query": "pay invoice"}), ("call_tool", {"name": "pay", "arguments": PAY[1]})]
    for _ in range(2):
        assert agent.start() == []
        assert "Pay an invoice." in model.told[0]
        assert '"receipt":1' in model.told[1]
    assert len(bank.payments) == 1


def test_a_write_that_a_person_has_undone_is_not_given_as_done(agent, laptop, model, bank):
    app = laptop.deploy(tools=[bank.tool(undo=reverse, approval=Approval("finance"))])
    model.turns = [PAY, PAY]
    (pause,) = agent.start()
    decide(app, pause)
    app.run(pause["run_id"]).undo(actor="ana")
    app.run(pause["run_id"]).wait()
    (again,) = agent.resume()
    assert ("has been undone" in model.told[0], again["run_id"] != pause["run_id"]) == (True, True)


def test_a_retry_of_a_job_that_undid_its_own_write_gets_both_results(agent, laptop, model, bank):
    laptop.deploy(tools=[bank.tool(undo=reverse), reverse])
    model.turns = [PAY, REVERSE]
    agent.start()
    agent.start()
    assert ('"receipt":1' in model.told[0], "Reversed." in model.told[1], len(bank.payments)) == (True, True, 1)
