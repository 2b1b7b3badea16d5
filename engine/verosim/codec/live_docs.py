"""Live docs: one container per commit with deletions, with a zstd-compressed bitset under each segment's file name."""

from collections.abc import Mapping

import numpy as np
import zstandard

from verosim.arrays import Bitset
from verosim_storage.container import ContainerReader
from verosim_storage.directory import Directory


def write_live_docs(directory: Directory, bitsets: Mapping[str, Bitset]) -> ContainerReader:
    writer = directory.create_container("deletions")
    for segment_name, bitset in bitsets.items():
        writer.put(segment_name, zstandard.compress(bitset.data, 1))
    return directory.open_container(writer.finish())


def read_live_docs(container: ContainerReader, segment_name: str) -> Bitset:
    return np.frombuffer(zstandard.decompress(container.read_array(segment_name).data), np.int64)
