"""Questions and changes that a model gives as JSON. Every identifier is one that the database reported."""
