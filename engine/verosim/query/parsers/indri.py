"""Indri's query language."""

import re
from collections.abc import Mapping
from functools import lru_cache
from itertools import chain
from typing import cast

from verosim.analysis.analyzer import Analyzer
from verosim.errors import QueryError
from verosim.query import nodes
from verosim.query.nodes import MAX_DEPTH, UNLIMITED, Boolean, Feature, Node, Query, Synonyms
from verosim.query.parsers.plain import analyze_query_texts, check_query_size, tokenize_query
from verosim.specs import MAX_MAGNITUDE, MIN_MAGNITUDE

FIELD = r"[^\W\d][\w-]*+"
WINDOW = re.compile(r"(od|uw|)([0-9]{0,9})")
ALIASES = {"wand": "weight", "scoreif": "filreq", "scoreifnot": "filrej", "band": "uw"}
WEIGHTED_OPERATORS = ("weight", "wsum", "wsyn")
BELIEF_OPERATORS = ("combine", "weight", "wsum", "or", "not", "max", "filreq", "filrej", "prior")
type Operand = Node | None
"""None for a stop word."""


@lru_cache(16)
def _compile_token_pattern(paths: tuple[str, ...]) -> re.Pattern[str]:
    """`a.b.c` has two field suffixes, unless `b.c` is one of the dotted `paths`."""
    known_paths = "".join(rf"(?i:{re.escape(path)})(?![\w-])|" for path in sorted(paths, key=len, reverse=True))
    return re.compile(
        rf"""\#(?P<operator>[^\s()]*+) (?P<open>\s*+\()? | (?P<close>\)) | "(?P<quoted>[^"]*+)"
           | (?P<suffix>(?<=\S)\.(?:\(\s*+(?:{known_paths}{FIELD}(?:\.{FIELD})*+)\s*+\)|{known_paths}{FIELD}))
           | (?P<word>(?:[^\s()".\#]|\.(?![^\W\d]|\())++) | \S""",
        re.VERBOSE,
    )


def parse_indri(
    text: str, analyzer: Analyzer, fields: Mapping[str, str], field_analyzers: Mapping[str, Analyzer] | None = None
) -> Query:
    """`field_analyzers` is given if the fields have different analyzers."""
    parser = (
        _PerFieldIndriParser(text, analyzer, fields, field_analyzers)
        if field_analyzers
        else _IndriParser(text, analyzer, fields)
    )
    children = []
    while parser.cursor < len(parser.tokens):
        children.append(parser.parse_node(0, requires_feature=False))
    check_query_size(0, parser.word_count)
    belief = _create_belief("combine", children, [1.0] * len(children)) or nodes.Sum((), ())
    must: tuple[Node, ...] = ()
    must_not: tuple[Node, ...] = ()
    while True:  # The outermost filters determine which documents match.
        if isinstance(belief, nodes.Sum) and len(belief.children) == 1 and belief.weights[0] > 0:
            belief = belief.children[0]
        elif isinstance(belief, nodes.Filtered):
            condition, required, belief = (belief.condition,), belief.required, belief.child
            must, must_not = (must + condition, must_not) if required else (must, must_not + condition)
        else:
            break
    return Query(belief, Boolean(must, (belief,), must_not) if must or must_not else None, keeps_unseen=True)


def _create_belief(name: str, children: list[Operand], weights: list[float]) -> Operand:
    operands = tuple(child for child in children if child is not None)
    operand_weights = tuple(weight for child, weight in zip(children, weights, strict=True) if child is not None)
    if not any(operand_weights):
        return None
    if name in ("combine", "weight"):
        return nodes.Sum(operands, operand_weights, mean=True)
    if name in ("filreq", "filrej"):
        condition, child = children
        return child if condition is None or child is None else nodes.Filtered(condition, child, name == "filreq")
    if name == "wsum":
        return nodes.Mixture(operands, operand_weights)
    return nodes.Not(operands[0]) if name == "not" else nodes.Or(operands) if name == "or" else nodes.Max(operands)


def _create_feature(name: str, size: int, children: list[Operand], weights: list[float]) -> Operand:
    positions = [i for i, child in enumerate(children) if child is not None]
    operands = tuple(cast(Feature, children[i]) for i in positions)
    if name == "wsyn":
        total = sum(weights[i] for i in positions)
        return Synonyms(operands, tuple(weights[i] / total for i in positions)) if total else None
    if len(operands) < 2:
        return operands[0] if operands else None
    if name == "syn":
        groups = (node.children if isinstance(node, Synonyms) and not node.weights else [node] for node in operands)
        return Synonyms(tuple(chain.from_iterable(groups)))
    if name == "uw":
        return nodes.Unordered(operands, size, within_field=False)
    return nodes.Ordered(operands, nodes.compute_gaps(positions), size, within_field=False)


def _get_operator_name(token: re.Match[str]) -> str:
    return ALIASES.get(token["operator"].lower(), token["operator"].lower())


def _get_suffix_name(suffix: re.Match[str]) -> str:
    return suffix[0].strip(".()").strip()


class _IndriParser:
    def __init__(self, text: str, analyzer: Analyzer, fields: Mapping[str, str]) -> None:
        self.text, self.fields = text, fields
        self.tokens = tokenize_query(_compile_token_pattern(tuple([name for name in fields if "." in name])), text)
        self.terms = self._analyze_tokens(analyzer)
        self.cursor = self.word_count = 0

    def _analyze_tokens(self, analyzer: Analyzer) -> list[list[str]]:
        """Weights are analyzed along with the words."""
        return analyze_query_texts(analyzer, [token["word"] or token["quoted"] or "" for token in self.tokens], 2)

    def _create_error(self, token: re.Match[str], message: str) -> QueryError:
        start = max(token.start() - 30, 0)
        excerpt = re.sub(r"[\s\x00-\x1f\x7f-\x9f]", " ", self.text[start : token.start() + 40])
        indent = " " * (token.start() - start)
        return QueryError(f"{message}, at character {token.start() + 1}:\n  {excerpt}\n  {indent}^")

    def parse_node(self, depth: int, requires_feature: bool) -> Operand:
        """Parse the next word or operator. `requires_feature` is set inside a window or a synonym list."""
        token, terms = self.tokens[self.cursor], self.terms[self.cursor]
        self.cursor += 1
        if token["operator"] is not None:
            node = self._parse_operator(token, depth + 1, requires_feature)
        elif token["word"] or token["quoted"] is not None:
            node = nodes.create_phrase(terms, within_field=False)
            self.word_count += len(terms)
        else:
            raise self._create_error(token, f"unexpected {token[0]!r}")
        while self.cursor < len(self.tokens) and (suffix := self.tokens[self.cursor])["suffix"]:
            self.cursor, depth = self.cursor + 1, depth + 1
            name, is_context = _get_suffix_name(suffix), suffix[0].endswith(")")
            if name.lower() not in self.fields:
                hint = f"fields: {', '.join(self.fields.values()) or 'none'}; quote a word that contains a dot"
                raise self._create_error(suffix, f"unknown field {name!r} ({hint})")
            if not isinstance(node, Feature | None) or (requires_feature and is_context) or depth > MAX_DEPTH:
                raise self._create_error(suffix, "a field suffix is not allowed here")
            if node is not None:
                node = (nodes.FieldModel if is_context else nodes.InField)(node, self.fields[name.lower()])
        return node

    def _parse_operator(self, token: re.Match[str], depth: int, requires_feature: bool) -> Operand:
        name = _get_operator_name(token)
        window = WINDOW.fullmatch(name) if name else None
        if not (window or name in (*BELIEF_OPERATORS, "syn", "wsyn")):
            raise self._create_error(token, f"unknown operator #{token['operator']:.40}")
        if not token["open"]:
            raise self._create_error(token, f"#{name} must be followed by an opening parenthesis")
        if depth > MAX_DEPTH:
            raise self._create_error(token, f"operators exceed the nesting limit of {MAX_DEPTH} levels")
        if requires_feature and name in BELIEF_OPERATORS:
            raise self._create_error(token, f"#{name} has no positions, so it is not allowed in a window or synonym")
        if name == "prior":
            return self._parse_prior(token)
        children, weights = self._parse_children(token, name, depth)
        if (arity := {"not": 1, "filreq": 2, "filrej": 2}.get(name)) and len(children) != arity:
            raise self._create_error(token, f"the argument count of #{name} must be {arity}, got {len(children)}")
        if name in BELIEF_OPERATORS:
            return _create_belief(name, children, weights)
        size = int(window[2]) if window and window[2] else UNLIMITED
        if size == 0:
            raise self._create_error(token, "window size must be at least 1, got 0")
        return _create_feature(window[1] if window else name, size, children, weights)

    def _parse_children(self, operator: re.Match[str], name: str, depth: int) -> tuple[list[Operand], list[float]]:
        children: list[Operand] = []
        weights = []
        while not self._peek_token(operator)["close"]:
            weights.append(self._parse_weight(operator, name) if name in WEIGHTED_OPERATORS else 1.0)
            children.append(self.parse_node(depth, requires_feature=name not in BELIEF_OPERATORS))
        self.cursor += 1
        if not children:
            raise self._create_error(operator, f"#{name} must have at least one argument")
        if not any(weights):
            raise self._create_error(operator, f"#{name} must have at least one non-zero weight")
        return children, weights

    def _peek_token(self, operator: re.Match[str]) -> re.Match[str]:
        if self.cursor == len(self.tokens):
            raise self._create_error(operator, "unclosed parenthesis")
        return self.tokens[self.cursor]

    def _parse_weight(self, operator: re.Match[str], name: str) -> float:
        token = self.tokens[self.cursor]
        try:
            weight = float(token[0])
        except ValueError:
            raise self._create_error(token, f"#{name} must have a weight before each argument") from None
        if not (weight == 0 or MIN_MAGNITUDE <= abs(weight) <= MAX_MAGNITUDE) or (weight < 0 and name != "weight"):
            raise self._create_error(token, f"weight {token[0]:.40} is out of range for #{name}")
        self.cursor += 1
        if self._peek_token(operator)["close"]:
            raise self._create_error(token, "a weight must be followed by an argument")
        return weight

    def _parse_prior(self, operator: re.Match[str]) -> Node:
        name = ""
        while not (token := self._peek_token(operator))["close"]:
            if not (token["suffix"] or (token["word"] and not name)):
                raise self._create_error(token, "#prior must have exactly one field name")
            name, self.cursor = name + token[0], self.cursor + 1
        self.cursor += 1
        if not name:
            raise self._create_error(operator, "#prior must have exactly one field name")
        return nodes.StoredPrior(name)


class _PerFieldIndriParser(_IndriParser):
    """A word under a field suffix has that field's analyzer. A feature with any other word is a mixture of fields."""

    def __init__(
        self, text: str, analyzer: Analyzer, fields: Mapping[str, str], field_analyzers: Mapping[str, Analyzer]
    ) -> None:
        super().__init__(text, analyzer, fields)
        self.field_analyzers, self.token_fields = field_analyzers, self._find_token_fields()
        terms = {analyzer: self._analyze_tokens(analyzer) for analyzer in set(field_analyzers.values())}
        self.terms_by_analyzer = {
            default: [terms[field_analyzers[name] if name else default][i] for i, name in enumerate(self.token_fields)]
            for default in terms
        }

    def _find_token_fields(self) -> list[str | None]:
        """Return the field of the innermost suffix that applies to each token."""
        token_fields: list[str | None] = []
        enclosing_fields: list[str | None] = [None]
        suffix_field = None
        for token in reversed(self.tokens):
            token_fields.append(field := suffix_field or enclosing_fields[-1])
            suffix_field = self.fields.get(_get_suffix_name(token).lower()) if token["suffix"] else None
            if token["close"]:
                enclosing_fields.append(field)
            elif token["open"] and len(enclosing_fields) > 1:
                enclosing_fields.pop()
        return token_fields[::-1]

    def parse_node(self, depth: int, requires_feature: bool) -> Operand:
        start, word_count, token = self.cursor, self.word_count, self.tokens[self.cursor]
        if requires_feature or (token["open"] and _get_operator_name(token) in BELIEF_OPERATORS):
            return super().parse_node(depth, requires_feature)
        by_analyzer: dict[Analyzer, Operand] = {}
        for analyzer, terms in self.terms_by_analyzer.items():
            self.cursor, self.word_count, self.terms = start, word_count, terms
            by_analyzer[analyzer] = super().parse_node(depth, requires_feature)
        parsed = range(start, self.cursor)
        if all(self.token_fields[i] for i in parsed if self.tokens[i]["word"] or self.tokens[i]["quoted"]):
            return next(iter(by_analyzer.values()))
        operands = ((field, by_analyzer[analyzer]) for field, analyzer in self.field_analyzers.items())
        features = {field: operand for field, operand in operands if isinstance(operand, Feature)}
        return nodes.create_field_mixture(features) if features else None
