"""Doc values: a typed column for each field path of a segment, for filters, sorts, facets and priors."""
