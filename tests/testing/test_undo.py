"""`crash_test` on undo. The bank honours no key, so each send that is repeated shows in its books."""

import pytest

from onceward import NOT_DONE, Context, Keyed, Onceward, Reconciled, ToolError, tool, workflow
from onceward.testing import CrashTestError, crash_test
from tests.support.scale import scaled

pytestmark = [pytest.mark.slow, pytest.mark.timeout(scaled(180, full=900))]

ONLY = scaled("send", full=None)


def refunding(undo_effect=None):
    """The tool, and the bank's books."""
    books, keys = [], set()
    looked_up = Reconciled(lambda ctx, args: None if ctx.idempotency_key in keys else NOT_DONE)

    @tool(effect=undo_effect or looked_up)
    def reverse(ctx: Context, cents: int) -> None:
        """Reverse a refund."""
        keys.add(ctx.idempotency_key)
        books.append(-cents)

    @tool(effect=looked_up, identity=lambda ctx, args: args.cents, undo=reverse)
    def refund(ctx: Context, cents: int) -> None:
        """Refund."""
        keys.add(ctx.idempotency_key)
        books.append(cents)

    return refund, books


def correcting(undo_effect=None):
    def scenario(harness):
        refund, books = refunding(undo_effect)
        app = harness.deploy(Onceward(tools=[refund]))
        run = app.call(refund, {"cents": 9}, key="first").run
        run.undo(actor="ana")
        harness.finish(run)
        assert (app.call(refund, {"cents": 9}, key="second").repeated, books) == (False, [9, -9, 9])

    return scenario


def test_a_refund_that_a_person_undoes_can_be_made_again():
    assert crash_test(correcting(), only=ONLY).cases


def test_an_undo_that_ignores_its_key_is_named():
    with pytest.raises(CrashTestError) as caught:
        crash_test(correcting(Keyed()), only="crash send")
    assert [case.tools for case in caught.value.report.failures] == [("reverse",)]


def test_a_workflow_undoes_a_refund_makes_it_again_and_undoes_all_as_it_fails():
    def scenario(harness):
        refund, books = refunding()

        @workflow(tools=[refund], undo_on=["failed"], burst=1)
        async def corrects(flow):
            await flow.call(refund, 9)
            await flow.undo()
            await flow.call(refund, 9)
            await flow.call(refund, 5)
            raise ToolError("The order is void.")

        run = harness.finish(harness.deploy(Onceward([corrects])).start(corrects))
        assert (run.status, books) == ("failed", [9, -9, 9, 5, -5, -9])

    assert crash_test(scenario, only=ONLY).cases
