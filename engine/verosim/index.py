"""The public facade: `Index`, `Snapshot`, and the read methods that they share."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import batched, chain
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO, Self, Unpack

from verosim.analysis.analyzer import Analyzer
from verosim.analysis.tokenizer import Token, list_tokens
from verosim.arrays import F64
from verosim.distributed.connect import ClusterOption, connect_cluster
from verosim.errors import ClosedError, ParameterError
from verosim.indexer.config import DuplicatePolicy, MemoryBudget, validate_duplicate_policy
from verosim.query.filters import AllOf, Filter, HasId, NoneOf
from verosim.query.parsers.plain import QueryInput
from verosim.reader.index_reader import IndexReader
from verosim.reader.reader_manager import ReaderManager
from verosim.reader.shards import LocalShard
from verosim.schema.evolution import apply_declarations
from verosim.schema.fields import Field, validate_schema
from verosim.schema.settings import Settings, validate_id
from verosim.search.explanation import Explanation
from verosim.search.index_searcher import IndexSearcher, get_batch_size
from verosim.search.options import ScoringOptions, SearchOptions, create_request
from verosim.search.results import Results
from verosim.search.stages.rm3 import create_similarity_query
from verosim.similarity.models import Background, TwoStage
from verosim.specs import validate_integer
from verosim_storage.directory import Directory, Manifest
from verosim_storage.errors import IndexExistsError, OutdatedFormatError, StorageError
lazy from verosim.distributed.connection import Cluster
lazy from verosim.distributed.loading import get_task_budget, load_on_cluster
lazy from verosim.distributed.shards import ClusterShards, check_shards
lazy from verosim.indexer.bulk_loader import (
    FileOptions,
    LoadRequest,
    LoadSummary,
    ProgressCallback,
    load_locally,
    run_load,
)
lazy from verosim.indexer.index_writer import Writer
lazy from verosim.indexer.merge_scheduler import MergeScheduler, ScheduledTransaction, get_merge_scheduler
lazy from verosim.indexer.transaction import Transaction
lazy from verosim.ingest import ReadOptions
lazy from verosim.migration.read_only import ConvertingReaderManager, is_writable
lazy from verosim.migration.upgrade import upgrade_directory
lazy from verosim.tools import backup, ciff_export, ciff_import, estimation, export, vocabulary
lazy from verosim.tools.check_index import check_index
lazy from verosim.tools.file_origins import track_file_origins
lazy from verosim.tools.stats import Stats, compute_stats

DEFAULT_MEMORY = "1GB"
DEFAULT_TIMEOUT = 60.0

type PathArgument = str | PathLike[str]


class Searchable:
    """The read methods of `Index` and `Snapshot`."""

    _searcher: IndexSearcher | None

    def _get_searcher(self) -> IndexSearcher:
        raise NotImplementedError

    def search(self, query: QueryInput, k: int = 10, **options: Unpack[SearchOptions]) -> Results:
        """Return the top `k` documents for text, a list of tokens, or a mapping from words to weights."""
        searcher = self._get_searcher()
        return Results(searcher.search((query,), create_request(k, options, searcher.settings))[0])

    def search_many(
        self, queries: Iterable[QueryInput], k: int = 10, *, threads: int = 1, **options: Unpack[SearchOptions]
    ) -> list[Results]:
        """Run `search` for each query, all on one commit."""
        if isinstance(queries, str | Mapping) or not isinstance(queries, Iterable):
            raise ParameterError(f"search_many takes a list of queries, got one {type(queries).__name__}")
        searcher, threads = self._get_searcher(), validate_integer("threads", threads, 1, 1024)
        request = create_request(k, options, searcher.settings)
        queries, batch_size = list(queries), get_batch_size(request)

        def search_batch(batch: Sequence[QueryInput]) -> list[Results]:
            rankings = searcher.search(batch, request)
            for ranking in rankings if threads > 1 else ():
                ranking.top_docs.get_ids()  # This needs the GIL, which is free while other threads are in kernels.
            return list(map(Results, rankings))

        if searcher.shards.is_distributed:  # One batch, so that the number of round trips is constant.
            return search_batch(queries)
        if threads == 1:
            return list(chain.from_iterable(map(search_batch, batched(queries, batch_size, strict=False))))
        batches = batched(queries, min(batch_size, len(queries) // (8 * threads) + 1), strict=False)
        with ThreadPoolExecutor(threads, "verosim-search") as executor:
            return list(chain.from_iterable(executor.map(search_batch, batches)))

    def more_like_this(self, id: str, k: int = 10, *, terms: int = 25, **options: Unpack[SearchOptions]) -> Results:
        """Return the top other documents for the terms that most distinguish this one from the collection."""
        searcher, id = self._get_searcher(), validate_id(id)
        request = create_request(k, options, searcher.settings)
        where = AllOf((NoneOf((HasId((id,)),)), *filter(None, [request.where])))
        return Results(
            searcher.search([create_similarity_query(searcher, id, terms)], request._replace(where=where))[0]
        )

    def score(self, query: QueryInput, ids: Iterable[str], **options: Unpack[ScoringOptions]) -> F64:
        """Return the scores of the given documents, in order, whether or not they contain a query term."""
        if isinstance(ids, str) or not isinstance(ids, Iterable):
            raise ParameterError(f"score takes a list of ids, got {ids!r:.80}")
        return self._prepare_scoring(query, options)._score_documents(list(map(validate_id, ids)))

    def explain(self, query: QueryInput, id: str, **options: Unpack[ScoringOptions]) -> Explanation:
        """Return each term's contribution to a document's score."""
        return self._prepare_scoring(query, options)._explain_document(validate_id(id))

    def _prepare_scoring(self, query: QueryInput, options: ScoringOptions) -> Results:
        searcher = self._get_searcher()
        return Results(searcher.prepare_scoring(query, create_request(1, options, searcher.settings)))

    def get(self, id: str) -> dict[str, Any] | None:
        """Return the document as it was added, or None if the id does not exist."""
        return self._get_searcher().fetch_documents([validate_id(id)])[0]

    def __contains__(self, id: object) -> bool:
        return any(ids[0] >= 0 for ids in self._get_searcher().shards.map(IndexReader.find_doc_ids, [validate_id(id)]))

    def __len__(self) -> int:
        return self._get_searcher().collection.doc_count

    def __bool__(self) -> bool:
        return True

    @property
    def settings(self) -> Settings:
        """The settings that the index was created with, and its current schema."""
        return self._get_searcher().settings

    @property
    def schema(self) -> Mapping[str, Field]:
        """The declared fields by dotted path, as `Index.create` and `update_schema` take them."""
        return self.settings.fields

    def analyze(self, text: str, *, field: str | None = None) -> list[Token]:
        """Return the tokens that the analyzer of the index, or of `field`, produces for `text`."""
        if not isinstance(text, str):
            raise ParameterError(f"text must be a string, got {text!r:.80}")
        return list_tokens(self.settings.resolve_analyzer(field), text)

    def fields(self) -> list[str]:
        """Return the names of the documents' top-level fields."""
        return sorted(self._get_searcher().validator.list_field_names())

    def term_statistics(
        self, word: str, *, analyze: bool = True, field: str | None = None
    ) -> vocabulary.TermStatistics:
        """Return a word's document and collection frequency. With `analyze=False`, `word` is a term already."""
        return vocabulary.get_term_statistics(self._get_searcher(), word, analyze, field)

    def terms(
        self, prefix: str = "", *, order: vocabulary.Order = "term", limit: int | None = None
    ) -> list[vocabulary.TermStatistics]:
        """Return the terms that start with `prefix`, in code point order or by descending `df` or `cf`."""
        return vocabulary.list_terms(self._get_searcher(), prefix, order, limit)

    def postings(
        self, word: str, *, positions: bool = False, analyze: bool = True, field: str | None = None
    ) -> list[vocabulary.Posting]:
        """Return the live documents that contain a word, in `field` or in any field, in id order."""
        return vocabulary.list_postings(self._get_searcher(), word, analyze, positions, field)

    def term_vector(self, id: str) -> dict[str, int]:
        """Return a document's terms, in code point order, with their frequencies."""
        return vocabulary.get_term_vector(self._get_searcher(), validate_id(id))

    def estimate_mu(self, *, background: Background = "collection") -> float:
        """Return the μ that maximizes the collection's leave-one-out likelihood."""
        return estimation.estimate_mu(self._get_searcher(), background)

    def estimate_two_stage(
        self, query: QueryInput, mu: float, *, background: Background = "collection", iterations: int = 10
    ) -> TwoStage:
        """Return the two-stage model whose weight λ is fitted to a plain query by EM."""
        return estimation.estimate_two_stage(
            self._get_searcher(), query, TwoStage(mu, background=background), iterations
        )

    def stats(self) -> Stats:
        return compute_stats(self._get_searcher().commit)

    def backup(self, path: PathArgument) -> None:
        """Copy one commit to a new or empty directory, and verify the copy. Writers are not blocked."""
        backup.create_backup(self._get_searcher().commit, Path(path).absolute())

    def export(self, target: PathArgument | BinaryIO) -> int:
        """Write the documents as JSON Lines to a new file or a binary stream, and return their count."""
        return export.export_documents(self._get_searcher().commit, target)

    def export_ciff(self, path: PathArgument) -> int:
        """Write the live documents' postings to a new CIFF file, and return the document count."""
        return ciff_export.export_ciff(self._get_searcher().commit, Path(path))

    def close(self) -> None:
        """Release the files. Results that were already returned stay readable."""
        self._searcher = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Snapshot(Searchable):
    """One commit of an index, which later commits do not change."""

    def __init__(self, searcher: IndexSearcher) -> None:
        self._searcher = searcher

    def _get_searcher(self) -> IndexSearcher:
        if (searcher := self._searcher) is None:
            raise ClosedError("the snapshot is closed")
        searcher.commit.reader.check_file_sizes()
        return searcher


class Index(Searchable):
    """Use `create` or `open` to get one. Every call sees the latest commit, from any thread or process."""

    def __init__(self, path: PathArgument, cluster: Cluster | None = None) -> None:
        self.path, self._cluster, self._searcher = _resolve_index_directory(path), cluster, None
        self._scheduler: MergeScheduler | None = None
        self._manager: ReaderManager | None = ReaderManager(Directory(self.path))
        try:
            self._manager.get_latest_commit()
        except OutdatedFormatError:
            self._open_outdated_index()
        if self.settings.needs_reindexing:  # In a read-only directory this fails, and the analyzer logs a warning.
            with (
                suppress(StorageError),
                closing(self._begin_transaction(MemoryBudget.parse(DEFAULT_MEMORY, None))) as transaction,
            ):
                transaction.commit()

    def _open_outdated_index(self) -> None:
        directory, budget = Directory(self.path), MemoryBudget.parse(DEFAULT_MEMORY, None)
        if is_writable(directory):
            upgrade_directory(directory, budget, DEFAULT_TIMEOUT)
        else:
            self._manager = ConvertingReaderManager(directory, budget)

    @classmethod
    def create(
        cls,
        path: PathArgument,
        analyzer: str | Analyzer = "english",
        *,
        text_fields: Sequence[str] | None = None,
        fields: Mapping[str, Field] | None = None,
        lean: bool = False,
        shards: int = 1,
        exist_ok: bool = False,
        cluster: ClusterOption = None,
        workers: int | None = None,
    ) -> Self:
        """Create an empty index in a new or empty directory. `cluster` and `workers` are as in `open`.

        `fields` declares types by dotted path. Its text fields are searched, after any that `text_fields` lists.
        With `exist_ok`, an existing index is opened if it has these settings.
        """
        analyzer = analyzer if isinstance(analyzer, Analyzer) else Analyzer(analyzer)
        if text_fields is not None and not isinstance(text_fields, list | tuple):
            raise ParameterError(f"text_fields must be a list of names, got {text_fields!r}")
        arguments: dict[str, Any] = {
            "analyzer": analyzer,
            "text_fields": None if text_fields is None else tuple(text_fields),
            "lean": bool(lean),
            "shards": shards,
            "fields": validate_schema({} if fields is None else fields),
        }
        settings = Settings(**arguments).with_installed_versions()
        settings.load_stemmers()
        directory = Directory(_resolve_index_directory(path))
        with ExitStack() as on_failure:
            connection = connect_cluster(cluster, workers, on_failure)
            try:
                directory.create_index(Manifest(0, settings.to_json()))
            except IndexExistsError:
                if not exist_ok or directory.get_commit_token() is None:
                    raise
                index = cls(path, connection)
                index.settings.require_same_values(**arguments)
            else:
                index = cls(path, connection)
            on_failure.pop_all()
        return index

    @classmethod
    def open(cls, path: PathArgument, *, cluster: ClusterOption = None, workers: int | None = None) -> Self:
        """Open an index, which stores its own settings. An index of an earlier format is upgraded first.

        With `cluster`, Dask workers load and search it. "local" starts `workers` of them, which run until `close`.
        """
        index = cls(path)  # First, so that an invalid path does not wait for workers to start.
        index._cluster, index._searcher = connect_cluster(cluster, workers), None
        return index

    def _get_manager(self) -> ReaderManager:
        if (manager := self._manager) is None:
            raise ClosedError(f"the index at {self.path} is closed")
        return manager

    def _get_searcher(self) -> IndexSearcher:
        commit, searcher = (self._manager or self._get_manager()).get_latest_commit(), self._searcher
        if searcher is None or searcher.commit is not commit:
            cluster = self._cluster if commit.directory.path == self.path else None  # Workers lack a temporary copy.
            shards = ClusterShards(cluster, commit) if cluster else LocalShard(commit.reader)
            searcher = self._searcher = IndexSearcher(commit, shards)
        return searcher

    def snapshot(self) -> Snapshot:
        """Pin the latest commit, for paging or for several calls that must see the same documents."""
        return Snapshot(self._get_searcher())

    def _begin_transaction(self, budget: MemoryBudget, timeout: float = DEFAULT_TIMEOUT) -> Transaction:
        _validate_timeout(timeout)
        self._get_manager().check_writable()
        self._searcher = None  # It would keep the files that the transaction deletes on disk until the next search.
        scheduler = self._scheduler = get_merge_scheduler(self.path)
        return ScheduledTransaction(scheduler, self._get_manager(), budget, timeout)

    def writer(
        self,
        *,
        on_duplicate: DuplicatePolicy = "replace",
        timeout: float = DEFAULT_TIMEOUT,
        memory: int | str = DEFAULT_MEMORY,
        threads: int | None = None,
    ) -> Writer:
        """Start a transaction, waiting up to `timeout` seconds for another writer to finish."""
        return Writer(partial(self._begin_transaction, MemoryBudget.parse(memory, threads), timeout), on_duplicate)

    def delete(self, ids: str | Iterable[str] | None = None, *, where: Mapping[str, Any] | Filter | None = None) -> int:
        """Delete by id or by filter in a separate commit, and return the number of deleted documents."""
        with self.writer() as writer:
            return writer.delete(ids, where=where)

    def load(
        self,
        *sources: PathArgument | Sequence[PathArgument],
        on_duplicate: DuplicatePolicy | None = None,
        file_id_prefix: str = "",
        resume: bool = False,
        reject_file: PathArgument | None = None,
        progress: ProgressCallback | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        memory: int | str = DEFAULT_MEMORY,
        threads: int | None = None,
        cluster: ClusterOption = None,
        workers: int | None = None,
        **options: Unpack[FileOptions],
    ) -> LoadSummary:
        """Load files, directories, globs, `-` or `irds:` ids in one commit.

        `on_duplicate=None` replaces, but rejects a text, Markdown or HTML file whose id belongs to a different file.
        On a cluster, the index's own or `cluster`, `memory` is per worker.
        """
        if unknown := options.keys() - FileOptions.__optional_keys__:
            is_setting = min(unknown) in ("text_fields", "fields", "analyzer", "lean", "shards")
            hint = "; pass it to Index.create" if is_setting else ""
            raise ParameterError(f"load has no option {min(unknown)!r}{hint}")
        paths: list[Any] = [path for item in sources for path in (item if isinstance(item, list | tuple) else [item])]
        budget = MemoryBudget.parse(memory, threads)
        wrap_loader = partial(track_file_origins, allow_replacement=on_duplicate is not None)
        with ExitStack() as stack:
            connection = connect_cluster(cluster, workers, stack) or self._cluster
            connection = connection if connection and connection.is_open else None
            budget = get_task_budget(connection, memory, threads) if connection else budget
            transaction = stack.enter_context(closing(self._begin_transaction(budget, timeout)))
            read_options = transaction.settings.create_options(
                ReadOptions, batch_bytes=budget.batch_bytes, file_id_prefix=file_id_prefix, **options
            )
            policy = validate_duplicate_policy("replace" if on_duplicate is None else on_duplicate)
            request = LoadRequest(
                paths,
                read_options,
                policy,
                resume,
                None if reject_file is None else Path(reject_file).absolute(),
                progress,
            )
            if connection:
                return load_on_cluster(connection, wrap_loader, transaction, request)
            return run_load(transaction, request, wrap_loader(load_locally))

    def import_ciff(
        self,
        source: PathArgument,
        *,
        on_duplicate: DuplicatePolicy = "replace",
        timeout: float = DEFAULT_TIMEOUT,
        memory: int | str = DEFAULT_MEMORY,
        threads: int | None = None,
    ) -> int:
        """Add a CIFF file's documents to a lean index in one commit, and return the file's document count.

        Terms are not analyzed, so the index needs the analyzer that produced them.
        """
        with closing(self._begin_transaction(MemoryBudget.parse(memory, threads), timeout)) as transaction:
            return ciff_import.import_ciff(transaction, source, validate_duplicate_policy(on_duplicate))

    def update_schema(
        self,
        fields: Mapping[str, Field],
        *,
        timeout: float = DEFAULT_TIMEOUT,
        memory: int | str = DEFAULT_MEMORY,
        threads: int | None = None,
    ) -> None:
        """Add or change declarations in one commit. Unless only weights change, the stored documents are re-indexed."""
        declarations = validate_schema(fields)
        with closing(self._begin_transaction(MemoryBudget.parse(memory, threads), timeout)) as transaction:
            indexed_fields = {name for segment in transaction.segments for name in segment.core.info.fields}
            transaction.update_settings(apply_declarations(transaction.settings, declarations, indexed_fields))

    def compact(
        self, *, timeout: float = DEFAULT_TIMEOUT, memory: int | str = DEFAULT_MEMORY, threads: int | None = None
    ) -> None:
        """Reclaim the space of deleted documents and of any interrupted load, and merge small segments."""
        with closing(self._begin_transaction(MemoryBudget.parse(memory, threads), timeout)) as transaction:
            transaction.force_merge()
            transaction.commit(before_manifest=transaction.delete_checkpoint)

    def check(self) -> None:
        """Verify every checksum and invariant. Raises `DamagedIndexError` with the name of the file."""
        directory = self._get_manager().directory
        if self._cluster and self._cluster.is_open and directory.path == self.path:
            return check_shards(self._cluster, self.path, self.settings.shards)
        return check_index(directory)

    def close(self) -> None:
        """Finish the background merges, and release the files. Results that were already returned stay readable."""
        scheduler, self._scheduler = self._scheduler, None
        self._searcher = self._manager = None
        try:
            if scheduler:
                scheduler.finish_merges()
        finally:
            if self._cluster:
                self._cluster.close()

    def __exit__(self, *exception_info: object) -> None:
        if self._scheduler and KeyboardInterrupt in exception_info:
            self._scheduler.cancel_merges()
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        self._get_manager()  # Raises if the index is closed.
        return partial(Index.open, cluster=self._cluster.address) if self._cluster else type(self).open, (self.path,)

    def __repr__(self) -> str:
        return f"<Index {str(self.path)!r}{', closed' * (self._manager is None)}>"


def upgrade_index(
    path: PathArgument,
    *,
    progress: ProgressCallback | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    memory: int | str = DEFAULT_MEMORY,
    threads: int | None = None,
) -> bool:
    """Convert an index to the current format in one atomic commit. Return False if it already has that format."""
    _validate_timeout(timeout)
    directory = Directory(_resolve_index_directory(path))
    return upgrade_directory(directory, MemoryBudget.parse(memory, threads), timeout, progress)


def _validate_timeout(timeout: float) -> None:
    if not (isinstance(timeout, Real) and timeout >= 0):
        raise ParameterError(f"timeout must be a number of seconds, got {timeout!r}")


def _resolve_index_directory(path: object) -> Path:
    if not isinstance(path, str | PathLike) or not str(path) or "\0" in str(path):
        raise ParameterError(f"path must be a non-empty str or PathLike without NUL characters, got {path!r}")
    return Path(path).expanduser().absolute()
