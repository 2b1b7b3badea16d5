"""tantivy, through tantivy-py.

The index layouts are `lean`, `full`, and the full ones `fields`, `catalog`, `cyrillic` and `chinese`.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from tantivy import (
    FieldType,
    Filter,
    Index,
    Occur,
    Query,
    Schema,
    SchemaBuilder,
    SnippetGenerator,
    TextAnalyzer,
    TextAnalyzerBuilder,
    Tokenizer,
)

from benchmarks.peers import STOP_WORDS, strip_operators
from benchmarks.tasks import Engine, create_engine

TEXT_FIELD, ANALYZER_NAME = "contents", "words"
CATALOG_TEXT_FIELDS = ["title", "text"]


def build_index(corpus: Path, directory: Path, layout: str, thread_count: int) -> None:
    index = Index(_build_schema(layout), path=str(directory))
    index.register_tokenizer(ANALYZER_NAME, _build_analyzer(layout))
    writer = index.writer(heap_size=1_000_000_000, num_threads=thread_count)
    with corpus.open(encoding="utf-8") as file:
        for line in file:
            writer.add_json(line)
    writer.commit()
    writer.wait_merging_threads()


def _build_schema(layout: str) -> Schema:
    builder, keyword_options = SchemaBuilder(), {"stored": True, "tokenizer_name": "raw", "index_option": "basic"}
    builder.add_text_field("id", **keyword_options)
    for field in CATALOG_TEXT_FIELDS if layout == "catalog" else [TEXT_FIELD]:
        index_option = "freq" if layout == "lean" else "position"
        builder.add_text_field(field, stored=layout != "lean", tokenizer_name=ANALYZER_NAME, index_option=index_option)
    if layout == "fields":
        builder.add_integer_field("number", stored=True, indexed=True, fast=True)
        builder.add_text_field("group", **keyword_options)
    elif layout == "catalog":
        for field in ("category", "tags", "tenant"):
            builder.add_text_field(field, fast=True, **keyword_options)
        builder.add_float_field("price", stored=True, indexed=True, fast=True)
        builder.add_date_field("date", stored=True, indexed=True, fast=True)
    return builder.build()


def _build_analyzer(layout: str) -> TextAnalyzer:
    if layout == "chinese":
        return TextAnalyzerBuilder(Tokenizer.ngram(1, 2)).build()
    builder = TextAnalyzerBuilder(Tokenizer.simple()).filter(Filter.lowercase())
    if layout == "cyrillic":
        return builder.filter(Filter.stopword("russian")).filter(Filter.stemmer("russian")).build()
    return builder.filter(Filter.custom_stopword(STOP_WORDS)).filter(Filter.stemmer("english")).build()


class TantivySearcher:
    """Searches an English index. A timed pass includes query parsing, and does not count the matches."""

    def __init__(self, directory: Path, default_fields: list[str] | None = None) -> None:
        self.index, self._default_fields = Index.open(str(directory)), default_fields or [TEXT_FIELD]
        self.index.register_tokenizer(ANALYZER_NAME, _build_analyzer("full"))
        self.index.config_reader("manual")
        self.searcher, self.schema = self.index.searcher(), self.index.schema

    def parse_query(self, text: str, **options: Any) -> Query:
        return self.index.parse_query(text, self._default_fields, **options)

    def search(self, query: Query, k: int = 10, count: bool = False, **options: Any) -> list[Any]:
        return self.searcher.search(query, k, count=count, **options).hits

    def search_filtered(self, text: str, condition: Query, k: int = 10) -> list[Any]:
        clauses = [(Occur.Must, self.parse_query(text)), (Occur.Must, Query.const_score_query(condition, 0))]
        return self.search(Query.boolean_query(clauses), k)

    def create_plain_engine(self, k: int) -> Engine:
        return _create_plain_text_engine(lambda text: self.search(self.parse_query(text), k))

    def create_syntax_engine(self, k: int) -> Engine:
        return create_engine(lambda text: self.search(self.parse_query(text), k))

    def create_filter_engine(self, k: int, upper_bound: int, use_inverted_index: bool) -> Engine:
        """Create an engine that filters on `number < upper_bound`, with postings or with the fast field."""
        condition = Query.range_query(
            self.schema, "number", FieldType.Integer, 0, upper_bound - 1, use_inverted_index=use_inverted_index
        )
        return _create_plain_text_engine(lambda text: self.search_filtered(text, condition, k))

    def create_document_engine(self, k: int) -> Engine:
        return _create_plain_text_engine(
            lambda text: [self.searcher.doc(address).to_dict() for _, address in self.search(self.parse_query(text), k)]
        )

    def create_snippet_engine(self, k: int, snippet_size: int) -> Engine:
        def search_with_snippets(text: str) -> list[str]:
            query = self.parse_query(text)
            generator = SnippetGenerator.create(self.searcher, query, self.schema, TEXT_FIELD)
            generator.set_max_num_chars(snippet_size)
            hits = self.search(query, k)
            return [generator.snippet_from_doc(self.searcher.doc(address)).to_html() for _, address in hits]

        return _create_plain_text_engine(search_with_snippets)


def _create_plain_text_engine(search: Callable[[str], list[Any]]) -> Engine:
    """Create an engine that strips the operators from its queries before the timed pass."""
    return lambda queries: create_engine(search)(list(map(strip_operators, queries)))
