"""The checks on a call, and explaining them."""
