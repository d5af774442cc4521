"""The life of a call, and how an agent reads calls and tools."""
