"""Signing in, with a password or through the company's provider."""
