"""The protocol's own reference servers, over stdio, from an `mcpServers` file."""

import json
import os
from pathlib import Path

import pytest

from onceward import Read
from onceward.catalog import Catalog, ToolRule, load_servers
from tests.catalog.buyer import Buyer, approve, search, use
from tests.conftest import missing

FOLDER = Path(os.environ.get("ONCEWARD_TEST_MCP_SERVERS") or Path(__file__).parents[2] / ".mcp-servers").absolute()


@pytest.fixture
def servers(tmp_path, monkeypatch):
    if not (programs := FOLDER / "node_modules" / ".bin").is_dir():
        missing("mcp-servers", "run scripts/mcp-servers")
    (tmp_path / "share").mkdir()
    monkeypatch.setenv("PROGRAMS", str(programs))
    config = {
        "files": {"command": "${PROGRAMS}/mcp-server-filesystem", "args": [str(tmp_path / "share")]},
        "everything": {"command": "${PROGRAMS}/mcp-server-everything", "args": ["stdio"], "trusted": True},
    }
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": config}))
    return load_servers("mcp.json")


@pytest.mark.slow
def test_an_agent_finds_reads_and_after_approval_writes_through_both(laptop, servers, tmp_path):
    note, rules = tmp_path / "share" / "note.txt", [ToolRule("files.read_*", effect=Read())]
    buyer = Buyer(laptop, Catalog(servers, rules=rules))
    assert [(each.tools, each.error) for each in buyer.app.refresh_tools()] == [(14, None), (13, None)]
    run = buyer.run(
        [search("sum of two numbers"), use("everything.get-sum", a=2, b=3), use("everything.get-tiny-image")],
        use("files.write_file", path=str(note), content="Héllo"),
        [use("files.read_text_file", path=str(note)), use("files.read_text_file", path=str(tmp_path / "mcp.json"))],
    )
    assert (run.waiting_for, note.exists()) == (["approval"], False)
    assert approve(run).status == "completed"
    found, total, image, _, read, outside = buyer.results
    assert found.value["tools"][0]["name"] == "everything.get-sum"
    assert "is 5" in total.value
    assert "in the workspace as mcp/" in image.text
    assert read.value == {"content": "Héllo"}
    assert "Access denied" in outside.error
