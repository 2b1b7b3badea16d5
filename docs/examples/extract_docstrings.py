"""Print the docstrings of Python source files as JSON Lines, without importing them.

    python docs/examples/extract_docstrings.py [DIRECTORY] | verosim index idx -

DIRECTORY is a root of importable modules, by default the standard library.
"""

import ast
import json
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

EXCLUDED_PACKAGES = {"test", "idlelib", "turtledemo"}

type Definition = ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef


def find_modules(root: Path) -> Iterator[tuple[str, Path]]:
    """Yield the dotted name and path of each module. A directory such as site-packages is not a package."""
    for directory, subdirectories, file_names in root.walk():
        subdirectories[:] = sorted(
            name for name in subdirectories if name.isidentifier() and name not in EXCLUDED_PACKAGES
        )
        for path in sorted(directory / name for name in file_names if name.endswith(".py")):
            yield ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"), path


def find_definitions(node: ast.AST, name: str, kind: str) -> Iterator[tuple[str, str, Definition]]:
    """Yield the name, kind and node of each public definition in `node`, except those local to a function."""
    for child in ast.iter_child_nodes(node):
        match child:
            case ast.ClassDef() if not child.name.startswith("_"):
                yield f"{name}.{child.name}", "class", child
                yield from find_definitions(child, f"{name}.{child.name}", "class")
            case ast.FunctionDef() | ast.AsyncFunctionDef() if not child.name.startswith("_"):
                yield f"{name}.{child.name}", "method" if kind == "class" else "function", child
            case ast.If() | ast.Try() | ast.ExceptHandler():
                yield from find_definitions(child, name, kind)


def extract_documents(root: Path) -> Iterator[dict[str, str]]:
    """Yield one document for each documented name. Of a name's several definitions, the first is used."""
    seen_names = set()
    for module, path in find_modules(root):
        try:
            tree = ast.parse(path.read_bytes(), path)
        except SyntaxError as error:
            print(f"skipped {path}: {error}", file=sys.stderr)
            continue
        for name, kind, node in [(module, "module", tree), *find_definitions(tree, module, "module")]:
            if (text := ast.get_docstring(node)) and name not in seen_names:
                seen_names.add(name)
                yield {"id": name, "text": text, "kind": kind, "package": module.partition(".")[0]}


if __name__ == "__main__":
    root = Path(sys.argv[1] if len(sys.argv) > 1 else sysconfig.get_path("stdlib"))
    if not root.is_dir():
        sys.exit(f"{root} is not a directory")
    for document in extract_documents(root):
        print(json.dumps(document))
