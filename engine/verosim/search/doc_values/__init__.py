"""Stored fields as columns: filters, facets, sorting and priors."""
