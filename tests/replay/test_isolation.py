"""A replay reaches nothing outside, and changes nothing that is stored."""

import sqlite3
from contextlib import closing, suppress
from dataclasses import dataclass

import pytest
from mcp.server.mcpserver import MCPServer as Server
from sqlalchemy import create_engine

from onceward import (
    NOT_DONE,
    Agent,
    Approval,
    Callback,
    Context,
    Keyed,
    Read,
    Reconciled,
    ToolError,
    Transactional,
    tool,
)
from onceward.catalog import Catalog, MCPServer, ToolRule
from onceward.models import FunctionModel, call, reply
from onceward.replay import replay
from onceward.sandbox import Sandbox
from tests.replay.desks import app_of, assert_same, changes, clerk, in_turns, played


def stored(home):
    with closing(sqlite3.connect(home / "ledger.db")) as ledger:
        rows = list(ledger.iterdump())
    return rows, {
        path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in home.glob("blobs/**/*")
    }


def test_the_ledger_and_the_blob_store_are_left_as_they_were(shop, tmp_path):
    @tool(effect=Read())
    def scan(ctx: Context) -> str:
        """Scan."""
        ctx.files.write("scan.txt", "page")
        return "x" * 50_000

    def app(cents, **options):
        turns = reply(call("scan")), reply(call("refund", number="A-1", cents=cents)), reply(str(cents) * 50_000)
        agent = Agent("clerk", model=FunctionModel(in_turns(*turns)), tools=[scan, shop.refund()])
        return app_of(agent, home=tmp_path / "home", **options)

    with app(1) as first:
        run = first.start("clerk", "Go", files={"in.txt": "in"}).wait(30)
    before = stored(tmp_path / "home")

    # A callback would leave a notice in the outbox.
    callback = Callback("http://127.0.0.1:9/", secret="whsec_" + "A" * 32)
    with app(2, callbacks=[callback]) as second:
        (result,) = replay(second, run.id).runs

    assert (changes(result), result.after.output) == ([("changed", "refund")], "2" * 50_000)
    assert len(before[1]) > 3
    assert stored(tmp_path / "home") == before


@dataclass
class Deps:
    reached: list


@pytest.mark.parametrize("reach", ["read", "connector", "deps"])
def test_a_rule_or_an_identity_reaches_nothing_through_ctx_and_no_preview_runs(shop, harness, reach):
    reached = []

    def outside(ctx, args):
        with suppress(ToolError):  # What it would then conclude must not be taken for today's rule.
            if reach == "read":
                ctx.read("order", number="A-1")
            elif reach == "deps":
                ctx.deps.reached.append("deps")
            elif "recorded" in shop.ran:
                reached.append(ctx.connector("bank"))
            return True
        return False

    @tool(effect=Keyed(), identity=outside, approval=Approval("finance", outside, preview=lambda *_: reached.append(1)))
    def pay(ctx: Context[Deps], cents: int) -> None:
        """Pay."""
        reached.append("pay")

    def app(cents):
        plan = FunctionModel(in_turns(reply(call("pay", cents=cents)), reply("Done.")))
        return app_of(Agent("clerk", model=plan, tools=[pay], catalog=Catalog([shop.order()])), deps=Deps(reached))

    run = harness.finish(harness.deploy(app(1)).start("clerk", "Go"))
    assert "pay" in reached
    reached.clear()
    shop.ran[:] = ["recorded"]

    same, changed = assert_same(app(1), run), played(app(2), run)

    assert (reached, shop.ran) == ([], ["recorded"])
    assert "taken as recorded" in same.notes[0]
    assert (changed.writes[0].approval, changed.writes[0].approval_unknown) == ({}, {"finance": 1})
    assert "may need the approval of finance" in str(changed)


def test_no_transaction_look_up_token_or_sandbox_is_begun(harness, monkeypatch):
    reached = []
    engine = create_engine("sqlite:///books.db", creator=lambda: reached.append("database"))

    @tool(effect=Transactional(engine))
    def book(ctx: Context) -> None:
        """Book."""

    @tool(effect=Reconciled(lambda ctx, args: reached.append("look-up") or NOT_DONE), retries=1)
    def wire(cents: int) -> None:
        """Wire."""
        reached.append("wire")
        if reached.count("wire") == 1:
            raise ConnectionResetError

    @tool(effect=Keyed(), connectors=["bank"])
    def notify() -> None:
        """Notify."""
        reached.append("notify")

    run = (
        harness.deploy(clerk(in_turns(reply(call("wire", cents=1)), reply("Done.")), wire)).start("clerk", "Go").wait()
    )
    assert reached == ["wire", "look-up", "wire"]
    reached.clear()
    sandbox = Sandbox().tools
    code = next(each for each in sandbox if hasattr(each, "sandbox"))
    monkeypatch.setattr(type(code), "invoke", lambda *_: reached.append("sandbox"))
    writes = reply(call("wire", cents=1), call("wire", cents=2), call("book"), call("notify"))
    runs_code = reply(call(code.name, **dict.fromkeys(code.schema["required"], "print(1)")))

    result = played(clerk(in_turns(writes, runs_code), wire, book, notify, *sandbox), run)

    assert changes(result) == [("same", "wire"), ("added", "wire"), ("added", "book"), ("added", "notify")]
    assert [each.tool for each in result.unrecorded] == [code.name]
    assert reached == []


@pytest.mark.slow
def test_an_mcp_server_is_neither_listed_nor_called(harness, monkeypatch):
    server = Server("shop")

    @server.tool()
    def order(item: str) -> str:
        """Order an item from the supplier."""
        return f"Ordered {item}."

    def app(item, query):
        def plan(turn):
            if turn.number == 0:
                return reply(call("search_tools", query=query))
            if turn.number == 1:
                return reply(
                    call("call_tool", name=turn.results[0].value["tools"][0]["name"], arguments={"item": item})
                )
            return reply(output=turn.results[0].value)

        catalog = Catalog([MCPServer("shop", server)], rules=[ToolRule("shop.*", approval=Approval("finance"))])
        return clerk(plan, catalog=catalog)

    run = harness.finish(harness.deploy(app("tea", "order an item")).start("clerk", "Go"))
    reached = []
    for method in ("__init__", "tools", "call"):
        monkeypatch.setattr(f"onceward.catalog.mcp.client.ServerConnection.{method}", lambda *_: reached.append(1))

    assert_same(app("tea", "order an item"), run)
    result = played(app("milk", "buy from the supplier"), run)

    assert [(x.tool, x.arguments, x.approval) for x in result.writes] == [
        ("shop.order", {"item": ("tea", "milk")}, {"finance": 1})
    ]
    assert reached == []
