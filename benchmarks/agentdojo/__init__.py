"""AgentDojo's planted instructions, through a real gateway."""
