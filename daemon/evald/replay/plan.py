"""Which files and topics each monitor is to read, from the config and the command line."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from evald.config.monitor import Monitor, Stream
from evald.config.root import Config
from evald.config.source import Source
from evald.errors import EvaldError
from evald.files.folders import files_at


class Input(NamedTuple):
    stream: Stream
    source: Source
    path: Path


@dataclass(frozen=True)
class ReplayPlan:
    name: str
    monitor: Monitor
    inputs: list[Input]
    topic_sources: list[int]  # the places, in the monitor's `sources`, of those read from Kafka

    def size_bytes(self) -> int:
        files = [file for given in self.inputs for file in files_at(given.path)]
        return sum(file.stat().st_size for file in files if file.is_file())


def make_plans(
    config: Config, name: str | None, files: Mapping[Stream, Sequence[Path]]
) -> list[ReplayPlan]:
    monitors = chosen_monitors(config, name, any(files.values()))
    return [_plan(name, monitor, files, bool(config.kafka)) for name, monitor in monitors.items()]


def seed_plan(name: str, monitor: Monitor) -> ReplayPlan:
    """Every file and every topic that the monitor names."""
    inputs = [Input(stream, own, own.file) for stream, own in monitor.sources if own.file]
    topic_sources = [place for place, (_, source) in enumerate(monitor.sources) if source.topic]
    return ReplayPlan(name, monitor, inputs, topic_sources)


def chosen_monitors(config: Config, name: str | None, has_files: bool) -> dict[str, Monitor]:
    if name is None:
        if has_files and len(config.monitors) > 1:
            choices = " or ".join(config.monitors)
            raise EvaldError(f"say whose files these are, with --monitor {choices}")
        return config.monitors
    if name not in config.monitors:
        raise EvaldError(f"there is no monitor {name!r}, only {', '.join(config.monitors)}")
    return {name: config.monitors[name]}


def files_by_source(
    name: str, monitor: Monitor, files: Mapping[Stream, Sequence[Path]]
) -> list[Sequence[Path]]:
    """The command line's files, for each of the monitor's `sources`."""
    predictions, outcomes, count = files["predictions"], files["outcomes"], len(monitor.outcomes)
    if count == 1 or not outcomes:
        return [predictions, *[outcomes] * count]
    if not count:
        raise EvaldError(
            f"{name} has no `outcomes`, so it reads labels from the predictions. "
            "Add `outcomes: {}` to it, with any `fields`, to read them from --outcomes"
        )
    if len(outcomes) != count:
        raise EvaldError(
            f"{name} has {count} sources of outcomes: give --outcomes FILE once for each, "
            "in the config's order, or set `file` on each"
        )
    return [predictions, *([path] for path in outcomes)]


def _plan(
    name: str, monitor: Monitor, files: Mapping[Stream, Sequence[Path]], has_kafka: bool
) -> ReplayPlan:
    inputs, topic_sources = [], []
    given = files_by_source(name, monitor, files)
    for place, (stream, source) in enumerate(monitor.sources):
        paths = given[place] or ([source.file] if source.file else [])
        if not paths and source.topic and has_kafka:
            topic_sources.append(place)
        elif not paths:
            raise EvaldError(
                f"{name} has no file of {stream}: give --{stream} FILE, or set "
                f"monitors.{name}.{stream}.file"
            )
        inputs += [Input(stream, source, path) for path in paths]
    return ReplayPlan(name, monitor, inputs, topic_sources)
