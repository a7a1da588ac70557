"""The engine may run a step again, or twice at once, and may never get its answer."""

import os

from onceward import Agent, Keyed, tool
from onceward.models import FunctionModel, call, reply
from tests.protocol.lab import ended, label_in_progress, paid, payer, until
from tests.support.bank import Gate
from tests.support.scale import scaled


def test_the_same_step_run_twice_at_once_sends_once(lab, bank):
    app, sending, twins = lab.deploy(payer(bank)), Gate(), {}
    lab.before_step = twins.setdefault
    bank.before.append(sending)
    run = app.start("payer", ["A-1"])
    sending.wait()
    assert twins["2 pay"]()["next"] == "sleep"
    sending.open()
    assert ended(run) == ["completed"]
    assert len(bank.keys) == 1


def test_each_hop_runs_under_its_own_label_when_a_fifth_of_the_answers_are_lost(lab):
    seen = []

    @tool(effect=Keyed())
    def pay(number: int) -> None:
        """Pay."""
        seen.append((label_in_progress.get(), f"{2 * number + 2} pay"))

    def plan(turn):
        seen.append((label_in_progress.get(), f"{2 * turn.number + 1} model"))
        return reply(call(pay, number=turn.number)) if turn.number < turns else reply("Done")

    def lose_every_fifth(step):
        if len(lab.steps) % 5 == 0:
            raise ConnectionError("The answer never reached the engine.")

    turns, lab.after_step = scaled(5, full=120), lose_every_fifth
    run = lab.start(Agent("payer", model=FunctionModel(plan), tools=[pay], max_turns=None))
    assert ended(run) == ["completed"]
    assert len(seen) == 2 * turns + 1
    assert [(label, hop) for label, hop in seen if label != hop] == []
    assert all(step.output.get("did") for step in lab.steps if step.label.endswith(("pay", "model")))


def test_a_claim_whose_answer_is_lost_succeeds_when_it_is_retried(lab, bank):
    def lose_the_first(step):
        if len(lab.steps) == 1:
            raise ConnectionError("The answer never reached the engine.")

    lab.after_step = lose_the_first
    run = lab.start(payer(bank), "A-1")
    assert ended(run) == ["completed"]
    assert len({step.owner for step in lab.steps}) == 1
    assert all(step.output.get("did") for step in lab.steps if step.label.endswith("model"))


def test_heartbeats_keep_the_lease_of_a_hop_that_outlasts_it(lab, bank):
    os.environ["ONCEWARD_LEASE"] = "3s"
    app, sending, twins = lab.deploy(payer(bank)), Gate(), {}
    lab.before_step = twins.setdefault
    bank.before.append(sending)
    run = app.start("payer", ["A-1"])
    sending.wait()
    first = app._ledger.row(run.id)

    def renewed_past_its_first_end():
        row, now = app._ledger.row_and_time(run.id)
        return now > first.lease_until and row.lease_until > now + 2

    until(renewed_past_its_first_end)
    assert twins["2 pay"]()["next"] == "sleep"
    sending.open()
    assert ended(run) == ["completed"]
    assert (len(bank.keys), paid(bank)) == (1, ["A-1"])
