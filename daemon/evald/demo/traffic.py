"""The demo's predictions and labels, in order of time.

The readings and their labels are real: UCI's Statlog (Shuttle) data, as bundled with river. Their
order, times, stations and amounts are simulated, and so are the incidents.

A model learns from a reading only when its label arrives, which is after it was scored, and no
reading is dealt twice to the same model: before the data runs out, fresh models take over.
"""

import heapq
import itertools
import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from river import linear_model, optim, preprocessing

from evald.config.monitor import Stream
from evald.times import SECOND, format_instant

_STATIONS = ["north", "east", "south", "west"]
_MEDIAN_LABEL_DELAY = 10 * SECOND
_STUCK_SENSOR = {"f9": 2}  # its usual value
_SERVED_SENSORS = ["f3", "f9"]
_SHADOW_SENSORS = ["f1", "f3", "f7", "f9"]
_TRAINING_ROWS = 2_000
_ROUTINE_ROWS = 42_000  # the history takes fewer: a fresh model's first days would be a rise

Reading = dict[str, int]
Row = tuple[Reading, int]


class Message(NamedTuple):
    time: int
    stream: Stream
    value: dict[str, Any]


class Model:
    def __init__(self, version: str, sensors: list[str], shadow: bool) -> None:
        self.version = version
        self.shadow = shadow
        self._sensors = sensors
        self._scaler: Any = preprocessing.StandardScaler()
        self._regression: Any = linear_model.LogisticRegression(optim.SGD(0.01))

    def score(self, reading: Reading) -> float:
        scaled = self._scaler.transform_one(self._read(reading))
        return float(self._regression.predict_proba_one(scaled)[True])

    def learn(self, reading: Reading, label: int) -> None:
        features = self._read(reading)
        self._scaler.learn_one(features)
        self._regression.learn_one(self._scaler.transform_one(features), label)

    def _read(self, reading: Reading) -> Reading:
        return {sensor: reading[sensor] for sensor in self._sensors}


class _Rollout:
    """Fresh models, and one deal of the rows: to train on, to score, and faults for an incident."""

    def __init__(self, rows: list[Row], time: int, rng: random.Random) -> None:
        stamp = format_instant(time)[5:16]
        self.models = [
            Model(f"small-{stamp}", _SERVED_SENSORS, shadow=False),
            Model(f"large-{stamp}", _SHADOW_SENSORS, shadow=True),
        ]
        deck = iter(rng.sample(rows, len(rows)))
        for row in itertools.islice(deck, _TRAINING_ROWS):
            for model in self.models:
                model.learn(*row)
        self.routine = list(itertools.islice(deck, _ROUTINE_ROWS))
        self.faults = [(reading, label) for reading, label in deck if label]


class Traffic:
    """One monitor's readings from `start`, without end. A shadow runs from `shadow_start`.

    `mean_gap` gives the mean time between readings at each instant.
    """

    def __init__(
        self,
        rows: list[Row],
        start: int,
        mean_gap: Callable[[int], int],
        seed: int,
        shadow_start: int | None = None,
    ) -> None:
        self.start = start
        self._mean_gap = mean_gap
        self._shadow_start = shadow_start
        self._rng = random.Random(seed)
        self._rows = rows
        self._rollout = _Rollout(self._rows, start, self._rng)
        self._ids = (f"{start // SECOND:x}-{number}" for number in itertools.count())
        self._agenda: list[tuple[int, int, Callable[[int], Iterator[Message]]]] = []
        self._ties = itertools.count()
        self._plan(start, self._routine_reading)

    def plan_incident(self, times: range, station: str) -> None:
        for time in times:
            self._plan(time, partial(self._incident_reading, station))

    def until(self, instant: int) -> Iterator[Message]:
        """The messages up to this instant that have not been given out yet."""
        while self._agenda[0][0] <= instant:
            time, _, happen = heapq.heappop(self._agenda)
            yield from happen(time)

    def _plan(self, time: int, happen: Callable[[int], Iterator[Message]]) -> None:
        heapq.heappush(self._agenda, (time, next(self._ties), happen))

    def _routine_reading(self, time: int) -> Iterator[Message]:
        self._plan(
            time + round(self._mean_gap(time) * self._rng.expovariate(1)), self._routine_reading
        )
        if not self._rollout.routine:
            self._rollout = _Rollout(self._rows, time, self._rng)
        reading, label = self._rollout.routine.pop()
        return self._predict(time, reading, label, self._rng.choice(_STATIONS))

    def _incident_reading(self, station: str, time: int) -> Iterator[Message]:
        """A run of faults at one station, where the sensor that shows them best is stuck."""
        reading, label = self._rollout.faults.pop()
        return self._predict(time, reading | _STUCK_SENSOR, label, station)

    def _predict(self, time: int, reading: Reading, label: int, station: str) -> Iterator[Message]:
        has_shadow = self._shadow_start is not None and time >= self._shadow_start
        models = [model for model in self._rollout.models if has_shadow or not model.shadow]
        reading_id = next(self._ids)
        amount = round(self._rng.lognormvariate(4, 0.8), 2)
        delay = round(_MEDIAN_LABEL_DELAY * self._rng.lognormvariate(0, 1))
        self._plan(time + delay, partial(_reveal, models, reading_id, reading, label))
        for model in models:
            prediction = {
                "id": reading_id,
                "version": model.version,
                "shadow": model.shadow,
                "score": model.score(reading),
                "amount": amount,
                "station": station,
            }
            yield Message(time, "predictions", prediction)


def _reveal(
    models: list[Model], reading_id: str, reading: Reading, label: int, time: int
) -> Iterator[Message]:
    for model in models:
        model.learn(reading, label)
    yield Message(time, "outcomes", {"id": reading_id, "label": "fault" if label else "normal"})
