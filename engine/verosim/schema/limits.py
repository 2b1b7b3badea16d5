"""The limits on input, set well above the values in real collections, and the errors for violating them."""

MAX_DOCUMENT_BYTES = 256 << 20
MAX_ID_BYTES = 4000
MAX_NESTING_DEPTH = 100
MAX_BATCH_DOCUMENTS = 32_768
MAX_COLUMNS = 64
MAX_COLUMN_BYTES = 256
"""A field whose mean JSON size per document exceeds this gets no column."""
MIN_COLUMN_DOCUMENTS = 64
"""A smaller batch counts as this many documents in that mean."""

TOO_LARGE = f"the record is larger than the limit of {MAX_DOCUMENT_BYTES >> 20} MiB"
TOO_DEEP = f"the record is nested more than {MAX_NESTING_DEPTH} levels deep"
LONE_SURROGATE = "a string contains a lone surrogate, which is not valid Unicode"
