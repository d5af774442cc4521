"""Users, departments, agents, keys and sessions."""
