"""Readers and writers for topics, qrels, runs and CIFF, and the compressed and atomic file I/O under them."""
