"""Base classes, forms and fields that the pages share."""
