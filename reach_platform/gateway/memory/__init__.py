"""A session's notes, and a person's long-term memory."""
