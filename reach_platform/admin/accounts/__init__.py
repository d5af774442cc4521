"""Agents, keys, people, and what belongs to each person."""
