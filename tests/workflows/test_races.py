"""Concurrent code does the same whether or not its process restarts, and whenever it is cancelled."""

import asyncio
from contextlib import suppress
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onceward import Approval, Cancelled, Denied, Onceward, Read, tool, workflow
from onceward.testing import Harness
from onceward.workflows.hop import Workflows
from tests.support.bank import Bank
from tests.support.site import ROLES


def names(bank):
    return [name for name, _ in bank.payments]


def test_a_call_that_was_given_up_at_once_does_not_take_a_later_calls_record(deploy, bank):
    pay = bank.tool(repeatable=True)

    @workflow(tools=[pay])
    async def second_thoughts(flow):
        first = asyncio.create_task(flow.call(pay, "a"))
        await asyncio.sleep(0)
        first.cancel()
        await flow.call(pay, "a")
        await flow.receive("end")

    run = deploy(second_thoughts).start(second_thoughts).wait()
    (run := deploy(second_thoughts).run(run.id)).send("end")
    assert (run.wait().status, names(bank)) == ("completed", ["a"])


async def in_a_task_group(flow):
    async with asyncio.TaskGroup() as group:
        group.create_task(flow.receive("a"))
        await flow.receive("b")


async def on_a_queue(flow):
    async def feed():
        queue.put_nowait(await flow.receive("a"))

    queue, _ = asyncio.Queue(), asyncio.create_task(feed())
    await queue.get()


async def in_a_select_loop(flow):
    while True:
        await asyncio.wait([asyncio.create_task(flow.receive("a"))])


@pytest.mark.parametrize("waits", [in_a_task_group, on_a_queue, in_a_select_loop, lambda flow: asyncio.sleep(9e5)])
def test_a_cancel_reaches_the_code_wherever_it_waits(harness, deploy, bank, waits):
    pay = bank.tool()

    @workflow(tools=[pay])
    async def careful(flow):
        try:
            await waits(flow)
        except Cancelled:
            await asyncio.wait_for(flow.call(pay, "release"), 60)

    run = deploy(careful).start(careful)
    harness.advance(1)
    run.cancel()
    assert (run.wait().status, names(bank)) == ("cancelled", ["release"])


def test_handling_an_earlier_timeout_is_no_leave_to_go_on_after_a_cancel(deploy, bank):
    pay = bank.tool()

    @workflow(tools=[pay])
    async def stubborn(flow):
        try:
            await asyncio.wait_for(flow.receive("a"), 60)
        except TimeoutError:
            with suppress(Cancelled):
                await flow.receive("b")
            while True:
                with suppress(Cancelled):
                    await flow.call(pay, "a")

    (run := deploy(stubborn).start(stubborn).wait()).cancel()
    assert (run.wait().status, bank.payments) == ("cancelled", [])


def test_a_denial_in_a_task_group_fails_the_run(deploy, bank):
    pay = bank.tool(approval=Approval("finance"))

    @workflow(tools=[pay])
    async def grouped(flow):
        await flow.sleep(timedelta(days=-1))
        async with asyncio.TaskGroup() as group:
            group.create_task(flow.call(pay, "a"))

    (run := deploy(grouped).start(grouped).wait()).approvals()[0].deny(actor="ana")
    assert (run.wait().status, run.reason) == ("failed", "pay: Not run. Denied by ana.")


def test_workers_that_take_turns_each_run_the_code_once(harness, deploy):
    passes, echo = [], tool(lambda n: n, name="echo", effect=Read())

    @workflow(tools=[echo])
    async def many(flow):
        for number in range(20):
            passes.append(await flow.call(echo, number))

    app, workers = deploy(many), [Workflows(), Workflows()]

    def swap(_):
        workers.reverse()
        app._services.steps.workflows = workers[0]

    harness._driver.after_step = swap
    assert (app.start(many).wait().status, max(map(passes.count, passes))) == ("completed", 2)


def play(events, *, restarts):
    """Three branches that race signals against timers, and pay under fresh ids."""
    bank, heard = Bank(), {}
    pay = bank.tool(approval=Approval("finance", when=lambda ctx, args: args.cents % 2), repeatable=True)
    echo = tool(lambda n: n, name="echo", effect=Read())

    @workflow(tools=[pay, echo])
    async def busy(flow):
        async def branch(name):
            while True:
                waits = [asyncio.create_task(flow.receive(each)) for each in (name, "any")]
                done, rest = await asyncio.wait(waits, timeout=5400, return_when=asyncio.FIRST_COMPLETED)
                for each in rest:
                    each.cancel()
                for each in done:
                    heard[value := await flow.call(echo, each.result())] = name
                    with suppress(Denied):
                        await flow.call(pay, f"{name} {flow.uuid()}", value)

        try:
            await asyncio.gather(*map(branch, "ab"))
        finally:
            await flow.call(pay, "end", 0)

    with Harness() as harness:
        app = harness.deploy(declared := Onceward([busy], roles=ROLES))
        run = app.start(busy)
        harness.advance(60)
        for number, event in enumerate([*events, *["approve"] * len(events), "cancel"], 1):
            run = (app := harness.deploy(declared) if restarts else app).run(run.id)
            if event in ("approve", "deny"):
                for request in run.approvals():
                    getattr(request, event)(actor="ana")
            elif event == "cancel":
                run.cancel()
            else:
                for offset, name in enumerate(event.split()):
                    run.send(name, 10 * number + offset)
            harness.advance(3600)
        assert run.status == "cancelled", run.reason
    return [(name.split()[0], cents) for name, cents in bank.payments], heard


@pytest.mark.slow
@settings(max_examples=12)
@given(st.lists(st.sampled_from(["a", "b", "any", "a any", "any b a", "approve", "deny"]), min_size=2, max_size=5))
def test_restarts_change_nothing_and_no_signal_is_lost(events):
    payments, heard = play(events, restarts=False)
    assert play(events, restarts=True) == (payments, heard)
    assert payments[-1] == ("end", 0)
    own = [
        10 * n + i for n, event in enumerate(events, 1) for i, name in enumerate(event.split()) if name in ("a", "b")
    ]
    assert set(own) <= heard.keys()
