"""Agent-Reach: the gateway, its doors and its configuration."""
