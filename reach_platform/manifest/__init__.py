"""From reach.yaml to the database."""
