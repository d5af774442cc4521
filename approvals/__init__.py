"""A request for human review. It knows a digest and who may review, not what a call is."""
