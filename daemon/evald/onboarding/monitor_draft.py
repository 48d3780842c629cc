"""One monitor's part of a drafted config."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from evald import limits
from evald.config.load import UNKNOWN
from evald.onboarding import outputs
from evald.onboarding.classes import blanks_among, guess_classes, guess_positive, outside
from evald.onboarding.columns import Column
from evald.onboarding.entries import DraftBlock, DraftEntry
from evald.onboarding.feeds import SampledFeed
from evald.onboarding.names import Fit, Guess, best, fit, named, paths
from evald.onboarding.pairing import Link, row_ids
from evald.onboarding.source_draft import SourceDraft

_ASK_LABEL = {
    "predictions": "write where the true class is, or add a source of `outcomes`.",
    "outcomes": "write where the true class is. If each record reports the same one, write "
    "{value: CLASS}, and set `default_label`, `unobserved` and `wait`.",
}


class MonitorDraft:
    def __init__(self, predictions: SampledFeed, links: Sequence[Link]) -> None:
        self.sources = [own := SourceDraft(predictions, "predictions")]
        self.keys: dict[str, DraftEntry] = {}
        self._labels: dict[SourceDraft, Column] = {}
        self._truths: dict[int, str] = {}  # by row of the predictions
        for link in links:
            self._add_outcomes(link)
        # With the label in the record, an id only drops repeats, so a doubtful one is left out.
        if not links and (id_ := best((c for c in own.unused if fit(c, "id") >= Fit.USUAL), "id")):
            own.use("id", id_)
        score, predicted = outputs.guess_score(own.unused), outputs.guess_predicted(own.unused)
        if score and not predicted:
            predicted = outputs.guess_answer(own.unused, score.column, self._label_words)
        if predicted:
            own.use("predicted", predicted)
        if not links:
            self._truths = self._read_label(own)
        self._read_outputs(predicted.column if predicted else None)
        self._read_slices()

    def block(self, folder: Path) -> DraftBlock:
        predictions, *outcomes = (source.block(folder) for source in self.sources)
        block = DraftBlock([*self.keys.values(), DraftEntry("predictions", predictions)])
        if len(outcomes) > 1:
            doubt = "give `corrects_only: true` to a source that only amends the others' labels."
            block.append(DraftEntry("outcomes", outcomes, doubt))
        elif outcomes:
            block.append(DraftEntry("outcomes", outcomes[0]))
        is_live = self.sources[0].feed.sample.is_topic
        doubt = "how long a prediction and its outcome may wait for each other."
        block.append(DraftEntry("wait", "30d" if outcomes else "1h", doubt, is_off=not is_live))
        block.append(DraftEntry("windows", ["5m", "1h", "24h"] if is_live else ["all"]))
        two = self._classes[:2]
        cells = [{"actual": a, "predicted": b, "fixed": 1} for a, b in (two, two[::-1])]
        doubt = (
            "until costs are listed, every error costs 1. `per_amount` adds a share of `amount`."
        )
        return DraftBlock([*block, DraftEntry("cost", cells, doubt, is_off=True)])

    @property
    def _label_words(self) -> Counter[str]:
        """Each in its first spelling."""
        words: Counter[str] = Counter()
        for column in self._labels.values():
            for word, count in column.words.items():
                words[next((known for known in words if not outside([word], [known])), word)] += (
                    count
                )
        return words

    def _add_outcomes(self, link: Link) -> None:
        self.sources.append(source := SourceDraft(link.outcomes, "outcomes"))
        sides = list(zip(*link.parts, strict=True)) or [(), ()]
        steps = [
            ".lower()" * (len(a.lower_ids & b.lower_ids) > a.shared_ids(b)) for a, b in link.parts
        ]
        for side, columns in zip((self.sources[0], source), sides, strict=True):
            earlier = side.fields.get("id")
            places = [column.path + step for column, step in zip(columns, steps, strict=True)]
            if not places:
                side.ask(
                    "id", f"write the id that a prediction and its outcome share: {link.doubt}"
                )
            elif columns[0] is not side.feed.preset.get("id"):
                side.use("id", Guess(columns[0]))
                side.set("id", {"parts": places} if len(places) > 1 else places[0], link.doubt)
                if earlier and earlier.value != side.fields["id"].value:
                    side.ask("id", f"some outcomes match {earlier.value}, and others {places[0]}.")
        labels = self._read_label(source)
        if link.parts:
            own_ids, ids = map(row_ids, sides)
            by_id = {ids[row]: word for row, word in labels.items() if row in ids}
            self._truths |= {row: by_id[id_] for row, id_ in own_ids.items() if id_ in by_id}

    def _read_label(self, source: SourceDraft) -> dict[int, str]:
        preset, is_outcome = source.feed.preset.get("label"), source.stream == "outcomes"
        if not (
            guess := Guess(preset) if preset else outputs.guess_label(source.unused, is_outcome)
        ):
            source.ask("label", _ASK_LABEL[source.stream])
            return {}
        source.use("label", guess)
        if guess.is_tied:  # its words must not pass for the classes
            self.keys["classes"] = DraftEntry("classes", [UNKNOWN] * 2, "write the labels' values.")
            return {}
        self._labels[source] = guess.column
        return guess.column.labels

    def _read_outputs(self, predicted: Column | None) -> None:
        source, labels = self.sources[0], self._label_words
        decided = predicted.words if predicted else Counter()
        by_class = outputs.columns_by_class(source.unused, labels + decided)
        for word in blanks_among(labels, [*decided, *by_class]):
            del labels[word]
            for own in (own for own, column in self._labels.items() if word in column.words):
                own.label_map[word] = None
        as_list = None if by_class else outputs.guess_list(source.unused)
        score = None if by_class or as_list else outputs.guess_score(source.unused)
        beyond_two = sum(count for _, count in labels.most_common()[2:])
        if 10 * beyond_two > labels.total() or len(decided) - len(outside(decided, labels)) > 2:
            score = None  # one score cannot rank so many classes
        classes = guess_classes(
            labels, decided, as_list.column.list_width if as_list else 2 * bool(score)
        )
        classes = classes if decided else self.keys.get("classes", classes)
        if by_class:
            classes = DraftEntry("classes", list(by_class))
            source.set("probabilities", {name: column.path for name, column in by_class.items()})
        elif as_list:
            source.use("probabilities", as_list)
            doubt = f"{classes.doubt} They must be in the order of the list of probabilities."
            classes = DraftEntry("classes", classes.value, doubt.strip())
        elif score and predicted and outputs.is_confidence(score.column, predicted):
            doubt = "it is 0.5 or more for either decision, so it is taken for the winning class's."
            source.use("confidence", score._replace(doubt=f"{doubt} {score.doubt}".strip()))
            score = None
        elif score:
            source.use("score", score)
        elif not predicted:
            source.ask("predicted", "write where the decision is, or list a `score` in its place.")
        self.keys["classes"], self._classes = classes, classes.value
        if score and score.is_tied:  # each candidate may be another class's
            self._truths = {}
        self._read_decisions(labels, decided, score.column if score else None)

    def _read_decisions(
        self, labels: Counter[str], decided: Counter[str], score: Column | None
    ) -> None:
        names, entries = self._classes, []
        if len(names) == 2 and outside(names, ["0", "1"]):
            entries.append(guess_positive(names, labels, score, self._truths))
        if len(others := outside(decided, names)) == len(decided):
            self.sources[0].label_map |= dict.fromkeys(others, UNKNOWN)
        elif others:
            doubt = "these are predicted, but no label has them. Move any class to `classes`."
            entries.append(DraftEntry("decisions", others, doubt))
        if is_raw := bool(score and not score.is_probability):
            doubt = "the scores are not all from 0 to 1, so they are taken for ranks."
            entries.append(DraftEntry("score_type", "raw", doubt))
        if len(names) == 2 and not decided:
            doubt = "no decision was found, so a score at or above this counts as positive."
            entries.append(DraftEntry("threshold", UNKNOWN if is_raw else 0.5, doubt))
        self.keys |= {entry.key: entry for entry in entries}

    def _read_slices(self) -> None:
        source = self.sources[0]
        found = [c for c in source.unused if c.is_category and not (c.numbers or fit(c, "label"))]
        chosen = {c.key: c for c in named(found, "slice")[: limits.SLICE_DIMENSIONS]}
        for name, column in chosen.items():
            source.use(name, Guess(column))
        if found:
            doubt = f"the cost can be broken down by {paths(found)}. Each value adds series."
            self.keys["slices"] = DraftEntry(
                "slices", [*chosen] or [found[0].key], doubt, is_off=not chosen
            )
