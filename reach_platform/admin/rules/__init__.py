"""Policies, and their rules as sentences that can be built, tried on history and watched."""
