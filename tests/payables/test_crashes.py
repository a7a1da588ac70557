"""The real command, killed with SIGKILL and started again under the same key."""

import csv
import getpass
import json
import random
import shutil
import signal
from decimal import Decimal

import pytest

from connectors.erp.database import look_up
from functions.payables import members, payables
from onceward import Onceward
from steps.payables.formats import UnreadableError, read_file
from steps.payables.invoice import InvoiceFile
from steps.payables.precheck import simulate_posting
from tests.payables.doomed import run_doomed
from tests.payables.office import ROOT


def write_table(path, header, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header.split(), *rows])


def build_erp(corpus, folder):
    """A supplier for each seller and an order for each invoice, from the labels and not from our own reading."""
    details = json.loads((corpus / "details.json").read_text(encoding="utf-8"))
    accounts, orders, seen = {}, {}, set()
    for name, expected in sorted(json.loads((corpus / "expected.json").read_text(encoding="utf-8")).items()):
        seller, net = expected["seller"], Decimal(details[name].get("line_total") or 0)
        accounts.setdefault(seller, set()).add(details[name].get("payee_account") or "")
        if net > 0 and expected["kind"] == "invoice" and (seller, expected["number"]) not in seen:
            seen.add((seller, expected["number"]))
            number = expected["order_reference"] if expected["order_reference"] not in (None, "n/a") else name
            orders.setdefault(number, [number, seller, expected["currency"], 0])[3] += net
    write_table(folder / "suppliers.csv", "id name account", [(n, n, "|".join(a)) for n, a in accounts.items()])
    write_table(folder / "orders.csv", "number supplier currency amount", orders.values())


@pytest.fixture(params=["examples", "corpus"])
def at_least(request, office):
    """Fills the office, and gives the number of bills that must post with no approval."""
    if request.param == "examples":
        shutil.copytree(ROOT / "examples/erp", office.erp, dirs_exist_ok=True)
        office.inbox = ROOT / "examples/invoices"
        return 5
    corpus = request.getfixturevalue("corpus")
    build_erp(corpus, office.erp)
    office.inbox = corpus / "inbox"
    return 12


def matching_files(office):
    bills = []
    for path in sorted(office.inbox.iterdir()):
        try:
            read = read_file(path)
        except UnreadableError:
            continue
        if isinstance(read, InvoiceFile):
            bills.append(read.as_bill())
    with office.open_erp() as erp:
        standings = [look_up(erp, each) for each in bills]
    return [bill.file for bill, booking in simulate_posting(bills, standings) if not booking.holds]


@pytest.mark.slow
def test_a_run_that_is_killed_again_and_again_posts_each_bill_once(office, at_least):
    matching = matching_files(office)
    command = ("run", "payables", office.inbox, "--key", "march")

    def run_until(death):
        print("DIE =", death)  # Shown on failure, to repeat it by.
        code, log = run_doomed(command, office.home.parent, ONCEWARD_APP="tests.payables.dying_app:app", DIE=str(death))
        assert code in (-signal.SIGKILL, 3), log
        return code

    run_until(random.uniform(0, 0.005))
    assert run_until("commit") == -signal.SIGKILL
    for _ in range(2):
        run_until(random.uniform(0, 0.05))
    office.command(*command, exits=3)
    assert sorted(office.posted()) == matching
    assert len(matching) >= at_least

    first, *others = [each for each in office.command("approvals") if each["tool"] == "erp.post_bill"]
    office.command("approve", first["id"])
    assert run_until("commit") == -signal.SIGKILL

    app = Onceward([payables], roles=members)
    try:
        run = app.start("payables", str(office.inbox), key="march")
        for request in run.approvals():
            request.deny(actor=getpass.getuser(), reason="No")
        run.wait(timeout=60)
        report = run.output
    finally:
        app.close()

    assert sorted(office.posted()) == sorted([*matching, first["args"]["bill"]["file"]])
    outcomes = {entry["file"]: entry["outcome"] for entry in report["files"]}
    assert sorted(outcomes) == sorted(path.name for path in office.inbox.iterdir())
    assert {file for file in outcomes if outcomes[file] == "posted"} == set(office.posted())
    assert list(outcomes.values()).count("denied") == len(others)
    office.command("verify")
