import asyncio

import pytest
from pydantic import BaseModel

from onceward import (
    Agent,
    Approval,
    Cancelled,
    ConfigurationError,
    ConflictError,
    Context,
    Denied,
    Expired,
    Failed,
    Flow,
    Keyed,
    Read,
    ToolError,
    Voided,
    tool,
    workflow,
)
from onceward.models import FunctionModel, reply
from tests.support.bank import Gate


class Order(BaseModel):
    ticket: str
    cents: int


@tool(effect=Read())
async def find_order(ctx: Context, ticket: str) -> Order:
    return Order(ticket=ticket, cents=900)


@workflow(tools=[find_order])
async def price(flow: Flow, ticket: str) -> Order:
    return await flow.call(find_order, ticket)


def test_a_workflow_reads_pays_waits_and_outlives_its_process(site, bank):
    pay = bank.tool(approval=Approval("finance"))

    @workflow(tools=[find_order, pay])
    async def settle(flow: Flow, ticket: str) -> str:
        order = await flow.call(find_order, ticket=ticket)
        receipt = await flow.call(pay, invoice=order.ticket, cents=order.cents)
        return f"{receipt['receipt']} {await flow.receive('reply', timeout='3d')}"

    run = site.start(settle, "T-1").wait(30)
    assert (run.waiting_for, bank.payments) == (["approval"], [])
    run = site.deploy(settle).run(run.id)
    run.approvals()[0].approve(actor="ana")
    assert run.wait(30).waiting_for == ["signal"]
    run = site.deploy(settle).run(run.id)
    run.send("reply", "Thanks")
    assert (run.wait(30).output, bank.payments) == ("1 Thanks", [("T-1", 900)])


def test_the_code_runs_once_while_its_process_lives(deploy):
    passes = []

    @workflow(tools=[find_order])
    async def many(flow):
        for number in range(120):  # More than a segment.
            passes.append(number)
            await flow.call(find_order, str(number))

    assert (deploy(many).start(many).wait().status, passes) == ("completed", list(range(120)))


def test_calls_that_are_gathered_run_in_one_hop(deploy):
    @workflow(tools=[find_order])
    async def several(flow):
        return [each.ticket for each in await asyncio.gather(*(flow.call(find_order, name) for name in "abc"))]

    run = deploy(several).start(several).wait()
    assert (run.output, run.describe()["hops"]) == (["a", "b", "c"], 3)


def test_one_branch_that_waits_holds_up_no_other(deploy, bank):
    pay = bank.tool(approval=Approval("finance", when=lambda ctx, args: args.invoice == "a1"))

    @workflow(tools=[pay])
    async def both(flow):
        async def branch(name):
            for number in "12":
                await flow.call(pay, name + number)

        async with asyncio.TaskGroup() as group:
            for name in "ab":
                group.create_task(branch(name))

    run = deploy(both).start(both).wait()
    assert [name for name, _ in bank.payments] == ["b1", "b2"]
    run = deploy(both).run(run.id)
    run.approvals()[0].approve(actor="ana")
    assert (run.wait().status, [name for name, _ in bank.payments]) == ("completed", ["b1", "b2", "a1", "a2"])


def test_it_calls_agents_and_other_workflows_as_children(deploy):
    shouter = Agent("shouter", model=FunctionModel(lambda turn: reply(output=turn.input.upper())), input=str)

    @workflow(tools=[price, shouter])
    async def parent(flow):
        order = await flow.call(price, ticket="t")
        return await flow.run(shouter, order.ticket)

    run = deploy(parent).start(parent).wait()
    assert (run.output, [each.agent for each in run.children()].count("price")) == ("T", 1)


def test_each_way_of_not_being_done_is_an_exception_of_its_own(harness, deploy, bank):
    pay = bank.tool(approval=Approval("finance", expires="1h", when=lambda ctx, args: args.invoice != "a"))
    bank.before = [ToolError("No such invoice.")]

    @workflow(tools=[pay])
    async def tries(flow):
        seen = []
        for invoice, kind in zip("abcd", (Failed, Denied, Expired, Voided), strict=True):
            with pytest.raises(kind) as raised:
                await flow.call(pay, invoice)
            seen.append(raised.value.result.status)
        return seen, [(each.actor, each.text) for each in flow.messages()], flow.messages()

    run = deploy(tries).start(tries).wait()
    run.approvals()[0].deny(actor="ana")
    harness.advance("61m")
    run.steer("Stop", actor="bo")
    assert run.wait().output == [["failed", "denied", "expired", "not_run"], [["bo", "Stop"]], []]


def test_an_error_that_is_not_caught_fails_the_run_and_withdraws_its_other_calls(deploy, bank):
    pay = bank.tool(approval=Approval("finance"))

    @workflow(tools=[pay])
    async def both(flow):
        await asyncio.gather(flow.call(pay, "a"), flow.call(pay, "b"))

    run = deploy(both).start(both).wait()
    run.approvals()[0].deny(actor="ana", reason="No")
    assert (run.wait().status, run.reason, run.approvals()) == ("failed", "pay: Not run. Denied by ana: No", [])


def test_a_bug_leaves_the_run_stuck_until_it_is_mended(deploy, bank):
    pay = bank.tool()

    def version(divisor):
        @workflow(name="w", tools=[pay])
        async def code(flow):
            await flow.call(pay, "a")
            return 1 // divisor

        return code

    run = deploy(version(0)).start("w").wait()
    assert (run.status, "ZeroDivisionError" in run.reason) == ("stuck", True)
    (run := deploy(version(1)).run(run.id)).retry()
    assert (run.wait().output, len(bank.payments)) == (1, 1)


def test_attempt_tells_the_arguments_as_they_were_approved(deploy, bank):
    pay = bank.tool(approval=Approval("finance"))

    @workflow(tools=[pay])
    async def edited(flow):
        return (await flow.attempt(pay, "a", cents=500)).args

    run = deploy(edited).start(edited).wait()
    run.approvals()[0].approve(actor="ana", args={"invoice": "a", "cents": 400})
    assert run.wait().output == {"invoice": "a", "cents": 400}


def test_the_time_and_ids_are_the_same_after_a_restart_and_no_message_ends_a_sleep(harness, deploy, bank):
    pay = bank.tool()

    @workflow(tools=[pay])
    async def timed(flow):
        began, ids = flow.now(), [flow.uuid(), flow.uuid()]
        await flow.call(pay, f"{began} {ids}")
        await flow.sleep("3d")
        return (flow.now() - began).days, len({*ids, flow.uuid()})

    run = deploy(timed).start(timed)
    harness.advance("1d")
    (run := deploy(timed).run(run.id)).steer("Any news?")
    assert (run.wait().output, len(bank.payments)) == ([3, 3], 1)


def test_asyncios_own_sleep_and_timeout_are_recorded_waits(harness, deploy):
    @workflow
    async def patient(flow):
        await asyncio.sleep(3600)
        try:
            async with asyncio.timeout(7200):
                return await flow.ask("Which account?")
        except TimeoutError:
            return "Nobody answered"

    run = deploy(patient).start(patient)
    harness.advance("2h")
    run = deploy(patient).run(run.id)
    assert len(run.questions()) == 1
    harness.advance("61m")
    assert (run.output, run.questions()) == ("Nobody answered", [])


def test_a_race_has_the_same_winner_in_a_replay(deploy, bank):
    pay = bank.tool()

    @workflow(tools=[pay])
    async def race(flow):
        for winner in asyncio.as_completed([asyncio.create_task(flow.receive(name)) for name in "ab"]):
            await flow.call(pay, f"{len(order)} {await winner}")
            order.append(1)
        await flow.receive("end")

    order = []
    run = deploy(race).start(race).wait()
    run.send("b", "b")
    run.send("a", "a")
    run.wait()
    order = []
    (run := deploy(race).run(run.id)).send("end")
    assert (run.wait().status, [name for name, _ in bank.payments]) == ("completed", ["0 b", "1 a"])


@pytest.mark.parametrize("restarts", [False, True])
def test_a_cancel_is_an_exception_after_which_only_the_clean_up_may_call(deploy, bank, restarts):
    pay = bank.tool(approval=Approval("finance", when=lambda ctx, args: args.invoice == "release"))
    seen = []

    @workflow(tools=[pay])
    async def careful(flow):
        await flow.call(pay, "reserve")
        try:
            await flow.receive("go")
        except Cancelled as stop:
            seen.append(str(stop))
            await asyncio.gather(flow.call(pay, "release"), flow.call(pay, "tell"))
        await flow.call(pay, "carry on")

    run = deploy(careful).start(careful).wait()
    for _ in range(2):  # The second must not stop the clean-up.
        (run := deploy(careful).run(run.id) if restarts else run).cancel(reason="Enough")
        assert run.wait().waiting_for == ["approval"]
    (run := deploy(careful).run(run.id) if restarts else run).approvals()[0].approve(actor="ana")
    assert (run.wait().status, seen[0]) == ("cancelled", "The run was cancelled. Enough")
    assert [name for name, _ in bank.payments] == ["reserve", "tell", "release"]


def test_code_that_swallows_every_error_sends_nothing_after_a_cancel(deploy, bank):
    pay = bank.tool(approval=Approval("finance", when=lambda ctx, args: args.invoice == "a"))

    @workflow(tools=[pay])
    async def stubborn(flow):
        for name in "abc":
            await asyncio.gather(flow.call(pay, name), return_exceptions=True)

    (run := deploy(stubborn).start(stubborn).wait()).cancel()
    assert (run.wait().status, bank.payments) == ("cancelled", [])


def test_a_deadline_runs_the_finally_block_even_in_asyncios_sleep(harness, deploy, bank):
    pay = bank.tool()

    @workflow(tools=[pay], deadline="1h")
    async def late(flow):
        try:
            await asyncio.sleep(86400)
        finally:
            await flow.call(pay, "release")

    run = deploy(late).start(late)
    harness.advance("2h")
    assert (run.status, bank.payments) == ("timed_out", [("release", 100)])


def test_a_write_that_is_out_when_the_cancel_comes_gets_its_result(laptop, bank):
    pay, bank.after = bank.tool(effect=Keyed()), [gate := Gate()]

    @workflow(tools=[pay])
    async def busy(flow):
        try:
            await flow.call(pay, "a")
        finally:
            await flow.call(pay, "release")

    run = laptop.start(busy)
    gate.wait()
    run.cancel()
    gate.open()
    assert run.wait(30).status == "cancelled"
    assert [(each.args["invoice"], each.outcome) for each in run.writes()] == [("a", "done"), ("release", "done")]


def test_a_cancel_ends_a_run_whose_code_is_broken(deploy):
    @workflow
    async def broken(flow):
        await flow.sleep(1)
        raise KeyError("x")

    (run := deploy(broken).start(broken).wait()).cancel()
    assert run.wait().status == "cancelled"


@pytest.mark.parametrize(
    ("work", "cause"),
    [
        (lambda flow: asyncio.to_thread(print), "Put that in a tool"),
        (lambda flow: asyncio.Event().wait(), "waits for something that no flow.call"),
        (lambda flow: flow.call(find_order, "a"), "does not list"),
        (lambda flow: next(iter(asyncio.as_completed([flow.sleep(1)]))), "Give it tasks"),
        (lambda flow: asyncio.sleep(1e10), "not a duration of up to 100 years"),
        (lambda flow: flow.sleep("soon"), "flow.sleep's duration"),
    ],
)
def test_what_a_workflow_cannot_do_is_named(deploy, work, cause):
    @workflow
    async def odd(flow):
        await work(flow)

    assert cause in deploy(odd).start(odd).wait().reason


@pytest.mark.parametrize("function", [lambda flow: None, asyncio.wait_for.__call__, asyncio.start_server])
def test_a_workflow_is_async_and_takes_at_most_one_input(function):
    with pytest.raises(ConfigurationError, match="must be `async def`"):
        workflow(name="w")(function)


def test_a_finished_workflow_takes_no_message_and_forks_only_from_before_its_end(deploy, bank):
    pay = bank.tool()

    @workflow(tools=[pay])
    async def once(flow):
        return await flow.call(pay, flow.run_id)

    run = deploy(once).start(once).wait()
    for act in (lambda: run.steer("Again"), run.fork):
        with pytest.raises(ConflictError):
            act()
    assert [run.fork(hop=hop).wait().output for hop in (0, 1, 2)] == [{"receipt": 1}] * 3
    assert len(bank.payments) == 1


def test_a_run_can_be_awaited(laptop):
    async def main():
        return (await laptop.start(price, "T")).output

    assert asyncio.run(main()) == Order(ticket="T", cents=900)
