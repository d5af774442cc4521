"""Calls and the audit log."""
