"""Which columns hold what the model said, and which the truth."""

from collections import Counter
from collections.abc import Sequence

from evald.config.labels import label_key
from evald.config.paths import ROW
from evald.decode.scores import ROUNDING
from evald.onboarding.columns import Column
from evald.onboarding.names import Fit, Guess, best, fit, named

_BARE = (ROW, f"{ROW}[0]")  # a row that is nothing but its value
_FEW_WORDS = 20


def has_named_output(columns: Sequence[Column]) -> bool:
    score, predicted = guess_score(columns), guess_predicted(columns)
    return bool((score and fit(score.column, "score")) or predicted or guess_list(columns))


def guess_score(columns: Sequence[Column]) -> Guess | None:
    numbers = [c for c in columns if c.numbers and fit(c, "label") <= fit(c, "score")]
    probabilities = [column for column in numbers if column.is_probability]
    if bare := [column for column in probabilities if column.path in _BARE]:
        return Guess(bare[0])
    raw = [c for c in named(numbers, "score") if fit(c, "score") > fit(c, "predicted")]
    plainly_named = [column for column in raw if fit(column, "score") >= Fit.USUAL]
    return best(plainly_named or named(probabilities, "score") or raw or probabilities, "score")


def guess_list(columns: Sequence[Column]) -> Guess | None:
    """A list with a probability for each class."""
    lists = [c for c in columns if c.list_width > 1 and _add_up(c.number_lists)]
    if bare := [column for column in lists if column.path in _BARE]:
        return Guess(bare[0])
    return best((c for c in lists if fit(c, "label") <= fit(c, "probabilities")), "probabilities")


def guess_predicted(columns: Sequence[Column]) -> Guess | None:
    words = [column for column in columns if column.labels and not column.is_probability]
    bare = [column for column in words if column.path in _BARE]
    candidates = [c for c in named(words, "predicted") if not c.is_fractional and not fit(c, "id")]
    return best(candidates or bare, "predicted")


def is_confidence(score: Column, decisions: Column) -> bool:
    """Whether the score is high for both decisions, with no threshold that would part them."""
    by_decision: dict[str, list[float]] = {}
    for row, number in score.numbers.items():
        if row in decisions.labels:
            by_decision.setdefault(decisions.labels[row], []).append(number)
    if len(by_decision) != 2 or not score.is_probability:
        return False
    low, high = sorted(by_decision.values(), key=min)
    return min(low) >= 0.5 and max(low) > min(high)


def guess_answer(columns: Sequence[Column], score: Column, truths: Counter[str]) -> Guess | None:
    """Many models call their decision `label`, and give the confidence in it beside it."""
    for column in columns:
        if column.key.casefold() != "label":
            continue
        if is_confidence(score, column) or len(truths.keys() & column.labels.values()) > 2:
            return Guess(column, "a guess: this is taken for the model's answer, not the truth.")
    return None


def label_candidates(columns: Sequence[Column]) -> list[Column]:
    """Those whose name suggests it or, failing that, those with few different values."""
    words = [column for column in columns if column.labels and not column.is_fractional]
    words = [column for column in words if fit(column, "label") >= fit(column, "predicted")]
    return named(words, "label") or [
        column
        for column in words
        if 1 < len(set(column.labels.values())) <= min(_FEW_WORDS, len(column.labels) / 2)
    ]


def columns_by_class(columns: Sequence[Column], words: Counter[str]) -> dict[str, Column]:
    """Probabilities that add up to 1 under names such as `cat`, `p_cat` or `probs.cat`."""
    shares = [c for c in columns if c.numbers and all(0 <= n <= 1 for n in c.numbers.values())]
    spellings = {label_key(word): word for word in words}
    ranked = {spellings.get(label_key(c.key), c.key): c for c in shares if "[label=" in c.path}
    if len(ranked) > 1:
        return dict(sorted(ranked.items()))
    prefixes = dict.fromkeys(
        column.key[:cut]
        for column in shares
        for cut in range(len(column.key))
        if column.is_probability and label_key(column.key[cut:]) in spellings
    )
    for prefix in prefixes:
        ends = {c.key.removeprefix(prefix): c for c in shares if c.key.startswith(prefix)}
        family = {spellings.get(label_key(end), end): c for end, c in ends.items() if end}
        seen = {name: column for name, column in family.items() if name in words}
        for group in (family, seen):  # a rare class may have a column, yet be in no sampled label
            rows = next(iter(group.values())).numbers
            table = [[column.numbers.get(row, 0) for column in group.values()] for row in rows]
            if len(group) > 1 and _add_up(table):
                return group
    return {}


def _add_up(rows: Sequence[Sequence[float]]) -> bool:
    return 2 * sum(min(row) >= 0 and abs(sum(row) - 1) <= ROUNDING for row in rows) > len(rows)
