"""Inspects and corrupts the files of an index directory."""

from verosim_storage.container import ContainerReader
from verosim_storage.directory import MANIFEST_FILE_NAME, Directory
from verosim_storage.write_lock import LOCK_FILE_NAMES


def list_unreferenced_files(directory):
    """Return the names of the files that the last commit does not reference."""
    referenced = {file.name for file in Directory(directory).read_manifest().files}
    return sorted({path.name for path in directory.iterdir()} - referenced - {MANIFEST_FILE_NAME, *LOCK_FILE_NAMES})


def read_directory_tree(directory):
    return {path.relative_to(directory): path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def get_directory_size(directory):
    return sum(path.stat().st_size for path in directory.iterdir())


def flip_bit(path, offset, bit=0):
    with path.open("r+b") as file:
        file.seek(offset)
        (byte,) = file.read(1)
        file.seek(offset)
        file.write(bytes([byte ^ (1 << bit)]))


def locate_record(path, name):
    """Return the file offset of a container's record, which must not be all zeros."""
    container = ContainerReader(path)
    return container.data.rindex(container.read_array(name).tobytes())
