"""The other engines, each in its fastest configuration, with Lucene's 33 stop words and a Porter-family stemmer.

The timings of Lucene, tantivy and bm25s exclude the lookup of external ids. These modules must not import Verosim,
whose import time would count in a peer's timed load.
"""

import re

STOP_WORDS = re.findall(
    r"\w+",
    "a an and are as at be but by for if in into is it no not of on or such that the their then there these they this "
    "to was will with",
)


def strip_operators(query: str) -> str:
    """Remove the characters and upper-case keywords that a query parser would interpret."""
    return re.sub(r"\W+", " ", query).lower()
