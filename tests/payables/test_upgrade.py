"""What the first release stored, written here by that release's own code, goes on under today's."""

import csv
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile

import pytest

from connectors.database import shared_url
from connectors.erp import open_erp
from functions.payables import members, payables
from onceward import Onceward
from tests.payables.documents import Document
from tests.payables.office import ROOT, approve, confirm, held, outcomes
from tests.payables.test_holds import SCAN, VALUES

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

RELEASE = "89bf6d0"


def invoice(number):
    return Document(number=number, order="PO-2", price="100.00").ubl()


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=False)
    if archive.returncode:
        pytest.skip(f"This checkout lacks commit {RELEASE}: fetch the whole history.")
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return {"PYTHONPATH": str(folder)}


def books(office, tenant="default"):
    with open_erp(shared_url(), office.erp, tenant) as erp:
        return {each.id: each.bill.number for each in erp.bills()}


def next_export(office, tenant="default"):
    with open_erp(shared_url(), office.erp, tenant) as erp:
        export = erp.export("next")
        return [each.bill.number for each in erp.exported(export.id, 0, 99)] if export.id else []


def move(*files):
    command = [sys.executable, "-m", "connectors.erp.upgrade"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    workers = [subprocess.Popen([*command, each], env=environment, stderr=subprocess.PIPE, text=True) for each in files]
    said = "".join(each.communicate()[1] for each in workers)
    assert [each.returncode for each in workers] == [0] * len(files), said
    return said


def test_a_run_that_was_left_waiting_goes_on_with_one_approval_and_posts_once(office, release):
    office.receive(a=Document().ubl(), b=Document(number="A-2", order="PO-9").ubl())
    run = ("run", "payables", office.inbox, "--key", "march")
    waiting = office.command(*run, exits=3, **release)
    assert (office.home / "erp.sqlite3").exists()

    assert office.command(*run, exits=3)["id"] == waiting["id"]
    (request,) = office.command("approvals")
    office.command("approve", request["id"])
    report = office.command(*run)["output"]

    assert (report["summary"], books(office)) == ("2 files: 2 posted.", {"B-00001": "A-1", "B-00002": "A-2"})
    office.command("files", waiting["id"], "--to", ".")
    (sheet,) = (office.home.parent / "out").glob("xero*")
    assert [row["*InvoiceNumber"] for row in csv.DictReader(io.StringIO(sheet.read_text()))] == ["A-1", "A-2"]
    assert office.command("run", "payables", office.inbox)["output"]["summary"] == "2 files: 2 already posted."


def test_the_workflows_finish_what_the_plans_left_at_each_kind_of_wait(office, release, monkeypatch):
    def unordered(number):
        return Document(number=number, order="PO-9").ubl()

    batches = {
        "reopened": {"a.xml": unordered("R-1")},
        "holds": {"clear.xml": invoice("H-1"), "edited.xml": unordered("H-2"), "denied.xml": unordered("H-3")},
        "upload": {"a.xml": unordered("U-1")},
        "unsaved": {"a.xml": unordered("N-1")},
        "cancelled": {"a.xml": unordered("C-1")},
    }
    batches["holds"] |= {"scan.pdf": SCAN, "twin.xml": invoice("H-1")}
    for name, files in batches.items():
        (office.inbox / name).mkdir()
        for file, data in files.items():
            (office.inbox / name / file).write_bytes(data)
    monkeypatch.setenv("ONCEWARD_PAYABLES_APPROVERS", "ana")
    command = [sys.executable, "-P", ROOT / "tests/payables/released_waits.py", office.inbox]
    left = subprocess.run(command, cwd=office.home.parent, env=os.environ | release, capture_output=True, text=True)
    assert left.returncode == 0, left.stderr

    with Onceward([payables], roles=members) as app:
        runs = {name: app.run(run_id) for name, run_id in json.loads(left.stdout).items()}
        assert {name: [x.tool for x in (*run.approvals(), *run.questions())] for name, run in runs.items()} == {
            "reopened": ["erp.post_bill"],
            "holds": ["erp.post_bill", "key_in"],
            "upload": ["erp.post_bill"],
            "unsaved": ["ask_person"],
            "cancelled": [],
        }
        children = {name: len(run.children()) for name, run in runs.items()}
        for name in ("reopened", "upload"):
            approve(runs[name], "a.xml")
        approve(runs["holds"], "edited.xml")
        held(runs["holds"])["scan.pdf"].approve(actor="ana", args={"bill": VALUES | {"number": "S-1"}})
        confirm(runs["holds"].wait(60))
        for name in ("unsaved", "cancelled"):
            runs[name].steer("Mended")

        assert {name: outcomes(run.wait(60)) for name, run in runs.items()} == {
            **{name: {"a.xml": "posted"} for name in batches},
            "holds": dict.fromkeys(batches["holds"], "posted") | {"denied.xml": "denied", "twin.xml": "copy"},
        }
        assert "order reference from PO-9 to PO-8" in runs["holds"].output["files"][2]["note"]
        assert {name: len(run.children()) for name, run in runs.items()} == children
        exported = []
        for run in runs.values():
            with run.open_file(*run.output["export"]) as sheet:
                exported += [row["*InvoiceNumber"] for row in csv.DictReader(io.TextIOWrapper(sheet))]
        assert sorted(exported) == sorted(books(office).values()) == ["C-1", "H-1", "H-2", "N-1", "R-1", "S-1", "U-1"]
        assert app.verify().faults == []


def test_a_run_that_was_killed_halfway_through_its_folder_reads_the_rest(office, release):
    office.receive(a=invoice("A-1"), b=invoice("A-2"), c=invoice("A-3"))
    run = ("run", "payables", office.inbox, "--key", "march")
    dying = office.spawn(*run, ONCEWARD_APP="tests.payables.dying_app:app", DIE="commit", **release)
    dying.communicate()
    assert dying.returncode == -signal.SIGKILL

    assert office.command(*run)["output"]["summary"] == "3 files: 3 posted."
    assert list(books(office).values()) == ["A-1", "A-2", "A-3"]


def test_each_bill_goes_to_the_tenant_that_posted_it_even_if_its_run_was_erased(office, release):
    office.add_tenants("acme", "rival")
    office.receive(a=invoice("Ä-1"), held=Document(number="A-2", order="PO-9").ubl())
    office.command("run", "payables", office.inbox, "--tenant", "acme", exits=3, **release)
    shutil.rmtree(office.inbox)
    office.inbox.mkdir()
    office.receive(b=invoice("Ö-1"))
    office.command("run", "payables", office.inbox, "--tenant", "rival", **release)
    move(office.home / "erp.sqlite3")
    assert (next_export(office, "acme"), next_export(office, "rival")) == (["Ä-1"], [])
    office.receive(c=invoice("Ö-2"))
    done = office.command("run", "payables", office.inbox, "--tenant", "rival", **release)
    office.command("erase", done["id"], **release)

    move(office.home / "erp.sqlite3")

    assert [list(books(office, each).values()) for each in ("acme", "rival", "default")] == [
        ["Ä-1"],
        ["Ö-1", "Ö-2"],
        [],
    ]


def test_the_files_of_workers_that_start_together_are_merged_once(office, release, postgres, monkeypatch, tmp_path):
    monkeypatch.setenv("ONCEWARD_DATABASE_URL", postgres.new_database())
    monkeypatch.setenv("ONCEWARD_BLOBS", str(tmp_path / "blobs"))
    one, two = tmp_path / "one", tmp_path / "two"
    office.receive(a=invoice("A-1"), b=invoice("A-2"))
    office.command("run", "payables", office.inbox, ONCEWARD_HOME=str(one), **release)
    # The second worker had a ledger of its own too, so nothing stopped it from posting A-2 again.
    (office.inbox / "a.xml").unlink()
    office.receive(c=invoice("A-3"), held=Document(number="A-4", order="PO-9").ubl())
    office.command(
        "run", "payables", office.inbox, exits=3, ONCEWARD_HOME=str(two), ONCEWARD_DATABASE_URL="", **release
    )

    said = move(*[home / "erp.sqlite3" for home in (one, two)] * 2)

    assert sorted(books(office).values()) == ["A-1", "A-2", "A-2", "A-3"]
    assert said.count("repeats") == 1
    assert next_export(office) == ["A-3"]
    with open_erp(shared_url(), office.erp) as erp:
        assert sorted(each.bill.number for each in erp.bills_on("PO-2")) == ["A-1", "A-2", "A-3"]
