import sqlite3
from contextlib import closing

import pytest

from onceward import Agent, Read, tool
from onceward.models import call
from tests.support.bank import Script


@pytest.fixture
def finished(laptop):
    big = tool(lambda: "x" * 50_000, name="big", effect=Read())
    laptop.start(Agent("a", model=Script(call(big)), tools=[big])).wait(30)
    laptop.app.close()
    assert laptop.app.verify().faults == []
    laptop.verifies = False
    return laptop


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        ("UPDATE onceward_facts SET body = CAST('{}' AS BLOB) WHERE seq = 3", "Fact 3 does not match the hash chain"),
        ("UPDATE onceward_facts SET at = at - 60 WHERE seq = 2", "Fact 2 does not match the hash chain"),
        ("UPDATE onceward_facts SET body = 'text' WHERE seq = 2", "Fact 2"),
        ("DELETE FROM onceward_facts WHERE seq = 3", "Fact 3 of 6 is missing"),
        ("DELETE FROM onceward_facts WHERE seq = 6", "Fact 6 of 6 is missing"),
        ("UPDATE onceward_runs SET checkpoint = CAST('{}' AS BLOB)", "The checkpoint is not what the facts add up to"),
        ("UPDATE onceward_runs SET checkpoint = 'text'", "The checkpoint is not what the facts add up to"),
        ("UPDATE onceward_runs SET lease = 'x'", "A lease is held"),
    ],
)
def test_a_changed_row_is_found(finished, damage, fault):
    with closing(sqlite3.connect(finished.home / "ledger.db")) as database, database:
        database.execute(damage)
    assert fault in finished.app.verify().faults[0].text


@pytest.mark.parametrize(
    ("damage", "fault"),
    [(lambda path: path.unlink(), "cannot be read"), (lambda path: path.write_text("y"), "does not match its digest")],
)
def test_a_missing_or_changed_blob_is_found(finished, damage, fault):
    (blob,) = (each for each in (finished.home / "blobs").rglob("*") if each.is_file())
    damage(blob)
    assert fault in finished.app.verify().faults[0].text


def test_a_checkpoint_is_rebuilt_from_the_facts(finished):
    with closing(sqlite3.connect(finished.home / "ledger.db")) as database, database:
        database.execute("UPDATE onceward_runs SET checkpoint = 'text'")
    assert finished.app.verify(repair=True).faults == []
    assert finished.app.runs()[0].output == "Done"


def test_a_damaged_file_is_reported_for_each_run_that_holds_it(laptop):
    app, laptop.verifies = laptop.deploy(Agent("a", model=Script())), False
    runs = [app.start("a", files={"a.txt": "shared"}).wait(30) for _ in range(2)]
    next((laptop.home / "blobs/default").rglob(runs[0].files()[0].digest)).write_text("changed")
    assert {fault.run_id for fault in app.verify().faults} == {run.id for run in runs}
