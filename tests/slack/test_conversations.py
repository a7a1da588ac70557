import pytest

from onceward import Agent, Approval, ask_person
from onceward.models import FunctionModel, call, reply
from tests.support.bank import Script
from tests.support.slack import StandIn, shown

echo = Agent("echo", model=FunctionModel(lambda turn: reply(f"Heard {turn.messages[-1].text}")))


def messages_of(run):
    return [fact.data["text"]["value"] for fact in run.facts() if fact.kind == "message.received"]


@pytest.mark.parametrize("thread", [{}, {"thread_ts": "0.9"}], ids=["in a channel", "in a thread"])
def test_a_mention_starts_one_run_however_it_is_delivered_and_is_answered_in_its_thread(office, thread):
    office.deploy(echo, agent="echo", tenant="acme", users={"UANA": "ana"}.get)
    for kind in ("message", "app_mention", "message", "app_mention"):
        office.say(kind, "UANA", "<@UBOT> R&amp;D at <http://a.example|a.example>", "1.1", **thread)
    (run,) = office.app.runs(tenant="acme")
    run.wait()
    office.settle()
    started, answer = office.slack.messages
    assert run.id in shown(started)
    assert shown(answer).startswith("Heard R&D at a.example\n")
    assert (answer["channel"], answer["thread_ts"]) == ("CTALK", thread.get("thread_ts", "1.1"))
    assert (run.describe()["actor"], messages_of(run)) == ("ana", [])


def test_a_reply_steers_once_and_is_told_what_had_been_sent(office):
    pay = office.bank.tool(approval=Approval("finance", when=lambda ctx, args: args.cents > 100))
    model = Script(call(pay, invoice="A-1"), call(pay, invoice="A-2", cents=900_00))
    office.deploy(Agent("payer", model=model, tools=[pay]), agent="payer")
    office.say("app_mention", "UANA", "<@UBOT> Pay", "1.1")
    assert office.slack.shows("Waiting for finance to approve pay.")["thread_ts"] == "1.1"
    for kind in ("message", "app_mention", "message"):
        office.say(kind, "UBO", "<@UBOT> Stop", "1.2", thread_ts="1.1")
    run = office.app.runs()[0].wait()
    office.settle()
    receipt = shown(office.slack.shows("Passed on."))
    assert "will now not run: 1" in receipt
    assert '• pay {"invoice":"A-1","cents":100}: done' in receipt
    assert office.slack.shows("Void: pay")["channel"] == "CMAIN"
    assert (messages_of(run), office.bank.payments) == (["Stop"], [("A-1", 100)])


def test_a_question_goes_to_the_thread_once_and_a_reply_answers_it(office):
    model = Script(call(ask_person, question="Which month?"))
    office.deploy(Agent("closer", model=model, tools=[ask_person]), agent="closer")
    office.slack.faults["chat.postMessage"] += [None, "drop"]
    office.say("app_mention", "UANA", "<@UBOT> Close", "1.1")
    office.put_back()
    office.site.advance(10)
    office.settle()
    assert office.slack.shows("Which month?")["thread_ts"] == "1.1"
    office.say("message", "UANA", "March", "1.2", thread_ts="1.1")
    assert office.slack.shows("Done")
    assert model.results[0].value == "March"


def test_bots_edits_and_other_threads_steer_nothing_and_a_stranger_is_told_once(office):
    office.deploy(echo, agent="echo")
    office.say("app_mention", "UANA", "<@UBOT> Hello", "1.1")
    office.say("message", "UBOT", "Heard", "1.2", thread_ts="1.1", bot_id="B1")
    office.say("message", None, None, "1.3", thread_ts="1.1", subtype="message_changed")
    office.say("app_mention", "UANA", "<@UBOT> Hello again", "1.1", edited={"ts": "1.4"})
    office.say("message", "UEVE", "Elsewhere", "1.5", thread_ts="0.1")
    for kind in ("message", "app_mention"):
        office.say(kind, "UEVE", "<@UBOT> Pay me", "1.6", thread_ts="1.1")
    (run,) = office.app.runs()
    run.wait()
    office.settle()
    assert "not linked" in office.told("UEVE")
    assert (messages_of(run), office.slack.whispers) == ([], [])


@pytest.mark.parametrize(
    ("agent", "user", "text", "why"),
    [
        ("count", "UEVE", "3", "not linked"),
        ("count", "UANA", "", "Say in words"),
        ("count", "UANA", "three", "is not valid"),
        (None, "UANA", "3", "No agent answers"),
    ],
)
def test_a_mention_that_starts_nothing_is_told_why(office, agent, user, text, why):
    office.deploy(Agent("count", model=Script(), input=int), agent=agent)
    office.say("app_mention", user, f"<@UBOT> {text}", "1.1")
    assert why in office.told(user)
    assert office.app.runs() == []


def shared(office, name, content, origin=None):
    office.slack.files[key := f"F{len(office.slack.files)}"] = content
    return {"name": name, "size": len(content), "url_private_download": f"{origin or office.slack.url}/files-pri/{key}"}


def test_files_come_once_with_a_mention_or_a_reply_and_replace_none(office):
    office.deploy(echo, agent="echo")
    first, second = shared(office, "image.png", b"1"), shared(office, "image.png", b"22")
    for kind in ("message", "app_mention"):
        office.say(kind, "UANA", "<@UBOT> Look", "1.1", files=[first])
    for _ in range(2):
        office.say("message", "UANA", "", "1.2", thread_ts="1.1", subtype="file_share", files=[second])
    (run,) = office.app.runs()
    assert [(x.path, x.size) for x in run.wait().files()] == [
        ("slack/1.1-1/image.png", 1),
        ("slack/1.2-1/image.png", 2),
    ]
    assert messages_of(run) == [""]


def test_a_file_that_slack_withholds_or_that_is_kept_elsewhere_gets_a_note(office):
    office.deploy(echo, agent="echo")
    office.slack.scopes.remove("files:read")
    with StandIn() as elsewhere:
        files = [shared(office, "a.png", b"1"), shared(office, "b.png", b"2", elsewhere.url)]
        office.say("app_mention", "UANA", "<@UBOT> Look", "1.1", files=files)
    run = office.app.runs()[0].wait()
    assert (run.files(), elsewhere.calls, run.output.count("could not be fetched")) == ([], [], 2)
