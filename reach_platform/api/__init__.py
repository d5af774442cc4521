"""The REST door: parse, call the gateway, render."""
