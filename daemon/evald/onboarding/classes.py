"""The classes, the positive one, and the words of the feeds that are neither."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from evald.config.labels import label_key
from evald.config.load import UNKNOWN
from evald.onboarding.columns import Column
from evald.onboarding.entries import DraftEntry, listed

_NO_OUTCOME = {
    "na",
    "n/a",
    "#n/a",
    "nan",
    "null",
    "none",
    "\\n",
    "unknown",
    "pending",
    "-",
    "?",
    UNKNOWN,
}
_ENOUGH_ROWS = 20  # for a pattern in the scores to be more than chance


def words_of(columns: Sequence[Column]) -> Counter[str]:
    """Each label in its first spelling, without those that say that there is none."""
    spellings: dict[str, str] = {}
    words: Counter[str] = Counter()
    for column in columns:
        for word, count in Counter(column.labels.values()).items():
            if label_key(word) not in _NO_OUTCOME:
                words[spellings.setdefault(label_key(word), word)] += count
    return words


def blanks_of(column: Column) -> list[str]:
    return sorted(word for word in set(column.labels.values()) if label_key(word) in _NO_OUTCOME)


@dataclass(frozen=True)
class Classes:
    labels: Counter[str]
    decided: Counter[str]
    by_class: Sequence[str]  # those that have a column of probabilities
    list_width: int
    score: Column | None
    truths: Mapping[int, str]  # by row of the predictions

    @cached_property
    def names(self) -> list[str]:
        if self.by_class:
            return list(self.by_class)
        seen = self.labels.copy()
        if not seen or any(_among(word, seen) for word in self.decided):
            seen.update({word: 0 for word in self.decided if not _among(word, seen)})
        width = self.list_width or (2 if self.score else max(2, len(seen)))
        commonest = [word for word, _ in seen.most_common(width)]
        numbered = [str(number) for number in range(width)]
        if all(_among(word, numbered) for word in commonest):
            return [next((w for w in commonest if _among(w, [n])), n) for n in numbered]
        return [UNKNOWN] * (width - len(commonest)) + sorted(commonest)

    @property
    def is_zero_one(self) -> bool:
        return sorted(map(label_key, self.names)) == ["0", "1"]

    @cached_property
    def other_decisions(self) -> list[str]:
        return sorted(word for word in self.decided if not _among(word, self.names))

    def entries(self) -> Iterator[DraftEntry]:
        yield DraftEntry("classes", self.names, " ".join(self._doubts()))
        if len(self.names) == 2 and not self.is_zero_one:
            yield self._positive()
        if 0 < len(self.other_decisions) < len(self.decided):
            doubt = "these are predicted, but are not classes. Each counts as an error until "
            yield DraftEntry("decisions", self.other_decisions, doubt + "`cost` prices it.")

    def score_doubt(self) -> str:
        if self._is_never_low:
            return (
                "none is under 0.5, so it may be the confidence in whichever class was chosen. "
                "If so, list it as `confidence`, and that class as `predicted`."
            )
        if self.is_zero_one and (groups := self._scores_by_class()) and groups[0][0] == "1":
            return "it is higher for class 0. If it is that class's score, set `positive: 0`."
        return ""

    def label_doubt(self) -> str:
        """Many models call their own answer `label`."""
        if len(groups := self._scores_by_class()) == 2 and len(self.truths) >= _ENOUGH_ROWS:
            (_, low), (_, high) = groups
            if max(low) < min(high):
                return (
                    "it follows the score exactly, so it may be the model's answer, not the truth."
                )
        if self._is_never_low:
            return "no score is under 0.5, so it may be the model's answer, not the truth."
        return ""

    @property
    def _is_never_low(self) -> bool:
        if not (self.score and self.score.is_probability):
            return False
        return len(self.score.numbers) >= _ENOUGH_ROWS and min(self.score.numbers.values()) >= 0.5

    def _doubts(self) -> Iterator[str]:
        if not self.labels:
            yield "no label was seen."
        elif len(self.labels) == 1:
            yield (
                f"every label is {listed(self.labels)}. If only such cases are reported, set "
                "`default_label`, `unobserved` and `wait`."
            )
        elif others := [
            f"{w} ({n:,})" for w, n in self.labels.items() if not _among(w, self.names)
        ]:
            yield (
                f"the labels also have {listed(others)}, which will be rejected. A source's "
                "`label_map` can make a word a class, or no outcome."
            )
        elif not (self.by_class or self.list_width or self.score or self.is_zero_one):
            yield "these are the ones in the sample. Any other will be rejected."
        if self.list_width and list(map(label_key, self.names)) != [
            *map(str, range(self.list_width))
        ]:
            yield "They must be in the order of the list of probabilities."

    def _positive(self) -> DraftEntry:
        if groups := self._scores_by_class():
            highest = next(name for name in self.names if label_key(name) == groups[-1][0])
            return DraftEntry("positive", highest, "a guess: this class has the higher scores.")
        if self.score and len(self.labels) != 1:
            return DraftEntry("positive", UNKNOWN, "write the class that the score is for.")
        rarest = min(self.names, key=lambda name: self.labels[name] or float("inf"))
        return DraftEntry(
            "positive", rarest, "a guess at the class that precision and recall are for."
        )

    def _scores_by_class(self) -> list[tuple[str, list[float]]]:
        """By the key of each of the two classes, the lower mean first. Empty unless both occur."""
        groups: dict[str, list[float]] = {label_key(name): [] for name in self.names}
        keys = {word: label_key(word) for word in set(self.truths.values())}
        for row, score in self.score.numbers.items() if self.score else ():
            if row in self.truths:
                groups.get(keys[self.truths[row]], []).append(score)
        return sorted(groups.items(), key=lambda g: fmean(g[1])) if all(groups.values()) else []


def _among(word: str, names: Counter[str] | Sequence[str]) -> bool:
    return label_key(word) in map(label_key, names)
