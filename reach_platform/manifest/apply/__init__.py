"""Writing a manifest to the database."""
