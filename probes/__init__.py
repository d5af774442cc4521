"""The registry of probes and actions, and the sandbox that they run in."""
