"""`onceward tools`, on a catalog."""

import pytest

from onceward import Agent
from onceward.catalog import Catalog, MCPServer, ToolRule
from tests.catalog.buyer import catalog_of
from tests.cli.desk import Desk


@pytest.fixture
def desk(monkeypatch, shop):
    desk = Desk(monkeypatch)
    servers = [MCPServer("shop", shop.server(), trusted=True), MCPServer("gone", command="./gone", trusted=True)]
    desk.agents = [Agent("buyer", catalog=Catalog(servers, rules=[ToolRule("shop.ordr", scopes=["buy"])]))]
    return desk


def test_search_shows_what_the_agent_would_find(desk):
    assert desk("tools", "search", "stock", "--json").json["tools"][0]["name"] == "shop.stock"
    words = desk("tools", "search", "order an item").words
    assert words.startswith("shop.order (writes) Order an item")
    assert "Not searched: gone." in words


def test_call_runs_a_read_and_refuses_a_write(desk, shop):
    assert desk("tools", "call", "shop.stock", '{"item": "ink"}', "--json").json == {"left": 7}
    assert "only inside a run" in desk("tools", "call", "shop.order", '{"item": "ink"}', exits=1).words
    assert "Did you mean 'shop.stock'?" in desk("tools", "call", "shop.stok", exits=2).words
    assert shop.orders == []


def test_refresh_reports_each_server_and_fails_if_one_does(desk):
    assert "shop: 2 tools gone: 0 tools kept." in desk("tools", "refresh", exits=1).words


def test_lint_finds_idle_rules_broken_schemas_and_missing_descriptions(desk, shop):
    shop.add("mute", "")
    shop.add("broken", "Takes an odd type.", schema={"type": "object", "properties": {"a": {"type": "text"}}})
    outcome = desk("tools", "lint", "--json", exits=1)
    assert {each["name"] for each in outcome.json} >= {"gone", "shop.ordr", "shop.broken", "shop.mute"}


def test_lint_sees_a_description_that_was_just_mended(desk, web_shop):
    desk.agents = [Agent("buyer", catalog=catalog_of(web_shop))]
    web_shop.add("mute", "")
    assert "shop.mute" in desk("tools", "lint", exits=1).words
    web_shop.add("mute", "Silence the bell over the door until the morning.")
    assert desk("tools", "lint").words == "Nothing to mend."


def test_refresh_lists_the_stand_in_for_a_url_that_is_not_set(desk, shop):
    desk.agents = [Agent("buyer", catalog=Catalog([MCPServer("shop", shop.server(), url="${URL:-}", trusted=True)]))]
    assert desk("tools", "refresh").words == "shop: 2 tools"


def test_the_help_says_what_the_agent_option_chooses(desk):
    assert "Whose tools, if agents differ." in desk("tools", "call", "--help").words
