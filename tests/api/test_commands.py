"""`tokens` and `dev`."""

import http.client
import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from subprocess import PIPE

import httpx
import pytest

from tests.api.office import checked, mount
from tests.cli.desk import Desk
from tests.support.inngest_server import InngestServer
from tests.support.loopback import HOST, eventually
from tests.support.processes import ROOT

SERVICE = """
import os
from onceward import Agent, Onceward, tool
from onceward.models import FunctionModel, call, reply

@tool
def send() -> str:
    '''Send.'''
    print("Sending")
    os.read(0, 1)
    return os.environ["ONCEWARD_PUBLIC_URL"]

app = Onceward([Agent("clerk", model=FunctionModel(lambda turn: reply(call(send))), tools=[send])])
"""


@pytest.fixture
def desk(monkeypatch):
    return Desk(monkeypatch)


def test_a_token_works_from_its_creation_until_it_is_revoked_and_is_shown_once(desk):
    secret = desk("tokens", "create", "--as", "ci", "--tenant", "acme", "--scope", "read,start", "--expires", "1d").out
    listing = desk("tokens", "list", "--json")
    (token,) = listing.json
    assert (token["actor"], token["tenant"], token["scopes"]) == ("ci", "acme", ["read", "start"])
    assert token["expires_at"] > token["created_at"]
    assert secret.strip() not in listing.out
    assert desk("tokens", "list", "--tenant", "other", "--json").json == []
    with desk.app() as app:
        client, headers = mount(app).test_client(), {"Authorization": f"Bearer {secret.strip()}"}
        checked(client.get("/v1/runs", headers=headers), 200)
        assert secret.strip() not in desk("tokens", "revoke", secret.strip(), exits=2).words
        desk("tokens", "revoke", token["id"])
        checked(client.get("/v1/runs", headers=headers), 401)


def test_a_mistyped_option_makes_no_token(desk):
    for option in (("--scope", "reed"), ("--scope", ""), ("--expires", "soon"), ("--tenant", "a/b"), ("--as", "")):
        desk("tokens", "create", *option, exits=2)
    assert "No tokens" in desk("tokens", "list").out


def test_dev_says_when_its_port_is_taken(desk):
    with socket.create_server((HOST, 0)) as taken:
        assert "is taken" in desk("dev", "--port", str(taken.getsockname()[1]), exits=2).words


def await_line(process, words):
    assert any(words in line for line in process.stderr), f"It ended without saying {words!r}."


@pytest.mark.parametrize("engine", ["embedded", "inngest"])
def test_dev_serves_a_run_and_lets_its_write_finish_when_told_to_stop(desk, request, engine):
    Path("service.py").write_text(SERVICE)
    secret = desk("tokens", "create", "--json").json["secret"]
    variables = os.environ | {"ONCEWARD_APP": "service:app", "PYTHONPATH": str(ROOT)}
    with ExitStack() as stack:
        if engine == "inngest":
            server = InngestServer(request.getfixturevalue("inngest_binary"))
            stack.callback(server.stop)
            variables["INNGEST_DEV"] = server.url
        command = [sys.executable, "-m", "onceward", "dev", "--port", "0", "--json"]
        dev = stack.enter_context(
            subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=variables, text=True)
        )
        stack.callback(dev.kill)
        said = json.loads(dev.stdout.readline())
        assert (said["engine"], said["url"].rpartition(":")[0]) == (engine, f"http://{HOST}")
        if engine == "inngest":
            await_line(dev, "Not synced")
            server.start()
            await_line(dev, "Synced")

        with closing(http.client.HTTPConnection(said["url"].removeprefix("http://"), timeout=30)) as connection:
            connection.request("POST", "/v1/runs", headers={"Content-Length": str(6 * 2**20)})
            assert json.load(connection.getresponse())["status"] == 413

        headers = {"Authorization": f"Bearer {secret}"}
        client = stack.enter_context(httpx.Client(base_url=said["url"], headers=headers, trust_env=False, timeout=30))
        larger_than_any_json = {"files": ("a.bin", bytes(6 * 2**20))}
        run = client.post("/v1/runs", data={"run": '{"agent": "clerk"}'}, files=larger_than_any_json).json()
        assert client.get(f"/v1/runs/{run['id']}/files/a.bin").content == bytes(6 * 2**20)
        await_line(dev, "Sending")
        stack.enter_context(client.stream("GET", f"/v1/runs/{run['id']}/events"))
        dev.send_signal(signal.SIGTERM)
        eventually(lambda: client.get("/healthz").status_code == 503)
        dev.stdin.close()
        assert dev.wait(60) == 0
    with desk.app() as app:
        assert app._tokens.check(said["sign_in"].removeprefix(f"{said['url']}/sign-in?code="), "link").actor == "zoe"
        (settled,) = (each.data for each in app.run(run["id"]).facts() if each.kind == "call.settled")
        assert (settled["status"], settled["result"]["value"]) == ("done", said["url"])


@pytest.mark.slow
def test_dev_reloads_when_the_code_changes_and_outlasts_a_mistake(desk):
    source = "from onceward import *\napp = Onceward([Agent({!r})])\n".format
    Path("service.py").write_text(source("first"))
    variables = os.environ | {"ONCEWARD_APP": "service:app", "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-m", "onceward", "dev", "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=PIPE, stderr=PIPE, env=variables, text=True) as dev:
        try:
            first = json.loads(dev.stdout.readline())
            Path("service.py").write_text("def broken(")
            await_line(dev, "Waiting for the next change")
            Path("service.py").write_text(source("second"))
            second = json.loads(dev.stdout.readline())
            assert (second["agents"], second["url"]) == (["second"], first["url"])
            assert httpx.get(f"{first['url']}/healthz", trust_env=False).status_code == 200
            dev.send_signal(signal.SIGTERM)
            assert dev.wait(60) == 0
        finally:
            dev.kill()
