"""The API, the command line and the console have the same filters as Python."""

import csv
import io
from html import unescape

import pytest

from onceward.app.filters import parameters_of
from onceward.ledger.index.filters import ApprovalFilter, EffectFilter, RunFilter, UsageFilter
from onceward.web.console import listings
from tests.cli.desk import Desk
from tests.console.person import PREFIX, Person, host_of, token
from tests.finding.office import agents, bill, child, make_private, run

FILTERS = {"runs": RunFilter, "approvals": ApprovalFilter, "effects": EffectFilter, "usage": UsageFilter}
FORMULA = '=HYPERLINK("http://127.0.0.1")'


@pytest.fixture
def app(laptop):
    return laptop.deploy(*agents())


@pytest.fixture
def get(app):
    client, headers = host_of(app).test_client(), {"Authorization": f"Bearer {token(app, 'api')[1]}"}
    return lambda path, **query: client.get(f"{PREFIX}/v1/{path}", headers=headers, query_string=query or None)


@pytest.fixture
def desk(laptop, monkeypatch):
    monkeypatch.setenv("ONCEWARD_HOME", str(laptop.home))
    desk = Desk(monkeypatch)
    desk.agents = agents()
    return desk


def ids(items):
    return [each["id"] for each in items]


def table(text):
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"), newline="")))


def test_every_filter_is_in_the_api_document_and_in_the_commands_help(get, desk):
    paths = get("openapi.json").json["paths"]
    for name, definition in FILTERS.items():
        described = {each["name"]: each.get("description") for each in paths[f"/v1/{name}"]["get"]["parameters"]}
        shown = desk(name, "--help").out
        for each in parameters_of(definition).values():
            assert described[each.name] == each.description
            assert f"--{each.name.removesuffix('_id').replace('_', '-')} " in shown


def test_the_fronts_find_the_same(app, get, desk):
    parent = run(app, bill("A-1"), child(bill("A-2", 900)), actor="cy")
    run(app, bill("B-1", -1, "Globex"))
    for name, options, query in (
        ("runs", ["--trouble"], {"trouble": True}),
        ("runs", ["--no-children", "--started-by", "cy"], {"children": False, "started_by": "cy"}),
        ("runs", ["--parent", parent.id], {"parent": parent.id}),
        ("approvals", ["--search", "a-2", "--since", "1h"], {"search": "a-2", "since": "1h"}),
        ("effects", ["--run", parent.id, "--outcome", "done"], {"run_id": parent.id, "outcome": "done"}),
    ):
        (expected,), page = getattr(app, name)(**query), get(name, **query).json
        assert (ids(page["items"]), page["total"]) == ([expected.id], 1), query
        assert desk(name, "--json", *options).json == page["items"], query
    assert get("usage", agent="helper").json == desk("usage", "--json", "--agent", "helper").json
    assert "completed, 1 write failed" in desk("runs").words
    assert "clerk 2 4,400 1.0000" in desk("usage").words
    assert "Globex B-1, -1 EUR failed" in desk("effects").words


def test_the_command_line_and_the_api_page_both_ways(app, get, desk):
    first, second, third = (run(app).id for _ in range(3))
    assert f"For older ones, add --before {third}" in desk("runs", "--limit", "1").words
    assert f"For newer ones, add --after {second}" in desk("runs", "--limit", "1", "--after", first).words
    assert ids(desk("runs", "--json", "--after", first).json) == [third, second]
    newest = get("runs", limit=2).json
    rest = get("runs", limit=2, cursor=newest["next_cursor"]).json
    assert (ids(rest["items"]), rest["next_cursor"], rest["counts"]["completed"]) == ([first], None, 3)
    assert get("runs", limit=2, cursor=rest["previous_cursor"]).json == newest


def test_a_parameter_that_is_unknown_or_repeated_is_refused(app, get):
    ana = Person.signed_in(app)
    for path in ("runs", "approvals", "effects", "effects/csv", "usage", "agents"):
        answer = get(path, agnet="clerk")
        assert (answer.status_code, "'agnet'" in answer.json["detail"]) == (422, True), path
    for path in ("/runs", "/", "/effects", "/effects/csv", "/usage"):
        page = ana.open(f"{path}?agnet=clerk")
        assert (page.status, "no filter 'agnet'" in page.text) == (422, True), path
    assert get("runs?status=stuck&status=failed").status_code == ana.open("/runs?agent=a&agent=b").status == 422


@pytest.mark.parametrize("junk", ["\0", "9" * 1000, "-run_aaaaaaaaaaaaaaaa~1e999", "0001-01-01", "99999w", "%_\\'"])
def test_junk_in_any_filter_is_never_the_servers_fault(office, junk):
    run(office.app, bill("A-1", 900))
    ana = Person.signed_in(office.app)
    for name, definition in FILTERS.items():
        for each in (*parameters_of(definition), "cursor"):
            answer = ana.client.get(f"{PREFIX}/{name.replace('approvals', '')}", query_string={each: junk})
            assert answer.status_code in (200, 404, 422), (name, each)


def test_the_csv_has_every_write_that_fits_and_text_stays_text(app, get, desk):
    run(app, bill("1\n2", supplier=FORMULA), bill("A-2", -1), actor="@cy")
    make_private(app, run(app, bill("Private")), "dee")
    saved = Person.signed_in(app).open("/effects?outcome=done").links("/csv")
    assert saved == [f"{PREFIX}/effects/csv?outcome=done"]
    answer = Person.signed_in(app).client.get(saved[0])
    (line,) = table(answer.text)
    assert (line["title"], line["asked_by"], line["outcome"]) == (f"'{FORMULA} 1 2, 100 EUR", "'@cy", "done")
    assert (answer.mimetype, answer.text) == ("text/csv", get("effects/csv", outcome="done").text)
    assert [each["outcome"] for each in table(desk("effects", "--csv").out)] == ["done", "failed", "done"]


def test_the_console_hides_children_until_something_is_looked_for(app):
    parent = run(app, child(title="Sound"), child("crash", title="Broken"), title="The batch")
    page = Person.signed_in(app).open("/runs")
    assert page.links("/runs/run_") == [f"{PREFIX}/runs/{parent.id}"]
    assert "1 child run failed or stuck" in page.text
    assert page.follow("Stuck 1").links("/runs/run_") == [f"{PREFIX}/runs/{parent.children()[1].id}"]
    assert len(page.follow("All 3").links("/runs/run_")) == 3
    assert "All 2 Needs a look 1" in page.follow("Stuck 1").follow(f"child run of {parent.id}").text


def test_an_address_keeps_the_search_through_pages_and_through_signing_in(app, monkeypatch):
    monkeypatch.setattr(listings, "PAGE", 1)
    held = [run(app, bill(number, 900)).approvals()[0].id for number in ("WB-1", "X-1", "WB-2")]
    ana = Person.signed_in(app)
    first = ana.open("/?search=wb&agent=&sort=expiring")
    assert first.response.request.query_string == b"search=wb&sort=expiring"
    second = first.follow("Next approvals")
    assert (second.links("/approvals/"), "1 of 2 approvals" in second.text) == ([f"{PREFIX}/approvals/{held[2]}"], True)
    assert second.follow("Previous approvals").links("/approvals/") == [f"{PREFIX}/approvals/{held[0]}"]
    address = f"?{second.response.request.query_string.decode()}"
    assert address in unescape(Person(host_of(app)).open(f"/{address}").response.text)


def test_another_persons_private_write_can_be_neither_opened_nor_undone(app):
    private = run(app, bill(), actor="cy")
    make_private(app, private, "cy")
    ana, write = Person.signed_in(app), private.writes()[0].id
    assert ana.open(f"/effects/{write}").status == 404
    assert ana.client.post(f"{PREFIX}/effects/{write}/undo", data={"csrf": ana.csrf}).status_code == 404
    Person.signed_in(app, actor="cy").open(f"/effects/{write}").press("Undo this write")
    assert private.wait(30).writes()[0].outcome == "undone"
