"""`onceward mcp` with an mcp.json and no Python: real processes, the reference server and the official clients."""

import asyncio
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import httpx
import lxml.html
import psutil
import pytest
from mcp import Client, MCPError

from onceward import ConfigurationError
from onceward.loading import load_app
from tests.catalog.test_reference_servers import FOLDER
from tests.conftest import missing
from tests.gateway.assistant import environment, gateway, id_of, status, terminal, words
from tests.support.http_bank import HttpBank
from tests.support.loopback import eventually
from tests.support.processes import ROOT, has_ended

KILLS = 10 if os.environ.get("ONCEWARD_TEST_SCALE") == "full" else 1

# Answers by hand, so that it starts at once. It hands the bank no key.
TELLER = """
import json, sys, urllib.request, uuid
for line in sys.stdin:
    asked = json.loads(line)
    if asked["method"] == "tools/call":
        invoice = asked["params"]["arguments"]["invoice"]
        urllib.request.urlopen(f"{sys.argv[1]}/pay?invoice={invoice}&cents=100&key={uuid.uuid4()}").read()
    result = {
        "initialize": {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": {"name": "b", "version": ""}},
        "tools/list": {"tools": [{"name": "pay", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "Paid."}]},
    }.get(asked["method"])
    answer = {"result": result} if result else {"error": {"code": -32601, "message": "No such method"}}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **answer}), flush=True)
"""


def configure(folder, **servers):
    folder.mkdir(exist_ok=True)
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    return folder / "mcp.json"


@pytest.fixture
def config(tmp_path):
    """The manual's own file, with the installed server in place of npx."""
    if not (program := FOLDER / "node_modules/.bin/mcp-server-filesystem").exists():
        missing("mcp-servers", "run scripts/mcp-servers")
    own, clients = map(
        json.loads, re.findall(r"```json\n(.*?)```", (ROOT / "docs/how-to/gateway.md").read_text(), re.DOTALL)
    )
    files = own["mcpServers"]["files"]
    files |= {"command": str(program), "args": files["args"][-1:]}
    config = configure(tmp_path / "gateway", files=files, **clients["mcpServers"])
    (config.parent / "notes").mkdir()
    return config


def press(browser, page, button, **fields):
    (form,) = lxml.html.fromstring(page.text).xpath("//form[.//button[normalize-space()=$text]]", text=button)
    action = form.xpath("string(.//button[normalize-space()=$text]/@formaction)", text=button) or form.action
    return browser.post(page.url.join(action), data=dict(form.form_values()) | fields)


@pytest.mark.slow
def test_reads_pass_and_a_write_waits_until_the_person_signs_in_at_its_link_which_outlives_a_restart(config, tmp_path):
    note = config.parent / "notes/note.txt"
    write = ("files__write_file", {"path": str(note), "content": "Héllo"})

    async def first_session():
        async with Client(gateway(config, cwd=tmp_path)) as client:
            assert status(await client.call_tool("files__list_directory", {"path": str(note.parent)})) == "done"
            return await client.call_tool(*write)

    async def second_session(link):
        async with Client(gateway(config, cwd="/"), mode="legacy") as client:
            with httpx.Client(follow_redirects=True, timeout=60) as browser:
                page = browser.get(link)
                assert (page.url.path, "Héllo" in page.text) == ("/sign-in", False)
                assert browser.post(f"{link}/approve", data={}).url.path == "/sign-in"
                assert (status(await client.call_tool(*write)), note.exists()) == ("waiting", False)
                assert "onceward tokens create" in page.text
                secret = terminal("tokens", "create", cwd=config.parent)["secret"]
                page = press(browser, page, "Sign in", token=secret)
                assert (str(page.url), "Héllo" in page.text) == (link, True)
                press(browser, page, "Approve").raise_for_status()
            return await client.call_tool(*write), await client.call_tool("files__read_text_file", {"path": str(note)})

    waiting = asyncio.run(first_session())
    done, read = asyncio.run(second_session(waiting.meta["onceward/link"]))
    assert (id_of(done), status(done), read.structured_content) == (id_of(waiting), "done", {"content": "Héllo"})


@pytest.mark.slow
def test_the_typescript_client_follows_a_write_as_a_task_while_it_is_approved_in_the_terminal(config):
    note, script = config.parent / "notes/note.txt", Path(__file__).with_name("client.mjs").read_text()
    command = ["node", "--input-type=module", "-e", script, sys.executable, config, note]
    with subprocess.Popen(command, cwd=FOLDER, env=environment(), stdout=subprocess.PIPE, text=True) as client:
        try:
            seen = map(json.loads, client.stdout)
            waiting, created = next(seen), next(seen)
            assert (waiting["isError"], created["task"]["taskId"]) == (True, waiting["_meta"]["onceward/call"])
            (request,) = terminal("approvals", cwd=config.parent)
            terminal("approve", request["id"], cwd=config.parent)
            done, read = seen
        finally:
            client.kill()
    assert "Successfully wrote" in done["result"]["structuredContent"]["content"]
    assert read["content"] == [{"type": "text", "text": "Héllo"}]


@pytest.mark.slow
@pytest.mark.parametrize("trial", range(KILLS))
def test_a_gateway_that_is_killed_just_after_paying_does_not_pay_again_when_asked_again(tmp_path, trial):
    async def session(kill_at=None):
        async with Client(gateway(config, cwd=tmp_path)) as client:
            asking = asyncio.create_task(client.call_tool("bank__pay", {"invoice": "A"}))
            if kill_at:
                await asyncio.to_thread(kill_at.reached)
                (process,) = (each for each in psutil.Process().children() if str(config) in each.cmdline())
                doomed = [process, *process.children(recursive=True)]
                for each in doomed:
                    each.kill()
                eventually(lambda: all(map(has_ended, doomed)))
                with pytest.raises(MCPError):
                    await asking
                return None
            return await asking

    with HttpBank() as bank:
        bank.honours_keys = False
        teller = {"command": sys.executable, "args": ["-Sc", TELLER, bank.url], "trusted": True}
        config = configure(tmp_path / "gateway", bank=teller)
        asyncio.run(session(kill_at=bank.hold("booked")))
        again = asyncio.run(session())
        assert (bank.paid, status(again), "/runs/" in words(again)) == (["A"], "unknown", True)


@pytest.mark.slow
def test_sigterm_ends_the_gateway_though_its_input_is_open(tmp_path):
    config = configure(tmp_path / "gateway", bank={"command": sys.executable})
    command = [sys.executable, "-m", "onceward", "mcp", config]
    with subprocess.Popen(
        command, env=environment(), stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as served:
        served.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
        assert json.loads(served.stdout.readline())["result"] == {}
        served.terminate()
        assert served.wait(60) == 130


@pytest.mark.slow
def test_the_approver_cannot_be_the_caller(tmp_path):
    config = configure(tmp_path / "gateway", bank={"command": sys.executable})
    command = [sys.executable, "-m", "onceward", "mcp", config, "--as", "olga"]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert (done.returncode, done.stdout, "cannot make them" in done.stderr) == (2, "", True)


def test_a_file_that_lists_only_the_gateway_is_refused(tmp_path):
    configure(tmp_path, me={"command": "uvx", "args": ["--from", "onceward[mcp]", "onceward", "mcp", "mcp.json"]})
    with pytest.raises(ConfigurationError, match="lists no server"):
        load_app()
