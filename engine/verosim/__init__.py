"""Verosim: search by exact query likelihood."""

from verosim.errors import (
    ClosedError,
    ClusterError,
    DocumentNotFoundError,
    InputError,
    MissingExtraError,
    ParameterError,
    QueryError,
    StaleCommitError,
    UnsupportedError,
    VerosimError,
)
from verosim.similarity.models import (
    BM25,
    AbsoluteDiscount,
    Auto,
    Dirichlet,
    JelinekMercer,
    LuceneBM25,
    LuceneDirichlet,
    MaximumLikelihood,
    Model,
    TwoStage,
)
from verosim.version import __version__ as __version__
from verosim_storage.errors import (
    DamagedIndexError,
    IndexExistsError,
    IndexNotFoundError,
    IndexVersionError,
    LockTimeoutError,
    StorageError,
)

# These import numpy or numba.
lazy from verosim.analysis.analyzer import Analyzer
lazy from verosim.highlight.snippets import Snippet
lazy from verosim.index import Index, Snapshot, upgrade_index
lazy from verosim.indexer.bulk_loader import LoadSummary
lazy from verosim.indexer.index_writer import Writer
lazy from verosim.query.nodes import Query
lazy from verosim.schema.fields import BooleanField, DateField, KeywordField, NumberField, TextField
lazy from verosim.search.explanation import Explanation
lazy from verosim.search.results import Hit, Results
lazy from verosim.search.stages.burstiness import Burstiness
lazy from verosim.search.stages.context_rescorer import Context
lazy from verosim.search.stages.rm3 import RM3
lazy from verosim.search.stages.sdm import SDM
lazy from verosim.tools.stats import Stats

__all__ = [
    "BM25", "RM3", "SDM", "AbsoluteDiscount", "Analyzer", "Auto", "BooleanField", "Burstiness", "ClosedError",
    "ClusterError", "Context", "DamagedIndexError", "DateField", "Dirichlet", "DocumentNotFoundError", "Explanation",
    "Hit", "Index", "IndexExistsError", "IndexNotFoundError", "IndexVersionError", "InputError", "JelinekMercer",
    "KeywordField", "LoadSummary", "LockTimeoutError", "LuceneBM25", "LuceneDirichlet", "MaximumLikelihood",
    "MissingExtraError", "Model", "NumberField", "ParameterError", "Query", "QueryError", "Results", "Snapshot",
    "Snippet", "StaleCommitError", "Stats", "StorageError", "TextField", "TwoStage", "UnsupportedError", "VerosimError",
    "Writer", "upgrade_index",
]  # fmt: skip
