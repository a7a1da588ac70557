"""One run is a chain of Inngest runs, of which only one at a time may advance it."""

import pytest

from onceward import Agent, Read, tool
from onceward.models import call
from tests.protocol.lab import HOUR, ended, on_every_engine, paid, payer, until
from tests.support.bank import Gate, Script
from tests.support.scale import scaled


def invoices(count):
    return [f"A-{number:03}" for number in range(count)]


def hops(lab):
    """Not those steps that found the run in other hands."""
    return [step.label for step in lab.steps if "input" in step.output]


def test_a_long_run_continues_as_new_across_several_segments_and_takes_each_hop_once(lab, bank):
    app, count = lab.deploy(payer(bank)), scaled(8, full=160)
    if count < 100:
        lab.shorten_segments(6)
    run = app.start("payer", invoices(count))
    assert ended(run) == ["completed"]
    until(lambda: lab.steps[-1].output["next"] == "done" and not lab.unfinished())
    assert len(bank.keys) == count
    assert hops(lab) == [f"{n} {'model' if n % 2 else 'pay'}" for n in range(1, 2 * count + 2)]
    assert len({step.owner for step in lab.steps}) == lab.steps[-1].segment >= 4


def test_a_run_whose_continue_event_is_lost_goes_on_at_the_next_sweep(lab, bank):
    app = lab.deploy(payer(bank))
    lab.shorten_segments(6)
    lab.loses = lambda event: event.data.get("segment") == 2
    run = app.start("payer", invoices(3))
    until(lambda: len(lab.segment_events()) == 2)
    until(lambda: not lab.unfinished())
    lab.loses = lambda event: False
    lab.sweep_after(HOUR)
    assert ended(run) == ["completed"]
    assert len(bank.keys) == 3


def test_an_answer_that_comes_between_two_segments_is_read_by_the_next(lab, bank):
    app = lab.deploy(payer(bank, gated=True))
    lab.shorten_segments(3)
    lab.after_step = lambda step: step.output["next"] == "roll" and [r.approve(actor="ana") for r in app.approvals()]
    run = app.start("payer", ["A-1"])
    assert ended(run) == ["completed"]
    assert len(bank.keys) == 1


def test_two_engine_runs_racing_for_every_segment_repeat_nothing(lab, bank):
    app = lab.deploy(payer(bank))
    lab.shorten_segments(6)
    lab.loses = lambda event: lab.send(event)  # Delivers it once more.
    run = app.start("payer", invoices(6))
    assert ended(run) == ["completed"]
    until(lambda: len({step.owner for step in lab.steps}) >= 6)
    assert len(bank.keys) == 6
    assert len(hops(lab)) == len(set(hops(lab)))


def test_a_segment_that_is_replaced_between_two_steps_does_no_more_work(lab, bank):
    app, queued = lab.deploy(payer(bank)), Gate()
    lab.before_step = lambda label, again: label == "2 pay" and not queued.reached.is_set() and queued()
    run = app.start("payer", ["A-1"])
    queued.wait()
    lab.sweep_after(HOUR)
    assert ended(run) == ["completed"]
    facts = run.facts()
    queued.open()
    late = until(lambda: [step for step in lab.steps if (step.segment, step.label) == (1, "2 pay")])
    assert [step.output["next"] for step in late] == ["done"]
    assert (run.facts(), len(bank.keys)) == (facts, 1)


@pytest.mark.parametrize("state", ["waiting", "completed"])
def test_a_rerun_from_the_dashboard_repeats_nothing(lab, bank, state):
    run = lab.start(payer(bank, gated=True), "A-1", "A-2")
    until(run.approvals)[0].approve(actor="ana")
    until(lambda: paid(bank))
    [request] = until(run.approvals)
    first = lab.parked(run)
    if state == "completed":
        request.approve(actor="ana")
        ended(run)
    facts = run.facts()

    lab.rerun(first)
    [rerun] = until(lambda: [step for step in lab.steps if step.owner != first.owner])
    assert (rerun.output["next"], run.facts()) == ("done", facts)

    request.approve(actor="ana")
    assert ended(run) == ["completed"]
    assert len(bank.keys) == 2


@on_every_engine
def test_a_burst_takes_many_hops_in_one_step_and_commits_each_on_its_own(lab):
    third = Gate()

    @tool(effect=Read())
    def look(number: int) -> None:
        """Look."""
        if number == 2:
            third()

    model = Script(*(call(look, number=number) for number in range(4)))
    run = lab.start(Agent("reader", model=model, tools=[look], burst="10m"))
    third.wait()
    assert sum(fact.kind == "call.settled" for fact in run.facts()) == 2
    third.open()
    until(lambda: hops(lab))
    assert (run.status, hops(lab)) == ("completed", ["1 model"])


@on_every_engine
def test_a_cancel_ends_a_burst_before_its_next_write(lab, bank):
    app, first = lab.deploy(payer(bank, burst="10m")), Gate()
    bank.after.append(first)
    run = app.start("payer", invoices(4))
    first.wait()
    run.cancel()
    first.open()
    assert (ended(run), paid(bank)) == (["cancelled"], invoices(1))
