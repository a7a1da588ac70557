"""A commit made without the lock does exactly what it would have done with it."""

import pytest
from sqlalchemy import select, update

from onceward import Agent, LedgerError, Onceward, Read, tool
from onceward.engines.steps import Steps
from onceward.ledger import commit, schema
from onceward.ledger.senders import Senders
from onceward.models import FunctionModel, call, reply
from onceward.state import facts as f
from tests.support.bank import Gate, Script
from tests.support.loopback import eventually

STUCK = f.RunStuck(reason="For the test.")


@pytest.fixture(params=["sqlite", "postgres"])
def leased(request, tmp_path):
    """A ledger, and the transaction in which a worker took a run's lease. No engine comes for the run."""
    agent = Agent("idle", model=FunctionModel(lambda turn: reply()))
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgres" else None
    with Onceward([agent], home=tmp_path, database_url=url) as app:
        app._services.local.client_only = True
        with app._ledger.lock(app.start("idle", "Go").id) as run:
            run.take_lease()
        yield app._ledger, run
        assert app.verify().faults == []


@pytest.fixture(autouse=True)
def _however_slow_this_machine_is(monkeypatch):
    monkeypatch.setattr(commit, "_OLDEST_TIME", 30.0)


def end_the_hop(ledger, last, also=lambda run: None):
    """The runs that the change was tried on."""
    tries = []

    def change(run):
        tries.append(run)
        also(run)
        run.release_lease()
        run.commit([STUCK], ends_hop=True)

    ledger.commit(last.row.id, change, last)
    assert ledger.row(last.row.id) == tries[-1].row
    assert [each.fact for each in ledger.journal.entries(tries[-1].row)].count(STUCK) == 1
    return tries


def test_an_untouched_row_needs_no_lock(leased):
    assert len(end_the_hop(*leased)) == 1


def test_a_signal_that_came_meanwhile_is_read(leased):
    ledger, last = leased
    with ledger.lock(last.row.id) as other:
        other.send_signal(stop := f.StopRequested(status="cancelled", reason="Enough."))
    _, second = end_the_hop(ledger, last)
    assert stop.reason in [getattr(each, "reason", None) for each in second.appended]


def test_a_worker_that_froze_while_it_worked_out_the_commit_reads_the_clock_again(leased):
    leased[1].clock_offset -= 60
    first, second = end_the_hop(*leased)
    assert second.now >= first.now + 60


@pytest.mark.parametrize("change", [{"lease": "another"}, {"owner": "another"}, {"segment": 7}, {"lease_until": 1}])
def test_a_row_that_another_worker_has_taken_is_read_again(leased, change):
    with leased[0].database.write() as connection:
        connection.execute(update(schema.runs).values(change))
    assert len(end_the_hop(*leased)) == 2


def test_a_commit_that_the_database_lost_is_not_built_on(leased):
    leased[1].row.seq += 1
    assert end_the_hop(*leased)[-1].row.seq == 2


def test_a_change_that_needs_another_table_gets_the_lock(leased):
    assert len(end_the_hop(*leased, also=lambda run: run.connection.execute(select(schema.claims)))) == 2


def test_the_local_engine_takes_no_lock_for_a_model_or_a_read(embedded, monkeypatch):
    @tool(effect=Read())
    def look(page: int) -> int:
        return page

    def plan(turn):
        return reply(call(look, page=turn.number)) if turn.number < 20 else reply("Done.")

    app = embedded.deploy(Agent("reader", model=FunctionModel(plan), tools=[look]))
    locks, lock = [], app._ledger.lock
    monkeypatch.setattr(app._ledger, "lock", lambda *args: locks.append(args) or lock(*args))
    assert (app.start("reader", "Go").wait().output, locks) == ("Done.", [])


def test_a_write_that_still_runs_is_not_recorded_as_ended_when_its_hop_cannot_commit(laptop, monkeypatch):
    gate, commit_hop = Gate(), Steps._commit

    def fail_once(steps, hop, facts, *rest):
        if any(isinstance(each, f.AttemptLost) for each in facts):
            monkeypatch.setattr(Steps, "_commit", commit_hop)
            raise LedgerError("The database blinked.")
        return commit_hop(steps, hop, facts, *rest)

    ended = []
    monkeypatch.setattr(Steps, "_commit", fail_once)
    monkeypatch.setattr(Senders, "record_end", lambda *args: ended.append(args))
    run = laptop.start(Agent("a", model=Script(call("pay")), tools=[tool(lambda: gate(), name="pay", timeout=0.1)]))
    assert (run.wait(30).waiting_for, ended) == (["unknown_outcome"], [])
    gate.open()
    eventually(lambda: run.status == "completed")


def test_a_worker_does_not_wait_out_its_own_lease_when_a_commits_answer_is_lost(laptop, bank, monkeypatch):
    commit_hop = Steps._commit

    def lose_the_answer(steps, hop, *rest):
        committed = commit_hop(steps, hop, *rest)
        if hop.outcome:
            monkeypatch.setattr(Steps, "_commit", commit_hop)
            raise LedgerError("The connection was lost.")
        return committed

    monkeypatch.setenv("ONCEWARD_LEASE", "1h")
    monkeypatch.setattr(Steps, "_commit", lose_the_answer)
    run = laptop.start(Agent("a", model=Script(call("pay", invoice="A")), tools=[bank.tool()])).wait(30)
    assert (run.status, len(run.writes())) == ("completed", 1)
