"""The one pipeline that every door goes through."""
