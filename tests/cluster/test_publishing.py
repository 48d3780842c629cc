"""Tests that every node reads exactly the snapshot that was staged, and how little is written."""

import random

import pytest

from evald.cluster import publishing
from evald.cluster.publishing import SnapshotReader, SnapshotWriter
from evald.model.snapshot import Metric, MonitorSnapshot
from evald.state.keyspace import Keyspace
from evald.state.store import MemoryStore

PAIRS = Metric("evald_slice_pairs", "The pairs of a slice.", ("value",))


def snapshot(values):
    return MonitorSnapshot("m", 7, [PAIRS.sample(v, str(key)) for key, v in values.items()], [])


@pytest.mark.parametrize("seed", range(5))
def test_old_and_new_readers_get_the_latest_snapshot_through_rebases_and_new_owners(
    seed, monkeypatch
):
    monkeypatch.setattr(publishing, "_MAX_PATCHES", 4)
    rng, root, values = random.Random(seed), Keyspace(MemoryStore()), {}
    writer, follower = SnapshotWriter(root), SnapshotReader("m")
    assert follower.read(root) is None
    for _ in range(60):
        values |= {rng.randrange(40): rng.random() for _ in range(rng.randrange(4))}
        values.pop(rng.randrange(40), None)
        if rng.random() < 0.1:
            writer = SnapshotWriter(root)
        writer.stage(snapshot(values))
        root.commit()
        assert SnapshotReader("m").read(root) == snapshot(values)
        if rng.random() < 0.5:  # A node may read several checkpoints at once.
            assert follower.read(root) == snapshot(values)


def test_a_few_changes_among_many_series_take_a_few_hundred_bytes():
    rng, root = random.Random(0), Keyspace(MemoryStore())
    values = {number: rng.random() for number in range(50_000)}
    writer = SnapshotWriter(root)
    writer.stage(snapshot(values))
    root.commit()
    values |= {rng.randrange(50_000): rng.random() for _ in range(10)}
    del values[100]
    writer.stage(snapshot(values))
    assert sum(map(len, root.staged.values())) < 600
