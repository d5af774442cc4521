"""The MCP door: parse, call the gateway, render."""
