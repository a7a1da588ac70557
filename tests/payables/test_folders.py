"""A run reads what it was given, and only the command line turns a path into files."""

import json
import os

import pytest

from onceward import Agent, InvalidInputError, Onceward
from onceward.models import FunctionModel, call, reply
from steps.payables.folders import invoices_in
from steps.payables.formats import MAX_BYTES
from steps.payables.precheck import survey_invoices
from steps.payables.reading import read_invoice
from tests.payables.documents import Document
from tests.payables.office import outcomes


def record(run):
    return json.dumps([each.data for one in (run, *run.children()) for each in one.facts()])


def test_an_input_that_names_a_folder_on_the_server_reads_nothing(start, office):
    office.receive(secret=Document().ubl())

    run = start(str(office.inbox))

    assert (run.status, office.posted()) == ("failed", [])
    assert "onceward run payables FOLDER" in run.reason
    assert "secret.xml" not in record(run)


@pytest.mark.parametrize("whole_path", [False, True])
def test_the_agent_for_one_invoice_reads_no_path_for_a_caller(start, office, whole_path):
    office.receive(a=Document().ubl())
    task = {"file": str(office.inbox / "a.xml")} if whole_path else {"file": "a.xml", "folder": str(office.inbox)}

    run = start(task, agent="invoice")

    assert (run.output.outcome, office.posted()) == ("not posted", [])
    assert "Acme" not in record(run)


def test_no_tool_reads_a_path_that_a_model_names(office):
    office.receive(a=Document().ubl())
    calls = [
        call("read_invoice", path=str(office.inbox / "a.xml")),
        call("survey_invoices", folder=str(office.inbox), files=["a.xml"]),
    ]
    model = FunctionModel(lambda turn: reply("Done.") if turn.number else reply(*calls))
    curious = Agent("curious", model=model, tools=[read_invoice, survey_invoices])

    with Onceward([curious]) as app:
        said = record(app.start(curious).wait(60))

    assert "not a path inside the workspace" in said
    assert "reads no folder on the server" in said


def test_what_a_folder_holds_that_cannot_be_uploaded_is_reported(start, office):
    (office.inbox / "out").write_bytes(Document().ubl())
    (office.inbox / "2025").symlink_to(office.inbox)
    (office.inbox / ".DS_Store").write_bytes(b"\0")
    (office.inbox / ".env").write_text("SECRET=1")
    os.mkfifo(office.inbox / "pipe")
    with (office.inbox / "film\\.mp4").open("wb") as film:
        film.truncate(100 * MAX_BYTES)

    run = start()

    assert {each["file"]: each["note"] for each in run.output["files"]} == {
        "(2) out": "B-00001 on PO-1.",
        ".env": "It is hidden. To have it read, rename it.",
        "2025": "It is a folder, or a link to one. Run the agent on it to read its files.",
        "film_.mp4": "It is larger than the limit of 20 MiB. Save a smaller copy.",
        "pipe": "It is not an ordinary file.",
    }
    assert ".env" not in [each.path for each in run.files()]


def test_subfolders_are_entered_and_an_earlier_export_is_not_brought_along(start, office):
    for name, data in {"2026/March/a.xml": Document().ubl(), "out/xero-bills-X-7.csv": b"old", ".git/b": b""}.items():
        (office.inbox / name).parent.mkdir(parents=True)
        (office.inbox / name).write_bytes(data)

    run = start()

    assert outcomes(run) == {".git": "skipped", "2026/March/a.xml": "posted", "out/xero-bills-X-7.csv": "skipped"}
    assert [each.path for each in run.files() if "xero" in each.path] == ["out/xero-bills-X-00001.csv"]


def test_one_file_is_a_batch_too_and_a_missing_folder_is_named(start, office):
    office.receive(a=Document().ubl(), b=b"")

    assert outcomes(start(files=invoices_in(office.inbox / "a.xml"))) == {"a.xml": "posted"}
    with pytest.raises(InvalidInputError, match="There is no folder"):
        invoices_in("no/such/folder")


@pytest.mark.slow
def test_the_same_key_and_folder_continue_the_run_whatever_has_become_of_the_folder(office):
    office.receive(a=Document(order="PO-9").ubl())
    run = ("run", "payables", office.inbox, "--key", "march")
    first = office.command(*run, exits=3)
    office.command("approve", office.command("approvals")[0]["id"])
    (office.inbox / "a.xml").rename(office.inbox / "b.xml")

    assert office.command(*run)["id"] == first["id"]
    assert office.posted() == ["a.xml"]
