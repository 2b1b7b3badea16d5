"""Matches the features of a query: their doc ids, frequencies and positions."""
