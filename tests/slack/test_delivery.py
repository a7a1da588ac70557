import pytest

from onceward import Agent, ask_person
from onceward.ledger import kv
from onceward.models import call
from tests.support.bank import Script
from tests.support.loopback import eventually
from tests.support.slack import buttons


def test_an_outage_delays_a_message_and_what_arrives_is_the_present_state(office):
    office.slack.down = True
    run = office.deploy(office.payer()).start("payer").wait()
    run.approvals()[0].approve(actor="ana")
    assert run.wait().status == "completed"
    office.put_back()
    office.restart()
    office.slack.down = False
    office.site.advance(300)
    office.settle()
    assert office.slack.messages == office.slack.showing("Approved by ana.") != []
    assert "chat.update" not in office.slack.calls


def test_a_rate_limit_is_waited_out_for_as_long_as_slack_asks(office):
    office.slack.faults["chat.postMessage"].append(3000)
    office.deploy(office.payer()).start("payer")
    assert office.put_back() > 2000
    office.site.advance(3001)
    assert office.slack.shows("Approve pay?")
    assert office.slack.calls == ["chat.postMessage"] * 2


def test_a_post_whose_answer_was_lost_is_found_in_the_history_and_not_repeated(office):
    slack = office.slack
    slack.faults["chat.postMessage"].append("drop")
    slack.faults["conversations.history"].append(3000)
    run = office.deploy(office.payer()).start("payer").wait()
    office.put_back()
    office.app.start("payer")
    eventually(lambda: len(slack.messages) == 2)
    run.cancel()
    eventually(lambda: office.site.advance(3001) or slack.showing("Void: pay"))
    assert slack.showing("Void: pay") == slack.messages[:1]
    assert len(slack.messages) == 2


def test_a_crash_before_the_message_id_is_stored_posts_nothing_twice(office, monkeypatch):
    remember, crashes = kv.remember, []

    def crashing(connection, tenant, topic, key, value, **options):
        if isinstance(value, dict) and "ts" in value and not crashes:
            crashes.append(key)
            raise OSError("The process dies here.")
        return remember(connection, tenant, topic, key, value, **options)

    monkeypatch.setattr(kv, "remember", crashing)
    office.ask()
    eventually(lambda: office.site.advance(61) or "conversations.history" in office.slack.calls)
    office.settle()
    assert len(crashes) == len(office.slack.messages) == 1


def test_without_the_history_a_message_in_doubt_is_repeated_rather_than_lost(office):
    office.slack.scopes.remove("channels:history")
    office.slack.faults["chat.postMessage"].append("internal_error")
    office.deploy(office.payer()).start("payer")
    office.put_back()
    office.site.advance(10)
    assert office.slack.shows("Approve pay?")


def test_the_thread_of_a_cancelled_run_is_told_what_was_sent(office):
    pay = office.bank.tool()
    model = Script(call(pay, invoice="A-1"), call(ask_person, question="More?"))
    office.deploy(Agent("payer", model=model, tools=[pay, ask_person]), agent="payer")
    office.say("app_mention", "UANA", "<@UBOT> Pay", "1.1")
    assert office.slack.shows("More?")
    office.app.runs()[0].cancel()
    assert office.slack.shows("What was sent, newest first:\n• Pay: A-1, 100: done")


@pytest.mark.parametrize("invited", [True, False])
def test_a_refused_message_holds_up_no_other_and_is_tried_for_a_week(office, caplog, invited):
    slack = office.slack
    office.deploy(office.payer(expires=None, remind_after=None), agent="payer", channels={"finance": "CNEW"})
    office.say("app_mention", "UANA", "<@UBOT> Pay", "1.1")
    eventually(lambda: "not_in_channel" in caplog.text)
    office.app.runs()[0].cancel()
    assert slack.shows("ended as cancelled")
    office.settle()
    if invited:
        slack.channels.add("CNEW")
    office.site.advance(8 * 86_400)
    office.settle()
    assert len(slack.showing("Void: pay")) == invited
    assert ("is dropped" in caplog.text) != invited


def test_blocks_that_slack_refuses_give_way_to_a_pointer_without_buttons(office):
    office.slack.faults["chat.postMessage"].append("msg_blocks_too_long")
    _, message = office.ask()
    assert office.slack.showing("onceward approve apr_")
    assert not buttons(message)


def test_a_deleted_request_is_posted_anew_with_its_reminder(office):
    office.ask()
    office.settle()
    office.slack.messages.clear()
    office.site.advance(86_401)
    assert office.slack.shows("still waits")["thread_ts"] == office.slack.shows("Approve pay?")["ts"]
