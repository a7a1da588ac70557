"""An upload, and the files with which a batch ends."""

import csv
import io
from decimal import Decimal

import pytest

from connectors.erp import Booking, PostedBill
from steps.payables import settings, xero
from tests.payables.documents import Document
from tests.payables.office import approve, bill, outcomes


def rows(run, path):
    with run.open_file(path) as file:
        return list(csv.DictReader(io.StringIO(file.read().decode("utf-8-sig"))))


def test_an_upload_ends_with_a_report_and_its_bills_in_xeros_format(start, monkeypatch):
    monkeypatch.setenv("ONCEWARD_PAYABLES_XERO_ACCOUNT", "429")
    due = b"</cbc:IssueDate><cbc:DueDate>2026-03-16</cbc:DueDate>"
    files = {
        "in/a.xml": Document(prepaid="200.00").ubl().replace(b"</cbc:IssueDate>", due),
        "in/b.xml": Document(number="C-1", code="381", price="100.00").ubl(),
        "in/c.xml": Document(seller="=HYPERLINK(1)", tax_id="", order="").ubl(),
    }
    run = start("", files=files)
    approve(run, "in/c.xml")

    (path,) = run.output["export"]
    wanted = ("*ContactName", "*InvoiceNumber", "*DueDate", "*UnitAmount", "TaxAmount", "*AccountCode")
    assert [[row[name] for name in wanted] for row in rows(run, path)] == [
        ["Acme Anvils Ltd", "A-1", "16/03/2026", "1000.00", "200.00", "429"],
        ["Acme Anvils Ltd", "A-1", "16/03/2026", "-200.00", "0.00", "429"],
        ["Acme Anvils Ltd", "C-1", "", "-100.00", "-20.00", "429"],
        ["'=HYPERLINK(1)", "A-1", "", "1000.00", "200.00", "429"],
    ]
    assert [row["payable"] for row in rows(run, "out/report.csv")] == ["1000.00", "-120.00", "1200.00"]
    assert len(run.children()) == 3


def test_a_second_run_posts_and_exports_only_what_was_left(start, office):
    office.receive(a=Document().ubl(), b=Document(number="A-2", order="PO-6").ubl())
    run = start()
    run.approvals()[0].deny(actor="ana")
    run.wait(timeout=60)
    office.edit("orders.csv", "PO-5", "PO-6,S-1,EUR,1000.00\nPO-5")

    run = start()

    assert outcomes(run) == {"a.xml": "already posted", "b.xml": "posted"}
    assert [row["*InvoiceNumber"] for row in rows(run, *run.output["export"])] == ["A-2"]


@pytest.mark.parametrize("cancelled", [False, True])
def test_an_export_that_cannot_be_saved_waits_and_is_not_lost(start, office, monkeypatch, cancelled):
    office.receive(a=Document(account="XX66").ubl())
    run = start()
    monkeypatch.setenv("ONCEWARD_PAYABLES_XERO_DATES", "soon")
    approve(run, "a.xml")
    assert "XERO_DATES is 'soon'" in run.questions()[0].args["question"]
    if cancelled:
        run.cancel()
        assert run.wait(timeout=60).status == "cancelled"

    monkeypatch.delenv("ONCEWARD_PAYABLES_XERO_DATES")
    if cancelled:
        assert any("X-00001" in each.text for each in run.facts())
        run = start("X-00001", agent="xero-export")
    else:
        run.steer("Mended")

    assert [row["*InvoiceNumber"] for row in rows(run, *run.wait(timeout=60).output["export"])] == ["A-1"]


def test_the_timeline_tells_how_the_batch_went(start, office):
    office.receive(a=Document().ubl(), b=Document(number="A-2", order="PO-6").ubl())
    approve(run := start(), "b.xml")

    assert [each.text for each in run.facts() if "→" in each.text] == [
        "Matching by rules: that needs no API key. → list_invoices",
        "Reading 2 of the files. → survey_invoices",
        "Posting 1 of those that match. → invoice",
        "2 files: 1 posted, 1 held. → invoice",
        "Bills to export: 2, as X-00001. → write_outputs",
    ]


def test_a_large_export_is_split_between_bills_and_a_repeated_number_is_kept_apart():
    booking = Booking(supplier="S-1", order=None, account=None, holds=("Repeated number: A-1",))
    bills = [PostedBill(id=f"B-{n}", key="", bill=bill(payable=1 if n else 1200), booking=booking) for n in range(251)]

    first, second = xero.sheets(bills, settings.xero())

    assert (len(first), {row["*InvoiceNumber"] for row in second}) == (499, {"A-1 (B-250)"})
    assert sum(row["*UnitAmount"] + row["TaxAmount"] for row in second) == Decimal(1)


def standing(run):
    return {row["file"]: row["outcome"] for row in rows(run, "out/report.csv")}


def exported(run):
    paths = run.output["export"]
    return [row["*InvoiceNumber"] for path in paths for row in rows(run, path)] if isinstance(paths, list) else []


@pytest.fixture
def waiting(start, office):
    """A batch that has posted a.xml, and holds the two others."""
    held = {name: Document(number=name, order="PO-9").ubl() for name in ("=b", "c")}
    office.receive(a=Document().ubl(), twin=Document().ubl(), **held)
    return start()


def test_the_report_can_be_had_while_holds_are_open_and_follows_each_answer(waiting):
    assert standing(waiting) == {"'=b.xml": "held", "a.xml": "posted", "c.xml": "held", "twin.xml": "copy"}
    row = rows(waiting, "out/report.csv")[2]
    assert (row["number"], row["payable"], row["note"][:13]) == ("c", "1200.00", "Unknown order")

    approve(waiting, "=b.xml")

    assert standing(waiting) == {"'=b.xml": "posted", "a.xml": "posted", "c.xml": "held", "twin.xml": "copy"}


def test_what_is_posted_can_be_exported_while_holds_are_open_and_is_in_no_later_export(waiting, start):
    early = start("new", agent="xero-export")
    assert exported(early) == ["A-1"]
    assert exported(start("new", agent="xero-export")) == []

    approve(waiting, "=b.xml", "c.xml")

    assert sorted(exported(waiting)) == ["'=b", "c"]
    assert start("X-00001", agent="xero-export").output == early.output
    assert "There is no export 'X-9'" in start("X-9", agent="xero-export").reason


def test_a_cancelled_batch_has_its_report_and_its_bills_can_be_exported(waiting, start):
    approve(waiting, "c.xml")

    waiting.cancel()

    assert waiting.wait(60).status == "cancelled"
    assert standing(waiting) == {"'=b.xml": "not posted", "a.xml": "posted", "c.xml": "posted", "twin.xml": "copy"}
    assert exported(start("new", agent="xero-export")) == ["A-1", "c"]


def test_a_batch_that_fails_has_its_report(start, office):
    office.receive(a=Document().ubl())
    office.edit("orders.csv", "EUR", "Euro")

    run = start()

    assert (run.status, standing(run)) == ("failed", {"a.xml": "not posted"})
