"""The refund service as its README runs it: a real server, signed webhooks and the command line."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from examples.refunds.bank import Bank, Transfer
from tests.support.loopback import eventually, free_port
from tests.support.pictures import noise, pdf
from tests.support.processes import ROOT
from tests.support.providers import Say, StandIn
from tests.support.scale import PATIENCE

pytestmark = pytest.mark.slow

UVICORN = [sys.executable, "-m", "uvicorn", "examples.refunds.api:api"]
ONCEWARD = [sys.executable, "-m", "onceward"]


@contextmanager
def server(port):
    """It ends by SIGKILL."""
    log = Path("dev.log")
    with (
        log.open("w") as out,
        subprocess.Popen([*UVICORN, f"--port={port}"], stdout=out, stderr=out) as process,
    ):
        try:
            eventually(lambda: "Uvicorn running" in log.read_text(), PATIENCE)
            yield
        finally:
            process.kill()


def output_of(*command):
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def post(event_id, *files, **event):
    answer = output_of("sh", ROOT / "examples/refunds/helpdesk.sh", event_id, json.dumps(event), *files)
    return answer["actions"][0]["action"]


@pytest.fixture
def port():
    port = free_port()
    os.environ.update(PYTHONPATH=str(ROOT), ONCEWARD_APP="examples.refunds.app:app")
    os.environ.update(
        ONCEWARD_PUBLIC_URL=f"http://127.0.0.1:{port}/agents", ONCEWARD_WEBHOOK_HELPDESK_SECRET="whsec_" + "Ab0/" * 8
    )
    return port


def test_a_photo_and_a_pdf_in_the_report_reach_the_model_whose_doubt_goes_to_finance(port):
    Path("photo.jpg").write_bytes(photo := noise((800, 600), "JPEG"))
    Path("receipt.pdf").write_bytes(receipt := pdf("Order A-1, Mira, $4.00"))
    with StandIn("anthropic", lambda request: Say('{"doubt": "The total is $4."}')) as provider:
        os.environ.update(provider.environment, ONCEWARD_MODEL=provider.name)
        with server(port):
            assert post("1", "photo.jpg", "receipt.pdf", type="parcel.lost", order="A-1") == "started"
            (request,) = eventually(lambda: output_of(*ONCEWARD, "approvals", "--json"), PATIENCE)
    assert [each.data for each in provider.requests[0].files] == [photo, receipt]
    assert (request["args"]["cents"], request["args"]["doubt"]) == (40_00, "The total is $4.")


def test_a_refund_is_approved_paid_and_reversed_across_a_kill(port):
    with server(port):
        assert [post("1", type="parcel.lost", order="A-2") for _ in range(2)] == ["started", "exists"]
        (request,) = eventually(lambda: output_of(*ONCEWARD, "approvals", "--json"), PATIENCE)
        output_of(*ONCEWARD, "approve", request["id"], "--as=ana", "--json")
        eventually((bank := Bank(Path(".onceward/refunds/bank.db"))).transfers, PATIENCE)
    with server(port):
        assert post("2", type="customer.replied", order="A-2", parcel_arrived=True) == "signalled"
        url = f"http://127.0.0.1:{port}/orders/A-2/refund"
        eventually(lambda: output_of("curl", "-sS", "--noproxy", "*", url)["outcome"] == "reversed", PATIENCE)
    assert bank.transfers() == [Transfer("Jon", 900_00), Transfer("Jon", -900_00)]
