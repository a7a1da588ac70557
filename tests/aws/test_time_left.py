"""Hops in a process that the platform will stop."""

import threading

import pytest

from onceward import Agent, Approval, Keyed, Read, tool
from onceward.base import threads
from onceward.base.threads import RESERVE, cut_off_in
from onceward.definitions.messages import ModelError
from onceward.models import FunctionModel, call, reply
from onceward.state import facts as f
from tests.support.bank import Script

MINUTE = 60

# Only the Inngest functions run on such a platform.
pytestmark = pytest.mark.parametrize("site", ["emulator"], indirect=True)


@pytest.fixture
def start(site):
    """Every step is an invocation of 15 minutes. `steps` fills with their labels."""

    def start(agent):
        app = site.deploy(agent)
        hop = app._services.steps._burst

        def invoked(step, label):
            start.steps.append(label)
            with cut_off_in(15 * MINUTE):
                return hop(step, label)

        app._services.steps._burst = invoked
        return app.start(agent, "Go").wait()

    start.steps = []
    return start


def spend(seconds):
    threads._deadline -= seconds


def intents(run):
    ledger = run._services.ledger
    row = ledger.row(run.id)
    return [seq for seq in range(1, row.seq + 1) if isinstance(ledger.journal.fact(row, seq), f.IntentRecorded)]


def test_a_burst_with_time_to_spare_is_one_step(start, bank):
    run = start(Agent("a", model=Script(call("pay", invoice="A-1")), tools=[bank.tool(effect=Read())], burst=600))
    assert (run.status, start.steps) == ("completed", ["1 model"])


def test_a_call_late_in_a_burst_waits_for_the_next_step_and_is_made_once(start, bank):
    def plan(turn):
        if turn.number:
            return reply("Done")
        spend(11 * MINUTE)
        return reply(call("pay", invoice="A-1"))

    run = start(Agent("a", model=FunctionModel(plan), tools=[bank.tool(effect=Read())], burst=600))
    assert (run.status, start.steps) == ("completed", ["1 model", "3 pay"])
    assert len(bank.keys) == 1


@pytest.mark.parametrize("effect", [Read(), Keyed()], ids=["read", "write"])
def test_a_tool_that_could_never_fit_is_not_started_and_the_run_says_why(start, site, bank, effect):
    model = Script(call("pay", invoice="A-1"))
    run = start(Agent("a", model=model, tools=[bank.tool(effect=effect, timeout="20m")]))
    assert run.status == "stuck"
    assert "'pay' may take 20m, and the worker had only 14.2m" in run.reason
    assert bank.keys == intents(run) == []
    mended = site.deploy(Agent("a", model=model, tools=[bank.tool(effect=effect)])).run(run.id)
    mended.retry()
    assert (mended.wait().status, len(bank.keys)) == ("completed", 1)


def test_no_intent_is_recorded_once_slow_checks_have_left_too_little_for_the_send(start, bank):
    slow = Approval("finance", when=lambda ctx, args: bool(spend(6 * MINUTE)))
    pay = bank.tool(effect=Keyed(), timeout="10m", approval=slow)
    run = start(Agent("a", model=Script(call("pay", invoice="A-1")), tools=[pay]))
    assert (run.status, bank.keys, intents(run)) == ("stuck", [], [])


def test_no_read_of_a_turn_starts_unless_all_of_them_fit(start):
    called = []
    quick = tool(effect=Read(), name="quick", description="Quick.")(lambda: called.append("quick"))
    slow = tool(effect=Read(), name="slow", description="Slow.", timeout="1h")(lambda: called.append("slow"))
    run = start(Agent("a", model=Script([call("quick"), call("slow")]), tools=[quick, slow]))
    assert (run.status, called) == ("stuck", [])


def test_a_fallback_model_gets_only_the_time_that_is_left(start):
    interrupted = threading.Event()

    def first(turn):
        if interrupted.is_set():
            return reply("Done")
        spend(threads.time_left() - RESERVE - 0.05)
        raise ModelError("Overloaded.", "transient", retry_after=0)

    def second(turn):
        if turn.interrupted.wait(60):
            interrupted.set()

    run = start(Agent("a", model=[FunctionModel(first), FunctionModel(second)]))
    assert (run.output, interrupted.is_set()) == ("Done", True)
