"""What the shipped payables agent costs on Inngest, where each run and each step is billed."""

import getpass
import os
import shutil
from pathlib import Path

import pytest

from functions.payables import members, payables
from steps.payables.folders import invoices_in
from tests.protocol.lab import ended, until

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.slow
@pytest.mark.parametrize(("name", "is_held", "most"), [("01-eyepieces.xml", False, 9), ("10-no-order.xml", True, 15)])
def test_a_batch_of_one_invoice_takes_few_executions(lab, tmp_path, monkeypatch, name, is_held, most):
    os.environ["ONCEWARD_PAYABLES_ERP"] = str(EXAMPLES / "erp")
    monkeypatch.setattr("onceward.engines.events._REPEAT_AFTER", 10)  # So that a busy machine adds no pause,
    for agent in payables.with_descendants():  # and cuts no burst short.
        monkeypatch.setattr(agent, "burst", agent.burst and 600)
    (folder := tmp_path / "inbox").mkdir()
    shutil.copy(EXAMPLES / "invoices" / name, folder)

    run = lab.deploy(payables, roles=members).start(payables, "inbox", files=invoices_in(folder))
    if is_held:
        [request] = until(lab.app.approvals)
        lab.parked(lab.app.run(request.run_id))
        request.approve(actor=getpass.getuser())

    assert (ended(run), run.output["summary"]) == (["completed"], "1 file: 1 posted.")
    assert lab.executions() <= most
    assert "post_bill" in " ".join(step.label for step in lab.steps)
