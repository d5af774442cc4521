"""Sending a call, and its snapshots, to the sandbox."""
