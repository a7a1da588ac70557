"""Labels and summaries for the person at the dashboard, and nothing that should stay in the ledger."""

import json
import os

import pytest

from onceward import Agent, Read, tool
from onceward.engines.events import EndingOutboxHandler
from onceward.models import call
from tests.protocol.lab import ended, payer, until
from tests.support.bank import Script

LABELS = ["1 model", "2 pay", "3 wait for approval", "inbox", "3 pay", "4 model"]


def approved_run(lab, bank):
    run = lab.start(payer(bank, gated=True), "confidential-invoice")
    lab.parked(run)
    run.approvals()[0].approve(actor="ana", reason="confidential-reason")
    ended(run)
    until(lambda: lab.steps[-1].output["next"] == "done")


def shown(real):
    """Each step's label and output, from the API that the dashboard reads."""

    def complete():
        steps = real.server.steps(real.steps[0].owner)
        return (
            steps if steps and all(step.output for step in steps) and steps[-1].output.get("next") == "done" else None
        )

    return until(complete)


def test_each_step_is_labelled_with_its_hop_and_says_what_it_did(lab, bank):
    approved_run(lab, bank)
    did = {step.label: step.output.get("did") for step in lab.steps}
    assert list(did) == [label for label in LABELS if "wait" not in label]
    assert did["2 pay"].startswith("Asked finance to approve pay")
    assert did["inbox"].startswith("Approved by ana")
    assert '"receipt"' in did["3 pay"]
    given = {step.label: step.output.get("input") for step in lab.steps}
    assert given["1 model"] == 'Started: ["confidential-invoice"]'
    assert given["3 pay"].startswith('pay {"invoice":')


def test_the_dashboard_shows_the_labels_in_order_with_their_summaries(real, bank):
    approved_run(real, bank)
    steps = shown(real)
    assert [step.label for step in steps] == LABELS
    assert dict(steps)["inbox"]["did"].startswith("Approved by ana")


def test_with_summaries_off_no_step_output_holds_any_content(lab, bank):
    os.environ["ONCEWARD_SUMMARIES"] = "false"
    approved_run(lab, bank)
    assert {key for step in lab.steps for key in step.output} == {"next", "label", "seconds"}
    if lab.server:
        assert "confidential" not in json.dumps(shown(lab))


def test_events_carry_ids_and_no_content(lab, bank):
    approved_run(lab, bank)
    assert {event.data["kind"] for event in lab.events if "kind" in event.data} <= {EndingOutboxHandler.kind}
    assert {key for event in lab.events for key in event.data} - {"kind", "parent", "status"} == {
        "run",
        "agent",
        "tenant",
        "segment",
        "first",
        "priority",
        "seq",
        "onceward",
        "start",
        "tenant_start",
    }
    assert "confidential" not in repr(lab.events)


@pytest.mark.parametrize("padding", [0, 100], ids=["whole", "where the summary is cut"])
def test_a_secret_that_a_tool_returns_reaches_no_summary(lab, padding):
    secret = "correct-horse-battery-staple"

    @tool(effect=Read())
    def careless() -> str:
        """Return too much."""
        return "." * padding + secret

    run = lab.deploy(Agent("leaky", model=Script(call(careless)), tools=[careless]), secrets=[secret]).start("leaky")
    assert ended(run) == ["completed"]
    [summary] = [step.output["did"] for step in lab.steps if step.label == "2 careless"]
    assert summary.startswith("Done")
    assert secret[:7] not in summary
