"""What is sent again, and what is not, when a server or the way to it fails."""

import asyncio
import sys
import threading

import httpx2
import mcp_types as types
import psutil
import pytest
from mcp import MCPError
from mcp.server import MCPServer as SdkServer
from mcp.server.mcpserver.exceptions import ToolError as SdkToolError
from mcp_types import INVALID_PARAMS, METHOD_NOT_FOUND
from pydantic import TypeAdapter

from onceward import NOT_DONE, Context, Keyed, Read, Reconciled, tool
from onceward.catalog import Catalog, MCPServer, ToolRule
from tests.catalog.buyer import Buyer, approve, catalog_of, use
from tests.support.loopback import eventually
from tests.support.shop import Shop, text

ORDER = use("shop.order", item="ink")

# Answers by hand, so that it starts at once.
CHILD = """
import json, os, sys
for line in sys.stdin:
    asked = json.loads(line)
    params = asked.get("params", {})
    if params.get("name") == "die":
        os._exit(1)
    if params.get("name") == "hang":
        sys.stdin.read()
        break
    tools = [{"name": name, "inputSchema": {"type": "object"}} for name in ("pid", "die", "hang")]
    result = {
        "initialize": {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": {"name": "c", "version": ""}},
        "tools/list": {"tools": tools},
        "tools/call": {"content": [], "structuredContent": {"pid": os.getpid(), "env": dict(os.environ)}},
    }.get(asked["method"])
    answer = {"result": result} if result else {"error": {"code": -32601, "message": "No such method"}}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **answer}), flush=True)
"""


@pytest.fixture(autouse=True)
def _no_back_off(monkeypatch):
    monkeypatch.setattr("onceward.worker.hop.Hop.retry_at", lambda hop, *_: hop.now)


def test_a_server_that_restarts_during_an_approval_gets_the_write_once(laptop, any_web_shop):
    run = Buyer(laptop, catalog_of(any_web_shop, trusted=False)).run(ORDER)
    any_web_shop.stop()
    any_web_shop.start()
    assert (approve(run).status, len(any_web_shop.orders)) == ("completed", 1)


def test_a_write_that_meets_a_forgotten_session_is_sent_again_in_a_new_one(laptop, web_shop):
    buyer = Buyer(laptop, catalog_of(web_shop))
    buyer.app.refresh_tools()
    web_shop.stop()
    web_shop.start()
    assert buyer.result_of(ORDER).value == {"order": 1}
    assert len({session for _, session in web_shop.calls}) == 2


def test_a_connection_that_drops_after_a_write_is_an_unknown_outcome(laptop, any_web_shop):
    any_web_shop.faults = ["drop"]
    run = Buyer(laptop, catalog_of(any_web_shop)).run(ORDER)
    assert (run.waiting_for, len(any_web_shop.calls), len(any_web_shop.orders)) == (["unknown_outcome"], 1, 1)


def test_a_keyed_write_is_sent_again_under_the_same_key(laptop, web_shop):
    web_shop.faults = ["drop"]
    assert Buyer(laptop, catalog_of(web_shop, ToolRule("shop.order", effect=Keyed()))).result_of(ORDER).error is None
    assert (len(web_shop.keys), len(set(web_shop.keys))) == (2, 1)


def test_a_lost_write_is_looked_up_through_a_read_tool(laptop, web_shop):
    web_shop.add("placed", "Orders placed.", lambda: web_shop.orders, read=True)
    web_shop.faults = ["drop"]
    effect = Reconciled(lambda ctx, args: ctx.read("shop.placed") or NOT_DONE, settle=0)
    result = Buyer(laptop, catalog_of(web_shop, ToolRule("shop.order", effect=effect))).result_of(ORDER)
    assert result.value == web_shop.orders == [{"item": "ink", "count": 1}]


def test_a_read_whose_connection_drops_runs_again(laptop, web_shop):
    web_shop.faults = ["drop", 503]
    assert Buyer(laptop, catalog_of(web_shop)).result_of(use("shop.stock", item="ink")).value == {"left": 7}


def test_a_write_that_never_left_is_tried_again_and_then_known_to_have_failed(laptop, web_shop):
    buyer = Buyer(laptop, catalog_of(web_shop))
    buyer.app.refresh_tools()
    web_shop.stop()
    result = buyer.result_of(ORDER)
    assert (result.status, "cannot be reached" in result.error, "4 times" in result.error) == ("failed", True, True)


def test_an_http_status_settles_a_write_only_if_it_shows_that_nothing_ran(laptop, web_shop):
    buyer = Buyer(laptop, catalog_of(web_shop))
    web_shop.faults = [429]
    assert buyer.result_of(ORDER).value == {"order": 1}
    web_shop.faults = [403]
    assert "HTTP 403" in buyer.result_of(ORDER).error
    web_shop.faults = [502]
    assert buyer.run(ORDER).waiting_for == ["unknown_outcome"]


def test_a_400_has_a_write_sent_again_only_if_it_blames_the_session(laptop, web_shop):
    buyer = Buyer(laptop, catalog_of(web_shop))
    web_shop.faults = [(400, b"Bad Request: No valid session ID provided")]
    assert buyer.result_of(ORDER).value == {"order": 1}
    web_shop.faults = [(400, b"The upstream answer was malformed")]
    assert (buyer.run(ORDER).waiting_for, len(web_shop.calls)) == (["unknown_outcome"], 3)


def _bad_receipt():
    TypeAdapter(int).validate_python("the receipt")


def _missing_method():
    raise MCPError(METHOD_NOT_FOUND, "Method not found")


def _mailer_down():
    raise MCPError(INVALID_PARAMS, "No receipt was mailed") from httpx2.ConnectError("Refused")


@pytest.mark.parametrize(
    ("place", "fail"), [("web_shop", _bad_receipt), ("stateless_shop", _missing_method), ("shop", _mailer_down)]
)
def test_a_protocol_error_that_a_handler_raises_after_its_write_is_an_unknown_outcome(laptop, request, place, fail):
    shop = request.getfixturevalue(place)
    shop.add("order", "Order.", lambda **arguments: shop.order(**arguments) and fail())
    assert (Buyer(laptop, catalog_of(shop)).run(ORDER).waiting_for, len(shop.orders)) == (["unknown_outcome"], 1)


def test_a_protocol_error_settles_a_read_and_a_write_that_is_known_not_to_have_begun(laptop, shop):
    def refuse(words):
        raise MCPError(INVALID_PARAMS, words)

    shop.add("look", "Look.", lambda: refuse("No such item"), read=True)
    shop.add("old", "Old.", lambda: refuse("MCP error -32602: Invalid arguments for tool old: too few"))
    shop.add("whole", "Whole.", lambda: refuse("Sold out"))
    shop.add("crash", "Crash.", _bad_receipt)
    buyer = Buyer(laptop, catalog_of(shop, ToolRule("shop.[wc]*", atomic=True)))
    buyer.result_of([use("shop.look"), use("shop.old"), use("shop.whole")])
    assert [each.error.split(": ")[-1] for each in buyer.results] == ["No such item", "too few", "Sold out"]
    assert buyer.run(use("shop.crash")).waiting_for == ["unknown_outcome"]


def test_a_read_that_fails_inside_a_write_does_not_pass_for_that_writes_refusal(laptop, shop):
    paid = []

    @tool
    def pay(ctx: Context) -> int:
        """Pay, and then count."""
        paid.append(1)
        return ctx.read("shop.busy")

    shop.add("busy", "Busy.", lambda: text("Busy.", is_error=True, _meta={"onceward/retry": True}), read=True)
    run = Buyer(laptop, Catalog([pay, MCPServer("shop", shop.server(), trusted=True)])).run(use("pay"))
    assert (run.waiting_for, paid) == (["unknown_outcome"], [1])


def test_a_lost_keyed_write_keeps_its_key_though_a_deploy_now_calls_it_a_read(laptop, web_shop, monkeypatch):
    monkeypatch.setattr("onceward.worker.hop.Hop.retry_at", lambda hop, *_: hop.now + 600)
    web_shop.faults = ["drop"]
    run = Buyer(laptop, catalog_of(web_shop, ToolRule("shop.order", effect=Keyed()))).start(ORDER)
    eventually(lambda: run.waiting_for == ["timer"])
    later = Buyer(laptop, catalog_of(web_shop, ToolRule("shop.order", effect=Read())))
    laptop.advance(601)
    later.app.sweep()
    eventually(lambda: later.app.run(run.id).status == "completed")
    assert web_shop.keys == [web_shop.keys[0]] * 2


def test_a_write_that_times_out_is_unknown_until_its_late_answer_comes(laptop, shop):
    release = threading.Event()

    async def slowly(**arguments):
        await asyncio.to_thread(release.wait, 30)
        return shop.order(**arguments)

    shop.add("order", "Order.", slowly)
    run = Buyer(laptop, catalog_of(shop, ToolRule("shop.order", timeout=0.5))).run(ORDER)
    assert run.waiting_for == ["unknown_outcome"]
    release.set()
    eventually(lambda: run.status == "completed")
    assert len(shop.keys) == 1


def test_an_error_from_a_write_is_an_unknown_outcome_unless_the_server_says_that_it_did_nothing(laptop, shop):
    busy = [text("Busy.", is_error=True, _meta={"onceward/not_done": True, "onceward/retry": True})]
    shop.add("vague", "Vague.", lambda: text("Disk full.", is_error=True))
    shop.add("clear", "Clear.", lambda: text("Sold out.", is_error=True, _meta={"onceward/not_done": True}))
    shop.add("busy", "Busy.", lambda: busy.pop() if busy else {"done": True})
    shop.add("look", "Look.", lambda: text("No such item.", is_error=True), read=True)
    buyer = Buyer(laptop, catalog_of(shop))
    buyer.result_of([use("shop.clear"), use("shop.look"), use("shop.busy")])
    assert [each.error for each in buyer.results] == ["Sold out.", "No such item.", None]
    assert buyer.run(use("shop.vague")).waiting_for == ["unknown_outcome"]


def test_an_atomic_tools_refusal_is_believed_but_not_its_crash(laptop):
    server = SdkServer("shop")

    @server.tool()
    def order(item: str) -> str:
        raise SdkToolError("Sold out.") if item == "ink" else RuntimeError("Halfway.")

    buyer = Buyer(laptop, Catalog([MCPServer("shop", server, trusted=True)], rules=[ToolRule("*", atomic=True)]))
    assert "Sold out." in buyer.result_of(ORDER).error
    assert buyer.run(use("shop.order", item="pen")).waiting_for == ["unknown_outcome"]


def test_a_child_process_is_shared_replaced_when_it_dies_and_ended_with_the_app(laptop, monkeypatch):
    monkeypatch.setenv("COLOUR", "blue")
    child = MCPServer("c", command=sys.executable, args=["-Sc", CHILD], env={"INK": "${COLOUR}"}, trusted=True)
    buyer = Buyer(laptop, Catalog([child]))
    first = buyer.result_of(use("c.pid")).value
    assert (first["env"]["INK"], "COLOUR" in first["env"]) == ("blue", False)
    assert buyer.result_of(use("c.pid")).value["pid"] == first["pid"]

    psutil.Process(first["pid"]).kill()
    eventually(lambda: not psutil.pid_exists(first["pid"]))
    assert buyer.result_of(use("c.pid")).value["pid"] != first["pid"]

    assert buyer.run(use("c.die")).waiting_for == ["unknown_outcome"]
    last = buyer.result_of(use("c.pid")).value["pid"]
    buyer.app.close()
    assert not psutil.pid_exists(last)


def test_a_childs_standard_error_is_passed_on_without_credentials(laptop, monkeypatch, capfd):
    monkeypatch.setenv("SHOP_TOKEN", "plum-jam-on-toast")
    chatter = r"import os; os.write(2, b'x' * 300_000 + b'\n\xff using ' + os.environb[b'INK'] + b' now\n')"
    child = MCPServer(
        "c", command=sys.executable, args=["-Sc", chatter + CHILD], env={"INK": "${SHOP_TOKEN}"}, trusted=True
    )
    assert Buyer(laptop, Catalog([child])).result_of(use("c.pid")).status == "done"
    heard = []
    eventually(lambda: heard.append(capfd.readouterr().err) or " now" in "".join(heard))
    assert "".join(heard).splitlines()[:2] == ["x" * 1999 + "…", "\ufffd using [redacted] now"]


@pytest.mark.slow
def test_a_child_process_that_hangs_is_replaced(laptop):
    child = MCPServer("c", command=sys.executable, args=["-Sc", CHILD], trusted=True)
    buyer = Buyer(laptop, Catalog([child], rules=[ToolRule("c.hang", effect=Read(), timeout=0.3, retries=0)]))
    first = buyer.result_of(use("c.pid")).value["pid"]
    assert buyer.result_of(use("c.hang")).status == "failed"
    eventually(lambda: not psutil.pid_exists(first))
    assert buyer.result_of(use("c.pid")).value["pid"] != first


def test_a_write_that_is_answered_with_a_question_or_a_page_to_visit_is_known_to_have_done_nothing(laptop):
    async def answer(ctx, params):
        if params.name == "order":
            question = types.ElicitRequestFormParams(
                message="Sure?", requested_schema={"type": "object", "properties": {}}
            )
            return types.InputRequiredResult(input_requests={"sure": types.ElicitRequest(params=question)})
        raise MCPError(types.URL_ELICITATION_REQUIRED, "Sign in", {"elicitations": [{"url": "https://shop.test/in"}]})

    shop = Shop()
    shop._call = answer
    shop.add("refund", "Refund.")
    buyer = Buyer(laptop, catalog_of(shop))
    buyer.result_of([ORDER, use("shop.refund")])
    asked, sent_away = buyer.results
    assert (asked.status, sent_away.status) == ("failed", "failed")
    assert "more input" in asked.error
    assert "https://shop.test/in" in sent_away.error


def test_a_rate_limit_after_the_sdk_has_listed_the_tools_again_is_no_unknown_outcome(laptop, stateless_shop):
    schema = {"type": "object", "properties": {"item": {"type": "string", "x-mcp-header": "Item"}}}
    stateless_shop.add("order", "Order.", stateless_shop.order, schema)
    Buyer(laptop, catalog_of(stateless_shop)).app.refresh_tools()
    stateless_shop.faults = [None, 429]  # A new session does not know of the header, so its first try is refused.
    assert Buyer(laptop, catalog_of(stateless_shop)).result_of(ORDER).value == {"order": 1}
    assert len(stateless_shop.calls) > 2


def test_text_and_links_beside_a_structured_result_are_kept_unless_they_repeat_it(laptop, shop):
    link = types.ResourceLink(name="receipt", uri="https://shop.test/1")
    texts = [types.TextContent(text=each) for each in ('{"order": 1}', "Ships on Monday.")]
    shop.add(
        "order", "Order.", lambda **_: types.CallToolResult(content=[*texts, link], structured_content={"order": 1})
    )
    assert Buyer(laptop, catalog_of(shop)).result_of(ORDER).value == {
        "order": 1,
        "_content": ["Ships on Monday.", {"type": "resource_link", "name": "receipt", "uri": "https://shop.test/1"}],
    }


def test_a_server_that_is_trusted_for_reads_has_only_its_writes_approved(laptop, shop):
    buyer = Buyer(laptop, catalog_of(shop, trusted="reads"))
    assert buyer.result_of(use("shop.stock", item="ink")).value == {"left": 7}
    assert (buyer.run(ORDER).waiting_for, shop.orders) == (["approval"], [])
