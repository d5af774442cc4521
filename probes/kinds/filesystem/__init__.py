"""The filesystem probe."""
