"""From a person's words to a call: recall, extraction and memory."""
