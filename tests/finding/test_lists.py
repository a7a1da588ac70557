"""Searching, filtering, sorting and paging, in Python."""

from datetime import UTC, datetime, timedelta

import pytest

from onceward import InvalidInputError
from onceward.app.listings import Slice
from tests.finding.office import bill, child, make_private, run

DAY = 86400


def day_of(app, days_ago=0):
    return datetime.fromtimestamp(app._now() - days_ago * DAY, UTC).date()


def test_a_run_is_found_by_its_id_key_title_person_date_and_calls(office, app):
    old = run(app, title="Month end")
    office.advance(3 * DAY)
    wanted = run(app, bill("RE-77"), title="Müller & Söhne 100%", key="Batch_7\ud800\0", actor="Zoë")
    by_date = (str(day_of(app)), f"{day_of(app):%d %b %Y}", f"{day_of(app):%d.%m.%Y}", "today")
    by_date += (f"zoe {day_of(app):%b %d, %Y}", f"{day_of(app):%d %B %Y}")
    by_id = (wanted.id, wanted.id[4:12], wanted.writes()[0].id)
    for search in (*by_id, *by_date, "batch_7\ud800", "MULLER söhne", '"& sohne"', "zoe", "re-77", "%", "h_7"):
        assert app.runs(search=search) == [wanted], search
    for search in ("müller month", '"sohne muller"', "m_ller", "2030-02-31", "'; --", "\\"):
        assert app.runs(search=search) == [], search
    assert app.runs(search="month", tenant="other") == []
    assert app.runs(until=day_of(app, 3)) == app.runs(until="2d") == app.runs(search=str(day_of(app, 3))) == [old]
    assert app.runs(since=timedelta(hours=1)) == app.runs(since=str(day_of(app))) == [wanted]
    assert app.runs(started_by="Zoë") == [wanted]


def test_what_went_wrong_below_a_completed_run_is_counted_and_found(app):
    sound, refused = run(app, bill()), run(app, bill("A-2", -1))
    unsure = run(app, child(["wire", {"to": "Acme"}]))
    unsure.cancel()
    parent = run(app, child(), child("crash"))
    listed = {each.id: each for each in app._listings("default", None).runs({}, Slice(50)).items}
    assert (refused.status, listed[refused.id].troubles) == ("completed", ["1 write failed"])
    assert (listed[sound.id].troubles, listed[unsure.id].troubles) == ([], ["1 write unresolved"])
    assert listed[parent.id].troubles == ["1 child run failed or stuck"]
    assert app.runs(trouble=True, children=False) == [parent, unsure, refused]
    assert app.runs(status="stuck") == app.runs(parent=parent.id, trouble=True) == parent.children()[1:]
    assert app.runs(parent=parent.id, sort="oldest") == parent.children()

    unsure.wait(30).resolve(unsure.unresolved[0].id, "done", actor="ana")
    unsure.children()[0].wait(30)
    assert app.runs(trouble=True, children=False) == [parent, refused]


@pytest.mark.parametrize("sort", ["newest", "oldest", "updated", "cost"])
def test_pages_lead_both_ways_without_a_gap_or_a_repeat(app, sort):
    runs = [run(app, *[["look", {"page": 1}]] * reads) for reads in (1, 0, 2, 0, 0)]
    runs[1].steer("Again")
    runs[1].wait(30)
    listings = app._listings("default", None)

    def read(cursor):
        return listings.runs({"sort": sort}, Slice(2, cursor, counted=True))

    pages = [read(None)]
    while pages[-1].next_cursor:
        pages.append(read(pages[-1].next_cursor))
    order = [[each.id for each in runs].index(item.id) for page in pages for item in page.items]
    expected = {"newest": [4, 3, 2, 1, 0], "oldest": [0, 1, 2, 3, 4], "updated": [1, 4, 3, 2, 0], "cost": [2]}[sort]
    assert (order[: len(expected)], sorted(order), {page.total for page in pages}) == (expected, [0, 1, 2, 3, 4], {5})
    assert [read(page.previous_cursor) for page in pages[1:]] == pages[:-1]
    assert pages[0].previous_cursor is None
    assert app.runs(after=runs[0].id, limit=2) == [runs[2], runs[1]]


def test_a_request_is_found_by_what_it_would_post_and_by_its_run(office, app):
    first = run(app, bill("WB-81", 900), key="march", actor="bo").approvals()
    office.advance(DAY)
    second = run(app, child(bill("WB-82", 1200, "Globex")), actor="cy").approvals()
    for filters in ({"search": "wb-81"}, {"search": "march bo"}, {"search": first[0].id}, {"asked_by": "bo"}):
        assert app.approvals(**filters) == first, filters
    assert app.approvals(agent="helper") == app.approvals(search="1,200 globex") == app.approvals(since="1h") == second
    assert app.approvals(tool="post", role="finance", sort="newest") == second + first
    assert app.approvals(sort="expiring", after=first[0].id) == second
    assert app.approvals(role="legal") == app.approvals(tool="wire") == []
    first[0].deny(actor="ana")
    assert app.approvals(search="wb") == second


def test_a_private_run_is_in_nobody_elses_results_counts_or_totals(app):
    shared, private = run(app, bill("S-1")), run(app, bill("P-1"), child(bill("P-2", 900)), key="payroll", actor="cy")
    assert len(app.runs(search="a")) == 3  # It is indexed before it becomes private.
    make_private(app, private, "cy")
    owner, other = (app._listings("default", viewer) for viewer in ("cy", "dee"))
    whole = Slice(50, counted=True)
    assert [(x.runs({}, whole).total, x.effects({}, whole).total) for x in (owner, other)] == [(3, 3), (1, 1)]
    assert other.runs({}, whole).counts["waiting"] == other.effects({}, whole).counts["waiting"] == 0
    assert [each.run_id for each in other.every_effect({})] == [shared.id]
    assert [(x.usage({}).total.runs, x.usage({}).total.dollars) for x in (owner, other)] == [(3, 1.25), (1, 0.5)]
    for filters in ({"search": "payroll"}, {"search": private.id}, {"parent": private.id}, {"started_by": "cy"}):
        assert (bool(app.runs(viewer="cy", **filters)), app.runs(viewer="dee", **filters)) == (True, []), filters
    assert [x.approvals({}, whole).total for x in (owner, other)] == [1, 0]


@pytest.mark.parametrize("indexed", [False, True])
def test_a_role_shows_a_private_runs_request_but_a_search_tells_nothing_of_the_run(app, indexed):
    private = run(app, bill("P-1", 900), key="payroll", actor="cy")
    make_private(app, private, "cy")
    if indexed:
        app._services.indexer.catch_up()
    assert (app.approvals(viewer="ana"), app.approvals(viewer="dee")) == (private.approvals(), [])
    assert app.approvals(viewer="ana", search="p-1") == app.approvals(viewer="cy", search="payroll") != []
    assert app.approvals(viewer="ana", search="payroll") == app.approvals(viewer="ana", asked_by="cy") == []


def test_a_request_that_is_not_yet_indexed_has_the_privacy_of_its_own_run(app):
    shared, private = run(app, bill("S-1", 900)), run(app, bill("P-1", 900), actor="cy")
    make_private(app, private, "cy")
    assert [each.run_id for each in app.approvals(viewer="dee")] == [shared.id]


def test_a_filter_that_is_wrong_is_refused_by_name(app):
    for filters, words in (
        ({"statsu": "stuck"}, "no filter 'statsu'.*status"),
        ({"status": "stuk"}, "no status 'stuk'.*stuck"),
        ({"since": "31/01/2030"}, "since is '31/01/2030'"),
        ({"since": "7"}, "since is '7'"),
        ({"until": "2030-01-01T10:00"}, "with its zone"),
        ({"search": 7}, "not text"),
        ({"agent": ""}, "1 to 1,200"),
        ({"search": "a b c d e f g h i"}, "at most 8 words"),
        ({"trouble": "perhaps"}, "trouble"),
    ):
        with pytest.raises(InvalidInputError, match=words):
            app.runs(**filters)
