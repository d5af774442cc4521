"""Rate limits, capacity, the breaker, suspension and the cache."""
