"""In Chromium, at a phone's width."""

import re
from decimal import Decimal
from pathlib import Path

import pytest
from playwright.sync_api import expect

from connectors.database import shared_url
from connectors.erp import open_erp
from functions.payables import members, payables
from onceward import Agent, Approval, ask_person
from onceward.models import FunctionModel, call, reply
from steps.payables.folders import invoices_in
from tests.console.browser import arrive, assert_accessible, fits
from tests.console.person import token
from tests.support.bank import Gate, Script
from tests.support.bookkeeper import bookkeeper, erp
from tests.support.charts import SVG, artist
from tests.support.issuer import Issuer

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_a_person_signs_in_edits_a_held_invoice_approves_it_and_watches_the_run_finish(laptop, tab, monkeypatch):
    monkeypatch.setenv("ONCEWARD_HOME", str(laptop.home))
    monkeypatch.setenv("ONCEWARD_PAYABLES_APPROVERS", "ana,bo")
    app = laptop.deploy(payables, roles=members)
    run = app.start("payables", files=invoices_in(EXAMPLES / "invoices"), actor="bo").wait()

    tab.goto(laptop.url)
    tab.get_by_label("Token").fill(token(app, "api")[1])
    tab.get_by_role("button", name="Sign in").click()
    held = tab.get_by_role("listitem").filter(has_text="WB-81")
    expect(held).to_contain_text("300.00 EUR above the order's price")
    assert fits(tab)

    held.get_by_role("link").click()
    tab.get_by_text("Edit before approving").click()
    for label, amount in (("Net", "1000.00"), ("Total", "1200.00"), ("Payable", "1199.99")):
        tab.get_by_label(label, exact=True).first.fill(amount)
    tab.get_by_label("Net", exact=True).last.fill("1000.00")  # The line's.
    expect(tab.get_by_role("button", name="Approve", exact=True)).to_be_disabled()
    assert fits(tab)
    tab.get_by_role("button", name="Preview the changes").click()
    assert fits(tab)
    tab.get_by_role("button", name="Approve with changes").click()
    expect(tab.locator(".answer")).to_contain_text("1560.00 to 1199.99")

    tab.get_by_role("link", name="Watch the run").click()
    expect(tab.locator("h1")).to_contain_text("Completed")
    tab.goto(f"{laptop.url}/runs/{run.id}")
    expect(tab.locator("h1")).to_contain_text("Needs approval")
    for request in run.wait().approvals():
        request.deny(actor="bo")
    expect(tab.locator("h1")).to_contain_text("Completed")
    row = tab.locator("#output tbody").filter(has_text="06-over-order.xml")
    expect(row).to_contain_text("1199.99")
    expect(row).to_contain_text(re.compile("After a hold: .*Price too high"))
    expect(tab.locator("#requests")).to_have_count(0)
    assert fits(tab)
    with open_erp(shared_url(), EXAMPLES / "erp") as erp:
        assert [each.bill.payable for each in erp.bills_numbered("WB-81")] == [Decimal("1199.99")]


def test_the_models_text_streams_in_and_what_a_person_is_typing_stays(laptop, tab):
    gate = Gate()

    def plan(turn):
        turn.on_text("Thinking <b>aloud")
        gate()
        return reply("Thought through")

    run = laptop.start(Agent("thinker", model=FunctionModel(plan)))
    try:
        arrive(tab, laptop, f"runs/{run.id}")
        tab.get_by_label("Message to the agent").fill("Half a sente")
        tab.get_by_label("Message to the agent").blur()
        expect(tab.locator("#draft")).to_have_text("Thinking <b>aloud")
    finally:
        gate.open()
    expect(tab.locator("h1")).to_contain_text("Completed")
    expect(tab.locator("#timeline")).to_contain_text("Thought through")
    expect(tab.locator("#draft")).to_be_hidden()
    expect(tab.get_by_label("Message to the agent")).to_have_value("Half a sente")


def test_no_page_scrolls_sideways_for_a_very_long_word(laptop, tab, bank):
    word = "W" * 600
    pay = bank.tool(approval=Approval("finance", preview=lambda ctx, args: {word: word, "rows": [{"a": word}]}))
    model = Script([call(pay, invoice=word), call(ask_person, question=word)])
    run = laptop.start(Agent("W" * 64, model=model, tools=[pay, ask_person]), word, actor="W" * 200).wait()
    arrive(tab, laptop, "")
    for path in ("", "runs", "runs/new", f"runs/{run.id}", f"approvals/{run.approvals()[0].id}"):
        assert tab.goto(f"{laptop.url}/{path}").ok
        tab.evaluate("() => document.querySelectorAll('details').forEach((each) => (each.open = true))")
        assert fits(tab), path


def test_a_browser_follows_the_consent_flow_under_the_content_security_policy(laptop, tab):
    with Issuer() as issuer:
        app = laptop.deploy(bookkeeper(), connectors=[erp(issuer.url)])
        tab.goto(f"{laptop.url}/sign-in?code={token(app, 'link')[1]}&next=connections")
        tab.get_by_role("button", name="Connect erp").click()
        tab.get_by_text("connected by ana").first.wait_for()
    assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_an_upload_and_a_new_chart_are_drawn_and_an_svg_runs_no_script(laptop, tab):
    gate = Gate()
    laptop.deploy(artist(600, before=gate))
    try:
        arrive(tab, laptop, "runs/new")
        logo = {"name": "é #1.svg", "mimeType": "image/svg+xml", "buffer": SVG.encode()}
        tab.get_by_label("Files (optional)").set_input_files(logo)
        tab.get_by_role("button", name="Start the run").click()
        expect(tab.get_by_alt_text("é #1.svg")).to_have_js_property("naturalWidth", 120)
    finally:
        gate.open()
    expect(tab.locator("#files")).to_contain_text("out/chart")
    (chart := tab.locator("#timeline").get_by_alt_text("out/chart")).scroll_into_view_if_needed()
    expect(chart).to_have_js_property("naturalWidth", 600)
    assert fits(tab)
    with tab.expect_download() as saved:
        tab.evaluate("() => { location = document.querySelector('#timeline img').src }")
    assert (saved.value.suggested_filename, tab.evaluate("() => localStorage.length")) == ("é #1.svg", 0)


def test_the_accessibility_check_passes_the_sign_in_page_and_fails_a_button_without_a_name(laptop, tab):
    laptop.deploy(artist(600))
    tab.goto(laptop.url)
    assert_accessible(tab)
    tab.get_by_role("button", name="Sign in").evaluate("(button) => button.replaceChildren()")
    with pytest.raises(AssertionError, match=r"(?s)dark: button-name.*light: button-name"):
        assert_accessible(tab)
