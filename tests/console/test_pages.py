from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

from onceward import Agent, Approval, Read, ask_person, tool
from onceward.models import FunctionModel, call, reply
from onceward.web.console import listings
from onceward.web.console.timeline import PAGE
from tests.console.person import Person
from tests.support.bank import Script

ROOT = Path(__file__).parents[2]
HOSTILE = "</textarea><script>alert(1)</script>\"'{{ 7 * 7 }}\0\ud800\u202e"


@tool(effect=Read())
def square(number: int) -> int:
    return number * number


def answering(output):
    return Agent("teller", model=FunctionModel(lambda turn: reply(output=output)))


def test_foreign_text_stays_text_on_every_page(laptop):
    @tool(approval=Approval("finance", preview=lambda ctx, args: {HOSTILE: [{HOSTILE: HOSTILE}]}))
    def post(note: dict) -> None:
        pass

    def plan(turn):
        return reply(HOSTILE, call(post, note={HOSTILE: HOSTILE}), call(ask_person, question=HOSTILE))

    run = laptop.start(Agent("poster", model=FunctionModel(plan), tools=[post, ask_person]), HOSTILE).wait()
    ana = Person.signed_in(laptop.app)
    paths = [
        "/",
        f"/effects/{run.approvals()[0].call_id}",
        f"/runs/{run.id}",
        f"/runs/{run.id}/facts/1",
        f"/approvals/{run.approvals()[0].id}",
    ]
    news = ana.poll(run, after=0)
    for text in (*(ana.open(path).response.text for path in paths), news["events"], news["regions"]):
        assert "&lt;script&gt;alert(1)&lt;/script&gt;&#34;&#39;{{ 7 * 7 }}\\x00\\ud800\\u202e" in text
        assert not any(raw in text for raw in ("<script>", "\0", "\u202e"))
    for text in (ana.open(path).response.text for path in ("/runs", "/effects", "/runs?search=<script>alert(1)")):
        assert "&lt;script&gt;alert(1)" in text  # In a title, which is one clean line.
        assert not any(raw in text for raw in ("<script>", "\0", "\u202e"))


def test_the_inbox_pages_through_approvals_and_runs(laptop, payer, monkeypatch):
    monkeypatch.setattr(listings, "PAGE", 2)
    app = laptop.deploy(payer, Agent("asker", model=Script(call(ask_person, question="Well?")), tools=[ask_person]))
    asking = [app.start("asker").wait() for _ in range(3)]
    paying = [app.start("payer").wait() for _ in range(3)]
    first = Person.signed_in(app).open("/")
    assert (len(first.links("/approvals/")), len(first.links("/runs/run_"))) == (2, 2)
    last = first.follow("Next approvals").follow("Next runs")
    assert last.links("/approvals/") == [f"/ops/approvals/{paying[-1].approvals()[0].id}"]
    assert last.links("/runs/run_") == [f"/ops/runs/{asking[-1].id}"]


def test_the_list_of_runs_keeps_its_filter_from_page_to_page(laptop, payer, monkeypatch):
    monkeypatch.setattr(listings, "RUNS_PER_PAGE", 1)
    app = laptop.deploy(payer, answering(1))
    older, _, newer, _ = (app.start(name).wait() for name in ("payer", "teller") * 2)
    first = Person.signed_in(app).open("/runs?status=waiting")
    assert first.links("/runs/run_") == [f"/ops/runs/{newer.id}"]
    assert first.follow("Next runs").links("/runs/run_") == [f"/ops/runs/{older.id}"]


def test_a_long_run_shows_its_latest_part_with_a_way_back(laptop):
    model = Script([call(square, number=number) for number in range(PAGE + 10)])
    run = laptop.start(Agent("squarer", model=model, tools=[square])).wait()
    latest = Person.signed_in(laptop.app).open(f"/runs/{run.id}")
    earlier = latest.follow("Earlier entries")
    assert ("Agent made" in latest.text, "Agent made" in earlier.text) == (False, True)
    assert "Done square #101 100" in latest.text
    assert "Result 10000 Arguments Number 100" in latest.text
    assert (latest.text + earlier.text).count("Done square") == PAGE + 10


def test_a_poll_brings_only_what_is_new(laptop, payer):
    run, ana = laptop.start(payer).wait(), Person.signed_in(laptop.app)
    first = ana.poll(run, after=0)
    cursor = {"after": first["after"], "stamp": first["stamp"]}
    assert ana.poll(run, **cursor) == first | {"events": "", "regions": ""}
    run.approvals()[0].approve(actor="bo")
    news = ana.poll(run.wait(), **cursor)
    assert ("Approved by bo" in news["events"], "Held for approval" in news["events"]) == (True, False)
    assert "Completed" in news["regions"]


def test_a_list_of_records_is_a_table_with_its_figures_aligned(laptop):
    run = laptop.start(answering([{"seller": "Acme", "to_pay": "12.50"}, {"seller": "Bolt"}])).wait()
    (table,) = Person.signed_in(laptop.app).open(f"/runs/{run.id}").tree.xpath("//*[@id='output']//table")
    assert [cell.text_content().strip() for cell in table.iter("th", "td")] == [
        *("Seller", "To pay"),
        *("Acme", "12.50"),
        *("Bolt", ""),
    ]
    assert table.xpath(".//th[@class='figure']/text()") == ["To pay"]


def test_a_large_value_is_cut_openly_and_can_be_read_in_full(laptop):
    run = laptop.start(answering("x" * 300_000 + "END")).wait()
    page = Person.signed_in(laptop.app).open(f"/runs/{run.id}")
    assert ("more characters" in page.text, "xEND" in page.text) == (True, False)
    assert "xEND" in page.follow("Full entry").text


def test_a_value_nested_to_the_limit_is_shown(laptop):
    value = "the bottom"
    for _ in range(90):
        value = {"in": value}
    run = laptop.start(answering(value)).wait()
    assert "the bottom" in Person.signed_in(laptop.app).open(f"/runs/{run.id}").text


@pytest.mark.parametrize("site", ["sqlite", "inngest"], indirect=True)
def test_a_run_links_to_the_dashboard_only_of_a_real_server(site):
    run = site.start(answering(1)).wait()
    links = Person.signed_in(site.app).open(f"/runs/{run.id}").links("runID=")
    assert len(links) == (1 if site.server else 0)


def test_each_segment_that_the_engine_names_is_linked(laptop, monkeypatch):
    run = laptop.start(answering(1)).wait()
    monkeypatch.setattr(laptop.app._services, "dashboard_links", lambda run_id: [(2, f"/run?runID={run_id}")])
    page = Person.signed_in(laptop.app).open(f"/runs/{run.id}")
    assert page.tree.xpath("//a[.='Segment 2']/@href") == [f"/run?runID={run.id}"]


def test_the_wheel_takes_the_templates_and_the_static_files():
    console = ROOT / "onceward/web/console"
    files = {path for part in ("templates", "static") for path in (console / part).rglob("*.*")}
    assert console / "static/console.css" in files
    assert files <= {Path(each.path) for each in WheelBuilder(str(ROOT)).recurse_included_files()}
