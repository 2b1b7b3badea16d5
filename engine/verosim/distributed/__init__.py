"""Loading and searching on Dask workers that share the index directory."""
