"""A clerk decides requests in Chromium."""

import json
import subprocess
import sys
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest
from playwright.sync_api import expect

from connectors.database import shared_url
from connectors.erp import open_erp
from functions.payables import members, payables
from onceward import Approval, Keyed, Preview, ToolError, tool
from tests.console.browser import DESKTOP, arrive, assert_accessible, fits, photograph
from tests.console.person import token
from tests.support.bank import Gate

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


class Books:
    """A tool that posts bills once they are approved."""

    def __init__(self, laptop):
        self.posted, self.gate, self.rate = [], None, 1

        @tool(
            effect=Keyed(),
            title=lambda args: f"{args.supplier}, {args.amount} EUR",
            approval=Approval("finance", preview=self._preview),
        )
        def post(supplier: str, amount: Decimal | None) -> str:
            if self.gate:
                self.gate()
            if supplier == "Closed Ltd":
                raise ToolError("The period is closed.")
            self.posted.append(supplier)
            return f"B-{len(self.posted)}"

        self.app = laptop.deploy(tools=[post])

    def _preview(self, ctx, args):
        shown = {"held because": "It has no order.", "rate": self.rate}
        return Preview(shown, amount=args.amount, currency="EUR", required=["amount"])

    def hold(self, **amounts):
        names = {name.replace("_", " "): amount for name, amount in amounts.items()}
        calls = [self.app.call("post", {"supplier": x, "amount": y}, key=x) for x, y in names.items()]
        return [each.run.approvals()[0] for each in calls]


@pytest.fixture
def books(laptop):
    return Books(laptop)


@pytest.fixture
def receive(laptop, monkeypatch):
    """Starts a batch of the example invoices named, and gives its first request."""
    monkeypatch.setenv("ONCEWARD_HOME", str(laptop.home))
    monkeypatch.setenv("ONCEWARD_PAYABLES_APPROVERS", "ana,bo")
    app = laptop.deploy(payables, roles=members)

    def receive(*names):
        files = {name: ROOT / "examples/invoices" / name for name in names}
        return app.start("payables", files=files, actor="bo").wait().approvals()[0]

    return receive


def posted(number):
    with open_erp(shared_url(), ROOT / "examples/erp") as erp:
        return [each.bill for each in erp.bills_numbered(number)]


def press(tab, name):
    tab.get_by_role("button", name=name, exact=True).click()


def look(tab, name):
    tab.wait_for_load_state()
    photograph(tab, name)
    assert fits(tab)
    assert_accessible(tab)


def test_ticks_stay_with_their_bills_when_the_list_has_changed_behind_the_back_button(laptop, tab, books):
    books.hold(Alder="10.00", Birch="1200.50", Cedar="99.50", Damson="5.00", Elm="7.00")
    arrive(tab, laptop)
    for name in ("Birch", "Cedar"):
        tab.get_by_label(f"Tick {name}").check()
    look(tab, "inbox-ticked")
    tab.get_by_role("link", name="Review Alder").click()
    press(tab, "Deny")
    expect(tab.locator("h1")).to_contain_text("Denied")
    while tab.url.rstrip("/") != laptop.url:
        tab.go_back()

    expect(tab.locator("#ticks")).to_have_text("2 ticked")
    press(tab, "Approve ticked")
    expect(tab.locator(".chosen h2")).to_have_text(["Birch, 1200.50 EUR", "Cedar, 99.50 EUR"])
    expect(tab.locator("#sum")).to_contain_text("1\u202f300.00 EUR")
    assert books.posted == []
    press(tab, "Approve 2 requests")

    expect(tab.locator(".chosen .badge")).to_have_text(["Done", "Done"])
    assert sorted(books.posted) == ["Birch", "Cedar"]


@pytest.mark.parametrize("scripts", [True, False])
def test_deciding_several_leaves_out_what_needs_values_and_says_what_became_of_each(laptop, new_tab, books, scripts):
    requests = books.hold(Alder="10.00", Closed_Ltd="20.00", Scan=None)
    tab = new_tab(java_script_enabled=scripts)
    arrive(tab, laptop)
    for tick in tab.get_by_role("checkbox").all():
        tick.press("Space")
    press(tab, "Approve ticked")
    expect(tab.locator("#left")).to_contain_text("Fill in: amount.")
    if scripts:
        look(tab, "selection")
    press(tab, "Approve 2 requests")
    if not scripts:
        assert [each.outcome(wait=30).status for each in requests] == ["done", "failed", "open"]
        tab.reload()

    expect(tab.locator(".chosen .badge")).to_have_text(["Done", "Failed"])
    expect(tab.locator("#outcome")).to_contain_text("The period is closed.")
    expect(tab.locator("#sum")).to_contain_text("10.00 EUR")
    assert requests[2].outcome().status == "open"
    if scripts:
        look(tab, "decided")


def test_the_page_follows_an_approved_call_until_it_fails_or_is_asked_again(laptop, tab, books):
    failing, changing = books.hold(Closed_Ltd="20.00", Alder="10.00")
    books.gate = Gate()
    try:
        arrive(tab, laptop, f"approvals/{failing.id}")
        look(tab, "request")
        press(tab, "Approve")
        expect(tab.locator("h1")).to_contain_text("In progress")
    finally:
        books.gate.open()
    expect(tab.locator("h1")).to_contain_text("Failed")
    expect(tab.locator("#outcome")).to_contain_text("The period is closed.")
    expect(tab.locator(".good")).to_have_count(0)
    look(tab, "failed")

    tab.get_by_role("link", name="Next approval").click()
    books.rate = 2
    press(tab, "Approve")
    expect(tab.locator("#outcome")).to_contain_text("The preview changed")
    tab.get_by_role("link", name="Open the new request").click()
    press(tab, "Approve")
    expect(tab.locator("#outcome")).to_contain_text("B-1")
    assert (changing.outcome().status, books.posted) == ("asked_again", ["Alder"])


def test_an_edited_bill_shows_the_holds_that_remain_and_posts_only_once_confirmed(laptop, new_tab, receive):
    tab = new_tab(viewport=DESKTOP, refusals=[422])
    arrive(tab, laptop, f"approvals/{receive('06-over-order.xml').id}")
    expect(tab.locator("h1")).to_contain_text("WB-81, 1560.00 EUR")
    paper = tab.get_by_role("region", name="The document")
    expect(paper).to_contain_text("260.00 EUR")  # The tax, which only the document states.
    tab.get_by_text("Edit before approving").click()
    form = tab.locator("#edit").bounding_box()
    assert paper.bounding_box()["x"] > form["x"] + form["width"]
    look(tab, "bill")

    for label, typed in {"Net": "1.080", "Due date": "02/03/2027", "Currency": "euro", "Number": ""}.items():
        tab.get_by_label(label, exact=True).first.fill(typed)
    press(tab, "Preview the changes")
    expect(tab.get_by_role("alert").get_by_role("link")).to_have_text(["Number", "Due date", "Currency", "Net"])
    expect(tab.get_by_label("Net", exact=True).first).to_have_accessible_description(
        "Which do you mean by 1.080? Before tax. It counts against the order, and does not change what is paid."
    )
    look(tab, "bill-errors")

    tab.get_by_label("1080, in the thousands").check()
    tab.get_by_label("2 March 2027").check()
    for label, typed in {"Currency": "EUR", "Number": "WB-81", "Total": "1.296,00 €", "Payable": "1 296 EUR"}.items():
        tab.get_by_label(label, exact=True).fill(typed)
    tab.get_by_label("Net", exact=True).last.fill("1,000.00")
    press(tab, "Preview the changes")
    expect(tab.get_by_role("alert")).to_contain_text("come to 1000.00, but it states 1080.00")

    tab.get_by_role("button", name="Add a row").click()
    row = tab.get_by_role("group", name="Row 2")
    row.get_by_label("Name").fill("Freight")
    row.get_by_label("Net").fill("80")
    press(tab, "Preview the changes")
    holds = tab.locator("section", has_text="With your changes").locator("dd").first
    expect(holds).to_contain_text("Freight")
    expect(holds).not_to_contain_text("Price too high")
    look(tab, "bill-confirm")
    press(tab, "Go on editing")
    expect(tab.get_by_label("Total", exact=True)).to_have_value("1.296,00 €")
    press(tab, "Preview the changes")
    assert posted("WB-81") == []

    press(tab, "Approve with changes")
    expect(tab.locator("h1")).to_contain_text("WB-81, 1296.00 EUR Done")
    look(tab, "bill-done")
    (bill,) = posted("WB-81")
    assert (bill.net, bill.due_date, [each.net for each in bill.lines]) == (1080, date(2027, 3, 2), [1000, 80])


def test_a_scan_stands_beside_its_form_and_cannot_be_approved_until_it_is_keyed_in_and_adds_up(
    laptop, new_tab, receive, monkeypatch
):
    monkeypatch.setattr("steps.payables.formats.scans.read_scan", lambda scan, data: (scan, None))  # OCR found nothing.
    tab, request = new_tab(refusals=[422]), receive("14-scan.pdf")
    arrive(tab, laptop, f"approvals/{request.id}")
    picture = tab.get_by_role("img", name="Page 1 of 14-scan.pdf")
    expect(picture).to_have_js_property("naturalHeight", 1568)
    expect(tab.get_by_role("button", name="Approve", exact=True)).to_have_count(0)
    expect(tab.locator("[aria-required]")).to_have_count(9)
    look(tab, "scan")
    press(tab, "Preview the changes")
    expect(tab.locator("[aria-invalid]")).to_have_count(9)

    typed = {"Number": "S-9", "Issue date": "3 Mar 26", "Seller": "Nobody Known", "Currency": "EUR", "Net": "100"}
    for label, text in (typed | {"Tax": "20", "Total": "125", "Payable": "125"}).items():
        tab.get_by_label(label, exact=True).fill(text)
    tab.get_by_label("Kind").select_option(label="Invoice")
    press(tab, "Preview the changes")
    expect(tab.get_by_role("alert")).to_contain_text("come to 120.00, but its total is 125.00")
    tab.get_by_label("Tax", exact=True).fill("25")
    press(tab, "Preview the changes")
    look(tab, "scan-confirm")
    press(tab, "Approve with changes")

    expect(tab.get_by_role("link", name="Open the new request")).to_be_visible()
    look(tab, "scan-done")
    tab.get_by_role("link", name="Open the new request").click()
    expect(tab.locator("h1")).to_contain_text("Nobody Known, S-9, 125.00 EUR Needs approval")


@pytest.mark.parametrize("by", ["token", "another tab"])
def test_what_was_typed_survives_a_lapsed_session_and_is_not_sent_by_signing_in(laptop, new_tab, books, by):
    (request,) = books.hold(Alder=None)
    tab = new_tab(refusals=[403], java_script_enabled=by == "token")
    arrive(tab, laptop, f"approvals/{request.id}")
    tab.get_by_label("Amount").fill("12,50")
    tab.get_by_label("Why (optional)").fill('By phone: "twelve"\nand a half')
    laptop.advance(13 * 3600)
    press(tab, "Preview the changes")
    if by == "token":
        look(tab, "lapsed")
        tab.get_by_label("Token").fill("mistyped")
        press(tab, "Go on")
        tab.get_by_label("Token").fill(token(books.app, "api")[1])
    else:
        arrive(tab.context.new_page(), laptop)
    press(tab, "Go on")

    expect(tab.get_by_label("Amount")).to_have_value("12,50")
    expect(tab.get_by_label("Why (optional)")).to_have_value('By phone: "twelve"\nand a half')
    assert request.outcome().status == "open"
    press(tab, "Preview the changes")
    press(tab, "Approve with changes")
    expect(tab.locator(".answer")).to_contain_text("12.50")


def test_ticks_fit_a_thumb_and_the_bar_never_covers_what_has_the_focus(laptop, tab, books):
    books.hold(**{f"Firm_{number}": "1" for number in range(8)})
    arrive(tab, laptop)
    target = tab.locator(".tick").first.bounding_box()
    assert min(target["width"], target["height"]) >= 44
    tab.get_by_label("Tick Firm 0, 1 EUR").press("Space")
    for _ in range(15):
        tab.keyboard.press("Tab")
        focused, bar = tab.locator(":focus").bounding_box(), tab.locator(".ticked").bounding_box()
        assert focused["y"] + focused["height"] <= bar["y"] < tab.viewport_size["height"]


def test_whoever_dev_signs_in_decides_their_own_holds_while_no_approvers_are_named(tab, tmp_path, monkeypatch):
    monkeypatch.setenv("ONCEWARD_HOME", str(tmp_path))
    command = [sys.executable, "-m", "onceward", "dev", "--as", "maria", "--port", "0", "--no-reload", "--json"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as server:
        try:
            said = ""
            while not said.rstrip().endswith("}"):
                said += next(server.stdout)
            tab.goto(json.loads(said)["sign_in"] + "&next=runs/new")
            tab.locator("[value=payables]").check()
            tab.get_by_label("Files").set_input_files(ROOT / "examples/invoices/06-over-order.xml")
            tab.get_by_role("button", name="Start").click()
            tab.get_by_role("link", name="WB-81").click(timeout=90_000)
            press(tab, "Approve")
            expect(tab.locator("h1")).to_contain_text("Done")
        finally:
            server.terminate()
