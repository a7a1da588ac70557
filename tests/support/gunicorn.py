"""The payer under gunicorn, in production mode, as docs/how-to/self-hosting.md has it."""

import os
import subprocess
import sys
import uuid
from contextlib import ExitStack, suppress

import httpx
import psutil

from onceward import Onceward
from tests.support.loopback import HOST, eventually, free_port
from tests.support.payer import payer
from tests.support.processes import bare_environment
from tests.support.signing_engine import EVENT_KEY, SIGNING_KEY
from tests.support.site import ROLES

_PROJECT = """
from onceward import Onceward
from tests.support.payer import payer

app = Onceward([payer(**{agent!r})], roles={roles!r})
"""


class Gunicorn(ExitStack):
    """`desk` has the same settings in this process, as an operator's command line would."""

    def __init__(self, folder, database_url, engine_url, agent, *, workers=1, **settings):
        super().__init__()
        (folder / "project.py").write_text(_PROJECT.format(agent=agent, roles=ROLES))
        settings |= {
            "ONCEWARD_APP": "project:app",
            "ONCEWARD_PRODUCTION": "true",
            "ONCEWARD_HOME": str(folder / "home"),
            "ONCEWARD_DATABASE_URL": database_url,
            "ONCEWARD_VAULT_KEY": uuid.uuid4().hex,
            "INNGEST_BASE_URL": engine_url,
            "INNGEST_SIGNING_KEY": SIGNING_KEY,
            "INNGEST_EVENT_KEY": EVENT_KEY,
        }
        os.environ.update(settings)
        self._folder, self._workers, self._environment = folder, workers, bare_environment() | settings
        self.url = f"http://{HOST}:{free_port()}"
        self.http = self.enter_context(httpx.Client(base_url=self.url, trust_env=False, timeout=60))
        self.desk = self.enter_context(Onceward([payer(**agent)], roles=ROLES))
        self.desk.migrate()
        self.process = None
        self.callback(lambda: print((folder / "gunicorn.log").read_text()[-5000:]))
        self.callback(self.kill)

    def start(self):
        options = ["--bind", self.url.removeprefix("http://"), f"--workers={self._workers}", "--threads=64"]
        options += ["--graceful-timeout=660", "--no-control-socket"]
        with (self._folder / "gunicorn.log").open("ab") as log:
            command = [sys.executable, "-m", "gunicorn", *options, "onceward.wsgi:application"]
            self.process = psutil.Popen(command, cwd=self._folder, env=self._environment, stdout=log, stderr=log)
        eventually(self._is_healthy, 60)
        return self

    def kill(self):
        """SIGKILL the server and all its processes."""
        if self.process and self.process.poll() is None:
            self.process.suspend()
            for process in [*self.process.children(), self.process]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self.process.wait()

    def onceward(self, *arguments):
        command = [sys.executable, "-m", "onceward", *arguments]
        return subprocess.check_output(command, cwd=self._folder, env=self._environment, text=True)

    def _is_healthy(self):
        assert self.process.poll() is None, "gunicorn exited."
        with suppress(httpx.TransportError):
            return self.http.get("/healthz").status_code == 200
        return False
