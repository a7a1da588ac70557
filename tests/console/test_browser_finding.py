"""Finding things, in Chromium."""

import csv

import pytest
from playwright.sync_api import expect

from tests.console.browser import DESKTOP, arrive, assert_accessible, fits, photograph
from tests.finding.office import agents, bill, child, run

SUPPLIERS = ("Nordwind Handel GmbH", "Müller & Söhne", "Acme Office Supplies", "Globex Logistics")
DAY = 86400


@pytest.fixture
def app(laptop):
    """Twelve days of bills: posted, approved, denied, refused, undone, in doubt and held."""
    app = laptop.deploy(*agents())

    def enter(number, euros, *more):
        supplier, name = SUPPLIERS[number % 4], f"RE-{4100 + number}"
        who = {"actor": ("cy", "dee")[number % 2], "key": f"mail-{number}"}
        return run(app, bill(name, euros, supplier), *more, title=f"Invoice {name} from {supplier}", **who)

    laptop.advance(-12 * DAY)
    for day in range(6):
        held = [enter(10 * day + each, 700 + 130 * each) for each in range(1 + day * 2 % 3)]
        laptop.advance(waited := 900 + 2500 * (day % 4))
        for each in held:
            (each.approvals()[0].deny if day == 4 else each.approvals()[0].approve)(actor="bo")
            each.wait(30)
        laptop.advance(2 * DAY - waited)
    for number in range(100, 122):
        enter(number, 900 + number)
    enter(200, -40)
    enter(201, 80, ["wire", {"to": "Globex Logistics"}])
    undone = enter(202, 64)
    undone.undo(actor="bo")
    undone.wait(30)
    run(
        app,
        child(bill("RE-4400"), title="Post RE-4400"),
        child("crash", title="Post RE-4401"),
        title="December's batch",
    )
    return app


@pytest.mark.parametrize("script", [True, False], ids=["with JavaScript", "without"])
def test_an_approver_finds_one_invoice_and_an_operator_a_stuck_child(laptop, app, new_tab, script):
    tab = new_tab(java_script_enabled=script)
    arrive(tab, laptop)
    expect(tab.get_by_role("heading", name="Approvals 22")).to_be_visible()
    tab.get_by_role("link", name="Next approvals").click()
    expect(tab.get_by_text("2 of 22 approvals")).to_be_visible()
    tab.get_by_role("link", name="Previous approvals").click()
    tab.get_by_label("Search the inbox").fill("muller 4213")
    tab.keyboard.press("Enter")
    expect(tab).to_have_url(f"{laptop.url}/?search=muller+4213")
    expect(tab.get_by_role("heading", name="Approvals 1")).to_be_visible()
    expect(tab.get_by_role("main")).to_contain_text("RE-4213")

    tab.get_by_role("link", name="Runs", exact=True).click()
    expect(tab.locator(".troubled")).to_have_count(3)
    tab.get_by_role("link", name="Stuck 1").click()
    expect(tab.locator("tbody")).to_contain_text(["Post RE-4401"])
    tab.get_by_text("Filters", exact=True).click()
    tab.get_by_label("Agent").select_option("clerk")
    tab.get_by_role("button", name="Apply filters").click()
    expect(tab).to_have_url(f"{laptop.url}/runs?agent=clerk&status=stuck")
    expect(tab.get_by_role("heading", name="Nothing matches")).to_be_visible()


def test_an_auditor_filters_the_effects_saves_them_and_undoes_one(laptop, app, new_tab):
    tab = new_tab(viewport=DESKTOP, java_script_enabled=False)
    arrive(tab, laptop, "effects")
    tab.get_by_text("Filters", exact=True).click()
    tab.get_by_label("Approved by").fill("bo")
    tab.get_by_role("button", name="Apply filters").click()
    with tab.expect_download() as saving:
        tab.get_by_role("link", name="Save as CSV").click()
    with saving.value.path().open(encoding="utf-8-sig", newline="") as file:
        lines = list(csv.DictReader(file))
    assert (len(lines), {(each["approved_by"], each["outcome"]) for each in lines}) == (9, {("bo", "done")})

    tab.get_by_role("link", name=f"Undo {lines[0]['title']}").click()
    tab.get_by_label("Reason").fill("Posted to the wrong period.")
    tab.get_by_role("button", name="Undo this write").click()
    expect(tab.get_by_role("button", name="Undo this write")).to_have_count(0)
    app.run(lines[0]["run_id"]).wait(30)
    tab.reload()
    expect(tab.get_by_role("heading", level=1)).to_contain_text("Undone")
    expect(tab.get_by_role("complementary")).to_contain_text("Undone byana")


def test_every_list_fits_a_phone_and_has_no_serious_fault(laptop, app, tab):
    arrive(tab, laptop)
    pages = {
        "inbox-search": "?search=globex&agent=clerk",
        "runs": "runs",
        "runs-trouble": "runs?trouble=true",
        "effects": "effects",
        "effect": f"effects/{app.effects(approved_by='bo')[0].id}",
        "usage": "usage",
        "nothing": "effects?search=nothing",
    }
    for name, path in pages.items():
        tab.goto(f"{laptop.url}/{path}")
        photograph(tab, name)
        assert fits(tab), name
        assert_accessible(tab)
    tab.goto(f"{laptop.url}/usage")
    expect(tab.get_by_role("img", name="Runs. The highest is 28 on")).to_be_visible()
