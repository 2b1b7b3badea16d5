"""Text analysis, identical for documents and queries: tokenization, then normalization, stop words and stemming."""
