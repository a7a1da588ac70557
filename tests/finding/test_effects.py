"""What the list of writes, and the totals of usage, say happened."""

from datetime import UTC, datetime

from tests.finding.office import bill, child, run

DAY = 86400


def test_each_write_has_who_asked_who_decided_and_how_it_ended(office, app):
    steps = {"done": bill(), "failed": bill("A-2", -1), "unknown": ["wire", {"to": "Acme"}]}
    steps |= {name: bill(name, 900) for name in ("expired", "approved", "denied", "cancelled")}
    runs = {name: run(app, ["look", {"page": 1}], step, actor="cy") for name, step in steps.items()}
    assert [each.outcome for each in app.effects(limit=4)] == ["waiting"] * 4
    runs["approved"].approvals()[0].approve(actor="ana", args={"euros": 400})
    runs["denied"].approvals()[0].deny(actor="bo", reason="Not ours.")
    runs["cancelled"].cancel()
    for name in ("approved", "denied", "cancelled"):
        runs[name].wait(30)
    office.advance(4 * DAY)
    runs["expired"].wait(30)
    found = {name: app.effects(run_id=each.id)[0] for name, each in runs.items()}
    assert {name: (x.outcome, x.approved_by, x.denied_by, x.attempts) for name, x in found.items()} == {
        "done": ("done", [], None, 1),
        "failed": ("failed", [], None, 1),
        "unknown": ("unknown", [], None, 1),
        "expired": ("expired", [], None, 0),
        "approved": ("done", ["ana"], None, 1),
        "denied": ("denied", [], "bo", 0),
        "cancelled": ("not_run", [], None, 0),
    }
    assert (len(app.effects(asked_by="cy")), app.effects(tenant="other")) == (7, [])
    assert (found["approved"].title, found["approved"].args["euros"]) == ("Acme approved, 400 EUR", 400)
    assert found["failed"].reason == "The ERP refuses a negative total."
    assert app.effects(approved_by="ana") == app.effects(search="ana") == [found["approved"]]
    assert app.effects(approved_by="an") == app.effects(approved_by="Ana") == []
    assert app.effects(tool="wire") == app.effects(search=found["unknown"].idempotency_key) == [found["unknown"]]
    assert app.effects(outcome="denied") == app.effects(search=found["denied"].id) == [found["denied"]]


def test_a_write_shows_its_undo_and_an_undo_that_failed(app):
    parent = run(app, bill("A-1!"), child(bill("A-2")), actor="cy")
    assert [each.can_undo for each in app.effects()] == [True, True]
    parent.undo(actor="ana")
    parent.wait(30)
    stands, undone, undo, refused = app.effects(sort="oldest")
    assert (undone.outcome, undone.undo.id, undone.undo.asked_by, undone.can_undo) == ("undone", undo.id, "ana", False)
    assert (undo.tool, undo.undoes, undo.asked_by, undo.can_undo) == ("reverse", undone.id, "ana", False)
    assert (stands.outcome, stands.undo.outcome, stands.can_undo) == ("done", "failed", True)
    assert (refused.undoes, refused.reason) == (stands.id, "The period is closed.")


def test_a_command_that_exits_with_an_error_is_not_shown_as_done(app):
    _, broken = (run(app, ["restart", {"code": code}]) for code in (0, 1))
    assert [(each.outcome, each.reason) for each in app.effects()] == [("exited", "It exited with 1."), ("done", None)]
    assert app.runs(trouble=True) == [broken]


def test_a_fork_lists_and_pays_for_nothing_that_it_inherited(app):
    fork = run(app, bill(), title="March").fork(hop=2).wait(30)
    assert (len(app.effects()), len(app.runs(search="march"))) == (1, 2)
    assert (fork.status, app.usage().total.runs, app.usage().total.turns) == ("completed", 2, 3)


def test_spending_counts_on_its_own_day_and_a_wait_on_the_day_that_it_ends(office, app):
    office.advance(DAY - app._now() % DAY + 60)
    first_day = str(datetime.fromtimestamp(app._now(), UTC).date())
    slow, quick = run(app, bill("A-1", 900)), run(app, child(bill("A-2", 900)))
    run(app, tenant="north")
    office.advance(3600)
    quick.approvals()[0].deny(actor="ana")
    quick.wait(30)
    office.advance(2 * DAY)
    slow.approvals()[0].approve(actor="ana")
    slow.wait(30)
    report = app.usage()
    assert report.by_day[0].name == first_day
    assert [(x.runs, x.tokens, x.dollars, x.decisions, x.mean_wait // 3600) for x in report.by_day] == [
        (3, 5500, 1.25, 1, 1),
        (0, 1100, 0.25, 1, 49),
    ]
    assert (report.total.mean_wait // 3600, report.total.longest_wait // 3600) == (25, 49)
    assert [(each.name, each.turns) for each in report.by_agent] == [("clerk", 4), ("helper", 2)]
    assert [(each.name, each.runs) for each in app.usage(tenant=None).by_tenant] == [("default", 3), ("north", 1)]
    assert app.usage(until=first_day).total.dollars == 1.25
    assert app.usage(agent="helper", since="1h").by_day == []
