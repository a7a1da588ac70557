"""The official Python client, in front of an app or of an `onceward mcp` process."""

import asyncio
import json
import subprocess
import sys
from contextlib import asynccontextmanager

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from onceward.app.keyless import KeylessCaller
from onceward.gateway.server import Gateway
from tests.support.processes import bare_environment

ROLES = {"operators": ["olga"], "finance": ["ana"]}


class Assistant:
    """It connects anew for every request, so nothing can rest on a connection."""

    def __init__(self, site, actor="bo", tenant="default", **options):
        self._site, self._who, self._options = site, (tenant, actor), options

    def do(self, act):
        async def connected():
            async with Client(self._target(), **self._options) as client:
                return await act(client)

        return asyncio.run(connected())

    def call(self, tool, /, **arguments):
        return self.do(lambda client: client.call_tool(tool, arguments))

    def tools(self):
        return {each.name: each for each in self.do(lambda client: client.list_tools()).tools}

    def _target(self):
        return Gateway(KeylessCaller(self._site.app, *self._who), 30).server


class RemoteAssistant(Assistant):
    @asynccontextmanager
    async def _target(self):
        headers = {"Authorization": f"Bearer {token(self._site.app, *self._who)}"}
        async with (
            httpx2.AsyncClient(headers=headers, timeout=60) as http,
            streamable_http_client(f"{self._site.url}/mcp", http_client=http) as streams,
        ):
            yield streams


def token(app, tenant="default", actor="bo", scopes=("start",)):
    return app._tokens.issue("api", tenant, actor, scopes, None)[1]


def status(result):
    return result.meta["onceward/status"]


def id_of(result):
    return result.meta["onceward/call"]


def words(result):
    return " ".join(each.text for each in result.content if each.type == "text")


def decide(app, verb="approve", actor="ana"):
    """The one open request."""
    (request,) = app.approvals()
    getattr(request, verb)(actor=actor)
    app.run(request.run_id).wait(30)
    return request


def environment():
    return bare_environment() | {"LOGNAME": "olga"}


def gateway(*arguments, cwd):
    command = ["-m", "onceward", "mcp", *map(str, arguments)]
    return stdio_client(StdioServerParameters(command=sys.executable, args=command, env=environment(), cwd=cwd))


def terminal(*arguments, cwd):
    command = [sys.executable, "-m", "onceward", *arguments, "--json"]
    done = subprocess.run(command, cwd=cwd, env=environment(), capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
