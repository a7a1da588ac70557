"""The workers, the engine, the database and the outside world, all on loopback."""

import logging
import os
import threading
import time
import uuid
from contextlib import suppress

from onceward import OncewardError
from onceward.app.registration import sync
from scripts.chaos.agents import build_app
from scripts.chaos.bank import Bank
from scripts.chaos.traps import Traps
from tests.support.cluster import balancer
from tests.support.inngest_server import InngestServer
from tests.support.issuer import Issuer
from tests.support.loopback import serve
from tests.support.postgres import Postgres
from tests.support.processes import Worker
from tests.support.signing_engine import EVENT_KEY, SIGNING_KEY
from tests.support.site import ROLES

LEASE = 2
_WORKERS = 3
_AFTER_THAW = 4

journal = logging.getLogger("chaos")
journal.setLevel(logging.INFO)


class Fleet:
    """`desk` acts for people and reads, and never takes a hop. Whatever is started is stopped by `stack`."""

    def __init__(self, stack, folder, engine, without, random):
        self.version = self.thawed_at = 0
        self.workers, self._retired = [], []
        self.thawing = threading.Lock()
        """While this lock is held, no frozen worker is thawed."""
        self.dashboard, self.unheard_cancels = threading.Lock(), set()
        """The runs that were cancelled in Inngest and have not ended. Whoever holds the lock keeps Inngest up."""
        self._thaw_at = {}
        self._folder, self._without, self._random = folder, without, random
        self.traps = Traps(folder / "traps")
        self.bank = stack.enter_context(Bank(self.traps))
        self.issuer = stack.enter_context(Issuer())
        self.issuer.bills = self.bank
        self.postgres = Postgres().start()
        stack.callback(self.postgres.stop)
        self._settings = {"ONCEWARD_LEASE": str(LEASE), "ONCEWARD_GRACE": "0.2", "ONCEWARD_VAULT_KEY": uuid.uuid4().hex}
        self._settings["SSL_CERT_DIR"] = str(folder)  # Nothing here speaks TLS, and loading certificates is slow.
        self.server, self.synced = None, False
        if engine == "inngest":
            self.server = InngestServer(keys=(SIGNING_KEY, EVENT_KEY)).start()
            stack.callback(self.server.stop)
            self._settings |= {"INNGEST_SIGNING_KEY": SIGNING_KEY, "INNGEST_EVENT_KEY": EVENT_KEY}
            self._settings |= {"INNGEST_BASE_URL": self.server.url, "ONCEWARD_GRACE": "0.5"}
            self.address = stack.enter_context(serve(balancer(self._any_worker)))
        os.environ.update(self._settings)
        self._app = {"home": str(folder / "home"), "database_url": self.postgres.new_database(), "roles": ROLES}
        self._app |= {"bank_url": self.bank.url, "issuer_url": self.issuer.url}
        self.desk = stack.enter_context(build_app(self.traps, version=0, **self._app))
        self.desk._services.local.client_only = True
        vars(self.desk._services)["take_over"] = lambda run_ids: None  # Or `app.call` would start an engine here.
        self.issuer.connect(self.desk)
        stack.callback(lambda: [worker.kill() for worker in (*self.workers, *self._retired)])
        self.tend()

    def awake(self):
        """The workers that may be struck."""
        return [each for each in self.workers if not (each.dead or each.frozen or self.traps.is_frozen(each.pid))]

    def is_shaken(self):
        """Whether a worker is frozen or has only just thawed, so that a send may still come."""
        return bool(self.frozen()) or time.monotonic() < self.thawed_at + _AFTER_THAW

    def frozen(self):
        return [each for each in (*self.workers, *self._retired) if each.frozen]

    def freeze(self, worker, seconds, since=None):
        self.traps.mark_frozen(worker.pid)
        self._thaw_at[worker.pid] = time.time() + seconds
        if since is None:
            worker.freeze()
        worker.frozen = True
        journal.info("%s is frozen", worker.pid)

    def find(self, pid):
        return next((each for each in (*self.workers, *self._retired) if each.pid == pid), None)

    def retire(self, worker):
        self.workers.remove(worker)
        self._retired.append(worker)
        worker.terminate()
        journal.info("%s is told to stop", worker.pid)

    def tend(self):
        """Thaw whoever is due, and replace the dead."""
        for group in (self.workers, self._retired):
            for worker in [each for each in group if each.dead]:
                journal.info("%s is dead", worker.pid)
                group.remove(worker)
        for worker in self.frozen():
            if time.time() >= self._thaw_at[worker.pid]:
                with self.thawing:
                    worker.thaw()
                self.traps.mark_frozen(worker.pid, False)
                self.thawed_at = time.monotonic()
                journal.info("%s is thawed", worker.pid)
        while sum(not each.frozen for each in self.workers) < _WORKERS - 1 or len(self.workers) < _WORKERS:
            self.workers.append(worker := self._spawn())
            journal.info("%s runs version %s, and writes %s", worker.pid, self.version, worker.log_file.name)
        if self.server and not self.synced:
            with suppress(OncewardError):  # It reached a worker that was just struck.
                self.synced = bool(sync(self.address))

    def _spawn(self):
        app = self._app | {"version": self.version}
        options = {"traps": str(self._folder / "traps"), "without": self._without, "app": app}
        return Worker(self._folder, module="scripts.chaos.worker", environment=self._settings, **options)

    def _any_worker(self):
        up = [each for each in self.workers if not (each.frozen or each.dead)]
        return self._random.choice(up) if up else None
