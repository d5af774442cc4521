"""Sample systems and people for `reach demo`."""
