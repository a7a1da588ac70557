"""A real backup, work that goes on after it, and a real restore that forgets that work."""

import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from onceward import NOT_DONE, Agent, Approval, Keyed, Reconciled
from onceward.models import call
from tests.support.bank import Script
from tests.support.postgres import find_binaries


class Backup:
    def __init__(self, site):
        self._site, self._file = site, site.home.parent / "backup"
        if site.database_url:
            self._postgres("pg_dump", "--format=custom", f"--file={self._file}")
        else:
            with (
                closing(sqlite3.connect(site.home / "ledger.db")) as live,
                closing(sqlite3.connect(self._file)) as copy,
            ):
                live.backup(copy)

    def restore(self, *agents):
        """As docs/how-to/restoring.md says: nothing runs until writes are paused."""
        site = self._site
        site.app.close(10)
        if site.database_url:
            self._postgres("pg_restore", "--clean", self._file)
        else:
            for each in site.home.glob("ledger.db*"):
                each.unlink()
            shutil.copy(self._file, site.home / "ledger.db")
        site.app.pause(restored=True)
        return site.deploy(*agents)

    def _postgres(self, program, *options):
        subprocess.run([find_binaries() / program, f"--dbname={self._site.database_url}", *options], check=True)


def agents(bank):
    def by_invoice(ctx, args):
        return {"found": True} if (args.invoice, args.cents) in bank.payments else NOT_DONE

    effects = {
        "keyed": Keyed(),
        "expired": Keyed(ttl="1h"),
        "by_key": Reconciled(bank.look_up, settle=0.01),
        "by_invoice": Reconciled(by_invoice, settle=0.01),
        "manual": None,
    }
    return [
        Agent(
            name, model=Script(*(call("pay", invoice=f"{name} {n}") for n in (1, 2))), tools=[bank.tool(effect=effect)]
        )
        for name, effect in effects.items()
    ]


def asked_about(run):
    return [each.args["invoice"] for each in run.wait(30).unresolved if each.waiting_for == "unknown_outcome"]


@pytest.mark.slow
def test_no_write_of_any_class_is_repeated_after_a_restore(embedded, bank):
    app = embedded.deploy(*agents(bank))
    app.pause()
    ids = {name: app.start(name, "Go").wait(30).id for name in app.agents}
    backup = Backup(embedded)  # It has each run's first call, not yet sent, and nothing of its second.
    app.resume()
    assert {app.run(each).wait(30).status for each in ids.values()} == {"completed"}
    embedded.advance(2 * 3600)
    paid = list(bank.payments)

    app = backup.restore(*agents(bank))
    app.resume()
    runs = {name: app.run(each) for name, each in ids.items()}
    assert {name: asked_about(run) for name, run in runs.items()} == {
        "keyed": ["keyed 2"],  # The first was sent again under the same key. The second has a new one.
        "expired": ["expired 1"],
        "by_key": ["by_key 2"],
        "by_invoice": [],
        "manual": ["manual 1"],
    }
    app.resume(restored=True)  # The runs that are under way stay in doubt.
    for run in runs.values():
        while run.wait(30).unresolved:
            run.resolve(run.unresolved[0].id, "done", actor="ana")
        assert run.status == "completed"
    assert (bank.payments, len(paid)) == (paid, 10)
    assert len(bank.keys) == 11


def test_a_forgotten_run_that_is_started_again_is_doubted_until_the_doubt_is_lifted(laptop, bank):
    app = laptop.deploy(*agents(bank))
    app.migrate()
    backup = Backup(laptop)
    app.start("keyed", "Go", key="delivery 7").wait(30)
    app = backup.restore(*agents(bank))
    assert asked_about(app.start("keyed", "Go", key="delivery 7")) == ["keyed 1"]
    app.resume()
    app.resume(restored=True)
    assert app.start("manual", "Go").wait(30).status == "completed"


@pytest.mark.slow
def test_a_write_that_never_happened_is_sent_once_a_person_says_so_and_writes_are_resumed(laptop, bank):
    app = laptop.deploy(*agents(bank))
    app.pause(restored=True)
    run = app.start("manual", "Go").wait(30)
    run.resolve(run.unresolved[0].id, "not_done")
    assert (run.wait(30).waiting_for, bank.payments) == (["resume"], [])
    app.resume(restored=True)
    app.resume(restored=True, run=run.id)
    app.resume()
    assert (run.wait(30).status, len(bank.payments)) == ("completed", 2)


@pytest.mark.parametrize(("forgotten", "now"), [({"cents": 40}, None), (None, {"cents": 40})])
def test_a_gated_write_goes_to_a_person_since_an_edit_changes_its_key(laptop, bank, forgotten, now):
    pay = bank.tool(effect=Keyed(), approval=Approval("finance", when=lambda ctx, args: args.cents > 50))
    agent = Agent("a", model=Script(call("pay", invoice="A")), tools=[pay])
    run = laptop.start(agent).wait(30)
    backup = Backup(laptop)
    run.approvals()[0].approve(actor="ana", args=forgotten)
    run.wait(30)
    app = backup.restore(agent)
    app.resume()
    app.approvals()[0].approve(actor="ana", args=now)
    assert (asked_about(app.run(run.id)), len(bank.payments)) == (["A"], 1)
