"""Approvals: what they bind, previews, edits and votes."""
