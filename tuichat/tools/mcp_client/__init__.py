"""The tools of MCP servers, as ordinary tools. The SDK loads when the first server starts."""

from tuichat.tools.mcp_client.tools import mcp

__all__ = ["mcp"]
