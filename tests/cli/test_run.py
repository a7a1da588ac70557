"""`run` and `follow`, with nobody at the terminal."""

import json
import shlex

import pytest
from pydantic import BaseModel

from onceward import Agent, Keyed, Reconciled, ToolError
from onceward.cli import run
from onceward.models import FunctionModel, call, reply
from tests.support.loopback import serve

PAY = call("pay", invoice="A-1")
HOSTILE = "[red]x[/red] :smile: \x1b]0;t\x07 \x9b2J \u202e \0 \ud800 \r 😀"


class Order(BaseModel):
    cents: int


def echo(**options):
    return [Agent("echo", model=FunctionModel(lambda turn: reply(output=turn.input)), **options)]


def test_a_run_shows_each_hop_and_then_its_output(desk, bank):
    desk.deploy(bank.tool(effect=Keyed()), PAY)
    words = desk("run", "clerk", "Go").words
    assert '2 pay #1 Done: {"receipt":1} 3 model Done Done run_' in words
    assert words.endswith(": completed")


def test_the_commands_that_a_waiting_run_prints_finish_it(desk, bank, gated):
    desk.deploy(gated, PAY)
    printed = desk("run", "clerk", "Go", exits=3).out.replace("NAME", "ana").splitlines()
    for verb in ("approve", "follow"):
        (line,) = (line for line in printed if line.startswith(f"  onceward {verb} "))
        last = desk(*shlex.split(line)[1:])
    assert bank.payments == [("A-1", 100)]
    assert "pay #1 Approved by ana" in last.words
    assert "Started" not in last.out


def test_a_key_that_exists_needs_no_input(desk):
    desk.agents = echo()
    first = desk("run", "echo", "Hi", "--key", "k", "--json").json
    assert desk("run", "echo", "--key", "k", "--json").json == first


def test_a_key_reused_with_other_input_is_a_usage_error(desk):
    desk.agents = echo()
    desk("run", "echo", "Hi", "--key", "k")
    assert "another input" in desk("run", "echo", "Bye", "--key", "k", exits=2).err


def test_a_dash_reads_standard_input_which_a_typed_agent_parses(desk):
    desk.agents = echo(input=Order)
    assert desk("run", "echo", "-", "--json", stdin=b'{"cents": 5}\n').json["output"] == {"cents": 5}
    assert "UTF-8" in desk("run", "echo", "-", stdin=b"\xff", exits=2).err


def test_foreign_text_reaches_the_terminal_as_text_and_json_unchanged(desk):
    desk.agents = echo()
    run = desk("run", "echo", HOSTILE, "--key", HOSTILE, "--json")
    assert run.out.isascii()
    assert run.json["output"] == HOSTILE
    for command in (("run", "echo", HOSTILE), ("show", run.json["id"]), ("runs",)):
        shown = desk(*command)
        spelled_out = r"[red]x[/red] :smile: \x1b]0;t\x07 \x9b2J \u202e \x00 \ud800 \r 😀"
        assert set(spelled_out.split()) <= set(shown.words.split())  # A table wraps it.
        assert shown.out.replace("\n", "").isprintable()


def test_json_never_prompts_even_on_a_terminal(desk, bank, gated):
    desk.deploy(gated, PAY)
    run = desk("run", "clerk", "Go", "--json", typed=["a"], exits=3).json
    assert desk("follow", run["id"], "--as", "ana", "--json", typed=["a"], exits=3).json["waiting_for"] == ["approval"]
    assert bank.payments == []


def test_a_near_timer_is_waited_for(desk, bank):
    bank.before = [ToolError("Busy", retry_after=0.05)]
    desk.deploy(bank.tool(effect=Keyed()), PAY)
    assert "Will be tried again: Busy" in desk("run", "clerk", "Go").words
    assert len(bank.payments) == 1


def test_a_distant_timer_is_not_waited_for(desk, bank):
    bank.before = [ToolError("Busy", retry_after="1h")]
    desk.deploy(bank.tool(effect=Keyed()), PAY)
    assert "Its timer ends at" in desk("run", "clerk", "Go", exits=3).out


def test_following_a_cancelled_run_looks_up_its_unresolved_write(desk, bank, monkeypatch):
    bank.after = [ConnectionError("Dropped")]
    desk.deploy(bank.tool(effect=Reconciled(bank.look_up, settle="1h")), PAY)
    run_id = desk.park()["id"]
    assert desk("cancel", run_id, "--json").json["unresolved"]
    assert desk("follow", run_id, "--json", exits=1).json["unresolved"]
    later = desk.app()
    later._ledger.database.skew = 7200
    monkeypatch.setattr(desk, "app", lambda: later)
    assert desk("follow", run_id, "--json", exits=1).json["unresolved"] == []


def test_following_a_run_whose_agent_is_gone_says_so(desk, gated):
    desk.deploy(gated, PAY)
    run_id = desk.park()["id"]
    desk("approve", *desk.request_ids(), "--as", "ana")
    desk.agents = echo()
    assert "'clerk'" in desk("follow", run_id, exits=1).words


def test_with_a_server_that_starts_nothing_the_person_is_told(desk, monkeypatch):
    def accept(environ, start_response):
        start_response("200 OK", [("Content-Type", "application/json")])
        return [json.dumps({"ids": ["1"], "status": 200}).encode()]

    def warn_and_give_up(text):
        warn(text)
        raise KeyboardInterrupt

    warn = run.warn
    monkeypatch.setattr(run, "LONG_SILENCE", 0)
    monkeypatch.setattr(run, "warn", warn_and_give_up)
    desk.agents = echo()
    with serve(accept) as url:
        monkeypatch.setenv("INNGEST_DEV", url)
        outcome = desk("run", "echo", "Hi", "--json", exits=130)
    assert "Nothing is moving" in outcome.err
    assert outcome.json["status"] == "running"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run eho Hi", "Did you mean 'echo'"),
        ("run echo", "needs an input"),
        ("run echo --key new", "has started no run"),
        ("run echo {}", "cents"),
        ("run echo {} --as ''", "cannot name an actor"),
        ("run echo {} --bogus", "No such option"),
        ("follow run_x", "run_x"),
        ("approve nonsense", "not the id of an approval"),
        ("approve a --edit [1]", "must be a JSON object"),
        ("approve a b --edit {}", "one id"),
        ("resolve c --done --failed", "exactly one"),
        ("resolve c --done --result nope", "not JSON"),
        ("runs --status wating", "Did you mean 'waiting'"),
        ("tools call nothing", "no tool"),
    ],
)
def test_a_usage_error_exits_2_with_a_message_and_is_one_json_object(desk, line, message):
    desk.agents = echo(input=Order)
    outcome = desk(*shlex.split(line), "--json", exits=2)
    assert message in outcome.json["error"]
    assert outcome.err == f"Error: {outcome.json['error']}\n"
