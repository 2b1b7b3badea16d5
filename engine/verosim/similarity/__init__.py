"""Ranking models, the scoring arithmetic that they share, and their per-block bounds."""
