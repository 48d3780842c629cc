"""One monitor's part of a drafted config."""

from collections.abc import Iterator
from pathlib import Path

from evald.config.load import UNKNOWN
from evald.onboarding.classes import Classes, words_of
from evald.onboarding.columns import Column
from evald.onboarding.entries import DraftBlock, DraftEntry
from evald.onboarding.id_parts import row_ids
from evald.onboarding.names import Fit, Guess, best, fit
from evald.onboarding.outputs import (
    columns_by_class,
    guess_answer,
    guess_list,
    guess_predicted,
    guess_score,
    is_confidence,
)
from evald.onboarding.pairing import Link, Pairing, id_candidates
from evald.onboarding.source_draft import SourceDraft

_ASK_ID = "write where the id is that a prediction and its outcome share."
_ASK_LABEL = "write where the true class is, or add a source of `outcomes`."
_ASK_OUTCOME = (
    "write where the true class is. If each record reports the same one, write {value: CLASS}, "
    "and set `default_label`, `unobserved` and `wait`."
)


class MonitorDraft:
    def __init__(self, pairing: Pairing) -> None:
        self._predictions = SourceDraft(pairing.predictions, "predictions")
        self._outcomes: list[SourceDraft] = []
        self._labels: list[Column] = []
        self._truths: dict[int, str] = {}  # by row of the predictions
        for link in pairing.links:
            self._add_outcomes(link)
        inline = None if pairing.links else self._read_inline()
        self._classes = self._read_outputs()
        if inline:
            self._predictions.use_label(inline, self._classes.label_doubt())

    def block(self, folder: Path) -> DraftBlock:
        block = DraftBlock([*self._classes.entries(), *self._deciding()])
        block.append(DraftEntry("predictions", self._predictions.block(folder)))
        if sources := [source.block(folder) for source in self._outcomes]:
            doubt = "give `corrects_only: true` to a source that only amends the others' labels."
            many = DraftEntry("outcomes", sources, doubt)
            block.append(many if len(sources) > 1 else DraftEntry("outcomes", sources[0]))
        return DraftBlock([*block, *self._waiting(), self._cost()])

    def _add_outcomes(self, link: Link) -> None:
        source = SourceDraft(link.outcomes, "outcomes")
        self._outcomes.append(source)
        for side, guess in [(self._predictions, link.prediction_id), (source, link.outcome_id)]:
            if guess is None:
                side.ask("id", _ASK_ID)
            elif link.id_parts:
                columns = [guess.column, *(part[side is source] for part in link.id_parts)]
                doubt = f"a guess: {guess.column.path} repeats, and these together do not."
                side.set("id", {"parts": [column.path for column in columns]}, doubt)
            elif (earlier := side.fields.get("id")) and earlier.value != guess.column.path:
                side.use("id", guess, f"other outcomes match {earlier.value} instead.")
            else:
                side.use("id", guess)
        if not (label := source.guess_label()):
            source.ask("label", _ASK_OUTCOME)
            return
        source.use_label(label)
        self._labels.append(label.column)
        if link.prediction_id and link.outcome_id:
            own_ids = row_ids([link.prediction_id.column, *(own for own, _ in link.id_parts)])
            ids = row_ids([link.outcome_id.column, *(other for _, other in link.id_parts)])
            by_id = {ids[row]: word for row, word in label.column.labels.items() if row in ids}
            self._truths |= {row: by_id[text] for row, text in own_ids.items() if text in by_id}

    def _read_inline(self) -> Guess | None:
        """Here an id only serves to drop repeats, so a doubtful one is left out."""
        source = self._predictions
        usual = [c for c in id_candidates(source.feed) if fit(c, "id") >= Fit.USUAL]
        if found := best(usual, "id"):
            ids = found.column.ids
            repeats = len(ids) - len(set(ids.values()))
            doubt = (
                f"it repeats in {repeats:,} of {len(ids):,} records, and an id counts once in each "
                "version. If every record is an event of its own, write null."
            )
            source.use("id", found, doubt if repeats else "")
        if label := source.guess_label():
            self._labels, self._truths = [label.column], label.column.labels
        else:
            source.ask("label", _ASK_LABEL)
        return label

    def _read_outputs(self) -> Classes:
        source = self._predictions
        taken = [entry.value for entry in source.fields.values()]
        columns = [c for c in source.feed.columns if c not in self._labels and c.path not in taken]
        predicted = guess_predicted(columns)
        labels, decided = words_of(self._labels), words_of([predicted.column] if predicted else [])
        by_class = columns_by_class(columns, labels + decided)
        as_list = None if by_class else guess_list(columns)
        score = None if by_class or as_list else guess_score(columns)
        if score and not predicted and (predicted := guess_answer(columns, score.column, labels)):
            decided = words_of([predicted.column])
        confidence = None
        if score and predicted and is_confidence(score.column, predicted.column):
            confidence, score = score, None
        if score and predicted and len(decided) > 2 and len(decided.keys() & labels.keys()) > 2:
            score = None  # one score cannot rank so many classes
        classes = Classes(
            labels,
            decided,
            list(by_class),
            as_list.column.list_width if as_list else 0,
            score.column if score else None,
            self._truths,
        )

        if by_class:
            source.set("probabilities", {name: column.path for name, column in by_class.items()})
        elif as_list:
            source.use("probabilities", as_list)
        elif confidence:
            doubt = "it is 0.5 or more for either decision, so it is taken for the winning class's."
            source.set("confidence", confidence.column.path, doubt)
        elif score:
            source.use("score", score, classes.score_doubt())
        elif not predicted:
            source.ask("score", "write where the score is, or name `predicted` in its place.")
        if predicted:
            source.use("predicted", predicted)
            if len(classes.other_decisions) == len(decided):
                source.label_map |= dict.fromkeys(classes.other_decisions, UNKNOWN)
                source.label_map_doubts.append("write the class that each decision stands for.")
        return classes

    def _deciding(self) -> Iterator[DraftEntry]:
        score = self._classes.score
        is_raw = score is not None and not score.is_probability
        if score and is_raw:
            span = f"{min(score.numbers.values()):g} to {max(score.numbers.values()):g}"
            doubt = f"the scores run from {span}, so they are taken for ranks, not probabilities."
            yield DraftEntry("score_type", "raw", doubt)
        if len(self._classes.names) == 2 and "predicted" not in self._predictions.fields:
            doubt = "no decision was found, so a score at or above this counts as positive."
            yield DraftEntry("threshold", UNKNOWN if is_raw else 0.5, doubt)

    def _waiting(self) -> Iterator[DraftEntry]:
        if self._predictions.feed.sample.is_topic:
            doubt = "how long a prediction and its outcome may wait for each other."
            yield DraftEntry("wait", "30d" if self._outcomes else "1h", doubt)
            yield DraftEntry("windows", ["5m", "1h", "24h"])
        else:
            note = "Without it, a prediction and its outcome wait for each other for ever."
            yield DraftEntry("wait", "30d", note=note, is_off=True)
            yield DraftEntry("windows", ["all"])

    def _cost(self) -> DraftEntry:
        first, second, *_ = self._classes.names
        cells = [
            {"actual": first, "predicted": second, "fixed": 1},
            {"actual": second, "predicted": first, "fixed": 1},
        ]
        doubt = "until costs are listed, every error costs 1."
        if any("amount" in source.fields for source in [self._predictions, *self._outcomes]):
            doubt += " A cell's `per_amount` adds that share of the event's amount."
        return DraftEntry("cost", cells, doubt, is_off=True)
