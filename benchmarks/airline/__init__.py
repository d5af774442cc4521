"""An airline's written policy as rules, tried on recorded conversations."""
