"""Retrieval evaluation: measures, significance tests, parameter tuning and benchmarks."""
