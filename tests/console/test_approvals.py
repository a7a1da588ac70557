from decimal import Decimal
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from onceward import Agent, Approval, tool
from onceward.models import call
from tests.console.person import Person
from tests.support.bank import Script

EDIT, CONFIRM = "Preview the changes", "Approve with changes"


class Line(BaseModel):
    sku: str
    price: Decimal


class Order(BaseModel):
    serial: int
    weight: float
    urgent: bool
    route: Literal["air", "sea"]
    discount: Decimal | None
    memo: str
    raw: str
    tags: list[str]
    lines: list[Line]
    digest: str = Field(json_schema_extra={"readOnly": True})


ORDER = {
    "serial": 2**70 + 1,
    "weight": 0.1,
    "urgent": False,
    "route": "air",
    "discount": None,
    "memo": "\nTwo\nlines ",
    "raw": "a\0\u202e\r\n",
    "tags": ["one"],
    "lines": [{"sku": "X", "price": "0.10"}],
    "digest": "d1",
}


@pytest.fixture
def ordering(laptop):
    """The page of a request with many kinds of argument, and a function that gives what was placed."""
    placed = []

    @tool(approval=Approval("finance"))
    def place(order: Order) -> None:
        placed.append(order.model_dump(mode="json"))

    run = laptop.start(Agent("buyer", model=Script(call(place, order=ORDER)), tools=[place])).wait()
    return Person.signed_in(laptop.app).open(f"/approvals/{run.approvals()[0].id}"), lambda: run.wait() and placed


def page_of(laptop, run, **who):
    return Person.signed_in(laptop.app, **who).open(f"/approvals/{run.approvals()[0].id}")


def test_an_approval_from_the_inbox_pays_once_however_often_it_is_sent(laptop, payer, bank):
    run, ana = laptop.start(payer).wait(), Person.signed_in(laptop.app)
    page = ana.open("/").follow("Review Pay: A-1, 900")
    page.press("Approve")
    assert "Approved by ana" in page.press("Approve").text
    assert (run.wait().status, bank.payments) == ("completed", [("A-1", 900)])
    assert "Nothing is waiting" in ana.open("/").text


def test_ticked_requests_are_decided_together_and_one_that_is_settled_holds_up_no_other(laptop, payer):
    runs = [laptop.start(payer).wait() for _ in range(3)]
    first, second, third = (run.approvals()[0] for run in runs)
    ana = Person.signed_in(laptop.app)
    assert "Tick the requests" in ana.open("/approvals?verdict=deny").text
    page = ana.open(f"/approvals?verdict=deny&{first.id}=&{second.id}=")
    first.approve(actor="ana")

    answer = page.press("Deny 2 requests", reason="Twice").text

    assert "You denied 1 of 2 requests" in answer
    assert "Your answer did not count. This request was already approved by ana." in answer
    assert [laptop.app.approval(each.id).status for each in (first, second, third)] == ["approved", "denied", "open"]


def test_a_request_links_the_files_that_it_names_and_no_others(laptop):
    @tool(approval=Approval("finance"))
    def send(path: str) -> None: ...

    app = laptop.deploy(Agent("sender", model=Script(call(send, path="in/a b.txt")), tools=[send]))
    run = app.start("sender", files={"in/a b.txt": b"Dear Ana", "other.txt": b"No"}).wait()

    page = page_of(laptop, run)

    assert [page.client.get(each).data for each in page.links("/files/")] == [b"Dear Ana"]


def test_a_denials_reason_reaches_the_model_and_the_timeline(laptop, payer, bank):
    run = laptop.start(payer).wait()
    page = page_of(laptop, run).press("Deny", reason="A duplicate")
    run.wait()
    assert (bank.payments, "A duplicate" in payer.models[0].results[0].text) == ([], True)
    assert "Denied by ana" in page.follow("Watch the run").text


def test_a_late_answer_says_who_decided_and_keeps_what_was_written(laptop, payer):
    run = laptop.start(payer).wait()
    page = page_of(laptop, run)
    run.approvals()[0].deny(actor="bo")
    refused = page.press("Approve", reason="Checked by phone")
    assert refused.status == 409
    assert "already denied by bo, so this answer changes nothing. You wrote: Checked by phone" in refused.text


def test_an_approval_that_was_not_the_last_one_needed_leads_to_the_next(laptop, bank):
    pay = bank.tool(approval=[Approval("finance"), Approval("cfo")])
    run = laptop.start(Agent("payer", model=Script(call(pay, invoice="A-1")), tools=[pay])).wait()
    decided = page_of(laptop, run).press("Approve")
    run.wait()
    following = Person.signed_in(laptop.app).open(decided.path).follow("Open the new request")
    assert "Only members of the role cfo can decide this" in following.text


def test_a_person_is_offered_only_what_they_may_do(laptop, payer):
    run = laptop.start(payer, actor="bo").wait()
    assert page_of(laptop, run).buttons == {"Sign out", "Approve", "Deny", EDIT}
    assert page_of(laptop, run, actor="bo").buttons == {"Sign out", "Deny"}
    assert page_of(laptop, run, actor="dee").buttons == {"Sign out"}
    reader = page_of(laptop, run, scopes=["read"])
    assert reader.buttons == reader.follow("payer").buttons == {"Sign out"}


def test_an_edit_of_one_field_leaves_every_other_exactly_as_it_was(ordering):
    page, placed = ordering
    shown = page.press(EDIT, {"Price": "12345678901234567890.123456789"})
    assert "0.10 to 12345678901234567890.123456789" in shown.press(CONFIRM).text
    assert placed() == [ORDER | {"lines": [{"sku": "X", "price": "12345678901234567890.123456789"}]}]


def test_each_kind_of_argument_has_a_field_of_its_own(ordering):
    page, placed = ordering
    assert not page.tree.xpath("//label[.='Digest']")
    (remove,) = page.form(EDIT).xpath(".//input[@type='checkbox']/@name")
    typed = {"Serial": 2**70 + 2, "Weight": "2.5", "Urgent": 0, "Route": 1, "Discount": "1.50", "Tags": "a\n\nb"}
    page.press(EDIT, typed | {"Memo": "x\ny", "Raw": '"\\u0000"'}, **{remove: "on"}).press(CONFIRM)
    changes = {"serial": 2**70 + 2, "weight": 2.5, "urgent": True, "route": "sea", "discount": "1.50"}
    assert placed() == [ORDER | changes | {"tags": ["a", "b"], "memo": "x\ny", "raw": "\0", "lines": []}]


def test_an_edit_that_cannot_be_read_exactly_is_refused_with_the_input_kept(ordering):
    page, placed = ordering
    for label, typed, message in [
        ("Price", "1,200", "Price in row 1: Which do you mean by 1,200?"),
        ("Serial", "1.5", "Serial: This is not a whole number"),
        ("Weight", "0.12345678901234567890123", "more digits than it can hold"),
        ("Raw", "5", "Raw: This must be a valid string"),
        ("Sku", "X", "Nothing was changed"),
    ]:
        refused = page.press(EDIT, {label: typed})
        assert (refused.status, message in refused.alert(EDIT)) == (422, True), label
        assert refused.field(EDIT, label).value.strip() == typed
    assert "The form has changed" in page.press(EDIT, {"Sku": "Y"}, **{"arg-gone": "1"}).alert(EDIT)
    assert placed() == []


def test_an_escalation_shows_in_the_inbox_and_on_the_request(laptop, bank):
    pay = bank.tool(approval=Approval("finance", escalate_to="cfo"))
    run = laptop.start(Agent("payer", model=Script(call(pay, invoice="A-1", cents=900)), tools=[pay])).wait()
    assert "Escalated" not in Person.signed_in(laptop.app).open("/").text
    laptop.advance(2 * 86400 + 1)
    assert "Escalated to cfo" in Person.signed_in(laptop.app).open("/").text
    page = page_of(laptop, run, actor="dee")
    assert "Needs 1 of finance or, since it was escalated, cfo." in page.text
    assert "Approved by dee" in page.press("Approve").text
