"""Where a call's values came from: the user's words, a result, a memory, or nowhere."""
