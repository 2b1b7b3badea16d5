"""Benchmarks against Lucene, PISA, tantivy and bm25s, for Linux. docs/performance.md has the method and the commands.

Each `test_*.py` measures one section and also runs alone. A test records measurements and never fails for being slow;
`benchmarks.report` checks them against `floors.toml`.
"""
