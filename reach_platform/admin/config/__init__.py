"""Probes, actions, policies and alerts."""
