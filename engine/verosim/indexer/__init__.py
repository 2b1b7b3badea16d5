"""Writing: transactions, flushing documents to segments, and merging segments."""
