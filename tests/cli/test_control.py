"""Steering, forks, pending calls, budgets and child runs, from the command line."""

from onceward import Agent, Pending, Read, ask_person, tool
from onceward.models import call
from tests.support.bank import Script


def test_a_steer_says_what_it_voided_and_what_it_came_too_late_for(desk, bank, gated):
    script = desk.deploy(gated, [call("pay", invoice="113"), call("pay", invoice="114")])
    run_id = desk.park()["id"]
    desk("approve", desk.request_ids()[0], "--as", "ana")
    desk("follow", run_id, exits=3)
    words = desk("steer", run_id, "Skip vendor 114").words
    assert all(part in words for part in ["1 call will never run", "Already dispatched", "113"])
    desk("follow", run_id)
    assert (script.turns[1].messages[-1].text, bank.payments) == ("Skip vendor 114", [("113", 100)])


def test_a_fork_is_followed_from_its_own_first_hop(desk, bank):
    desk.deploy(bank.tool(), call("pay", invoice="A"))
    run_id = desk("run", "clerk", "Go", "--json").json["id"]
    fork = desk("fork", run_id, "--hop", "0", "--json").json
    assert fork["forked_from"] == run_id
    assert "Already done" in desk("follow", fork["id"]).out
    assert "no hop 99" in desk("fork", run_id, "--hop", "99", exits=2).err


def test_a_pending_call_is_completed_with_the_command_that_is_shown(desk):
    script = desk.deploy(tool(lambda: Pending("Exporting."), name="export"), call("export"))
    run = desk.park()
    call_id = run["open_calls"][0]["id"]
    assert f"onceward complete {call_id} --result" in desk("show", run["id"]).out
    desk("complete", call_id, "--result", '{"rows": 3}')
    desk("follow", run["id"])
    assert script.results[0].value == {"rows": 3}


def test_a_question_is_asked_on_the_terminal(desk):
    script = desk.deploy(ask_person, call(ask_person, question="Which month?"))
    assert "Which month?" in desk("run", "clerk", "Go", typed=["March"]).out
    assert script.results[0].value == "March"


def test_a_run_out_of_turns_names_the_command_that_raises_them(desk):
    desk.deploy(tool(lambda: 1, name="look", effect=Read()), call("look"), max_turns=1)
    run_id = desk.park()["id"]
    assert f"onceward budget {run_id} --turns" in desk("follow", run_id, exits=3).out
    assert "turns 1 2" in desk("budget", run_id, "--turns", "2").words
    desk("follow", run_id)


def test_run_follows_the_whole_tree_and_asks_for_a_childs_approval(desk, bank, gated):
    child = Agent("payer", model=Script(call("pay", invoice="A")), tools=[gated])
    desk.deploy(child, call(child, input="Pay A"))
    run_id = desk.park()["id"]
    words = desk("follow", run_id, "--as", "ana", typed=["a"]).words
    assert all(part in words for part in ["Approve pay?", "payer ", "Approved by ana", "completed"])
    assert bank.payments == [("A", 100)]


def test_a_run_past_its_deadline_exits_1(desk, gated):
    desk.deploy(gated, call("pay", invoice="A"))
    assert "timed out" in desk("run", "clerk", "Go", "--deadline", "1ms", exits=1).out
    assert "not a duration" in desk("run", "clerk", "Go", "--deadline", "soon", exits=2).err


def test_undo_takes_a_run_or_one_of_its_calls(desk, bank):
    voided = []
    void = tool(lambda invoice: voided.append(invoice), name="void")
    desk.deploy(bank.tool(undo=void), call("pay", invoice="A"), call("pay", invoice="B"))
    run_id = desk("run", "clerk", "Go", "--json").json["id"]
    assert [each["args"]["invoice"] for each in desk("undo", f"call_{run_id[4:]}_1", "--json").json["undoing"]] == ["A"]
    desk("follow", run_id)
    assert "invoice: B" in desk("undo", run_id, "--reason", "Fraud").words
    assert "was undone by" in desk("follow", run_id).words
    assert ("nothing to undo" in desk("undo", run_id).words, voided) == (True, ["A", "B"])
