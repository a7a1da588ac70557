from onceward import Approval, tool
from tests.api.situations import hide_workers, previewing_payer, repeating_payer, slow_payer
from tests.console.person import Person


def test_an_edit_is_previewed_and_approved_only_as_it_was_shown(laptop, bank):
    rows = [3]
    run = laptop.start(previewing_payer(bank, lambda ctx, args: f"Touches {args.cents * rows[0]} rows")).wait(30)
    page = Person.signed_in(laptop.app).open(f"/approvals/{run.approvals()[0].id}")
    shown = page.press("Preview the changes", {"Cents": 7})
    assert ("Touches 21 rows" in shown.text, run.approvals()[0].answers) == (True, [])
    rows[0] = 1000
    refused = shown.press("Approve with changes")
    assert "Preview it again" in refused.alert("Preview the changes")
    assert "Edited and approved" in refused.press("Preview the changes").press("Approve with changes").text
    run.wait(30)
    assert bank.payments == [("A-1", 7)]


def test_an_unconfirmed_edit_is_not_shown_as_approved(laptop, bank):
    (request,) = laptop.start(previewing_payer(bank)).wait(30).approvals()
    request.approve(actor="ana", args={"cents": 7})
    text = Person.signed_in(laptop.app).open(f"/approvals/{request.id}").text
    assert ("asked anew" in text, "and approved" in text) == (True, False)


def test_a_repeat_is_marked_and_open_to_any_person(laptop, bank):
    (request,) = laptop.start(repeating_payer(bank)).wait(30).approvals()
    eve = Person.signed_in(laptop.app, actor="eve")
    assert "Done before" in eve.open("/").text
    assert "Approved by eve" in eve.open(f"/approvals/{request.id}").press("Approve").text


def test_a_call_that_may_still_be_sent_says_so_and_offers_to_declare_its_worker_gone(laptop, bank, monkeypatch):
    hide_workers(monkeypatch)
    payer, gate = slow_payer(bank)
    run = laptop.start(payer).wait(30)
    page = Person.signed_in(laptop.app).open(f"/runs/{run.id}")
    assert ("settles nothing" in page.text, "send it again" in page.text) == (True, False)
    assert "The worker is gone" not in page.press("The worker is gone").buttons
    assert run.wait(30).unresolved[0].sender is None
    gate.open()


def test_a_request_for_an_undo_names_the_write_and_offers_no_edit(laptop, bank):
    void = tool(lambda invoice: None, name="void", approval=Approval("finance"))
    paid = laptop.deploy(tools=[bank.tool(undo=void)]).call("pay", {"invoice": "A"}, key="1")
    paid.run.undo()
    (request,) = paid.run.wait(30).approvals()
    ana = Person.signed_in(laptop.app)
    text = ana.open(f"/approvals/{request.id}").text
    assert ("Undo" in ana.open("/").text, "undoes an earlier write" in text, paid.id in text) == (True, True, True)
    assert "Preview the changes" not in text
