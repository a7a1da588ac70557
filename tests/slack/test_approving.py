import os
from datetime import date
from decimal import Decimal

import pytest

from onceward import Agent, Approval, Preview, ToolError, tool
from onceward.models import call
from tests.slack.office import Office
from tests.support.bank import Script
from tests.support.slack import buttons, shown

DAY = 86_400


def test_after_a_restart_one_click_decides_and_every_other_is_told_why_not(slack, embedded, bank):
    office = Office(embedded, slack, bank)
    run, message = office.ask(actor="cy")
    late_denial = office.open_form("UBO", message, "Deny")
    stale_edit = office.open_form("UBO", message, "Edit")
    run = office.restart().run(run.id)

    for user, why in [("UEVE", "not linked"), ("UDEE", "not in the role 'finance'"), ("UCY", "started this run")]:
        office.click(user, message, "Approve")
        assert why in office.told(user)
    (request,) = run.approvals()

    slack.down = True
    office.click("UANA", message, "Approve")
    assert office.app.approval(request.id).approved_by == ["ana"]
    assert run.wait().status == "completed"
    office.put_back()
    assert slack.showing("Approve pay?")
    slack.down = False
    embedded.advance(300)
    assert not buttons(slack.shows("Approved by ana."))

    office.click("UANA", message, "Approve")
    assert "already recorded" in office.told("UANA")
    for words in ("Approve", "Deny", "Edit"):
        office.click("UBO", message, words)
        assert "already approved by ana" in office.told("UBO")
    for form, typed in [(late_denial, {"Why? The agent is told.": "No"}), (stale_edit, {"cents": "1"})]:
        assert "already approved by ana" in shown(office.submit("UBO", form, typed)["view"])
    assert bank.payments == [("A-1", 900_00)]
    assert [fact.kind for fact in run.facts()].count("approval.answered") == 1
    assert len(slack.messages) == 1


def test_a_request_shows_its_preview_its_arguments_and_where_else_to_answer(office):
    os.environ["ONCEWARD_PUBLIC_URL"] = "https://agents.example.com"
    run, message = office.ask(preview=lambda ctx, args: {"Amount": "900.00 EUR"})
    assert "Amount: 900.00 EUR\nArguments\ninvoice: A-1\ncents: 90000" in shown(message)
    assert f"<https://agents.example.com/approvals/{run.approvals()[0].id}|" in shown(message)
    assert list(buttons(message)) == ["Approve", "Deny", "Edit"]


def test_a_denial_tells_the_model_the_reason(office):
    run, message = office.ask()
    assert office.submit("UANA", office.open_form("UANA", message, "Deny"), {"Why? The agent is told.": "Paid"}) is None
    run.wait()
    assert office.model.results[0].error == "Not run. Denied by ana: Paid"
    assert not buttons(office.slack.shows("Denied by ana: Paid"))
    assert office.bank.payments == []


def test_an_edit_shows_its_errors_in_the_form_and_then_runs_as_edited(office):
    run, message = office.ask()
    form = office.open_form("UANA", message, "Edit")
    cents = form["blocks"][2]["block_id"]
    for typed, error in [("four", "not a whole number"), ("4.000", "Write 4000 or 4.0000"), ("", "required")]:
        answer = office.submit("UANA", form, {"invoice": "A-2", "cents": typed})
        assert answer["response_action"] == "errors"
        assert error in answer["errors"][cents]
    assert office.submit("UANA", office.submit("UANA", form, {"cents": "40 000"})["view"], {}) is None
    run.wait()
    assert office.bank.payments == [("A-1", 400_00)]
    assert "cents: 40000" in shown(office.slack.shows("Edited and approved by ana."))


def test_a_request_that_needs_values_offers_no_approval_and_its_card_then_says_how_the_call_ended(office):
    rule = Approval("finance", preview=lambda ctx, args: Preview("A scan", required=["total", "due"]))

    @tool(title=lambda args: "Scan 7", approval=rule)
    def post(total: Decimal | None = None, due: date | None = None) -> None:
        raise ToolError(f"The period of {due} is closed.")

    office.deploy(Agent("clerk", model=Script(call(post)), tools=[post])).start("clerk")
    message = office.slack.shows("Needs values: Scan 7")
    assert list(buttons(message)) == ["Deny", "Edit"]
    form = office.open_form("UANA", message, "Edit")
    assert len(office.submit("UANA", form, {"total": "1.080", "due": "2/3/2026"})["errors"]) == 2
    office.submit("UANA", office.submit("UANA", form, {"total": "1.080,00", "due": "2 Mar 2026"})["view"], {})
    assert "The period of 2026-03-02 is closed." in shown(office.slack.shows("Failed: Scan 7"))


def test_an_edit_leaves_alone_what_the_form_could_not_show(office):
    @tool(approval=Approval("finance"))
    def file(bill: dict) -> dict:
        return bill

    bill = {"total": {"cents": 5}, "note": "a\0\ud800", "padded": " x ", "scan": "s" * 5000, "order": None}
    model = Script(call(file, bill=bill))
    run = office.deploy(Agent("clerk", model=model, tools=[file])).start("clerk")
    form = office.open_form("UANA", office.slack.shows("Approve file?"), "Edit")
    assert "3 more cannot be edited" in shown(form)
    office.submit("UANA", office.submit("UANA", form, {"bill.total.cents": "7", "bill.order": "PO-1"})["view"], {})
    run.wait()
    assert model.results[0].value == bill | {"total": {"cents": 7}, "order": "PO-1"}


def test_the_message_follows_votes_from_any_channel(office):
    run, message = office.ask(quorum=2)
    office.click("UANA", message, "Approve")
    assert buttons(office.slack.shows("Needs 2 of finance. Approved so far by ana."))
    office.click("UANA", message, "Approve")
    assert "counts once" in office.told("UANA")
    run.approvals()[0].approve(actor="bo")
    assert office.slack.shows("Approved by ana, bo.")["ts"] == message["ts"]


@pytest.mark.parametrize(
    ("how", "title", "why"), [("cancel", "Void: pay", "void"), ("wait", "Expired: pay", "expired")]
)
def test_a_request_that_lapses_loses_its_buttons(office, how, title, why):
    run, message = office.ask(expires="1h")
    run.cancel() if how == "cancel" else office.site.advance(3601)
    assert not buttons(office.slack.shows(title))
    office.click("UANA", message, "Approve")
    assert why in office.told("UANA")


def test_an_unanswered_request_is_brought_up_again_and_then_escalated(office):
    slack = office.slack
    run = office.deploy(office.payer(escalate_to="cfo"), channels={"cfo": "CCFO"}).start("payer")
    message = slack.shows("Approve pay?")
    office.click("UDEE", message, "Approve")
    assert "not in the role" in office.told("UDEE")

    office.site.advance(DAY + 1)
    reminder = slack.shows("pay still waits for finance.\n<@UANA> <@UBO> <@UCY>")
    assert (reminder["thread_ts"], reminder["reply_broadcast"]) == (message["ts"], True)
    office.settle()

    office.site.advance(DAY)
    assert slack.shows("Members of cfo may now decide too.\n<@UDEE>")["channel"] == "CCFO"
    first, second = slack.showing("since it was escalated, cfo")
    assert (first["channel"], second["channel"]) == ("CMAIN", "CCFO")
    office.click("UDEE", second, "Approve")
    assert run.wait().status == "completed"
    office.settle()
    assert len(slack.showing("Approved by dee.")) == 2


def test_an_answered_request_is_not_brought_up_again(office):
    run, message = office.ask(escalate_to="cfo")
    office.click("UANA", message, "Approve")
    run.wait()
    office.settle()
    office.site.advance(2 * DAY + 1)
    office.settle()
    assert len(office.slack.messages) == 1


def test_a_form_that_slack_does_not_open_is_reported_to_whoever_clicked(office):
    _, message = office.ask()
    office.slack.faults["views.open"].append("expired_trigger_id")
    office.click("UANA", message, "Deny")
    assert "Press the button again" in office.told("UANA")


def test_another_tenants_request_is_neither_shown_nor_decidable(office):
    _, message = office.ask()
    (theirs,) = office.app.start("payer", tenant="other").wait().approvals()
    form = office.open_form("UANA", message, "Deny") | {"private_metadata": theirs.id}
    buttons(message)["Approve"]["value"] = theirs.id
    office.click("UANA", message, "Approve")
    assert "There is no approval" in office.told("UANA")
    assert "There is no approval" in shown(office.submit("UANA", form, {})["view"])
    office.settle()
    assert office.app.approval(theirs.id).status == "open"
    assert len(office.slack.messages) == 1
