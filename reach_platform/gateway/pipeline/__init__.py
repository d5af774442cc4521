"""The one path of a call. Read `run.py` first."""
