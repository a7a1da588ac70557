"""The index follows the facts, whoever wrote them, and goes when they go."""

import json
import shutil
import time
from pathlib import Path

import pytest
from sqlalchemy import select, text, update

from onceward import LedgerError, Onceward
from onceward.app import application
from onceward.ledger import schema
from onceward.ledger.index import update as indexing
from tests.console.person import Person
from tests.finding.office import agents, bill, run, task
from tests.formats.office import open_office
from tests.support.loopback import eventually
from tests.support.statements import traced

FORMAT_1 = Path(__file__).parents[1] / "formats" / "format-1-schema-0001"
INDEX = (schema.run_index, schema.effects, schema.usage, schema.approvals)


def execute(app, statement):
    with app._ledger.database.write() as connection:
        connection.execute(statement)


def stored(app):
    with app._ledger.database.read() as connection:
        return repr([connection.execute(select(table)).all() for table in INDEX]).lower()


def test_a_ledger_of_the_first_format_has_its_runs_writes_requests_and_usage(tmp_path):
    contents = json.loads((FORMAT_1 / "contents.json").read_text())
    ids = {name: each["id"] for name, each in contents["runs"].items()}
    with open_office(shutil.copytree(FORMAT_1, tmp_path / "home"), []) as app:
        app._services.local.client_only = True
        app._ledger.database.skew = contents["written_at"] - time.time()
        assert [each.id for each in app.runs(search="finished")] == [ids["finished"]]
        assert [each.id for each in app.runs(trouble=True)] == [ids["unknown"]]
        assert [each.run_id for each in app.approvals(search="compacted 900")] == [ids["compacted"]]
        sent = {each.args["invoice"]: each.outcome for each in app.effects() if each.attempts}
        assert sent == {"finished": "done", "unknown": "unknown"}
        rows, total = list(app._ledger.every_run()), app.usage(tenant=None).total
        assert (total.runs, total.turns) == (len(rows), sum(row.turns for row in rows))
        assert app.verify().faults == []


@pytest.mark.parametrize("how", ["erase", "prune"])
def test_nothing_of_an_erased_run_is_left_to_find_but_its_id_and_its_cost(office, app, how):
    erased = run(app, bill("Xylophone", 900), title="Xylophone", key="xylophone", actor="xylophone")
    erased.approvals()[0].approve(actor="ana")
    erased.wait(30)
    assert (len(app.effects(search="xylophone")), "xylophone" in stored(app)) == (1, True)
    office.advance(60)
    app.erase(erased.id) if how == "erase" else app.prune("1s")
    assert "xylophone" not in stored(app)
    assert (app.runs(search="xylophone"), app.effects(), app.runs(search=erased.id)) == ([], [], [erased])
    assert (app.usage().total.dollars, "xylophone" in stored(app)) == (0.5, False)


def test_a_run_that_is_erased_while_it_is_being_indexed_stays_erased(app, monkeypatch):
    erased, read = run(app, bill("Xylophone")), indexing.Indexer._read

    def read_then_erase(*args):
        rows = read(*args)
        app.erase(erased.id)
        return rows

    monkeypatch.setattr(indexing.Indexer, "_read", read_then_erase)
    assert (app.effects(), "xylophone" in stored(app)) == ([], False)


def test_a_long_run_is_indexed_from_where_it_was_left(app, monkeypatch):
    monkeypatch.setattr(indexing, "_SHORT_RUN", 0)
    long = run(app, bill("A-1"), bill("A-2", 900), bill("A-3", -1))
    assert [each.outcome for each in app.effects()] == ["waiting", "done"]
    left_at, firsts, read = long.snapshot().last_seq, [], indexing.RunRows.add
    monkeypatch.setattr(indexing.RunRows, "add", lambda rows, entry: firsts.append(entry.seq) or read(rows, entry))
    long.approvals()[0].approve(actor="ana")
    long.wait(30).undo(app.effects()[-1].id)
    long.wait(30)
    assert [each.outcome for each in app.effects()] == ["done", "failed", "done", "undone"]
    assert set(firsts) == set(range(left_at + 1, long.snapshot().last_seq + 1))
    assert app.usage().total.decisions == 1


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE onceward_effects SET approved_by = 'nobody'",
        "DELETE FROM onceward_effects",
        "DELETE FROM onceward_run_index",
        "UPDATE onceward_usage SET dollars = 0",
        "UPDATE onceward_approvals SET words = ''",
    ],
)
def test_verify_finds_an_index_that_differs_from_the_facts_and_repairs_it(laptop, damage):
    app = laptop.deploy(*agents())
    run(app, bill(), bill("A-2", 900))
    before = app.effects()
    execute(app, text(damage))
    assert [each.text for each in app.verify().faults] == [indexing.WRONG_INDEX]
    assert (app.verify(repair=True).faults, app.effects()) == ([], before)


def test_what_an_older_worker_adds_is_indexed_by_migrate(app):
    waiting = run(app, bill("A-1", 900))
    assert app.effects()[0].outcome == "waiting"
    waiting.approvals()[0].approve(actor="ana")
    waiting.wait(30)
    execute(app, update(schema.runs).values(format=1, needs_indexing=False))  # It sets no mark.
    app.migrate()
    assert app.effects()[0].outcome == "done"


def test_a_damaged_run_does_not_stop_the_lists(office, app):
    office.verifies = False
    damaged, sound = run(app, bill("A-1")), run(app, bill("A-2"))
    execute(app, update(schema.facts).filter_by(run_id=damaged.id, kind="model.replied").values(body=b"{"))
    assert [each.run_id for each in app.effects()] == [sound.id]
    assert app.runs(search="task") == [sound, damaged]


def test_a_run_whose_second_indexing_meets_an_outage_is_indexed_again(app, monkeypatch):
    paid = run(app, bill("A-1"))
    before = app.effects()

    def out_of_reach(*_):
        raise LedgerError("The database is restarting.")

    with monkeypatch.context() as patch:  # As by a worker that had found it marked, and was frozen since.
        patch.setattr(app._ledger.journal, "entries", out_of_reach)
        app._services.indexer._index([paid.id])

    assert (len(before), app.effects(), app.verify().faults) == (1, before, [])


def test_a_page_says_so_rather_than_show_part_of_a_list(laptop, monkeypatch):
    monkeypatch.setattr(indexing, "_BATCH", 1)
    monkeypatch.setattr(application, "HTTP_INDEX_TIMEOUT", 0)
    app = laptop.deploy(*agents())
    app._services.indexer._next_tick = float("inf")
    for number in "12":
        run(app, bill(number, 900))
    ana = Person.signed_in(app)
    assert len(ana.open("/").links("/approvals/")) == 2
    assert [ana.open("/effects").status for _ in range(3)] == [503, 503, 200]


def test_a_hop_touches_no_table_of_the_index_and_the_sweep_fills_it(tmp_path):
    with Onceward(agents(), roles={"finance": ["ana"]}, home=tmp_path) as app:
        indexer, statements = app._services.indexer, traced(app)
        indexer._next_tick = float("inf")
        done = app.start("clerk", task(["look", {"page": 1}], bill())).wait(30)
        assert app.runs(status="completed") == [done]
        assert [sql for _, sql in statements if any(table.name in sql for table in INDEX[:3])] == []
        indexer._next_tick = 0
        eventually(lambda: "acme" in stored(app))
