"""evald against the hand-written river loop: the same events, in turn, whole processes."""

import json
import re
from math import isclose

from tests.bench import traffic
from tests.bench.measure import EVALD, RIVER_LOOP, RUNS, Timing, Topics, drain, timed
from tests.servers.kafka import Broker

EVENTS = 2_000_000


def backlog(folder):
    with Broker(folder / "kafka") as broker:
        topics = Topics(broker).fill(EVENTS)
        place = ["kafka", broker.bootstrap, *topics.names.values(), str(EVENTS)]
        runs = [
            (drain(topics.evald(folder / str(run)), EVENTS)[0], timed(*RIVER_LOOP, "count", *place))
            for run in range(RUNS)
        ]
        by_time = timed(*RIVER_LOOP, "time", *place)  # once, as it takes minutes
    ours, by_count = map(Timing.median, zip(*runs, strict=True))
    yield f"evald: {ours}, {EVENTS / ours.wall:,.0f} events a second"
    yield _against("count-window loop", by_count, ours)
    yield _against("time-window loop", by_time, ours)


def replay(folder):
    paths = {stream: folder / f"{stream}.jsonl" for stream in ("predictions", "outcomes")}
    with paths["predictions"].open("wb") as predictions, paths["outcomes"].open("wb") as outcomes:
        for stream, _, message in traffic.messages(EVENTS):
            (predictions if stream == "predictions" else outcomes).write(message + b"\n")
    monitor = traffic.MONITOR | {stream: {"file": str(path)} for stream, path in paths.items()}
    (config := folder / "evald.yaml").write_text(json.dumps({"monitors": {"bench": monitor}}))
    runs = [
        (
            timed(*EVALD, "replay", config, "--format", "prometheus"),
            timed(*RIVER_LOOP, "count", "files", *paths.values()),
        )
        for _ in range(RUNS)
    ]
    ours, by_count = map(Timing.median, zip(*runs, strict=True))
    found = [re.search(rf'evald_{n}\{{.*"all".* (\S+)', ours.output)[1] for n in ("pairs", "cost")]
    yield f"evald: {ours}"
    yield _against("count-window loop", by_count, ours._replace(output=" ".join(found)))


def _against(name, theirs, ours):
    for our, their in zip(ours.output.split(), theirs.output.split(), strict=False):
        assert isclose(float(our), float(their)), f"pairs or cost differ: {our} and {their}"
    return f"{name}: {theirs}, so evald is {theirs.wall / ours.wall:.2f} times as fast"
