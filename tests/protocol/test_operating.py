"""What an operator sees, does and pays for in Inngest."""

import os
import threading

import pytest

from onceward import Agent, ConfigurationError, InvalidInputError, Keyed, Onceward, Read, Schedule, SharedLimit, tool
from onceward.models import FunctionModel, call, reply
from tests.protocol.lab import ended, on_every_engine, paid, payer, until
from tests.support.bank import Gate, Script


def broken(**options):
    def plan(turn):
        raise KeyError("no such supplier")

    return Agent("broken", model=FunctionModel(plan), **options)


def crons(app):
    configs = (each.get_config("").main.model_dump(mode="json") for each in app.functions)
    return [trigger["cron"] for each in configs for trigger in each["triggers"] if "cron" in trigger]


@pytest.mark.parametrize("deadline", [None, "1d"])
def test_a_stuck_run_shows_as_failed_with_its_reason_and_goes_on_when_it_is_retried(lab, deadline):
    run = lab.start(broken(deadline=deadline))
    [message] = until(lab.failures)
    assert message.startswith(f"{run.id} is stuck")
    assert "no such supplier" in message
    run.retry()
    until(lambda: [fact.kind for fact in run.facts()].count("run.stuck") == 2 and lab.failures()[1:])


def test_a_rerun_of_a_stuck_run_says_how_to_retry_it(lab):
    run = lab.start(broken())
    until(lab.failures)
    lab.rerun(lab.steps[0])
    assert f"onceward retry {run.id}" in until(lambda: lab.failures()[1:])[0]


def test_with_summaries_off_a_failure_gives_no_reason(lab):
    os.environ["ONCEWARD_SUMMARIES"] = "false"
    lab.start(broken())
    assert "supplier" not in until(lab.failures)[0]


def test_a_run_that_times_out_shows_as_failed_and_one_that_is_cancelled_does_not(lab, bank):
    app = lab.deploy(payer(bank, gated=True))
    cancelled, late = app.start("payer", ["A-1"]), app.start("payer", ["A-2"], deadline="2s")
    cancelled.cancel()
    assert ended(cancelled, late) == ["cancelled", "timed_out"]
    assert [each.split(":")[0] for each in until(lab.failures)] == [f"{late.id} timed out"]


def test_invoking_an_agents_function_starts_a_run(lab, bank):
    app = lab.deploy(payer(bank))
    lab.invoke("payer", input=["A-1"], key="march")
    assert (ended(until(lambda: app.find("payer", "march"))), paid(bank)) == (["completed"], ["A-1"])


def test_invoking_with_other_data_says_what_to_send(lab, bank):
    lab.deploy(payer(bank))
    lab.invoke("payer", invoices=["A-1"])
    assert """no option 'invoices'. Invoke payer with {"data": {"input": ...}}""" in until(lab.failures)[0]


def test_under_burst_each_write_is_a_step_of_its_own(lab, bank):
    run = lab.start(payer(bank, burst="1h"), "A-1", "A-2")
    assert ended(run) == ["completed"]
    until(lambda: lab.steps[-1].output["next"] == "done")
    assert [step.label for step in lab.steps] == ["1 model", "2 pay", "3 model", "4 pay", "5 model"]


def test_a_childs_run_is_named_by_its_parents_step_and_names_its_parent(lab, bank):
    parent = Agent("parent", model=Script(call("payer", input=["A-1"])), tools=[payer(bank)])
    run = lab.start(parent)
    assert ended(run) == ["completed"]
    [child] = run.children()
    assert [step.output["children"] for step in lab.steps if "children" in step.output] == [[child.id]]
    assert {event.data["parent"] for event in lab.segment_events() if event.data["run"] == child.id} == {run.id}


def test_a_caller_that_polls_a_queued_call_repeats_its_event_ever_more_rarely(lab, bank):
    app = lab.deploy(tools=[bank.tool(effect=Keyed())])
    lab.loses = lambda event: True
    for _ in range(20):
        app.call("pay", {"invoice": "A-1"}, key="1", timeout=0)
        lab._services.ledger.database.skew += 10
    assert 5 < len(lab.segment_events()) < 12

    lab.loses = lambda event: False
    lab._services.ledger.database.skew += 3600
    assert app.call("pay", {"invoice": "A-1"}, key="1").status == "done"


def test_an_ungated_call_is_one_run_with_one_step(lab, bank):
    app = lab.deploy(tools=[bank.tool(effect=Keyed())])
    assert app.call("pay", {"invoice": "A-1"}, key="1").status == "done"
    until(lambda: any(event.name.endswith(".ended") for event in lab.events))
    assert (until(lambda: lab.executions() >= 2 and lab.executions()), lab.steps[0].label) == (2, "1 pay")


def test_a_parent_is_woken_only_when_its_last_child_has_ended(lab, bank):
    children = [call("payer", input=[f"A-{number}"]) for number in range(3)]
    plan = FunctionModel(lambda turn: reply("Done") if turn.number else reply(*children))
    run = lab.start(Agent("parent", model=plan, tools=[payer(bank, gated=True)]))
    until(lambda: len(lab.app.approvals()) == 3)
    lab.parked(run)
    before = len(lab.steps)
    for request in lab.app.approvals():
        request.approve(actor="ana")
    assert ended(run) == ["completed"]
    assert [step.label for step in lab.steps[before:] if step.run == run.id].count("inbox") == 1


def test_inngest_sweeps_twice_an_hour_and_at_each_schedules_times_unless_a_scheduler_does(tmp_path):
    agents = [Agent("weekly", schedules=[Schedule("15 9 * * MON", timezone="Europe/Berlin")])]
    with Onceward(agents, home=tmp_path) as app:
        assert crons(app) == ["*/30 * * * *", "TZ=Europe/Berlin 15 9 * * *"]
    os.environ["ONCEWARD_OUTSIDE_SWEEP"] = "true"
    with Onceward(agents, home=tmp_path) as app:
        assert crons(app) == []


def test_a_schedules_timer_starts_its_run_though_no_sweep_has_seen_the_schedule(tmp_path):
    os.environ["INNGEST_DEV"] = "1"
    with Onceward([Agent("often", schedules=[Schedule("* * * * *")])], home=tmp_path) as app:
        sent = []
        app._services.send_events = lambda events: sent.extend(events) or []
        [cron], minute = app._services.crons, app._ledger.now() // 60 * 60 + 60
        cron.fire(minute)
        cron.fire(minute)
    assert [event.data["agent"] for event in sent] == ["often"]


@on_every_engine
def test_agents_that_share_a_limit_take_turns(lab):
    inside, seen, gate = [], [], Gate()

    @tool(effect=Read())
    def look() -> None:
        """Look."""
        inside.append(threading.get_ident())
        gate()
        seen.append(len(inside))
        inside.pop()

    erp = SharedLimit("erp", 1)
    sharing = [Agent(name, model=Script(call(look)), tools=[look], concurrency=erp) for name in "ab"]
    app = lab.deploy(*sharing, Agent("free", model=Script()))
    first = app.start("a")
    gate.wait()
    second = app.start("b")
    until(lambda: len(lab.unfinished()) == 2)
    assert ended(app.start("free")) == ["completed"]
    hops = app._ledger.row(second.id).hops
    gate.open()
    assert (ended(first, second), hops, seen) == (["completed"] * 2, 0, [1, 1])


def test_a_shared_limit_has_one_size(tmp_path):
    with pytest.raises(ConfigurationError, match="'erp' has 2 sizes"):
        Onceward([Agent(name, concurrency=SharedLimit("erp", size)) for name, size in [("a", 1), ("b", 2)]])


@on_every_engine
def test_a_run_of_higher_priority_goes_ahead_of_those_that_queue(lab):
    order, gate = [], Gate()

    def plan(turn):
        order.append(turn.input)
        gate()
        return reply("Done")

    agent = Agent("desk", model=FunctionModel(plan), concurrency=1, priority=lambda input: 600 * (input == "urgent"))
    runs = [lab.deploy(agent).start(agent, "first")]
    gate.wait()
    runs += [lab.app.start(agent, each) for each in ("routine", "urgent")]
    until(lambda: len(lab.unfinished()) == 3)
    gate.open()
    assert (ended(*runs), order) == (["completed"] * 3, ["first", "urgent", "routine"])


def test_a_priority_out_of_range_refuses_the_start(laptop):
    with pytest.raises(InvalidInputError, match="from -600 to 600"):
        laptop.start(Agent("desk", priority=lambda input: 601))


def test_word_of_a_runs_end_that_could_not_be_sent_gets_a_timer_of_its_own(lab, bank):
    app, failures = lab.deploy(payer(bank)), [ConnectionError("Inngest is away")]

    def loses(event):
        if event.name.endswith(".ended") and failures:
            raise failures.pop()

    lab.loses = loses
    run = app.start("payer", ["A-1"])
    until(lambda: any(event.data == {"run": run.id, "kind": "ended"} for event in lab.events))
