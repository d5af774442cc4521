"""The append-only record: hash chain, snapshots, redaction and verification."""
