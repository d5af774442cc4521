"""What a model may see of a result: `keep`, `mask` and `detect`."""
