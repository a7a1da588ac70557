import pytest

from onceward import Onceward
from onceward.models import FunctionModel, Model, reply
from onceward.testing import Harness, crash_test

from .lost_parcel import lost_parcel
from .shop import open_shop


class Service:
    """The workflow on a harness, with a shop and a bank of its own."""

    def __init__(self, harness: Harness, **models: Model) -> None:
        self.shop = open_shop(harness.home)
        self.app = harness.deploy(Onceward([lost_parcel], roles={"finance": ["ana"]}), deps=self.shop, models=models)

    @property
    def paid(self) -> list[int]:
        return [transfer.cents for transfer in self.shop.bank.transfers()]

    @property
    def notes(self) -> list[str]:
        return self.shop.notes_on("A-2")


def test_a_small_refund_is_paid_at_once_and_stands_after_three_days(harness: Harness) -> None:
    service = Service(harness)
    run = service.app.start("lost_parcel", "A-1").wait()
    assert (run.waiting_for, service.paid) == (["signal"], [40_00])

    harness.advance("3d")
    assert (run.output, service.paid) == ("refunded", [40_00])


def test_a_large_refund_that_finance_denies_is_not_paid(harness: Harness) -> None:
    service = Service(harness)
    run = harness.finish(service.app.start("lost_parcel", "A-2"), approve=False)
    assert (run.output, service.paid, service.notes) == ("declined", [], ["The refund was not approved."])


def test_a_reply_that_comes_before_the_approval_is_kept_and_withdraws_nothing(harness: Harness) -> None:
    service = Service(harness)
    run = service.app.start("lost_parcel", "A-2").wait()
    (request,) = run.approvals()
    run.send("reply", {"parcel_arrived": False})
    request.approve(actor="ana")
    assert (run.wait().output, service.paid) == ("refunded", [900_00])


def test_an_unknown_order_fails_with_the_reason(harness: Harness) -> None:
    run = Service(harness).app.start("lost_parcel", "Z-9").wait()
    assert (run.status, run.reason) == ("failed", "find_order: There is no order Z-9.")


def test_with_no_model_a_receipt_sends_even_a_small_refund_to_finance(harness: Harness) -> None:
    service = Service(harness)
    (request,) = service.app.start("lost_parcel", "A-1", files={"receipt.pdf": b"%PDF"}).wait().approvals()
    assert (request.args["doubt"], service.paid) == ("No model is set to read the receipt.", [])


@pytest.mark.parametrize(
    ("order", "answer", "paid"),
    [
        ("A-1", '{"doubt": null}', [40_00]),
        ("A-1", '{"doubt": "The total is $4."}', []),
        ("A-1", "Not a verdict", []),
        ("A-2", '{"doubt": null}', []),
    ],
)
def test_the_model_can_add_an_approval_and_never_remove_one(
    harness: Harness, order: str, answer: str, paid: list[int]
) -> None:
    service = Service(harness, check_receipt=FunctionModel(lambda turn: reply(answer)))
    run = service.app.start("lost_parcel", order, files={"receipt.pdf": b"%PDF"}).wait()
    assert (service.paid, run.waiting_for) == (paid, ["signal" if paid else "approval"])


@pytest.mark.slow
def test_the_refund_its_reversal_and_each_note_happen_once_though_a_worker_dies_or_freezes() -> None:
    def scenario(harness: Harness) -> None:
        service = Service(harness)
        run = harness.finish(service.app.start("lost_parcel", "A-2"))
        run.send("reply", {"parcel_arrived": True})
        assert (run.wait().output, service.paid, len(service.notes)) == ("reversed", [900_00, -900_00], 2)

    crash_test(scenario, only="send")  # Without `only`, at every commit and event too.
