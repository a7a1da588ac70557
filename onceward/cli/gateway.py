"""The `mcp` command, which serves the open tools to the MCP client that started it."""

import os
import shlex
import socket
import sys
import zlib
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from onceward import ConfigurationError, InvalidInputError, Onceward
from onceward.app.keyless import KeylessCaller
from onceward.app.settings import setting
from onceward.base.extras import require_extra
from onceward.base.names import DEFAULT_TENANT, check_tenant
from onceward.cli.command import Tenant, actor_of, open_app
from onceward.cli.output import warn
from onceward.cli.status import tenant_option
from onceward.loading import SERVERS_SUFFIXES, servers_file

_ASSISTANT = "assistant"
_HOST = "127.0.0.1"
_PORTS = range(20_000, 30_000)


def mcp(
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="An mcp.json whose servers to serve. Default: the app.")
    ] = None,
    actor: Annotated[
        str | None,
        typer.Option("--as", metavar="NAME", help="Who calls. Default: the login name; with an mcp.json, assistant."),
    ] = None,
    tenant: Tenant = DEFAULT_TENANT,
) -> None:
    """Serve the open tools over MCP, on standard input and output."""
    require_extra("mcp", "mcp", "`onceward mcp`")
    from onceward.gateway.server import serve_stdio

    if file is not None:
        if file.suffix not in SERVERS_SUFFIXES:
            raise InvalidInputError(f"{file} is not a .json file. Give one that lists `mcpServers`.")
        os.environ["ONCEWARD_APP"] = str(file)
    if servers := servers_file():
        os.environ["ONCEWARD_APP"] = str(servers)
        with suppress(OSError):  # Loading the file says what is wrong.
            os.chdir(servers.parent)  # Its .env counts, and not that of the folder which the client has open.
    wire = open(sys.stdout.fileno(), "w", encoding="utf-8", newline="\n", closefd=False)  # noqa: SIM115
    with wire, open_app(client_only=False) as app, ExitStack() as stack:
        caller = KeylessCaller(app, check_tenant(tenant), _assistant(actor) if servers_file() else actor_of(actor))
        app._services.skip_schedules = True
        if app._services.settings.public_url is None:
            _serve_console(app, stack.enter_context(_listen(app.home)), tenant)
        app._services.work()
        serve_stdio(caller, wire)


def _assistant(given: str | None) -> str:
    """The caller's name. It must differ from the login name: that is the only approver, who cannot self-approve."""
    if (actor := actor_of(given or _ASSISTANT)) == actor_of(None):
        raise InvalidInputError(f"{actor!r} approves these calls, and so cannot make them. Choose another with --as.")
    return actor


def _listen(home: Path) -> socket.socket:
    """Listen on a port derived from the ledger's folder, so that a link still works after a restart."""
    from onceward.cli.server import listen

    try:
        return listen(_HOST, _PORTS[zlib.crc32(os.fsencode(home)) % len(_PORTS)])
    except ConfigurationError:  # The port is taken, most likely by another window's gateway.
        return listen(_HOST, 0)


def _serve_console(app: Onceward, listener: socket.socket, tenant: str) -> None:
    """Serve the console. Unlike `dev`, print no sign-in link: the MCP client reads all that this process writes."""
    from onceward.cli.server import DevServer, address_of

    address = address_of(listener)
    app._services.settings = replace(app._services.settings, public_url=address)
    named = f"ONCEWARD_APP={shlex.quote(target)} " if (target := setting("ONCEWARD_APP")) else ""
    command = f"cd {shlex.quote(str(Path.cwd()))} && {named}onceward tokens create{tenant_option(tenant)}"
    DevServer(app, listener.dup(), token_command=command)
    warn(f"Requests for approval are at {address}", "")
