"""Runs the named speed benchmarks, or all of them. Run them on an idle machine."""

import argparse
import subprocess
import sys
from inspect import signature
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.bench import (
    against_river,
    decoding,
    from_python,
    idle_monitors,
    multilabel,
    reader,
    replaying,
    responsiveness,
    single_events,
    state_growth,
    waiting,
)
from tests.bench.cluster import cluster, cluster_bytes, idle_cluster
from tests.bench.flink.race import race
from tests.bench.page_views import page_views

BENCHMARKS = {
    "flink": race,
    "backlog": against_river.backlog,
    "replay": against_river.replay,
    "replay_tables": replaying.tables,
    "evaluate": replaying.evaluate,
    "flights": replaying.flights_year,
    "replay_memory": replaying.memory,
    "seed_memory": replaying.seed_memory,
    "replay_steps": replaying.steps,
    "decoding": decoding.decoding,
    "reader": reader.reader,
    "scrapes": responsiveness.scrapes,
    "page_views": page_views,
    "idle": responsiveness.idle,
    "idle_monitors": idle_monitors.idle_monitors,
    "http": single_events.http,
    "logging_calls": from_python.logging_calls,
    "window_length": state_growth.window_length,
    "slices": state_growth.slices,
    "steady": state_growth.steady,
    "cluster": cluster,
    "cluster_bytes": cluster_bytes,
    "idle_cluster": idle_cluster,
    "waiting": waiting.waiting,
    "label_speed": multilabel.label_speed,
    "label_pages": multilabel.label_pages,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, epilog=", ".join(BENCHMARKS))
    parser.add_argument("names", nargs="*", default=list(BENCHMARKS))
    parser.add_argument("--events", type=int, help="the size of replay, replay_tables, evaluate")
    parser.add_argument("--pairs", type=int, help="the size of each backlog of flink")
    parser.add_argument("--runs", type=int, help="the number of runs to take the median of")
    arguments = vars(parser.parse_args())
    names = arguments.pop("names")
    options = {option: value for option, value in arguments.items() if value is not None}
    for name in names:
        if name not in BENCHMARKS:
            parser.error(f"there is no benchmark {name!r}")
        for option in options.keys() - signature(BENCHMARKS[name]).parameters.keys():
            parser.error(f"{name} does not take --{option}")

    if len(names) > 1:  # Each gets its own process, so that none is charged for another's memory.
        flags = [f"--{option}={value}" for option, value in options.items()]
        for name in names:
            subprocess.run([sys.executable, "-m", "tests.bench", name, *flags], check=True)
    else:
        with TemporaryDirectory() as folder:
            for line in BENCHMARKS[names[0]](Path(folder), **options):
                print(f"{names[0]}: {line}", flush=True)
