"""The architecture: imports go downwards, only the codec knows the file format, and entry points import lazily."""

import ast
import graphlib
from collections import defaultdict
from functools import cache
from pathlib import Path

import pytest

from tests.subprocesses import run_python

ROOT = Path(__file__).parent.parent
# Lowest first. A component is a package or a module, and imports only from lower layers.
LAYERS = [
    "verosim_storage",
    "arrays bounded_cache errors terminal version",
    "cancellation extras specs",
    "jit",
    "analysis formats",
    "schema",
    "codec ingest",
    "similarity",
    "reader",
    "query",
    "search",
    "highlight",
    "search.results",
    "search.presentation",
    "indexer",
    "tools",
    "distributed migration",
    "index",
    "__init__",
    "adapters evaluation server warming",
    "cli",
    "__main__",
]
LEVELS = {component: level for level, layer in enumerate(LAYERS) for component in layer.split()}
MODULE_PATHS = {
    ".".join(path.relative_to(root).with_suffix("").parts): path
    for root in (ROOT / "engine", ROOT / "storage")
    for path in root.rglob("*.py")
}


@cache
def list_nodes(module):
    return list(ast.walk(ast.parse(MODULE_PATHS[module].read_text("utf-8"))))


def iter_imports(module):
    """Yield the product modules that `module` imports, including lazily and within functions."""
    for node in list_nodes(module):
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            source = getattr(node, "module", alias.name)
            candidates = (f"{source}.{alias.name}", source, f"{source}.__init__")
            yield from [candidate for candidate in candidates if candidate in MODULE_PATHS][:1]


def get_component(module):
    names = module.removeprefix("verosim.").split(".")
    return submodule if (submodule := ".".join(names[:2])) in LEVELS else names[0]


def list_modules_above_codec():
    """Omit the reader of format 1, which is that format's codec."""
    modules = (module for module in MODULE_PATHS if not module.startswith("verosim.migration.format_1"))
    return [module for module in modules if LEVELS[get_component(module)] > LEVELS["codec"]]


def test_components_import_only_from_lower_layers():
    assert set(map(get_component, MODULE_PATHS)) == set(LEVELS)
    imports = [(module, imported) for module in MODULE_PATHS for imported in iter_imports(module)]
    assert len(imports) > 500
    upward_imports = {
        f"{module} -> {imported}"
        for module, imported in imports
        if get_component(module) != get_component(imported)
        and LEVELS[get_component(module)] <= LEVELS[get_component(imported)]
    }
    assert upward_imports == set()


def test_module_imports_are_acyclic():
    sorter = graphlib.TopologicalSorter({module: set(iter_imports(module)) for module in MODULE_PATHS})
    assert set(sorter.static_order()) == set(MODULE_PATHS)


POSTINGS_FORMAT_NAMES = {"START_BITS", "START_MASK", "split_nibbles", "sum_nibbles"}
ENCODED_ARRAY_NAMES = {"postings", "exceptions", "skip_table"}
POSTING_SHIFTS, POSTING_MASKS = {4}, {0xF, 0xFFF, 0xFFF0}


def get_identifier(node):
    return getattr(node, "id", None) or getattr(node, "attr", None)


def decodes_postings(node):
    """Return whether `node` shifts or masks an item of a postings list, or uses the widths of a posting's fields."""
    if not isinstance(getattr(node, "op", None), ast.LShift | ast.RShift | ast.BitAnd):
        return get_identifier(node) in POSTINGS_FORMAT_NAMES
    left, right = (node.left, node.right) if isinstance(node, ast.BinOp) else (node.target, node.value)
    if isinstance(left, ast.Subscript) and get_identifier(left.value) in ENCODED_ARRAY_NAMES:
        return True
    constants = POSTING_MASKS if isinstance(node.op, ast.BitAnd) else POSTING_SHIFTS
    return not isinstance(left, ast.Constant) and isinstance(right, ast.Constant) and right.value in constants


def test_only_the_codec_shifts_or_masks_posting_bits():
    assert sum(map(decodes_postings, list_nodes("verosim.codec.postings"))) > 5
    violations = [
        f"{module}:{node.lineno}: {ast.unparse(node)}"
        for module in list_modules_above_codec()
        for node in filter(decodes_postings, list_nodes(module))
    ]
    assert violations == []


CONTAINER_METHODS = {"put", "get_unverified_array", "read_array", "read_range", "read_json"}
AUXILIARY_FILE_MODULES = {"verosim.indexer.checkpoint", "verosim.tools.file_origins", "verosim.distributed.spills"}
"""Each defines a container of its own, which is not a segment."""


def test_only_the_codec_reads_or_writes_segment_values_by_name():
    modules = {
        module
        for module in list_modules_above_codec()
        for node in list_nodes(module)
        if isinstance(node, ast.Attribute) and node.attr in CONTAINER_METHODS
    }
    assert modules == AUXILIARY_FILE_MODULES


def test_class_names_are_unique():
    modules_by_name = defaultdict(list)
    for module in MODULE_PATHS:
        for node in list_nodes(module):
            if isinstance(node, ast.ClassDef):
                modules_by_name[node.name].append(module)
    # The documented name of the retriever is the same for every framework.
    assert all(module.startswith("verosim.adapters.") for module in modules_by_name.pop("VerosimRetriever"))
    assert {name: modules for name, modules in modules_by_name.items() if len(modules) > 1} == {}


@pytest.mark.parametrize(
    "program", ["import verosim; verosim.Dirichlet()", "import verosim.cli.main as m; m.build_parser().format_help()"]
)
def test_import_and_cli_help_load_neither_numba_nor_numpy(program):
    assert run_python(f"{program}; import sys; print({{'numba', 'numpy'}} & set(sys.modules))") == "set()\n"


def test_star_import_resolves_every_public_name():
    assert run_python("from verosim import *; print(Index.__name__)") == "Index\n"


def test_warm_compiles_and_caches_every_kernel():
    modules = [module for module, path in MODULE_PATHS.items() if "\n@kernel\n" in path.read_text("utf-8")]
    program = f"""
import importlib, verosim.cli.main
verosim.cli.main.main(["warm"])
members = [member for module in {modules} for member in vars(importlib.import_module(module)).values()]
dispatchers = [member for member in members if hasattr(member, "targetoptions")]
kernels = [member for member in dispatchers if "no_cpython_wrapper" not in member.targetoptions]
print({{kernel.__name__ for kernel in kernels if not (kernel.overloads and kernel.stats.cache_path)}}, len(kernels))
"""
    uncached_kernels, kernel_count = run_python(program).splitlines()[-1].rsplit(" ", 1)
    assert uncached_kernels == "set()"
    assert int(kernel_count) > 40
