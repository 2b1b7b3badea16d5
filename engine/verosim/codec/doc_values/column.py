"""One column: a sorted dictionary of distinct values, the documents of each value, and the values of each document.

A value's *code* is its index in the dictionary, which is sorted by kind, key, exact number, style and text. The values
of one kind are a *section*, so a range of numbers, dates or text is a range of codes in each section, and a range of
postings.

    keys            for each code, its key divided by `key_scale`
    styles          for each code
    text            NUL-terminated for each code; empty if no value has text
    text_starts     for each code, its offset in `text`; then the size
    posting_starts  for each code, its first index in `postings`; then their number
    postings        doc ids, sorted by code and then by doc id
    doc_starts      if multi-valued: for each doc id, its first index in `codes`; then their number
    codes           sorted by doc id and then by code; if single-valued, one for each doc id, or -1

All but `text` are packed arrays. A sparse column has neither `doc_starts` nor `codes`.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from copy import copy
from functools import reduce
from itertools import accumulate, pairwise
from operator import or_
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from verosim.arrays import EMPTY_I64, F64, I32, I64, U8, Bitset
from verosim.codec.doc_values import column_kernels as kernels
from verosim.codec.doc_values import entries as encoding
from verosim.codec.doc_values.entries import LAST_KEYED_KIND, OBJECT_KIND, ColumnEntries, Shape, SortKey
from verosim.codec.doc_values.packed_arrays import PackedWriter, read_items
from verosim.codec.doc_values.string_kernels import IS_INEXACT
from verosim.codec.streams import DOC_VALUES, StreamArrays, create_memory_stream
from verosim.jit.bitsets import count_bits, get_bits, list_doc_ids
from verosim.jit.intrinsics import PADDING
from verosim.jit.strings import PADDING_BYTES, find_string_offsets
from verosim.schema.fields import Field
from verosim.schema.values import NUMBER_KINDS, Number, ValueKind, parse_number

SPARSE_RATIO = 64
"""A column with fewer entries than one for this many documents is sparse: scanning its postings is cheap."""
MIN_KEY, MAX_KEY = -(1 << 63), (1 << 63) - 1
MIN_SCAN_STEPS, SCAN_STEPS_PER_HIT = 1 << 15, 64
"""A sort scans this many postings before it counts the hits. Reading one hit's value costs about this many steps."""
POSITION_BUFFER_SIZE = 4096
ABSENT = -1


class ColumnInfo(msgspec.Struct, array_like=True):
    """The offsets of the arrays are relative to `offset`, which is the column's in the stream."""

    offset: int
    size: int
    entry_count: int
    sections: list[tuple[int, int]]
    """Each kind, and the code after its last."""
    shape: int
    is_multi_valued: bool
    has_inexact_numbers: bool
    empty_string_code: int
    key_scale: int
    keys: int
    styles: int
    text: int
    text_starts: int
    posting_starts: int
    postings: int
    doc_starts: int
    codes: int


class EncodedColumn(NamedTuple):
    info: ColumnInfo
    data: U8
    item_ends: I64


class _Dictionary(NamedTuple):
    kinds: U8
    keys: I64
    styles: I32
    text: U8
    text_starts: I64


def _rank_inexact_numbers(text: bytes, offsets: I64, styles: I32) -> I64:
    """Return ranks that order the values with one key exactly: zero for an exact number, negative for a smaller one."""
    indexes, ranks = np.flatnonzero(styles == IS_INEXACT), np.zeros(len(styles), np.int64)
    texts = encoding.unpack_text(encoding.select_text(text, offsets, indexes).tobytes())
    sort_keys = {text: encoding.create_number_sort_key(parse_number(text) or 0) for text in texts}
    ordered = enumerate(sorted(sort_keys, key=lambda text: (sort_keys[text], text)), 1)
    ranks_by_text = {text: rank if sort_keys[text][2] > 0 else rank - len(sort_keys) - 1 for rank, text in ordered}
    ranks[indexes] = list(map(ranks_by_text.__getitem__, texts))
    return ranks


def _merge_dictionaries(batches: Sequence[ColumnEntries]) -> tuple[_Dictionary, I32]:
    """Return the sorted distinct values, and the code of each of the batches' values."""
    kinds, keys, styles = map(np.concatenate, zip(*((b.kinds, b.keys, b.styles) for b in batches), strict=True))
    text = b"".join([*(batch.text for batch in batches), PADDING_BYTES])
    sort_keys, offsets = [kinds, keys, styles], EMPTY_I64
    if len(text) > len(kinds) + PADDING:
        offsets = find_string_offsets(text)
        sort_keys.append(encoding.rank_text(text, len(kinds)))
        if (styles == IS_INEXACT).any():
            sort_keys.insert(2, _rank_inexact_numbers(text, offsets, styles))
    sort_keys = [array for array in sort_keys if (array != array[:1]).any()] or [kinds]
    order = np.argsort(sort_keys[0]) if len(sort_keys) == 1 else np.lexsort(sort_keys[::-1])
    is_first, codes = np.zeros(len(order), np.bool_), np.empty(len(order), np.int32)
    is_first[:1] = True
    for array in (array[order] for array in sort_keys):
        is_first[1:] |= array[1:] != array[:-1]
    codes[order] = is_first.cumsum(dtype=np.int32) - 1
    firsts = order[is_first]
    sorted_text, text_starts = np.empty(0, np.uint8), np.zeros(len(firsts) + 1, np.int64)
    if len(offsets):
        sorted_text = encoding.select_text(text, offsets, firsts)
        np.cumsum(offsets[firsts + 1] - offsets[firsts], out=text_starts[1:])
    return _Dictionary(kinds[firsts], keys[firsts], styles[firsts], sorted_text, text_starts), codes


def _sort_entries(batches: Sequence[ColumnEntries], value_codes: I32) -> I64:
    """Return the sorted distinct entries, each as its code above 32 bits of doc id."""
    entries, start = np.empty(sum(len(batch.codes) for batch in batches), np.int64), 0
    for batch in batches:
        shifted_codes = value_codes[: len(batch.kinds)].astype(np.int64) << 32
        np.add(shifted_codes[batch.codes], batch.doc_ids, out=entries[start : start + len(batch.codes)])
        value_codes, start = value_codes[len(batch.kinds) :], start + len(batch.codes)
    entries.sort()
    is_distinct = entries[1:] != entries[:-1]
    return entries if is_distinct.all() else entries[np.append(True, is_distinct)]


def _compute_starts(indexes: I64, count: int) -> I64:
    starts = np.zeros(count + 1, np.int64)
    np.bincount(indexes, minlength=count).cumsum(out=starts[1:])
    return starts


def encode_column(batches: Sequence[ColumnEntries], doc_count: int) -> EncodedColumn:
    """The result depends only on the set of entries, and not on their order or their division into `batches`."""
    (kinds, keys, styles, text, text_starts), value_codes = _merge_dictionaries(batches)
    writer, key_scale = PackedWriter(), int(np.gcd.reduce(keys)) or 1
    offsets = [writer.append_array(keys // key_scale), writer.append_array(styles)]
    offsets += [writer.append_bytes(text, text_starts), writer.append_array(text_starts)]
    entries = _sort_entries(batches, value_codes)
    entry_count, doc_ids = len(entries), entries & 0xFFFFFFFF
    entries >>= 32
    offsets += [writer.append_array(_compute_starts(entries, len(kinds))), writer.append_array(doc_ids)]
    if entry_count * SPARSE_RATIO < doc_count:
        is_multi_valued = len(np.unique(doc_ids)) < entry_count
        offsets += [ABSENT, ABSENT]
    else:
        codes = np.full(doc_count, ABSENT, np.int32)
        codes[doc_ids] = entries
        if is_multi_valued := int(np.count_nonzero(codes >= 0)) < entry_count:
            offsets.append(writer.append_array(_compute_starts(doc_ids, doc_count)))
            doc_ids <<= 32
            entries |= doc_ids
            entries.sort()
            entries &= 0xFFFFFFFF
            offsets.append(writer.append_array(entries))
        else:
            offsets += [ABSENT, writer.append_array(codes)]
    data, item_ends = writer.finish()
    kind_counts = np.bincount(kinds).tolist()
    sections = [(kind, stop) for kind, stop in enumerate(accumulate(kind_counts)) if kind_counts[kind]]
    is_empty_string = (text_starts[1:] - text_starts[:-1] <= 1) & (kinds > LAST_KEYED_KIND) & (kinds < OBJECT_KIND)
    empty_string_code = int(is_empty_string.argmax()) if is_empty_string.any() else ABSENT
    shape = int(reduce(or_, {batch.shape for batch in batches}))
    flags = is_multi_valued, bool((styles == IS_INEXACT).any())
    info = ColumnInfo(0, len(data), entry_count, sections, shape, *flags, empty_string_code, key_scale, *offsets)
    return EncodedColumn(info, data, item_ends)


class Column:
    """Reads a column in place. Doc ids and bitsets are the segment's own."""

    def __init__(self, streams: StreamArrays, info: ColumnInfo, doc_count: int, field: Field | None) -> None:
        self.info, self.doc_count, self.field = info, doc_count, field
        self.cache_key = object()
        """Identifies the column without keeping its segment open."""
        stops = [stop for _, stop in info.sections]
        ranges = map(range, [0, *stops], stops, strict=False)
        self._all_sections = dict(zip((kind for kind, _ in info.sections), ranges, strict=True))
        self.sections = {ValueKind(kind): codes for kind, codes in self._all_sections.items() if kind < OBJECT_KIND}
        """The codes of the scalars of each kind."""
        self.scalar_count = sum(map(len, self.sections.values()))
        self.existing_codes = range(self.scalar_count + (OBJECT_KIND in self._all_sections))
        """A document with one of these has the field."""
        self._value_count, self._streams, self._is_sparse = max(stops, default=0), streams, info.codes == ABSENT
        arrays = ("keys", "text", "text_starts", "posting_starts", "postings", "doc_starts", "codes")
        self.arrays = kernels.ColumnArrays(
            streams=streams,
            is_multi_valued=int(info.is_multi_valued),
            key_scale=info.key_scale,
            **{name: info.offset + getattr(info, name) for name in arrays},
        )

    @classmethod
    def from_entries(cls, batches: Sequence[ColumnEntries], doc_count: int, field: Field | None) -> Self:
        """Encode a column in memory."""
        info, data, _ = encode_column(batches, doc_count)
        return cls(create_memory_stream(DOC_VALUES, data), info, doc_count, field)

    def hide_items(self) -> Self:
        """Return a view of a column of lists in which each list exists, and has no scalar."""
        view = copy(self)
        view.sections, view.scalar_count, view.existing_codes = {}, 0, range(self._value_count)
        view.cache_key = self.cache_key, "lists"
        return view

    def _read_array(self, array: int, indexes: NDArray[Any] | int) -> I64:
        """Return the items at `indexes`, or that many from the start."""
        indexes = np.arange(indexes, dtype=np.int32) if isinstance(indexes, int) else indexes
        return read_items(self._streams, self.info.offset + array, indexes)

    def _read_keys(self, codes: NDArray[Any] | int) -> I64:
        return self._read_array(self.info.keys, codes) * self.info.key_scale

    def _read_text(self, codes: I64) -> bytes:
        out = np.empty(16 * len(codes) + PADDING, np.uint8)
        if (size := kernels.copy_text(self.arrays, codes, out)) + 8 > len(out):
            out = np.empty(size + 8, np.uint8)
            kernels.copy_text(self.arrays, codes, out)
        return out[:size].tobytes()

    def _read_postings(self) -> tuple[I32, I32]:
        """Return the doc id and the code of every entry."""
        doc_ids = self._read_array(self.info.postings, self.info.entry_count).astype(np.int32)
        doc_counts = np.diff(self._read_array(self.info.posting_starts, self._value_count + 1))
        return doc_ids, np.arange(self._value_count, dtype=np.int32).repeat(doc_counts)

    def read_all_entries(self) -> ColumnEntries:
        count, sections = self._value_count, self._all_sections
        kinds = np.array(list(sections), np.uint8).repeat(np.array(list(map(len, sections.values())), np.int64))
        styles, text = self._read_array(self.info.styles, count).astype(np.int32), self._read_text(np.arange(count))
        return ColumnEntries(
            *self._read_postings(), kinds, self._read_keys(count), styles, text, Shape(self.info.shape)
        )

    def read_values(self, codes: I64) -> list[Any]:
        """Return the scalars with the sorted `codes`."""
        values = encoding.unpack_text(self._read_text(codes))
        for kind, section in self.sections.items():
            if kind <= LAST_KEYED_KIND:
                part = slice(*codes.searchsorted((section.start, section.stop)))
                keys, styles = self._read_keys(codes[part]), self._read_array(self.info.styles, codes[part])
                values[part] = encoding.decode_values(kind, keys, styles, values[part])
        return values

    def read_doc_codes(self, doc_ids: I32) -> tuple[I32, NDArray[Any]]:
        """Return the doc id and the code of each entry of the sorted `doc_ids`. -1 is no value."""
        if self._is_sparse:
            all_doc_ids, codes = self._read_postings()
            is_selected = np.isin(all_doc_ids, doc_ids)
            return all_doc_ids[is_selected], codes[is_selected]
        if not self.info.is_multi_valued:
            return doc_ids, self._read_array(self.info.codes, doc_ids)
        starts = self._read_array(self.info.doc_starts, doc_ids)
        sizes = self._read_array(self.info.doc_starts, doc_ids + 1) - starts
        positions = np.arange(sizes.sum()) + (starts - sizes.cumsum() + sizes).repeat(sizes)
        return doc_ids.repeat(sizes), self._read_array(self.info.codes, positions)

    def read_max_numbers(self, out: F64) -> None:
        """Raise `out[doc_id]`, which is NaN or a number, to each of the document's numbers."""
        numbers = np.full(self._value_count, np.nan)
        for codes in (np.arange(s.start, s.stop) for kind, s in self.sections.items() if kind in NUMBER_KINDS):
            numbers[codes] = encoding.convert_keys_to_floats(self._read_keys(codes)).clip(-1e300, 1e300)
        doc_ids, entry_codes = self._read_postings()
        np.fmax.at(out, doc_ids, numbers[entry_codes])

    def count_values(self, hits: Bitset) -> tuple[I64, NDArray[Any]]:
        """Return the sorted codes of the scalars that `hits` have, and the number of hits with each."""
        if self._is_sparse:
            doc_ids, codes = self._read_postings()
            counts: NDArray[Any] = np.bincount(codes[get_bits(hits, doc_ids)], minlength=self._value_count)
        else:
            counts = np.zeros(self._value_count + 1, np.int32)
            kernels.count_codes(self.arrays, list_doc_ids(hits), np.empty(POSITION_BUFFER_SIZE, np.int32), counts)
            counts = counts[1:]
        counted_codes = np.flatnonzero(counts[: self.scalar_count] > 0)
        return counted_codes, counts[counted_codes]

    def find_extremes(self, kind: ValueKind, hits: Bitset, k: int, is_descending: bool) -> I64:
        """Return the first `k` of `hits` in the order of one section, and those whose key ties with the last.

        Each row is a doc id, with the code and the key of its first value in that order. The empty string is omitted.
        """
        section, is_keyed = self.sections[kind], kind <= LAST_KEYED_KIND
        start, stop = section.start + (section.start == self.info.empty_string_code), section.stop
        capacity, max_steps = 2 * k + 64, MIN_SCAN_STEPS + SCAN_STEPS_PER_HIT * k
        while True:
            out, docs = np.empty(3 * capacity, np.int64), hits.copy() if self.info.is_multi_valued else hits
            count = kernels.collect_extremes(self.arrays, start, stop, is_keyed, is_descending, k, max_steps, docs, out)
            if count != kernels.INCOMPLETE:
                return out[: 3 * count].reshape(-1, 3)
            capacity, max_steps = count_bits(hits), MAX_KEY
            if not self._is_sparse and capacity * SCAN_STEPS_PER_HIT < self.info.entry_count:
                return self._sort_hits(range(start, stop), is_keyed, hits, k, is_descending)

    def _sort_hits(self, section: range, is_keyed: bool, hits: Bitset, k: int, is_descending: bool) -> I64:
        """`find_extremes` for few hits, whose values are faster to read than to find in value order."""
        doc_ids, codes = self.read_doc_codes(list_doc_ids(hits))
        order = np.flatnonzero((codes >= section.start) & (codes < section.stop))
        order = order[np.argsort(-codes[order] if is_descending else codes[order])]
        if self.info.is_multi_valued:
            order = order[np.sort(np.unique(doc_ids[order], return_index=True)[1])]
        rows = np.stack([doc_ids[order], codes[order], self._read_keys(codes[order])], axis=1)
        tie_keys = rows[:, 2 if is_keyed else 1]
        return rows if len(rows) <= k else rows[: k + np.count_nonzero(tie_keys[k:] == tie_keys[k - 1])]

    def read_sort_keys(self, kind: ValueKind, codes: Sequence[int], keys: Sequence[int]) -> list[SortKey]:
        """Return the sort keys of values of one `kind`, whose codes and keys are given."""
        if kind is ValueKind.DATE:
            return [(1, key) for key in keys]
        if kind <= LAST_KEYED_KIND and not self.info.has_inexact_numbers:
            return [(0, key, 0) for key in keys]
        texts = encoding.unpack_text(self._read_text(np.array(codes, np.int64)))
        if kind > LAST_KEYED_KIND:
            return [(2, text) for text in texts]
        pairs = zip(texts, keys, strict=True)
        return [
            encoding.create_number_sort_key(parse_number(text) or 0) if text else (0, key, 0) for text, key in pairs
        ]

    def bisect_numbers(self, kind: ValueKind, sort_key: SortKey, is_right: bool) -> int:
        """Return the first code of a section whose number is at least `sort_key`, or above it if `is_right`."""

        def read_sort_key(code: int) -> SortKey:
            return self.read_sort_keys(kind, [code], [sort_key[1]])[0]

        selection = ValueSelection(self)
        selection.add_keys(kind, sort_key[1], sort_key[1] + 1)
        (codes,) = selection.resolve_codes()
        return codes.start + (bisect_right if is_right else bisect_left)(codes, sort_key, key=read_sort_key)

    def is_consistent(self) -> bool:
        """Return whether the postings are in range, and encoding them again gives the same arrays and header."""
        starts = self._read_array(self.info.posting_starts, self._value_count + 1)
        if starts[0] or starts[-1] != self.info.entry_count or (np.diff(starts) <= 0).any():
            return False
        entries = self.read_all_entries()
        if ((entries.doc_ids < 0) | (entries.doc_ids >= self.doc_count)).any():
            return False
        expected, doc_ids = self.from_entries([entries], self.doc_count, self.field), np.arange(self.doc_count)
        arrays: list[Any] = [*entries, *self.read_doc_codes(doc_ids.astype(np.int32))]
        expected_arrays: list[Any] = [*expected.read_all_entries(), *expected.read_doc_codes(doc_ids.astype(np.int32))]
        has_same_header = expected.info == msgspec.structs.replace(self.info, offset=0)
        pairs = zip(arrays, expected_arrays, strict=True)
        return has_same_header and all(np.array_equal(a, b) if isinstance(a, np.ndarray) else a == b for a, b in pairs)


class ValueSelection:
    """A union of ranges of a column's values, which one kernel call resolves. A bound of None is unbounded."""

    __slots__ = ("_ranges", "_text_bounds", "column")

    def __init__(self, column: Column) -> None:
        self.column = column
        self._ranges: list[int] = []
        self._text_bounds: list[bytes] = []

    def add_code_range(self, codes: range) -> None:
        self._ranges += codes.start, codes.stop, kernels.BY_CODE, 0, 0

    def add_codes(self, codes: Iterable[int] | I64) -> None:
        ordered = np.unique(codes if isinstance(codes, np.ndarray) else np.fromiter(codes, np.int64))
        run_starts = np.flatnonzero(np.diff(ordered, prepend=-2) > 1).tolist()
        for start, stop in pairwise([*run_starts, len(ordered)]):
            self.add_code_range(range(ordered[start], ordered[stop - 1] + 1))

    def add_keys(self, kind: ValueKind, start: int | None, stop: int | None) -> None:
        """Add the half-open range of microseconds, or of encoded numbers."""
        if section := self.column.sections.get(kind):
            bounds = MIN_KEY if start is None else start, MAX_KEY if stop is None else stop
            self._ranges += section.start, section.stop, kernels.BY_KEY, *bounds

    def add_numbers(
        self, kinds: Iterable[ValueKind], low: Number | None, high: Number | None, low_open: bool, high_open: bool
    ) -> None:
        column = self.column
        first = None if low is None else encoding.create_number_sort_key(low)
        last = first if high is low else None if high is None else encoding.create_number_sort_key(high)
        for kind in filter(column.sections.__contains__, kinds):
            if column.info.has_inexact_numbers:
                start = column.bisect_numbers(kind, first, low_open) if first else column.sections[kind].start
                stop = column.bisect_numbers(kind, last, not high_open) if last else column.sections[kind].stop
                self.add_code_range(range(start, stop))
            else:  # A bound's own key precedes it if the bound is greater than the key's decimal form.
                start_key = first[1] + (first[2] + low_open > 0) if first else None
                self.add_keys(kind, start_key, last[1] + (last[2] - high_open >= 0) if last else None)

    def add_text(self, low: str | None, high: str | None, low_open: bool, high_open: bool) -> None:
        """Add a range of the strings that are neither numbers nor dates."""
        # No escaped text lies between a string and that string followed by 01, and FF exceeds all UTF-8.
        start = b"" if low is None else _encode_bound(low) + b"\1" * low_open
        stop = b"\xff" if high is None else _encode_bound(high) + b"\1" * (not high_open)
        for kind, section in self.column.sections.items():
            if kind > LAST_KEYED_KIND:
                self._ranges += section.start, section.stop, kernels.BY_TEXT, 0, 0
                self._text_bounds += start, stop

    def collect_docs(self, out: Bitset) -> I64:
        """Set the bits of the documents that have a selected value, and return the resolved ranges."""
        ranges = np.array(self._ranges, np.int64)
        if self._ranges:
            kernels.match_ranges(self.column.arrays, ranges, b"\0".join([*self._text_bounds, PADDING_BYTES]), out)
        return ranges

    def resolve_codes(self) -> list[range]:
        """Return the codes of each range that was added."""
        return [
            range(start, stop)
            for start, stop, *_ in self.collect_docs(EMPTY_I64).reshape(-1, kernels.RANGE_SIZE).tolist()
        ]


def _encode_bound(text: str) -> bytes:
    return encoding.escape_text(text).encode(errors="surrogatepass")
