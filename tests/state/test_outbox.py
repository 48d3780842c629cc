"""What waits to be sent, through crashes and edits of the config."""

from evald.config.monitor import Monitor
from evald.export.pair_report import pair_rows
from evald.pipeline import Pipeline, monitor_keyspace
from evald.service.outbox import Outbox, discard_outbox
from evald.state.keyspace import Keyspace
from tests.history.rig import MONITOR, START, Rig, pair


class SendingRig(Rig):
    def restart(self):
        root = Keyspace(self.store)
        self.outbox = Outbox(self.monitor, monitor_keyspace(root, "m"))
        self.pipeline = Pipeline("m", self.monitor, root, on_pairs=self.outbox.add)
        return self

    def checkpoint(self):
        self.outbox.save()
        super().checkpoint()
        self.outbox.committed()
        return self

    def oldest(self):
        return self.outbox.oldest(self.pipeline.pair_texts())


def test_only_what_is_durable_is_offered_and_it_keeps_its_number():
    rig = SendingRig(show_ids=True).send(pair("a", START))
    assert not rig.outbox.is_ready
    first = rig.checkpoint().send(pair("lost", START + 1)).oldest()
    assert (first.first, first.pairs.ids) == (0, ["a"])
    rig.outbox.remove(first)
    again = rig.restart().oldest()
    assert (again.series, again.first, again.pairs.ids) == (first.series, 0, ["a"])
    rig.outbox.remove(again)
    last = rig.send(pair("b", START + 2)).checkpoint().restart().oldest()
    assert (last.first, last.pairs.ids) == (1, ["b"])


def test_a_backlog_is_read_a_part_at_a_time():
    rig = SendingRig().send([e for n in range(9000) for e in pair(n, START)]).checkpoint()
    sizes = []
    while rig.outbox.is_ready:
        rig.outbox.remove(shipment := rig.oldest())
        sizes.append(len(shipment.pairs.records))
    assert sizes == [2000, 2000, 2000, 2000, 1000]
    assert rig.checkpoint().stored_bytes(b"outbox/0") == 0


def test_a_backlog_loses_its_ids_with_show_ids_and_goes_with_pairs():
    rig = SendingRig(show_ids=True).send(pair("card-7", START, shop="x")).checkpoint()
    rig.monitor = Monitor.model_validate(MONITOR | {"slices": ["city", "shop"]})
    [row] = pair_rows(rig.restart().oldest().pairs)
    assert (row.get("id"), row["slices"]) == (None, {"city": "(other)", "shop": "x"})
    assert not any(b"card-7" in value for _, value in rig.store.scan(b""))
    assert discard_outbox(rig.pipeline.keyspace) == 1
    assert rig.stored_bytes(b"outbox/") == 0
