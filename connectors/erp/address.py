"""How an agent reaches the ERP."""

from connectors.erp import settings
from onceward.catalog import MCPServer


def _built_in() -> object:
    from connectors.erp.server import server  # Imported late, so that read-only commands start quickly.

    return server


erp = MCPServer(
    "erp",
    _built_in,
    url=f"${{{settings.URL}:-}}",
    headers={"Authorization": f"Bearer ${{{settings.TOKEN}}}"},
    trusted=True,
)
"""The server at the URL if one is set, and otherwise this package's own, in the agent's process."""
