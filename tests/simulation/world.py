"""Runs the aligner, decoder, join, aggregator and checkpoints with a fake clock and seeded faults.

Partitions stall and catch up, reads have any size, and the process crashes, both between
checkpoints and in the middle of a batch. The machine's clock steps and comes back, and some records
have wrong timestamps. Then the faults end, and the metrics must equal those of the naive model.
"""

import random
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

from evald import pipeline
from evald.clock import SteadyClock
from evald.join import fast_path, join
from evald.join.alignment import Aligner
from evald.model.events import Events
from evald.model.records import Records
from evald.state import id_table, keyspace
from evald.summaries import buffer
from evald.times import DAY, NO_TIME, SECOND
from tests.simulation import reference, scenario
from tests.simulation.rig import PREDICTIONS, Event, Rig, instant

PARTITIONS = {0: 2, 1: 3, 2: 1}  # by source


class CrashError(Exception):
    pass


@contextmanager
def small_bounds(rng):
    """Shrinks the join's limits, so that a few events reach code that usually needs millions."""
    with (
        patch.object(join, "DEADLINES_PER_CHUNK", rng.choice([3, 20, 20_000])),
        patch.object(pipeline, "_MIN_EVENTS_TO_PREFETCH", rng.choice([1, 2000])),
        patch.object(keyspace, "CACHE_BYTES", rng.choice([2000, 2**27])),
        patch.object(buffer, "_FULL_ROWS", rng.choice([1, 20_000])),
        patch.object(buffer, "_MAX_DELAYED_BYTES", rng.choice([2000, 2**26])),
        patch.object(fast_path, "MIN_STEPS", rng.choice([1, 24])),
        patch.object(id_table, "MAX_LOG_ENTRIES", rng.choice([1, 3, 100])),
    ):
        yield


class World:
    """Simulates one daemon. `stamp` gives an event's timestamp.

    The machine's clock is always `clock_behind_by` seconds behind.
    """

    def __init__(self, seed, drawn, stamp=lambda event: instant(event.at), clock_behind_by=0):
        self.rng = random.Random(seed)
        placed = [((e.source, self.rng.randrange(PARTITIONS[e.source])), e) for e in drawn.events]
        placed.sort(key=lambda entry: (entry[1].at, entry[0]))
        self.logs = {
            f"{source}/{partition}": [
                (stamp(e), e) for at, e in placed if at == (source, partition)
            ]
            for source, count in PARTITIONS.items()
            for partition in range(count)
        }
        # The aligner holds back ties with the wall clock, so the run ends a little after them.
        self.scenario = replace(
            drawn, events=[e for _, e in placed], watermark=drawn.watermark + 0.5
        )
        self.tolerance = 10 * SECOND
        self.stalled_until = dict.fromkeys(self.logs, 0)
        self.wall = self.step = 0
        self.clock = SteadyClock(
            lambda: instant(self.wall - clock_behind_by) + self.step,
            lambda: round(self.wall * SECOND),
        )
        self.rig = Rig(**drawn.config)

    def add_outliers(self):
        """Adds invalid records with wrong timestamps, each before two correctly dated ones."""
        self.tolerance = 0  # With a tolerance, other records could move and miss the exact answer.
        self.wall = 0.25  # An outlier read as it is written arrives now and holds the watermark.
        for log in self.logs.values():
            for place in sorted(self.rng.sample(range(len(log)), len(log) // 8), reverse=True):
                stamp, event = log[place]
                bad = Event(event.at, event.source, {"weight": -1})
                ahead = stamp + self.rng.choice([30 * SECOND, 200 * SECOND, DAY])
                wrong = self.rng.choice([ahead, ahead, NO_TIME])
                log[place:place] = [(wrong, bad), (stamp, bad), (stamp, bad)]
                self.scenario.events.extend([bad] * 3)
        return self

    def run(self):
        self._start()
        with small_bounds(self.rng):
            while self.wall < self.scenario.watermark:
                self.wall = min(self.wall + self.rng.choice([1, 20, 150]), self.scenario.watermark)
                self.step = self.rng.choices([0, 365 * DAY, -DAY], [8, 1, 1])[0]
                try:
                    self._run_round(faultless=False)
                except CrashError:
                    self._start()
            while self._run_round(faultless=True):
                pass
        return self.rig.figures()

    def _start(self):
        self.rig.crash()
        self.applied = self.rig.root.get("applied", dict.fromkeys(self.logs, 0))
        self.read = dict(self.applied)
        pipeline = self.rig.pipeline
        self.aligner = Aligner(pipeline.watermark, pipeline.expiry_watermark, self.tolerance)
        for name in self.logs:
            stream = "predictions" if _source_of(name) == PREDICTIONS else "outcomes"
            self.aligner.add(name, {stream})

    def _run_round(self, faultless):
        """Reads, releases and applies once. Returns whether any work is left."""
        now, aligner = self.clock.now(), self.aligner
        for name in self.logs:
            if not faultless and self.rng.random() < 0.05:
                self.stalled_until[name] = self.wall + self.rng.choice([30, 300])
            is_stalled = not faultless and self.wall < self.stalled_until[name]
            if not is_stalled and aligner.wants(name):
                self._read(name, 1000 if faultless else self.rng.choice([2, 10, 1000]), now)
        parts = [Events.empty(self.rig.monitor)]
        max_released = 1000 if faultless else self.rng.choice([5, 1000])
        for name, records in aligner.release(max_released).items():
            parts.append(self.rig.decoders[_source_of(name)].decode(records, now))
            self.applied[name] = records.positions[-1] + 1
        pause = None if faultless else self._maybe_checkpoint_or_crash
        self.rig.pipeline.apply(
            Events.concatenate(parts), aligner.watermark, pause, aligner.expiry_watermark
        )
        if not faultless:
            self._maybe_checkpoint_or_crash()
        if faultless and aligner.watermark == now and any(map(aligner.held, self.logs)):
            self.wall += 0.001  # A record that arrives now ties with the clock.
        return len(parts) > 1 or aligner.watermark < self.clock.now()

    def _read(self, name, max_records, now):
        first = self.read[name]
        available = [entry for entry in self.logs[name][first:] if entry[1].at <= self.wall]
        taken = available[:max_records]
        self.read[name] += len(taken)
        messages, stamps = [event.message() for _, event in taken], [stamp for stamp, _ in taken]
        records = Records(name, range(first, self.read[name]), messages, timestamps=stamps)
        self.aligner.offer(name, records, now)
        if len(taken) == len(available):
            self.aligner.caught_up(name, now)

    def _maybe_checkpoint_or_crash(self):
        if self.rng.random() < 0.3:
            self.rig.root.put("applied", self.applied)
            self.rig.checkpoint()
        if self.rng.random() < 0.1:
            raise CrashError


def _source_of(partition_name):
    return int(partition_name.partition("/")[0])


def simulate(seed):
    world = World(seed, scenario.draw(seed, ids=40))
    if seed % 3 == 0:
        world.add_outliers()
    # scikit-learn takes longer than all the rest, and the rates follow from the cells.
    reference.check(world.run(), world.scenario, with_rates=seed % 10 == 0)
