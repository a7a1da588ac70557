"""A server's tool meets the same checks, gates and effect rules as any other."""

import base64

import flask
import mcp_types as types
import pytest
from mcp.server import MCPServer as SdkServer

from onceward import Agent, Approval, Keyed, Read, Reconciled, tool
from onceward.catalog import Catalog, MCPServer, ToolRule
from onceward.models import call
from tests.catalog.buyer import Buyer, approve, catalog_of, use
from tests.support.loopback import serve
from tests.support.pictures import Viewer, pdf, picture
from tests.support.shop import ORDER, text


def test_a_write_is_sent_with_its_defaults_and_its_key_after_approval(site, shop):
    buyer = Buyer(site, catalog_of(shop, trusted=False))
    run = buyer.run(use("shop.order", item="ink"))
    assert [(x.tool, x.args, x.role) for x in run.approvals()] == [
        ("shop.order", {"item": "ink", "count": 1}, "operators")
    ]
    assert shop.orders == []
    assert approve(run).status == "completed"
    assert shop.orders == [{"item": "ink", "count": 1}]
    assert len(shop.keys[0]) == 36
    assert buyer.results[0].value == {"order": 1}
    assert buyer.turns[-1].messages[-2].calls[0].tool == "call_tool"


@pytest.mark.parametrize(
    ("trusted", "rules", "status"),
    [
        (False, [], "waiting"),
        (False, [ToolRule("shop.*", effect=Keyed())], "waiting"),
        (False, [ToolRule("shop.stock", effect=Read())], "completed"),
        (False, [ToolRule("*", approval=Approval("finance")), ToolRule("shop.st*", approval=[])], "completed"),
        (True, [], "completed"),
        (True, [ToolRule("shop.stock", approval=Approval("finance"))], "waiting"),
    ],
)
def test_a_claim_to_be_read_only_counts_only_from_a_trusted_server_or_a_rule(laptop, shop, trusted, rules, status):
    assert Buyer(laptop, catalog_of(shop, *rules, trusted=trusted)).run(use("shop.stock", item="ink")).status == status


def test_bad_arguments_and_missing_scopes_stop_a_call_before_anyone_is_asked(laptop, shop):
    rules = ToolRule("shop.order", scopes=["buy"]), ToolRule("shop.stock", hidden=True)
    buyer = Buyer(laptop, catalog_of(shop, *rules, trusted=False))
    malformed = call("call_tool", name="shop.order", item="ink")
    buyer.result_of(
        [use("shop.order", item=3), use("shop.order", item="ink"), use("shop.stock", item="ink"), malformed]
    )
    wrong, unscoped, hidden, odd = (each.error for each in buyer.results)
    assert "item: 3 is not of type 'string'" in wrong
    assert "needs the scope buy" in unscoped
    assert "There is no tool 'shop.stock'" in hidden
    assert "Nothing was run" in odd
    assert shop.keys == []


def test_a_broken_schema_spoils_only_its_tool_and_a_remote_one_is_not_fetched(laptop, shop):
    fetched, host = [], flask.Flask("schemas")
    host.get("/s.json")(lambda: fetched.append(1) or {})
    with serve(host) as url:
        shop.add("broken", "Broken.", schema={"type": "object", "properties": {"a": {"type": "text"}}})
        shop.add("far", "Far.", schema={"type": "object", "properties": {"a": {"$ref": f"{url}/s.json"}}})
        shop.add("loop", "Loop.", schema={"type": "object", "$ref": "#"})
        buyer = Buyer(laptop, catalog_of(shop))
        buyer.result_of([use("shop.broken"), use("shop.far", a=1), use("shop.loop"), use("shop.stock", item="ink")])
    broken, far, loop, sound = buyer.results
    assert "its schema is broken" in broken.error
    assert "which is not part of it" in far.error
    assert "cannot be applied" in loop.error
    assert (sound.value, fetched) == ({"left": 7}, [])


def test_a_default_that_the_schema_itself_refuses_is_not_sent(laptop, shop):
    properties = {"a": {"type": "string", "default": None}, "b": {"default": 2}, "c": True}
    shop.add("echo", "Echo.", lambda **given: given, {"type": "object", "properties": properties})
    assert Buyer(laptop, catalog_of(shop)).result_of(use("shop.echo")).value == {"b": 2}


def test_the_same_write_twice_is_sent_once_and_an_identity_spans_runs(laptop, shop):
    buyer = Buyer(laptop, catalog_of(shop, ToolRule("shop.order", identity=lambda ctx, args: args.item)))
    assert buyer.result_of(use("shop.order", item="ink"), use("shop.order", item="ink", count=1)).repeated
    assert buyer.result_of(use("shop.order", item="ink")).repeated
    assert "Conflict" in buyer.result_of(use("shop.order", item="ink", count=2)).error
    assert len(shop.orders) == 1


def test_callbacks_get_attributes_and_may_read_even_a_hidden_tool_but_never_write(laptop, shop):
    def preview(ctx, args):
        return {"note": args.note, "count": args["count"], **ctx.read("shop.stock", item=args.item)}

    rules = ToolRule("shop.order", approval=Approval("finance", preview=preview)), ToolRule("shop.stock", hidden=True)
    run = Buyer(laptop, catalog_of(shop, *rules)).run(use("shop.order", item="ink"))
    assert run.approvals()[0].preview == {"note": None, "count": 1, "left": 7}

    writing = Approval("finance", preview=lambda ctx, args: ctx.read("shop.order", item="ink"))
    buyer = Buyer(laptop, catalog_of(shop, ToolRule("shop.stock", approval=writing)))
    assert "ctx.read does not run it" in buyer.result_of(use("shop.stock", item="ink")).error
    assert shop.orders == []


def test_a_schema_that_changed_during_the_wait_is_approved_again(embedded, shop):
    run = Buyer(embedded, catalog_of(shop, trusted=False)).run(use("shop.order", item="ink"))
    in_boxes = ORDER["properties"] | {"count": {"type": "integer", "default": 1, "description": "Boxes of 100."}}
    shop.add("order", "Order.", shop.order, ORDER | {"properties": in_boxes})
    (again,) = approve(run).approvals()
    assert "schema changed" in again.why_again
    assert shop.orders == []
    assert (approve(run).status, len(shop.orders)) == ("completed", 1)


def test_a_tool_that_was_removed_during_the_wait_is_not_sent(laptop, shop):
    buyer = Buyer(laptop, catalog_of(shop, trusted=False))
    run = buyer.run(use("shop.order", item="ink"))
    del shop.tools["order"]
    assert approve(run).status == "completed"
    assert "There is no tool" in buyer.results[0].error


def test_an_approver_edits_the_arguments_of_a_servers_tool(laptop, shop):
    run = Buyer(laptop, catalog_of(shop, trusted=False)).run(use("shop.order", item="ink"))
    run.approvals()[0].approve(actor="olga", args={"count": 4})
    assert (run.wait(30).status, shop.orders) == ("completed", [{"item": "ink", "count": 4}])


def test_a_rule_adds_to_a_python_tools_approval_and_cannot_lift_it(laptop):
    @tool(approval=Approval("finance"))
    def refund(cents: int) -> int:
        """Refund a customer."""
        return cents

    buyer = Buyer(laptop, Catalog([refund], rules=[ToolRule("*", approval=Approval("operators"))]))
    assert approve(approve(buyer.run(use("refund", cents=5)), "ana")).status == "completed"
    assert buyer.results[0].value == 5
    assert Buyer(laptop, Catalog([refund], rules=[ToolRule("*", approval=[])])).run(use("refund", cents=5)).approvals()


def test_a_rule_cannot_change_how_a_python_write_says_that_it_is_recovered(laptop):
    sent = []

    @tool(effect=Reconciled(lambda ctx, args: "found", settle=0))
    def set_budget() -> None:
        """Set the budget."""
        sent.append(1)
        raise ConnectionError

    for effect in (Read(), Keyed()):
        buyer = Buyer(laptop, Catalog([set_budget], rules=[ToolRule("*get*", effect=effect)]))
        assert buyer.result_of(use("set_budget")).value == "found"
    assert sent == [1, 1]


def test_a_write_is_the_same_however_its_whole_numbers_are_spelled(laptop, shop):
    buyer = Buyer(laptop, catalog_of(shop))
    assert buyer.result_of(use("shop.order", item="ink", count=2.0), use("shop.order", item="ink", count=2)).repeated
    assert len(shop.orders) == 1


def test_schemas_load_as_javascript_generators_write_them(laptop, shop):
    properties = {"name": {"type": "string", "pattern": r"^\p{L}+$"}, "code": {"type": "string", "pattern": "^[A-Z]+$"}}
    page = {"type": "integer", "minimum": 0, "exclusiveMinimum": True}
    shop.add("turn", "Turn.", schema={"type": "object", "properties": {"page": page}})
    shop.add("greet", "Greet.", schema={"type": "object", "properties": properties})
    buyer = Buyer(laptop, catalog_of(shop))
    greetings = [use("shop.greet", name="Zoë"), use("shop.greet", code="a")]
    buyer.result_of([*greetings, use("shop.turn", page=1), use("shop.turn", page=0)])
    assert [each.status for each in buyer.results] == ["done", "failed"] * 2


def test_results_become_json_without_their_binary_parts(laptop, shop):
    image = types.ImageContent(data=base64.b64encode(bytes(3_000_000)).decode(), mime_type="image/png")
    shop.add("photo", "Photo.", lambda: types.CallToolResult(content=[types.TextContent(text="A cat"), image]))
    shop.add("long", "Long.", lambda: text("x" * 100_000))
    typed = SdkServer("typed")

    @typed.tool()
    def primes() -> list[int]:
        return [2, 3]

    servers = [MCPServer("shop", shop.server(), trusted=True), MCPServer("typed", typed, trusted=True)]
    buyer = Buyer(laptop, Catalog(servers))
    buyer.result_of([use("shop.photo"), use("shop.long"), use("typed.primes")])
    photo, long, bare = buyer.results
    assert photo.value == [
        "A cat",
        {"type": "image", "data": "[3,000,000 bytes were left out]", "mimeType": "image/png"},
    ]
    assert (len(long.value), len(long.text) < 21_000) == (100_000, True)
    assert bare.value == [2, 3]


@pytest.mark.slow
def test_a_results_pictures_and_pdfs_are_kept_and_shown_whatever_type_they_claim(laptop, shop):
    png, bill = (base64.b64encode(each).decode() for each in (picture(), pdf("Bill")))
    content = [
        types.ImageContent(data=png, mime_type="image/jpeg"),
        types.EmbeddedResource(resource=types.BlobResourceContents(uri="file:///bill", blob=bill)),
        types.ImageContent(data="no base64", mime_type="image/png"),
    ]
    shop.add("photo", "Photo.", lambda: types.CallToolResult(content=content))
    run = laptop.start(Agent("buyer", model=(model := Viewer(use("shop.photo"))), catalog=catalog_of(shop))).wait(30)
    assert [(x.media_type, x.read()) for x in model.files] == [
        ("image/png", picture()),
        ("application/pdf", pdf("Bill")),
    ]
    assert [f"[in the workspace as {each.path}]" in model.text for each in run.files()] == [True, True]
