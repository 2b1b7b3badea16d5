"""Containers, the index directory and the write lock. Independent of text and ranking."""
