"""What the servers run on: threads, ASGI messages, the embedded broker, log lines and the PostgreSQL backend."""
