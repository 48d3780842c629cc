"""Tests the join's table of ids and its index, against a plain dictionary."""

import random

import numpy as np
import pytest

from evald.errors import EvaldError
from evald.state import id_table, keyspace, rocks
from evald.state.digest_index import DigestIndex
from evald.state.id_table import IdTable
from evald.state.keyspace import Keyspace
from evald.state.rocks import RocksStore
from evald.state.store import MemoryStore

WIDTH = 8


def digests(numbers):
    """Returns digests that share halves, which real digests do not, to cause collisions."""
    return np.array([(n % 7).to_bytes(8) + (n // 7).to_bytes(8) for n in numbers], "V16")


def fill(table, numbers, byte=1):
    table.write(table.slots(digests(numbers)), np.full((len(numbers), WIDTH), byte, np.uint8))
    table.save()


@pytest.mark.parametrize("seed", range(5))
def test_a_digest_keeps_its_own_slot_as_the_table_grows(seed):
    rng, slots, known = random.Random(seed), DigestIndex(), {}
    for _ in range(30):
        numbers = rng.choices(range(5000), k=rng.choice([0, 1, 20, 2000]))
        for number, slot in zip(numbers, slots.slots(digests(numbers)).tolist(), strict=True):
            assert known.setdefault(number, slot) == slot
    assert sorted(known.values()) == list(range(len(slots)))


@pytest.mark.parametrize("seed", range(12))
def test_the_table_behaves_as_a_dict_through_spills_crashes_and_changes_of_width(
    seed, tmp_path, monkeypatch
):
    rng, durable, everyone = random.Random(seed), {}, range(60)
    monkeypatch.setattr(id_table, "MAX_LOG_ENTRIES", rng.choice([1, 4, 100]))
    monkeypatch.setattr(id_table, "_IDS_PER_LOG_ENTRY", 7)
    monkeypatch.setattr(id_table, "_KEYS_PER_CHUNK", 5)
    monkeypatch.setattr(id_table, "_KEYS_PER_READ", 7)
    monkeypatch.setattr(keyspace, "CACHE_BYTES", rng.choice([30, 1500, 2**27]))
    monkeypatch.setattr(rocks, "MIN_KEYS_FOR_SST_FILE", rng.choice([1, 20]))
    for _ in range(6):
        with RocksStore(tmp_path) as store:
            root, model = Keyspace(store), dict(durable)
            table = IdTable(root, rng.choice([4, WIDTH]))
            for _ in range(12):
                numbers = rng.sample(everyone, rng.choice([1, 30]))
                with table.prefetching(digests(rng.sample(everyone, rng.choice([0, 20])))):
                    pass
                size, slots = rng.choice([0, 3, 8, 20]), table.slots(digests(numbers))
                assert [table[slot] for slot in slots] == [model.get(n, b"") for n in numbers]
                values = [bytes(rng.choices([0, 0, 1, 255], k=size)) for _ in numbers]
                table.write(slots, np.array([list(value) for value in values], np.uint8))
                model.update(zip(numbers, values, strict=True))
                if rng.random() < 0.6:
                    table.save()
                    root.commit()
                    durable = dict(model)
                    if rng.random() < 0.2:  # A reload does this.
                        table = IdTable(root, WIDTH)
    with RocksStore(tmp_path) as store:
        table = IdTable(Keyspace(store), WIDTH)
        found = [table[slot] for slot in table.slots(digests(everyone))]
    assert found == [durable.get(number, b"") for number in everyone]


def test_the_largest_table_spills_when_all_together_pass_the_budget(monkeypatch):
    monkeypatch.setattr(keyspace, "CACHE_BYTES", 5000)
    root = Keyspace(store := MemoryStore())
    idle, busy = IdTable(root.under("idle"), WIDTH), IdTable(root.under("busy"), WIDTH)
    fill(idle, range(100))
    root.commit()
    assert not list(store.scan(b"idle/ids/"))
    fill(busy, range(50))
    root.commit()
    assert (len(list(store.scan(b"idle/ids/"))), idle.size_bytes) == (100, 0)
    assert not list(store.scan(b"busy/ids/"))


def test_what_no_checkpoint_has_covered_is_not_spilled(monkeypatch):
    root = Keyspace(store := MemoryStore())
    fill(table := IdTable(root, WIDTH), [1])
    table[table.slots(digests([1]))[0]] = b"later"
    monkeypatch.setattr(id_table, "MAX_LOG_ENTRIES", 1)
    root.commit()
    again = IdTable(Keyspace(store), WIDTH)
    assert again[again.slots(digests([1]))[0]] == b"\1" * WIDTH


def test_changes_that_fill_the_memory_are_stored_by_their_checkpoint_without_a_log(monkeypatch):
    monkeypatch.setattr(keyspace, "CACHE_BYTES", 5000)
    root = Keyspace(store := MemoryStore())
    fill(table := IdTable(root, WIDTH), range(10))
    root.commit()
    assert list(store.scan(b"changed/"))
    fill(table, range(200), byte=2)
    root.commit()
    assert not list(store.scan(b"changed/"))
    assert [value for _, value in store.scan(b"ids/")] == [b"\2" * WIDTH] * 200


def test_a_checkpoint_and_its_run_of_ids_are_stored_together_or_not_at_all(tmp_path):
    run = [([b"ids/a"], [b"held"])]
    with RocksStore(tmp_path) as store:
        store.write({b"offset": b"1", b"log": b"entry"})
        with pytest.raises(EvaldError):  # The run's file is complete when this value fails.
            store.write_and_load({b"offset": "not bytes"}, run)
    with RocksStore(tmp_path) as store:
        assert store.find([b"offset", b"ids/a"]) == {b"offset": b"1"}
        store.write_and_load({b"offset": b"2", b"log": None}, run)
    with RocksStore(tmp_path) as store:
        assert store.find([b"offset", b"log", b"ids/a"]) == {b"offset": b"2", b"ids/a": b"held"}


def test_a_table_that_starts_empty_finds_what_it_spilled_and_seldom_asks_for_more(monkeypatch):
    monkeypatch.setattr(keyspace, "CACHE_BYTES", 5000)
    root, asked = Keyspace(store := MemoryStore()), []
    find_each = store.find_each
    monkeypatch.setattr(store, "find_each", lambda keys: asked.extend(keys) or find_each(keys))
    spilled, absent = np.frombuffer(random.Random(0).randbytes(32_000), "V16").reshape(2, -1)
    table = IdTable(root, WIDTH, expected_ids=1000)
    table.write(table.slots(spilled), np.ones((1000, WIDTH), np.uint8))
    table.save()
    root.commit()
    assert (len(table), asked) == (0, [])
    assert not table.sizes(table.slots(absent)).any()
    assert len(asked) < 50
    assert (table.sizes(table.slots(spilled)) == WIDTH).all()
