import pytest

from onceward import InvalidInputError, ToolError
from onceward.slack import Slack
from steps.incidents.setup import RemedyAction
from tests.incidents.pager import alert, group, report_of, request_of
from tests.support import slack as wire
from tests.support.loopback import eventually

CHECK = 'check = ["python", "shop.py", "health", "checkout"]'


def test_a_remedy_is_shown_with_its_dry_run_then_run_and_checked_and_can_be_run_again_next_week(pager):
    run = pager.page()
    request = request_of(run)
    assert request.preview["Dry run"] == "Would move checkout from 2.41.0 to 2.40.3."
    assert "DB_POOL_SIZE is not set" in request.args["why"]
    assert pager.release is None
    with pytest.raises(InvalidInputError):
        request.approve(actor="ana", args={"action": "another"})

    request.approve(actor="ana")
    report = report_of(run)
    assert pager.release == "2.40.3"
    assert all(each in report for each in ("Mended", "Timeline", "is healthy", "a model would"))

    (pager.site.home / "example-checkout.release").unlink()
    assert pager.page(alert(at="2026-03-17T09:00:00Z")).id == run.id
    request_of(run).approve(actor="ana")
    assert "The problem is back" in report_of(run)
    assert pager.release == "2.40.3"


def test_a_repeat_keeps_the_approval_and_the_last_resolve_withdraws_it(pager):
    run = pager.page(alert("a"), alert("b"))
    first = request_of(run)
    assert pager.send(group(alert("b"), alert("a", note="Now at 9%")))[0]["action"] == "exists"
    assert request_of(run).id == first.id

    pager.page(alert("a", "resolved"))
    assert request_of(run).id != first.id
    pager.page(alert("b", "resolved"))
    assert "Resolved: no alert is firing" in report_of(run)

    pager.page(alert("b"))  # Sent before the resolve, and delivered after it.
    assert "Resolved: no alert is firing" in report_of(run)
    assert pager.release is None


@pytest.mark.slow
def test_a_remedy_that_does_not_help_is_undone_with_approval_and_handed_over(pager):
    pager.edit(CHECK, 'check = ["false"]')
    run = pager.page()
    request_of(run).approve(actor="ana")
    undo = request_of(run)
    assert (undo.tool, pager.release) == ("undo_remedy", "2.40.3")
    undo.approve(actor="ana")
    assert "Needs a person: 1 firing. roll_back service=checkout did not help" in report_of(run)
    assert pager.release == "2.41.0"

    run.steer("go on", actor="ana")
    assert "is not run twice" in report_of(run)


def test_the_engineer_on_call_may_steer_and_then_approve(pager):
    run = pager.page()
    first = request_of(run)

    run.steer("go on", actor="ana")
    second = request_of(run.wait())
    second.approve(actor="ana")

    assert second.id != first.id
    assert "the problem is gone" in report_of(run)
    assert pager.release == "2.40.3"


def test_a_remedy_that_cannot_be_checked_is_not_called_a_success_until_the_alert_resolves(pager):
    pager.edit(CHECK, "")
    run = pager.page()
    request_of(run).approve(actor="ana")
    assert "helped is not known" in report_of(run)
    assert "Resolved" in report_of(pager.page(alert(status="resolved")))


def test_a_denied_remedy_is_not_proposed_again_by_a_further_alert(pager):
    run = pager.page()
    request_of(run).deny(actor="ana", reason="A migration is running")
    assert "A migration is running" in report_of(run)
    assert "was not approved" in report_of(pager.page(alert("a"), alert("b")))
    assert pager.release is None


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('dry_run = ["python",', 'dry_run = ["false",', "The dry run failed"),
        ('{ service = "checkout" }', '{ service = "billing" }', "must be one of checkout, search"),
        ('"back", "{service}"', '"back", "{servce}"', "{servce} is not among its arguments"),
        ("runbooks =", "runboks =", "runboks"),
    ],
)
def test_a_fault_in_the_setup_or_the_dry_run_asks_nobody_and_is_named(pager, old, new, words):
    pager.edit(old, new)
    assert words in report_of(pager.page())
    assert pager.release is None


def test_an_edit_to_an_unlisted_value_runs_nothing(pager):
    run = pager.page()
    request_of(run).approve(actor="ana", args={"arguments": {"service": "billing"}})
    assert "must be one of checkout, search" in report_of(run)


@pytest.mark.slow
def test_a_command_that_hangs_is_put_before_a_person_and_not_sent_again(pager):
    pager.edit('\nrun = ["python", "shop.py", "back", "{service}"]', '\nrun = ["sleep", "60"]\ntimeout = 0.3')
    pager.edit('["python", "shop.py", "plan", "{service}"]', '["true"]')
    run = pager.page()
    request_of(run).approve(actor="ana")
    eventually(lambda: run.waiting_for == ["unknown_outcome"])
    assert len(run.writes()) == 1


@pytest.mark.parametrize("given", [{"pod": "--all"}, {"pod": "a\nb"}, {"count": 11}, {"count": "2"}, {"more": 1}])
def test_arguments_are_typed_and_each_stays_one_word(given):
    arguments = {"pod": {"pattern": "(?s).+"}, "count": {"min": 1, "max": 10}}
    action = RemedyAction(
        description="Scale.", arguments=arguments, dry_run=["true"], run=["scale", "{pod}", "-n={count}"]
    )
    assert action.fill(action.run, {"pod": "a b; {count}", "count": 2}) == ["scale", "a b; {count}", "-n=2"]
    with pytest.raises(ToolError):
        action.fill(action.run, {"pod": "a", "count": 2} | given)


@pytest.mark.slow
def test_the_engineer_stops_resumes_and_approves_from_slack(pager, monkeypatch):
    def send(request):
        path, body, headers = request
        assert pager.site._wsgi.test_client().post(path, data=body, headers=headers).status_code == 200

    def say(text):
        send(wire.event("message", "UANA", text, slack.new_ts(), thread_ts=thread, channel="CMAIN"))

    with wire.StandIn() as slack:
        for name, value in {**slack.environment, "no_proxy": "*"}.items():
            monkeypatch.setenv(name, value)
        pager.deploy(slack=Slack(channel="CMAIN", users={"UANA": "ana"}, threads=["incidents"]))
        run = pager.page()
        thread = slack.shows("incidents has started")["ts"]
        slack.shows("Would move")
        say("Wait, I am looking")
        assert slack.shows("Nothing was changed")["thread_ts"] == thread
        say("Go on")
        second = request_of(run)
        (card,) = eventually(
            lambda: [x for x in slack.showing("Would move") if second.id in str(x) and wire.buttons(x)]
        )
        send(wire.click("UANA", card, "Approve"))
        assert slack.shows("Mended")["thread_ts"] == thread
        pager.app.close()
    assert (pager.release, slack.invalid) == ("2.40.3", [])
