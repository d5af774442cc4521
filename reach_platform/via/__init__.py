"""The door for programs that speak a target's own API: `/via/PROBE/PATH`."""
