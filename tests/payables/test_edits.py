"""An edited bill must add up, and is reported as edited."""

import pytest

from connectors.erp import Booking, PostedBill
from onceward import InvalidInputError
from steps.payables import settings, xero
from tests.payables.documents import Document
from tests.payables.office import bill, confirm, held, outcomes
from tests.payables.test_holds import SCAN, VALUES


def edit(run, **values):
    (request,) = run.approvals()
    request.approve(actor="ana", args={"bill": values} if values else None)
    confirm(run.wait(timeout=60))


def approve_to_the_end(run):
    for _ in range(3):
        if run.approvals():
            edit(run)


@pytest.mark.parametrize(
    ("values", "fault"),
    [
        ({"payable": "12000"}, "It asks for 12000.00, but its total less prepayments is 1200.00."),
        ({"payable": "120"}, "It asks for 120.00"),
        ({"total": "12000", "payable": "12000"}, "Its tax of 11000.00 is over 30%"),
        ({"total": "900", "payable": "900"}, "less than its net amount"),
        ({"net": "1100"}, "Its lines, allowances and charges come to 1000.00"),
        ({"payable": "12000", "order_reference": "PO-1"}, "It asks for 12000.00"),
    ],
)
def test_an_edit_that_does_not_add_up_cannot_be_approved(start, office, values, fault):
    office.receive(a=Document(order="PO-9").ubl())
    run = start()

    edit(run, **values)
    with pytest.raises(InvalidInputError, match=fault):
        edit(run)

    assert fault in held(run)["a.xml"].preview["held because"]
    held(run)["a.xml"].deny(actor="ana")
    assert (outcomes(run.wait(timeout=60)), office.posted()) == ({"a.xml": "denied"}, [])


def test_an_edit_that_is_corrected_is_posted_and_the_report_says_what_changed(start, office):
    office.receive(a=Document(order="PO-9", prepaid="200.00").ubl())
    run = start()
    edit(run, total="1190", payable="1190", order_reference="PO-1")
    assert "less prepayments is 990.00" in held(run)["a.xml"].preview["held because"]

    edit(run, payable="990")
    approve_to_the_end(run)

    (row,) = run.output["files"]
    assert (row["outcome"], row["payable"]) == ("posted", "990.00")
    assert "It was edited: total from 1200.00 to 1190.00; payable from 1000.00 to 990.00; order ref" in row["note"]


def test_a_credit_note_is_edited_with_its_signs(start, office):
    office.receive(a=Document(code="381", prepaid="200.00").ubl())
    run = start()

    edit(run, total="-1190", payable="-990")
    approve_to_the_end(run)

    assert [(row["outcome"], row["payable"]) for row in run.output["files"]] == [("posted", "-990.00")]


def test_an_edit_of_a_keyed_bill_is_checked_against_what_was_keyed(start, office):
    (office.inbox / "a.pdf").write_bytes(SCAN)
    run = start()
    edit(run, **VALUES | {"order_reference": "PO-9", "prepaid": "200.00", "payable": "1000.00"})
    assert "Unknown order" in held(run)["a.pdf"].preview["held because"]

    edit(run, payable="100.00")

    assert "less prepayments is 1000.00" in held(run)["a.pdf"].preview["held because"]


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"payable": "1200.03"}, "Rounding"),
        ({"payable": "1000"}, "Prepayments and other deductions"),
        ({"payable": "120000"}, "Unexplained difference"),
        ({"payable": "1199.50", "doubts": ["It asks for 1199.50, but its total"]}, "Unexplained difference"),
    ],
)
def test_the_export_calls_a_gap_rounding_only_if_it_is(changes, name):
    booking = Booking(supplier=None, order=None, account=None, holds=())

    ((_, gap),) = xero.sheets([PostedBill(id="B-1", key="", bill=bill(**changes), booking=booking)], settings.xero())

    assert gap["Description"].startswith(name)
