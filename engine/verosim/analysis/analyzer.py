"""An analyzer's settings and its token filters: normalization, stop words and stemming."""

import logging
import re
import unicodedata
from collections.abc import Callable, Iterable
from importlib.resources import files
from operator import attrgetter
from typing import Any, Self

import Stemmer

from verosim.analysis.characters import UNICODE_VERSION, transform_assigned
from verosim.errors import ParameterError
from verosim.extras import require_extra

LUCENE_STOP_WORDS = (
    "a an and are as at be but by for if in into is it no not of on or such that the their then "
    "there these they this to was will with"
)
LANGUAGES = tuple(name for name in Stemmer.algorithms() if "porter" not in name)
ANALYZER_NAMES = ("standard", "lucene-english", "pretokenized", *LANGUAGES)
STEMMERS = ("none", "krovetz", *Stemmer.algorithms())
SNOWBALL_RELEASE = ".".join(Stemmer.version().split(".")[:2])
EQUIVALENT_SNOWBALL_RELEASES = {"3.1", "3.2"}
"""They differ only in French words that start with z'."""
UNRECORDED_UNICODE_VERSION = "16.0.0"
"""Release 1.0 recorded none. This is the version of the latest Python that it ran on."""

# Soft hyphens, joiners, direction marks, variation selectors and the Arabic tatweel do not change a word.
IGNORABLE = re.compile("[\u00ad\u034f\u061c\u0640\u180b-\u180f\u200c-\u200f\u2060\ufe00-\ufe0f\U000e0100-\U000e01ef]")
ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0670]")
LETTERS_WITH_STROKES = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ħ": "h", "ı": "i", "æ": "ae", "œ": "oe"})
ONLY_UNDERSCORES = re.compile("(?<![^\0])_+(?=\0)")

STOP_WORD_PREFIX = "\U0010ffff"
"""A full index lists a stop word as this noncharacter followed by the word, so it sorts after every ordinary term."""
ITEM_BOUNDARY_TERM = STOP_WORD_PREFIX
"""Occupies the position between two items of a list."""


class Analyzer:
    """Converts text to terms. An index stores all of these settings, including the stop list.

    `name` is `standard`, `lucene-english`, `pretokenized` or a Snowball language. The other arguments override that
    analyzer's stop list and stemmer, or give `órgão` and `orgao` the same term.
    """

    def __init__(
        self,
        name: str = "english",
        *,
        stop_words: Iterable[str] | None = None,
        stemmer: str | None = None,
        fold_accents: bool = False,
    ) -> None:
        if name not in ANALYZER_NAMES:
            raise ParameterError(f"unknown analyzer {name!r}; choose from {', '.join(ANALYZER_NAMES)}")
        if stemmer is not None and stemmer not in STEMMERS:
            raise ParameterError(f"unknown stemmer {stemmer!r}; choose from {', '.join(STEMMERS)}")
        words = _read_stop_list(name) if stop_words is None else stop_words
        word_list = list(words) if isinstance(words, Iterable) and not isinstance(words, str) else None
        if word_list is None or not all(isinstance(word, str) for word in word_list):
            raise ParameterError(f"stop_words must be a list of strings, got {stop_words!r:.80}")
        self.name = name
        self.pretokenized = name == "pretokenized"
        if self.pretokenized and fold_accents:
            raise ParameterError("fold_accents must be False for the pretokenized analyzer, which does not normalize")
        self.stemmer = stemmer or ("porter" if name == "lucene-english" else name if name in LANGUAGES else "none")
        self.fold_accents = bool(fold_accents)
        self.unicode_version = UNICODE_VERSION
        self.stop_words = frozenset(self.normalize_text("\0".join(word_list)).split("\0")) - {""}
        self._snowball_release = SNOWBALL_RELEASE
        self._stem_words: Callable[[list[str]], list[str]] | None = None

    def to_settings(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "stop_words": sorted(self.stop_words),
            "stemmer": self.stemmer,
            "fold_accents": self.fold_accents,
            "snowball": self._snowball_release,
            "unicode": self.unicode_version,
        }

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> Self:
        analyzer = cls(stop_words=(), **{key: settings[key] for key in ("name", "stemmer", "fold_accents")})
        analyzer.stop_words = frozenset(settings["stop_words"])  # They are already normalized.
        analyzer._snowball_release = settings["snowball"]
        analyzer.unicode_version = settings.get("unicode", UNRECORDED_UNICODE_VERSION)
        return analyzer

    def with_installed_versions(self) -> Self:
        """Return a copy that records the installed stemmer release and the latest Unicode version."""
        return self.from_settings(self.to_settings() | {"snowball": SNOWBALL_RELEASE, "unicode": UNICODE_VERSION})

    @property
    def has_stemmer_changed(self) -> bool:
        """Whether the installed Snowball release may stem differently from the recorded one."""
        if self.stemmer in ("none", "krovetz") or self._snowball_release == SNOWBALL_RELEASE:
            return False
        keeps_french_elisions = self.stemmer == "french" and self.name in ("english", "lucene-english", "pretokenized")
        return keeps_french_elisions or not {self._snowball_release, SNOWBALL_RELEASE} <= EQUIVALENT_SNOWBALL_RELEASES

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_settings, (self.to_settings(),)

    def __eq__(self, other: object) -> bool:
        """Compare the options. The recorded stemmer release and Unicode version are not options."""
        get_options = attrgetter("name", "stemmer", "fold_accents", "stop_words")
        return isinstance(other, Analyzer) and get_options(self) == get_options(other)

    def __hash__(self) -> int:
        return hash((self.name, self.stemmer))

    def __repr__(self) -> str:
        folding = ", accents folded" if self.fold_accents else ""
        return f"<Analyzer {self.name}: stemmer {self.stemmer}, {len(self.stop_words)} stop words{folding}>"

    def normalize_text(self, text: str) -> str:
        """Apply NFKC normalization and case folding."""
        if self.pretokenized:
            return text
        if text.isascii() and self.name != "turkish":
            return text.lower()
        if self.unicode_version != unicodedata.unidata_version:
            return transform_assigned(text, self._normalize_unicode, self.unicode_version)
        return self._normalize_unicode(text)

    def _normalize_unicode(self, text: str) -> str:
        if self.name == "turkish":
            text = unicodedata.normalize("NFKC", text).replace("I", "ı")
        text = unicodedata.normalize("NFKC", IGNORABLE.sub("", text)).casefold()
        text = text.replace("i\u0307", "i").replace("’", "'")
        if self.fold_accents:
            text = ACCENTS.sub("", unicodedata.normalize("NFD", text)).translate(LETTERS_WITH_STROKES)
        return unicodedata.normalize("NFKC", text)

    def apply_token_filters(self, words: str) -> list[str]:
        """Return the term of each NUL-terminated word, or an empty string if the word is dropped."""
        return self.filter_words(words, False)[1]

    def filter_words(self, words: str, keep_stop_words: bool) -> tuple[str, list[str]]:
        """Return the NUL-terminated words after normalization, and their terms."""
        words = self.normalize_text(words)
        if STOP_WORD_PREFIX in words:  # Only pretokenized text can contain it.
            words = words.replace(STOP_WORD_PREFIX, "\ufffd")
        if self.name == "lucene-english" and "_\0" in words:
            words = ONLY_UNDERSCORES.sub("", words)
        if self.stemmer in ("porter", "krovetz"):  # Neither removes possessives.
            words = words.replace("'s\0", "\0")
        normalized_words = words.split("\0")
        del normalized_words[-1]
        stop_words = self.stop_words
        stems = (self._stem_words or self.load_stemmer())(normalized_words)
        # Porter's implementation does not stem two-letter words, but Snowball's stems "us" to "u".
        return words, [
            (STOP_WORD_PREFIX + word) * keep_stop_words
            if word in stop_words
            else stem
            if len(word) > 2 and stem
            else word
            for word, stem in zip(normalized_words, stems, strict=False)
        ]

    def get_invariant_prefix(self, term: str) -> str:
        """Return a prefix of every normalized word that stems to `term`. It may be empty."""
        if self.stemmer in ("english", "porter"):
            # These stemmers only truncate, except for dying → die, happy → happi and -bility → -bl.
            return term[: max(len(term) - {"e": 2, "i": 1, "l": 1, "y": 1}.get(term[-1:], 0), 1)]
        return term if self.stemmer == "none" else ""

    def load_stemmer(self) -> Callable[[list[str]], list[str]]:
        if self.stemmer == "none":
            self._stem_words = list
        elif self.stemmer == "krovetz":
            with require_extra("krovetz", "the Krovetz stemmer"):
                import krovetzstemmer
            stem = krovetzstemmer.Stemmer().stem
            self._stem_words = lambda words: [stem(word) if word.isascii() and word else word for word in words]
        else:
            if self.has_stemmer_changed:
                logging.getLogger("verosim").warning(
                    f"the index was stemmed by PyStemmer {self._snowball_release} and could not be re-indexed for "
                    f"{SNOWBALL_RELEASE}, so words whose stems changed will not match; load its documents again, "
                    f"open it once with write access (unless lean), or install 'pystemmer=={self._snowball_release}.*'"
                )
            # Without its cache a stemmer keeps no state between words, and it holds the GIL, so threads can share it.
            self._stem_words = Stemmer.Stemmer(self.stemmer, 0).stemWords
        return self._stem_words


def _read_stop_list(name: str) -> list[str]:
    if name == "lucene-english":
        return LUCENE_STOP_WORDS.split()
    path = files("verosim.analysis") / "stop_lists" / f"{name}.txt"
    return path.read_text("utf-8").split() if path.is_file() else []
