"""Parses a request's inputs in its syntax."""

from collections.abc import Sequence
from typing import NamedTuple, cast

from verosim.errors import QueryError
from verosim.query.nodes import Query
from verosim.query.parsers.field_analysis import align_text, find_analyzers_without_terms, parse_plain_by_field
from verosim.query.parsers.indri import parse_indri
from verosim.query.parsers.plain import QueryInput, analyze_query_texts, parse_plain, validate_query
from verosim.query.parsers.simple import parse_simple, parse_simple_by_field, split_field_words
from verosim.search.index_searcher import MAX_FIELD_TEXT_LENGTH, IndexSearcher, ParsedQuery

SYNTAXES = ("plain", "simple", "indri")


class SyntaxParser(NamedTuple):
    syntax: str
    needs_terms: bool
    """Whether a rewriter uses `ParsedQuery.terms`."""

    def split_field_words(self, searcher: IndexSearcher, value: QueryInput) -> tuple[str, str] | None:
        is_candidate = self.syntax == "simple" and type(value) is str and len(value) <= MAX_FIELD_TEXT_LENGTH
        return split_field_words(cast(str, value), searcher.text_fields) if is_candidate else None

    def parse(self, searcher: IndexSearcher, inputs: Sequence[QueryInput]) -> list[ParsedQuery]:
        if searcher.settings.has_several_analyzers:
            return [self._parse_by_field(searcher, value) for value in inputs]
        analyzer, results = searcher.settings.query_analyzer, []
        texts = [text for text in inputs if isinstance(text, str)] if self.syntax == "simple" else []
        simple_queries = iter(
            parse_simple(texts, analyzer, searcher.text_fields, not searcher.settings.lean) if texts else ()
        )
        for value in inputs:
            plain_text = None
            if isinstance(value, Query):
                query = validate_query(value)
            elif self.syntax == "plain":
                query = parse_plain(value, analyzer)
                if self.needs_terms and isinstance(value, (str, list, tuple)):
                    plain_text = value if isinstance(value, str) else "\0".join([*value, ""])
            elif not isinstance(value, str):
                raise self._create_type_error(value)
            elif self.syntax == "indri":
                query = parse_indri(value, analyzer, searcher.text_fields)
            else:  # A preset treats search-box input without operators as plain text.
                query = next(simple_queries)
                plain_text = value if self.needs_terms and query == parse_plain(value, analyzer) else None
            terms = None if plain_text is None else analyze_query_texts(analyzer, [plain_text])[0]
            results.append(ParsedQuery(query, terms if terms and any(terms) else None))
        return results

    def _parse_by_field(self, searcher: IndexSearcher, value: QueryInput) -> ParsedQuery:
        analyzers, fields = searcher.settings.field_analyzers, searcher.text_fields
        if isinstance(value, Query):
            return ParsedQuery(validate_query(value))
        if self.syntax == "plain":
            query = parse_plain_by_field(value, analyzers)
        elif not isinstance(value, str):
            raise self._create_type_error(value)
        elif self.syntax == "indri":
            return ParsedQuery(parse_indri(value, searcher.settings.analyzer, fields, analyzers))
        else:
            query = parse_simple_by_field(value, analyzers, fields)
            if not (self.needs_terms and query == parse_plain_by_field(value, analyzers)):
                return ParsedQuery(query)
        if not (self.needs_terms and isinstance(value, (str, list, tuple))):
            return ParsedQuery(query)
        text = value if isinstance(value, str) else "\0".join([*value, ""])
        return ParsedQuery(query, align_text(text, analyzers, find_analyzers_without_terms(analyzers, [text])))

    def _create_type_error(self, value: object) -> QueryError:
        return QueryError(f"a query in the {self.syntax} syntax must be a string, got {value!r:.80}")
