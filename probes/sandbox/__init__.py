"""The child processes that probes run in. No Django here: a child has no database and no platform keys."""
