"""Iterates over the words of a segment that an automaton accepts.

A word is either a term with an odd form code, or an entry of the word dictionary, which also has the stop words.
A lean segment has no words: each of its terms counts as one.
"""

from verosim.codec.segment_arrays import DictionaryArrays, SegmentArrays
from verosim.codec.term_dictionary import TermsEnum, get_term, next_term, seek_block, seek_ceil, seek_forward
from verosim.codec.term_encoder import has_stop_word_marker
from verosim.jit.compiler import inline_kernel, internal_kernel
from verosim.jit.strings import get_sort_key
from verosim.jit.structs import Struct
from verosim.search.matching.automaton import (
    Automaton,
    get_path,
    is_dead_state,
    measure_distance,
    reset_path,
    skip_dead_state,
)

TERM_DICTIONARY, WORD_DICTIONARY = range(2)


class TermIterator(Struct):
    automaton: Automaton
    lists_terms: int
    """Whether to match the ordinary terms instead of the words."""
    dictionary_index: int
    is_positioned: int
    # The current match. `get_term(entries)` is its text.
    entries: TermsEnum
    term_address: int
    form_index: int
    distance: int


@inline_kernel
def is_stop_word(terms: TermsEnum) -> bool:
    return has_stop_word_marker(get_term(terms))


@inline_kernel
def reset_iterator(iterator: TermIterator) -> None:
    """Position the iterator before the first match of any segment."""
    iterator.dictionary_index, iterator.is_positioned = TERM_DICTIONARY, False


@inline_kernel
def _find_accepted_entry(iterator: TermIterator, segment: SegmentArrays, dictionary: DictionaryArrays) -> bool:
    automaton, entries = iterator.automaton, iterator.entries
    if iterator.is_positioned:
        next_term(entries, segment, dictionary)
    else:
        reset_path(automaton)
        seek_ceil(entries, segment, dictionary, get_path(automaton))
        iterator.is_positioned = True
    while not entries.is_exhausted and not is_stop_word(entries):
        iterator.distance = measure_distance(automaton, get_term(entries))
        if iterator.distance <= automaton.max_edits:
            return True
        if not is_dead_state(automaton):
            next_term(entries, segment, dictionary)
        elif skip_dead_state(automaton):
            keys, target = dictionary.block_keys, get_path(automaton)
            if entries.next_block < len(keys) and keys[entries.next_block] < get_sort_key(target, 0):
                seek_block(entries, entries.next_block)  # The rest of the current block precedes the target.
            seek_forward(entries, segment, dictionary, target)
        else:
            break
    return False


@internal_kernel
def next_match(iterator: TermIterator, segment: SegmentArrays) -> bool:
    """Advance to the next match, and return whether there is one. The matches of each dictionary are in order."""
    entries = iterator.entries
    while iterator.dictionary_index <= (TERM_DICTIONARY if iterator.lists_terms else WORD_DICTIONARY):
        is_in_words = iterator.dictionary_index == WORD_DICTIONARY
        if not _find_accepted_entry(iterator, segment, segment.words if is_in_words else segment.terms):
            iterator.dictionary_index, iterator.is_positioned = iterator.dictionary_index + 1, False
        elif is_in_words:
            iterator.term_address, iterator.form_index = entries.doc_freq, entries.form_code
            return True
        elif iterator.lists_terms or entries.form_code & 1:
            iterator.term_address, iterator.form_index = entries.entry_address, 0
            return True
    return False
