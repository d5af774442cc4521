"""Whether the numbers and dates in a call came from somewhere. It needs no model."""
