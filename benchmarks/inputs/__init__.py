"""The benchmarks' corpora and queries."""
