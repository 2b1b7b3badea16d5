"""Random sequences of writes, compared with a dict, the reference scorer and a rebuilt index."""

import random
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

import verosim
from tests.corpora import MODELS, build_index, get_ids_and_scores
from tests.files import list_unreferenced_files
from tests.indexer.index_state import WORDS, export_documents, generate_text
from tests.reference import ReferenceScorer, assert_ranking_equals

IDS = st.integers(0, 24).map("d{}".format)
TEXTS = st.lists(st.sampled_from(WORDS), max_size=6).map(" ".join)
DOCUMENTS = st.fixed_dictionaries({"id": IDS, "text": TEXTS, "year": st.integers(0, 5)}, optional={"title": TEXTS})
POLICIES = st.sampled_from(["replace", "replace", "skip", "fail"])
SEEDS = st.integers(0, 1000)


def generate_documents(seed, doc_count):
    rng = random.Random(seed)
    return [
        {"id": f"d{rng.randrange(2 * doc_count)}", "text": generate_text(rng, 30), "year": rng.randrange(6)}
        for _ in range(doc_count)
    ]


class IndexStateMachine(RuleBasedStateMachine):
    def __init__(self, layout):
        super().__init__()
        self.directory, self.layout = Path(tempfile.mkdtemp()), layout
        self.index = verosim.Index.create(self.directory / "index", "standard", **layout)
        self.observer = verosim.Index.open(self.index.path)
        self.committed, self.staged, self.pinned_snapshot, self.rng = {}, {}, None, random.Random(0)

    @initialize(policy=POLICIES)
    def open_writer(self, policy):
        self.writer, self.policy = self.index.writer(on_duplicate=policy, memory="1MB", timeout=0), policy

    def apply_additions(self, documents, add_to_writer):
        ids = [document["id"] for document in documents]
        if self.policy == "fail" and (len(set(ids)) < len(ids) or self.staged.keys() & set(ids)):
            with pytest.raises(verosim.InputError, match="already in use"):
                add_to_writer()
            return
        add_to_writer()
        for document in documents:
            if self.policy == "replace" or document["id"] not in self.staged:
                self.staged[document["id"]] = document

    @rule(document=DOCUMENTS)
    def add(self, document):
        self.apply_additions([document], lambda: self.writer.add(document))

    @rule(documents=st.lists(DOCUMENTS, max_size=8) | st.builds(generate_documents, SEEDS, st.sampled_from([20, 300])))
    def add_many(self, documents):
        self.apply_additions(documents, lambda: self.writer.add_many(documents))

    @rule(documents=st.builds(generate_documents, SEEDS, st.sampled_from([2, 300])))
    def add_many_with_invalid_document(self, documents):
        with pytest.raises(verosim.InputError):
            self.writer.add_many([*documents, {"text": "w0"}])

    @rule(ids=st.lists(IDS, max_size=8))
    def delete(self, ids):
        assert self.writer.delete(ids) == len(self.staged.keys() & set(ids))
        self.staged = {id: document for id, document in self.staged.items() if id not in ids}

    @precondition(lambda self: not self.layout.get("lean"))
    @rule(year=st.integers(0, 5))
    def delete_by_filter(self, year):
        remaining = {id: document for id, document in self.staged.items() if document["year"] < year}
        assert self.writer.delete(where={"year": {"gte": year}}) == len(self.staged) - len(remaining)
        self.staged = remaining

    @rule()
    def commit(self):
        self.writer.commit()
        self.committed = dict(self.staged)
        self.assert_matches(self.index, self.committed)

    @rule(documents=st.lists(DOCUMENTS, min_size=9, max_size=9))
    def commit_until_tier_merges(self, documents):
        for document in documents:
            self.add(document)
            self.writer.commit()
        self.commit()

    @rule()
    def roll_back(self):
        self.writer.rollback()
        self.staged = dict(self.committed)

    @rule(memory=st.sampled_from(["1MB", "1GB"]))
    def compact(self, memory):
        self.commit()
        self.index.compact(memory=memory)
        assert self.index.stats().deleted == 0
        self.assert_matches(self.index, self.committed)

    @rule(policy=POLICIES, should_commit=st.booleans())
    def reopen(self, policy, should_commit):
        self.commit() if should_commit else self.roll_back()
        self.index.close()
        self.index = verosim.Index.open(self.index.path)
        self.open_writer(policy)

    @rule()
    def check_observer_and_snapshot(self):
        self.assert_matches(self.observer, self.committed)
        if self.pinned_snapshot:
            self.assert_matches(*self.pinned_snapshot)
        self.pinned_snapshot = self.observer.snapshot(), self.committed

    def assert_matches(self, reader, documents):
        reference = ReferenceScorer(
            {id: f"{document.get('title', '')} {document['text']}" for id, document in documents.items()}
        )
        query, model = " ".join(self.rng.choices(WORDS, k=3)), self.rng.choice(MODELS[:9])
        k = self.rng.choice([3, 1000])
        assert len(reader) == len(documents)
        assert_ranking_equals(reader.search(query, k, model=model), reference.scores(query, model), k)
        if not self.layout.get("lean"):
            assert [reader.get(f"d{i}") for i in range(8)] == [documents.get(f"d{i}") for i in range(8)]

    def teardown(self):
        try:
            self.commit()
            lean = self.layout.get("lean", False)
            rebuilt = build_index(self.directory / "fresh", list(self.committed.values()), lean=lean)
            searches = [{"model": model} for model in (None, *MODELS)] + [{"rank_all": True, "prior": "length"}]
            for options in searches + [{"dependence": verosim.SDM()}] * (not lean):
                expected = get_ids_and_scores(rebuilt.search("w0 w1 w7", 1000, **options))
                assert get_ids_and_scores(self.index.search("w0 w1 w7", 1000, **options)) == expected
            assert lean or {document["id"]: document for document in export_documents(self.index)} == self.committed
            assert list_unreferenced_files(self.index.path) == []
            self.index.check()
        finally:
            shutil.rmtree(self.directory)


@pytest.mark.parametrize("layout", [{}, {"lean": True}, {"shards": 3}], ids=["full", "lean", "sharded"])
def test_search_results_are_independent_of_the_write_history(layout):
    run_state_machine_as_test(
        lambda: IndexStateMachine(layout), settings=settings(max_examples=12, stateful_step_count=25)
    )
