"""Point-in-time views of an index: segment readers, the index reader over them, and reopening after a commit."""
