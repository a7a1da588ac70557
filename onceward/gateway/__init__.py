"""The MCP front: an app's open tools, served on stdio and on streamable HTTP."""
