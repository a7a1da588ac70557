import asyncio
import io
import pdb
import threading
from dataclasses import dataclass

import pytest

from onceward import Agent, Approval, ConfigurationError, Context, Onceward, Read, Reconciled, sleep, tool
from onceward.models import FunctionModel, call, reply
from tests.support.bank import Script
from tests.support.site import ROLES


@dataclass
class Shop:
    name: str


@tool(effect=Read())
def shop_name(ctx: Context[Shop]) -> str:
    return ctx.deps.name


def test_tools_get_the_apps_deps_and_a_test_can_replace_them(harness):
    declared = Onceward(tools=[shop_name], deps=Shop("real"))
    app = harness.deploy(declared)
    with app.override(deps=Shop("fake")):
        assert app.call(shop_name, key="1").value == "fake"
    assert (app.call(shop_name, key="2").value, app.try_tool("shop_name", {})) == ("real", "real")
    assert harness.deploy(declared, deps=Shop("other")).call(shop_name, key="3").value == "other"


def test_a_write_that_needs_deps_is_not_begun_without_them(harness):
    @tool
    def rename(ctx: Context[Shop]) -> None:
        ctx.deps.name = "new"

    result = harness.deploy(Onceward(tools=[rename])).call(rename, key="1")
    assert (result.run.status, result.run.writes(), "Onceward(deps=...)" in result.error) == ("stuck", [], True)


@pytest.mark.parametrize(
    "options",
    [
        {"approval": Approval("finance", when=lambda ctx, args: args.centz > 500)},
        {"approval": Approval("finance", preview=lambda ctx, args: f"{args.invoice}: {args.centz}")},
        {"identity": lambda _, given: (given.invoice, given.centz)},
        {"effect": Reconciled(lambda ctx, args: print(args.centz))},
    ],
)
def test_a_callback_that_names_an_argument_which_the_tool_lacks_is_refused(bank, options):
    with pytest.raises(ConfigurationError, match=r"reads args.centz, which the tool lacks. Did you mean 'cents'"):
        bank.tool(**options)


def test_a_rule_that_raises_applies_and_tells_the_approver_and_the_log(harness, bank, caplog):
    pay = bank.tool(approval=Approval("finance", when=lambda ctx, args: args.invoice and args.centz > 500))
    (request,) = harness.deploy(Onceward(tools=[pay], roles=ROLES)).call(pay, {"invoice": "A"}, key="1").run.approvals()
    assert ("AttributeError" in request.why_again, "centz" in request.why_again) == (True, True)
    assert "The `when` of pay raised" in caplog.text


def test_turns_and_time_start_afresh_with_each_message_that_reopens_a_run(harness):
    def plan(turn):
        asked = turn.heard[0].text if turn.heard else None
        return reply("Done") if turn.results else reply(call(sleep, asked or "1m"))

    agent = Agent("a", model=FunctionModel(plan), tools=[sleep], max_turns=2, deadline="1h")
    run = harness.deploy(Onceward([agent])).start(agent).wait()
    for _ in range(3):
        harness.advance("2h")
        run.steer("50m")
        assert run.wait().status == "completed"
    run.steer("70m")
    assert (run.wait().status, run.usage.turns) == ("timed_out", 9)


def test_a_pause_at_a_breakpoint_is_not_a_timeout(laptop, monkeypatch):
    from onceward.worker import hop

    looks, paused, is_debugging = threading.Semaphore(0), threading.Event(), hop.is_debugging

    def watched():
        paused.wait(20)
        looks.release()
        return is_debugging()

    class Person(io.StringIO):
        def readline(self):
            paused.set()
            assert all(looks.acquire(timeout=20) for _ in range(3))  # The limit has passed three times.
            return "continue\n"

    @tool(effect=Read(), timeout="200ms", retries=0)
    def stops() -> int:
        pdb.Pdb(stdin=Person(), stdout=io.StringIO(), nosigint=True, readrc=False).set_trace()
        return 1

    monkeypatch.setattr(hop, "is_debugging", watched)
    assert laptop.deploy(tools=[stops]).call(stops, key="1").value == 1


def test_a_runs_events_can_be_followed_to_its_end(laptop):
    async def kinds(run):
        return [entry.kind async for entry in run.events(after=1)]

    run = laptop.start(Agent("a", model=Script(call(sleep, 0.05)), tools=[sleep]))
    assert asyncio.run(kinds(run)) == [entry.kind for entry in run.wait(30).facts(after=1)]
