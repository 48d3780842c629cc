"""The aligner, decoder, join, views and checkpoint, on a fake clock and under faults from a seed.

Partitions stall and catch up, reads come in any size, and the process crashes, between checkpoints
and in the middle of a batch. Then all is calm, and the figures must be those of the naive model.
"""

import random
from dataclasses import replace
from unittest.mock import patch

from evald.decode.columns import Events
from evald.join import join
from evald.join.align import Aligner
from evald.records import Records
from tests.simulation import reference, scenario
from tests.simulation.rig import PREDICTIONS, Rig, instant

PARTITIONS = {0: 2, 1: 3, 2: 1}  # by source


class CrashError(Exception):
    pass


class World:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        drawn = scenario.draw(seed, ids=40)
        placed = [
            ((e.source, self.chance.randrange(PARTITIONS[e.source])), e) for e in drawn.events
        ]
        placed.sort(key=lambda each: (each[1].at, each[0]))
        # The aligner holds back ties with the wall clock, so the story ends a little after them.
        self.scenario = replace(drawn, events=[e for _, e in placed], clock=drawn.clock + 0.5)
        self.logs = {
            f"{source}/{partition}": [event for at, event in placed if at == (source, partition)]
            for source, count in PARTITIONS.items()
            for partition in range(count)
        }
        self.stalled_until = dict.fromkeys(self.logs, 0)
        self.wall = 0
        self.rig = Rig(**drawn.config)
        self._start()

    def run(self):
        with patch.object(join, "STRIDE", self.chance.choice([3, 20, 20_000])):
            while self.wall < self.scenario.clock:
                self.wall = min(self.wall + self.chance.choice([1, 20, 150]), self.scenario.clock)
                try:
                    self._turn(calm=False)
                except CrashError:
                    self._start()
            while self._turn(calm=True):
                pass
        return self.rig.figures()

    def _start(self):
        self.rig.crash()
        self.applied = self.rig.root.get("applied", dict.fromkeys(self.logs, 0))
        self.read = dict(self.applied)
        self.aligner = Aligner(self.rig.pipeline.clock)
        for lane in self.logs:
            self.aligner.add(lane, {"predictions" if int(lane[0]) == PREDICTIONS else "outcomes"})

    def _turn(self, calm):
        """Whether anything is left to do."""
        for lane in self.logs:
            if not calm and self.chance.random() < 0.05:
                self.stalled_until[lane] = self.wall + self.chance.choice([30, 300])
            if (calm or self.wall >= self.stalled_until[lane]) and self.aligner.wants(lane):
                self._read(lane, 1000 if calm else self.chance.choice([2, 10, 1000]))
        parts = [Events.none(self.rig.monitor)]
        for lane, records in self.aligner.release(
            1000 if calm else self.chance.choice([5, 1000])
        ).items():
            parts.append(self.rig.decoders[int(lane[0])].decode(records, instant(self.wall)))
            self.applied[lane] = records.positions[-1] + 1
        pause = None if calm else self._take_chances
        self.rig.pipeline.apply(Events.concatenate(parts), self.aligner.clock, pause)
        if not calm:
            self._take_chances()
        return len(parts) > 1 or self.aligner.clock < instant(self.wall)

    def _read(self, lane, most):
        first = self.read[lane]
        there = [event for event in self.logs[lane][first:] if event.at <= self.wall]
        taken = there[:most]
        self.read[lane] += len(taken)
        messages, arrivals = [e.message() for e in taken], [instant(e.at) for e in taken]
        records = Records(lane, range(first, self.read[lane]), messages, arrivals)
        self.aligner.offer(lane, records, instant(self.wall))
        if len(taken) == len(there):
            self.aligner.caught_up(lane, instant(self.wall))

    def _take_chances(self):
        if self.chance.random() < 0.3:
            self.rig.root.put("applied", self.applied)
            self.rig.checkpoint()
        if self.chance.random() < 0.1:
            raise CrashError


def simulate(seed):
    world = World(seed)
    # scikit-learn takes longer than all the rest, and the rates follow from the cells.
    reference.check(world.run(), world.scenario, with_rates=seed % 10 == 0)
