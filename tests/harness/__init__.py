"""Real servers and clients for the tests. Everything listens on loopback."""
