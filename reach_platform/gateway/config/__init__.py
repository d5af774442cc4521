"""Every change to configuration and to people."""
