"""Cancelling a segment in the dashboard cancels the run, if that segment spoke for it."""

import hashlib
import json

import inngest
import pytest
from werkzeug import Request, Response

from onceward import Agent, OncewardError
from onceward.engines.cancellations import cancelled_runs
from onceward.engines.segments import Segment
from onceward.models import FunctionModel, call, reply
from tests.protocol.lab import HOUR, ended, paid, payer, until
from tests.support.bank import Gate
from tests.support.loopback import serve


def deliveries(lab):
    """A list that fills with whether each cancel event cancelled the run, and a way to deliver that event again."""
    segments, seen = lab.app._services.steps, []
    cancelled = segments.cancelled

    def tapped(*args):
        verdict = cancelled(*args)
        seen.append((verdict, lambda: cancelled(*args)))
        return verdict

    segments.cancelled = tapped
    return seen


def stops(run):
    return sum(fact.kind == "run.stop_requested" for fact in run.facts())


def test_cancelling_a_waiting_segment_cancels_the_run_once_though_the_event_comes_twice(lab, bank):
    run = lab.start(payer(bank, gated=True), "A-1")
    seen = deliveries(lab)
    lab.cancel(lab.parked(run).owner)
    _, again = until(lambda: seen)[0]
    again()
    assert ended(run) == ["cancelled"]
    assert "dashboard" in run.reason
    assert (stops(run), bank.keys, run.approvals()) == (1, [], [])


@pytest.mark.parametrize("claimed", [True, False], ids=["going on", "not yet claimed"])
def test_a_late_copy_of_the_cancel_leaves_a_reopened_run_alone(lab, bank, claimed):
    run = lab.start(payer(bank, gated=True), "A-1", "A-2")
    seen = deliveries(lab)
    owner = lab.parked(run).owner
    lab.loses = lambda event: not claimed
    lab.cancel(owner)
    _, again = until(lambda: seen)[0]
    run.steer("Go on with the next one.")
    if claimed:
        until(run.approvals)

    assert again() is False
    lab.loses = lambda event: False
    lab.sweep_after(HOUR)
    until(run.approvals)[0].approve(actor="ana")
    assert ended(run) == ["completed"]
    assert (stops(run), paid(bank)) == (1, ["A-2"])


def test_cancelling_a_segment_that_has_not_yet_claimed_the_run_keeps_the_sweep_from_reviving_it(lab, bank):
    app, queued = lab.deploy(payer(bank)), Gate()
    seen = deliveries(lab)
    lab.before_step = lambda label, again: not queued.reached.is_set() and queued()
    run = app.start("payer", ["A-1"])
    queued.wait()
    lab.cancel(*until(lab.unfinished))
    until(lambda: seen)
    lab.sweep_after(HOUR)
    status = ended(run)
    queued.open()
    assert (status, bank.keys) == (["cancelled"], [])


def test_cancelling_a_segment_just_as_it_hands_the_run_over_cancels_the_run(lab, bank):
    app, handing_over = lab.deploy(payer(bank)), Gate()
    seen = deliveries(lab)
    lab.shorten_segments(2)
    lab.after_step = lambda step: (step.segment, step.output["next"]) == (1, "roll") and handing_over()
    run = app.start("payer", ["A-1"])
    handing_over.wait()
    lab.cancel(lab.steps[0].owner)
    until(lambda: seen)
    handing_over.open()
    lab.sweep_after(HOUR)
    assert (ended(run), bank.keys) == (["cancelled"], [])


def test_a_payment_in_flight_when_its_segment_is_cancelled_is_still_recorded(lab, bank):
    app, answering = lab.deploy(payer(bank)), Gate()
    seen = deliveries(lab)
    bank.after.append(answering)
    run = app.start("payer", ["A-1", "A-2"])
    answering.wait()
    lab.cancel(lab.steps[0].owner)
    until(lambda: seen)
    answering.open()
    assert ended(run) == ["cancelled"]
    assert (run.unresolved, paid(bank)) == ([], ["A-1"])


def test_cancelling_a_rerun_leaves_the_run_alone(lab, bank):
    run, queued = lab.start(payer(bank, gated=True), "A-1"), Gate()
    seen = deliveries(lab)
    first = lab.parked(run)
    lab.before_step = lambda label, again: label == "1 model" and queued()
    lab.rerun(first)
    queued.wait()
    lab.cancel(*until(lambda: set(lab.unfinished()) - {first.owner}))
    verdict, _ = until(lambda: seen)[0]
    queued.open()
    assert (verdict, run.waiting_for) == (False, ["approval"])


def cancel_unheard(lab, owner):
    """As when the app is away for longer than Inngest tries to tell it."""
    steps, unheard = lab.app._services.steps, []
    cancelled, steps.cancelled = steps.cancelled, lambda *args: unheard.append(args) or False
    lab.cancel(owner)
    until(lambda: unheard)
    if lab.server:
        until(lambda: (owner, "CANCELLED") in {(run.id, run.status) for run in lab.server.runs(lab.site.name)})
    steps.cancelled = cancelled


@pytest.mark.parametrize(("stopped_before", "payments"), [("1 model", []), ("3 model", ["A-1"])])
def test_a_cancel_that_the_app_never_heard_of_holds_when_the_sweep_revives_the_run(lab, bank, stopped_before, payments):
    app, away = lab.deploy(payer(bank)), Gate()
    lab.before_step = lambda label, again: label == stopped_before and not away.reached.is_set() and away()
    run = app.start("payer", ["A-1", "A-2", "A-3"])
    away.wait()
    cancel_unheard(lab, *until(lab.unfinished))
    lab.sweep_after(HOUR)
    status = ended(run)
    away.open()
    assert (status, paid(bank)) == (["cancelled"], payments)
    assert "dashboard" in run.reason


@pytest.mark.parametrize("heard", [True, False])
def test_a_cancel_of_a_parent_stops_its_childs_next_write(lab, bank, heard):
    plan = FunctionModel(lambda turn: reply("Done") if turn.number else reply(call("payer", input=["A-1", "A-2"])))
    app, away = lab.deploy(Agent("parent", model=plan, tools=[payer(bank)])), Gate()
    lab.after_step = lambda step: step.label == "3 model" and not away.reached.is_set() and away()
    run = app.start("parent")
    away.wait()
    [child] = run.children()
    if heard:
        seen = deliveries(lab)
        lab.cancel(lab.parked(run).owner)
        until(lambda: seen)
    else:
        cancel_unheard(lab, lab.parked(run).owner)
    away.open()
    assert (ended(child, run), paid(bank)) == (["cancelled", "cancelled"], ["A-1"])


def test_a_cancel_that_the_app_never_heard_of_outweighs_a_later_approval(lab, bank):
    run = lab.start(payer(bank, gated=True), "A-1")
    cancel_unheard(lab, lab.parked(run).owner)
    run.approvals()[0].approve(actor="ana")
    lab.sweep_after(HOUR)
    assert (ended(run), bank.keys) == (["cancelled"], [])


def test_a_cancel_that_is_heard_only_after_its_segment_was_replaced_still_holds(lab, bank):
    run = lab.start(payer(bank, gated=True), "A-1", "A-2")
    first = lab.parked(run)
    lab.loses = lambda event: "segment" not in event.data
    run.approvals()[0].approve(actor="ana")
    lab.sweep_after(HOUR)
    until(lambda: paid(bank) and run.approvals())
    lab.loses = lambda event: False

    assert lab.app._services.steps.cancelled(Segment.read(lab.segment_events()[0].data), first.owner)
    assert (ended(run), paid(bank)) == (["cancelled"], ["A-1"])


@pytest.mark.parametrize("status", [200, 401, 429, 500])
def test_a_refusal_to_list_an_events_runs_is_not_taken_for_no_cancel(status):
    with serve(Response("{}", status)) as url, pytest.raises(OncewardError, match=f"answered {status}"):
        cancelled_runs(inngest.Inngest(app_id="shop", api_base_url=url, signing_key="signkey-prod-ab12"), "01EVENT")


def test_a_run_that_has_ended_is_asked_about_by_itself_whatever_the_list_calls_it():
    @Request.application
    def answer(request):
        listed = [{"run_id": each, "status": "Completed", "ended_at": "2030-01-01T00:00:00Z"} for each in "AB"]
        alone = {"/v1/runs/A": {"status": "Cancelled"}, "/v1/runs/B": {"status": "Completed"}}
        return Response(json.dumps({"data": alone.get(request.path, listed)}))

    with serve(answer) as url:
        assert cancelled_runs(inngest.Inngest(app_id="shop", api_base_url=url, is_production=False), "01EVENT") == ["A"]


def test_the_second_signing_key_is_tried_when_the_first_is_refused(monkeypatch):
    @Request.application
    def answer(request):
        accepted = request.authorization.token == hashlib.sha256(bytes.fromhex("cd34")).hexdigest()
        runs = [{"run_id": "A", "status": "Cancelled"}, {"run_id": "B", "status": "Running"}]
        return Response(json.dumps({"data": runs}), 200 if accepted else 401)

    monkeypatch.setenv("INNGEST_SIGNING_KEY_FALLBACK", "signkey-prod-cd34")
    with serve(answer) as url:
        client = inngest.Inngest(app_id="shop", api_base_url=url, signing_key="signkey-prod-ab12")
        assert cancelled_runs(client, "01EVENT") == ["A"]
