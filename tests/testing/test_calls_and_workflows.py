"""`crash_test` on outside calls, workflows and `Transactional` tools."""

import asyncio
import logging
import time
import uuid
from datetime import UTC, date, datetime

import pytest
from sqlalchemy import create_engine, text

from onceward import Approval, Context, Keyed, Onceward, Read, Reconciled, Transactional, tool, workflow
from onceward.testing import CrashTestError, crash_test
from tests.support.bank import Bank
from tests.support.scale import scaled
from tests.support.site import ROLES

pytestmark = [pytest.mark.slow, pytest.mark.timeout(scaled(180, full=900))]

ONLY = scaled("send", full=None)


@tool(effect=Read())
def price(item: str) -> int:
    """Look up a price."""
    return len(item)


def keyless_bank():
    bank = Bank()
    bank.honours_keys = False
    return bank


def failures(scenario, **options):
    with pytest.raises(CrashTestError) as caught:
        crash_test(scenario, **options)
    return caught.value.report.failures


def calling(effect, **options):
    def scenario(harness):
        bank = keyless_bank()
        app = harness.deploy(Onceward(tools=[bank.tool(effect=effect(bank), **options)], roles=ROLES))
        harness.finish(app.call("pay", {"invoice": "A"}, key="A").run)
        result = app.call("pay", {"invoice": "A"}, key="A")
        assert (result.status, result.value, bank.payments) == ("done", {"receipt": 1}, [("A", 100)])

    return scenario


@pytest.mark.parametrize("effect", [lambda bank: Reconciled(bank.look_up), lambda bank: None], ids=["found", "person"])
def test_an_outside_call_that_is_retried_under_its_key_pays_once(effect):
    assert crash_test(calling(effect, approval=Approval("finance")), only=ONLY).cases


def test_an_outside_call_to_a_tool_that_ignores_its_key_is_named():
    (case,) = failures(calling(lambda bank: Keyed()), only="crash send")
    assert (case.tools, "claims Keyed" in case.problem) == (("pay",), True)


def test_an_async_scenario_can_await_its_calls():
    async def scenario(harness):
        bank = Bank()
        app = harness.deploy(Onceward(tools=[bank.tool(effect=Keyed())]))
        results = await asyncio.gather(*(app.acall("pay", {"invoice": "A"}, key="A") for _ in range(3)))
        assert ([each.status for each in results], len(bank.payments)) == (["done"] * 3, 1)

    assert crash_test(scenario, only="crash send").cases == 2


@pytest.mark.parametrize("burst", [0, 1])
def test_a_workflow_with_signals_ids_and_branches_passes_every_case(burst):
    def scenario(harness):
        bank = keyless_bank()
        pay = bank.tool(effect=Reconciled(bank.look_up))

        @workflow(tools=[price, pay], burst=burst)
        async def buys(flow) -> list[str]:
            async def buy():
                item = await flow.receive("item")
                invoice = f"{item} {flow.uuid()} {flow.now()}"
                await flow.call(pay, invoice, await flow.call(price, item))
                return invoice

            return await asyncio.gather(buy(), buy())

        run = harness.deploy(Onceward([buys])).start(buys)
        run.send("item", "ink", key="1")
        run.wait().send("item", "ink", key="1")
        run.send("item", "paper", key="2")
        run.wait()
        assert bank.payments == list(zip(run.output, [3, 5], strict=True))

    assert crash_test(scenario, only=ONLY).boundaries > 40


def test_the_clean_up_after_a_cancel_is_done_once():
    def scenario(harness):
        bank = keyless_bank()
        pay = bank.tool(effect=Reconciled(bank.look_up))

        @workflow(tools=[pay], burst=1)
        async def rents(flow):
            try:
                await flow.receive("returned")
            finally:
                await flow.call(pay, "fee")

        run = harness.deploy(Onceward([rents])).start(rents).wait()
        run.cancel()
        assert (run.wait().status, bank.payments) == ("cancelled", [("fee", 100)])

    assert crash_test(scenario, only=ONLY).cases


def paying(invoice, starts=None):
    def scenario(harness):
        pay = Bank().tool(effect=Keyed())

        @workflow(tools=[pay])
        async def pays(flow):
            if starts is not None:
                starts.append(flow.run_id)
            await flow.call(pay, str(invoice(flow)))

        harness.deploy(Onceward([pays])).start(pays).wait()

    return scenario


@pytest.mark.parametrize("fault", ["crash", "stale"])
def test_the_worker_that_takes_over_runs_the_workflow_from_its_start(fault):
    starts = []
    crash_test(paying(lambda flow: flow.uuid(), starts), only=f"{fault} send")
    without_fault, *with_fault = (starts.count(run) for run in dict.fromkeys(starts))
    assert (without_fault, with_fault) == (1, [2, 2])


def test_a_workflow_that_makes_its_own_id_is_told_to_use_the_flows():
    found = failures(paying(lambda flow: uuid.uuid4()), only="crash send")
    assert all("pays #1 is stuck" in case.problem and "flow.uuid()" in case.problem for case in found)


@pytest.mark.parametrize(
    "clock",
    [lambda flow: datetime.now(UTC), lambda flow: date.today(), lambda flow: time.time() // 3600],  # noqa: DTZ011
    ids=["now", "today", "hour"],
)
def test_a_workflow_that_reads_the_real_clock_is_caught_however_coarse_the_reading(clock):
    with pytest.raises(AssertionError, match=r"calls .* at .*test_calls_and_workflows.py:\d+, .* Use flow.now\(\)"):
        crash_test(paying(clock))


def test_a_library_that_a_workflow_calls_may_read_the_clock():
    assert crash_test(paying(lambda flow: logging.getLogger("shop").warning("Paying.")), only="crash@1").cases == 1


def noting(*, also_mails):
    def scenario(harness):
        engine, mails = create_engine(f"sqlite:///{harness.home}/shop.db"), []
        with engine.begin() as connection:
            connection.execute(text("CREATE TABLE notes (ticket TEXT)"))

        @tool(effect=Transactional(engine))
        def note(ctx: Context) -> None:
            """Note a ticket."""
            ctx.transaction.execute(text("INSERT INTO notes VALUES ('T-1')"))
            mails.append("Noted")

        assert harness.deploy(Onceward(tools=[note])).call("note", key="T-1").status == "done"
        with engine.connect() as connection:
            assert connection.scalar(text("SELECT count(*) FROM notes")) == 1
        engine.dispose()
        assert not also_mails or len(mails) == 1

    return scenario


def test_a_transactional_row_is_written_once_with_no_person():
    assert crash_test(noting(also_mails=False), only=ONLY).cases


def test_a_transactional_tool_with_an_effect_outside_its_transaction_is_named():
    (case,) = failures(noting(also_mails=True), only="stale send")
    assert "'note'" in case.problem
    assert "Does it write only on ctx.transaction?" in case.problem
