import asyncio
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from functions.payables import members, payables
from onceward import Expired, Flow, Keyed, Onceward, tool, workflow
from steps.payables.folders import invoices_in
from tests.replay.desks import app_of, assert_same, changes, played

ROOT = Path(__file__).parents[2]


def test_a_workflow_gets_its_recorded_time_ids_and_signals(shop, harness):
    def app(*, looks_first):
        order, mail = shop.order(), shop.mail()

        @workflow(tools=[mail])
        async def part(flow: Flow) -> None:
            await flow.call(mail, f"{flow.run_id} {flow.uuid()}")

        @workflow(tools=[order, mail, part])
        async def desk(flow: Flow) -> str:
            if looks_first:
                await flow.call(order, "A-1")
            await flow.call(mail, f"{flow.run_id} {flow.uuid()} {flow.now()}")
            said = await flow.receive("reply")
            await flow.sleep("2d")
            await flow.call(part)
            await flow.call(mail, f"{said} {flow.uuid()} {flow.now()} {[each.text for each in flow.messages()]}")
            return str(flow.now())

        return app_of(desk)

    run = harness.deploy(app(looks_first=True)).start("desk").wait()
    run.send("reply", "Thanks")
    harness.advance("1d")
    run.steer("Hurry")
    harness.advance("2d")

    assert "Hurry" in assert_same(app(looks_first=True), run).writes[1].after["text"]
    assert_same(app(looks_first=False), run)
    assert played(app(looks_first=True), run.fork(hop=4).wait()).verdict == "same"


@pytest.mark.parametrize(("then", "now"), [("1d", "3d"), ("3d", "1d")])
def test_a_changed_timeout_is_held_against_the_time_at_which_the_signal_came(harness, then, now):
    def app(timeout):
        @workflow
        async def desk(flow: Flow) -> str:
            try:
                return await flow.receive("reply", timeout=timeout)
            except Expired:
                return "silence"
            finally:
                await flow.sleep("5d")

        return app_of(desk)

    run = harness.deploy(app(then)).start("desk").wait()
    harness.advance("2d")
    run.send("reply", "Thanks")
    harness.advance("6d")

    assert_same(app(then), run)
    assert played(app(now), run).after.output == {"1d": "silence", "3d": "Thanks"}[now]


@pytest.mark.parametrize("approved", [True, False])
def test_a_race_between_an_approval_and_a_timer_ends_as_it_did(shop, harness, approved):
    refund, mail = shop.refund(above=0), shop.mail()

    @workflow(tools=[refund, mail])
    async def desk(flow: Flow) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(3600):
                await flow.call(refund, "A-1", 5)
                return
        await flow.call(mail, "Sorry")

    run = harness.deploy(app := app_of(desk)).start("desk")
    harness.advance(0)
    if approved:
        run.approvals()[0].approve(actor="ana")
    harness.advance("2h")

    assert len(assert_same(app, run).writes) == (1 if approved else 2)


@pytest.mark.parametrize("how", ["cancel", "deadline", "all", "one"])
def test_undo_and_clean_up_are_played_without_running(shop, harness, how):
    @tool(effect=Keyed())
    def reverse(number: str, result: dict) -> None:
        """Take a refund back."""
        shop.ran.append("reverse")

    def app(undo):
        refund, mail = shop.refund(undo=undo), shop.mail()

        @workflow(tools=[refund, mail], undo_on=["cancelled", "timed_out"], deadline="1d")
        async def desk(flow: Flow) -> None:
            try:
                await flow.call(refund, "A-1", 5)
                await flow.call(refund, "B-2", 5)
                await flow.receive("go")
            finally:
                await flow.call(mail, "Closed")

        return app_of(desk)

    run = harness.deploy(app(reverse)).start("desk").wait()
    if how in ("all", "one"):
        run.send("go")
        run.wait().undo(next(x.id for x in run.writes() if x.tool == "refund") if how == "one" else None)
    elif how == "cancel":
        run.cancel()
    harness.advance("2d")
    ran = shop.ran.copy()

    assert changes(assert_same(app(reverse), run)).count(("same", "reverse")) == (1 if how == "one" else 2)
    assert ("dropped", "reverse") in changes(played(app(None), run))
    assert shop.ran == ran


@pytest.mark.slow
def test_a_workflow_that_never_ends_is_given_up_on(harness):
    def app(forever):
        @workflow
        async def desk(flow: Flow) -> None:
            while forever:
                await flow.sleep("1d")

        return app_of(desk)

    result = played(app(True), harness.deploy(app(False)).start("desk").wait())

    assert result.verdict == "incomplete"
    assert "had not ended after" in result.reason


def test_a_bug_in_a_workflow_is_a_difference_that_names_it(harness):
    def app(divisor):
        @workflow
        async def desk(flow: Flow) -> float:
            return 1 / divisor

        return app_of(desk)

    result = played(app(0), harness.deploy(app(1)).start("desk").wait())

    assert result.verdict == "different"
    assert "status: completed -> stuck. The workflow raised ZeroDivisionError" in str(result)


def test_an_outside_call_is_held_to_todays_rules(shop, harness):
    app = app_of(tools=[shop.refund()])
    run = harness.deploy(app).call("refund", {"number": "A-1", "cents": 5}, key="1").run

    assert assert_same(app, run).after.output == {"id": "re_A-1", "cents": 5}
    assert changes(played(app_of(tools=[shop.refund(above=0)]), run)) == [("approval", "refund")]


@pytest.mark.slow
def test_the_shipped_payables_batch_is_the_same_and_leaves_the_erp_alone(harness, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples/erp", erp := tmp_path / "erp")
    monkeypatch.setenv("ONCEWARD_PAYABLES_ERP", str(erp))
    monkeypatch.setenv("ONCEWARD_PAYABLES_APPROVERS", "ana")
    app = Onceward([payables], roles=members)
    run = harness.deploy(app).start("payables", "inbox", files=invoices_in(ROOT / "examples/invoices"), actor="zoe")

    assert any(each.approval for each in assert_same(app, run.wait()).writes)

    harness.finish(run, approve=lambda request: request.tool == "erp.post_bill" and "08" not in str(request.args))
    books = {path: path.read_bytes() for path in erp.rglob("*") if path.is_file()}
    result = assert_same(app, run)

    assert result.after.status == "completed"
    assert {each.outcome_before for each in result.writes} == {"done", "denied"}
    assert {path: path.read_bytes() for path in erp.rglob("*") if path.is_file()} == books
