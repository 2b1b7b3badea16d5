"""The simple (search box) syntax. Input that does not parse is plain text.

Operators decide which documents match. The score is that of the words under an even number of negations.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from verosim.analysis.analyzer import Analyzer
from verosim.errors import QueryError
from verosim.query.nodes import (
    MAX_DEPTH,
    UNLIMITED,
    Boolean,
    Feature,
    InField,
    Node,
    Ordered,
    Query,
    Term,
    Unordered,
    compute_gaps,
    create_field_mixture,
    create_sum,
    validate_weight,
)
from verosim.query.parsers.field_analysis import FieldAnalyzers, align_text, list_word_clauses
from verosim.query.parsers.plain import (
    analyze_query_texts,
    analyze_with_stop_words,
    check_query_size,
    searches_stop_words,
    tokenize_query,
)
from verosim.query.parsers.wildcards import TermSequence, parse_fuzzy_word, parse_prefix_word

MAX_WILDCARDS = 1000
SHOULD, MUST, FILTER, NEGATION = range(4)
"""How a clause occurs in its group. FILTER is required like MUST, but does not make the SHOULD clauses optional.
NEGATION starts with NOT, and becomes SHOULD or FILTER once the adjacent operators are known."""
TOKEN = re.compile(
    r"""(?: (?P<close>\)) | (?P<sign>[+-])? (?:(?P<field>[\w.-]{1,64}+):)?
            (?: (?P<open>\() | ["“„](?P<phrase>[^"“”„]*+)["”“](?:~(?P<slop>[0-9]++))?
              | (?P<word>[^\s()"“”„][^\s()"“”„^~*]*+ (?:[\^~*][^\s()"“”„^~*]*+)*?) (?P<mark>\*|~[0-9]?)? )
        ) (?(open)|(?:\^(?P<boost>[0-9]++(?:\.[0-9]++)?|\.[0-9]++))?) (?(word)(?![^\s()"“”„]))""",
    re.VERBOSE,
)

FIELD_WORDS = re.compile(r"(\w{1,64}+):(?:(\w++)|\(((?:(?!AND|OR|NOT)\w++| )++)\))")
"""A query that is only words in one field, without any operator."""

type WeightedFeatures = list[tuple[Node, float]]


class Clause(msgspec.Struct):
    occur: int
    matcher: Node
    """The documents for which the clause is true, after applying its `-` or NOT."""
    scored: WeightedFeatures
    negated: WeightedFeatures = []
    """The features under an odd number of negations, which one more negation would score."""


def parse_simple(
    texts: Sequence[str], analyzer: Analyzer, fields: Mapping[str, str], has_positions: bool
) -> list[Query]:
    """Parse `texts` with one analyzer call. `fields` maps lower-case names to the names of the searched fields."""
    parsers = [_SimpleParser(text, analyzer, fields, has_positions) for text in texts]
    token_texts = [text for parser in parsers for text in parser.texts]
    terms = iter(analyze_query_texts(analyzer, token_texts, len(texts) or 1))
    return [_create_query(parser.parse(list(islice(terms, len(parser.texts))))) for parser in parsers]


def parse_simple_by_field(text: str, analyzers: FieldAnalyzers, fields: Mapping[str, str]) -> Query:
    """Parse `text` for an index whose fields have different analyzers."""
    parser = _PerFieldSimpleParser(text, next(iter(analyzers.values())), fields, has_positions=True)
    return _create_query(parser.parse_by_field(analyzers))


def split_field_words(text: str, fields: Mapping[str, str]) -> tuple[str, str] | None:
    """If `text` is only plain words in one searched field, return the field and the words."""
    match = FIELD_WORDS.fullmatch(text)
    field = match and fields.get(match[1].lower())
    return (field, match[2] or match[3]) if match and field else None


def _has_scored_features(clauses: list[Clause]) -> bool:
    return any(map(attrgetter("scored"), clauses))


def _create_query(clauses: list[Clause]) -> Query:
    constraint, scored = _combine_matchers(clauses), [pair for clause in clauses for pair in clause.scored]
    # A single group, as in `a AND b`, is the whole query, and its constraints apply under `rank_all` too.
    while not constraint.must and len(constraint.should) == 1 and isinstance(inner := constraint.should[0], Boolean):
        constraint = Boolean(inner.must, inner.should, inner.must_not + constraint.must_not)
    if constraint.should and not scored:  # So do those of `NOT a OR NOT b`.
        constraint = Boolean(must=(constraint,))
    belief = create_sum(scored)
    is_implied = not (constraint.must or constraint.must_not) and set(constraint.should) == set(belief.children)
    return Query(belief, None if is_implied else constraint)


def _combine_matchers(clauses: list[Clause]) -> Boolean:
    must: list[Node] = []
    should: list[Node] = []
    must_not: list[Node] = []
    filters: list[Node] = []
    for clause in clauses:
        matcher = clause.matcher
        if clause.occur == SHOULD:
            if isinstance(matcher, Boolean) and not (matcher.must or matcher.must_not):
                should += matcher.should
            else:
                should.append(matcher)
        elif clause.occur == MUST:
            must.append(matcher)
        elif isinstance(matcher, Boolean) and matcher.is_negation:
            must_not += matcher.must_not
        else:
            filters.append(matcher)
    if should and not must:
        return Boolean((), tuple(should), (*must_not, *map(_negate_matcher, filters)))
    return Boolean((*must, *filters), tuple(should), tuple(must_not))


def _combine_clauses(clauses: list[Clause]) -> Clause | None:
    if not clauses:
        return None
    scored = [pair for clause in clauses for pair in clause.scored]
    negated = [pair for clause in clauses for pair in clause.negated]
    return Clause(SHOULD, _combine_matchers(clauses), scored, negated)


def _negate_matcher(matcher: Node) -> Node:
    if isinstance(matcher, Boolean) and matcher.is_negation:
        return matcher.must_not[0] if len(matcher.must_not) == 1 else Boolean(should=matcher.must_not)
    return Boolean(must_not=(matcher,))


def _negate_clause(clause: Clause) -> Clause:
    return Clause(FILTER, _negate_matcher(clause.matcher), clause.negated, clause.scored)


def _boost_features(features: WeightedFeatures, boost: str) -> WeightedFeatures:
    return [(feature, validate_weight(weight * float(boost), feature)) for feature, weight in features]


class _SimpleParser:
    def __init__(self, text: str, analyzer: Analyzer, fields: Mapping[str, str], has_positions: bool) -> None:
        self.analyzer, self.fields, self.has_positions = analyzer, fields, has_positions
        self.tokens = tokenize_query(TOKEN, text)
        self.closing_indexes: dict[int, int] = {}
        if "(" in text or ")" in text:
            self.tokens = _remove_unmatched(self.tokens)
            self.closing_indexes = _match_parentheses(self.tokens)
            _check_depth(self.tokens)
        if len(self.tokens) > MAX_WILDCARDS:
            _check_wildcard_count(self.tokens)
        self.lexemes = [token[0] for token in self.tokens] + [")"]
        self.texts = [token["word"] or token["phrase"] or "" for token in self.tokens]
        for i, token in enumerate(self.tokens if ":" in text else ()):
            if token["word"] and token["field"] and not self._resolve_field(token):  # An unknown field is a word.
                self.texts[i] = f"{token['field']}:{token['word']}"
        self.cursor = self.word_count = 0
        self.scores_stop_words = False

    def parse(self, terms: list[list[str]]) -> list[Clause]:
        """`terms` is the result of analyzing `texts`."""
        self.terms = terms
        self._count_words(sum(map(len, terms)))
        clauses = self._parse_clauses(None, is_constrained=False)
        if _has_scored_features(clauses) or not self.has_positions or all(map(all, terms)):
            return clauses
        self.cursor, self.word_count, self.scores_stop_words = 0, 0, True  # The query has nothing else to score.
        stop_word_clauses = self._parse_clauses(None, is_constrained=False)
        return stop_word_clauses if _has_scored_features(stop_word_clauses) else clauses

    def _count_words(self, word_count: int) -> None:
        self.word_count += word_count
        check_query_size(0, self.word_count)

    def _resolve_field(self, token: re.Match[str]) -> str | None:
        return self.fields.get(token["field"].lower()) if token["field"] else None

    def _accept_operator(self, operator: str) -> bool:
        """Consume the next token if it is `operator` and has a right operand."""
        is_operator = self.lexemes[self.cursor] == operator and self.lexemes[self.cursor + 1][0] != ")"
        self.cursor += is_operator
        return is_operator

    def _parse_clauses(self, field: str | None, is_constrained: bool) -> list[Clause]:
        """Parse up to a closing parenthesis or the end of input. AND binds more tightly than OR."""
        clauses: list[Clause] = []
        is_first, follows_or = True, False
        while self.lexemes[self.cursor][0] != ")":
            clause, precedes_or = self._parse_operand(field, is_constrained), False
            if self.lexemes[self.cursor] in ("AND", "OR"):
                operands = [clause]
                while self._accept_operator("AND"):
                    operands.append(self._parse_operand(field, True))
                if len(operands) > 1:
                    clause = _combine_clauses([replace(operand, occur=FILTER) for operand in operands if operand])
                precedes_or = self._accept_operator("OR")
            if clause:
                if clause.occur == NEGATION or (clause.occur == SHOULD and not clause.scored):
                    # `a NOT b` excludes, whatever follows it; `a OR NOT b` and `NOT b OR a` are disjunctions.
                    clause.occur = SHOULD if follows_or or (is_first and precedes_or) else FILTER
                clauses.append(clause)
            is_first, follows_or = False, precedes_or
        return clauses

    def _parse_operand(self, field: str | None, is_constrained: bool) -> Clause | None:
        """`is_constrained` means that a sign, AND or NOT applies to an enclosing group or precedes the operand."""
        not_count = 0
        while self.lexemes[self.cursor] == "NOT" and self._accept_operator("NOT"):
            not_count += 1
        index = self.cursor
        token, self.cursor = self.tokens[index], index + 1
        sign, field_name, is_group, boost = token.group("sign", "field", "open", "boost")
        last_index = self.closing_indexes[index] if is_group else index
        is_constrained = is_constrained or bool(sign or not_count) or self.lexemes[last_index + 1] == "AND"
        field = (field_name and self._resolve_field(token)) or field
        if is_group:
            clause = _combine_clauses(self._parse_clauses(field, is_constrained))
            boost, self.cursor = self.tokens[last_index]["boost"], self.cursor + 1
        elif token["mark"] and self.terms[index]:
            clause = self._parse_wildcard(index, token["mark"], field)
        else:
            clause = self._parse_leaf(index, field, is_constrained)
        if clause and boost:
            scored, negated = _boost_features(clause.scored, boost), _boost_features(clause.negated, boost)
            clause = replace(clause, scored=scored, negated=negated)
        if field_name and not token["word"] and not self._resolve_field(token):
            clause = self._add_label(clause, field_name, field, is_constrained)
        if clause is None:
            return None
        if sign == "-":
            clause = _negate_clause(clause)
        elif sign:
            clause.occur = MUST if clause.scored else FILTER
        if not_count:
            clause = replace(_negate_clause(clause) if not_count % 2 else clause, occur=NEGATION)
        return clause

    def _add_label(self, clause: Clause | None, label: str, field: str | None, is_constrained: bool) -> Clause | None:
        """In `label:"a b"` or `label:(a b)`, a `label` that names no searched field is an optional word."""
        words = self._parse_label(label, field)
        if clause is None or words is None:
            return clause or words
        if is_constrained:
            return replace(clause, scored=words.scored + clause.scored)
        return _combine_clauses([words, replace(clause, occur=SHOULD if clause.scored else FILTER)])

    def _parse_label(self, label: str, field: str | None) -> Clause | None:
        terms = analyze_query_texts(self.analyzer, [label])[0]
        self._count_words(len(terms))
        return _create_terms_clause(terms, field)

    def _parse_leaf(self, index: int, field: str | None, is_constrained: bool) -> Clause | None:
        token, terms = self.tokens[index], self.terms[index]
        # A phrase, or one word that is analyzed to several terms, such as ABC-358.
        is_sequence, scored_terms = token["phrase"] or (is_constrained and len(terms) > 1), terms
        keeps_stop_words = (is_sequence or self.scores_stop_words) and self.has_positions
        if keeps_stop_words and "" in terms and searches_stop_words(self.analyzer):
            terms = analyze_with_stop_words(self.analyzer, self.texts[index])
        clause = _create_terms_clause(scored_terms if any(scored_terms) else terms, field)
        if clause is None or not is_sequence or len(terms) - terms.count("") == 1:
            return clause
        sequence = tuple([Term(term) if term else None for term in terms])
        slop = int(min(float(token["slop"] or 0), UNLIMITED))
        matcher = _match_sequence(sequence, field, self.has_positions or bool(token["phrase"]), slop)
        return Clause(SHOULD, matcher, clause.scored)

    def _parse_wildcard(self, index: int, mark: str, field: str | None) -> Clause | None:
        text, terms = self.texts[index], self.terms[index]
        if mark == "*":
            word = parse_prefix_word(self.analyzer, text, self.has_positions)
        else:
            word = parse_fuzzy_word(self.analyzer, text, self.has_positions, int(mark[1:]) if mark[1:] else None)
        if not word.scored_features:
            return None
        self._count_words(sum(map(len, word.alternatives)) - len(terms))
        matchers = tuple({_match_sequence(sequence, field, self.has_positions): None for sequence in word.alternatives})
        scored: WeightedFeatures = [(_restrict_field(feature, field), 1.0) for feature in word.scored_features]
        return Clause(SHOULD, matchers[0] if len(matchers) == 1 else Boolean(should=matchers), scored)


class _PerFieldSimpleParser(_SimpleParser):
    """Parses a word or phrase once for each field that it can match, with that field's analyzer."""

    def parse_by_field(self, analyzers: FieldAnalyzers) -> list[Clause]:
        self.analyzers = analyzers
        self.terms_by_analyzer = {each: analyze_query_texts(each, self.texts) for each in set(analyzers.values())}
        self.analyzers_without_terms = {
            each for each, terms in self.terms_by_analyzer.items() if not any(chain(*terms))
        }
        return self.parse([max(terms, key=len) for terms in zip(*self.terms_by_analyzer.values(), strict=True)])

    @contextmanager
    def _use_analyzer(self, field: str, scores_stop_words: bool = False) -> Iterator[None]:
        previous = self.analyzer, self.terms, self.scores_stop_words
        self.analyzer = self.analyzers[field]
        self.terms = self.terms_by_analyzer[self.analyzer]
        self.scores_stop_words |= scores_stop_words or self.analyzer in self.analyzers_without_terms
        yield
        self.analyzer, self.terms, self.scores_stop_words = previous

    def _parse_label(self, label: str, field: str | None) -> Clause | None:
        if field is None:
            return _create_words_clause(list_word_clauses(align_text(label, self.analyzers)))
        with self._use_analyzer(field):
            return super()._parse_label(label, field)

    def _parse_leaf(self, index: int, field: str | None, is_constrained: bool) -> Clause | None:
        if field is not None:
            with self._use_analyzer(field):
                return super()._parse_leaf(index, field, is_constrained)
        is_phrase, text = bool(self.tokens[index]["phrase"]), self.texts[index]
        keeping_stop_words = self.analyzers_without_terms
        if is_phrase or self.scores_stop_words:
            keeping_stop_words = {each for each, terms in self.terms_by_analyzer.items() if not any(terms[index])}
        clause = _create_words_clause(list_word_clauses(align_text(text, self.analyzers, keeping_stop_words)))
        if clause is None or not (is_phrase or is_constrained):
            return clause
        matchers = []
        for name in self.analyzers:
            with self._use_analyzer(name, scores_stop_words=True):
                if field_clause := super()._parse_leaf(index, name, is_constrained):
                    matchers.append(field_clause.matcher)
        return Clause(SHOULD, Boolean(should=tuple(matchers)), clause.scored)

    def _parse_wildcard(self, index: int, mark: str, field: str | None) -> Clause | None:
        clauses: dict[str, Clause] = {}
        for name in self.analyzers if field is None else (field,):
            with self._use_analyzer(name):
                if self.terms[index] and (clause := super()._parse_wildcard(index, mark, name)):
                    clauses[name] = clause
        if field is not None or not clauses:
            return next(iter(clauses.values()), None)
        words: dict[int, dict[str, Feature]] = {}
        for name, clause in clauses.items():  # Align the last tokens, since a prefix is the last one.
            for offset, (feature, _) in enumerate(clause.scored, -len(clause.scored)):
                assert isinstance(feature, InField)
                words.setdefault(offset, {})[name] = feature.child
        matcher = Boolean(should=tuple(clause.matcher for clause in clauses.values()))
        return Clause(SHOULD, matcher, [(create_field_mixture(words[offset]), 1.0) for offset in sorted(words)])


def _check_wildcard_count(tokens: list[re.Match[str]]) -> None:
    count = len({token.group("word", "mark") for token in tokens if token["mark"]})
    if count > MAX_WILDCARDS:
        raise QueryError(f"the query has {count:,} distinct prefix and fuzzy words; the limit is {MAX_WILDCARDS:,}")


def _match_sequence(sequence: TermSequence, field: str | None, use_positions: bool, slop: int = 0) -> Node:
    """Match the features consecutively, with `slop` in any order, or without `use_positions` at any position."""
    features = tuple([feature for feature in sequence if feature is not None])
    if len(features) == 1:
        return _restrict_field(features[0], field)
    if not use_positions:
        return Boolean(must=tuple(_restrict_field(feature, field) for feature in features))
    offsets = [offset for offset, feature in enumerate(sequence) if feature is not None]
    if slop:
        return _restrict_field(Unordered(features, min(offsets[-1] - offsets[0] + 1 + slop, UNLIMITED)), field)
    return _restrict_field(Ordered(features, compute_gaps(offsets)), field)


def _restrict_field(feature: Feature, field: str | None) -> Feature:
    return InField(feature, field) if field else feature


def _create_terms_clause(terms: list[str], field: str | None) -> Clause | None:
    if len(terms) == 1 and terms[0]:
        word = _restrict_field(Term(terms[0]), field)
        return Clause(SHOULD, word, [(word, 1.0)])
    return _create_words_clause([_restrict_field(Term(term), field) for term in terms if term])


def _create_words_clause(words: Sequence[Node]) -> Clause | None:
    return Clause(SHOULD, Boolean(should=tuple(words)), [(word, 1.0) for word in words]) if words else None


def _match_parentheses(tokens: list[re.Match[str]]) -> dict[int, int]:
    """Map the index of each matched opening parenthesis to the index of its closing parenthesis."""
    open_indexes: list[int] = []
    pairs = {}
    for index, token in enumerate(tokens):
        if token["open"]:
            open_indexes.append(index)
        elif token["close"] and open_indexes:
            pairs[open_indexes.pop()] = index
    return pairs


def _check_depth(tokens: list[re.Match[str]]) -> None:
    depth = 0
    for token in tokens:
        depth += bool(token["open"]) - bool(token["close"])
        if depth > MAX_DEPTH:
            raise QueryError(f"parentheses exceed the nesting limit of {MAX_DEPTH} levels, at character {token.end()}")


def _remove_unmatched(tokens: list[re.Match[str]]) -> list[re.Match[str]]:
    """Return `tokens` without the unmatched parentheses."""
    pairs = _match_parentheses(tokens)
    paired = {*pairs, *pairs.values()}
    balanced = []
    for index, token in enumerate(tokens):
        if index in paired or not (token["open"] or token["close"]):
            balanced.append(token)
        elif token["field"]:  # The word before an unmatched parenthesis remains a word.
            balanced += TOKEN.finditer(token["field"])
    return balanced
