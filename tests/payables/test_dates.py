"""Ambiguous dates, due dates and payment terms."""

from datetime import date

import pytest

from steps.payables.formats import check_proposal, read_data
from steps.payables.invoice import Proposal
from tests.payables.documents import Document
from tests.payables.office import confirm, held
from tests.payables.printing import ENGLISH, printed
from tests.payables.test_outputs import rows

PAGE = """
Seller | | | INVOICE
Tern Tools Inc. | | | Invoice no: | 88
{address} | | | Date: | {day}



Bill to:
Example Observatory Ltd
{buyer}


{more}


| | | Subtotal | 100.00
| | | Total | {currency} 100.00
"""
OHIO, LEEDS = "Akron, OH 44301", "Leeds LS1 4AP"


def read(day="2026-03-04", address="", buyer="", more="", currency="USD"):
    page = PAGE.format(day=day, address=address, buyer=buyer, more=more, currency=currency)
    return read_data(printed(page), "invoice.pdf")


@pytest.mark.parametrize("day", ["05/06/2026", "05.06.2026", "5-6-26"])
@pytest.mark.parametrize(
    ("evidence", "meant"),
    [
        ({"address": OHIO}, date(2026, 5, 6)),
        ({"address": LEEDS, "currency": "GBP"}, date(2026, 6, 5)),
        ({"address": LEEDS, "buyer": OHIO}, None),
        ({"buyer": OHIO}, None),
        ({}, None),
        ({"more": "Due date: 20 May 2026"}, date(2026, 5, 6)),
        ({"more": "Due date: 5 July 2026 | Terms: Net 30"}, date(2026, 6, 5)),
        ({"more": "Due date: 5 July 2026 | Terms: Net 60"}, date(2026, 5, 6)),
        ({"address": OHIO, "more": "Delivery date: 28/05/2026"}, date(2026, 6, 5)),
    ],
)
def test_an_ambiguous_date_is_settled_by_the_evidence_or_left_open(day, evidence, meant):
    assert read(day, **evidence).issue_date == meant


TERMS = {
    "Net 30": date(2026, 4, 3),
    "2/10 net 45": date(2026, 4, 18),
    "14 Tage 2% Skonto, 30 Tage netto": date(2026, 4, 3),
    "Zahlbar innerhalb 30 Tagen bis 31.03.2026": date(2026, 3, 31),
    "Due on receipt": date(2026, 3, 4),
    "30 days end of month": None,
    "30 days after delivery": None,
    "30/60/90 giorni": None,
}


@pytest.mark.parametrize("terms", TERMS)
def test_a_due_date_follows_from_terms_only_if_they_fix_the_day(terms):
    note = f"</cbc:IssueDate><cac:PaymentTerms><cbc:Note>{terms}</cbc:Note></cac:PaymentTerms>"
    ubl = Document(day="2026-03-04").ubl().replace(b"</cbc:IssueDate>", note.encode())
    end = b"</ram:InvoiceCurrencyCode>"
    note = (
        f"<ram:SpecifiedTradePaymentTerms><ram:Description>{terms}</ram:Description></ram:SpecifiedTradePaymentTerms>"
    )
    cii = Document(day="2026-03-04").cii().replace(end, end + note.encode())
    page = read(more=f"Payment terms: | {terms}")
    keyed = Proposal(**page.model_dump(include=set(Proposal.model_fields) - {"due_date"}))

    for bill in (read_data(ubl, "a").as_bill(), read_data(cii, "a").as_bill(), page.as_bill()):
        assert (bill.terms, bill.due_date) == (terms, TERMS[terms])
    assert check_proposal(keyed).invoice.due_date == TERMS[terms]


@pytest.mark.parametrize("words", ["Due: | 9 April 2026", "Please pay by April 9, 2026.", "Fällig am 9. April 2026"])
def test_a_printed_due_date_is_read(words):
    assert read(more=words).due_date == date(2026, 4, 9)


def test_a_page_that_sets_no_time_to_pay_has_no_due_date():
    assert (read().due_date, read().terms) == (None, None)


@pytest.mark.parametrize(
    ("words", "doubt"),
    [("Due date: 1 March 2026", "before its issue date"), ("Due date: 05/06/2026", "due date could be")],
)
def test_a_due_date_that_is_impossible_or_unclear_holds_the_invoice(words, doubt):
    assert doubt in read(more=words).doubts[0]


@pytest.mark.slow
def test_a_suppliers_earlier_bill_settles_its_next_ambiguous_date(start, office):
    def receive(number, day):
        page = ENGLISH.replace("2 March 2026", day).replace("Due date: | 1 April 2026", "").replace("PO-1", "PO-2")
        page = page.replace("Observatory Ltd", "Observatory Ltd\nAkron, OH 44301")
        (office.inbox / f"{number}.pdf").write_bytes(printed(page.replace("A-1", number)))

    office.edit("suppliers.csv", "XX111,XX00 1111", "GB123456789,GB82WEST12345698765432")
    receive("A-1", "02/17/2026")
    receive("A-2", "03/04/2026")
    receive("A-3", "03-04-2026")

    run = start()

    with office.open_erp() as erp:
        assert [each.bill.issue_date for each in erp.bills()] == [date(2026, 2, 17), date(2026, 3, 4)]
    assert "2026-03-04 or 2026-04-03" in held(run)["A-3.pdf"].preview["held because"]


@pytest.mark.slow
def test_a_due_date_or_terms_that_are_keyed_in_reach_the_export(start, office):
    for name in "ab":
        (office.inbox / f"{name}.pdf").write_bytes(
            printed(ENGLISH.replace("Acme Anvils Ltd", name).replace("Due date: | 1 April 2026", ""))
        )
    office.edit("suppliers.csv", "XX00 1111", "GB82WEST12345698765432")
    run = start()

    for file, values in {"a.pdf": {"due_date": "2026-03-20"}, "b.pdf": {"terms": "Net 10", "number": "A-2"}}.items():
        keyed = values | {"seller": "Acme Anvils Ltd", "order_reference": "PO-2"}
        held(run)[file].approve(actor="ana", args={"bill": keyed})
        run.wait(timeout=60)
        confirm(run)

    exported = rows(run, *run.output["export"])
    assert [row["*DueDate"] for row in exported] == ["20/03/2026", "12/03/2026"]
    assert "Terms: Net 10" in exported[1]["Description"]
