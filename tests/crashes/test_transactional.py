"""A worker is killed or frozen inside the user's own transaction. The note is made once, and nobody is asked."""

import pytest

from onceward import Onceward
from tests.support.loopback import eventually
from tests.support.notes import Notes
from tests.support.processes import Worker
from tests.support.scale import PATIENCE

pytestmark = pytest.mark.slow


class Office:
    def __init__(self, folder, bank, url):
        self.notes, self.workers = Notes(url).create(), []
        self._folder, self._bank = folder, bank
        self._description = {"app": {"home": str(folder / "home")}, "url": url, "bank_url": bank.url}
        self.desk = Onceward([self.notes.agent()], **self._description["app"])
        self.desk._services.local.client_only = True
        self.desk.runs()

    def spawn(self, point=None, timeout=60):
        environment = {"ONCEWARD_GRACE": "0.05", "ONCEWARD_LEASE": "1s"}
        options = {"module": "tests.support.notes", "point": point, "timeout": timeout, **self._description}
        self.workers.append(Worker(self._folder, environment=environment, **options))
        return self.workers[-1]

    def held_at(self, point, **options):
        hold = self._bank.hold("prepare")
        run = self.desk.start("clerk", "Hello")
        worker = self.spawn(point, **options)
        hold.reached()
        return run, worker, hold

    def frozen_at(self, point, **options):
        run, worker, hold = self.held_at(point, **options)
        with self.desk._ledger.lock(run.id):
            worker.freeze()
        hold.release()
        return run, worker

    def finish(self, run):
        eventually(lambda: run.status not in ("running", "waiting"), PATIENCE)
        assert (run.output, self.notes.bodies) == (["done", {"noted": "Hello"}], ["Hello"])
        assert "call.held" not in kinds(run)


def kinds(run):
    return [fact.kind for fact in run.facts()]


@pytest.fixture(params=["sqlite", "postgres"])
def office(request, tmp_path, bank, monkeypatch):
    monkeypatch.setenv("ONCEWARD_GRACE", "0.05")
    url = f"sqlite:///{tmp_path}/shop.db"
    if request.param == "postgres":
        url = request.getfixturevalue("postgres").new_database().replace("postgresql:", "postgresql+psycopg:")
    office = Office(tmp_path, bank, url)
    with office.desk:
        yield office
        for worker in office.workers:
            worker.kill()
        assert office.desk.verify().faults == []
    office.notes.engine.dispose()


@pytest.mark.parametrize(("point", "attempts"), [("tool", 2), ("commit", 2), ("committed", 1)])
def test_a_killed_worker_leaves_one_note(office, point, attempts):
    run, worker, _ = office.held_at(point)
    worker.kill()
    office.spawn()
    office.finish(run)
    assert kinds(run).count("call.intent") == attempts


@pytest.mark.parametrize("office", ["postgres"], indirect=True)
@pytest.mark.parametrize(("point", "timeout"), [("tool", 60), ("commit", 3)])
def test_the_run_goes_on_past_a_frozen_worker_which_then_cannot_commit(office, point, timeout):
    run, frozen = office.frozen_at(point, timeout=timeout)
    office.spawn()
    office.finish(run)
    before = len(kinds(run))
    frozen.thaw()
    eventually(lambda: len(kinds(run)) > before, PATIENCE)
    office.finish(run)


@pytest.mark.parametrize("office", ["sqlite"], indirect=True)
def test_a_frozen_worker_that_holds_the_file_is_waited_for(office):
    run, frozen = office.frozen_at("commit")
    office.spawn()
    eventually(lambda: "call.lookup_failed" in kinds(run), PATIENCE)
    frozen.thaw()
    office.finish(run)
