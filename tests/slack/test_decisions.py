from onceward import Agent, Approval, tool
from onceward.models import call
from onceward.slack import edits
from tests.api import situations
from tests.api.situations import MAIL, SECRET, mailer, previewing_payer, start_as_dee
from tests.support.bank import Gate, Script
from tests.support.block_kit import check_view
from tests.support.loopback import eventually
from tests.support.slack import buttons, shown


def test_an_edit_is_approved_only_once_its_preview_is_confirmed(office):
    run = office.deploy(previewing_payer(office.bank)).start("payer")
    form = office.open_form("UANA", office.slack.shows("Approve pay?"), "Edit")
    older, newer = (office.submit("UANA", form, {"cents": cents})["view"] for cents in ("70", "7"))
    assert ("Pays 7 cents" in shown(newer), run.approvals()[0].answers) == (True, [])
    assert "previewed last" in shown(office.submit("UANA", older, {})["view"])
    assert office.submit("UANA", newer, {}) is None
    run.wait(30)
    assert office.bank.payments == [("A-1", 7)]


def test_a_slow_preview_reaches_the_modal_after_slack_has_had_its_answer(office, monkeypatch):
    monkeypatch.setattr(edits, "_PREVIEW_TIMEOUT", 0.01)
    gate, updates = Gate(), []
    office.slack._views_update = lambda arguments: updates.append(arguments) or {}
    payer = previewing_payer(office.bank, lambda ctx, args: (args.cents == 7 and gate()) or f"Pays {args.cents}")
    run = office.deploy(payer).start("payer")
    form = office.open_form("UANA", office.slack.shows("Approve pay?"), "Edit")
    waiting = office.submit("UANA", form, {"cents": "7"})["view"]
    assert "submit" not in waiting
    gate.open()
    (update,) = eventually(lambda: updates)
    check_view(update["view"])
    assert (update["external_id"], "Pays 7" in shown(update["view"])) == (waiting["external_id"], True)
    office.submit("UANA", update["view"], {})
    run.wait(30)
    assert office.bank.payments == [("A-1", 7)]


def test_a_call_that_may_still_be_sent_is_posted_once_with_a_button(office, monkeypatch):
    situations.hide_workers(monkeypatch)
    payer, gate = situations.slow_payer(office.bank)
    run = office.deploy(payer).start(payer).wait(30)
    office.site.advance(600)
    run.wait(30)
    office.settle()
    (message,) = office.slack.messages
    assert ("but wait" in shown(message), "--not-done" in shown(message)) == (True, False)
    office.submit("UANA", office.open_form("UANA", message, "The worker is gone"), {"How do you know?": "Terminated"})
    assert not buttons(office.slack.shows("--not-done"))
    gate.open()


def test_a_repeat_goes_to_the_agents_channel_for_anybody_to_answer(office):
    run = office.deploy(situations.repeating_payer(office.bank), channels={"payer": "CCFO"}).start("payer")
    message = office.slack.shows("Any person may answer")
    assert (message["channel"], "done before" in shown(message)) == ("CCFO", True)
    office.click("UDEE", message, "Approve")
    run.wait(30)
    assert len(office.bank.keys) == 3


def test_a_private_run_shows_a_shared_channel_only_its_approval(office):
    office.bank.before.append(ConnectionError(SECRET))
    app = office.deploy(mailer(office.bank, call("pay", invoice="A-1")), connectors=MAIL, threads=["mailer"])
    run = start_as_dee(app)
    office.click("UANA", office.slack.shows("Approve pay?"), "Approve")
    office.slack.shows("--not-done")
    assert len(office.slack.showing("A-1")) == 1
    run.resolve(run.unresolved[0].id, "done", actor="ana")
    office.slack.shows("mailer has ended")
    assert SECRET not in str(office.slack.messages)


def test_a_private_run_answers_in_the_thread_where_its_owner_started_it(office):
    app = office.deploy(mailer(office.bank), connectors=MAIL, agent="mailer")
    app.connections.connect("mail", "the-key-of-dee", actor="dee")
    office.say("app_mention", "UDEE", "Read my mail", "1.1")
    assert office.slack.shows(SECRET)["thread_ts"] == "1.1"


def test_a_request_for_an_undo_names_the_write_and_offers_no_edit(office):
    void = tool(lambda invoice: None, name="void", approval=Approval("finance"))
    payer = Agent("payer", model=Script(call("pay", invoice="A")), tools=[office.bank.tool(undo=void)])
    (write,) = office.deploy(payer).start("payer").wait(30).undo()
    message = office.slack.shows("Approve void?")
    assert (f"undoes an earlier write, {write.id}" in shown(message), "Edit" in buttons(message)) == (True, False)
