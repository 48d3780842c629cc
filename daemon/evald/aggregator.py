"""Adds the join's changes to one monitor's windows, history, incidents and costliest errors.

The aggregator knows nothing of the join except its changes. So the same class serves a single
daemon, a replay whose join runs in another process, and a cluster that merges several joins.

Reading never writes. `apply` buffers small batches and leaves the detectors for later, so a caller
first calls `refresh`, and may then read as often as it likes until the next `apply`.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from evald import limits
from evald.caching import Cached
from evald.config.monitor import Monitor
from evald.config.windows import Window
from evald.detectors.annotations import Occurrence, occurrences
from evald.detectors.findings import DetectorSet, Findings
from evald.detectors.incidents import COST_KINDS, Incident, IncidentLog
from evald.detectors.tracker import IdleTracker, IncidentTracker
from evald.gauges.feed import completeness_samples, feed_samples, watermark_samples
from evald.gauges.findings import detector_samples
from evald.gauges.inputs import feature_samples, input_change_samples
from evald.gauges.limits import alert_limit_samples
from evald.gauges.status import trustworthy
from evald.gauges.windows import WindowGauges
from evald.inputs.distributions import FeatureDistribution, distributions
from evald.inputs.sample import InputSample
from evald.inputs.tracker import InputTracker
from evald.model.changes import Changes, Forgotten, TracedPairRows
from evald.model.snapshot import MonitorSnapshot, RecentIncident, Sample
from evald.state.keyspace import Keyspace
from evald.state.monitor import id_keyspace, input_keyspace
from evald.state.progress import JoinProgress, join_keyspace
from evald.summaries.history.history import EVERY_REPORT, ReportLayout
from evald.summaries.pair_records import PairList
from evald.summaries.summaries import Summaries
from evald.summaries.top_errors import CostliestErrors, Span
from evald.times import DAY, HOUR

# Running the detectors for many evaluation times at once costs little more than for one. So unless
# somebody reads, they run only when they are this far behind the watermark.
_MAX_DETECTOR_DELAY = HOUR

# This picks some of the kept errors. It is also given the texts of their digests.
ErrorReader = Callable[[CostliestErrors, Mapping[int, str]], PairList]


class Part(NamedTuple):
    """Says which part of a multi-label monitor an aggregator has: the items, or one label."""

    number: int  # The items have 0, and the labels count from 1.
    label: str | None = None


class Aggregator:
    def __init__(
        self,
        name: str,
        monitor: Monitor,
        keyspace: Keyspace,
        report_layout: ReportLayout = EVERY_REPORT,
        on_pairs: Callable[[TracedPairRows], None] | None = None,
        part: Part | None = None,
    ) -> None:
        """Resumes from the monitor's keyspace, which must be in the current format.

        `on_pairs` is given every pair and retraction, before the checkpoint that counts it.
        """
        self.name = name
        self.monitor = monitor
        self.labels: Mapping[str, Aggregator] = {}  # Only a multi-label monitor has any.
        self._on_pairs = on_pairs
        progress = JoinProgress(join_keyspace(keyspace))
        self.watermark = progress.watermark
        self._expiry_watermark = progress.expiry_watermark
        self._origins = dict(progress.origins.texts)

        ids = id_keyspace(monitor, keyspace)
        if part and part.label is not None:
            path = f"labels/{part.number}"
            keyspace, ids = keyspace.under(path), ids and ids.under(path)
        share = 1 / limits.LABELS if part else 1
        self.summaries = Summaries(monitor, keyspace, self.watermark, report_layout, ids, share)
        history = self.summaries.history
        self._incidents = IncidentLog(name, keyspace.under("incidents"), *part or ())
        # The incidents of a multi-label monitor belong to its labels, and not to its items.
        tracker_type = IdleTracker if part and part.label is None else IncidentTracker
        self._tracker = tracker_type(monitor, history, self._incidents, self._name_texts)
        self._detectors = DetectorSet(monitor, history, self._tracker, self.summaries.completeness)
        inputs = input_keyspace(monitor, keyspace)
        self.input_sample = InputSample(monitor, inputs) if inputs else None
        self._input_tracker = self.input_sample and InputTracker(
            name, monitor, self.input_sample, self._incidents
        )
        self._feature_samples = Cached[list[Sample]]()

        self._window_gauges = WindowGauges(self.summaries, monitor)
        self._limit_samples = alert_limit_samples(monitor)
        self._revision = 0  # This goes up whenever a count changes.
        self._feed_samples = Cached[list[Sample]]()
        self._detector_samples = Cached[list[Sample]]()

    def apply(self, changes: Changes) -> None:
        """Takes in one batch of changes, and moves the watermarks to those of the batch."""
        self._origins.update(changes.origins)
        for counts in changes.ingest:
            self.summaries.ledger.record_ingest(counts)
            self._revision += 1
        if changes.has_join_results:
            self.summaries.add(changes)
            self._revision += 1
        if self.input_sample:
            self.input_sample.add(changes)
        if changes.traced and self._on_pairs:
            self._on_pairs(changes.traced)

        # After a crash, the join first finishes work from before the watermark that it had stored.
        if changes.watermark >= self.watermark:
            self.watermark = changes.watermark
            self._expiry_watermark = max(self._expiry_watermark, changes.expiry_watermark)
            self.advance_windows(self.watermark)
            if self._tracker.is_due(self.watermark - _MAX_DETECTOR_DELAY):
                self.refresh()

    def forget(self, forgotten: Forgotten) -> bool:
        """Erases the rows of ids, once their batch has been applied. Returns whether it had any."""
        was_sampled = self.input_sample is not None and self.input_sample.forget(forgotten)
        return self.summaries.forget(forgotten) or was_sampled

    def record_gap(self, lost_records: int, watermark: int) -> None:
        """Records that input from before this watermark was deleted before it could be read."""
        self.summaries.ledger.record_gap(lost_records)
        completeness = self.summaries.completeness
        completeness.complete_since = max(completeness.complete_since, watermark)
        self._revision += 1

    def advance_windows(self, time: int) -> None:
        """Slides the windows so that they end at this time.

        A replay calls this ahead of the changes, with the time of its next snapshot. The windows
        can then skip the rows that will have left them by then.
        """
        self.summaries.advance(time)

    def drain_full_buffer(self) -> None:
        """Does now what the next `apply` would begin with, for a caller that has time to spare."""
        self.summaries.drain_full_buffer()

    def flush(self) -> None:
        """Adds the buffered changes to the windows, the history, the names and the errors."""
        self.summaries.flush()
        if self.input_sample:
            self.input_sample.flush()

    def refresh(self) -> None:
        """Brings all that can be read up to the watermark. This may open or close an incident."""
        self.advance_windows(self.watermark)
        self.flush()
        if self._tracker.is_due(self.watermark):
            self._tracker.advance(self.watermark)
        if self.input_sample and self._input_tracker:
            self._input_tracker.advance(self.watermark)
            self.input_sample.thin(self.watermark)
        self.summaries.history.advance(self.watermark)
        self.summaries.errors.settle(self._expiry_watermark, self._incident_spans)

    def save(self) -> None:
        """Stages the aggregator's part of the next checkpoint."""
        self.summaries.save()
        self._incidents.save()
        if self.input_sample and self._input_tracker:
            self.input_sample.save()
            self._input_tracker.save()

    def evict(self) -> None:
        """Frees the memory of whatever can be read back from the store."""
        self.summaries.evict()
        if self.input_sample:
            self.input_sample.evict()

    def snapshot(self, pause: Callable[[], None] = lambda: None) -> MonitorSnapshot:
        """Returns the value of every metric.

        `pause` is called between steps. It may take a checkpoint, but must not apply changes here.
        """
        summaries, monitor, findings = self.summaries, self.summaries.monitor, self._findings()
        earliest_onset = min((incident.onset for incident in findings.open_incidents), default=None)

        def compute_detector_samples() -> list[Sample]:
            return list(detector_samples(findings, monitor, summaries.versions.current_texts()))

        samples = [
            *self._window_gauges.samples(earliest_onset, pause),
            *completeness_samples(summaries, monitor),
            *self._feed_samples.get(self._revision, lambda: list(feed_samples(summaries, monitor))),
            *watermark_samples(summaries, monitor),
            *self._detector_samples.get((self._revision, findings), compute_detector_samples),
            *self._input_samples(findings),
            *self._limit_samples,
        ]
        rejections = list(summaries.ledger.rejections)
        recent = self._recent_incidents(findings)
        return MonitorSnapshot(self.name, self.watermark, trustworthy(samples), rejections, recent)

    def incidents(self) -> list[Incident]:
        """Returns the closed and the open incidents, oldest first."""
        closed = [incident for incident in self._incidents.all() if incident.end is not None]
        incidents = [*closed, *self._findings().open_incidents]
        if inputs := self._input_tracker:
            explained = map(inputs.explained, incidents)
            incidents = [*explained, *inputs.closed_incidents(), *inputs.open_incidents()]
        return sorted(incidents, key=lambda incident: incident.detected)

    def feature_distributions(self, start: int, end: int) -> list[FeatureDistribution]:
        """Returns each feature's distribution among the predictions that arrived in a span."""
        if not (self.input_sample and self._input_tracker):
            return []
        return list(distributions(self.input_sample, self._input_tracker.detector, start, end))

    def annotations(self) -> list[Occurrence]:
        """Returns the annotations, oldest first, with their recurrences in the monitor's life."""
        since = self._incidents.first_arrival or self.watermark
        return occurrences(self.monitor.annotations, since, self.watermark)

    def costliest_errors(self, read: ErrorReader, label: str | None = None) -> PairList:
        """Returns the errors that `read` picks. Only a multi-label monitor takes a `label`."""
        return read(self.summaries.errors, self.pair_texts())

    def window_errors(self, window: Window, label: str | None = None) -> PairList:
        """Returns the costliest served errors in a window, costliest first."""
        return self.costliest_errors(lambda errors, texts: errors.of_window(window, texts), label)

    def incident_errors(self, incident: Incident, label: str | None = None) -> PairList:
        """Returns the costliest served errors among the predictions made during an incident."""
        span = incident.onset, incident.end
        return self.costliest_errors(
            lambda errors, texts: errors.of_incident(incident.number, span, texts),
            label or incident.label,
        )

    def pair_texts(self) -> dict[int, str]:
        """Returns the texts of the versions, slice values and origins that pairs name by digest."""
        return {**self._origins, **self._name_texts()}

    def _input_samples(self, findings: Findings) -> list[Sample]:
        if not (inputs := self._input_tracker):
            return []
        end = inputs.tested_until
        of_features = self._feature_samples.get(
            end, lambda: list(feature_samples(self.feature_distributions(end - DAY, end)))
        )
        costly = (inputs.explained(i) for i in findings.open_incidents if i.kind in COST_KINDS)
        learning = inputs.detector.count_learning(end)
        return [
            *of_features,
            *input_change_samples(inputs.open_incidents(), next(costly, None), learning),
        ]

    def _recent_incidents(self, findings: Findings) -> list[RecentIncident]:
        """Returns the open incidents, and then the one that ended last."""
        still_open = list(findings.open_incidents)
        closed = [incident for incident in self._incidents.all() if incident.end is not None]
        if inputs := self._input_tracker:
            still_open = [*map(inputs.explained, still_open), *inputs.open_incidents()]
            closed += inputs.closed_incidents()
        closed.sort(key=lambda incident: incident.end or 0)
        return [
            RecentIncident(
                each.number, each.kind, each.end, each.is_accepted, [*each.inputs.changes]
            )
            for each in (*still_open, *closed[-1:])
        ]

    def _name_texts(self) -> dict[int, str]:
        tables = [self.summaries.versions, *self.summaries.slice_values]
        return {digest: text for table in tables for digest, text in table.texts().items()}

    def _incident_spans(self) -> dict[int, Span]:
        spans = {each.number: (each.onset, each.end) for each in self._incidents.all()}
        return spans | (self._input_tracker.spans() if self._input_tracker else {})

    def _findings(self) -> Findings:
        return self._detectors.findings(self.watermark, self.summaries.ledger.growth)
