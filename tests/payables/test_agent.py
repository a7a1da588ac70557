"""The agent from a folder to its report, through the public API."""

import getpass
import os
import shutil

import pytest

from onceward import InvalidInputError, NotAllowedError
from steps.payables import posting
from steps.payables.folders import invoices_in
from tests.payables.documents import Document
from tests.payables.office import ROOT, approve, bill, held, outcomes


def test_the_examples_post_what_matches_and_hold_one_of_each_kind(start, office):
    shutil.copytree(ROOT / "examples/erp", office.erp, dirs_exist_ok=True)

    run = start(files=invoices_in(ROOT / "examples/invoices"))

    with office.open_erp() as erp:
        assert sorted((x.booking.order, f"{x.bill.payable} {x.bill.currency}") for x in erp.bills()) == [
            ("PO-1001", "1440.00 EUR"),
            ("PO-1002", "2400.00 EUR"),
            ("PO-1003", "-36.96 EUR"),
            ("PO-1003", "354.40 EUR"),
            ("PO-1004", "960.00 USD"),
            ("PO-1006", "216.00 EUR"),
        ]
    assert {file: " ".join(each.preview["held because"].split()[:2]) for file, each in held(run).items()} == {
        "06-over-order.xml": "Over the",
        "07-repeat.pdf": "Repeated number:",
        "08-new-supplier.xml": "Unknown supplier:",
        "09-new-account.xml": "New bank",
        "10-no-order.xml": "No order:",
        "11-other-currency.xml": "Other currency:",
        "12-wrong-sum.xml": "Its net",
        "14-scan.pdf": "It is",
        "15-page-differs.pdf": "Its page",
        "16-not-received.xml": "Not received:",
    }


def test_a_hold_or_an_unreadable_file_keeps_no_later_chunk_waiting(start, office, monkeypatch):
    monkeypatch.setattr("functions.payables.CHUNK", 2)
    office.receive(a=Document(seller="Nobody", tax_id="").ubl(), b=b"", c=b"hello", d=b"<a/>", e=Document().cii())

    run = start()

    assert (office.posted(), list(held(run))) == (["e.xml"], ["a.xml"])
    held(run)["a.xml"].deny(actor="ana", reason="Never heard of them")
    run.wait(timeout=60)
    notes = {entry["file"]: entry["note"] for entry in run.output["files"]}
    assert run.output["summary"] == "5 files: 1 posted, 1 denied, 3 unreadable."
    assert list(run.output["files"][-1].values())[2:-1] == [
        "Acme Anvils Ltd",
        "A-1",
        "2026-03-02",
        "EUR",
        "1200.00",
        "1200.00",
    ]
    assert notes["b.xml"] == "It is empty. Ask for a new copy."
    assert "Unknown supplier" in notes["a.xml"]
    assert "Never heard of them" in notes["a.xml"]


def test_a_repeated_number_posts_only_once_approved(start, office):
    office.receive(a=Document(price="400").ubl(), b=Document(price="400").cii())
    run = start()
    assert (office.posted(), list(held(run))) == (["a.xml"], ["b.xml"])

    approve(run, "b.xml")

    assert office.posted() == ["a.xml", "b.xml"]
    assert "Approved despite: Repeated number" in run.output["files"][1]["note"]


def test_a_second_run_posts_only_what_is_new_and_asks_about_nothing_posted(start, office):
    office.receive(a=Document(price="2000").ubl(), b=Document(price="2000").ubl())
    first = start()
    approve(first, "a.xml")
    assert outcomes(first) == {"a.xml": "posted", "b.xml": "copy"}
    office.receive(c=Document(number="A-2", order="PO-2").ubl())

    second = start()

    assert outcomes(second) == {"a.xml": "already posted", "b.xml": "already posted", "c.xml": "posted"}
    assert office.posted() == ["a.xml", "c.xml"]


def test_two_runs_that_wait_on_one_file_post_it_once(start, office):
    office.receive(a=Document(price="2000").ubl())
    runs = [start(), start()]

    for run in runs:
        approve(run, *held(run))
    runs[1].wait(timeout=60)

    assert [outcomes(run) for run in runs] == [{"a.xml": "posted"}, {"a.xml": "already posted"}]
    assert office.posted() == ["a.xml"]


def test_the_policy_holds_bills_even_for_a_plan_that_checks_nothing(start, office):
    bills = [bill(net=600), bill(file="repeat", net=1), bill(file="over", number="A-2", net=600)]

    run = start([each.model_dump(mode="json") for each in bills], agent="blind")

    assert (office.posted(), list(held(run))) == (["a.xml"], ["repeat", "over"])


def test_a_hold_that_arose_after_the_policy_was_checked_stops_the_posting_and_is_asked_about(
    start, office, monkeypatch
):
    draft = posting.draft

    def draft_and_shrink_the_order(*arguments):
        draft(*arguments)
        office.edit("orders.csv", "1000.00", "100.00")

    monkeypatch.setattr(posting, "draft", draft_and_shrink_the_order)
    office.receive(a=Document().ubl())

    run = start()

    assert "Over the order" in held(run)["a.xml"].preview["held because"]
    assert office.posted() == []


def test_an_edit_that_makes_no_bill_is_refused_or_reported_and_never_posted(start, office):
    office.receive(a=Document(price="2000").ubl())
    run = start()

    with pytest.raises(InvalidInputError, match="issue_date"):
        held(run)["a.xml"].approve(actor="ana", args={"bill": {"issue_date": "2026-02-31"}})
    held(run)["a.xml"].approve(actor="ana", args={"bill": {"net": 1e40}})
    run.wait(timeout=60)

    assert (outcomes(run), office.posted()) == ({"a.xml": "not posted"}, [])
    assert "net is not valid" in run.output["files"][0]["note"]


def test_approving_two_held_twins_at_once_asks_again_about_the_second(start, office):
    twin = Document(seller="Nobody", tax_id="", order="")
    office.receive(a=twin.ubl(), b=twin.cii())
    run = start()

    approve(run, "a.xml", "b.xml")

    ((file, request),) = held(run).items()
    assert sorted([file, *office.posted()]) == ["a.xml", "b.xml"]
    assert "Repeated number" in request.preview["held because"]


def test_an_order_that_shrank_during_the_wait_is_asked_about_again(start, office):
    office.receive(a=Document(price="1100").ubl())
    run = start()

    office.edit("orders.csv", "1000.00", "100.00")
    approve(run, "a.xml")

    assert office.posted() == []
    assert "Over the order by 1000.00 EUR" in held(run)["a.xml"].preview["held because"]


def test_a_file_with_a_name_that_is_not_unicode_is_posted(start, office):
    office.receive(**{os.fsdecode(b"caf\xe9"): Document().ubl(), os.fsdecode(b"th\xe9"): b""})

    assert sorted(outcomes(start()).values()) == ["posted", "unreadable"]


def test_an_empty_folder_says_so(start):
    assert "holds no files" in start().output["summary"]


def test_a_fault_in_the_erp_fails_the_run_and_names_the_line(start, office):
    office.receive(a=Document().ubl())
    office.edit("orders.csv", "5000.00", "lots")

    run = start()

    assert run.status == "failed"
    assert "orders.csv, line 3" in run.reason


def test_someone_working_alone_may_approve_their_own_run(app, office, monkeypatch):
    monkeypatch.delenv("ONCEWARD_PAYABLES_APPROVERS")
    office.receive(a=Document(price="2000").ubl())
    run = app.start("payables", files=invoices_in(office.inbox), actor=getpass.getuser())
    run.wait(timeout=60)

    held(run)["a.xml"].approve(actor=getpass.getuser())
    run.wait(timeout=60)

    assert outcomes(run) == {"a.xml": "posted"}


@pytest.mark.parametrize("actor", ["clerk", getpass.getuser()])
def test_once_approvers_are_named_neither_the_submitter_nor_the_login_name_may_approve(start, office, actor):
    office.receive(a=Document(price="2000").ubl())

    with pytest.raises(NotAllowedError):
        held(start())["a.xml"].approve(actor=actor)
