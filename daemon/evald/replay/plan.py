"""Which files each monitor is to read, from the config and the command line."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from evald.config.monitor import Monitor, Stream
from evald.config.root import Config
from evald.config.source import Source
from evald.errors import EvaldError


class Input(NamedTuple):
    stream: Stream
    source: Source
    path: Path


@dataclass(frozen=True)
class Plan:
    name: str
    monitor: Monitor
    inputs: list[Input]


def make_plans(
    config: Config, name: str | None, predictions: Sequence[Path], outcomes: Sequence[Path]
) -> list[Plan]:
    monitors = chosen_monitors(config, name)
    if len(monitors) > 1 and (predictions or outcomes):
        raise EvaldError(f"say whose files these are, with --monitor {' or '.join(monitors)}")
    return [_plan(name, monitor, predictions, outcomes) for name, monitor in monitors.items()]


def chosen_monitors(config: Config, name: str | None) -> dict[str, Monitor]:
    if name is None:
        return config.monitors
    if name not in config.monitors:
        raise EvaldError(f"there is no monitor {name!r}, only {', '.join(config.monitors)}")
    return {name: config.monitors[name]}


def _plan(
    name: str, monitor: Monitor, predictions: Sequence[Path], outcomes: Sequence[Path]
) -> Plan:
    if outcomes and not monitor.outcomes:
        raise EvaldError(
            f"{name} has no `outcomes`, so it reads labels from the predictions. "
            "Add `outcomes: {}` to it, with any `fields`, to read them from --outcomes"
        )
    inputs = _inputs(name, "predictions", [monitor.predictions], predictions)
    return Plan(name, monitor, inputs + _inputs(name, "outcomes", monitor.outcomes, outcomes))


def _inputs(
    name: str, stream: Stream, sources: Sequence[Source], paths: Sequence[Path]
) -> list[Input]:
    if paths and len(sources) == 1:
        return [Input(stream, sources[0], path) for path in paths]
    paths = paths or [source.file for source in sources if source.file]
    if len(paths) == len(sources):
        return [Input(stream, *pair) for pair in zip(sources, paths, strict=True)]
    if len(sources) > 1:
        raise EvaldError(
            f"{name} has {len(sources)} sources of outcomes: give --outcomes FILE once for each, "
            "in the config's order, or set `file` on each"
        )
    raise EvaldError(
        f"{name} has no file of {stream}: give --{stream} FILE, or set "
        f"monitors.{name}.{stream}.file"
    )
