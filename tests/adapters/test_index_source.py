import copy
import gc
import subprocess
import sys

import pytest

import verosim
from verosim.adapters.index_source import open_or_create_index


def test_temporary_index_is_deleted_with_its_last_reference():
    index = copy.deepcopy(open_or_create_index(None))
    gc.collect()
    directory = index.path
    assert directory.is_dir()
    del index
    gc.collect()
    assert not directory.exists()


def test_open_or_create_index_rejects_a_nonempty_directory(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(verosim.IndexExistsError, match="not empty"):
        open_or_create_index(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_import_without_the_framework_names_the_missing_extra():
    program = """
import importlib, sys, verosim
sys.modules.update(dict.fromkeys(["langchain_core", "llama_index", "haystack", "pandas"]))
for name in ("langchain", "llamaindex", "haystack", "pyterrier"):
    try:
        importlib.import_module(f"verosim.adapters.{name}")
    except verosim.MissingExtraError as error:
        print(f'".[{name}]"' in str(error))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["True"] * 4
