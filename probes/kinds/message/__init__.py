"""The message probe."""
