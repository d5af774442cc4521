"""Risk, the third check: networks, time windows and rules."""
