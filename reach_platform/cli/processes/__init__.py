"""The server, its worker and its scheduler."""
