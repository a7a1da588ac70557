"""Outbox items and records, spelled out as earlier versions stored them, are still delivered and read."""

from onceward import Agent, ask_person
from onceward.ledger import kv, outbox
from onceward.models import call
from tests.support.bank import Script


def store(office, run_id, items, records=()):
    database = office.app._ledger.database
    with database.write() as connection:
        for topic, key, value in records:
            kv.remember(connection, "default", topic, key, value, run_id=run_id)
        now = database.now(connection)
        added = [outbox.add(connection, "default", run_id, "slack", outbox.Notice(x), now, 0) for x in items]
    office.app._services.dispatcher.deliver(added)
    office.settle()


def test_stored_items_reach_a_stored_thread(office):
    agent = Agent("closer", model=Script(call(ask_person, question="Which month?")), tools=[ask_person])
    run = office.site.deploy(agent).start(agent, key="slack:CTALK:1.1").wait()
    office.deploy(agent, agent="closer")
    question = {"kind": "input", "call": 1, "tool": "ask_person", "attempts": 0}
    items = [
        {"about": "start"},
        {"about": "holdup", "holdup": question, "seq": 3},
        {"about": "reply", "to": "CTALK:1.2", "text": "Passed on."},
        {"about": "whisper", "user": "UANA", "channel": "CTALK", "thread": None, "text": "Only for you"},
    ]
    records = [
        ("slack.thread", "slack:CTALK:1.1", {"channel": "CTALK", "thread": "1.1"}),
        ("slack.message", [run.id, "start"], {"channel": "CTALK", "thread": "1.1", "shows": "", "ts": "1.15"}),
    ]
    store(office, run.id, items, records)
    posted = [(each["channel"], each["thread_ts"], each["text"]) for each in office.slack.messages]
    assert posted == [("CTALK", "1.1", "Which month?"), ("CTALK", "1.1", "Passed on.")]
    assert office.told("UANA") == "Only for you"


def test_a_stored_request_is_posted_and_reminded_of(office):
    agent = office.payer()
    run = office.site.deploy(agent).start(agent).wait()
    office.deploy(agent)
    store(office, run.id, [{"about": "approval", "request": 1}, {"about": "reminder", "request": 1}])
    assert [each["text"] for each in office.slack.messages] == ["Approve pay? (payer)", "pay still waits for finance."]
