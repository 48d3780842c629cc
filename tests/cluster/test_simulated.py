from dataclasses import replace

import pytest

from evald.export.pair_report import error_rows
from tests.cluster import released
from tests.cluster.simulated import SimulatedCluster
from tests.simulation import reference, scenario
from tests.simulation.rig import Figures, prediction
from tests.state.released import FOLDERS


def dearest(pipeline):
    return [error_rows(pipeline.window_errors(window)) for window in pipeline.monitor.windows]


def check(cluster):
    wall, single = cluster.topics.wall, cluster.single(cluster.scenario.clock)
    cluster.topics.wall = wall
    served = cluster.run()
    figures = Figures.of(served.snapshot)
    assert figures == pytest.approx(single.figures(), rel=1e-6, abs=1e-4)
    reference.check(figures, cluster.scenario, with_rates=False)
    assert dearest(served.pipeline()) == dearest(single.pipeline)


def simulate(seed):
    drawn = scenario.draw(seed, ids=60)
    drawn.config["show_ids"] = seed % 4 == 1
    if seed % 2:  # a dozen events in each instant
        drawn.events = [replace(event, at=-(-event.at // 25) * 25) for event in drawn.events]
        drawn.clock += 25
    cluster = SimulatedCluster(seed, drawn, shards=[2, 3, 1, 4, 2][seed % 5])
    check(cluster.adopt(until=200.5) if seed % 6 == 0 else cluster)


@pytest.mark.parametrize("seed", range(40))
def test_sharded_equals_single_through_crashes_moves_and_ties(seed):
    simulate(seed)


@pytest.mark.parametrize("path", sorted(FOLDERS.glob("*/cluster-*")), ids=lambda path: path.name)
def test_the_logs_of_a_released_version_are_taken_up_whole(path):
    cluster = released.load(path)
    assert any(cluster.logs.starts.values()), "its logs have been trimmed"
    check(cluster)


@pytest.mark.parametrize("shards", [1, 2])
def test_a_copy_from_before_the_start_of_the_ids_log_holds_no_id_that_has_gone(shards):
    events = [prediction(at, id, amount=1) for at in (1, 700) for id in range(10)]
    config = {"wait": "100s", "windows": ["all"]}
    cluster = SimulatedCluster(0, scenario.Scenario(config, events, 710), shards)
    cluster.logs.is_calm = True
    for node, walls in [(0, [5]), (1, range(50, 600, 50)), (0, [705])]:
        cluster.move_all_to(node, walls)
    assert cluster.logs.starts[cluster.topology.ids(0)] > 0
    assert Figures.of(cluster.run().snapshot)("evald_waiting_events", stream="predictions") == 10
