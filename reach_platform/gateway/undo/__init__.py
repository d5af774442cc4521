"""What is kept to undo a write, whether it can be undone, and whether it has changed since."""
