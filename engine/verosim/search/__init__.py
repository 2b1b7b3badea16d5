"""Executes queries: `IndexSearcher` rewrites them, the planner selects scorers, and collectors gather hits."""
