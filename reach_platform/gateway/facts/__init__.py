"""Reading an action's facts, and making writes that share one take turns."""
