"""A small MCP server, which the host starts when a script first needs it."""

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

TERMS = {
    "backfill": "Running a pipeline over rows from before it existed.",
    "dead letter": "A row that kept failing, set aside with its error.",
    "idempotent": "Safe to repeat: doing it twice has the effect of doing it once.",
    "watermark": "The newest row that a pipeline has finished with.",
}
server = MCPServer("glossary", log_level="WARNING")


@server.tool()
def define(term: str) -> str:
    """Explain a term of data engineering."""
    if term.lower() not in TERMS:
        raise ToolError(f"the glossary has {', '.join(TERMS)}")
    return TERMS[term.lower()]


@server.tool()
def terms() -> list[str]:
    """List the terms that the glossary has."""
    return list(TERMS)


if __name__ == "__main__":
    server.run()
