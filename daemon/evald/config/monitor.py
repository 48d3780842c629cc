"""Defines a monitor: one classifier's classes, sources, costs and windows.

A monitor reads two *streams*: the classifier's predictions, and the *outcomes* that later give
their true labels. A prediction and an outcome with the same id are joined into a *pair*. A
*decision* is what was predicted: a class, or another action such as "review". A *cell* is one
combination of a true class and a decision.

The config names classes and decisions, while the code that counts them uses indexes. The properties
of `Monitor` translate between the two, and validation guarantees that they succeed.

A monitor with `labels` is *multi-label*. It is decoded and joined as one monitor, and is then
evaluated as one binary monitor for each label, which `Monitor.for_label` returns.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, PrivateAttr, model_validator

from evald import limits
from evald.config.alerts import Alerts
from evald.config.annotations import Annotation
from evald.config.base import Name, PositiveDuration, Section, as_list, label_key
from evald.config.costs import CostCell, listed_cells
from evald.config.features import FeatureEntry
from evald.config.labels import ITEM_CLASSES, Labels, label_classes
from evald.config.outputs import MetricFamilies, PairOutput
from evald.config.source import Source
from evald.config.windows import ALL, Window
from metrics_core import CostMatrix

Stream = Literal["predictions", "outcomes"]

# Priors are written with few digits, such as 0.333, so they need not add up to exactly 1.
_PRIOR_SUM_TOLERANCE = 1e-3
# A multi-label monitor refuses these settings. Each has the advice that its error gives.
_NOT_WITH_LABELS = {
    "classes": "Remove it: `labels` takes its place",
    "positive": "Remove it: a high score always says that its label applies",
    "decisions": "Remove it: each label is either predicted or not",
    "cost": "Give each label a `false_positive_cost` and a `false_negative_cost` instead",
    "priors": "Remove it, and give audited items a `weight` instead",
    "default_label": "Send an empty list of labels for each item that is known to have none",
    "unobserved": "Audit a random sample of the items, and give each a `weight` instead",
}
# These families would multiply a multi-label monitor's series. The report has them for each label.
_FAMILIES_NOT_WITH_LABELS = ("roc_curves", "calibration", "slice_details", "slice_ranking")


class Monitor(Section):
    """Evaluates one classifier, by joining its predictions with the outcomes that arrive later."""

    classes: list[Name] = Field(["0", "1"], min_length=2, max_length=limits.CLASSES)
    """The values that the true label can have."""
    labels: Labels = {}
    """The labels of a multi-label model, any number of which can apply to one item. Give a list of
    names, or a map from each name to its threshold and costs. It takes the place of `classes`."""
    positive: Name | None = None
    """The class that a high `score` indicates. It is required for two classes, unless they are 0
    and 1, or false and true."""
    decisions: list[Name] = Field([], max_length=limits.CLASSES)
    """Actions that the model can choose besides predicting a class, such as `review`."""
    threshold: float = 0.5
    """If a record has no `predicted` field, a score at or above this predicts the positive class.
    """
    score_type: Literal["probability", "raw"] = "probability"
    """A `raw` score may be any finite number. It gives ranking metrics such as AUC, but none that
    need a probability."""
    predictions: Source
    """The source of the model's predictions."""
    outcomes: Annotated[
        list[Source], BeforeValidator(as_list, json_schema_input_type=Source | list[Source])
    ] = []
    """One source of true labels, or several. With none, `label` is read from the prediction's own
    record."""
    wait: PositiveDuration | None = None
    """How long a prediction is held for its outcome, or an outcome for its prediction. `evald run`
    requires it."""
    join: Literal["exact", "latest"] = "exact"
    """With `exact`, an id names one event. With `latest`, an id such as a customer may be scored
    repeatedly, and an outcome is joined to the latest prediction before it."""
    windows: list[Window] = Field(
        ["5m", "1h", "24h"],
        validate_default=True,
        min_length=1,
        max_length=limits.WINDOWS,
    )
    """The ranges of recent data over which the metrics are computed."""
    cost: list[CostCell] = []
    """What each decision costs for each true class. Unless it is listed, an error costs 1 and a
    correct decision costs 0."""
    currency: Name | None = None
    """The unit of the costs, for the page and its notices. A symbol such as `$` is written before
    an amount, and a code or word such as `CHF` after it."""
    event_name: Name = "event"
    """What one event is called, in the singular. With `payment`, the page says "$0.96 per payment".
    """
    default_label: Name | None = None
    """The label that a prediction gets if no outcome arrives within `wait`. For example, a payment
    with no chargeback is legitimate."""
    unobserved: list[Name] | None = None
    """The decisions after which the true label is never seen, such as blocking a payment."""
    priors: dict[Name, Annotated[float, Field(ge=0, le=1)]] | None = None
    """The true share of each class in the population. `evald_prior_expected_cost` weights the
    classes by these shares, and not by those among the labels."""
    slices: list[Name] = Field([], max_length=limits.SLICE_DIMENSIONS)
    """Fields of a prediction, such as `country`, by whose values the cost is broken down."""
    features: Annotated[
        list[FeatureEntry], BeforeValidator(as_list, json_schema_input_type=str | list[str])
    ] = Field([], max_length=limits.FEATURES)
    """Fields of a prediction that hold the model's inputs, or patterns such as `input.*`. A sample
    of them is watched for missing values and other faults."""
    champion: Name | None = None
    """The model version that the others are compared with. The default is the busiest of the served
    versions, which are those whose predictions are acted on."""
    metrics: MetricFamilies = MetricFamilies()
    """Which families of metrics are exported."""
    alerts: Alerts = Alerts()
    """The budget, the floors and the other limits at which alerts fire. All are optional."""
    annotations: list[Annotation] = Field([], max_length=limits.ANNOTATIONS)
    """What the operators know about certain times, such as a planned change or a holiday."""
    show_ids: bool = False
    """Whether ids are stored, and shown with errors and pairs. Anyone who can reach evald can then
    read them, unless `http.users` asks for a login."""
    pairs: PairOutput | None = None
    """Where `evald run` sends each pair, which is a prediction joined with its label."""

    _alert_sharers: int = PrivateAttr(1)

    @property
    def alert_sharers(self) -> int:
        """Returns how many binary monitors, this one included, raise the same alerts.

        Those of a multi-label monitor's labels do. Each is another chance of a false alarm, so the
        detectors make Bonferroni's correction for this many tests.
        """
        return self._alert_sharers

    @cached_property
    def all_decisions(self) -> list[str]:
        """Returns the classes, then the other decisions. A class keeps its index as a decision.

        A multi-label monitor has the two classes of each label in turn. Its lists of errors and of
        pairs, which mix the labels, refer to those.
        """
        if self.labels:
            return [name for label in self.labels for name in label_classes(label)]
        return [*self.classes, *self.decisions]

    @cached_property
    def positive_index(self) -> int | None:
        """Returns the index of the positive class, or None if there are more than two classes."""
        if len(self.classes) > 2 or self.labels:
            return None
        return _index_of(self.positive or "1", self.classes, "positive")

    @property
    def score_columns(self) -> int:
        """Returns how many scores a prediction has: one for two classes, or else one per class."""
        return len(self.labels) or (1 if len(self.classes) == 2 else len(self.classes))

    @property
    def rated_classes(self) -> list[str]:
        """Returns the names that have a precision and a recall: the labels, or else the classes."""
        return list(self.labels) or self.classes

    @property
    def label_thresholds(self) -> list[float]:
        """Returns each label's own threshold, or else the monitor's."""
        own = (label.threshold for label in self.labels.values())
        return [self.threshold if threshold is None else threshold for threshold in own]

    def for_label(self, name: str) -> "Monitor":
        """Returns the binary monitor that evaluates one label of a multi-label monitor."""
        label = self.labels[name]
        own_threshold = {} if label.threshold is None else {"threshold": label.threshold}
        alerts = self.alerts.model_copy(update={"budget": None})  # That is for a whole item.
        changes = {"cost": label.cost_cells(name), "features": [], "alerts": alerts}
        binary = self._as_binary(label_classes(name), **changes, **own_threshold)
        binary._alert_sharers = len(self.labels)
        return binary

    def for_items(self) -> "Monitor":
        """Returns the binary monitor that counts a multi-label monitor's items, without a price."""
        return self._as_binary(ITEM_CLASSES)

    def _as_binary(self, classes: list[str], **changes: Any) -> "Monitor":
        # `model_copy` is not used, because it would copy the cached properties too.
        changes |= {"classes": classes, "positive": classes[1]}
        settings = {name: getattr(self, name) for name in Monitor.model_fields}
        given = self.model_fields_set - {"labels"} | changes.keys()
        settings |= changes | {"labels": {}}
        return Monitor.model_construct(given, **settings)

    @cached_property
    def default_index(self) -> int | None:
        """Returns the index of `default_label` among the classes, or None if it is not set."""
        if self.default_label is None:
            return None
        return _index_of(self.default_label, self.classes, "default_label")

    @cached_property
    def unobserved_indexes(self) -> list[int]:
        """Returns the sorted indexes of the decisions that hide the true label."""
        names = self.unobserved or []
        return sorted({_index_of(name, self.all_decisions, "unobserved") for name in names})

    @cached_property
    def prior_shares(self) -> list[float] | None:
        """Returns the priors in the order of the classes, or None if the config gives none."""
        if self.priors is None:
            return None
        shares = {
            _index_of(name, self.classes, "priors"): share for name, share in self.priors.items()
        }
        adds_up_to_one = math.isclose(sum(shares.values()), 1, abs_tol=_PRIOR_SUM_TOLERANCE)
        if len(shares) != len(self.classes) or not adds_up_to_one:
            raise ValueError("priors must give a share for every class, and add up to 1")
        return [shares[index] for index in range(len(self.classes))]

    @cached_property
    def listed_costs(self) -> dict[tuple[int, int], CostCell]:
        """Returns the entry of `cost` for each (class index, decision index) that has one."""
        if self.labels:
            cells = [cell for name, label in self.labels.items() for cell in label.cost_cells(name)]
            return listed_cells(cells, self.all_decisions, self.all_decisions)
        return listed_cells(self.cost, self.classes, self.all_decisions)

    @cached_property
    def cost_matrix(self) -> CostMatrix:
        """Returns the cost of every cell, with the default costs for cells that are not listed."""
        costs = {cell: (entry.fixed, entry.per_amount) for cell, entry in self.listed_costs.items()}
        class_indexes = range(len(self.all_decisions) - len(self.decisions))
        other_decision_indexes = range(len(class_indexes), len(self.all_decisions))
        return CostMatrix.named(class_indexes, costs, other_decision_indexes)

    @property
    def costly_cells(self) -> NDArray[np.bool_]:
        """Returns whether each cell has a nonzero cost, indexed by [class, decision]."""
        return np.logical_or(self.cost_matrix.fixed, self.cost_matrix.per_amount)

    @property
    def has_many_classes(self) -> bool:
        """Returns whether there are so many classes that empty cells and classes get no series."""
        return len(self.classes) > limits.CLASSES_IN_FULL

    @property
    def has_roc_curves(self) -> bool:
        """Returns whether ROC curves are exported. With many classes, they must be asked for."""
        is_wanted = self.metrics.roc_curves
        if is_wanted is None:
            is_wanted = not self.has_many_classes
        return self.metrics.ranking and is_wanted

    @property
    def families_off(self) -> list[str]:
        """Returns the keys of `metrics` that are switched off.

        The `slice_` families are listed only if the monitor has slices, since nothing is missing
        otherwise.
        """
        switches = dict(self.metrics) | {"roc_curves": self.has_roc_curves}
        if self.labels:
            switches |= dict.fromkeys(_FAMILIES_NOT_WITH_LABELS, False)
        off = [family for family, is_on in switches.items() if is_on is False]
        return [family for family in off if self.slices or not family.startswith("slice_")]

    @property
    def uses_amounts(self) -> bool:
        """Returns whether any cost depends on an event's amount, such as a payment's value."""
        cells = self.listed_costs.values() if self.labels else self.cost
        return any(cell.per_amount for cell in cells)

    @property
    def labels_every(self) -> int:
        """Returns the longest time between two batches of labels, or 0 for a steady stream."""
        return max(source.every or 0 for source in self.outcomes or [self.predictions])

    @property
    def alert_windows(self) -> tuple[str, str]:
        """Returns the names of the long and the short window that the alert rules read.

        Unless `alerts` names them, the long one is the longest window that has a length, and the
        short one is the next longest, or the long one again if there is no other. For example,
        the windows 5m, 1h and 24h give ("24h", "1h").

        A window that is shorter than the time between two batches of labels is empty for most of
        that time, so it is only a last resort. With `default_label` there are no such gaps,
        because predictions get that label whenever their waits end.
        """
        label_interval = self.labels_every if self.default_label is None else 0
        lengths = {window.name: window.length for window in self.windows if window.length}
        longest_first = sorted(lengths, key=lengths.__getitem__, reverse=True)
        never_empty = [name for name in longest_first if lengths[name] >= label_interval]
        without_length = [window.name for window in self.windows if not window.length]

        best_first = [*never_empty, *without_length, *longest_first]
        long = self.alerts.long_window or best_first[0]
        long_length = lengths.get(long, math.inf)
        shorter = (name for name in never_empty if lengths[name] < long_length)
        short = self.alerts.short_window or next(shorter, long)
        return long, short

    @property
    def windows_by_priority(self) -> list[Window]:
        """Returns the windows in the order in which they get detailed series, if not all fit.

        The long alert window comes first, then `all`, the short alert window, and the others.
        """
        long, short = self.alert_windows

        def priority(window: Window) -> tuple[bool, bool, bool]:
            return window.name != long, window.name != ALL, window.name != short

        return sorted(self.windows, key=priority)

    @property
    def sources(self) -> list[tuple[Stream, Source]]:
        """Returns every source with the name of its stream. The predictions come first."""
        return [
            ("predictions", self.predictions),
            *(("outcomes", source) for source in self.outcomes),
        ]

    @model_validator(mode="after")
    def _check_labels(self) -> Self:
        if "labels" not in self.model_fields_set:
            return self
        if len(self.labels) < 2:
            raise ValueError("`labels` needs at least two names. For one, use two `classes`")
        for setting, advice in _NOT_WITH_LABELS.items():
            if setting in self.model_fields_set:
                raise ValueError(f"`{setting}` cannot be combined with `labels`. {advice}")
        for family in self.metrics.model_fields_set.intersection(_FAMILIES_NOT_WITH_LABELS):
            if getattr(self.metrics, family):
                raise ValueError(
                    f"`metrics.{family}` cannot be combined with `labels`. Remove it: the report "
                    "has these values for each label"
                )
        for name, label in self.labels.items():
            if self.score_type == "probability" and not 0 <= (label.threshold or 0) <= 1:
                raise ValueError(
                    f"the `threshold` of {name} must lie in [0, 1], unless `score_type` is raw"
                )
        return self

    @model_validator(mode="after")
    def _check_classes(self) -> Self:
        spellings: dict[str, str] = {}
        for name in self.all_decisions:
            if (key := label_key(name)) in spellings:
                raise ValueError(
                    f"the name {spellings[key]!r} appears twice among the classes and decisions, "
                    f"again as {name!r}. Case does not count, and 1, 01, 1.0 and true are one "
                    'name. Put codes such as "2.10" in quotes, or YAML reads them as numbers'
                )
            spellings[key] = name
        if len(self.classes) > 2 and self.positive is not None:
            raise ValueError("`positive` applies only to a monitor with two classes. Remove it")
        is_zero_one = {label_key(name) for name in self.classes} == {"0", "1"}
        if len(self.classes) == 2 and self.positive is None and not is_zero_one:
            raise ValueError(
                f"`positive` must say which of {' and '.join(self.classes)} is the class that the "
                "score is for"
            )
        if self.score_type == "probability" and not 0 <= self.threshold <= 1:
            raise ValueError("`threshold` must lie in [0, 1], unless `score_type` is raw")
        return self

    @model_validator(mode="after")
    def _check_labeling(self) -> Self:
        """Refuses settings with which predictions would get wrong labels, or none at all."""
        if self.default_label is not None and self.wait is None:
            raise ValueError(
                "`default_label` needs `wait`, because the label is given when the wait ends"
            )
        if self.default_label is not None and self.unobserved is None:
            raise ValueError(
                "`default_label` needs `unobserved`. List there the decisions after which the "
                "truth is never seen (a blocked payment gets no chargeback), or write [] if "
                "there are none"
            )
        if self.predictions.corrects_only:
            raise ValueError(
                "`corrects_only` applies only to outcomes. Remove it from `predictions`"
            )
        if self.outcomes and all(source.corrects_only for source in self.outcomes):
            raise ValueError(
                "every source of outcomes is `corrects_only`, so no pair could form. Remove it "
                "from the source that gives the first labels"
            )
        return self

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        """Refuses a name that is used twice, or that refers to nothing in this monitor."""
        _refuse_duplicates("windows", (window.name for window in self.windows))
        _refuse_duplicates("slices", self.slices)
        _refuse_duplicates("features", self.features)
        # Each of these properties raises ValueError for an unknown name. Reading them here reports
        # the mistake when the config loads, and not on first use.
        _ = self.positive_index, self.default_index, self.unobserved_indexes
        _ = self.prior_shares, self.listed_costs
        for stream, source in self.sources:
            source.check_against(stream, self.slices)
            if self.labels:
                source.check_labels(list(self.labels))
            else:
                source.check_classes(self.classes, self.decisions)
        if not self.outcomes:
            self.predictions.check_inline_labels(self.rated_classes)
        self.alerts.check_against(self.rated_classes, self.windows)
        self.metrics.check_against(self.alerts)
        return self


def _index_of(name: str, names: Sequence[str], setting: str) -> int:
    """Returns the index of `name` in `names`, in any spelling. An error blames `setting`."""
    keys = [label_key(known) for known in names]
    if label_key(name) not in keys:
        raise ValueError(f"`{setting}` names {name!r}, which is not one of {', '.join(names)}")
    return keys.index(label_key(name))


def _refuse_duplicates(what: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"the name {name!r} appears twice among the {what}")
