"""Background work: running queued calls, recovery, notifications and retention."""
