"""Catalogs, rules and files are checked when they are declared."""

import json
from dataclasses import replace

import pytest

from onceward import Agent, Approval, ConfigurationError, Keyed, Onceward, Read, tool
from onceward.catalog import Catalog, MCPServer, ToolRule, load_servers
from tests.catalog.buyer import Buyer, catalog_of, use

FILES = MCPServer("files", command="serve-files")
SAVED = """{
  // Shared with the editor.
  "mcpServers": {
    "My Files": {"command": "npx", "args": ["-y", "C:\\\\café, ]", 8], "env": {"DEBUG": true}, "autoApprove": ["x"]},
    "line": {"command": "uvx 'a server' --quiet"},
    "crm": {"type": "streamable-http", "url": "https://crm.example/mcp", "headers": {"X-Key": "${KEY}"},
            "trusted": true},
    /* "old": {}, */
    "off": {"type": "sse", "disabled": true},
  },
}"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_mcp_servers_file_loads_as_people_save_it(tmp_path, encoding):
    (tmp_path / "mcp.json").write_text(SAVED, encoding, newline="\r\n")
    files, line, crm = load_servers("mcp.json")
    assert (files.name, files.args, files.env) == ("My-Files", ["-y", "C:\\café, ]", "8"], {"DEBUG": "true"})
    assert (line.command, line.args) == ("uvx", ["a server", "--quiet"])
    assert (crm.url, crm.headers) == ("https://crm.example/mcp", {"X-Key": "${KEY}"})
    assert (files.trusted, crm.trusted, "KEY" in repr(crm)) == (False, True, False)


@pytest.mark.parametrize(
    "said",
    [{"disabledTools": ["order"]}, {"excludeTools": ["order"]}, {"includeTools": ["stock"]}, {"tools": ["stock"]}],
)
def test_a_tool_that_the_file_turns_off_is_neither_found_nor_called(laptop, shop, said):
    (loaded,) = load_servers({"mcpServers": {"shop": {"command": "shop", "trusted": True} | said}})
    catalog = Catalog([replace(loaded, command=None, server=shop.server())])
    assert [hit.name for hit in catalog.search("an item")] == ["shop.stock"]
    assert "There is no tool" in Buyer(laptop, catalog).result_of(use("shop.order", item="ink")).error


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ('{"mcpServers": {\n"a" {}}}', "line 2, column 5"),
        ('{"mcpServers": {"a": {"command": "C:\\Users"}}}', "Double each backslash"),
        ("[]", "no object 'mcpServers'"),
        ('{"mcpServers": {"a": {}}}', "exactly one of"),
        ('{"mcpServers": {"a": {"command": "x"}, "a": {"command": "y"}}}', "given twice"),
        ('{"mcpServers": {"a": {"command": "x", "args": "-y"}}}', "args as a list"),
        ('{"mcpServers": {"a": {"command": "x", "trusted": "false"}}}', "true or false"),
        ('{"servers": {"a": {"type": "sse", "url": "https://a.example"}}}', "Only stdio and streamable HTTP"),
        ('{"servers": {"a": {"command": "x", "env": {"K": "${input:key}"}}}}', "only an editor fills in"),
    ],
)
def test_a_faulty_file_is_refused_with_its_name_and_the_cause(tmp_path, content, complaint):
    (tmp_path / "mcp.json").write_text(content)
    with pytest.raises(ConfigurationError, match=f"^mcp.json: .*{complaint}"):
        load_servers("mcp.json")


@pytest.mark.parametrize(
    ("declare", "complaint"),
    [
        (lambda: Catalog([FILES, FILES]), "two servers named 'files'"),
        (lambda: Catalog([FILES], rules=[ToolRule("file.*")]), "Did you mean 'files.*'"),
        (lambda: Catalog([FILES], rules=[ToolRule("write_file")]), "can match no tool"),
        (lambda: Catalog([print]), "list of @tool functions"),
        (lambda: ToolRule("*", approval="finance"), "approval=Approval"),
        (lambda: ToolRule("*", approval=""), "approval=Approval"),
        (lambda: ToolRule("*", effect=Keyed), "Use Read"),
        (lambda: MCPServer("a", "https://a.example"), "command= or url="),
        (lambda: MCPServer("a", command="x", connector="crm"), "only with a url"),
    ],
)
def test_a_declaration_that_cannot_work_says_why(declare, complaint):
    with pytest.raises(ConfigurationError, match=complaint):
        declare()


@pytest.mark.parametrize(
    ("rules", "role"),
    [
        ([], "operators"),
        ([ToolRule("files.write*", approval=[])], "operators"),
        ([ToolRule("*", effect=Read()), ToolRule("files.write", effect=Keyed())], "operators"),
        ([ToolRule("files.*", approval=Approval("admins"))], "admins"),
    ],
)
def test_a_role_that_a_servers_tool_could_need_must_exist_at_the_start(rules, role):
    agents = [Agent("clerk", catalog=Catalog([FILES], rules=rules))]
    with pytest.raises(ConfigurationError, match=f"the role '{role}', which has no members"):
        Onceward(agents)
    Onceward(agents, roles={role: ["ana"]}).close()


def test_a_catalog_is_searched_without_an_app(tmp_path, shop):
    rows = [{"name": "rain", "description": "Forecast the\u2028weather."}, {"name": "fx", "description": "Rates."}]
    path = tmp_path / "tools.jsonl"
    path.write_text("\n\n".join(json.dumps(row, ensure_ascii=False) for row in rows), "utf-8-sig")
    assert [hit.name for hit in Catalog.from_jsonl(path).search("weather", 3)] == ["rain"]
    assert [hit.name for hit in catalog_of(shop).search("stock")] == ["shop.stock"]
    path.write_text('{"name": "rain"}\n{"title": "fx"}')
    with pytest.raises(ConfigurationError, match="Line 2 of"):
        Catalog.from_jsonl(path)


def test_a_bad_item_of_a_json_array_is_named_by_its_number(tmp_path):
    (path := tmp_path / "tools.json").write_text('[{"name": "rain"}, {"title": "fx"}]')

    with pytest.raises(ConfigurationError, match=r"^Item 2 of"):
        Catalog.from_jsonl(path)


@pytest.mark.parametrize(
    "content", ['[\n{"name": "rain"}\n]', '{"tools": [{"name": "rain"}]}', '{"name": "fx"}\r\n\ufeff{"name": "rain"}']
)
def test_tools_also_load_from_an_array_a_saved_listing_and_joined_files(tmp_path, content):
    (tmp_path / "tools.json").write_text(content, "utf-8")
    assert [hit.name for hit in Catalog.from_jsonl("tools.json").search("rain")] == ["rain"]


def test_a_file_without_a_tool_is_refused(tmp_path):
    (tmp_path / "tools.jsonl").write_text("\n")
    with pytest.raises(ConfigurationError, match="describes no tool"):
        Catalog.from_jsonl("tools.jsonl")


@pytest.mark.parametrize(
    ("hidden", "searched"),
    [
        ({"*": True}, False),
        ({"files.*": True, "today": True}, False),
        ({"files.read": False, "*": True}, False),
        ({"*": True, "files.read": False}, True),
        ({"files.read_*": True, "today": True}, True),
        ({"files.*": True}, True),
    ],
)
def test_search_is_offered_only_where_it_could_find_a_tool(hidden, searched):
    @tool(effect=Read())
    def today() -> str:
        """The date."""
        return "Monday"

    catalog = Catalog([FILES, today], rules=[ToolRule(pattern, hidden=each) for pattern, each in hidden.items()])
    assert list(Agent("clerk", catalog=catalog).tools) == (["search_tools", "call_tool"] if searched else [])
