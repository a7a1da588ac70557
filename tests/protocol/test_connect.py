"""`onceward worker`, as a process of its own."""

import os
import subprocess
import sys

import pytest

from onceward import Agent, Onceward
from tests.protocol.lab import ended, until

APP = """
from onceward import Agent, Onceward
from onceward.models import FunctionModel, reply

app = Onceward([Agent("echo", model=FunctionModel(lambda turn: reply(turn.input)))], name="connected")
"""
WORKER = [sys.executable, "-m", "onceward", "worker"]

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _project(tmp_path):
    (tmp_path / "desk.py").write_text(APP)
    os.environ["ONCEWARD_APP"] = "desk:app"


def test_a_worker_with_no_address_syncs_takes_steps_and_stops_on_sigterm(inngest_server):
    os.environ["INNGEST_DEV"] = inngest_server.url
    with subprocess.Popen(WORKER) as worker, Onceward([Agent("echo")], name="connected") as app:
        try:
            until(lambda: "connected" in inngest_server.apps())
            run = app.start("echo", "Hello")
            until(lambda: app.sweep() and run.status == "completed")
            assert (ended(run), run.output) == (["completed"], "Hello")
        finally:
            worker.terminate()
        assert worker.wait(60) == 0


def test_a_worker_with_no_inngest_says_what_to_set():
    refused = subprocess.run(WORKER, capture_output=True, text=True, check=False)
    assert refused.returncode != 0
    assert "Set INNGEST_SIGNING_KEY" in refused.stderr
