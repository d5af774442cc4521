"""The small query layer of the path that every call takes."""
