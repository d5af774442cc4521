"""Backups, moving to PostgreSQL, and checking the keys."""
