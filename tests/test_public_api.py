"""Pins the public signatures. After an intended change: python -m tests.test_public_api > tests/public_api.txt"""

import importlib
import inspect
import re
from annotationlib import Format
from functools import cached_property
from pathlib import Path

import verosim

EXPECTED_PATH = Path(__file__).with_name("public_api.txt")
DOCUMENTED_NAMES = {
    "verosim": verosim.__all__,
    "verosim.evaluation.bench": ["bench"],
    "verosim.evaluation.comparison": ["evaluate"],
    "verosim.evaluation.suite": ["read_suite"],
    "verosim.evaluation.tuning": ["tune"],
    "verosim.evaluation.workload": ["Workload"],
    "verosim.formats.ciff": ["read_ciff", "write_ciff"],
    "verosim.formats.qrels": ["read_qrels"],
    "verosim.formats.runs": ["write_run"],
    "verosim.formats.topics": ["read_topics"],
    "verosim.server": ["create_app"],
}
ADAPTER_CLASSES = {
    "verosim.adapters.haystack": ["VerosimDocumentStore", "VerosimRetriever"],
    "verosim.adapters.langchain": ["VerosimRetriever"],
    "verosim.adapters.llamaindex": ["VerosimRetriever"],
    "verosim.adapters.pyterrier": ["VerosimIndexer", "VerosimReranker", "VerosimRetriever"],
}
"""Not in the table, since tests/adapters tests them against their frameworks' interfaces."""
FACTORY_CREATED_CLASSES = {
    "Explanation", "Hit", "Index", "LoadSummary", "Model", "Query", "Results", "Snapshot", "Snippet", "Stats", "Writer"
}  # fmt: skip
"""Their constructors are not public."""


def format_signature(function):
    """Format the parameters' names, kinds and defaults. `**options` is followed by the keys of its TypedDict."""
    signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    parameters, option_names = [], []
    for parameter in signature.parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            for options_type in getattr(parameter.annotation, "__args__", ()):
                option_names += sorted(getattr(options_type, "__optional_keys__", ()))
        if parameter.name != "self":
            parameters.append(parameter.replace(annotation=parameter.empty))
    return str(inspect.Signature(parameters)) + (f"  # {', '.join(option_names)}" if option_names else "")


def format_class(cls):
    """Yield a line for the class, and one for each public method, property and field that no listed base has."""
    has_constructor = not issubclass(cls, Exception) and cls.__name__ not in FACTORY_CREATED_CLASSES
    public_bases = [base for base in cls.__mro__[1:] if base.__name__ in verosim.__all__][:1]
    shown_bases = ", ".join(base.__name__ for base in (cls.__bases__ if issubclass(cls, Exception) else public_bases))
    yield f"class {cls.__name__}{format_signature(cls) if has_constructor else ''}{shown_bases and ' < '}{shown_bases}"
    listed_elsewhere = {ancestor for base in public_bases for ancestor in base.__mro__}
    bases = [base for base in cls.__mro__ if base.__module__.startswith("verosim") and base not in listed_elsewhere]
    names = {name for base in bases for name in (*vars(base), *inspect.get_annotations(base, format=Format.STRING))}
    names.update(name for base in bases for name in vars(base).get("__static_attributes__", ()))
    for name in sorted(name for name in names if not name.startswith("_")):
        is_method = inspect.isroutine(member := getattr(cls, name, None)) and not isinstance(member, cached_property)
        yield f"    .{name}{format_signature(member) if is_method else ''}"


def format_public_api():
    lines = []
    for module_name, names in DOCUMENTED_NAMES.items():
        lines.append(f"[{module_name}]")
        for name in sorted(names):
            member = getattr(importlib.import_module(module_name), name)
            lines += format_class(member) if inspect.isclass(member) else [f"def {name}{format_signature(member)}"]
        lines.append("")
    return "\n".join(lines[:-1])


def test_public_signatures_equal_the_expected_table():
    assert format_public_api().splitlines() == EXPECTED_PATH.read_text("utf-8").splitlines()


def test_every_name_that_the_docs_import_is_pinned():
    docs = "\n".join(path.read_text("utf-8") for path in (Path(__file__).parent.parent / "docs").glob("*.md"))
    imports = re.findall(r"^from (verosim\S*) import (.+)", docs, re.MULTILINE)
    assert len(imports) > 10
    for module_name, names in imports:
        assert set(names.split(", ")) <= set((DOCUMENTED_NAMES | ADAPTER_CLASSES)[module_name])


if __name__ == "__main__":
    print(format_public_api())
