"""The commands that record an action, and those that read."""

import sqlite3
from contextlib import closing
from importlib.metadata import version

from onceward import Agent, Approval, Keyed, Read, ToolError, tool
from onceward.models import FunctionModel, call, reply
from onceward.state.facts import OutcomeReported

PAY, PAY_ANOTHER = call("pay", invoice="A-1"), call("pay", invoice="A-2")


def test_an_approval_is_recorded_and_sends_nothing_until_the_run_is_followed(desk, bank, gated):
    desk.deploy(gated, PAY)
    run_id = desk.park()["id"]
    said = desk("approve", *desk.request_ids(), "--as", "ana", "--edit", '{"cents": 7}').out
    assert f"onceward follow {run_id}" in said
    assert "not yet read by a worker - Edited by ana" in desk("show", run_id).words
    assert bank.payments == []
    desk("follow", run_id)
    assert bank.payments == [("A-1", 7)]


def test_the_outcome_of_an_approval_is_told_apart_from_the_vote(desk, gated):
    desk.deploy(gated, PAY)
    run_id, (request,) = desk.park()["id"], desk.request_ids()
    assert f"onceward outcome {request}" in desk("approve", request, "--as", "ana").out
    assert "It is being carried out" in desk("outcome", request, exits=3).words
    desk("follow", run_id)
    assert [each["status"] for each in desk("outcome", request, "--json").json] == ["done"]


def test_ones_own_answer_may_be_repeated_but_not_reversed(desk, gated):
    desk.deploy(gated, PAY)
    desk.park()
    (request,) = desk.request_ids()
    assert "ana denied pay" in desk("deny", request, "--as", "ana").out
    assert "already recorded" in desk("deny", request, "--as", "ana").out
    assert "already denied" in desk("approve", request, "--as", "ana", exits=1).err


def test_an_outsider_is_refused(desk, gated):
    desk.deploy(gated, PAY)
    desk.park()
    assert desk("approve", *desk.request_ids(), "--json", exits=1).json["type"] == "NotAllowedError"


def test_a_mistyped_id_answers_nothing_and_a_refusal_holds_up_no_other(desk, gated):
    desk.deploy(gated, [PAY, PAY_ANOTHER])
    desk.park()
    first, second = desk.request_ids()
    desk("approve", first, second + "9", "--as", "ana", exits=2)
    desk("deny", first, "--as", "bo")
    report = desk("approve", first, second, "--as", "ana", "--json", exits=1).json
    assert [[each["id"] for each in report[part]] for part in ("refused", "answered")] == [[first], [second]]


def test_a_vote_short_of_the_quorum_says_so(desk, bank):
    desk.deploy(bank.tool(effect=Keyed(), approval=Approval("finance", quorum=2)), PAY)
    desk.park()
    assert "It stays open. Needs 2 of finance." in desk("approve", *desk.request_ids(), "--as", "ana").out


def test_approvals_lists_every_page_of_its_own_tenant(desk, gated, monkeypatch):
    monkeypatch.setattr("onceward.cli.filters.MAX_PAGE", 2)
    desk.deploy(gated, [call("pay", invoice=str(number)) for number in range(5)])
    run_id = desk.park("--tenant", "acme")["id"]
    assert len(set(desk.request_ids("--tenant", "acme"))) == 5
    assert desk("approvals").out == "Nothing waits for approval.\n"
    desk("show", run_id, "--tenant", "other", exits=2)


def test_an_unknown_outcome_is_shown_and_resolved(desk, bank):
    bank.after = [ConnectionError("Dropped")]
    script = desk.deploy(bank.tool(), PAY)
    run = desk.park()
    (doubt,) = run["unresolved"]
    assert f"onceward resolve {doubt} --not-done" in desk("show", run["id"]).out
    desk("resolve", doubt, "--done", "--result", '{"receipt": 9}')
    desk("follow", run["id"])
    assert [result.value for result in script.results] == [{"receipt": 9}]
    assert len(bank.keys) == 1


def test_a_contradiction_is_shown_loudly(desk, bank):
    bank.after = [ConnectionError("Dropped")]
    desk.deploy(bank.tool(), PAY)
    run = desk.park()
    desk("resolve", *run["unresolved"], "--failed")
    with desk.app() as app:
        app._services.local.client_only = True
        app._services.dispatcher.send_signal(
            run["id"], OutcomeReported(call=1, source="tool", happened=True, attempt=1)
        )
    assert "CONTRADICTION" in desk("show", run["id"]).out
    assert "CONTRADICTION" in desk("verify").out


def test_cancel_reports_what_cannot_be_undone(desk, bank):
    rule = Approval("finance", when=lambda ctx, args: args.invoice == "A-2")
    desk.deploy(bank.tool(effect=Keyed(), approval=rule), [PAY, PAY_ANOTHER])
    run_id = desk.park()["id"]
    words = desk("cancel", run_id, "--reason", "Wrong month").words
    assert "1 call will never run" in words
    assert "pay done invoice: A-1; cents: 100" in words.partition("Already dispatched")[2]
    assert "Wrong month" in desk("follow", run_id, exits=1).out


def test_a_stuck_run_exits_1_and_goes_on_after_a_retry(desk):
    desk.agents = [Agent("clerk", model=FunctionModel(lambda turn: 1 / 0))]
    assert "onceward retry" in desk("run", "clerk", "Go", "--key", "k", exits=1).out
    desk.agents = [Agent("clerk", model=FunctionModel(lambda turn: reply("Fixed")))]
    (run,) = desk("runs", "--status", "stuck", "--json").json
    desk("retry", run["id"])
    assert desk("follow", run["id"], "--json").json["output"] == "Fixed"
    desk("retry", run["id"], exits=1)


def test_a_sweep_on_the_local_engine_does_the_work_that_it_finds(desk, bank, monkeypatch):
    desk.deploy(bank.tool(effect=Keyed()), PAY)
    with desk.app() as app:
        app._services.local.client_only = True
        app.start("clerk", "Go")
    later = desk.app()
    later._ledger.database.skew = 60
    monkeypatch.setattr(desk, "app", lambda: later)
    assert desk("sweep", "--json").json["offered"] == 1
    assert desk("runs", "--json").json[0]["status"] == "completed"


def test_runs_says_how_to_get_the_next_page(desk, gated):
    desk.deploy(gated)
    older, newer = (desk("run", "clerk", "Go", "--json").json["id"] for _ in range(2))
    assert f"--before {newer}" in desk("runs", "--limit", "1").out
    assert [run["id"] for run in desk("runs", "--before", newer, "--json").json] == [older]


def test_verify_exits_1_once_a_fact_is_lost(desk, gated):
    desk.deploy(gated)
    run_id = desk("run", "clerk", "Go", "--json").json["id"]
    assert [fact["kind"] for fact in desk("show", run_id, "--json").json["facts"]][-1] == "run.ended"
    assert "no faults" in desk("verify").out
    with closing(sqlite3.connect(".onceward/ledger.db")) as ledger, ledger:
        ledger.execute("DELETE FROM onceward_facts WHERE seq = 2")
    assert desk("verify", "--json", exits=1).json["faults"][0]["run_id"] == run_id


def test_tools_call_runs_a_read_and_reports_its_error(desk):
    @tool(effect=Read())
    def look(name: str) -> dict:
        """Look a name up."""
        print("Looking")
        if not name:
            raise ToolError("No name.")
        return {"name": name}

    desk.deploy(look)
    assert desk("tools", "call", "look", '{"name": "x"}', "--json").json == {"name": "x"}
    assert desk("tools", "call", "look", '{"name": ""}', exits=1).err == "Looking\nError: No name.\n"


def test_tools_call_refuses_a_write(desk, bank):
    desk.deploy(bank.tool())
    desk("tools", "call", "pay", '{"invoice": "A-1"}', exits=1)
    assert bank.payments == []


def test_the_version_is_printed(desk):
    assert desk("--version").out == f"onceward {version('onceward')}\n"
