"""How an agent reaches the warehouse."""

from connectors.warehouse import settings
from onceward.catalog import MCPServer


def _built_in() -> object:
    from connectors.warehouse.server import server  # Imported late, to keep a cold start quick.

    return server


warehouse = MCPServer(
    "warehouse",
    _built_in,
    url=f"${{{settings.URL}:-}}",
    headers={"Authorization": f"Bearer ${{{settings.TOKEN}}}"},
    trusted=True,
)
"""The server at the URL if one is set, and otherwise this package's own, in the agent's process."""
