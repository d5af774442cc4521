"""The gateway's actions as tools of agent frameworks. Each module needs its framework, an extra of this package."""
