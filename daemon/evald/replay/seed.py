"""Gives a monitor that has no state the one that it would have if evald had always run.

Its files and its topics go through one timeline, and the topics' positions are stored with the
result, so the daemon reads on from exactly there.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from evald.config.root import Config
from evald.detectors import incidents
from evald.errors import EvaldError
from evald.export.terminal import counted
from evald.feed import POSITIONS
from evald.pipeline import Pipeline, monitor_keyspace
from evald.replay.decoding import decode_files
from evald.replay.diagnosis import misspellings, refuse_reused_ids, rejection_summary
from evald.replay.overlap import without_overlap
from evald.replay.plan import ReplayPlan, seed_plan
from evald.replay.progress import logged_progress
from evald.replay.runs import OUTCOMES, PREDICTIONS
from evald.replay.spool import Spool
from evald.replay.timeline import Timeline
from evald.replay.topics import TopicContents, read_topics
from evald.state.keyspace import Keyspace
from evald.state.seed_mark import SEED_MARK, has_whole_state
from evald.state.store import Store
from evald.times import format_instant

log = logging.getLogger(__name__)


def seed_monitors(config: Config, store: Store) -> None:
    for name, monitor in config.monitors.items():
        plan, root = seed_plan(name, monitor), Keyspace(store)
        if has_whole_state(monitor_keyspace(root, name)):
            log.info("%s: it has state already, so --seed does nothing", name)
        elif not plan.inputs:
            log.warning("%s: no source of it has a `file`, so --seed does nothing", name)
        else:
            _seed(config, plan, root)


def _seed(config: Config, plan: ReplayPlan, root: Keyspace) -> None:
    name, folder = plan.name, config.state_dir  # the one place where a daemon is sure to have room
    advance = logged_progress(f"{name}: reading its files", plan.size_bytes())
    filed, never_found = decode_files(plan, advance, folder)
    notes = [line for file in never_found.items() for line in misspellings(*file)]
    for line in [*rejection_summary(filed.notes.rejections), *notes]:
        log.warning("%s: %s", name, line)
    _refuse_unfit_files(name, filed)

    topics = read_topics(config, plan, logged_progress(f"{name}: reading its topics", 0), folder)
    rest = without_overlap(topics.events, filed, plan.monitor, folder)
    if len(topics.events):
        both = len(topics.events) - len(rest)
        log.info("%s: its files hold %d of its topics' %d events", name, both, len(topics.events))
    filed.extend(rest)
    if filed.count(PREDICTIONS) and filed.count(OUTCOMES) and not filed.has_a_labelled_id():
        raise EvaldError(f"{name} is not seeded: no outcome has the id of a prediction")
    _apply(plan, filed, topics, root)


def _refuse_unfit_files(name: str, filed: Spool) -> None:
    """A seed happens once, so a mistake must stop it before there is state."""
    for stream, number in [("predictions", PREDICTIONS), ("outcomes", OUTCOMES)]:
        if not filed.count(number) and any(r.stream == stream for r in filed.notes.rejections):
            raise EvaldError(f"{name} is not seeded: all the {stream} in its files were rejected")
        if untimed := filed.untimed(number):
            raise EvaldError(
                f"{name} is not seeded: its files have {counted(untimed, stream[:-1])} with no "
                "time. Set `fields: {time: ...}` on the source, or leave out those rows"
            )
    if not len(filed):
        raise EvaldError(f"{name} is not seeded: its files hold no events")


def _apply(plan: ReplayPlan, events: Spool, topics: TopicContents, root: Keyspace) -> None:
    name, now = plan.name, topics.end.clock
    keyspace = monitor_keyspace(root, name)
    keyspace.erase()  # what an interrupted seed left
    keyspace.put(SEED_MARK, True)
    pipeline, timeline = Pipeline(name, plan.monitor, root), Timeline(events)

    def checkpoint() -> None:
        pipeline.save()
        root.commit()

    pipeline.look_ahead(now)
    advance = logged_progress(f"{name}: seeding", len(events))
    with _incidents_unlogged():
        # A `time` may be a little ahead of the present.
        for batch, clock, _ in timeline.until(max(now, timeline.last)):
            for rows in (batch.predictions, batch.outcomes):
                rows["arrival"] = np.minimum(rows["arrival"], now)
            pipeline.apply(batch, min(clock, now), pause=checkpoint)
            checkpoint()
            advance(len(batch))
    refuse_reused_ids(pipeline.snapshot(), is_last=True)
    for gap, clock in topics.gaps:
        pipeline.interrupt(gap.records, clock)
    keyspace.put(POSITIONS, topics.end.positions)
    keyspace.delete(SEED_MARK)
    checkpoint()
    span = map(format_instant, (timeline.first, timeline.last))
    sizes = counted(len(events), "event"), counted(len(pipeline.incidents()), "incident")
    log.info("%s: seeded with %s and %s, from %s to %s", name, *sizes, *span)


@contextmanager
def _incidents_unlogged() -> Iterator[None]:
    """They are history, and a warning in the log would pass for news."""
    level = incidents.log.level
    incidents.log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        incidents.log.setLevel(level)
