"""Health checks, scores, latency and metrics."""
