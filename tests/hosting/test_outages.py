"""Two app processes, `inngest start` and Postgres, each killed while 200 runs go on."""

import os
import re
import time
from contextlib import suppress

import pytest

from onceward import LedgerError
from tests.support.gunicorn import Gunicorn
from tests.support.loopback import eventually
from tests.support.payer import done, pay
from tests.support.postgres import Postgres

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

RUNS = 200


@pytest.fixture
def ledger_server(postgres):
    """Apart from Inngest's, which the `postgres` fixture holds."""
    server = Postgres().start()
    yield server
    server.stop()


def test_each_effect_happens_once_and_each_hop_can_be_read_in_the_dashboard(tmp_path, self_hosted, ledger_server, bank):
    agent = {"bank_url": bank.url, "effect": "reconciled", "settle": 2}
    timeouts = {"ONCEWARD_LEASE": "5s", "ONCEWARD_GRACE": "2s"}
    with Gunicorn(tmp_path, ledger_server.new_database(), self_hosted.url, agent, workers=2, **timeouts) as host:
        host.start().onceward("sync", host.url)
        runs = []

        def wipe_inngest():
            self_hosted.kill()
            self_hosted.start()
            host.onceward("sync", host.url)

        def kill_app():
            host.kill()
            host.start()

        def kill_postgres():
            ledger_server.kill()
            ledger_server.start()

        def finished():
            with suppress(LedgerError):
                host.desk.sweep()
                return len(host.desk.runs(status="completed", limit=RUNS)) == RUNS or time.sleep(0.5)

        # Each strikes while payments are booked and not yet answered.
        for outage, count in ((wipe_inngest, 40), (kill_app, 80), (kill_postgres, 80)):
            booked = bank.hold("booked", skip=5, count=5)
            runs += [host.desk.start("payer", [pay(f"{len(runs) + n:03}")]) for n in range(count)]
            booked.reached(5)
            outage()
            booked.release()
        eventually(finished, 240)

        assert bank.paid == [f"{n:03}" for n in range(RUNS)]
        assert [run.output for run in runs] == [done(invoice) for invoice in bank.paid]
        assert host.desk.verify().faults == []
        assert any(fact.kind == "call.attempt_lost" for run in runs for fact in run.facts())

        def shown(run):
            """By hop number, what the dashboard has for a run: the label and the summary."""
            os.environ["ONCEWARD_DASHBOARD_URL"] = self_hosted.url
            segments = [link.rpartition("=")[2] for _, link in host.desk._services.dashboard_links(run.id)]
            steps = [step for segment in reversed(segments) for step in self_hosted.steps(segment) if step.output]
            hops = [step for step in steps if re.fullmatch(r"\d+ (model|pay|recover pay)", step.label)]
            return {int(step.label.split()[0]): step.output.get("did") for step in hops}

        # The history of the first forty went with the engine that was wiped.
        for run in runs[40:]:
            taken = {fact.hop for fact in run.facts() if fact.kind in ("model.replied", "call.settled")}
            hops = eventually(lambda run=run, taken=taken: (found := shown(run)).keys() >= taken and found)
            assert all(hops.values()), (run.id, hops)
