"""Asks servers what tools they have, and stores the answers."""

import logging
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from onceward.catalog import store
from onceward.catalog.mcp.config import MCPServer, listing_key, may_use_oauth
from onceward.definitions.context import Context
from onceward.definitions.effects import ToolError
from onceward.definitions.toolbox import Credentials, ReconnectError
from onceward.ledger.database import Database

if TYPE_CHECKING:
    from onceward.catalog.mcp.client import ServerConnection

FRESH_SECONDS = 300
RETRY_SECONDS = 60
_UNCONNECTED_SECONDS = 86_400

logger = logging.getLogger("onceward")


class Listings:
    def __init__(self, database: Database, credentials: Callable[[], Credentials | None]) -> None:
        self.closed = False
        self._database = database
        self._credentials = credentials
        self._connections: dict[MCPServer, ServerConnection] = {}
        self._authorized: dict[MCPServer, MCPServer] = {}
        self._lock = threading.Lock()

    def as_reached_by(self, server: MCPServer, tenant: str) -> MCPServer:
        """Return the server as this tenant reaches it: with an implied connector, once the tenant has connected."""
        credentials = self._credentials() if may_use_oauth(server) else None
        if credentials is None or not credentials.is_connected(server.name, tenant):
            return server
        with self._lock:
            if server not in self._authorized:
                self._authorized[server] = replace(server, connector=server.name)
            return self._authorized[server]

    def connection(self, server: MCPServer) -> "ServerConnection":
        from onceward.catalog.mcp.client import ServerConnection

        with self._lock:
            if self.closed:
                raise ToolError(f"Nothing was sent to the MCP server {server.name!r}: the app is closing.", retry=True)
            if server not in self._connections:
                self._connections[server] = ServerConnection(server, self._credentials)
            return self._connections[server]

    def renew(self, server: MCPServer, ctx: Context) -> list[dict[str, Any]]:
        """List the server's tools now. Raises ToolError, and keeps the last listing, if it does not answer."""
        place = (self._database, owner_of(server, ctx.tenant), listing_key(server))
        with self._database.read() as connection:
            asked_at = self._database.now(connection)
        try:
            tools = checked(self.connection(server).tools(ctx))
        except ToolError as error:
            if not self.closed:
                logger.warning("The tools of %r could not be listed: %s", server.name, error)
                # Once connected it is listed under another key, so the sweep has little reason to ask again.
                unconnected = isinstance(error, ReconnectError) and not server.connector
                store.save_failure(*place, str(error), _UNCONNECTED_SECONDS if unconnected else RETRY_SECONDS)
            raise
        store.save(*place, tools, asked_at=asked_at, due_in=FRESH_SECONDS)
        return tools

    def close(self) -> None:
        with self._lock:
            self.closed = True
        for connection in self._connections.values():
            connection.begin_closing()
        for connection in self._connections.values():
            connection.close()


def owner_of(server: MCPServer | None, tenant: str) -> str:
    """A listing made with one tenant's credentials is private to that tenant."""
    return tenant if server and server.connector else store.EVERY_TENANT


def checked(tools: list[dict[str, Any]]) -> list[dict[str, Any]]:
    from onceward.catalog.mcp.schemas import fault_in

    return [each | {"fault": fault_in(each["schema"])} for each in tools]


def outside_a_run(tenant: str, actor: str | None = None) -> Context:
    return Context(run_id="", agent="", tenant=tenant, actor=actor, call_id="", idempotency_key="")
