"""Several calls in order, with one decision, that either finish or are put back."""
