"""One parser for each query syntax."""
