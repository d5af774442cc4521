"""The browser probe."""
