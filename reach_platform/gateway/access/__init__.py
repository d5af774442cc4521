"""Assessing a request: the configuration that it is checked against, the checks, and explaining them."""
