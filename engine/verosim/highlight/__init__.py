"""Snippets with the query's terms highlighted."""
