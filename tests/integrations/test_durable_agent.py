"""A Pydantic AI agent inside a run."""

import uuid
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from onceward import Approval, ConfigurationError, Keyed, Onceward
from onceward.testing import crash_test
from tests.support.bank import Bank
from tests.support.frameworks import pydantic_model

pytestmark = pytest.mark.slow

PAY = ("pay", {"invoice": "A"})
BOOK = ("book", {"entry": "rent"})


class Books:
    """Tools that are Pydantic AI's own."""

    def __init__(self):
        self.entries, self.faults, self.readings = [], [], 0

    def book(self, entry: str, reference: Annotated[str, Field(default_factory=lambda: uuid.uuid4().hex)]) -> str:
        self.entries.append(entry)
        if self.faults:
            raise self.faults.pop(0)
        return f"Booked {entry}."

    async def balance(self) -> int:
        self.readings += 1
        return self.readings


@pytest.fixture
def books():
    return Books()


@pytest.fixture
def clerk(model, books):
    def build(*ours, workflow=None, tools=(), **options):
        from pydantic_ai import Agent, Tool
        from pydantic_ai.tools import ToolAnnotations

        from onceward.integrations.pydantic_ai import OncewardDurability, as_workflow

        tools = [books.book, Tool(books.balance, annotations=ToolAnnotations(read_only=True)), *tools]
        durability = OncewardDurability()
        agent = Agent(pydantic_model(model.url), name="clerk", tools=tools, capabilities=[durability], **options)
        return as_workflow(agent, tools=ours, **(workflow or {}))

    return build


def test_each_request_and_tool_call_is_a_call_and_only_a_declared_read_is_no_write(site, clerk, model, books):
    model.turns = [[("balance", {}), BOOK], ("balance", {})]
    run = site.start(clerk(instructions=lambda: "Be exact.")).wait()
    assert (run.status, run.output) == ("completed", "Done"), run.reason
    assert model.told == ["1", "Booked rent.", "2"]
    assert model.requests[0]["messages"][0]["content"] == "Be exact."
    assert [(each.tool, each.args) for each in run.writes()] == [("book", {"arguments": {"entry": "rent"}})]


def test_a_deploy_that_changes_the_prompt_during_an_approval_repeats_nothing(site, clerk, model, books, bank):
    pay = bank.tool(approval=Approval("finance"))
    model.turns = [BOOK, PAY]
    run = site.start(clerk(pay, instructions="Old.")).wait()
    assert (run.waiting_for, bank.payments) == (["approval"], [])
    run = site.deploy(clerk(pay, instructions="New.")).run(run.id)
    run.approvals()[0].approve(actor="ana")
    assert run.wait().status == "completed", run.reason
    assert (books.entries, bank.payments) == (["rent"], [("A", 100)])
    assert [each["messages"][0]["content"] for each in model.requests] == ["Old.", "Old.", "New."]
    assert model.told == ["Booked rent.", '{"receipt":1}']


def test_a_denial_reaches_the_model(laptop, clerk, model, bank):
    model.turns = [PAY]
    run = laptop.start(clerk(bank.tool(approval=Approval("finance")))).wait()
    run.approvals()[0].deny(actor="ana", reason="Too much.")
    assert run.wait().status == "completed"
    assert "Too much." in model.told[0]


def test_an_approvers_edit_reaches_the_model(laptop, clerk, model, bank):
    model.turns = [PAY]
    run = laptop.start(clerk(bank.tool(approval=Approval("finance")))).wait()
    run.approvals()[0].approve(actor="ana", args={"cents": 4321})
    assert run.wait().status == "completed"
    assert "4321" in model.told[0]


def test_our_keyed_tool_is_sent_again_under_its_key(laptop, clerk, model, bank):
    bank.after, model.turns = [ConnectionError()], [PAY]
    assert laptop.start(clerk(bank.tool(effect=Keyed()))).wait().status == "completed"
    assert (len(bank.keys), len(bank.payments)) == (2, 1)


@pytest.mark.parametrize(("outcome", "entries", "told"), [("done", 1, "By hand."), ("not_done", 2, "Booked rent.")])
def test_a_tool_that_declares_nothing_waits_for_a_person_when_in_doubt(
    laptop, clerk, model, books, outcome, entries, told
):
    books.faults, model.turns = [ConnectionError()], [BOOK]
    run = laptop.start(clerk()).wait()
    assert run.waiting_for == ["unknown_outcome"]
    run = laptop.deploy(clerk()).run(run.id)
    run.resolve(run.unresolved[0].id, outcome, result=told if outcome == "done" else None)
    assert run.wait().status == "completed", run.reason
    assert len(books.entries) == entries
    assert told in model.told[0]


def test_a_write_that_pydantic_ai_times_out_is_unknown(laptop, clerk, model):
    import asyncio

    from pydantic_ai import Tool

    async def wire() -> None:
        await asyncio.Event().wait()

    model.turns = [("wire", {})]
    assert laptop.start(clerk(tools=[Tool(wire, timeout=0.01)])).wait().waiting_for == ["unknown_outcome"]


def test_a_write_that_asks_the_model_to_retry_can_be_made_again(laptop, clerk, model, books):
    from pydantic_ai import ModelRetry

    books.faults, model.turns = [ModelRetry("The period is locked.")], [BOOK, BOOK]
    assert laptop.start(clerk()).wait().status == "completed"
    assert "The period is locked." in model.told[0]
    assert model.told[1] == "Booked rent."


def test_a_write_asked_for_twice_is_sent_once_and_the_model_is_told(laptop, clerk, model, books):
    model.turns = [BOOK, BOOK]
    assert laptop.start(clerk()).wait().status == "completed"
    assert books.entries == ["rent"]
    assert "not sent again" in model.told[1]


def test_a_tool_gets_its_deps_and_its_rich_result_survives_a_replay(laptop, clerk, model, bank):
    from pydantic_ai import RunContext, ToolReturn

    def stamp(ctx: RunContext[str]) -> ToolReturn:
        return ToolReturn(f"Stamped for {ctx.deps}.", content="The stamp is red.")

    def build():
        return clerk(bank.tool(approval=Approval("finance")), tools=[stamp], workflow={"deps": lambda flow: flow.actor})

    model.turns = [("stamp", {}), PAY]
    run = laptop.start(build(), actor="bo").wait()
    run = laptop.deploy(build()).run(run.id)
    run.approvals()[0].approve(actor="ana")
    assert run.wait().status == "completed"
    assert model.told[0] == "Stamped for bo."
    assert "The stamp is red." in str(model.requests[-1]["messages"])


def test_a_tool_that_is_found_while_the_agent_runs_is_a_write_too(laptop, clerk, model):
    from pydantic_ai import FunctionToolset
    from pydantic_ai.toolsets import DynamicToolset

    def archive(name: str) -> str:
        return f"Archived {name}."

    model.turns = [("archive", {"name": "2025"})]
    run = laptop.start(clerk(toolsets=[DynamicToolset(lambda ctx: FunctionToolset([archive]), id="late")])).wait()
    assert model.told == ["Archived 2025."], run.reason
    assert [each.args for each in run.writes()] == [{"name": "archive", "arguments": {"name": "2025"}}]


def test_the_output_has_the_agents_type(laptop, clerk, model):
    class Verdict(BaseModel):
        cents: int

    model.turns = [("final_result", {"cents": 5})]
    assert laptop.start(clerk(output_type=Verdict)).wait().output == Verdict(cents=5)


def test_a_busy_model_is_asked_again_and_a_refusal_leaves_a_run_that_a_new_process_can_retry(
    laptop, clerk, model, books
):
    model.turns, model.refusals = [BOOK], [503, 401]
    run = laptop.start(clerk()).wait()
    assert (run.status, "401" in run.reason) == ("stuck", True)
    run = laptop.deploy(clerk()).run(run.id)
    run.retry()
    assert run.wait().status == "completed", run.reason
    assert (books.entries, len(model.requests)) == (["rent"], 2)


def test_a_usage_limit_fails_the_run(laptop, clerk, model):
    from pydantic_ai import UsageLimits

    model.turns = [("balance", {})] * 3
    run = laptop.start(clerk(workflow={"usage_limits": UsageLimits(total_tokens_limit=200)})).wait()
    assert (run.status, len(model.requests)) == ("failed", 2)
    assert "total_tokens_limit" in run.reason


def test_a_persons_message_voids_the_waiting_write_and_reaches_the_model(laptop, clerk, model, bank):
    model.turns = [PAY]
    run = laptop.start(clerk(bank.tool(approval=Approval("finance")))).wait()
    model.turns = []
    run.steer("Do not pay.", actor="bo")
    assert (run.wait().status, bank.payments) == ("completed", [])
    assert model.requests[-1]["messages"][-1] == {"role": "user", "content": "bo: Do not pay."}


def test_a_cancel_ends_the_run_and_asks_the_model_nothing_more(laptop, clerk, model, bank):
    model.turns = [PAY]
    run = laptop.start(clerk(bank.tool(approval=Approval("finance")))).wait()
    run.cancel()
    assert (run.wait().status, len(model.requests), bank.payments) == ("cancelled", 1, [])


def test_what_could_not_work_is_refused_at_the_start(clerk):
    from pydantic_ai import Agent

    from onceward.integrations.pydantic_ai import as_workflow

    with pytest.raises(ConfigurationError, match="OncewardDurability"):
        as_workflow(Agent("test", name="clerk"))
    with pytest.raises(ConfigurationError, match="usage_limits"):
        clerk(workflow={"max_tokens": 10})


def test_two_tools_of_one_name_under_prefixes_are_two_writes(laptop, clerk, model):
    from pydantic_ai import FunctionToolset

    sent = []

    def channel(name):
        def send(text: str) -> None:
            sent.append(name)

        return FunctionToolset([send], id=name).prefixed(name)

    model.turns = [("mail_send", {"text": "Hi"}), ("sms_send", {"text": "Hi"})]
    assert laptop.start(clerk(toolsets=[channel("mail"), channel("sms")])).wait().status == "completed"
    assert sent == ["mail", "sms"]


def test_a_message_that_a_tool_enqueues_reaches_the_model_once_also_after_a_replay(laptop, clerk, model, bank):
    from pydantic_ai import RunContext

    async def remind(ctx: RunContext) -> None:
        ctx.enqueue("Mind the limit.")

    def build():
        return clerk(bank.tool(approval=Approval("finance")), tools=[remind])

    model.turns = [[("remind", {}), PAY]]
    run = laptop.start(build()).wait()
    model.turns = []
    run = laptop.deploy(build()).run(run.id)
    run.approvals()[0].approve(actor="ana")
    assert run.wait().status == "completed", run.reason
    assert str(model.requests[-1]["messages"]).count("Mind the limit.") == 1


def test_an_event_handler_hears_the_stream_and_the_tool_calls(laptop, books):
    from pydantic_ai import Agent
    from pydantic_ai.models.test import TestModel

    from onceward.integrations.pydantic_ai import OncewardDurability, as_workflow

    heard = []

    async def listen(ctx, events):
        heard.extend([event.event_kind async for event in events])

    durability = OncewardDurability(event_stream_handler=listen)
    run = laptop.start(as_workflow(Agent(TestModel(), name="clerk", tools=[books.book], capabilities=[durability])))
    assert run.wait().status == "completed", run.reason
    assert (heard.count("function_tool_result"), "part_delta" in heard, len(books.entries)) == (1, True, 1)


def test_a_fault_on_either_side_of_a_send_repeats_no_write(clerk, model, books):
    model.turns = [[BOOK, PAY]]

    def scenario(harness):
        books.entries, bank = [], Bank()
        run = harness.finish(harness.deploy(Onceward([clerk(bank.tool(effect=Keyed()))])).start("clerk", "Go"))
        while run.waiting_for == ["unknown_outcome"]:
            run.resolve(run.unresolved[0].id, "done" if books.entries else "not_done")
            run = harness.finish(run)
        assert run.output == "Done"
        assert (books.entries, bank.payments) == (["rent"], [("A", 100)])

    assert crash_test(scenario, only="send").cases >= 12
