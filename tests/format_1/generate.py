"""Write the Snowball-stemmed format-1 fixtures and their expected results.

The committed fixtures were written by release 1.0 (commit 3a53f15) on Python 3.14 with PyStemmer 3.1, and must never
be regenerated with a later release. This script documents their contents:

    python tests/format_1/generate.py OUTPUT_DIRECTORY
"""

import json
import lzma
import random
import sys
from itertools import accumulate
from pathlib import Path

import verosim

ENGLISH_ROOTS = [
    "connect",
    "gener",
    "nation",
    "comput",
    "observ",
    "oper",
    "relat",
    "educ",
    "activ",
    "install",
    "migr",
    "document",
    "form",
    "direct",
]
ENGLISH_SUFFIXES = ["", "s", "ed", "ing", "ion", "ions", "ive", "ively", "al", "ally", "ate", "ation", "er", "ness"]
ENGLISH_WORDS = [
    "the",
    "of",
    "and",
    "skies",
    "dying",
    "happy",
    "happiness",
    "ponies",
    "user's",
    "naïve",
    "Straße",
    "3.14",
    "1,000",
    "東京都",
    "ＦＵＬＬ",
]
FRENCH_ROOTS = ["parl", "chant", "nation", "continu", "génér", "éclair", "march", "trouv", "pens", "aim"]
FRENCH_SUFFIXES = ["e", "es", "er", "ons", "ez", "aient", "ation", "ations", "ement", "é", "ées", "eur", "euse"]
FRENCH_WORDS = [
    "le",
    "la",
    "de",
    "et",
    "cœur",
    "château",
    "châteaux",
    "l'orage",
    "aujourd'hui",
    "Noël",
    "œuvres",
    "z'ont",
]
MODELS = [
    "auto",
    "dirichlet:mu=1000",
    "jelinek-mercer:weight=0.4",
    "two-stage:mu=50,weight=0.3",
    "absolute-discount:delta=0.7",
    "bm25",
    "lucene-bm25",
    "lucene-dirichlet",
]


def create_vocabulary(roots, suffixes, words, rng):
    vocabulary = [root + suffix for root in roots for suffix in suffixes] + [f"rare{rank}" for rank in range(400)]
    rng.shuffle(vocabulary)
    return words[:3] + vocabulary[:40] + words[3:] + vocabulary[40:]


def create_documents(document_count, vocabulary, rng):
    cumulative_weights = list(accumulate(1 / (rank + 2) for rank in range(len(vocabulary))))

    def sample_text(word_count):
        return " ".join(rng.choices(vocabulary, cum_weights=cumulative_weights, k=word_count))

    documents = []
    for index in range(document_count):
        document = {"id": f"d{index}", "title": sample_text(rng.randrange(3)), "text": sample_text(rng.randrange(9))}
        document["year"] = 1950 + index % 70
        if index % 7 == 0:
            document["tags"] = [sample_text(1), sample_text(2)]
        if index % 11 == 0:
            document["price"] = index / 4
            document["released"] = f"{2000 + index % 25}-{1 + index % 12:02}-{1 + index % 28:02}"
            document["meta"] = {"language": rng.choice(["en", "fr", "es"]), "available": index % 2 == 0}
        documents.append(document)
    # Frequencies around the 4-bit limit, and above 8 bits.
    for index, frequency in enumerate([14, 15, 16, 17, 40, 255, 256, 300], start=21):
        documents[index]["text"] += f" {vocabulary[4]}" * frequency + f" {vocabulary[-1]}" * frequency
    # Stop words leave gaps, so these positions need 2 and 4 bytes.
    documents[31]["text"] = f"{vocabulary[0]} " * 300 + f"{vocabulary[5]} {vocabulary[6]}"
    documents[32]["text"] = f"{vocabulary[7]} " * 400 + f"{vocabulary[0]} " * 66_000 + " ".join(vocabulary[5:7])
    documents[33] = {"id": "identifiant-é-東", "title": "", "text": None, "year": 1900}
    return documents


def write_commits(index, documents, vocabulary):
    """Write one large and two small commits, with replacements and deletions. Return the live documents by id."""
    live_documents = {document["id"]: document for document in documents}
    replacements = [{"id": f"d{suffix}", "text": f"{vocabulary[8]} replaced", "year": 2030} for suffix in (3, 50)]
    for batch in (documents[:-60], documents[-60:-25], documents[-25:] + replacements):
        with index.writer() as writer:
            writer.add_many(batch)
    live_documents |= {document["id"]: document for document in replacements}
    live_documents["A1"] = {"sku": "A1", "id": "row-7", "text": f"{vocabulary[9]} identified"}
    deleted_ids = [f"d{suffix}" for suffix in range(5, len(documents), 20)]
    with index.writer() as writer:
        writer.add(live_documents["A1"], id_field="sku")
        writer.delete(deleted_ids)
    return {key: document for key, document in live_documents.items() if key not in deleted_ids}


def create_searches(vocabulary, lean):
    queries = [" ".join(vocabulary[3:6]), f"{vocabulary[4]} {vocabulary[-1]}", " ".join(vocabulary[38:58]), "replaced"]
    searches = [{"query": query, "model": model, "k": 20} for query in queries for model in MODELS]
    searches.append({"query": " ".join(vocabulary[3:9]), "k": 1000})
    searches.append({"query": f"+{vocabulary[3]} -{vocabulary[4]} {vocabulary[5]}", "syntax": "simple", "k": 20})
    if not lean:
        query = " ".join(vocabulary[3:7])
        searches += [
            {"query": f'+"{vocabulary[5]} {vocabulary[6]}"', "syntax": "simple", "k": 100},
            {"query": f"+title:{vocabulary[3]} tags:{vocabulary[4]}", "syntax": "simple", "k": 20},
            {"query": query, "field_weights": {"title": 3, "tags": 2}, "k": 20},
            {"query": query, "where": {"year": {"gte": 2000, "lt": 2010}}, "k": 20},
            {"query": query, "where": {"meta.language": "fr", "meta.available": True}, "k": 20},
            {"query": query, "where": {"released": {"gte": "2015-06-01"}}, "sort": "-price", "k": 20},
        ]
    return searches


def write_fixture(output_directory, name, analyzer, vocabulary, document_count, **settings):
    index = verosim.Index.create(output_directory / name, analyzer, text_fields=["title", "text", "tags"], **settings)
    documents = write_commits(index, create_documents(document_count, vocabulary, random.Random(name)), vocabulary)
    searches = []
    for arguments in create_searches(vocabulary, index.settings.lean):
        results = index.search(**arguments)
        assert results.ids, arguments
        searches.append(
            {"arguments": arguments, "ids": results.ids, "scores": results.scores.tolist(), "total": results.total}
        )
    statistics = index.stats()
    expected = {
        "documents": documents,
        "searches": searches,
        "analysis": {word: [token.term for token in index.analyze(word)] for word in vocabulary},
        "terms": [list(term) for term in index.terms()],
        "segment_count": statistics.segments,
        "deleted_count": statistics.deleted,
    }
    (output_directory / f"{name}.json.xz").write_bytes(lzma.compress(json.dumps(expected).encode()))
    for lock_file in index.path.glob("*.lock"):
        lock_file.unlink()


def main(output_directory):
    english = create_vocabulary(ENGLISH_ROOTS, ENGLISH_SUFFIXES, ENGLISH_WORDS, random.Random(1))
    french = create_vocabulary(FRENCH_ROOTS, FRENCH_SUFFIXES, FRENCH_WORDS, random.Random(2))
    write_fixture(output_directory, "english-full", "english", english, 4700)
    write_fixture(output_directory, "english-lean", "english", english, 4700, lean=True)
    folding_analyzer = verosim.Analyzer("french", fold_accents=True)
    write_fixture(output_directory, "french-sharded", folding_analyzer, french, 400, shards=3)
    write_fixture(output_directory, "porter-lean-sharded", "lucene-english", english, 400, lean=True, shards=2)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
