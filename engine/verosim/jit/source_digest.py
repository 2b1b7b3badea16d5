"""The cache key of a kernel: a digest of its module and of every first-party module that it transitively imports."""

import re
import sys
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

import xxhash

FIRST_PARTY_PACKAGES = ("verosim", "verosim_storage")
# `ast.parse` would add about 50 ms to start-up. A false match, such as one in a docstring, only widens the digest.
IMPORT_STATEMENT = re.compile(r"^ *(?:lazy )?(?:from ([\w.]+) )?import (\([^)]*\)|.*)", re.MULTILINE)


@cache
def compute_source_digest(module_name: str) -> int:
    packages = (*FIRST_PARTY_PACKAGES, module_name.partition(".")[0])
    module_names, digests = [module_name], []
    for name in module_names:
        digest, imported_names = _scan_module(name, packages)
        digests.append(digest)
        module_names += [imported for imported in imported_names if imported not in module_names]
    return xxhash.xxh3_64_intdigest(repr(digests).encode())


@cache
def _scan_module(module_name: str, packages: tuple[str, ...]) -> tuple[int, list[str]]:
    """Return the digest of a module's source, and the modules of `packages` that it imports."""
    path = _find_source_file(module_name) or Path(sys.modules[module_name].__file__ or "")
    source, imported_names = path.read_text("utf-8"), []
    package = module_name if path.name == "__init__.py" else module_name.rpartition(".")[0]
    for origin, targets in IMPORT_STATEMENT.findall(source):
        names = re.findall(r"[\w.]+", targets)
        if origin:  # In `from package import name`, the name can be a submodule.
            origin = resolve_name(origin, package)
            names = [origin, *(f"{origin}.{name}" for name in names)]
        imported_names += [name for name in names if name.partition(".")[0] in packages and _find_source_file(name)]
    return xxhash.xxh3_64_intdigest(source.encode()), list(dict.fromkeys(imported_names))


@cache
def _find_source_file(module_name: str) -> Path | None:
    """Locate a module without importing it, since a lazy import may not have been resolved yet."""
    parent_name, _, name = module_name.rpartition(".")
    if not parent_name:
        location = getattr(sys.modules.get(module_name), "__file__", None)
        return Path(location) if location else None
    parent = _find_source_file(parent_name)
    if parent is None or parent.name != "__init__.py":
        return None
    return next(filter(Path.is_file, (parent.with_name(f"{name}.py"), parent.parent / name / "__init__.py")), None)
