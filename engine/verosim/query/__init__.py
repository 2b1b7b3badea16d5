"""The query tree, the parsers that build it, and filters."""
