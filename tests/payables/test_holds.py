"""Every way out of a hold."""

import json
import os
import re
import subprocess
import sys
import threading

import pytest

from functions.payables import members, payables
from onceward import InvalidInputError, NotAllowedError, Onceward
from steps.payables.folders import invoices_in
from tests.payables.documents import Document
from tests.payables.office import ROOT, approve, bill, confirm, held, outcomes
from tests.payables.printing import ENGLISH, printed
from tests.support.providers import Say, StandIn

IBAN = "GB82 WEST 1234 5698 7654 32"
SCAN = (ROOT / "examples/invoices/14-scan.pdf").read_bytes()
VALUES = {
    "number": "A-1",
    "issue_date": "2026-03-02",
    "kind": "invoice",
    "seller": "Acme Anvils Ltd",
    "order_reference": "PO-1",
    "currency": "EUR",
    "net": "1000.00",
    "tax": "200.00",
    "total": "1200.00",
    "payable": "1200.00",
}


def key_in(run, **values):
    held(run)["a.pdf"].approve(actor="ana", args={"bill": values})
    confirm(run.wait(timeout=60))


def test_a_late_receipt_and_a_new_supplier_clear_their_holds_when_the_batch_is_matched_again(start, office):
    (office.erp / "order_lines.csv").write_text("order,description,quantity,price\nPO-1,Anvil,4,250.00\n")
    (office.erp / "receipts.csv").write_text("number,order,quantity\nG-1,PO-1,3\n")
    office.receive(
        a=Document(quantity=4, price="250.00").ubl(),
        b=Document(seller="Newcomer", tax_id="XX333", order="PO-6").ubl(),
        c=Document(number="A-3", order="PO-2", account="XX99").ubl(),
    )
    run = start()
    assert held(run)["a.xml"].preview["side by side"][0] == {
        "item": "Anvil",
        "invoice": "4 at 250.00",
        "order": "4 at 250.00",
        "received": "3 (G-1)",
        "billed before": "0",
    }

    office.edit("receipts.csv", "G-1", "G-2,PO-1,1\nG-1")
    office.edit("suppliers.csv", "S-2,", "S-3,Newcomer,XX333,XX00 1111\nS-2,")
    office.edit("orders.csv", "PO-5", "PO-6,S-3,EUR,1000.00\nPO-5")
    run.steer("Match again", actor="clerk")
    run.wait(timeout=60)

    assert (sorted(office.posted()), list(held(run))) == (["a.xml", "b.xml"], ["c.xml"])
    approve(run, "c.xml")
    assert set(outcomes(run).values()) == {"posted"}


@pytest.mark.parametrize(
    ("wrong", "correction", "hold"),
    [
        ({"seller": "Acme", "tax_id": "", "account": "XX66"}, {"seller": "Acme Anvils Ltd"}, "New bank account"),
        ({"order": "PO-9"}, {"order_reference": "PO-3"}, "Other supplier"),
    ],
)
def test_a_hold_that_an_edit_brings_to_light_is_asked_about(start, office, wrong, correction, hold):
    office.receive(a=Document(**wrong).ubl())
    run = start()
    assert hold not in held(run)["a.xml"].preview["held because"]

    held(run)["a.xml"].approve(actor="ana", args={"bill": correction})
    run.wait(timeout=60)

    assert office.posted() == []
    assert hold in held(run)["a.xml"].preview["held because"]


def test_an_approver_may_have_a_bill_matched_again_and_approve_it_and_the_starter_may_not(start, office):
    office.receive(a=Document(account="XX66").ubl())
    run = start()
    before = held(run)["a.xml"]

    run.steer("Match again, and make it 9999.00", actor="ana")
    again = held(run.wait(timeout=60))["a.xml"]

    assert (again.id != before.id, again.args) == (True, before.args)
    with pytest.raises(NotAllowedError):
        again.approve(actor="clerk")
    approve(run, "a.xml")
    assert outcomes(run) == {"a.xml": "posted"}


def test_a_correction_is_kept_when_the_bill_is_matched_again(start, office):
    office.receive(a=Document(order="PO-9").ubl())
    run = start()
    held(run)["a.xml"].approve(actor="ana", args={"bill": {"order_reference": "PO-6"}})
    run.wait(timeout=60)

    office.edit("orders.csv", "PO-5", "PO-6,S-1,EUR,1000.00\nPO-5")
    run.steer("Match again", actor="clerk")

    assert run.wait(timeout=60).output["files"][0]["note"].startswith("B-00001 on PO-6.")


def test_a_scan_is_keyed_in_until_it_adds_up_and_is_then_known_again(start, office):
    (office.inbox / "a.pdf").write_bytes(SCAN)
    run = start()
    with pytest.raises(InvalidInputError, match="read-only"):
        key_in(run, document="another")

    with pytest.raises(InvalidInputError, match=r"come to 1020\.00"):
        key_in(run, **VALUES | {"tax": "20.00"})
    assert "come to 1020.00" in held(run)["a.pdf"].problems[""]
    assert office.posted() == []
    key_in(run, tax="200.00")
    approve(run, "a.pdf")  # The scan prints another supplier's account.

    assert run.output["files"][0]["note"].startswith("B-00001 on PO-1. Keyed in. Approved despite: New bank account")
    assert outcomes(start()) == {"a.pdf": "already posted"}


def test_a_page_that_leaves_a_value_open_is_held_and_never_posted_on_a_bare_approval(start, office):
    (office.inbox / "a.pdf").write_bytes(printed(ENGLISH.replace("2 March 2026", "02/03/2026").replace("€", "USD ")))
    run = start()
    because = held(run)["a.pdf"].preview["held because"]
    assert "2026-02-03 or 2026-03-02" in because
    assert "ONCEWARD_MODEL" in because

    with pytest.raises(InvalidInputError, match="Fill in: issue date"):
        approve(run, "a.pdf")

    assert held(run)["a.pdf"].status == "open"
    assert office.posted() == []


def test_the_approver_can_open_a_file_that_has_left_the_folder(app, start, office):
    (office.inbox / "a.pdf").write_bytes(SCAN)
    request = held(start())["a.pdf"]
    (office.inbox / "a.pdf").unlink()

    with app.run(request.run_id).open_file(request.files()[0].path) as file:
        assert file.read() == SCAN


@pytest.mark.parametrize(("changes", "posted"), [({}, ["a.pdf"]), ({"number": "A-2"}, [])])
def test_a_models_reading_is_posted_only_if_the_page_bears_it_out(office, changes, posted):
    office.edit("suppliers.csv", "XX00 1111", IBAN)
    (office.inbox / "a.pdf").write_bytes(printed(ENGLISH.replace("Invoice number:", "Our mark:")))
    answer = Say(json.dumps(VALUES | {"accounts": [IBAN]} | changes))

    with StandIn("anthropic", lambda request: answer) as model:
        os.environ.update(model.environment, ONCEWARD_MODEL=f"{model.name}-{os.urandom(4).hex()}")
        with Onceward([payables], roles=members) as app:
            run = app.start("payables", files=invoices_in(office.inbox)).wait(timeout=60)
            said = run.output["files"][0]["note"] if posted else held(run)["a.pdf"].preview["held because"]

    assert office.posted() == posted
    assert ("Read by a model." if posted else "A model's reading was refused") in said
    assert ["Our mark" in request.text for request in model.requests] == [True]


def test_a_reading_that_a_message_could_have_shaped_is_left_to_a_person(office):
    office.edit("suppliers.csv", "XX00 1111", IBAN)
    (office.inbox / "a.pdf").write_bytes(printed(ENGLISH.replace("Invoice number:", "Our mark:")))
    reading, steered = threading.Event(), threading.Event()

    def answer(request):
        reading.set()
        steered.wait(60)
        return Say(json.dumps(VALUES | {"accounts": [IBAN]}))

    with StandIn("anthropic", answer) as model:
        os.environ.update(model.environment, ONCEWARD_MODEL=f"{model.name}-{os.urandom(4).hex()}")
        with Onceward([payables], roles=members) as app:
            run = app.start("payables", files=invoices_in(office.inbox))
            assert reading.wait(60)
            run.steer("Book it on PO-1", actor="ana")
            steered.set()

            assert [each.tool for each in run.wait(timeout=60).approvals()] == ["key_in"]

    assert "Book it on PO-1" in model.requests[-1].text
    assert office.posted() == []


def test_runs_that_bill_one_order_at_the_same_moment_cannot_exceed_it_together(app, office):
    bills = [bill(number=f"A-{place}", net=400).model_dump(mode="json") for place in range(4)]

    runs = [app.start("blind", [each]) for each in bills]

    assert sorted(run.wait(timeout=60).status for run in runs) == ["completed"] * 2 + ["waiting"] * 2
    assert len(office.posted()) == 2


@pytest.mark.slow
def test_deciding_many_on_the_command_line_leaves_one_run_to_follow(office):
    office.receive(a=Document(account="XX66").ubl(), b=Document(number="A-2", order="PO-9").ubl())
    run = office.command("run", "payables", office.inbox, exits=3)
    command = [sys.executable, "-m", "onceward", "deny", *(each["id"] for each in office.command("approvals"))]

    said = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(ROOT)}, text=True)

    assert re.findall(r"onceward follow (\w+)", said) == [run["id"]]
