"""A client sees a server's tools and results as the server gave them."""

import base64
import re

import mcp_types as types
import pytest

from onceward import Read, tool
from onceward.catalog import Catalog, MCPServer, ToolRule
from tests.gateway.assistant import ROLES, Assistant, decide, id_of, status, words
from tests.support.shop import ORDER, Shop, text

RECEIPT = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture(params=["auto", pytest.param("legacy", marks=pytest.mark.slow)])
def serve(request, laptop, shop):
    def serve(*tools, rules=(), trusted="reads", **options):
        catalog = Catalog([MCPServer("shop", shop.server(), trusted=trusted)], rules=rules)
        laptop.deploy(tools=[catalog, *tools], roles=ROLES, **options)
        return Assistant(laptop, mode=request.param)

    return serve


def test_schemas_titles_and_hints_are_listed_and_a_hint_that_is_not_believed_is_not_passed_on(serve, shop):
    order = shop.tools["order"][0]
    order.title, order.output_schema, order.annotations.destructive_hint = "Order", RECEIPT, False
    listed = serve().tools()
    assert list(listed) == ["shop__order", "shop__stock", "get_result", "repeat_call"]
    assert listed["shop__order"].model_dump(exclude={"name", "execution"}) == order.model_dump(
        exclude={"name", "execution"}
    )
    assert (listed["shop__stock"].input_schema, listed["shop__stock"].annotations.read_only_hint) == (ORDER, True)
    assert serve(trusted=False).tools()["shop__stock"].annotations.read_only_hint is False


def test_every_part_of_a_result_arrives_unchanged_also_after_an_approval_and_a_restart(laptop, serve, shop):
    parts = [
        types.TextContent(text='{\n  "price": 1.10\n}', annotations=types.Annotations(priority=0.5)),
        types.ImageContent(data=base64.b64encode(bytes(range(256)) * 1000).decode(), mime_type="image/png"),
        types.ResourceLink(name="receipt", uri="https://shop.test/1"),
        types.EmbeddedResource(resource=types.BlobResourceContents(uri="file:///a.bin", blob="AAEC")),
    ]
    shop.add("order", "Order.", lambda: types.CallToolResult(content=parts, structured_content={"order": 1}))
    shop.tools["order"][0].output_schema = RECEIPT
    waiting = serve().call("shop__order")
    decide(laptop.app, actor="olga")
    done = serve().call("get_result", call=id_of(waiting))
    assert (done.content, done.structured_content, done.is_error) == (parts, {"order": 1}, False)


def test_a_secret_is_masked_in_what_is_passed_on(serve, shop):
    shop.add("look", "Look.", lambda: text("It is plum-jam-on-toast."), read=True)
    assert words(serve(secrets=["plum-jam-on-toast"]).call("shop__look")) == "It is [redacted]."


def test_errors_reach_the_model_and_bad_input_records_nothing(laptop, serve, shop):
    shop.add("look", "Look.", lambda: text("No such item.", is_error=True), read=True)
    assistant = serve()
    for name, arguments, said in [
        ("shop__order", {"item": 5}, "5 is not of type 'string'"),
        ("shop__ordre", {}, "Did you mean 'shop__order'"),
        ("get_result", {}, "'call' is a required property"),
        ("get_result", {"call": "nonsense"}, "no call"),
        ("call_tool", {"name": "call_tool"}, "no tool"),
    ]:
        result = assistant.do(lambda client, name=name, arguments=arguments: client.call_tool(name, arguments))
        assert (result.is_error, said in words(result)) == (True, True), words(result)
    assert laptop.app.runs() == []
    failed = assistant.call("shop__look")
    assert (failed.is_error, words(failed)) == (True, "No such item.")


@pytest.mark.parametrize("result", [{"order": 7}, None])
def test_a_writes_error_is_shown_and_a_persons_answer_reaches_a_client_that_checks_results(laptop, serve, shop, result):
    shop.add("order", "Order.", lambda: text("Disk full.", is_error=True))
    shop.tools["order"][0].output_schema = RECEIPT
    assistant = serve(trusted=True)
    first = assistant.call("shop__order")
    assert (status(first), "Disk full" in words(first)) == ("unknown", True)
    laptop.app.run_of(id_of(first)).resolve(id_of(first), "done", result=result, actor="olga")
    done = assistant.call("shop__order")
    assert (status(done), done.structured_content, "It was done" in words(done)) == ("done", result, result is None)


def test_every_name_suits_a_model_provider_and_leads_to_its_own_tool(serve, shop):
    names = ["a.b", "a_b", "a b", "x" * 100, "x" * 101]
    for name in names:
        shop.add(name, name, lambda name=name: text(name), read=True)
    own = [tool(name=x, description=x, effect=Read())(lambda: "own") for x in ("get_result", "shop__a_b")]
    assistant = serve(*own)
    listed = {each.description: name for name, each in assistant.tools().items()}
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in listed.values())
    assert [words(assistant.call(listed[x])) for x in (*names, "get_result", "shop__a_b")] == [*names, "own", "own"]


def test_a_large_catalog_is_searched_and_a_hidden_tool_is_out_of_reach(laptop, serve, shop, bank):
    for number in range(50):
        shop.add(f"report_{number}", f"Print report number {number}.", read=True)
    assistant = serve(bank.tool(), rules=[ToolRule("shop.stock", hidden=True)])
    assert list(assistant.tools()) == ["pay", "get_result", "repeat_call", "search_tools", "call_tool"]
    best = assistant.call("search_tools", query="order an item").structured_content["tools"][0]
    waiting = assistant.call("call_tool", name=best["name"], arguments={"item": "ink"})
    assert id_of(assistant.call("shop__order", item="ink")) == id_of(waiting)
    decide(laptop.app, actor="olga")
    assert shop.orders == [{"item": "ink", "count": 1}]
    assert "no tool" in words(assistant.call("call_tool", name="shop.stock", arguments={"item": "ink"}))


def test_a_server_that_cannot_start_spoils_no_other_and_the_model_is_told_why(laptop, shop, tmp_path):
    servers = [
        MCPServer("shop", shop.server(), trusted=True),
        MCPServer("gone", command=tmp_path / "absent", trusted=True),
    ]
    laptop.deploy(tools=[Catalog(servers)])
    assert status(Assistant(laptop).call("shop__stock", item="ink")) == "done"
    assert "cannot be started" in words(Assistant(laptop).call("gone__look"))
    assert {"shop__stock", "search_tools", "call_tool"} <= Assistant(laptop).tools().keys()
