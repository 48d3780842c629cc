"""The join as the docs tell it, keeping every event for ever. It shares no code with evald."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace

from tests.simulation.rig import APPEALS, PREDICTIONS


@dataclass
class Prediction:
    arrival: float
    fields: dict
    served: "Prediction | None" = None
    pair: "Pair | None" = None
    label: "Label | None" = None

    def __getattr__(self, name):
        defaults = {"version": "default", "weight": 1, "amount": 0, "time": self.arrival}
        return self.fields.get(name, defaults.get(name))

    @property
    def in_sample(self):
        return self.trained_until is not None and self.time <= self.trained_until


@dataclass
class Label:
    arrival: float
    time: float
    label: str | None
    weight: float
    amount: float | None
    used: bool = False

    @property
    def claim(self):
        return self.label, self.weight, self.amount


@dataclass(eq=False)
class Pair:
    prediction: Prediction
    actual: str
    weight: float
    amount: float
    date: float
    censored: bool


class NaiveJoin:
    def __init__(self, config, wait):
        self.config = config
        self.wait = wait
        self.predictions = []
        self.reports = []
        self.fates = Counter()
        self._by_id = defaultdict(list)
        self._labels = {}
        self._first_seen = {}

    def run(self, events, clock):
        for event in events:
            self._first_seen.setdefault((event.fields.get("id"), event.at), len(self._first_seen))
            stream = "predictions" if event.source == PREDICTIONS else "outcomes"
            if event.fields.get("label") == "nonsense" or event.fields.get("weight", 1) < 0:
                self.fates[stream, "rejected"] += 1
            elif event.source == PREDICTIONS:
                self._predict(event.at, event.fields)
            else:
                self._label(event.at, event.fields, event.source == APPEALS)
        for id in list(self._labels):
            _, label = self._held(id, clock)
            self.fates["outcomes", "waiting"] += label is not None and not label.used
        for prediction in self.predictions:
            self.fates["predictions", self._fate(prediction, clock)] += 1
        return self

    def pairs(self, clock):
        """What the windows judge, oldest first."""
        default = self.config.get("default_label")
        if default is None:
            return [pair for pair in self.reports if not pair.censored]
        due = [p for p in self.predictions if p.arrival + self.wait < clock and not p.in_sample]
        due.sort(key=lambda p: (p.arrival, self._first_seen[p.id, p.arrival]))
        settled = []
        for p in due:
            labelled = p.label is not None and p.label.label is not None
            label = p.label if labelled else Label(0, 0, default, 1, None)
            settled.append(replace(self._judge(p, label), date=p.arrival + self.wait))
        return settled

    def rank(self, prediction):
        if prediction is None or prediction.shadow:
            return "0 unknown"
        if prediction.predicted not in self.config.get("unobserved", []):
            return "1 observed"
        return "3 holdout" if prediction.holdout else "2 censored"

    def _held(self, id, now):
        held = [p for p in self._by_id[id] if now <= p.arrival + self.wait]
        label = self._labels.get(id)
        if label and not held and now > label.arrival + self.wait:
            self.fates["outcomes", "unmatched"] += not self._labels.pop(id).used
        return held, self._labels.get(id)

    def _predict(self, now, fields):
        held, label = self._held(fields["id"], now)
        new = Prediction(now, fields)
        if any(p.version == new.version for p in held):
            self.fates["predictions", "duplicate"] += 1
            return
        new.served = held[0].served if held else None
        if self.rank(new) > self.rank(new.served):
            new.served = new
            for earlier in held:
                earlier.served = new
            self._pair(held, label)
        self._by_id[new.id].append(new)
        self.predictions.append(new)
        self._pair([new], label)
        if label and not label.used:
            label.used = True
            self.fates["outcomes", "paired"] += 1

    def _label(self, now, fields, is_appeal):
        held, old = self._held(fields["id"], now)
        label = None if fields.get("withdrawn") else fields["label"]
        new = Label(
            now, fields.get("time", now), label, fields.get("weight", 1), fields.get("amount")
        )
        if is_appeal:
            if old is None or old.label is None or (old.used and not held):
                self.fates["outcomes", "ignored"] += 1
                return
            new.weight, new.amount = old.weight, old.amount if new.amount is None else new.amount
        if old and old.claim == new.claim:
            old.time = max(old.time, new.time)
            self.fates["outcomes", "duplicate"] += 1
        elif old and new.time < old.time:
            self.fates["outcomes", "stale"] += 1
        else:
            self.fates["outcomes", "superseded"] += bool(old and not old.used)
            self.fates["outcomes", "correction" if old else "paired"] += bool(held)
            new.used = bool(held)
            self._labels[fields["id"]] = new
            self._pair(held, new)

    def _pair(self, predictions, label):
        for prediction in predictions if label else ():
            if prediction.pair:
                self.reports.remove(prediction.pair)
            prediction.label, prediction.pair = label, None
            if label.label is not None and not prediction.in_sample:
                prediction.pair = self._judge(prediction, label)
                self.reports.append(prediction.pair)

    def _judge(self, prediction, label):
        rank = self.rank(prediction.served)
        weight = (prediction.served if rank == "3 holdout" else prediction).weight * label.weight
        amount = prediction.amount if label.amount is None else label.amount
        date = max(prediction.arrival, label.arrival)
        return Pair(prediction, label.label, weight, amount, date, rank == "2 censored")

    def _fate(self, prediction, clock):
        if prediction.in_sample:
            return "in_sample"
        if prediction.label:
            return "paired"
        if clock <= prediction.arrival + self.wait:
            return "waiting"
        if self.rank(prediction.served) == "2 censored":
            return "censored"
        return "defaulted" if "default_label" in self.config else "unmatched"
