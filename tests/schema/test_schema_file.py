import json

import pytest

from verosim import Analyzer, DateField, Index, InputError, NumberField, TextField
from verosim.cli.main import main
from verosim.schema.schema_file import read_schema

EXPECTED = {
    "title": TextField(Analyzer("spanish", fold_accents=True), 3),
    "meta.type": TextField(),
    "price": NumberField(),
    "released": DateField("%d/%m/%Y"),
}
INLINE = """
title = { type = "text", weight = 3, analyzer = { name = "spanish", fold_accents = true } }
"meta.type" = "text"
price = "number"
released = { type = "date", format = "%d/%m/%Y" }
"""


@pytest.mark.parametrize(
    "text",
    [INLINE, f"\ufeff[fields]{INLINE}".replace("\n", "\r\n"), INLINE.replace('"meta.type" =', "meta.type.type =")],
)
def test_read_schema_returns_declarations(tmp_path, text):
    (path := tmp_path / "schema.toml").write_bytes(text.encode())
    assert read_schema(path) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "declares no field"),
        ("\na = text", "line 2"),
        ('a = "float"', "field 'a': type must be one of text, keyword"),
        ("[a]\nweight = 2", "field 'a': type must be"),
        ('a = { type = "number", weight = 2 }', "field 'a': a number field has no option 'weight'"),
        ('a = { type = "text", analyzer = { stem = 1 } }', "analyzer has no option 'stem'"),
        ('"a.b" = "text"\na.b = "text"', "declared twice"),
    ],
)
def test_read_schema_names_file_and_cause(tmp_path, text, message):
    (path := tmp_path / "schema.toml").write_text(text)
    with pytest.raises(InputError, match=f"schema.toml is not a valid schema: .*{message}"):
        read_schema(path)


def test_commands_create_show_and_update_schema(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "schema.toml").write_text(INLINE)
    (tmp_path / "notes.toml").write_text('notes = "text"')
    (tmp_path / "in.csv").write_text("id,title,price,notes\na,perros,2,dogs\n")
    for _ in range(2):
        assert not main(["index", "idx", "in.csv", "--schema", "schema.toml"])
    assert main(["index", "idx", "in.csv", "--schema", "notes.toml"]) == 1
    assert "update_schema" in capsys.readouterr().err
    assert not main(["update-schema", "idx", "--schema", "notes.toml"])
    assert not main(["stats", "idx", "--json"])
    schema = json.loads(capsys.readouterr().out.splitlines()[-1])["schema"]
    assert (schema["title"], schema["price"]) == (
        {"type": "text", "analyzer": "spanish", "weight": 3},
        {"type": "number"},
    )
    assert Index.open("idx").search("dog").ids == ["a"]
