"""Validating entries, alone and against each other. The admin's forms use it too."""
