"""Kills writer processes at random times. benchmarks/fault_injection.py runs this a thousand times."""

import random
import time
from collections import Counter
from functools import partial
from itertools import count

import verosim
from tests.files import list_unreferenced_files
from tests.indexer.index_state import assert_index_matches, generate_text, matches_texts
from tests.subprocesses import start_child

LAYOUTS = [{}, {"lean": True}, {"shards": 3}]


def generate_changes(step):
    """Return texts by id, with None for a deletion. Every step adds a unique id, so no two states are equal."""
    rng = random.Random(step)
    suffixes = rng.sample(range(400), rng.choice([0, 1, 3, 20, 300]))
    changes = {f"d{suffix}": generate_text(rng) if rng.random() < 0.7 else None for suffix in suffixes}
    return changes | {f"step-{step}": "w1", f"step-{step - 1}": None}


def apply_step(texts, step):
    return {id: text for id, text in (texts | generate_changes(step)).items() if text is not None}


def commit_step(index, step):
    changes = generate_changes(step)
    with index.writer(memory="1MB") as writer:
        writer.delete([id for id, text in changes.items() if text is None])
        writer.add_many({"id": id, "text": text} for id, text in changes.items() if text is not None)


def run_commit_loop(directory, first_step, send):
    index = verosim.Index.open(directory)
    send(None)
    for step in count(first_step):
        commit_step(index, step)
        send(step)
        if step % 12 == 0:
            index.compact(memory="1MB")


def kill_writers(directory, kill_count, seed, layout):
    """Kill `kill_count` consecutive writers of one index, verify it after each, and count the outcomes."""
    rng, counts, texts = random.Random(seed), Counter(), {}
    observer, first_step = verosim.Index.create(directory, "standard", **layout), 10_000 * seed
    for step in range(first_step, first_step + 3):
        commit_step(observer, step)
        texts = apply_step(texts, step)
    observer.compact()  # Compiles the kernels that the children need.
    assert_index_matches(observer, texts)
    for _ in range(kill_count):
        with start_child(partial(run_commit_loop, directory, step + 1)) as child:
            start_time, _ = time.perf_counter(), child.receive()
            acknowledged_steps = [child.receive() for _ in range(rng.randint(1, 3))]
            # Wait for up to about two commits, at the measured speed of this machine.
            time.sleep(rng.uniform(0, 2 * (time.perf_counter() - start_time) / len(acknowledged_steps)))
            acknowledged_steps += child.kill()
        for step in acknowledged_steps:
            texts = apply_step(texts, step)
        index = verosim.Index.open(directory)
        if not matches_texts(index, texts):
            step += 1
            texts = apply_step(texts, step)
            assert_index_matches(index, texts)
            counts["kills between a commit and its acknowledgement"] += 1
        assert_index_matches(observer, texts)
        index.check()
        counts["kills that left files for the next writer to remove"] += bool(list_unreferenced_files(directory))
        index.writer(timeout=0).rollback()
        assert list_unreferenced_files(directory) == []
        counts.update({"kills": 1, "acknowledged commits": len(acknowledged_steps)})
    return counts
