"""One source's part of a drafted config."""

import os
from pathlib import Path
from typing import Any

from evald import limits
from evald.config.load import UNKNOWN
from evald.config.monitor import Stream
from evald.config.source import FIELDS
from evald.onboarding.classes import blanks_of
from evald.onboarding.entries import DraftBlock, DraftEntry, listed
from evald.onboarding.feeds import SampledFeed
from evald.onboarding.names import Fit, Guess, best, fit, named, paths
from evald.onboarding.outputs import label_candidates
from evald.onboarding.timing import guess_time, spelling

_FLAGS = {
    "shadow": "where it is true, the prediction counts as not acted on.",
    "holdout": "where it is true, the prediction counts as let through at random.",
    "trained_until": "predictions up to this time are left out as in-sample.",
    "withdrawn": "where it is true, the outcome is taken back.",
}


class SourceDraft:
    def __init__(self, feed: SampledFeed, stream: Stream) -> None:
        self.feed = feed
        self.fields: dict[str, DraftEntry] = {}
        self.label_map: dict[str, str | None] = {}
        self.label_map_doubts: list[str] = []
        self._stream = stream
        self._spelling: list[DraftEntry] = []
        self._guess_time()
        self._guess_extras()

    def use(self, field: str, guess: Guess, doubt: str = "") -> None:
        doubt = f"{guess.doubt} {doubt[:1].upper()}{doubt[1:]}" if guess.doubt else doubt
        if guess.column is not self.feed.preset.get(field):
            self.set(field, guess.column.path, doubt.strip())

    def set(self, field: str, value: Any, doubt: str = "") -> None:
        self.fields[field] = DraftEntry(field, value, doubt)

    def ask(self, field: str, what: str) -> None:
        self.set(field, UNKNOWN, f"{what} The records have {paths(self.feed.columns)}.")

    def guess_label(self) -> Guess | None:
        if "label" in self.feed.preset:
            return Guess(self.feed.preset["label"])
        taken = [entry.value for entry in self.fields.values()]
        candidates = label_candidates([c for c in self.feed.columns if c.path not in taken])
        guess = best(candidates, "label")
        return guess if guess and (fit(guess.column, "label") or len(candidates) == 1) else None

    def use_label(self, guess: Guess, doubt: str = "") -> None:
        self.use("label", guess, doubt)
        if blanks := blanks_of(guess.column):
            self.label_map |= dict.fromkeys(blanks)
            self.label_map_doubts.append(f"{listed(blanks)} is taken to mean no outcome yet.")

    def block(self, folder: Path) -> DraftBlock:
        """`folder` is that of the config."""
        sample = self.feed.sample
        place = DraftEntry("topic", sample.origin)
        if not sample.is_topic:
            is_absolute = Path(sample.origin).is_absolute()
            path = sample.origin if is_absolute else os.path.relpath(sample.origin, folder)
            place = DraftEntry("file", f"./{path}" if path.startswith("~") else path)
        block = DraftBlock(
            [place, *(DraftEntry(key, value) for key, value in self.feed.settings.items())]
        )
        self._shut_out_namesakes()
        if fields := [self.fields[name] for name in FIELDS[self._stream] if name in self.fields]:
            block.append(DraftEntry("fields", DraftBlock(fields)))
        if self.label_map:
            block.append(DraftEntry("label_map", self.label_map, " ".join(self.label_map_doubts)))
        return DraftBlock([*block, *self._spelling])

    def _guess_time(self) -> None:
        if "time" not in self.feed.preset and (time := guess_time(self.feed.columns)):
            self.use("time", time)
            self._spelling = spelling(time.column)

    def _guess_extras(self) -> None:
        columns = self.feed.columns
        numbers = [column for column in columns if column.numbers]
        if weight := best(named(numbers, "weight"), "weight"):
            doubt = "each event counts this many times. If it is no sampling weight, write null."
            self.use("weight", Guess(weight.column, doubt))
            if self.feed.sample.is_table and fit(weight.column, "weight") == Fit.OWN:
                doubt = "write weight if each row stands for that many events, or else null."
                self.set("weight", UNKNOWN, doubt)
        if amount := best(named(numbers, "amount"), "amount"):
            self.use("amount", amount)
        for column in columns:
            if (flag := column.path.strip().casefold()) in _FLAGS:
                self.use(flag, Guess(column, f"{_FLAGS[flag]} If that is not meant, write null."))
        if self._stream == "predictions" and "version" not in self.feed.preset:
            few = [c for c in columns if 0 < len(set(c.labels.values())) <= limits.VERSIONS]
            if version := best(
                named((c for c in few if not c.is_probability), "version"), "version"
            ):
                self.use("version", version)

    def _shut_out_namesakes(self) -> None:
        """A field that is not listed would be read under its own name."""
        used = [entry.value for entry in self.fields.values()]
        unread = ("score", "probabilities") if "confidence" in self.fields else ()
        for field in (
            "id",
            "time",
            "score",
            "probabilities",
            "predicted",
            "version",
            "weight",
            "amount",
        ):
            for column in self.feed.columns:
                is_free = field not in [*self.fields, *self.feed.preset, *unread]
                if is_free and fit(column, field) == Fit.OWN:
                    doubt = f"{column.path} is not read, as it does not look like this field."
                    self.set(field, None, "" if column.path in used else doubt)
