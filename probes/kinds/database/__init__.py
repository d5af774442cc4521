"""The database probe. A model never supplies SQL."""
