"""Django's PostgreSQL backend, with prepared statements and a cheaper check of pooled connections."""
