"""`reach run`: one program, with its requests to probes sent through the gateway."""
