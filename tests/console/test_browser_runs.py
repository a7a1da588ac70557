"""A run's page in Chromium, at a phone's width."""

import json
import re
from datetime import datetime

import pytest
from playwright.sync_api import expect

from onceward import Agent, Approval, Flow, Keyed, Read, ToolError, tool, workflow
from onceward.models import FunctionModel, call, reply
from onceward.web.console.timeline import PAGE
from onceward.web.uploads import MAX_UPLOAD
from tests.console.browser import (
    arrive,
    assert_accessible,
    assert_readable_in_large_text,
    covered_controls,
    fits,
    photograph,
)
from tests.incidents.pager import Pager
from tests.support.bank import Gate, Script
from tests.support.bookkeeper import bookkeeper, erp
from tests.support.charts import artist, png
from tests.support.issuer import Issuer
from tests.support.loopback import eventually

ANSWER = """Revenue rose by 12%, as out/chart.png shows. The rows are in `out/rows.csv`.

    SELECT month, SUM(net)
      FROM orders
     GROUP BY month"""


@tool(effect=Read())
def square(number: int) -> int:
    return number * number


def look(tab, name):
    photograph(tab, name)
    assert_accessible(tab)
    assert_readable_in_large_text(tab)


def press(tab, button):
    tab.get_by_role("button", name=button, exact=True).click()


def reach(tab, link):
    tab.get_by_role("navigation", name="This run").get_by_role("link", name=link, exact=True).click()


def cancel(tab, reason=""):
    reach(tab, "Cancel")
    tab.get_by_label("Reason (optional)").fill(reason)
    press(tab, "Cancel the run")


def send(tab, text):
    tab.get_by_label("Message to the agent").fill(text)
    press(tab, "Send the message")


def test_a_remedy_that_fails_after_a_cancel_stays_on_everyones_page_and_the_cancel_has_its_own_time(
    laptop, tmp_path, tab, new_tab
):
    pager = Pager(laptop, tmp_path / "team")
    (pager.folder / "slow.py").write_text(
        "import os, sys, time\nwhile not os.path.exists('go'): time.sleep(0.1)\nsys.exit('No such release')"
    )
    pager.edit('"shop.py", "back"', '"slow.py", "back"')
    run, watcher = pager.page(), new_tab()
    arrive(watcher, laptop, f"runs/{run.id}", actor="bo", scopes=["read"])
    arrive(tab, laptop, f"runs/{run.id}")
    try:
        run.approvals()[0].approve(actor="ana")
        expect(tab.locator("#sent")).to_contain_text("Being sent")
        cancel(tab, "It has cleared")
        for each in (tab, watcher):
            expect(each.locator("#reason")).to_contain_text("already on its way")
            expect(each.locator("#accepted")).to_contain_text("Cancelled by ana")
        photograph(tab, "run-cancelling")
        laptop.advance(10)
    finally:
        (pager.folder / "go").touch()

    for each in (tab, watcher):
        expect(each.locator("#sent .badge")).to_have_text("Exited with 1")
        expect(each.locator("#sent")).to_contain_text("No such release")
        expect(each.locator("#timeline")).to_contain_text(re.compile("Cancelled by ana.*Exited with 1", re.DOTALL))
        expect(each.locator("main")).not_to_contain_text(re.compile("Outcome unknown|on its way|not yet read"))
    run.wait(30)
    tab.reload()
    expect(tab.locator("#sent .badge.bad")).to_have_text("Exited with 1")
    tab.locator("#sent summary").click()
    look(tab, "run-cancelled")

    def shown(title):
        stamp = tab.locator("#timeline > li").filter(has_text=title).first.locator("time").get_attribute("datetime")
        return datetime.fromisoformat(stamp)

    assert (shown("Exited with 1") - shown("Cancelled by ana")).total_seconds() >= 10
    lines = [json.loads(line) for line in laptop.app.export(run.id)]
    stop, result = (each for each in lines if each["text"].startswith(("Cancelled by ana", "Exited with 1")))
    assert datetime.fromisoformat(stop["at"]).replace(microsecond=0) == shown("Cancelled by ana")
    assert (stop["actor"], result["tool"]) == ("ana", "apply_remedy")


def test_nothing_goes_stale_when_one_person_cancels_and_another_reopens(laptop, bank, tab, new_tab):
    model = Script(call("pay", invoice="A-1"), call("pay", invoice="A-2"))
    run = laptop.start(Agent("payer", model=model, tools=[bank.tool(approval=Approval("finance"))])).wait()
    other = new_tab()
    arrive(other, laptop, f"runs/{run.id}", actor="bo")
    reach(other, "Cancel")
    other.get_by_label("Reason (optional)").fill("Half a reas")
    arrive(tab, laptop, f"runs/{run.id}")
    cancel(tab)
    expect(tab.locator("#reason")).to_contain_text("Cancelled by ana")
    expect(other.get_by_role("button", name="Cancel the run")).to_be_disabled()
    expect(other.get_by_label("Reason (optional)")).to_have_value("Half a reas")
    tab.get_by_label("Message to the agent").fill("Half a sente")

    send(other, "Go on")
    expect(tab.locator("#requests")).to_contain_text("A-2")
    expect(tab.locator("h1")).to_contain_text("Needs approval")
    expect(tab.locator("#reason")).to_have_count(0)
    expect(tab.locator("#steer")).to_contain_text("their approvals, are withdrawn")
    expect(tab.get_by_label("Message to the agent")).to_have_value("Half a sente")
    laptop.app.pause(reason="Month end", actor="bo")
    expect(tab.locator("#pauses")).to_contain_text("Month end")
    look(tab, "run-waiting")
    laptop.app.resume()
    expect(tab.locator("#pauses")).to_be_hidden()


def test_an_ended_run_does_not_offer_to_send_a_write_again(laptop, bank, tab):
    bank.before = [OSError("reset")]
    run = laptop.start(Agent("payer", model=Script(call("pay", invoice="A-1")), tools=[bank.tool()])).wait()
    arrive(tab, laptop, f"runs/{run.id}")
    expect(tab.get_by_role("radio")).to_have_count(3)
    run.cancel(actor="bo")
    expect(tab.get_by_role("radio")).to_have_count(2)
    expect(tab.locator("#needs").get_by_text("send it again")).to_have_count(0)
    look(tab, "run-unknown")
    tab.get_by_label("It did not happen").check()
    press(tab, "Record the outcome")
    expect(tab.locator("#sent .badge")).to_have_text("Failed")
    assert (run.wait().unresolved, len(bank.keys)) == ([], 1)


def test_a_fork_is_credited_to_whoever_forked_it(laptop, tab):
    run = laptop.start(Agent("echo", model=FunctionModel(lambda turn: reply("Hello"))), actor="bo").wait()
    arrive(tab, laptop, f"runs/{run.id}")
    tab.get_by_text("Fork the run").click()
    tab.get_by_label("Message (optional)").fill("Again")
    press(tab, "Fork")
    expect(tab.locator("#heading")).to_contain_text(re.compile("forked .* by ana"))
    expect(tab.locator("#timeline > li").first).to_contain_text("Started by bo inherited")
    expect(tab.locator("h1")).to_contain_text("Completed")
    photograph(tab, "run-fork")
    tab.goto(f"{laptop.url}/runs/{run.fork().id}")
    expect(tab.locator("#heading")).not_to_contain_text("by bo")


@pytest.mark.parametrize("scripts", [True, False], ids=["script", "no script"])
def test_the_same_message_from_two_tabs_is_not_called_sent_twice(laptop, new_tab, scripts):
    run = laptop.start(Agent("echo", model=FunctionModel(lambda turn: reply("Hello")))).wait()
    first = new_tab(refusals=[409], java_script_enabled=scripts)
    arrive(first, laptop, f"runs/{run.id}")
    second = first.context.new_page()
    second.goto(first.url)
    second.get_by_label("Message to the agent").fill("Once more")
    send(first, "Once more")
    expect(first.locator("#history")).to_contain_text("Message from ana")
    press(second, "Send the message")
    expect(second.get_by_role("alert")).to_contain_text("not sent a second time")
    assert run.wait().snapshot().view().messages == 1
    press(second, "Send the message")
    eventually(lambda: run.snapshot().view().messages == 2)


def test_a_parent_counts_its_fifty_children_and_lists_those_in_trouble_first(laptop, tab):
    @workflow()
    async def clerk(flow: Flow, task: str) -> str:
        if task == "Supplier 1":
            raise ToolError("No such supplier")
        return task

    flaky = Agent("flaky", model=FunctionModel(lambda turn: [].pop()))
    calls = [call(flaky, input="Supplier 0"), *(call(clerk, input=f"Supplier {n}") for n in range(1, 50))]
    run = laptop.start(Agent("boss", model=Script(calls), tools=[flaky, clerk]), "Close the books").wait(120)
    arrive(tab, laptop, f"runs/{run.id}")
    expect(tab.locator("#children .tally .badge")).to_have_text(["1 stuck", "1 failed", "48 completed"])
    expect(tab.locator("#children li .badge")).to_have_text(["Stuck", "Failed", *["Completed"] * 8])
    look(tab, "run-children")
    tab.locator("#children li a").first.click()
    expect(tab.get_by_role("button", name="Retry")).to_be_visible()


def test_a_result_shows_its_chart_links_its_files_and_sets_its_code_in_a_fixed_width(laptop, tab):
    @tool(effect=Read())
    def draw(ctx, code: str):
        ctx.files.write("out/chart.png", png(600))
        ctx.files.write("out/rows.csv", "month,net")

    def plan(turn):
        return reply(call(draw, code="plot(rows)\nsave()")) if turn.number == 0 else reply(ANSWER)

    agent = Agent("analyst", model=FunctionModel(plan), tools=[draw])
    run = laptop.start(agent, "How did revenue do?", files={"scan.png": png(40)}).wait()
    arrive(tab, laptop, f"runs/{run.id}")
    result = tab.locator("#output")
    expect(result.locator("img")).to_have_js_property("naturalWidth", 600)
    expect(result.locator("pre code")).to_have_css("font-family", re.compile("monospace"))
    assert result.locator("pre").inner_text() == "SELECT month, SUM(net)\n  FROM orders\n GROUP BY month"
    with tab.expect_download() as saved:
        result.locator(".text").get_by_role("link", name="out/rows.csv").click()
    assert saved.value.path().read_text() == "month,net"
    look(tab, "run-result")
    for name, path in (("files", "files"), ("fact", "facts/3")):
        tab.goto(f"{laptop.url}/runs/{run.id}/{path}")
        look(tab, name)


def test_a_long_run_opens_at_either_end_keeps_its_controls_in_reach_and_streams_a_follow_up_in_view(laptop, tab):
    more, done = Gate(), Gate()

    def plan(turn):
        if turn.number == 0:
            return reply(*(call(square, number=number) for number in range(PAGE + 10)))
        if turn.number == 2:
            turn.on_text("First words")
            more()
            turn.on_text("\nAnother line" * 60)
            done()
        return reply(f"Answer {turn.number}")

    run = laptop.start(Agent("squarer", model=FunctionModel(plan), tools=[square]), "Square them").wait(120)
    arrive(tab, laptop, f"runs/{run.id}")
    try:
        reach(tab, "Start")
        expect(tab.locator("#timeline").get_by_text("Square them")).to_be_in_viewport()
        assert covered_controls(tab, 25) == []
        reach(tab, "End")
        expect(tab.locator("#timeline").get_by_text("Answer 1")).to_be_in_viewport()
        tab.evaluate("() => scrollTo(0, 1500)")
        expect(tab.locator("#reach-message")).to_be_in_viewport(ratio=1)
        reach(tab, "Message")
        tab.keyboard.type("And the cubes?")
        press(tab, "Send the message")
        expect(tab.locator("#draft")).to_have_text("First words")
        expect(tab.locator("#draft")).to_be_in_viewport(ratio=1)
        more.open()
        expect(tab.locator("#draft")).to_contain_text("Another line")
        assert 0 < tab.locator("#draft").evaluate("(draft) => draft.getBoundingClientRect().bottom") < 780
        expect(tab.locator("#reach-cancel")).to_be_in_viewport(ratio=1)
    finally:
        more.open()
        done.open()
    expect(tab.locator("#timeline").get_by_text("Answer 2")).to_be_in_viewport()

    reach(tab, "Start")
    expect(tab.get_by_role("link", name="Back to the present")).to_be_attached()
    laptop.app.erase(run.wait().id)
    expect(tab.locator("#reason")).to_contain_text("erased")
    expect(tab.locator("main")).not_to_contain_text("Square them")


def test_without_a_script_cancel_is_within_reach_and_no_control_is_covered(laptop, new_tab, payer):
    run, tab = laptop.start(payer).wait(), new_tab(java_script_enabled=False)
    arrive(tab, laptop, f"runs/{run.id}")
    for _ in range(16):
        tab.keyboard.press("Tab")
        if (control := tab.locator("main :focus:not(#reach *)")).count():
            box = control.bounding_box()
            assert box["y"] + box["height"] <= tab.locator("#reach").bounding_box()["y"]
    cancel(tab)
    expect(tab.locator("#reason")).to_contain_text("Cancelled by ana")


def test_the_inboxs_bar_never_covers_the_focused_control(laptop, tab, payer):
    app = laptop.deploy(payer)
    for _ in range(8):
        app.start("payer", actor="bo").wait()
    arrive(tab, laptop)
    tab.locator(".tick input").first.check()
    assert covered_controls(tab, 16) == []
    assert_readable_in_large_text(tab)
    for path in ("runs", f"approvals/{app.approvals()[0].id}"):
        tab.goto(f"{laptop.url}/{path}")
        assert_readable_in_large_text(tab)


def test_a_workflow_takes_its_signal_and_shows_its_undo(laptop, bank, tab):
    @tool(effect=Keyed())
    def refund(invoice: str) -> None:
        pass

    pay = bank.tool(undo=refund, title=lambda args: f"Pay {args.invoice}")

    @workflow(tools=[pay])
    async def settle(flow: Flow, ticket: str) -> str:
        await flow.call(pay, invoice=ticket)
        return await flow.receive("reply", timeout="3d")

    run = laptop.start(settle, "T-1").wait()
    arrive(tab, laptop, f"runs/{run.id}")
    look(tab, "run-workflow")
    tab.get_by_label("Its value (optional)").fill("Thanks")
    press(tab, "Send the signal")
    expect(tab.locator("#output")).to_contain_text("Thanks")
    expect(tab.locator("#steer, #cancel, #reach-message")).to_have_count(0)
    run.undo(actor="bo", reason="Paid by hand")
    expect(tab.locator("#sent .badge")).to_have_text(["Done", "Undone"])
    expect(tab.locator("#timeline")).to_contain_text(re.compile("bo asked for an undo.*Undone pay #1", re.DOTALL))
    photograph(tab, "run-undone")


def test_an_outside_call_offers_no_message_and_no_fork(laptop, bank, tab):
    app = laptop.deploy(tools=[bank.tool(approval=Approval("finance"))])
    run = app.call("pay", {"invoice": "A-1"}, key="A-1", actor="bo").run
    arrive(tab, laptop, f"runs/{run.id}")
    expect(tab.locator("#heading")).to_contain_text(re.compile("Pay: A-1.*called .* by bo", re.DOTALL))
    expect(tab.locator("#steer, #fork, a[href$='#fork']")).to_have_count(0)
    run.approvals()[0].approve(actor="ana")
    expect(tab.locator("#sent")).to_contain_text("approved by ana")
    expect(tab.locator("#output")).to_contain_text("Receipt")
    look(tab, "run-call")


def test_a_refused_or_failed_consent_is_explained_in_place_and_a_finished_one_leads_to_the_run(laptop, new_tab):
    tab = new_tab(refusals=[409])
    with Issuer() as issuer:
        run = laptop.deploy(bookkeeper(), connectors=[erp(issuer.url)]).start("bookkeeper", "fetch").wait()
        arrive(tab, laptop, f"runs/{run.id}")
        tab.get_by_role("link", name="Connect erp").click()
        card = tab.locator("#connect-erp")
        issuer.refuses_consent = True
        press(tab, "Connect erp")
        expect(card.get_by_role("alert")).to_contain_text("consent was refused")
        expect(card.get_by_role("link")).to_have_attribute("href", f"/runs/{run.id}")
        expect(tab).to_have_url(f"{laptop.url}/connections")
        look(tab, "connections")
        issuer.refuses_consent = False
        issuer.before.append(lambda: ({"error": "invalid_client"}, 401))
        press(tab, "Connect erp")
        expect(card.get_by_role("alert")).to_contain_text("invalid_client")
        press(tab, "Connect erp")
        expect(tab).to_have_url(f"{laptop.url}/runs/{run.id}")
        expect(tab.locator("h1")).to_contain_text("Completed")


@pytest.mark.parametrize("scripts", [True, False], ids=["script", "no script"])
def test_an_upload_past_the_limit_is_explained_beside_its_form(laptop, new_tab, tmp_path, scripts):
    app, tab = laptop.deploy(artist()), new_tab(refusals=[413], java_script_enabled=scripts)
    many = [{"name": f"{number}.txt", "mimeType": "text/plain", "buffer": b"1"} for number in range(101)]
    arrive(tab, laptop, "runs/new")
    tab.get_by_label("Input").fill("Half a day's work")
    tab.get_by_label("Files (optional)").set_input_files(many)
    press(tab, "Start the run")
    expect(tab.locator("main form").get_by_role("alert")).to_contain_text("100 files and 100 MiB")
    if scripts:
        with (large := tmp_path / "large.bin").open("wb") as file:
            file.truncate(MAX_UPLOAD + 1)
        tab.get_by_label("Files (optional)").set_input_files(large)
        expect(tab.get_by_role("alert")).to_contain_text("You chose 101 MiB")
        expect(tab.get_by_label("Input")).to_have_value("Half a day's work")
        look(tab, "new-run")
    assert app.runs() == []
    tab.get_by_label("Files (optional)").set_input_files(many[:1])
    press(tab, "Start the run")
    expect(tab.locator("#files")).to_contain_text("0.txt")


def test_the_sign_in_and_error_pages_are_accessible(laptop, new_tab):
    laptop.deploy(artist())
    tab = new_tab(refusals=[404])
    tab.goto(laptop.url)
    look(tab, "sign-in")
    arrive(tab, laptop, "runs/run_none")
    look(tab, "error")
    assert fits(tab)
